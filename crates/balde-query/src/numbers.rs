//! MongoDB's rules for mixing numbers: which type a result has, and what happens on overflow.

use balde_value::{Decimal, DoubleSum, Type, Value};

/// Two numbers, converted to the wider of their types.
pub enum Promoted {
    /// Both are integers. The type says whether either was an int64.
    Ints(i64, i64, Type),
    Doubles(f64, f64),
    Decimals(Decimal, Decimal),
}

/// The wider of two numeric types.
#[inline]
pub fn wider(a: Type, b: Type) -> Type {
    let width = |ty| match ty {
        Type::Int32 => 0,
        Type::Int64 => 1,
        Type::Double => 2,
        _ => 3,
    };
    if width(b) > width(a) { b } else { a }
}

/// Nothing, unless both are numbers.
#[inline]
pub fn promote(a: &Value, b: &Value) -> Option<Promoted> {
    if !a.is_number() || !b.is_number() {
        return None;
    }
    Some(match wider(a.ty(), b.ty()) {
        Type::Decimal => Promoted::Decimals(a.as_decimal()?, b.as_decimal()?),
        Type::Double => Promoted::Doubles(a.as_f64()?, b.as_f64()?),
        ty => Promoted::Ints(a.as_integer_like()?, b.as_integer_like()?, ty),
    })
}

/// An integer result whose operands were at most `ty`. It is widened if it has to be.
#[inline]
pub fn integer(number: i64, ty: Type) -> Value {
    if ty == Type::Int32 { Value::narrowest(number) } else { Value::Int64(number) }
}

/// A sum of numbers of any types. Each type is summed apart and without loss, so the result does
/// not depend on their order.
#[derive(Clone)]
pub struct Total {
    pub ints: i128,
    pub doubles: DoubleSum,
    pub decimals: Option<Box<Decimal>>,
    pub count: i64,
    pub widest: Type,
}

impl Default for Total {
    fn default() -> Total {
        Total { ints: 0, doubles: DoubleSum::default(), decimals: None, count: 0, widest: Type::Int32 }
    }
}

impl Total {
    /// Adds `count` integers of type `ty` that come to `sum`.
    #[inline]
    pub fn add_ints(&mut self, ty: Type, sum: i128, count: usize) {
        self.ints += sum;
        self.count += count as i64;
        if self.widest == Type::Int32 {
            self.widest = ty;
        }
    }

    #[inline]
    pub fn add_double(&mut self, double: f64) {
        self.doubles.add(double);
        self.count += 1;
        self.widest = wider(self.widest, Type::Double);
    }

    pub fn add_doubles(&mut self, sum: DoubleSum, count: usize) {
        self.doubles.merge(sum);
        self.count += count as i64;
        self.widest = wider(self.widest, Type::Double);
    }

    /// Anything but a number is passed over.
    pub fn add(&mut self, value: &Value) {
        match *value {
            Value::Int32(int) => self.add_ints(Type::Int32, int.into(), 1),
            Value::Int64(int) => self.add_ints(Type::Int64, int.into(), 1),
            Value::Double(double) => self.add_double(double),
            Value::Decimal(decimal) => {
                self.merge(&Total {
                    decimals: Some(decimal.into()),
                    count: 1,
                    widest: Type::Decimal,
                    ..Total::default()
                });
            }
            _ => {}
        }
    }

    pub fn merge(&mut self, other: &Total) {
        self.ints += other.ints;
        self.doubles.merge(other.doubles);
        self.count += other.count;
        self.widest = wider(self.widest, other.widest);
        if let Some(decimals) = &other.decimals {
            let total = self.decimals.get_or_insert_default();
            **total = **total + **decimals;
        }
    }

    #[inline]
    fn binary_sum(&self) -> DoubleSum {
        let mut sum = self.doubles;
        sum.add_int(self.ints);
        sum
    }

    fn decimal_sum(&self, decimals: Decimal) -> Decimal {
        let sum = self.binary_sum();
        let error = if sum.sum.is_finite() { sum.error } else { 0.0 };
        decimals + (Decimal::from_f64(sum.sum) + Decimal::from_f64(error))
    }

    #[inline]
    pub fn sum(&self) -> Value {
        match (&self.decimals, i64::try_from(self.ints)) {
            (Some(decimals), _) => self.decimal_sum(**decimals).into(),
            (None, Ok(sum)) if self.widest != Type::Double => integer(sum, self.widest),
            _ => self.binary_sum().total().into(),
        }
    }

    #[inline]
    pub fn mean(&self) -> Value {
        match &self.decimals {
            _ if self.count == 0 => Value::Null,
            Some(decimals) => (self.decimal_sum(**decimals) / self.count.into()).into(),
            None => (self.binary_sum().total() / self.count as f64).into(),
        }
    }
}
