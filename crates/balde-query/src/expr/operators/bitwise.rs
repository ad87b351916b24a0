//! `$bitAnd`, `$bitOr`, `$bitXor` and `$bitNot`, on ints and longs.

use balde_value::vector::Ints;
use balde_value::{Type, Value, Vector};

use super::{Family, kernels};
use crate::expr::{Expr, Function};
use crate::numbers::wider;
use crate::{Code, Parser, Result, ensure};

pub const OPERATORS: Family = &[
    ("$bitAnd", |parser, name, argument| parse(parser, name, argument, -1, |a, b| a & b)),
    ("$bitOr", |parser, name, argument| parse(parser, name, argument, 0, |a, b| a | b)),
    ("$bitXor", |parser, name, argument| parse(parser, name, argument, 0, |a, b| a ^ b)),
    ("$bitNot", |parser, name, argument| {
        let flip = Bitwise { name: name.into(), initial: -1, combine: |a, b| a ^ b };
        Ok(Expr::call(flip, parser.arguments(name, argument, 1..=1)?))
    }),
];

struct Bitwise<F> {
    name: String,
    initial: i32,
    combine: F,
}

fn parse(
    parser: &mut Parser,
    name: &str,
    argument: &Value,
    initial: i32,
    combine: impl Fn(i64, i64) -> i64 + Send + Sync + 'static,
) -> Result<Expr> {
    Ok(Expr::call(
        Bitwise { name: name.into(), initial, combine },
        parser.commuting_arguments(name, argument)?,
    ))
}

fn is_integer(ty: Type) -> bool {
    matches!(ty, Type::Int32 | Type::Int64)
}

impl<F: Fn(i64, i64) -> i64 + Send + Sync> Function for Bitwise<F> {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let (mut bits, mut ty) = (i64::from(self.initial), Type::Int32);
        for argument in arguments {
            if argument.is_nullish() {
                return Ok(Value::Null);
            }
            let (name, given) = (&self.name, argument.ty());
            ensure!(is_integer(given), Code::TYPE_MISMATCH, "{name} takes ints and longs, not {given}");
            bits = (self.combine)(bits, argument.as_integer_like().unwrap_or_default());
            ty = wider(ty, given);
        }
        Ok(Value::from_integer(ty, bits))
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let (mut bits, mut ty) = (kernels::Operand::Const(self.initial.into()), Type::Int32);
        for argument in arguments {
            ty = wider(ty, argument.uniform_type().filter(|&ty| is_integer(ty))?);
            let combine = |a, b| ((self.combine)(a, b), false);
            let combined = kernels::zip((&bits, &kernels::ints(argument)?), argument.len(), combine)?;
            bits = kernels::Operand::Column(combined.into());
        }
        let kernels::Operand::Column(bits) = bits else { return None };
        Some(Vector::Ints(Ints::new(ty, &bits)))
    }

    fn stops_at_null(&self) -> bool {
        true
    }
}
