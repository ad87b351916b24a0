//! Accumulators used as expressions: over their arguments, or over the items of a single array.

use balde_value::Value;

use super::{ANY_COUNT, Family};
use crate::expr::Expr;
use crate::group::{Deviation, Extreme, Moments, Ranking, parse_n};
use crate::numbers::Total;
use crate::{Collator, Parser, Result, ensure, error};

pub const OPERATORS: Family = &[
    ("$sum", |parser, name, argument| over_items(parser, name, argument, |items| total(items).sum())),
    ("$avg", |parser, name, argument| over_items(parser, name, argument, |items| total(items).mean())),
    ("$min", |parser, name, argument| extreme(parser, name, argument, Extreme::Min)),
    ("$max", |parser, name, argument| extreme(parser, name, argument, Extreme::Max)),
    ("$stdDevPop", |parser, name, argument| {
        over_items(parser, name, argument, |items| Deviation::Population.of(moments(items)))
    }),
    ("$stdDevSamp", |parser, name, argument| {
        over_items(parser, name, argument, |items| Deviation::Sample.of(moments(items)))
    }),
    ("$median", percentiles),
    ("$percentile", percentiles),
    ("$firstN", |parser, name, argument| {
        some_items(parser, name, argument, |_, n, items| items.iter().take(n).cloned().collect())
    }),
    ("$lastN", |parser, name, argument| {
        some_items(parser, name, argument, |_, n, items| {
            items[items.len().saturating_sub(n)..].to_vec().into()
        })
    }),
    ("$minN", |parser, name, argument| {
        some_items(parser, name, argument, |collator, n, items| Ranking::of(collator, Extreme::Min, n, items))
    }),
    ("$maxN", |parser, name, argument| {
        some_items(parser, name, argument, |collator, n, items| Ranking::of(collator, Extreme::Max, n, items))
    }),
];

fn summary(arguments: Vec<Expr>, summarize: impl Fn(&[Value]) -> Value + Send + Sync + 'static) -> Expr {
    let function = move |arguments: &[Value]| match arguments {
        [Value::Array(items)] => Ok(summarize(items)),
        _ => Ok(summarize(arguments)),
    };
    Expr::call(function, arguments)
}

fn over_items(
    parser: &mut Parser,
    name: &str,
    argument: &Value,
    summarize: fn(&[Value]) -> Value,
) -> Result<Expr> {
    Ok(summary(parser.arguments(name, argument, ANY_COUNT)?, summarize))
}

fn total(items: &[Value]) -> Total {
    let mut total = Total::default();
    items.iter().for_each(|item| total.add(item));
    total
}

fn moments(items: &[Value]) -> Moments {
    let mut moments = Moments::default();
    items.iter().filter_map(Value::as_f64).for_each(|number| moments.add(number));
    moments
}

fn extreme(parser: &mut Parser, name: &str, argument: &Value, extreme: Extreme) -> Result<Expr> {
    let collator = parser.collator.clone();
    Ok(summary(parser.arguments(name, argument, ANY_COUNT)?, move |items| extreme.under(&collator, items)))
}

fn percentiles(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let (percentiles, input) = parser.percentiles(name, argument)?;
    Ok(summary(vec![input], move |items| percentiles.of(items)))
}

/// An operator that picks `n` items of an array.
fn some_items(
    parser: &mut Parser,
    name: &str,
    argument: &Value,
    pick: fn(&Collator, usize, &[Value]) -> Value,
) -> Result<Expr> {
    let (input, n) = parser.input_and_n(name, argument)?;
    let (collator, name) = (parser.collator.clone(), name.to_owned());
    let function = move |arguments: &[Value]| {
        let items = arguments[0].as_array().ok_or_else(|| {
            error!(5788200, "the input of {name} must be an array, not {}", arguments[0].ty())
        })?;
        // An accumulator rounds its `n` down, and an expression does not.
        ensure!(
            arguments[1].as_exact_i64().is_some(),
            5787903,
            "'n' must be a whole number, not {}",
            arguments[1]
        );
        Ok(pick(&collator, parse_n(&arguments[1])?, items))
    };
    Ok(Expr::call(function, vec![input, n]))
}
