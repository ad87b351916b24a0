//! Comparisons in the order of all BSON values. Unlike filters, they compare across types.

use std::cmp::Ordering;

use balde_value::vector::{Bitmap, Ints, Lanes};
use balde_value::{Type, Value, Vector, compare_doubles};

use super::{Family, kernels};
use crate::expr::{Expr, Function};
use crate::{Parser, Result};

pub const OPERATORS: Family = &[
    ("$eq", parse),
    ("$ne", parse),
    ("$lt", parse),
    ("$lte", parse),
    ("$gt", parse),
    ("$gte", parse),
    ("$cmp", |parser, name, argument| {
        let compare = |arguments: &[Value]| Ok(Value::Int32(arguments[0].cmp(&arguments[1]) as i32));
        Ok(Expr::call(compare, parser.compared_arguments(name, argument, 2..=2)?))
    }),
];

fn parse(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let comparison = Comparison::named(name).expect("only comparisons are parsed here");
    Ok(Expr::call(comparison, parser.compared_arguments(name, argument, 2..=2)?))
}

/// Which outcomes of comparing a value with another count as true.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
}

impl Comparison {
    pub const EQUAL: Comparison = Comparison { less: false, equal: true, greater: false };

    pub fn named(name: &str) -> Option<Comparison> {
        let (less, equal, greater) = match name {
            "$eq" => (false, true, false),
            "$ne" => (true, false, true),
            "$lt" => (true, false, false),
            "$lte" => (true, true, false),
            "$gt" => (false, false, true),
            "$gte" => (false, true, true),
            _ => return None,
        };
        Some(Comparison { less, equal, greater })
    }

    #[inline(always)]
    pub fn holds(self, ordering: Ordering) -> bool {
        (self.less & ordering.is_lt()) | (self.equal & ordering.is_eq()) | (self.greater & ordering.is_gt())
    }

    /// The same test with its two sides exchanged.
    pub fn flipped(self) -> Comparison {
        Comparison { less: self.greater, equal: self.equal, greater: self.less }
    }

    /// The integers of type `ty` that pass against `operand`, which is of the same rank, as an
    /// inclusive range. For "not equal" it is those that fail.
    pub fn integer_range(self, ty: Type, operand: &Value) -> Option<(i64, i64)> {
        // The nearest integers on each side. Outside int64 they saturate well within an i128.
        let (below, above) = match (operand.as_integer_like(), operand) {
            (Some(int), _) if ty.rank() == operand.ty().rank() => (i128::from(int), i128::from(int)),
            (None, Value::Double(double)) if ty.is_number() && !double.is_nan() => {
                let double = double.clamp(-1e30, 1e30);
                (double.floor() as i128, double.ceil() as i128)
            }
            _ => return None,
        };
        let (least, most) = (i128::from(i64::MIN), i128::from(i64::MAX));
        let (low, high) = match self {
            Comparison { less: true, greater: false, equal } => {
                (least, if equal { below } else { above - 1 })
            }
            Comparison { less: false, greater: true, equal } => (if equal { above } else { below + 1 }, most),
            _ => (above, below),
        };
        let (low, high) = (low.max(least), high.min(most));
        Some(if low <= high { (low as i64, high as i64) } else { (i64::MAX, i64::MIN) })
    }

    /// The rows of a flat vector that pass against `operand`, if a typed loop can tell.
    pub fn typed_rows(self, values: &Vector, operand: &Value) -> Option<Bitmap> {
        let ranks = values.uniform_type()?.rank().cmp(&operand.ty().rank());
        match (values, operand) {
            _ if ranks.is_ne() => Some(Bitmap::filled(values.len(), self.holds(ranks))),
            (Vector::Ints(ints), _) => {
                let (low, high) = self.integer_range(ints.ty, operand)?;
                let rows = ints.between(low, high);
                Some(if self.less && self.greater { !rows } else { rows })
            }
            (Vector::Doubles(doubles), _) if kernels::fits_double(&Vector::Const(operand.clone(), 1)) => {
                let operand = operand.as_f64().filter(|operand| !operand.is_nan())?;
                let Comparison { less, equal, greater } = self;
                Some(Bitmap::from_slice(doubles, move |&double| {
                    (less & ((double < operand) | double.is_nan()))
                        | (equal & (double == operand))
                        | (greater & (double > operand))
                }))
            }
            (Vector::Raw(raw), Value::String(text)) if raw.ty() == Type::String => {
                Some(Bitmap::from_fn(raw.len(), |row| self.holds(raw.get(row).cmp(text.as_bytes()))))
            }
            (Vector::Raw(raw), Value::ObjectId(id)) => {
                Some(Bitmap::from_slice(raw.span(0..raw.len()).as_chunks().0, |other| {
                    self.holds(other.cmp(&id.0))
                }))
            }
            _ => None,
        }
    }

    /// The rows of any vector that pass against `operand`.
    pub fn rows(self, values: &Vector, operand: &Value) -> Bitmap {
        values.test_flat(&|flat| {
            self.typed_rows(flat, operand)
                .unwrap_or_else(|| flat.test_values(&|value| self.holds(value.cmp(operand))))
        })
    }
}

impl Function for Comparison {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        Ok(self.holds(arguments[0].cmp(&arguments[1])).into())
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let this = *self;
        let bytes = match (&arguments[0], &arguments[1]) {
            (values, Vector::Const(operand, _)) => {
                return self.typed_rows(values, operand).map(|rows| Vector::bools(&rows));
            }
            (Vector::Const(operand, _), values) => {
                return self.flipped().typed_rows(values, operand).map(|rows| Vector::bools(&rows));
            }
            (a @ Vector::Ints(left), b @ Vector::Ints(right)) if left.ty.rank() == right.ty.rank() => {
                kernels::zip((&kernels::ints(a)?, &kernels::ints(b)?), a.len(), |a, b| {
                    (u8::from(this.holds(a.cmp(&b))), false)
                })
            }
            (a, b) if kernels::fits_double(a) && kernels::fits_double(b) => {
                let test = |a, b| (u8::from(this.holds(compare_doubles(a, b))), false);
                kernels::zip((&kernels::doubles(a)?, &kernels::doubles(b)?), a.len(), test)
            }
            _ => None,
        };
        Some(Vector::Ints(Ints { ty: Type::Bool, base: 0, lanes: Lanes::U8(bytes?.into()) }))
    }

    fn as_comparison(&self) -> Option<Comparison> {
        Some(*self)
    }
}
