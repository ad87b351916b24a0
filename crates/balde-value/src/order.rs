//! MongoDB's order of values, and an equality and a hash that agree with it.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use crate::{Decimal, Document, Value};

/// NaN is below every number and equal to itself; the two zeros are equal.
#[inline]
pub fn compare_doubles(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

/// Exact, although neither type can hold all values of the other.
fn compare_int_to_double(int: i64, double: f64) -> Ordering {
    compare_doubles(int as f64, double).then_with(|| i128::from(int).cmp(&(double as i128)))
}

fn compare_numbers(a: &Value, b: &Value) -> Ordering {
    let exact = |number: &Value| match *number {
        Value::Double(double) => Decimal::from_f64(double),
        _ => number.as_decimal().unwrap_or_default(),
    };
    match (a, b, a.as_integer_like(), b.as_integer_like()) {
        (_, _, Some(a), Some(b)) => a.cmp(&b),
        (_, Value::Double(b), Some(a), _) => compare_int_to_double(a, *b),
        (Value::Double(a), _, _, Some(b)) => compare_int_to_double(b, *a).reverse(),
        _ => exact(a).compare(exact(b)),
    }
}

impl Ord for Document {
    /// Field by field: the type's rank, then the name, then the value.
    fn cmp(&self, other: &Document) -> Ordering {
        fn keys(document: &Document) -> impl Iterator<Item = (u8, &str, &Value)> {
            document.iter().map(|(name, value)| (value.ty().rank(), name.as_str(), value))
        }
        keys(self).cmp(keys(other))
    }
}

impl PartialOrd for Document {
    fn partial_cmp(&self, other: &Document) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Value) -> Ordering {
        use Value::*;
        match (self, other) {
            (Int32(a), Int32(b)) => a.cmp(b),
            (Int64(a), Int64(b)) | (Date(a), Date(b)) => a.cmp(b),
            (Double(a), Double(b)) => compare_doubles(*a, *b),
            (String(a) | Symbol(a), String(b) | Symbol(b)) | (JavaScript(a), JavaScript(b)) => a.cmp(b),
            (Document(a), Document(b)) => a.cmp(b),
            (Array(a), Array(b)) => a.cmp(b),
            (Binary(a_subtype, a), Binary(b_subtype, b)) => {
                (a.len(), a_subtype, a).cmp(&(b.len(), b_subtype, b))
            }
            (ObjectId(a), ObjectId(b)) => a.cmp(b),
            (Bool(a), Bool(b)) => a.cmp(b),
            (Timestamp(a), Timestamp(b)) => a.cmp(b),
            (Regex(a), Regex(b)) => a.cmp(b),
            (DbPointer(a), DbPointer(b)) => (a.0.len(), a).cmp(&(b.0.len(), b)),
            (JavaScriptWithScope(a), JavaScriptWithScope(b)) => a.cmp(b),
            _ if self.is_number() && other.is_number() => compare_numbers(self, other),
            _ => self.ty().rank().cmp(&other.ty().rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Value) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u8(self.ty().rank());
        match self {
            Value::Int32(_) | Value::Int64(_) | Value::Double(_) | Value::Decimal(_) => {
                match self.as_exact_i64() {
                    Some(int) => int.hash(state),
                    None => self.as_f64().filter(|double| !double.is_nan()).map(f64::to_bits).hash(state),
                }
            }
            Value::String(text) | Value::Symbol(text) | Value::JavaScript(text) => text.hash(state),
            Value::Document(document) => document.hash(state),
            Value::Array(items) => items.hash(state),
            Value::Binary(_, bytes) => bytes.hash(state),
            Value::ObjectId(id) => id.hash(state),
            Value::Bool(b) => b.hash(state),
            Value::Date(ms) => ms.hash(state),
            Value::Timestamp(stamp) => stamp.hash(state),
            Value::Regex(regex) => regex.hash(state),
            Value::DbPointer(pointer) => pointer.hash(state),
            Value::JavaScriptWithScope(code) => code.hash(state),
            Value::Missing | Value::MinKey | Value::Undefined | Value::Null | Value::MaxKey => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use super::*;
    use crate::doc;

    fn decimal(text: &str) -> Value {
        Value::Decimal(Decimal::parse(text).unwrap())
    }

    #[test]
    fn values_sort_as_in_mongodb_and_equal_ones_hash_alike() {
        let two_53 = 1i64 << 53;
        // Each line is a set of equal values, and the lines ascend.
        let ladder: Vec<Vec<Value>> = vec![
            vec![Value::MinKey],
            vec![Value::Null],
            vec![f64::NAN.into(), (-f64::NAN).into(), decimal("NaN")],
            vec![f64::NEG_INFINITY.into(), decimal("-Infinity")],
            vec![i64::MIN.into(), (i64::MIN as f64).into()],
            vec![0.into(), (-0.0).into(), decimal("0E+10")],
            vec![decimal("0.1")],
            vec![0.1.into()],
            vec![2.5.into(), decimal("2.50")],
            vec![two_53.into(), (two_53 as f64).into()],
            vec![(two_53 + 1).into(), decimal("9007199254740993")],
            vec![i64::MAX.into()],
            vec![(i64::MAX as f64).into(), decimal("9223372036854775808")],
            vec!["".into()],
            vec!["a".into(), Value::Symbol("a".into())],
            vec![doc! {}.into()],
            vec![doc! {"b": 1}.into(), doc! {"b": 1.0}.into()],
            vec![doc! {"a": "text"}.into()],
            vec![Value::from_iter([1])],
            vec![Value::from_iter([1, 0])],
            vec![Value::Binary(9, [9].into())],
            vec![Value::Binary(0, [0, 0].into())],
            vec![false.into()],
            vec![Value::Date(-1)],
            vec![Value::Timestamp(0)],
            vec![Value::MaxKey],
        ];
        let hasher = foldhash::fast::FixedState::default();
        let ranked = || ladder.iter().enumerate().flat_map(|(rung, set)| set.iter().map(move |v| (rung, v)));
        for (i, a) in ranked() {
            for (j, b) in ranked() {
                assert_eq!(a.cmp(b), i.cmp(&j), "{a} against {b}");
                assert!(i != j || hasher.hash_one(a) == hasher.hash_one(b), "{a} and {b} hash apart");
            }
        }
    }
}
