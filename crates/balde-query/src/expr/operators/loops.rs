//! `$map`, `$filter` and `$reduce`, whose bodies run on vectors like any other expression.
//!
//! For the first two, the items of all rows are laid end to end and become the rows of an inner
//! scope, a batch at a time. `$reduce` needs each result for the next item, so it goes across
//! instead: the first items of all rows, then the second ones.

use std::cmp::Reverse;

use balde_value::vector::Buffer;
use balde_value::{Array, Value, Vector};

use super::Family;
use crate::exec::BATCH_ROWS;
use crate::expr::budget::Budget;
use crate::expr::{Expr, Form, Scope, VariableId};
use crate::{Code, Options, Parser, Result, ensure, error};

pub const OPERATORS: Family = &[("$map", parse_map), ("$filter", parse_filter), ("$reduce", parse_reduce)];

fn required(options: &mut Options, operator: &str, name: &str, code: i32) -> Result<Value> {
    let given = options.take(name);
    ensure!(!given.is_missing(), code, "{operator} needs '{name}'");
    Ok(given)
}

/// The variable for an item, and the expressions for the array and the body.
fn parse_loop(
    parser: &mut Parser,
    name: &str,
    mut options: Options,
    body: &str,
) -> Result<(VariableId, Vec<Expr>)> {
    let (input, body) =
        (required(&mut options, name, "input", 16880)?, required(&mut options, name, body, 16882)?);
    let variable = options.take("as");
    options.finish_with(16879)?;
    let variable = if variable.is_missing() { Some("this") } else { variable.as_str() };
    let variable =
        variable.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "'as' of {name} must be a string"))?;
    let input = parser.expression(&input)?;
    let (ids, body) = parser.with_variables(&[variable], |parser| parser.expression(&body))?;
    Ok((ids[0], vec![input, body]))
}

fn parse_map(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let (item, arguments) = parse_loop(parser, name, Options::of(name, argument, 16878)?, "in")?;
    Ok(Expr::form(Map(item), arguments))
}

fn parse_filter(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let mut options = Options::of(name, argument, 28646)?;
    let limit = options.take("limit");
    let (item, mut arguments) = parse_loop(parser, name, options, "cond")?;
    arguments.push(parser.expression(&limit)?);
    Ok(Expr::form(Filter(item), arguments))
}

fn parse_reduce(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let mut options = Options::of(name, argument, 40075)?;
    let [input, initial, body] =
        ["input", "initialValue", "in"].map(|part| required(&mut options, name, part, 40077));
    options.finish_with(40076)?;
    let (input, initial, body) = (parser.expression(&input?)?, parser.expression(&initial?)?, body?);
    let (ids, body) = parser.with_variables(&["this", "value"], |parser| parser.expression(&body))?;
    Ok(Expr::form(Reduce { item: ids[0], so_far: ids[1] }, vec![input, body, initial]))
}

/// Each row's input, which is an array or null.
struct Inputs(Buffer<Value>);

impl Inputs {
    fn evaluate(name: &str, input: &Expr, scope: &Scope) -> Result<Inputs> {
        let values = input.evaluate(scope)?.to_values();
        let other = values.iter().find(|value| !value.is_nullish() && value.as_array().is_none());
        match other {
            Some(other) => Err(error!(16883, "{name} takes an array as its input, not {}", other.ty())),
            None => Ok(Inputs(values)),
        }
    }

    fn items(&self, row: u32) -> &[Value] {
        self.0[row as usize].as_array().unwrap_or_default()
    }

    fn rows_with_arrays(&self) -> Vec<u32> {
        (0..self.0.len() as u32).filter(|&row| !self.0[row as usize].is_nullish()).collect()
    }

    /// All items in order, each with its row, a batch at a time.
    fn batches(&self) -> impl Iterator<Item = Vec<(u32, &Value)>> {
        let mut items =
            (0..self.0.len() as u32).flat_map(|row| self.items(row).iter().map(move |item| (row, item)));
        std::iter::from_fn(move || {
            Some(items.by_ref().take(BATCH_ROWS).collect::<Vec<_>>()).filter(|b| !b.is_empty())
        })
    }

    /// Each row's array, or null where its input was.
    fn replace(&self, arrays: Vec<Array>) -> Vector {
        let result =
            |(input, array): (&Value, Array)| if input.is_nullish() { Value::Null } else { array.into() };
        Vector::from_values(self.0.iter().zip(arrays).map(result).collect())
    }
}

/// `body` with `variable` set to each of `items`, in the scope of the item's row.
fn evaluate_per_item(
    body: &Expr,
    variable: VariableId,
    items: &[(u32, &Value)],
    scope: &Scope,
) -> Result<Vector> {
    scope.context.check()?;
    let (rows, items): (Vec<u32>, Vec<Value>) = items.iter().map(|&(row, item)| (row, item.clone())).unzip();
    let mut inner = scope.take(&rows);
    inner.bind(variable, Vector::from_values(items));
    body.evaluate(&inner)
}

/// Its arguments are the input and the body.
struct Map(VariableId);

impl Form for Map {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let (inputs, body) = (Inputs::evaluate("$map", &arguments[0], scope)?, &arguments[1]);
        let (scope, mut budget) = (scope.for_loop(body), Budget::for_operator(scope.context));
        let mut arrays = vec![Array::new(); scope.len()];
        for items in inputs.batches() {
            let results = evaluate_per_item(body, self.0, &items, &scope)?.to_values().into_vec();
            for (&(row, _), result) in items.iter().zip(results) {
                budget.spend_item(&result)?;
                let array = &mut arrays[row as usize];
                if array.is_empty() {
                    array.reserve(inputs.items(row).len());
                }
                array.push(result.or_null());
            }
        }
        Ok(inputs.replace(arrays))
    }
}

/// Its arguments are the input, the condition and the limit.
struct Filter(VariableId);

impl Filter {
    /// How many items each row may keep. The limit is not looked at where there are none.
    fn limits(limit: &Expr, inputs: &Inputs, scope: &Scope) -> Result<Vec<usize>> {
        let mut limits = vec![usize::MAX; scope.len()];
        if limit.as_const().is_some_and(Value::is_nullish) {
            return Ok(limits);
        }
        let rows: Vec<u32> = (0..scope.len() as u32).filter(|&row| !inputs.items(row).is_empty()).collect();
        let given = limit.evaluate(&scope.take(&rows))?.to_values();
        for (&row, limit) in rows.iter().zip(given.iter()).filter(|(_, limit)| !limit.is_nullish()) {
            let count = limit.as_exact_i64().filter(|count| (1..=i32::MAX.into()).contains(count));
            let count = count
                .ok_or_else(|| error!(327392, "'limit' of $filter must be a positive int, not {limit}"))?;
            limits[row as usize] = count as usize;
        }
        Ok(limits)
    }
}

impl Form for Filter {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let (inputs, condition) = (Inputs::evaluate("$filter", &arguments[0], scope)?, &arguments[1]);
        let limits = Filter::limits(&arguments[2], &inputs, scope)?;
        let (scope, mut budget) = (scope.for_loop(condition), Budget::for_operator(scope.context));
        let mut arrays = vec![Array::new(); scope.len()];
        let test =
            |items: &[(u32, &Value)]| Ok(evaluate_per_item(condition, self.0, items, &scope)?.truthy());
        for items in inputs.batches() {
            // The condition may fail on an item past the limit, which does not count. Single items will tell.
            let passed: Result<_> = test(&items);
            for (index, &(row, item)) in items.iter().enumerate() {
                let kept = &mut arrays[row as usize];
                if kept.len() < limits[row as usize]
                    && passed.as_ref().map_or_else(
                        |_| test(&[(row, item)]).map(|one| one.any()),
                        |all| Ok(all.get(index)),
                    )?
                {
                    budget.spend_item(item)?;
                    kept.push(item.clone());
                }
            }
        }
        Ok(inputs.replace(arrays))
    }
}

/// Its arguments are the input, the body and the initial value.
struct Reduce {
    item: VariableId,
    so_far: VariableId,
}

impl Form for Reduce {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let (inputs, body) = (Inputs::evaluate("$reduce", &arguments[0], scope)?, &arguments[1]);
        // With the longest arrays first, the rows that are finished are always the last ones.
        let mut rows = inputs.rows_with_arrays();
        rows.sort_by_key(|&row| Reverse(inputs.items(row).len()));
        let mut so_far = arguments[2].evaluate(&scope.take(&rows))?;
        let (outer, mut budget) = (scope.for_loop(body), Budget::for_operator(scope.context));
        let mut unfinished = outer.take(&rows);
        let mut results = vec![Value::Null; scope.len()];
        for position in 0.. {
            let count = rows.partition_point(|&row| inputs.items(row).len() > position);
            if count < rows.len() {
                let finished = so_far.slice(count..rows.len()).to_values().into_vec();
                for (row, result) in rows.drain(count..).zip(finished) {
                    budget.spend(&result)?;
                    results[row as usize] = result;
                }
                (so_far, unfinished) = (so_far.slice(0..count), outer.take(&rows));
            }
            if rows.is_empty() {
                break;
            }
            scope.context.check()?;
            let items = rows.iter().map(|&row| inputs.items(row)[position].clone());
            let mut inner = unfinished.clone();
            inner.bind(self.item, Vector::from_values(items.collect()));
            inner.bind(self.so_far, so_far);
            so_far = match body.evaluate(&inner)? {
                // Each condition in the body splits the rows further, until no part is worth a kernel.
                parts @ Vector::Union(_) => parts.normalized(),
                whole => whole,
            };
        }
        Ok(Vector::from_values(results))
    }
}
