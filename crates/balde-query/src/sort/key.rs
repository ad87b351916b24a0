//! The values that a document sorts by.
//!
//! A missing value sorts as null. Where a path goes through an array the document has a key for
//! each item, and sorts by the one that comes first. An empty array sorts before null.
//! These are the keys that MongoDB would give the document in an index on the same paths.

use std::cmp::Ordering;

use balde_value::vector::{ByteList, Raw};
use balde_value::{Path, Str, Type, Value, Vector};

use super::SortKeys;
use crate::exec::BATCH_ROWS;
use crate::filter::position;
use crate::{Code, Context, Direction, Error, Result, ensure, error, fail};

/// The values at `path`, unless there is an array on the way or at its end.
fn without_arrays(documents: &Vector, path: &[Str]) -> Option<Vector> {
    path.iter().try_fold(documents.clone(), |values, name| {
        Some(values.field(name)).filter(|field| !field.has_type(&|ty| ty == Type::Array).any())
    })
}

/// Strings laid end to end, which are quicker to compare, to copy and to free than values.
fn as_bytes(flat: &Vector) -> Vector {
    let Vector::Values(values) = flat else { return flat.clone() };
    let mut texts = ByteList::default();
    for value in values.iter() {
        let Value::String(text) = value else { return flat.clone() };
        texts.push(text.as_bytes());
    }
    Raw::strings(texts).map_or_else(|_| flat.clone(), Vector::Raw)
}

/// The most items that are looked at for one document. Only paths with positions need more than it has.
const MAX_VISITS: usize = 4_000_000;

/// How far one key's path has been followed.
#[derive(Clone, Copy)]
enum Cursor<'a> {
    Settled(&'a Value),
    /// At an array, with the rest of the path. If it was picked by position and the path ends
    /// there, it is the key as a whole.
    AtArray {
        array: &'a Value,
        rest: &'a [Str],
        was_picked: bool,
    },
}

impl<'a> Cursor<'a> {
    /// Follows a path until it ends or meets an array.
    fn follow(value: &'a Value, path: &'a [Str], was_picked: bool) -> Cursor<'a> {
        match (value, path) {
            (Value::Array(_), rest) => Cursor::AtArray { array: value, rest, was_picked },
            (Value::Missing, _) | (_, []) => Cursor::Settled(value),
            (_, [name, rest @ ..]) => Cursor::follow(value.field(name), rest, false),
        }
    }

    /// Where the path leads from the array if it names a position that the array has.
    fn picked(self) -> Option<Cursor<'a>> {
        let Cursor::AtArray { array, rest: [name, rest @ ..], .. } = self else { return None };
        Some(Cursor::follow(array.as_array()?.get(position(name)?)?, rest, true))
    }

    /// Goes on through one item of the array. `whole` replaces the item where the path ends.
    fn through(self, item: &'a Value, whole: Option<&'a Value>) -> Result<Cursor<'a>> {
        Ok(match self {
            Cursor::Settled(_) => self,
            Cursor::AtArray { rest: [], .. } => Cursor::Settled(whole.unwrap_or(item)),
            Cursor::AtArray { rest: [name, rest @ ..], .. } => match (self.picked(), item.field(name)) {
                (None, field) => Cursor::follow(field, rest, false),
                (Some(picked), Value::Missing) => picked,
                _ => fail!(
                    16746,
                    "'{name}' in a sort key is both a position in an array and a field of an item"
                ),
            },
        })
    }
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
        let parallel =
            || error!(Code::BAD_VALUE, "a sort cannot have keys in two different arrays of one document");
        let mut needed = balde_value::Fields::NONE;
        self.add_fields(&mut needed);
        let all = balde_value::vector::Selection::Range(0..documents.len());
        let mut columns = vec![Vec::new(); self.paths.len()];
        for document in self.collator.keys(&documents.select_fields(&all, &needed)).to_values().iter() {
            let mut first = None::<Vec<Value>>;
            for_each_key(document, self.paths.iter().map(|(path, _)| path), &parallel, &mut |key| {
                let key: Vec<Value> = key.iter().cloned().map(Value::or_null).collect();
                first = first.take().filter(|first| self.compare(first, &key).is_le()).or(Some(key));
                Ok(())
            })?;
            columns.iter_mut().zip(first.unwrap_or_default()).for_each(|(column, value)| column.push(value));
        }
        Ok(columns.into_iter().map(Vector::from_values).collect())
    }

    /// [`SortKeys::values`] for any number of rows. Keys that take work are made a batch at a time.
    pub(super) fn all_values(&self, documents: &Vector, context: &Context) -> Result<Vec<Vector>> {
        let len = documents.len();
        let is_plain = || self.paths.iter().all(|(path, _)| without_arrays(documents, path).is_some());
        if len <= BATCH_ROWS || self.collator.is_simple() && is_plain() {
            return self.values(documents);
        }
        let mut columns = vec![Vec::new(); self.paths.len()];
        for start in (0..len).step_by(BATCH_ROWS) {
            context.check()?;
            let keys = self.values(&documents.slice(start..len.min(start + BATCH_ROWS)))?;
            columns.iter_mut().zip(keys).for_each(|(column, keys)| column.push(keys.map_flat(&as_bytes)));
        }
        columns.iter().map(|column| context.check().map(|()| Vector::concat(column))).collect()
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
}

struct KeyWalk<'a> {
    parallel: &'a dyn Fn() -> Error,
    visit: &'a mut dyn FnMut(&[Value]) -> Result<()>,
    visits: usize,
    array_fields: u32,
}

/// Visits each key that `document` has for at most 32 `paths`, with absent values left missing.
/// Returns a bit for each path that met an array. Paths into different arrays fail with `parallel`.
pub fn for_each_key<'a>(
    document: &Value,
    paths: impl IntoIterator<Item = &'a Path>,
    parallel: &dyn Fn() -> Error,
    visit: &mut dyn FnMut(&[Value]) -> Result<()>,
) -> Result<u32> {
    let cursors: Vec<_> = paths.into_iter().map(|path| Cursor::follow(document, path, false)).collect();
    let mut walk = KeyWalk { parallel, visit, visits: 0, array_fields: 0 };
    walk.go_on(&cursors).map(|()| walk.array_fields)
}

impl KeyWalk<'_> {
    fn go_on(&mut self, cursors: &[Cursor]) -> Result<()> {
        let (mut array, mut is_whole, mut key) = (None, false, Vec::new());
        for (place, cursor) in cursors.iter().enumerate() {
            match *cursor {
                Cursor::Settled(value) => key.push(value.clone()),
                Cursor::AtArray { array: own, was_picked, .. } => {
                    if !std::ptr::eq(*array.get_or_insert(own), own) {
                        return Err((self.parallel)());
                    }
                    self.array_fields |= 1 << place;
                    is_whole |= was_picked;
                }
            }
        }
        let Some(items) = array.and_then(Value::as_array) else { return (self.visit)(&key) };
        let whole = array.filter(|_| is_whole && !items.is_empty());
        let varies = cursors
            .iter()
            .any(|cursor| matches!(cursor, Cursor::AtArray { .. }) && cursor.picked().is_none());
        for (index, item) in if items.is_empty() { &[Value::Undefined] } else { items }.iter().enumerate() {
            self.visits += 1;
            ensure!(
                self.visits <= MAX_VISITS,
                Code::BAD_VALUE,
                "a document has over {MAX_VISITS} keys to sort or index by"
            );
            let next =
                cursors.iter().map(|cursor| cursor.through(item, whole)).collect::<Result<Vec<_>>>()?;
            if index == 0 || varies {
                self.go_on(&next)?;
            }
        }
        Ok(())
    }
}
