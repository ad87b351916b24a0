//! One BSON value of any type. Cloning is cheap: whatever is large is shared.

use std::sync::Arc;

use ecow::EcoVec;

use crate::{Decimal, Document, ObjectId, Type, double_to_i64};

pub type Str = ecow::EcoString;
pub type Array = EcoVec<Value>;

/// Equality, order and hashing are MongoDB's, so `2` equals `2.0`. [`Value::is_identical`] is
/// the strict test.
#[derive(Clone, Default)]
pub enum Value {
    /// What a path gives where there is no field. Documents never hold it.
    #[default]
    Missing,
    MinKey,
    Undefined,
    Null,
    Int32(i32),
    Int64(i64),
    Double(f64),
    Decimal(Decimal),
    String(Str),
    Symbol(Str),
    Document(Document),
    Array(Array),
    /// The subtype and the bytes.
    Binary(u8, EcoVec<u8>),
    ObjectId(ObjectId),
    Bool(bool),
    /// Milliseconds since 1970 in UTC.
    Date(i64),
    Timestamp(u64),
    Regex(Arc<Regex>),
    DbPointer(Arc<(Str, ObjectId)>),
    JavaScript(Str),
    JavaScriptWithScope(Arc<(Str, Document)>),
    MaxKey,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Regex {
    pub pattern: Str,
    pub options: Str,
}

impl Value {
    #[inline]
    pub fn ty(&self) -> Type {
        match self {
            Value::Missing => Type::Missing,
            Value::MinKey => Type::MinKey,
            Value::Undefined => Type::Undefined,
            Value::Null => Type::Null,
            Value::Int32(_) => Type::Int32,
            Value::Int64(_) => Type::Int64,
            Value::Double(_) => Type::Double,
            Value::Decimal(_) => Type::Decimal,
            Value::String(_) => Type::String,
            Value::Symbol(_) => Type::Symbol,
            Value::Document(_) => Type::Document,
            Value::Array(_) => Type::Array,
            Value::Binary(..) => Type::Binary,
            Value::ObjectId(_) => Type::ObjectId,
            Value::Bool(_) => Type::Bool,
            Value::Date(_) => Type::Date,
            Value::Timestamp(_) => Type::Timestamp,
            Value::Regex(_) => Type::Regex,
            Value::DbPointer(_) => Type::DbPointer,
            Value::JavaScript(_) => Type::JavaScript,
            Value::JavaScriptWithScope(_) => Type::JavaScriptWithScope,
            Value::MaxKey => Type::MaxKey,
        }
    }

    /// The only value of a type that has just one.
    pub fn unit(ty: Type) -> Option<Value> {
        match ty {
            Type::Missing => Some(Value::Missing),
            Type::MinKey => Some(Value::MinKey),
            Type::Undefined => Some(Value::Undefined),
            Type::Null => Some(Value::Null),
            Type::MaxKey => Some(Value::MaxKey),
            _ => None,
        }
    }

    /// The value that `number` stands for in a vector of an integer-like type.
    #[inline]
    pub fn from_integer(ty: Type, number: i64) -> Value {
        match ty {
            Type::Int32 => Value::Int32(number as i32),
            Type::Date => Value::Date(number),
            Type::Bool => Value::Bool(number != 0),
            _ => Value::Int64(number),
        }
    }

    /// The inverse of [`Value::from_integer`].
    #[inline]
    pub fn as_integer_like(&self) -> Option<i64> {
        match *self {
            Value::Int32(n) => Some(n.into()),
            Value::Int64(n) | Value::Date(n) => Some(n),
            Value::Bool(b) => Some(b.into()),
            _ => None,
        }
    }

    pub fn uuid(bytes: [u8; 16]) -> Value {
        const UUID_SUBTYPE: u8 = 4;
        Value::Binary(UUID_SUBTYPE, bytes.into())
    }

    /// An int32 if the number fits one, or else an int64.
    #[inline]
    pub fn narrowest(number: i64) -> Value {
        i32::try_from(number).map_or(Value::Int64(number), Value::Int32)
    }

    #[inline]
    pub fn is_missing(&self) -> bool {
        matches!(self, Value::Missing)
    }

    #[inline]
    pub fn is_nullish(&self) -> bool {
        matches!(self, Value::Missing | Value::Null | Value::Undefined)
    }

    #[inline]
    pub fn is_number(&self) -> bool {
        self.ty().is_number()
    }

    pub fn is_nan(&self) -> bool {
        match self {
            Value::Double(d) => d.is_nan(),
            Value::Decimal(d) => d.is_nan(),
            _ => false,
        }
    }

    /// Everything is true but false, zero, null and what is missing.
    pub fn is_truthy(&self) -> bool {
        match self {
            Value::Missing | Value::Null | Value::Undefined => false,
            Value::Bool(b) => *b,
            Value::Int32(n) => *n != 0,
            Value::Int64(n) => *n != 0,
            Value::Double(d) => *d != 0.0,
            Value::Decimal(d) => !d.is_zero(),
            _ => true,
        }
    }

    /// Null in place of a missing value.
    pub fn or_null(self) -> Value {
        if self.is_missing() { Value::Null } else { self }
    }

    /// Any number, rounded to a double.
    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Value::Int32(n) => Some(n.into()),
            Value::Int64(n) => Some(n as f64),
            Value::Double(d) => Some(d),
            Value::Decimal(d) => Some(d.to_f64()),
            _ => None,
        }
    }

    /// Any number that is exactly an int64.
    #[inline]
    pub fn as_exact_i64(&self) -> Option<i64> {
        match *self {
            Value::Int32(n) => Some(n.into()),
            Value::Int64(n) => Some(n),
            Value::Double(d) => double_to_i64(d),
            Value::Decimal(d) => d.to_exact_i64(),
            _ => None,
        }
    }

    /// Any number as a decimal. A double keeps 15 digits, as it does in MongoDB's arithmetic.
    pub fn as_decimal(&self) -> Option<Decimal> {
        match *self {
            Value::Int32(n) => Some(i64::from(n).into()),
            Value::Int64(n) => Some(n.into()),
            Value::Double(d) => Some(Decimal::from_f64_rounded(d)),
            Value::Decimal(d) => Some(d),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = self { Some(text) } else { None }
    }

    pub fn as_document(&self) -> Option<&Document> {
        if let Value::Document(document) = self { Some(document) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        if let Value::Array(items) = self { Some(items) } else { None }
    }

    /// A document's field. Nothing else has fields.
    pub fn field(&self, name: &str) -> &Value {
        self.as_document().map_or(&Value::Missing, |document| document.get(name))
    }

    /// Whether both would be the same bytes in BSON.
    pub fn is_identical(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Double(a), Value::Double(b)) => a.to_bits() == b.to_bits(),
            (Value::Decimal(a), Value::Decimal(b)) => a.to_bytes() == b.to_bytes(),
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_identical(b))
            }
            (Value::Document(a), Value::Document(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.0 == b.0 && a.1.is_identical(b.1))
            }
            _ => self.ty() == other.ty() && self == other,
        }
    }

    /// The value with the fields of every document in it sorted by name: the form of a metaField.
    pub fn with_sorted_keys(&self) -> Value {
        match self {
            Value::Array(items) => Value::Array(items.iter().map(Value::with_sorted_keys).collect()),
            Value::Document(document) => {
                let mut fields: Vec<_> =
                    document.iter().map(|(name, value)| (name.clone(), value.with_sorted_keys())).collect();
                fields.sort_by(|a, b| a.0.cmp(&b.0));
                Value::Document(fields.into_iter().collect())
            }
            other => other.clone(),
        }
    }

    /// Roughly the memory that the value holds, counting what it shares.
    pub fn size_bytes(&self) -> usize {
        size_of::<Value>()
            + match self {
                Value::String(text) | Value::Symbol(text) | Value::JavaScript(text) => text.len(),
                Value::Binary(_, bytes) => bytes.len(),
                Value::Array(items) => items.iter().map(Value::size_bytes).sum(),
                Value::Document(document) => document
                    .iter()
                    .map(|(name, value)| size_of::<Str>() + name.len() + value.size_bytes())
                    .sum(),
                _ => 0,
            }
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {
        $(impl From<$from> for Value {
            #[inline]
            fn from(value: $from) -> Value {
                Value::$variant(value.into())
            }
        })*
    };
}

conversions! {
    i32 => Int32, i64 => Int64, f64 => Double, Decimal => Decimal, bool => Bool, ObjectId => ObjectId,
    &str => String, String => String, Str => String, Document => Document, Array => Array, Vec<Value> => Array
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Missing, Into::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Value {
        Value::Array(items.into_iter().map(Into::into).collect())
    }
}
