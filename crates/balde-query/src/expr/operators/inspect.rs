//! What there is to know about a value: its type, its size, and the parts of a timestamp.

use balde_value::{Type, Value, Vector};

use super::Family;
use super::arguments::{Arguments, Operator, size};
use crate::expr::{Expr, Function};
use crate::{Parser, Result};

pub const OPERATORS: Family = &[
    ("$type", |parser, name, argument| of_type(parser, name, argument, |ty| ty.name().into())),
    ("$isNumber", |parser, name, argument| of_type(parser, name, argument, |ty| ty.is_number().into())),
    ("$isArray", |parser, name, argument| of_type(parser, name, argument, |ty| (ty == Type::Array).into())),
    ("$binarySize", |p, name, a| Operator::new(name, 51276, binary_size).parse(p, a, 1..=1)),
    ("$bsonSize", |p, name, a| Operator::new(name, 31393, bson_size).parse(p, a, 1..=1)),
    ("$tsSecond", |p, name, a| Operator::new(name, 5687301, |a| timestamp_part(a, 32)).parse(p, a, 1..=1)),
    ("$tsIncrement", |p, name, a| Operator::new(name, 5687302, |a| timestamp_part(a, 0)).parse(p, a, 1..=1)),
];

/// A function of a value's type alone, which a typed column answers without reading a row.
struct OfType(fn(Type) -> Value);

impl Function for OfType {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        Ok(self.0(arguments[0].ty()))
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        Some(Vector::Const(self.0(arguments[0].uniform_type()?), arguments[0].len()))
    }
}

fn of_type(parser: &mut Parser, name: &str, argument: &Value, answer: fn(Type) -> Value) -> Result<Expr> {
    Ok(Expr::call(OfType(answer), parser.arguments(name, argument, 1..=1)?))
}

fn binary_size(arguments: Arguments) -> Result<Value> {
    match &arguments[0] {
        Value::String(text) => Ok(size(text.len())),
        Value::Binary(_, bytes) => Ok(size(bytes.len())),
        value if value.is_nullish() => Ok(Value::Null),
        _ => Err(arguments.mismatch(0, "a string or binary data")),
    }
}

fn bson_size(arguments: Arguments) -> Result<Value> {
    Ok(arguments
        .nullable(0, Arguments::document)?
        .map_or(Value::Null, |document| size(document.to_bytes().len())))
}

fn timestamp_part(arguments: Arguments, shift: u32) -> Result<Value> {
    match &arguments[0] {
        Value::Timestamp(stamp) => Ok(Value::Int64(((stamp >> shift) as u32).into())),
        value if value.is_nullish() => Ok(Value::Null),
        _ => Err(arguments.mismatch(0, "a timestamp")),
    }
}
