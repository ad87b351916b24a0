//! Functions of one or two numbers: rounding, powers and logarithms.

use balde_value::{Decimal, Rounding, Type, Value, Vector};

use super::{Family, kernels};
use crate::expr::{Expr, Function};
use crate::numbers::{Promoted, integer, promote};
use crate::{Code, Parser, Result, ensure, error, fail};

pub const OPERATORS: Family = &[
    ("$abs", |p, name, a| unary(p, name, a, f64::abs, Decimal::abs, Ints::Absolute, ANY_NUMBER)),
    ("$ceil", |p, name, a| {
        unary(p, name, a, f64::ceil, |d| d.quantize(0, Rounding::Up), Ints::Kept, ANY_NUMBER)
    }),
    ("$floor", |p, name, a| {
        unary(p, name, a, f64::floor, |d| d.quantize(0, Rounding::Down), Ints::Kept, ANY_NUMBER)
    }),
    ("$exp", |p, name, a| unary(p, name, a, f64::exp, Decimal::exp, Ints::AsDoubles, ANY_NUMBER)),
    ("$sqrt", |p, name, a| unary(p, name, a, f64::sqrt, Decimal::sqrt, Ints::AsDoubles, NOT_NEGATIVE)),
    ("$ln", |p, name, a| unary(p, name, a, f64::ln, Decimal::ln, Ints::AsDoubles, POSITIVE)),
    ("$log10", |p, name, a| unary(p, name, a, f64::log10, Decimal::log10, Ints::AsDoubles, POSITIVE)),
    ("$log", |parser, name, argument| Ok(Expr::call(log, parser.arguments(name, argument, 2..=2)?))),
    ("$pow", |parser, name, argument| Ok(Expr::call(pow, parser.arguments(name, argument, 2..=2)?))),
    ("$round", |p, name, a| {
        Ok(Expr::call(Round("$round", Rounding::HalfEven), p.arguments(name, a, 1..=2)?))
    }),
    ("$trunc", |p, name, a| {
        Ok(Expr::call(Round("$trunc", Rounding::TowardZero), p.arguments(name, a, 1..=2)?))
    }),
];

/// The numbers that a function takes. NaN is always among them.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub min: f64,
    pub max: f64,
    pub description: &'static str,
    pub code: i32,
}

pub(super) const ANY_NUMBER: Domain =
    Domain { min: f64::NEG_INFINITY, max: f64::INFINITY, description: "a number", code: 28765 };
const NOT_NEGATIVE: Domain =
    Domain { min: 0.0, description: "a number that is not negative", code: 28714, ..ANY_NUMBER };
const POSITIVE: Domain =
    Domain { min: f64::from_bits(1), description: "a positive number", code: 28766, ..ANY_NUMBER };

impl Domain {
    #[inline(always)]
    fn excludes(self, number: f64) -> bool {
        (number < self.min) | (number > self.max)
    }
}

/// What a function of one number does with integers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ints {
    AsDoubles,
    Kept,
    Absolute,
}

struct Unary<F> {
    name: String,
    double: F,
    decimal: fn(Decimal) -> Decimal,
    ints: Ints,
    domain: Domain,
}

pub(super) fn unary(
    parser: &mut Parser,
    name: &str,
    argument: &Value,
    double: impl Fn(f64) -> f64 + Send + Sync + 'static,
    decimal: fn(Decimal) -> Decimal,
    ints: Ints,
    domain: Domain,
) -> Result<Expr> {
    Ok(Expr::call(
        Unary { name: name.into(), double, decimal, ints, domain },
        parser.arguments(name, argument, 1..=1)?,
    ))
}

impl<F: Fn(f64) -> f64 + Send + Sync> Function for Unary<F> {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let (value, Unary { name, domain, .. }) = (&arguments[0], self);
        if value.is_nullish() {
            return Ok(Value::Null);
        }
        let number =
            value.as_f64().ok_or_else(|| error!(28765, "{name} takes a number, not {}", value.ty()))?;
        let outside = || error!(domain.code, "{name} takes {}, and got {value}", domain.description);
        Ok(match (value, value.as_integer_like(), self.ints) {
            // The logarithm of any NaN is a double.
            _ if value.is_nan() && domain.code == POSITIVE.code => f64::NAN.into(),
            // A double may round a decimal into the domain or out of it, so the result has to tell.
            (Value::Decimal(decimal), ..) => match (self.decimal)(*decimal) {
                result if result.is_nan() && !decimal.is_nan() && domain.min.is_finite() => {
                    return Err(outside());
                }
                _ if decimal.is_zero() && domain.excludes(0.0) => return Err(outside()),
                result => result.into(),
            },
            _ if domain.excludes(number) => return Err(outside()),
            (_, Some(_), Ints::Kept) => value.clone(),
            (_, Some(int), Ints::Absolute) => integer(
                int.checked_abs().ok_or_else(|| error!(28680, "{name} of the least long overflows"))?,
                value.ty(),
            ),
            _ => (self.double)(number).into(),
        })
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let (values, domain) = (&arguments[0], self.domain);
        match (values, self.ints) {
            (Vector::Ints(ints), Ints::Kept) => ints.ty.is_number().then(|| values.clone()),
            (Vector::Ints(ints), Ints::Absolute) if ints.ty.is_number() => {
                let least = if ints.ty == Type::Int32 { i32::MIN.into() } else { i64::MIN };
                let results = kernels::map(&kernels::ints(values)?, values.len(), |int| {
                    (int.wrapping_abs(), int == least)
                })?;
                Some(Vector::Ints(balde_value::vector::Ints::new(ints.ty, &results)))
            }
            _ => {
                let operation = |number| ((self.double)(number), domain.excludes(number));
                kernels::map(&kernels::doubles(values)?, values.len(), operation)
                    .map(|results| Vector::Doubles(results.into()))
            }
        }
    }
}

/// The two arguments as numbers, or nothing if either is null.
pub(super) fn two_numbers(name: &str, arguments: &[Value], code: i32) -> Result<Option<Promoted>> {
    let (a, b) = (&arguments[0], &arguments[1]);
    if a.is_nullish() || b.is_nullish() {
        return Ok(None);
    }
    promote(a, b).map(Some).ok_or_else(|| error!(code, "{name} takes numbers, not {} and {}", a.ty(), b.ty()))
}

fn log(arguments: &[Value]) -> Result<Value> {
    let Some(numbers) = two_numbers("$log", arguments, 28756)? else { return Ok(Value::Null) };
    let [number, base] = [&arguments[0], &arguments[1]];
    let is_positive = |value: &Value| value.is_nan() || *value > 0.into();
    ensure!(is_positive(number), 28758, "$log takes a positive number, and got {number}");
    ensure!(
        is_positive(base) && *base != 1.into(),
        28759,
        "$log takes a positive base other than 1, and got {base}"
    );
    Ok(match numbers {
        _ if number.is_nan() || base.is_nan() => f64::NAN.into(),
        Promoted::Decimals(number, base) => (number.ln() / base.ln()).into(),
        Promoted::Doubles(number, base) => (number.ln() / base.ln()).into(),
        Promoted::Ints(number, base, _) => ((number as f64).ln() / (base as f64).ln()).into(),
    })
}

/// The same number with as many trailing zeros as a decimal can hold.
fn with_all_digits(decimal: Decimal) -> Decimal {
    const LEAST_EXPONENT: i32 = -6176;
    decimal + Decimal::from_parts(false, 0, LEAST_EXPONENT)
}

fn pow(arguments: &[Value]) -> Result<Value> {
    let Some(numbers) = two_numbers("$pow", arguments, 28762)? else { return Ok(Value::Null) };
    let is_negative = !arguments[1].is_nan() && arguments[1] < 0.into();
    ensure!(arguments[0].is_truthy() || !is_negative, 28764, "$pow cannot raise zero to a negative power");
    Ok(match numbers {
        Promoted::Decimals(base, exponent) => with_all_digits(base.pow(exponent)).into(),
        Promoted::Doubles(base, exponent) => base.powf(exponent).into(),
        Promoted::Ints(base, exponent, ty) => {
            // The powers of -1, 0 and 1 repeat, so for them only the exponent's parity matters.
            let reduced =
                if (-1..=1).contains(&base) && exponent != 0 { 2 + (exponent & 1) } else { exponent };
            match u32::try_from(reduced).ok().and_then(|exponent| base.checked_pow(exponent)) {
                Some(power) => integer(power, ty),
                None => (base as f64).powf(exponent as f64).into(),
            }
        }
    })
}

/// Rounds in decimal, so that a result has the digits that were asked for.
struct Round(&'static str, Rounding);

impl Round {
    /// The rounded double, and whether binary arithmetic was too coarse to be sure of it.
    #[inline(always)]
    fn quickly(&self, number: f64, scale: f64) -> (f64, bool) {
        let scaled = number * scale;
        let (whole, edge) = match self.1 {
            Rounding::TowardZero => (scaled.trunc(), scaled.round_ties_even()),
            _ => (scaled.round_ties_even(), scaled.floor() + 0.5),
        };
        // Scaling rounds to nearest, so it can move a number onto an edge but never across one.
        let is_sure = scaled.abs() < 1e15 && (scale == 1.0 || number == 0.0 || scaled != edge);
        (whole / scale, !is_sure)
    }

    /// Ten to the `place`, if a double holds it exactly.
    fn scale(place: i64) -> Option<f64> {
        (0..=22).contains(&place).then(|| 10f64.powi(place as i32))
    }

    fn double(&self, number: f64, place: i64) -> f64 {
        match Round::scale(place).map(|scale| self.quickly(number, scale)) {
            Some((rounded, false)) => rounded,
            _ => Decimal::from_f64(number).quantize_or_keep(-place as i32, self.1).to_f64(),
        }
    }

    fn place(&self, value: &Value) -> Result<i64> {
        let name = self.0;
        let place = value
            .as_exact_i64()
            .ok_or_else(|| error!(51082, "{name} takes a whole number of places, not {value}"))?;
        ensure!((-20..=100).contains(&place), 51083, "{name} takes from -20 to 100 places, and got {place}");
        Ok(place)
    }
}

impl Function for Round {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let (Round(name, rounding), value) = (self, &arguments[0]);
        let place = arguments.get(1).unwrap_or(&Value::Int32(0));
        ensure!(value.is_nullish() || value.is_number(), 51081, "{name} takes a number, not {}", value.ty());
        if value.is_nullish() || place.is_nullish() {
            return Ok(Value::Null);
        }
        let place = self.place(place)?;
        Ok(match (value, value.as_integer_like()) {
            (Value::Double(double), _) => self.double(*double, place).into(),
            (Value::Decimal(decimal), _) => match decimal.quantize(-place as i32, *rounding) {
                too_long if too_long.is_nan() => with_all_digits(*decimal).into(),
                rounded => rounded.into(),
            },
            (_, Some(int)) if place < 0 => {
                match Decimal::from(int).quantize(-place as i32, *rounding).to_exact_i64() {
                    Some(rounded) => integer(rounded, value.ty()),
                    None => fail!(Code(51080), "{name} of {value} does not fit a long"),
                }
            }
            _ => value.clone(),
        })
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let place = match arguments.get(1) {
            None => 0,
            Some(Vector::Const(place, _)) => self.place(place).ok()?,
            Some(_) => return None,
        };
        match &arguments[0] {
            Vector::Doubles(doubles) => {
                let scale = Round::scale(place)?;
                let round = |&number: &f64| match self.quickly(number, scale) {
                    (rounded, false) => rounded,
                    (_, true) => self.double(number, place),
                };
                Some(Vector::Doubles(balde_value::simd!(doubles.iter().map(round).collect())))
            }
            Vector::Ints(ints) if ints.ty.is_number() && place >= 0 => Some(arguments[0].clone()),
            _ => None,
        }
    }
}
