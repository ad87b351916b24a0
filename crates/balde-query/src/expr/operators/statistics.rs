//! Accumulators used as expressions: over their arguments, or over the items of a single array.

use balde_value::Value;

use super::{ANY_COUNT, Family};
use crate::expr::Expr;
use crate::group::Extreme;
use crate::numbers::Total;
use crate::{Parser, Result};

pub const OPERATORS: Family = &[
    ("$sum", |parser, name, argument| over_items(parser, name, argument, |items| total(items).sum())),
    ("$avg", |parser, name, argument| over_items(parser, name, argument, |items| total(items).mean())),
    ("$min", |parser, name, argument| over_items(parser, name, argument, |items| Extreme::Min.of(items))),
    ("$max", |parser, name, argument| over_items(parser, name, argument, |items| Extreme::Max.of(items))),
];

fn over_items(
    parser: &mut Parser,
    name: &str,
    argument: &Value,
    summarize: fn(&[Value]) -> Value,
) -> Result<Expr> {
    let function = move |arguments: &[Value]| match arguments {
        [Value::Array(items)] => Ok(summarize(items)),
        _ => Ok(summarize(arguments)),
    };
    Ok(Expr::call(function, parser.arguments(name, argument, ANY_COUNT)?))
}

fn total(items: &[Value]) -> Total {
    let mut total = Total::default();
    items.iter().for_each(|item| total.add(item));
    total
}
