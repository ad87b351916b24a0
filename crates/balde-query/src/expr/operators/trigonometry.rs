//! Trigonometric and hyperbolic functions, and angles.

use std::f64::consts::LN_2;

use balde_value::{Decimal, Value};

use super::Family;
use super::math::Ints::AsDoubles;
use super::math::{ANY_NUMBER, Domain, two_numbers, unary};
use crate::expr::Expr;
use crate::numbers::Promoted;
use crate::{Result, ensure};

pub const OPERATORS: Family = &[
    ("$sin", |p, name, a| unary(p, name, a, f64::sin, Decimal::sin, AsDoubles, FINITE)),
    ("$cos", |p, name, a| unary(p, name, a, f64::cos, Decimal::cos, AsDoubles, FINITE)),
    ("$tan", |p, name, a| unary(p, name, a, f64::tan, Decimal::tan, AsDoubles, FINITE)),
    ("$asin", |p, name, a| unary(p, name, a, f64::asin, Decimal::asin, AsDoubles, WITHIN_ONE)),
    ("$acos", |p, name, a| unary(p, name, a, f64::acos, Decimal::acos, AsDoubles, WITHIN_ONE)),
    ("$atan", |p, name, a| unary(p, name, a, f64::atan, Decimal::atan, AsDoubles, ANY_NUMBER)),
    ("$sinh", |p, name, a| unary(p, name, a, f64::sinh, Decimal::sinh, AsDoubles, ANY_NUMBER)),
    ("$cosh", |p, name, a| unary(p, name, a, f64::cosh, Decimal::cosh, AsDoubles, ANY_NUMBER)),
    ("$tanh", |p, name, a| unary(p, name, a, f64::tanh, Decimal::tanh, AsDoubles, ANY_NUMBER)),
    ("$asinh", |p, name, a| {
        unary(p, name, a, |x| inverse(x, f64::asinh), Decimal::asinh, AsDoubles, ANY_NUMBER)
    }),
    ("$acosh", |p, name, a| {
        unary(p, name, a, |x| inverse(x, f64::acosh), Decimal::acosh, AsDoubles, FROM_ONE)
    }),
    ("$atanh", |p, name, a| unary(p, name, a, f64::atanh, Decimal::atanh, AsDoubles, WITHIN_ONE)),
    ("$atan2", |parser, name, argument| Ok(Expr::call(atan2, parser.arguments(name, argument, 2..=2)?))),
    ("$degreesToRadians", |p, name, a| {
        unary(p, name, a, f64::to_radians, |angle| angle * (pi() / 180.into()), AsDoubles, ANY_NUMBER)
    }),
    ("$radiansToDegrees", |p, name, a| {
        unary(p, name, a, f64::to_degrees, |angle| angle * (Decimal::from(180) / pi()), AsDoubles, ANY_NUMBER)
    }),
];

const FINITE: Domain = Domain { min: f64::MIN, max: f64::MAX, description: "a finite number", code: 50989 };
const WITHIN_ONE: Domain = Domain { min: -1.0, max: 1.0, description: "a number from -1 to 1", ..FINITE };
const FROM_ONE: Domain = Domain { min: 1.0, max: f64::INFINITY, description: "a number from 1 up", ..FINITE };

fn pi() -> Decimal {
    Decimal::from_parts(false, 3_141_592_653_589_793_238_462_643_383_279_503, -33)
}

/// An inverse hyperbolic function. Rust's overflow on the largest numbers, where both are `ln(2x)`.
fn inverse(number: f64, function: impl Fn(f64) -> f64) -> f64 {
    if number.abs() > 1e300 { (number.abs().ln() + LN_2).copysign(number) } else { function(number) }
}

fn atan2(arguments: &[Value]) -> Result<Value> {
    let y = &arguments[0];
    ensure!(y.is_nullish() || y.is_number(), 51044, "$atan2 takes numbers, not {}", y.ty());
    Ok(match two_numbers("$atan2", arguments, 51044)? {
        None => Value::Null,
        Some(Promoted::Decimals(y, x)) => y.atan2(x).into(),
        Some(Promoted::Doubles(y, x)) => y.atan2(x).into(),
        Some(Promoted::Ints(y, x, _)) => (y as f64).atan2(x as f64).into(),
    })
}
