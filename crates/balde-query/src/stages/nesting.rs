//! Keeps a long pipeline from nesting documents until walking them overflows the stack.

use balde_value::bson::MAX_MESSAGE_DEPTH;
use balde_value::{Fields, Path, Value, Vector};

use super::Transform;
use crate::expr::Expr;
use crate::{Code, Context, Result, ensure};

pub struct NestingGuard;

impl NestingGuard {
    /// One stage adds at most a message's depth and a path's, so a few can pass unchecked.
    pub const EVERY_STAGES: usize = 4;

    pub fn check(values: &Vector) -> Result<()> {
        let fits = vector_fits(values, MAX_MESSAGE_DEPTH);
        ensure!(
            fits,
            Code::OVERFLOW,
            "the query makes a value that is nested over {MAX_MESSAGE_DEPTH} levels deep"
        );
        Ok(())
    }
}

fn value_fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| value_fits(item, levels - 1)),
        Value::Document(document) => {
            levels > 0 && document.iter().all(|(_, field)| value_fits(field, levels - 1))
        }
        _ => true,
    }
}

/// Raw values are not looked into: they were stored, or passed an earlier check.
fn vector_fits(values: &Vector, levels: usize) -> bool {
    match values {
        Vector::Const(value, _) => value_fits(value, levels),
        Vector::Values(values) => values.iter().all(|value| value_fits(value, levels)),
        Vector::Docs(docs) => {
            levels > 0 && docs.fields().iter().all(|(_, field)| vector_fits(field, levels - 1))
        }
        Vector::Runs(runs) => vector_fits(&runs.values, levels),
        Vector::Dict(dict) => vector_fits(&dict.entries, levels),
        Vector::Union(union) => union.parts().iter().all(|part| vector_fits(&part.values, levels)),
        Vector::Ints(_) | Vector::Doubles(_) | Vector::Raw(_) => true,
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
