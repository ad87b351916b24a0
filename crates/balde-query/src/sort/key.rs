//! The values that a document sorts by.
//!
//! A missing value sorts as null. Where a path goes through an array the document has a key for
//! each item, and sorts by the one that comes first. An empty array sorts before null.

use std::cmp::Ordering;

use balde_value::{Str, Type, Value, Vector};

use super::SortKeys;
use crate::filter::position;
use crate::{Code, Direction, Result, ensure};

/// The values at `path`, unless there is an array on the way or at its end.
fn without_arrays(documents: &Vector, path: &[Str]) -> Option<Vector> {
    path.iter().try_fold(documents.clone(), |values, name| {
        Some(values.field(name)).filter(|field| !field.has_type(&|ty| ty == Type::Array).any())
    })
}

/// How far one key's path has been followed, and what is left of it.
type Cursor<'a> = (&'a Value, &'a [Str]);

/// Follows a path until it ends or must choose among the items of an array.
fn advance<'a>((mut value, mut path): Cursor<'a>) -> Cursor<'a> {
    while let [name, rest @ ..] = path {
        value = match value {
            Value::Array(items) => match position(name).and_then(|index| items.get(index)) {
                Some(item) => item,
                None => break,
            },
            _ => value.field(name),
        };
        path = rest;
    }
    (value, path)
}

impl SortKeys {
    /// One vector per key, with the collation applied.
    pub fn values(&self, documents: &Vector) -> Result<Vec<Vector>> {
        let plain = self.paths.iter().map(|(path, _)| {
            without_arrays(documents, path).map(|values| self.collator.keys(&values.or_null()))
        });
        if let Some(values) = plain.collect() {
            return Ok(values);
        }
        let mut needed = balde_value::Fields::NONE;
        self.add_fields(&mut needed);
        let all = balde_value::vector::Selection::Range(0..documents.len());
        let mut columns = vec![Vec::new(); self.paths.len()];
        for document in self.collator.keys(&documents.select_fields(&all, &needed)).to_values().iter() {
            let key =
                self.first_key(self.paths.iter().map(|(path, _)| Ok((document, &path[..]))).collect())?;
            columns.iter_mut().zip(key).for_each(|(column, value)| column.push(value));
        }
        Ok(columns.into_iter().map(Vector::from_values).collect())
    }

    pub fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let directed = |((a, b), (_, direction)): ((&Value, &Value), &(_, Direction))| match direction {
            Direction::Ascending => a.cmp(b),
            Direction::Descending => b.cmp(a),
        };
        a.iter()
            .zip(b)
            .zip(self.paths.iter())
            .map(directed)
            .find(|ordering| ordering.is_ne())
            .unwrap_or(Ordering::Equal)
    }

    /// Each of `parts` is a path still to follow, or a value that is settled.
    fn first_key(&self, parts: Vec<std::result::Result<Cursor, Value>>) -> Result<Vec<Value>> {
        let mut array: Option<&Value> = None;
        let mut advanced = Vec::with_capacity(parts.len());
        for part in parts {
            advanced.push(match part.map(advance) {
                Ok((value @ Value::Array(_), path)) => {
                    let is_same = std::ptr::eq(*array.get_or_insert(value), value);
                    ensure!(
                        is_same,
                        Code::BAD_VALUE,
                        "a sort cannot have keys in two different arrays of one document"
                    );
                    Ok(path)
                }
                Ok((value, _)) => Err(value.clone().or_null()),
                Err(settled) => Err(settled),
            });
        }
        let items = array.and_then(Value::as_array).unwrap_or_default();
        let mut first: Option<Vec<Value>> = None;
        for item in items {
            let parts = advanced.iter().map(|part| match part {
                Ok([]) => Err(item.clone()),
                Ok(path) if item.ty() == Type::Document => Ok((item, *path)),
                Ok(_) => Err(Value::Null),
                Err(settled) => Err(settled.clone()),
            });
            let key = self.first_key(parts.collect())?;
            if first.as_ref().is_none_or(|first| self.compare(&key, first).is_lt()) {
                first = Some(key);
            }
        }
        let of_empty = |path: &[Str]| if path.is_empty() { Value::Undefined } else { Value::Null };
        Ok(first.unwrap_or_else(|| {
            advanced.into_iter().map(|part| part.map_or_else(|settled| settled, of_empty)).collect()
        }))
    }
}
