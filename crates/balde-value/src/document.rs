//! A BSON document: named values in order.

use ecow::EcoVec;

use crate::{Str, Value};

/// Like BSON itself it may hold a name twice; a lookup finds the first.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Document(EcoVec<(Str, Value)>);

/// Builds a [`Document`], leaving out values that are missing: `doc! { "n": 1, "ok": 1.0 }`.
#[macro_export]
macro_rules! doc {
    ($($name:literal: $value:expr),* $(,)?) => {
        <$crate::Document as FromIterator<($crate::Str, $crate::Value)>>::from_iter(
            [$(($name.into(), $crate::Value::from($value))),*]
        )
    };
}

impl Document {
    pub fn new() -> Document {
        Document::default()
    }

    pub fn with_capacity(fields: usize) -> Document {
        Document(EcoVec::with_capacity(fields))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Str, &Value)> + ExactSizeIterator + Clone {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn first(&self) -> Option<(&Str, &Value)> {
        self.iter().next()
    }

    /// The field's value, which is [`Value::Missing`] if there is none.
    pub fn get(&self, name: &str) -> &Value {
        self.position(name).map_or(&Value::Missing, |index| &self.0[index].1)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// Appends a field without looking for an earlier one of that name.
    pub fn push(&mut self, name: impl Into<Str>, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_missing() {
            self.0.push((name.into(), value));
        }
    }

    /// The document in a field, or an empty one if the field holds none.
    pub fn part(&self, name: &str) -> Document {
        self.get(name).as_document().cloned().unwrap_or_default()
    }

    /// Replaces a field in place or appends it. A missing value removes it.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        match (self.position(name), value.into()) {
            (Some(index), Value::Missing) => drop(self.0.remove(index)),
            (Some(index), value) => self.0.make_mut()[index].1 = value,
            (None, value) => self.push(name, value),
        }
    }

    pub fn remove(&mut self, name: &str) -> Value {
        self.position(name).map_or(Value::Missing, |index| self.0.remove(index).1)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|(field, _)| field == name)
    }
}

impl Extend<(Str, Value)> for Document {
    fn extend<I: IntoIterator<Item = (Str, Value)>>(&mut self, fields: I) {
        let fields = fields.into_iter();
        self.0.reserve(fields.size_hint().0);
        fields.for_each(|(name, value)| self.push(name, value));
    }
}

impl FromIterator<(Str, Value)> for Document {
    fn from_iter<I: IntoIterator<Item = (Str, Value)>>(fields: I) -> Document {
        let mut document = Document::new();
        document.extend(fields);
        document
    }
}

impl IntoIterator for Document {
    type Item = (Str, Value);
    type IntoIter = ecow::vec::IntoIter<(Str, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
