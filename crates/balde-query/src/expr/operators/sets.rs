//! Arrays as sets. Of items that are equal under the collation, the first stands for all.

use std::borrow::Cow;

use balde_value::vector::Bitmap;
use balde_value::{Value, Vector};
use hashbrown::HashSet;

use super::Family;
use super::arguments::{Arguments, Operator};
use super::compare::Comparison;
use crate::expr::budget::ensure_items;
use crate::expr::{Expr, Function};
use crate::{Collator, Parser, Result};

pub const OPERATORS: Family = &[
    ("$in", parse_in),
    ("$setUnion", |p, name, a| {
        Ok(collated(p, name, 17043, union).stopping_at_null().on(p.commuting_arguments(name, a)?))
    }),
    ("$setIntersection", |p, name, a| {
        Ok(collated(p, name, 17047, intersection).stopping_at_null().on(p.commuting_arguments(name, a)?))
    }),
    ("$setDifference", |p, name, a| {
        Ok(collated(p, name, 17048, difference).on(p.arguments(name, a, 2..=2)?))
    }),
    ("$setEquals", |p, name, a| {
        Ok(Operator::new(name, 17044, equals).on(p.compared_arguments(name, a, 2..=usize::MAX)?))
    }),
    ("$setIsSubset", parse_is_subset),
    ("$allElementsTrue", |p, name, a| {
        Operator::new(name, 17040, |a| Ok(a.array(0)?.iter().all(Value::is_truthy).into())).parse(p, a, 1..=1)
    }),
    ("$anyElementTrue", |p, name, a| {
        Operator::new(name, 17041, |a| Ok(a.array(0)?.iter().any(Value::is_truthy).into())).parse(p, a, 1..=1)
    }),
];

/// Up to this many typed comparisons of a column are quicker than hashing each row.
const MAX_COMPARED_MEMBERS: usize = 16;

/// `$in` a constant array.
struct Members(HashSet<Value>);

impl Members {
    fn of(expr: &Expr) -> Option<Members> {
        Some(Members(expr.as_const()?.as_array()?.iter().cloned().collect()))
    }
}

impl Function for Members {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        Ok(self.0.contains(&arguments[0]).into())
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        if self.0.len() > MAX_COMPARED_MEMBERS {
            return None;
        }
        let mut rows = Bitmap::zeros(arguments[0].len());
        for member in &self.0 {
            rows |= &Comparison::EQUAL.typed_rows(&arguments[0], member)?;
        }
        Some(Vector::bools(&rows))
    }
}

fn parse_in(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let arguments = parser.compared_arguments(name, argument, 2..=2)?;
    Ok(match Members::of(&arguments[1]) {
        Some(members) => Expr::call(members, arguments),
        None => Operator::new(name, 40081, |a| Ok(a.array(1)?.contains(&a[0]).into())).on(arguments),
    })
}

fn parse_is_subset(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let arguments = parser.compared_arguments(name, argument, 2..=2)?;
    let constant = Members::of(&arguments[1]);
    let meaning = move |arguments: Arguments| {
        let items = arguments.array(0)?;
        Ok(Value::Bool(match &constant {
            Some(Members(members)) => items.iter().all(|item| members.contains(item)),
            None => set_of(items).is_subset(&set_of(arguments.array(1)?)),
        }))
    };
    Ok(Operator::new(name, 17046, meaning).on(arguments))
}

fn set_of(items: &[Value]) -> HashSet<&Value> {
    items.iter().collect()
}

fn equals(arguments: Arguments) -> Result<Value> {
    let first = set_of(arguments.array(0)?);
    for index in 1..arguments.len() {
        if set_of(arguments.array(index)?) != first {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

/// An operator that returns items, and so needs them as well as their keys.
fn collated(
    parser: &Parser,
    name: &str,
    code: i32,
    meaning: fn(Arguments, &Collator) -> Result<Value>,
) -> Operator<impl Fn(Arguments) -> Result<Value> + use<>> {
    let collator = parser.collator.clone();
    Operator::new(name, code, move |arguments| meaning(arguments, &collator))
}

/// The distinct items with their keys, in order. MongoDB promises no order, but gives this one.
fn sorted_set<'a>(arrays: &[&'a [Value]], collator: &Collator) -> Vec<(Cow<'a, Value>, &'a Value)> {
    let mut keyed: Vec<_> = arrays.iter().copied().flatten().map(|item| (collator.key(item), item)).collect();
    keyed.sort_by(|a, b| a.0.cmp(&b.0));
    keyed.dedup_by(|a, b| a.0 == b.0);
    keyed
}

fn union(arguments: Arguments, collator: &Collator) -> Result<Value> {
    let Some(arrays) = arguments.all(Arguments::array)? else { return Ok(Value::Null) };
    ensure_items(arrays.iter().map(|items| items.len()).sum())?;
    Ok(sorted_set(&arrays, collator).into_iter().map(|(_, item)| item.clone()).collect())
}

fn intersection(arguments: Arguments, collator: &Collator) -> Result<Value> {
    let Some(arrays) = arguments.all(Arguments::array)? else { return Ok(Value::Null) };
    ensure_items(arrays.iter().map(|items| items.len()).sum())?;
    let common = arrays.iter().map(|&items| sorted_set(&[items], collator)).reduce(|a, b| {
        // Of two equal items, such as 1 and 1.0, MongoDB keeps the one from the smaller set.
        let (mut smaller, larger) = if b.len() < a.len() { (b, a) } else { (a, b) };
        smaller.retain(|(key, _)| larger.binary_search_by(|(other, _)| other.cmp(key)).is_ok());
        smaller
    });
    Ok(common.into_iter().flatten().map(|(_, item)| item.clone()).collect())
}

fn difference(arguments: Arguments, collator: &Collator) -> Result<Value> {
    if arguments.any_is_null() {
        return Ok(Value::Null);
    }
    let items = arguments.array(0)?;
    let mut seen: HashSet<_> = arguments.array(1)?.iter().map(|item| collator.key(item)).collect();
    Ok(items.iter().filter(|item| seen.insert(collator.key(item))).cloned().collect())
}
