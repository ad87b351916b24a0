//! Parsing filters.

use std::sync::Arc;

use balde_value::bson::MAX_MESSAGE_DEPTH;
use balde_value::{Document, Path, Value};

use super::{Filter, Predicate};
use crate::expr::Comparison;
use crate::{Code, Parser, Result, ensure, fail};

const BAD: Code = Code::BAD_VALUE;

/// Whether a value in a filter is a set of operators, and not a value to be equal to.
fn as_operators(value: &Value) -> Option<&Document> {
    let is_operator = |name: &str| name.starts_with('$') && !matches!(name, "$ref" | "$id" | "$db");
    value.as_document().filter(|document| document.first().is_some_and(|(name, _)| is_operator(name)))
}

fn not(filter: Filter) -> Filter {
    Filter::Not(filter.into())
}

impl Parser {
    pub fn filter(&mut self, specification: &Document) -> Result<Filter> {
        let conjuncts = specification.iter().map(|(name, value)| match name.as_str() {
            "$and" => self.filters(name, value).map(Filter::all),
            "$or" => self.filters(name, value).map(Filter::Or),
            "$nor" => self.filters(name, value).map(|filters| not(Filter::Or(filters))),
            "$expr" => self.expression(value).map(Filter::from_expr),
            "$comment" => Ok(Filter::ALWAYS),
            _ if name.starts_with('$') => fail!(BAD, "{name} is not a top-level operator that balde knows"),
            _ => {
                let path = Path::parse(name);
                ensure!(
                    path.len() <= MAX_MESSAGE_DEPTH,
                    Code::OVERFLOW,
                    "a path cannot have over {MAX_MESSAGE_DEPTH} parts"
                );
                match as_operators(value) {
                    Some(operators) => self.operators(&path, operators),
                    None => self.operator(&path, "$eq", value),
                }
            }
        });
        Ok(Filter::all(conjuncts.collect::<Result<Vec<_>>>()?))
    }

    fn filters(&mut self, name: &str, value: &Value) -> Result<Vec<Filter>> {
        let items = value.as_array().unwrap_or_default();
        ensure!(!items.is_empty(), BAD, "{name} takes an array of at least one filter");
        let parse = |item: &Value| match item {
            Value::Document(document) => self.filter(document),
            _ => fail!(BAD, "the filters of {name} must be objects, not {}", item.ty()),
        };
        items.iter().map(parse).collect()
    }

    fn operators(&mut self, path: &Path, operators: &Document) -> Result<Filter> {
        let conjuncts = operators.iter().map(|(name, operand)| self.operator(path, name, operand));
        Ok(Filter::all(conjuncts.collect::<Result<Vec<_>>>()?))
    }

    fn operator(&mut self, path: &Path, name: &str, operand: &Value) -> Result<Filter> {
        let check = |value: &Value| match value {
            Value::Undefined => fail!(BAD, "a filter cannot compare with undefined"),
            Value::Regex(_) => {
                fail!(Code::NOT_SUPPORTED, "balde does not support regular expressions in filters")
            }
            _ => Ok(()),
        };
        if let Some(comparison) = Comparison::named(name) {
            return check(operand).map(|()| Filter::compare(path.clone(), comparison, operand.clone()));
        }
        let test = |predicate| Filter::Path(path.clone(), predicate);
        Ok(match (name, operand) {
            ("$in", Value::Array(members)) => {
                ensure!(
                    members.iter().all(|member| as_operators(member).is_none()),
                    BAD,
                    "$in cannot hold operators"
                );
                members.iter().try_for_each(check)?;
                test(Predicate::In(Arc::new(members.iter().cloned().collect())))
            }
            ("$nin", Value::Array(_)) => not(self.operator(path, "$in", operand)?),
            ("$in" | "$nin", _) => fail!(BAD, "{name} takes an array, not {}", operand.ty()),
            ("$exists", _) if operand.is_truthy() => test(Predicate::Exists),
            ("$exists", _) => not(test(Predicate::Exists)),
            ("$not", Value::Document(operators)) if !operators.is_empty() => {
                not(self.operators(path, operators)?)
            }
            ("$not", _) => fail!(BAD, "$not takes an object of operators"),
            _ => fail!(BAD, "{name} is not an operator that balde knows"),
        })
    }
}
