//! Numbers for window functions. A formula is written once, over [`Real`]. It runs on plain
//! doubles where they hold every value exactly, and else on [`Number`].

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Sub};

use balde_value::vector::{Bitmap, Buffer, Ints};
use balde_value::{Decimal, Type, Value, Vector, compare_doubles};

use crate::numbers::{Promoted, promote};

/// Doubles hold integers up to here, and the sums and differences of two of them.
pub const MAX_EXACT: u64 = 1 << 52;

pub trait Real:
    Copy
    + Send
    + Sync
    + From<f64>
    + Into<Value>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + 'static
{
    fn from_number(number: Number) -> Self;
    fn to_number(self) -> Number;
    fn to_f64(self) -> f64;
    /// In MongoDB's order, where NaN comes first.
    fn compare(self, other: Self) -> Ordering;
}

impl Real for f64 {
    #[inline]
    fn from_number(number: Number) -> f64 {
        number.to_f64()
    }

    #[inline]
    fn to_number(self) -> Number {
        Number::Double(self)
    }

    #[inline]
    fn to_f64(self) -> f64 {
        self
    }

    #[inline]
    fn compare(self, other: f64) -> Ordering {
        compare_doubles(self, other)
    }
}

/// A number that widens as it does in an expression.
#[derive(Clone, Copy)]
pub enum Number {
    Int(i64),
    Double(f64),
    Decimal(Decimal),
}

impl Number {
    /// A date is its milliseconds.
    pub fn of(value: &Value) -> Option<Number> {
        match *value {
            Value::Int32(int) => Some(Number::Int(int.into())),
            Value::Int64(int) | Value::Date(int) => Some(Number::Int(int)),
            Value::Double(double) => Some(Number::Double(double)),
            Value::Decimal(decimal) => Some(Number::Decimal(decimal)),
            _ => None,
        }
    }

    /// Whether doubles can stand in for it.
    pub fn is_exact(self) -> bool {
        match self {
            Number::Int(int) => int.unsigned_abs() <= MAX_EXACT,
            Number::Double(_) => true,
            Number::Decimal(_) => false,
        }
    }
}

impl From<f64> for Number {
    fn from(double: f64) -> Number {
        Number::Double(double)
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Value {
        match number {
            Number::Int(int) => Value::Int64(int),
            Number::Double(double) => double.into(),
            Number::Decimal(decimal) => decimal.into(),
        }
    }
}

macro_rules! operation {
    ($name:ident, $method:ident, $of_ints:expr) => {
        impl $name for Number {
            type Output = Number;

            fn $method(self, other: Number) -> Number {
                match promote(&self.into(), &other.into()) {
                    Some(Promoted::Decimals(a, b)) => Number::Decimal(a.$method(b)),
                    Some(Promoted::Ints(a, b, _)) if let Some(int) = $of_ints(a, b) => Number::Int(int),
                    _ => Number::Double(self.to_f64().$method(other.to_f64())),
                }
            }
        }
    };
}

operation!(Add, add, i64::checked_add);
operation!(Sub, sub, i64::checked_sub);
operation!(Mul, mul, i64::checked_mul);
operation!(Div, div, |_, _| None);

impl Real for Number {
    fn from_number(number: Number) -> Number {
        number
    }

    fn to_number(self) -> Number {
        self
    }

    #[inline]
    fn to_f64(self) -> f64 {
        match self {
            Number::Int(int) => int as f64,
            Number::Double(double) => double,
            Number::Decimal(decimal) => decimal.to_f64(),
        }
    }

    fn compare(self, other: Number) -> Ordering {
        Value::from(self).cmp(&other.into())
    }
}

/// Each row's type, and its value if it is a number or a date.
pub struct Column<R> {
    pub values: Buffer<R>,
    pub types: Vec<Type>,
}

impl<R: Real> Column<R> {
    pub fn of(values: &Vector) -> Column<R> {
        let values = values.to_values();
        let real = |value| Number::of(value).map_or(R::from(0.0), R::from_number);
        Column { values: values.iter().map(real).collect(), types: values.iter().map(Value::ty).collect() }
    }

    #[inline]
    pub fn number(&self, row: usize) -> Option<R> {
        self.types[row].is_number().then(|| self.values[row])
    }
}

impl Column<f64> {
    /// Nothing, if a double cannot stand in for some value.
    pub fn exact(values: &Vector) -> Option<Column<f64>> {
        let len = values.len();
        let uniform = |values, ty| Some(Column { values, types: vec![ty; len] });
        match values.flatten() {
            _ if len == 0 => uniform(Vec::new().into(), Type::Missing),
            Vector::Doubles(doubles) => uniform(doubles, Type::Double),
            Vector::Ints(ints) => {
                let (min, max) = ints.bounds(0..len);
                let is_exact = Number::Int(min).is_exact() && Number::Int(max).is_exact();
                is_exact.then(|| uniform(ints.map(|int| int as f64).into(), ints.ty))?
            }
            Vector::Union(union) => {
                let (mut values, mut types) = (vec![0.0; len], vec![Type::Missing; len]);
                for part in union.parts() {
                    let own = Column::exact(&part.values)?;
                    for (row, (&value, &ty)) in part.rows.ones().zip(own.values.iter().zip(&own.types)) {
                        (values[row], types[row]) = (value, ty);
                    }
                }
                Some(Column { values: values.into(), types })
            }
            flat => match flat.uniform_type() {
                Some(ty) if !ty.is_number() => uniform(vec![0.0; len].into(), ty),
                _ => flat
                    .to_values()
                    .iter()
                    .filter_map(Number::of)
                    .all(Number::is_exact)
                    .then(|| Column::of(&flat)),
            },
        }
    }

    pub fn rounded(values: &Vector) -> Column<f64> {
        Column::exact(values).unwrap_or_else(|| Column::of(values))
    }
}

/// Evaluates `$body` with each `$name`, a vector, read as a [`Column`]: of doubles if all can be
/// and `$is_exact`, and else of numbers.
macro_rules! with_columns {
    ($($name:ident),+ if $is_exact:expr => $body:expr) => {{
        use $crate::window::numeric::{Column, Number};
        match ($is_exact, $(Column::exact(&$name)),+) {
            (true, $(Some($name)),+) => $body,
            _ => {
                $(let $name = Column::<Number>::of(&$name);)+
                $body
            }
        }
    }};
}
pub(super) use with_columns;

/// Collects results straight into typed columns.
#[derive(Default)]
pub struct Results {
    types: Vec<Type>,
    doubles: Vec<f64>,
    int32s: Vec<i64>,
    int64s: Vec<i64>,
    others: Vec<Value>,
}

impl Results {
    #[inline(always)]
    pub fn collect<T>(items: impl ExactSizeIterator<Item = T>, mut result: impl FnMut(T) -> Value) -> Vector {
        let len = items.len();
        let mut results = Results {
            types: Vec::with_capacity(len),
            doubles: Vec::with_capacity(len),
            ..Results::default()
        };
        for item in items {
            let value = result(item);
            results.types.push(value.ty());
            match value {
                Value::Double(double) => results.doubles.push(double),
                Value::Int32(int) => results.int32s.push(int.into()),
                Value::Int64(int) => results.int64s.push(int),
                other => results.others.push(other),
            }
        }
        results.finish()
    }

    fn finish(self) -> Vector {
        if self.doubles.len() == self.types.len() {
            return Vector::Doubles(self.doubles.into());
        }
        let rows = |wanted| Bitmap::from_slice(&self.types, |&ty| ty == wanted);
        let ints =
            |ty, ints: &[i64]| (!ints.is_empty()).then(|| (rows(ty), Vector::Ints(Ints::new(ty, ints))));
        let others =
            Bitmap::from_slice(&self.types, |ty| !matches!(ty, Type::Double | Type::Int32 | Type::Int64));
        let parts = [
            (rows(Type::Double), Vector::Doubles(self.doubles.into())),
            (others, Vector::from_values(self.others)),
        ];
        Vector::union(
            parts.into_iter().chain(ints(Type::Int32, &self.int32s)).chain(ints(Type::Int64, &self.int64s)),
        )
    }
}
