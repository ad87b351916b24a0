//! Dotted paths, and sets of them.

use std::fmt;
use std::ops::Deref;

use ecow::EcoVec;

use crate::{Str, Value};

/// The names between the dots of `"a.b.c"`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(EcoVec<Str>);

impl Path {
    pub fn parse(dotted: &str) -> Path {
        dotted.split('.').map(Str::from).collect()
    }

    /// Whether one path is the other, or lies inside it.
    pub fn overlaps(&self, other: &[Str]) -> bool {
        self.iter().zip(other).all(|(a, b)| a == b)
    }
}

impl Deref for Path {
    type Target = [Str];

    fn deref(&self) -> &[Str] {
        &self.0
    }
}

impl FromIterator<Str> for Path {
    fn from_iter<I: IntoIterator<Item = Str>>(names: I) -> Path {
        Path(names.into_iter().collect())
    }
}

impl From<&[Str]> for Path {
    fn from(names: &[Str]) -> Path {
        Path(names.into())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.join("."))
    }
}

/// The parts of a value that somebody needs. Whoever supplies the value may give more.
#[derive(Clone, Debug, PartialEq)]
pub enum Fields {
    All,
    /// Of a document, these fields. Of any other type, everything.
    Only(Vec<(Str, Fields)>),
}

impl Fields {
    pub const NONE: Fields = Fields::Only(Vec::new());

    pub fn of(path: &[Str]) -> Fields {
        let mut fields = Fields::NONE;
        fields.add(path);
        fields
    }

    /// Adds the whole value at `path`.
    pub fn add(&mut self, path: &[Str]) {
        self.merge_at(path, &Fields::All);
    }

    pub fn merge(&mut self, other: &Fields) {
        self.merge_at(&[], other);
    }

    /// Adds the parts `inner` of the value at `path`.
    pub fn merge_at(&mut self, path: &[Str], inner: &Fields) {
        let Fields::Only(fields) = self else { return };
        match (path, inner) {
            ([], Fields::All) => *self = Fields::All,
            ([], Fields::Only(others)) => {
                others.iter().for_each(|(name, inner)| self.merge_at(std::slice::from_ref(name), inner));
            }
            ([name, rest @ ..], _) => {
                let index = fields.iter().position(|(field, _)| field == name).unwrap_or_else(|| {
                    fields.push((name.clone(), Fields::NONE));
                    fields.len() - 1
                });
                fields[index].1.merge_at(rest, inner);
            }
        }
    }

    /// What is needed of one field, if it is needed at all.
    pub fn get(&self, name: &str) -> Option<&Fields> {
        match self {
            Fields::All => Some(self),
            Fields::Only(fields) => fields.iter().find(|(field, _)| field == name).map(|(_, inner)| inner),
        }
    }

    /// Whether no field is needed but, perhaps, `name`.
    pub fn is_within(&self, name: &str) -> bool {
        matches!(self, Fields::Only(fields) if fields.iter().all(|(field, _)| field == name))
    }

    /// The paths as an array, or `"all"`.
    pub fn describe(&self) -> Value {
        fn paths(fields: &Fields, prefix: &str) -> Vec<String> {
            let Fields::Only(fields) = fields else { return Vec::new() };
            let each =
                fields.iter().flat_map(|(name, inner)| match paths(inner, &format!("{prefix}{name}.")) {
                    deeper if deeper.is_empty() => vec![format!("{prefix}{name}")],
                    deeper => deeper,
                });
            each.collect()
        }
        if *self == Fields::All { "all".into() } else { paths(self, "").into_iter().collect() }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Fields::Only(fields) if fields.is_empty())
    }
}
