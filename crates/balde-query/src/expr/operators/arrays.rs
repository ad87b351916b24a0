//! Arrays: picking items, and building arrays from others.

use balde_value::bson::{Elements, RawValue};
use balde_value::vector::{Ints, Raw};
use balde_value::{Array, Type, Value, Vector};

use super::arguments::{Arguments, Operator, position, size};
use super::{ANY_COUNT, Family};
use crate::expr::Expr;
use crate::expr::budget::ensure_items;
use crate::sort::ItemOrder;
use crate::{Options, Parser, Result, ensure, error};

pub const OPERATORS: Family = &[
    ("$size", |p, name, a| {
        Operator::new(name, 17124, |a| Ok(size(a.array(0)?.len()))).with_kernel(stored_sizes).parse(
            p,
            a,
            1..=1,
        )
    }),
    ("$arrayElemAt", |p, name, a| Ok(item_at(name, p.arguments(name, a, 2..=2)?))),
    ("$first", |parser, name, argument| parse_end(parser, name, argument, 0)),
    ("$last", |parser, name, argument| parse_end(parser, name, argument, -1)),
    ("$slice", |p, name, a| Operator::new(name, 28724, slice).parse(p, a, 2..=3)),
    ("$concatArrays", |p, name, a| {
        Operator::new(name, 28664, concat).stopping_at_null().parse(p, a, ANY_COUNT)
    }),
    ("$reverseArray", |p, name, a| Operator::new(name, 34435, reverse).parse(p, a, 1..=1)),
    ("$range", |p, name, a| Operator::new(name, 34443, range).parse(p, a, 2..=3)),
    ("$indexOfArray", parse_index_of),
    ("$zip", parse_zip),
    ("$sortArray", parse_sort),
];

/// Arrays that are still BSON, whose items can be counted and skipped without being read.
fn stored_arrays(values: &Vector) -> Option<&Raw> {
    if let Vector::Raw(raw) = values { Some(raw).filter(|raw| raw.ty() == Type::Array) } else { None }
}

fn stored_sizes(arguments: &[Vector]) -> Option<Vector> {
    let sizes =
        stored_arrays(&arguments[0])?.iter().map(|array| Some(Elements::new(array).ok()?.count() as i64));
    Some(Vector::Ints(Ints::new(Type::Int32, &sizes.collect::<Option<Vec<_>>>()?)))
}

fn stored_items(arguments: &[Vector]) -> Option<Vector> {
    let [arrays, Vector::Const(Value::Int32(index), _)] = arguments else { return None };
    let item = |array| {
        let items = || Elements::new(array).ok();
        let index =
            usize::try_from(*index).ok().or_else(|| items()?.count().checked_add_signed(*index as isize));
        let item = index.and_then(|index| items()?.nth(index)).transpose().ok()?;
        item.map_or(RawValue::MISSING, |item| item.value).to_value().ok()
    };
    stored_arrays(arrays)?.iter().map(item).collect::<Option<_>>().map(Vector::from_values)
}

fn item_at(name: &str, arguments: Vec<Expr>) -> Expr {
    let meaning = |arguments: Arguments| {
        if arguments.any_is_null() {
            return Ok(Value::Null);
        }
        let (items, index) = (arguments.array(0)?, arguments.int32(1)?);
        let index = if index < 0 { index + items.len() as i64 } else { index };
        Ok(usize::try_from(index).ok().and_then(|index| items.get(index)).cloned().into())
    };
    Operator::new(name, 28689, meaning).with_kernel(stored_items).on(arguments)
}

fn parse_end(parser: &mut Parser, name: &str, argument: &Value, index: i32) -> Result<Expr> {
    let mut arguments = parser.arguments(name, argument, 1..=1)?;
    arguments.push(Expr::Const(index.into()));
    Ok(item_at(name, arguments))
}

fn slice(arguments: Arguments) -> Result<Value> {
    if arguments[..2].iter().any(Value::is_nullish) {
        return Ok(Value::Null);
    }
    let (items, second) = (arguments.array(0)?, arguments.int32(1)?);
    let distance = (second.unsigned_abs() as usize).min(items.len());
    let (before, after) = items.split_at(if second < 0 { items.len() - distance } else { distance });
    let part = match arguments.get(2) {
        None if second < 0 => after,
        None => before,
        Some(count) if count.is_nullish() => return Ok(Value::Null),
        Some(_) => match arguments.int32(2)? {
            ..=0 => return Err(arguments.mismatch(2, "a positive number")),
            count => &after[..after.len().min(count as usize)],
        },
    };
    Ok(Array::from(part).into())
}

fn concat(arguments: Arguments) -> Result<Value> {
    let Some(arrays) = arguments.all(Arguments::array)? else { return Ok(Value::Null) };
    let len = arrays.iter().map(|items| items.len()).sum();
    ensure_items(len)?;
    let mut joined = Array::with_capacity(len);
    arrays.iter().for_each(|items| joined.extend_from_slice(items));
    Ok(joined.into())
}

fn reverse(arguments: Arguments) -> Result<Value> {
    Ok(arguments
        .nullable(0, Arguments::array)?
        .map_or(Value::Null, |items| items.iter().rev().cloned().collect()))
}

fn range(arguments: Arguments) -> Result<Value> {
    let (start, end) = (arguments.int32(0)?, arguments.int32(1)?);
    let step = if arguments.len() > 2 { arguments.int32(2)? } else { 1 };
    ensure!(step != 0, 34449, "$range needs a step other than zero");
    let len = (((end - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs());
    ensure_items(len as usize)?;
    Ok((0..len as i64).map(|index| (start + index * step) as i32).collect())
}

fn parse_index_of(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let meaning = |arguments: Arguments| {
        let Some(items) = arguments.nullable(0, Arguments::array)? else { return Ok(Value::Null) };
        let (start, end) = (arguments.count_or(2, 0)?, arguments.count_or(3, usize::MAX)?);
        Ok(position((start..end.min(items.len())).find(|&index| items[index] == arguments[1])))
    };
    Ok(Operator::new(name, 40090, meaning).on(parser.compared_arguments(name, argument, 2..=4)?))
}

fn parse_zip(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let mut options = Options::of(name, argument, 34460)?;
    let [inputs, defaults, longest] =
        ["inputs", "defaults", "useLongestLength"].map(|name| options.take(name));
    options.finish_with(34464)?;
    let inputs = inputs.as_array().filter(|inputs| !inputs.is_empty());
    let inputs =
        inputs.ok_or_else(|| error!(34465, "$zip needs 'inputs', an array of at least one expression"))?;
    ensure!(
        matches!(longest, Value::Missing | Value::Bool(_)),
        34463,
        "'useLongestLength' of $zip must be a boolean"
    );
    ensure!(
        matches!(defaults, Value::Missing | Value::Array(_)),
        34462,
        "'defaults' of $zip must be an array"
    );
    let (width, defaults, pads) =
        (inputs.len(), defaults.as_array().unwrap_or_default(), longest.is_truthy());
    ensure!(defaults.is_empty() || pads, 34466, "$zip takes 'defaults' only with 'useLongestLength'");
    ensure!(defaults.is_empty() || defaults.len() == width, 34467, "$zip needs as many defaults as inputs");

    let meaning = move |arguments: Arguments| {
        let (inputs, defaults) = arguments.values.split_at(width);
        let Some(arrays) = Arguments { values: inputs, ..arguments }.all(Arguments::array)? else {
            return Ok(Value::Null);
        };
        let lens = arrays.iter().map(|items| items.len());
        let len = if pads { lens.max() } else { lens.min() }.unwrap_or(0);
        ensure_items(len.saturating_mul(width + 1))?;
        let tuple = |index: usize| -> Value {
            let items =
                arrays.iter().enumerate().map(|(input, items)| items.get(index).or(defaults.get(input)));
            items.map(|item| Value::from(item.cloned()).or_null()).collect()
        };
        Ok((0..len).map(tuple).collect())
    };
    Ok(Operator::new(name, 34468, meaning).on(parser.expressions(&[inputs, defaults].concat())?))
}

fn parse_sort(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let mut options = Options::of(name, argument, 2942500)?;
    let (input, order) =
        (options.take("input"), ItemOrder::parse(&options.take("sortBy"), &parser.collator)?);
    options.finish_with(2942501)?;
    ensure!(!input.is_missing(), 2942502, "$sortArray needs 'input'");
    let meaning = move |arguments: Arguments| {
        let Some(items) = arguments.nullable(0, Arguments::array)? else { return Ok(Value::Null) };
        Ok(order.sorted(items).into())
    };
    Ok(Operator::new(name, 2942504, meaning).on(vec![parser.expression(&input)?]))
}
