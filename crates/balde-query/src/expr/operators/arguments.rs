//! An operator's arguments on one row, read as the types that it needs.

use std::ops::{Deref, RangeInclusive};

use balde_value::{Document, Str, Value, Vector};

use crate::expr::{Expr, Function};
use crate::{Error, Parser, Result, error};

#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub name: &'a str,
    /// For an argument of the wrong kind.
    pub code: i32,
    pub values: &'a [Value],
}

impl Deref for Arguments<'_> {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        self.values
    }
}

impl<'a> Arguments<'a> {
    pub fn any_is_null(&self) -> bool {
        self.iter().any(Value::is_nullish)
    }

    /// The error for an argument that is not what was `expected`.
    pub fn mismatch(&self, index: usize, expected: &str) -> Error {
        let (name, value) = (self.name, &self[index]);
        let found = if value.is_number() { value.to_string() } else { value.ty().to_string() };
        error!(self.code, "{name} takes {expected} as argument {}, not {found}", index + 1)
    }

    pub fn string(&self, index: usize) -> Result<&'a str> {
        self.values[index].as_str().ok_or_else(|| self.mismatch(index, "a string"))
    }

    pub fn array(&self, index: usize) -> Result<&'a [Value]> {
        self.values[index].as_array().ok_or_else(|| self.mismatch(index, "an array"))
    }

    pub fn document(&self, index: usize) -> Result<&'a Document> {
        self.values[index].as_document().ok_or_else(|| self.mismatch(index, "an object"))
    }

    /// Any number that is exactly an int32. It is widened so that sums of them cannot overflow.
    pub fn int32(&self, index: usize) -> Result<i64> {
        let int = self[index].as_exact_i64().filter(|&int| i32::try_from(int).is_ok());
        int.ok_or_else(|| self.mismatch(index, "a whole number that fits an int"))
    }

    /// An int32 that is not negative.
    pub fn count(&self, index: usize) -> Result<usize> {
        usize::try_from(self.int32(index)?).map_err(|_| self.mismatch(index, "a number that is not negative"))
    }

    pub fn count_or(&self, index: usize, default: usize) -> Result<usize> {
        if index < self.len() { self.count(index) } else { Ok(default) }
    }

    /// Nothing if the argument is null, and else what `read` makes of it.
    pub fn nullable<T>(&self, index: usize, read: fn(&Self, usize) -> Result<T>) -> Result<Option<T>> {
        if self[index].is_nullish() { Ok(None) } else { read(self, index).map(Some) }
    }

    /// Every argument as `read` makes it, or nothing if a null comes before the first mistake.
    pub fn all<T>(&self, read: fn(&Self, usize) -> Result<T>) -> Result<Option<Vec<T>>> {
        (0..self.len())
            .map(|index| self.nullable(index, read))
            .map(Result::transpose)
            .collect::<Option<_>>()
            .transpose()
    }
}

type Kernel = fn(&[Vector]) -> Option<Vector>;

/// A [`Function`] that is written over [`Arguments`].
pub struct Operator<F> {
    name: Str,
    code: i32,
    meaning: F,
    kernel: Kernel,
    stops_at_null: bool,
}

impl<F: Fn(Arguments) -> Result<Value> + Send + Sync + 'static> Operator<F> {
    pub fn new(name: &str, code: i32, meaning: F) -> Operator<F> {
        Operator { name: name.into(), code, meaning, kernel: |_| None, stops_at_null: false }
    }

    pub fn with_kernel(self, kernel: Kernel) -> Operator<F> {
        Operator { kernel, ..self }
    }

    pub fn stopping_at_null(self) -> Operator<F> {
        Operator { stops_at_null: true, ..self }
    }

    pub fn on(self, arguments: Vec<Expr>) -> Expr {
        Expr::call(self, arguments)
    }

    /// For an operator that takes its arguments in an array.
    pub fn parse(self, parser: &mut Parser, argument: &Value, count: RangeInclusive<usize>) -> Result<Expr> {
        parser.arguments(&self.name, argument, count).map(|arguments| self.on(arguments))
    }

    /// For an operator that takes its arguments by name, and needs them all.
    pub fn parse_named(self, parser: &mut Parser, argument: &Value, names: &[&str]) -> Result<Expr> {
        let parameters: Vec<_> = names.iter().map(|&name| (name, None)).collect();
        parser
            .named_arguments(&self.name, argument, self.code, &parameters)
            .map(|arguments| self.on(arguments))
    }
}

impl<F: Fn(Arguments) -> Result<Value> + Send + Sync> Function for Operator<F> {
    fn call(&self, values: &[Value]) -> Result<Value> {
        (self.meaning)(Arguments { name: &self.name, code: self.code, values })
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        (self.kernel)(arguments)
    }

    fn stops_at_null(&self) -> bool {
        self.stops_at_null
    }
}

/// A length or a position, which MongoDB gives as an int where it can.
pub fn size(number: usize) -> Value {
    Value::narrowest(number as i64)
}

/// The answer of the `$indexOf` operators.
pub fn position(found: Option<usize>) -> Value {
    found.map_or(Value::Int32(-1), size)
}
