//! Bounds on what an expression makes.
//!
//! Values share their parts, so a few operators can describe a value that no walk would finish.
//! Whatever builds arrays, objects or strings therefore has its results measured, with shared
//! parts counted each time, by a walk that stops at the bound.

use balde_value::bson::MAX_MESSAGE_DEPTH;
use balde_value::{Str, Type, Value, Vector};

use crate::{Code, Context, Result, ensure};

/// The most that one operator makes at once: for a batch, and so also for a single row.
pub const MAX_RESULT_BYTES: usize = 100 << 20;

const BYTES_PER_CHECK: usize = 256 << 10;

/// For an operator that can tell the size of its result before it makes it.
pub fn ensure_bytes(bytes: usize) -> Result<()> {
    ensure_within(bytes, MAX_RESULT_BYTES)
}

/// Like [`ensure_bytes`], for the items of arrays.
pub fn ensure_items(count: usize) -> Result<()> {
    ensure_bytes(count.saturating_mul(size_of::<Value>()))
}

#[inline]
fn ensure_within(bytes: usize, limit_bytes: usize) -> Result<()> {
    let megabytes = limit_bytes >> 20;
    ensure!(
        bytes <= limit_bytes,
        Code::EXCEEDED_MEMORY_LIMIT,
        "an expression makes over {megabytes} MB of values"
    );
    Ok(())
}

/// The depth of what a value at `depth` holds.
fn deeper(depth: usize) -> Result<usize> {
    ensure!(
        depth < MAX_MESSAGE_DEPTH,
        Code::OVERFLOW,
        "an expression makes a value that is nested over {MAX_MESSAGE_DEPTH} levels deep"
    );
    Ok(depth + 1)
}

/// Counts results as they are made, and lets the query be interrupted as they add up.
pub struct Budget<'a> {
    context: &'a Context,
    limit_bytes: usize,
    spent_bytes: usize,
    next_check_bytes: usize,
}

impl<'a> Budget<'a> {
    pub fn for_operator(context: &'a Context) -> Budget<'a> {
        Budget::new(context, MAX_RESULT_BYTES)
    }

    pub fn new(context: &'a Context, limit_bytes: usize) -> Budget<'a> {
        Budget { context, limit_bytes, spent_bytes: 0, next_check_bytes: BYTES_PER_CHECK }
    }

    #[inline]
    pub fn spend(&mut self, value: &Value) -> Result<()> {
        self.value(value, 0)
    }

    /// For a value that becomes an item of an array.
    pub fn spend_item(&mut self, item: &Value) -> Result<()> {
        self.value(item, 1)
    }

    pub fn spend_vector(&mut self, values: &Vector) -> Result<()> {
        self.vector(values, 0)
    }

    #[inline]
    fn bytes(&mut self, bytes: usize) -> Result<()> {
        self.spent_bytes += bytes;
        if self.spent_bytes >= self.next_check_bytes {
            self.next_check_bytes = self.spent_bytes + BYTES_PER_CHECK;
            ensure_within(self.spent_bytes, self.limit_bytes)?;
            self.context.check()?;
        }
        Ok(())
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Array(items) => {
                let depth = deeper(depth)?;
                items.iter().try_for_each(|item| self.value(item, depth))?;
            }
            Value::Document(document) => {
                let depth = deeper(depth)?;
                for (name, field) in document.iter() {
                    self.bytes(size_of::<Str>() + name.len())?;
                    self.value(field, depth)?;
                }
            }
            _ => return self.bytes(value.size_bytes()),
        }
        self.bytes(size_of::<Value>())
    }

    /// Raw values are not looked into: they were stored, so their depth is bounded.
    fn vector(&mut self, values: &Vector, depth: usize) -> Result<()> {
        self.bytes(size_of::<Vector>())?;
        match values {
            Vector::Const(value, _) => self.value(value, depth),
            Vector::Values(values) => values.iter().try_for_each(|value| self.value(value, depth)),
            Vector::Docs(docs) => {
                let depth = deeper(depth)?;
                docs.fields().iter().try_for_each(|(_, field)| self.vector(field, depth))
            }
            Vector::Runs(runs) => self.vector(&runs.values, depth),
            Vector::Dict(dict) if !dict.is_sparse() => self.vector(&dict.entries, depth),
            // The entries belong to a whole segment, and are not worth picking out unless they can nest.
            Vector::Dict(dict) => match dict.entries.uniform_type() {
                Some(Type::Document | Type::Array) | None => self.vector(&dict.used_entries(), depth),
                Some(_) => Ok(()),
            },
            Vector::Union(union) => {
                union.parts().iter().try_for_each(|part| self.vector(&part.values, depth))
            }
            Vector::Ints(_) | Vector::Doubles(_) | Vector::Raw(_) => self.bytes(values.size_bytes()),
        }
    }
}
