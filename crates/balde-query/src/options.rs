//! Reading a document of named options, so that none is ever silently ignored.

use balde_value::{Document, Str, Value};

use crate::{Code, Result, ensure, error, fail};

/// Each option is taken once; [`Options::finish`] refuses any that is left.
pub struct Options {
    /// What the options belong to, for messages.
    owner: Str,
    fields: Vec<(Str, Value)>,
}

impl Options {
    pub fn new(owner: &str, document: &Document) -> Options {
        Options { owner: owner.into(), fields: document.clone().into_iter().collect() }
    }

    /// Fails with `code` unless `value` is a document.
    pub fn of(owner: &str, value: &Value, code: impl Into<Code>) -> Result<Options> {
        match value {
            Value::Document(document) => Ok(Options::new(owner, document)),
            _ => fail!(code, "{owner} takes an object, not {}", value.ty()),
        }
    }

    /// The option as it was given, or a missing value.
    pub fn take(&mut self, name: &str) -> Value {
        let index = self.fields.iter().position(|(field, _)| field == name);
        index.map_or(Value::Missing, |index| self.fields.remove(index).1)
    }

    /// Like [`Options::take`], but leaves the option for somebody else to read too.
    pub fn peek(&self, name: &str) -> &Value {
        self.fields.iter().find(|(field, _)| field == name).map_or(&Value::Missing, |(_, value)| value)
    }

    /// All options that are left, for somebody else to read.
    pub fn take_rest(&mut self) -> Document {
        self.fields.drain(..).collect()
    }

    /// Null counts as absent: some drivers send it for options that are not set.
    fn typed<T>(
        &mut self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        match self.take(name) {
            value if value.is_nullish() => Ok(None),
            value => convert(&value).map(Some).ok_or_else(|| {
                error!(
                    Code::TYPE_MISMATCH,
                    "'{name}' of {} must be {expected}, not {}",
                    self.owner,
                    value.ty()
                )
            }),
        }
    }

    pub fn document(&mut self, name: &str) -> Result<Option<Document>> {
        self.typed(name, "an object", |value| value.as_document().cloned())
    }

    pub fn array(&mut self, name: &str) -> Result<Option<Vec<Value>>> {
        self.typed(name, "an array", |value| value.as_array().map(<[Value]>::to_vec))
    }

    pub fn documents(&mut self, name: &str) -> Result<Option<Vec<Document>>> {
        self.typed(name, "an array of objects", |value| {
            value.as_array()?.iter().map(|item| item.as_document().cloned()).collect()
        })
    }

    pub fn uuid(&mut self, name: &str) -> Result<Option<[u8; 16]>> {
        self.typed(name, "a UUID", |value| {
            if let Value::Binary(_, bytes) = value { bytes[..].try_into().ok() } else { None }
        })
    }

    pub fn string(&mut self, name: &str) -> Result<Option<Str>> {
        self.typed(name, "a string", |value| value.as_str().map(Str::from))
    }

    pub fn bool(&mut self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "a boolean", |value| {
            (matches!(value, Value::Bool(_)) || value.is_number()).then(|| value.is_truthy())
        })
    }

    /// A boolean that is false unless given.
    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.bool(name)?.unwrap_or(false))
    }

    /// Any number, cut to an integer.
    pub fn integer(&mut self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "a number", |value| {
            value.as_exact_i64().or(value.as_f64().map(|double| double as i64))
        })
    }

    /// An integer that is not negative.
    pub fn count(&mut self, name: &str) -> Result<Option<usize>> {
        let Some(number) = self.integer(name)? else { return Ok(None) };
        ensure!(
            number >= 0,
            Code::BAD_VALUE,
            "'{name}' of {} must not be negative, and is {number}",
            self.owner
        );
        Ok(Some(number as usize))
    }

    /// Reads an option with one of the methods above, and fails if it is absent.
    pub fn required<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Options, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, name)?.ok_or_else(|| error!(Code::MISSING_FIELD, "{} needs '{name}'", self.owner))
    }

    /// Refuses options that MongoDB has and balde does not, unless they are null, false or empty.
    pub fn refuse(&mut self, names: &[&str]) -> Result<()> {
        for name in names {
            let value = self.take(name);
            let is_unset = value.is_nullish()
                || value == false.into()
                || value == Document::new().into()
                || value.as_array() == Some(&[]);
            ensure!(is_unset, Code::NOT_SUPPORTED, "balde does not support '{name}' in {}", self.owner);
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<()> {
        self.finish_with(Code::UNKNOWN_FIELD)
    }

    pub fn finish_with(&self, code: impl Into<Code>) -> Result<()> {
        match self.fields.first() {
            Some((name, _)) => fail!(code, "'{name}' is not an option of {}, or is given twice", self.owner),
            None => Ok(()),
        }
    }
}
