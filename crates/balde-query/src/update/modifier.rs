//! The update operators: what each takes, and what it makes of the one value that it is aimed at.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use balde_value::{Path, Str, Type, Value};

use super::arrays::ArrayChange;
use crate::numbers::{Promoted, integer, promote};
use crate::{Code, Collator, Context, Parser, Result, ensure, error, fail};

const BAD: Code = Code::BAD_VALUE;

#[derive(Clone)]
pub enum Modifier {
    Set(Value),
    SetOnInsert(Value),
    Unset,
    Increment(Value),
    Multiply(Value),
    /// Sets the operand if it compares like this with the value.
    Extreme(Ordering, Value, Collator),
    CurrentDate,
    CurrentTimestamp,
    Bits(Arc<[(BitOperation, Value)]>),
    /// The target of a `$rename`.
    RenameFrom(Path),
    /// The source of a `$rename`.
    Renamed,
    Array(Arc<ArrayChange>),
}

type BitOperation = fn(i64, i64) -> i64;
type Parse = fn(&mut Parser, &Value) -> Result<Modifier>;

/// For every operator but `$rename`, which has two paths.
pub fn parser_of(operator: &str) -> Option<Parse> {
    Some(match operator {
        "$set" => |_, operand| Ok(Modifier::Set(operand.clone())),
        "$setOnInsert" => |_, operand| Ok(Modifier::SetOnInsert(operand.clone())),
        "$unset" => |_, _| Ok(Modifier::Unset),
        "$inc" => |_, operand| number("$inc", operand).map(Modifier::Increment),
        "$mul" => |_, operand| number("$mul", operand).map(Modifier::Multiply),
        "$min" => |parser, operand| Ok(extreme(Ordering::Less, parser, operand)),
        "$max" => |parser, operand| Ok(extreme(Ordering::Greater, parser, operand)),
        "$currentDate" => |_, operand| current_date(operand),
        "$bit" => |_, operand| bits(operand),
        "$push" => |parser, operand| ArrayChange::push(parser, operand).map(Modifier::from),
        "$addToSet" => |parser, operand| ArrayChange::add_to_set(parser, operand).map(Modifier::from),
        "$pop" => |_, operand| ArrayChange::pop(operand).map(Modifier::from),
        "$pull" => |parser, operand| ArrayChange::pull(parser, operand).map(Modifier::from),
        "$pullAll" => |parser, operand| ArrayChange::pull_all(parser, operand).map(Modifier::from),
        _ => return None,
    })
}

impl From<ArrayChange> for Modifier {
    fn from(change: ArrayChange) -> Modifier {
        Modifier::Array(change.into())
    }
}

fn number(operator: &str, operand: &Value) -> Result<Value> {
    ensure!(operand.is_number(), Code::TYPE_MISMATCH, "{operator} takes a number, not {}", operand.ty());
    Ok(operand.clone())
}

fn extreme(wanted: Ordering, parser: &Parser, operand: &Value) -> Modifier {
    Modifier::Extreme(wanted, operand.clone(), parser.collator.clone())
}

fn current_date(operand: &Value) -> Result<Modifier> {
    let has_one_field = operand.as_document().is_some_and(|fields| fields.len() == 1);
    match (operand, operand.field("$type").as_str().filter(|_| has_one_field)) {
        (Value::Bool(_), _) | (_, Some("date")) => Ok(Modifier::CurrentDate),
        (_, Some("timestamp")) => Ok(Modifier::CurrentTimestamp),
        _ => fail!(BAD, "$currentDate takes true, or a $type of 'date' or 'timestamp', not {operand}"),
    }
}

fn is_integer(value: &Value) -> bool {
    matches!(value.ty(), Type::Int32 | Type::Int64)
}

fn bits(operand: &Value) -> Result<Modifier> {
    let Some(operations) = operand.as_document().filter(|operations| !operations.is_empty()) else {
        fail!(BAD, "$bit takes an object with 'and', 'or' or 'xor', not {operand}");
    };
    let parse = |(name, mask): (&Str, &Value)| {
        let operation: BitOperation = match name.as_str() {
            "and" => |a, b| a & b,
            "or" => |a, b| a | b,
            "xor" => |a, b| a ^ b,
            _ => fail!(BAD, "$bit has 'and', 'or' and 'xor', but no '{name}'"),
        };
        ensure!(is_integer(mask), BAD, "'{name}' of $bit takes an int or a long, not {}", mask.ty());
        Ok((operation, mask.clone()))
    };
    operations.iter().map(parse).collect::<Result<_>>().map(Modifier::Bits)
}

/// A timestamp of the current second that is later than all before it.
pub fn new_timestamp(context: &Context) -> Value {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    LATEST.fetch_max(((context.now_ms / 1000) as u64) << 32, Relaxed);
    Value::Timestamp(LATEST.fetch_add(1, Relaxed) + 1)
}

/// Unlike in an expression, a long that overflows is an error.
fn arithmetic(old: &Value, operand: &Value, adds: bool, field: &str) -> Result<Value> {
    let operator = if adds { "$inc" } else { "$mul" };
    Ok(match promote(old, operand) {
        Some(Promoted::Ints(a, b, ty)) => {
            let exact = if adds { a.checked_add(b) } else { a.checked_mul(b) };
            integer(exact.ok_or_else(|| error!(BAD, "{operator} overflows the long {old} in '{field}'"))?, ty)
        }
        Some(Promoted::Doubles(a, b)) => if adds { a + b } else { a * b }.into(),
        Some(Promoted::Decimals(a, b)) => if adds { a + b } else { a * b }.into(),
        None => fail!(Code::TYPE_MISMATCH, "{operator} needs a number, but '{field}' is {}", old.ty()),
    })
}

fn with_bits(old: &Value, operations: &[(BitOperation, Value)], field: &str) -> Result<Value> {
    operations.iter().try_fold(old.clone(), |value, (operation, mask)| match promote(&value, mask) {
        Some(Promoted::Ints(a, b, ty)) => Ok(integer(operation(a, b), ty)),
        _ => fail!(BAD, "$bit needs an int or a long, but '{field}' is {}", value.ty()),
    })
}

impl Modifier {
    /// The new value of `field`, or nothing to leave it. A missing value is no field.
    /// `source` finds what a `$rename` moves.
    pub fn apply(
        &self,
        old: &Value,
        field: &str,
        source: impl FnOnce(&Path) -> Result<Option<Value>>,
        context: &Context,
    ) -> Result<Option<Value>> {
        let or_zero = if old.is_missing() { &Value::Int32(0) } else { old };
        // An equal result keeps the old number's sign of zero, and a decimal's digits.
        let if_other = |new: Value| (new.ty() != old.ty() || new != *old).then_some(new);
        Ok(Some(match self {
            Modifier::Set(value) | Modifier::SetOnInsert(value) => value.clone(),
            Modifier::Unset | Modifier::Renamed => return Ok((!old.is_missing()).then_some(Value::Missing)),
            Modifier::Increment(step) if old.is_missing() => step.clone(),
            Modifier::Increment(step) => return arithmetic(old, step, true, field).map(if_other),
            Modifier::Multiply(factor) => return arithmetic(or_zero, factor, false, field).map(if_other),
            Modifier::Extreme(wanted, value, collator) => {
                let wins = old.is_missing() || collator.compare(value, old) == *wanted;
                return Ok(wins.then(|| value.clone()));
            }
            Modifier::CurrentDate => Value::Date(context.now_ms),
            Modifier::CurrentTimestamp => new_timestamp(context),
            Modifier::Bits(operations) => with_bits(or_zero, operations, field)?,
            Modifier::RenameFrom(path) => return source(path),
            Modifier::Array(change) => return change.apply(old, field, context),
        }))
    }
}
