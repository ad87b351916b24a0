//! Keeps a long pipeline from growing documents until walking them overflows the stack, or never ends.

use balde_value::bson::MAX_MESSAGE_DEPTH;
use balde_value::{Fields, Path, Value, Vector};

use super::Transform;
use crate::expr::Expr;
use crate::{Code, Context, Result, error};

pub struct NestingGuard;

impl NestingGuard {
    /// One stage adds at most a message's depth and a path's, so a few can pass unchecked.
    pub const EVERY_STAGES: usize = 4;

    pub fn check(values: &Vector) -> Result<()> {
        Room { bytes: MAX_BATCH_BYTES }.vector(values, MAX_MESSAGE_DEPTH)
    }
}

/// Each stage can double a value by using it twice, at no cost until somebody walks it.
const MAX_BATCH_BYTES: usize = 1 << 30;
const COLUMN_BYTES: usize = 8 << 10;

struct Room {
    bytes: usize,
}

fn deeper(levels: usize) -> Result<usize> {
    let too_deep = || {
        error!(Code::OVERFLOW, "the query makes a value that is nested over {MAX_MESSAGE_DEPTH} levels deep")
    };
    levels.checked_sub(1).ok_or_else(too_deep)
}

impl Room {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let too_large = || {
            error!(Code::EXCEEDED_MEMORY_LIMIT, "the query makes documents that are far over the size limit")
        };
        self.bytes = self.bytes.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }

    fn value(&mut self, value: &Value, levels: usize) -> Result<()> {
        match value {
            Value::Array(items) => {
                let levels = self.spend(size_of::<Value>()).and(deeper(levels))?;
                items.iter().try_for_each(|item| self.value(item, levels))
            }
            Value::Document(document) => {
                let levels = self.spend(size_of::<Value>()).and(deeper(levels))?;
                document.iter().try_for_each(|(_, field)| self.value(field, levels))
            }
            _ => self.spend(value.size_bytes()),
        }
    }

    /// Raw values are not looked into: they were stored, or passed an earlier check.
    fn vector(&mut self, values: &Vector, levels: usize) -> Result<()> {
        self.spend(COLUMN_BYTES)?;
        match values {
            Vector::Const(value, _) => self.value(value, levels),
            Vector::Values(values) => values.iter().try_for_each(|value| self.value(value, levels)),
            Vector::Docs(docs) => {
                let levels = deeper(levels)?;
                docs.fields().iter().try_for_each(|(_, field)| self.vector(field, levels))
            }
            Vector::Runs(runs) => self.vector(&runs.values, levels),
            Vector::Dict(dict) => self.vector(&dict.entries, levels),
            Vector::Union(union) => {
                union.parts().iter().try_for_each(|part| self.vector(&part.values, levels))
            }
            Vector::Ints(_) | Vector::Doubles(_) | Vector::Raw(_) => self.spend(values.size_bytes()),
        }
    }
}

impl Transform for NestingGuard {
    fn name(&self) -> &'static str {
        "$checkNesting"
    }

    fn apply(&self, documents: Vector, _: &Context) -> Result<Vector> {
        NestingGuard::check(&documents).map(|()| documents)
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        wanted.clone()
    }

    fn origin(&self, path: &Path) -> Option<Expr> {
        Some(Expr::Field(path.clone()))
    }

    fn keeps_rows(&self) -> bool {
        true
    }
}
