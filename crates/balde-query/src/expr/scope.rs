//! The rows that an expression is evaluated on, and the variables that it can see.

use std::rc::Rc;

use balde_value::vector::{Bitmap, Selection};
use balde_value::{Fields, Str, Vector};

use super::budget::MAX_RESULT_BYTES;
use super::{Expr, VariableId, vector_at};
use crate::Context;

/// A vector, and the rows of it that are in scope. They are picked out only when read, so
/// narrowing a scope costs nothing for the fields that the inner expression leaves alone.
#[derive(Clone)]
struct View {
    values: Vector,
    rows: Option<Rc<[u32]>>,
}

impl View {
    fn read(&self, path: &[Str]) -> Vector {
        let values = vector_at(&self.values, path);
        match &self.rows {
            Some(rows) => values.take(rows),
            None => values,
        }
    }

    fn for_loop(&self, needed: &Fields) -> View {
        let all = Selection::Range(0..self.values.len());
        let rows = self.rows.as_deref().map_or(all, Selection::Indices);
        View { values: decoded(&self.values.select_fields(&rows, needed)), rows: None }
    }

    fn take(&self, rows: &Rc<[u32]>) -> View {
        let own = self.rows.as_ref().map(|own| Selection::Indices(rows).gather(own).into());
        View { values: self.values.clone(), rows: Some(own.unwrap_or_else(|| rows.clone())) }
    }
}

/// `values` with its strings, arrays and objects decoded, so that rows can repeat without copies.
fn decoded(values: &Vector) -> Vector {
    values.map_flat(&|flat| match flat {
        Vector::Raw(raw) if raw.ty().fixed_size().is_none() => Vector::Values(flat.to_values()),
        Vector::Docs(docs) => Vector::Docs(docs.filter_map(|_, field| Some(decoded(field)))),
        _ => flat.clone(),
    })
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub context: &'a Context,
    len: usize,
    documents: View,
    variables: Vec<(VariableId, View)>,
    /// If an expression may take the rows in pieces, the most that their results may come to. Its
    /// parts may not, or a failure would be tried again at every level.
    pieces_limit_bytes: Option<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(documents: &Vector, context: &'a Context) -> Scope<'a> {
        let pieces_limit_bytes = Some(context.share_bytes().max(MAX_RESULT_BYTES));
        let view = View { values: documents.clone(), rows: None };
        Scope { context, len: documents.len(), documents: view, variables: Vec::new(), pieces_limit_bytes }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn field(&self, path: &[Str]) -> Vector {
        self.documents.read(path)
    }

    pub fn variable(&self, id: VariableId, path: &[Str]) -> Vector {
        let bound = self.variables.iter().rfind(|(bound, _)| *bound == id);
        bound.map_or_else(|| Vector::missing(self.len), |(_, view)| view.read(path))
    }

    /// `values` has one value for each row in scope.
    pub fn bind(&mut self, id: VariableId, values: Vector) {
        self.variables.push((id, View { values, rows: None }));
    }

    /// A scope of these rows, which may repeat.
    pub fn take(&self, rows: &[u32]) -> Scope<'a> {
        let rows = rows.into();
        let variables = self.variables.iter().map(|(id, view)| (*id, view.take(&rows))).collect();
        Scope { len: rows.len(), documents: self.documents.take(&rows), variables, ..*self }
    }

    /// The same rows, made ready for `body` to read them once for each item of an array.
    pub fn for_loop(&self, body: &Expr) -> Scope<'a> {
        let variables = self.variables.iter().filter(|(id, _)| body.reads_variable(*id));
        let variables = variables.map(|(id, view)| (*id, view.for_loop(&Fields::All))).collect();
        Scope {
            documents: self.documents.for_loop(&body.fields()),
            variables,
            pieces_limit_bytes: Some(MAX_RESULT_BYTES),
            ..*self
        }
    }

    /// If the rows may be taken in pieces: the scope to take them from, and the bound on all results.
    pub(super) fn for_pieces(&self) -> Option<(Scope<'a>, usize)> {
        let limit_bytes = self.pieces_limit_bytes.filter(|_| self.len > 1)?;
        Some((Scope { pieces_limit_bytes: None, ..self.clone() }, limit_bytes))
    }

    pub fn filter(&self, rows: &Bitmap) -> Scope<'a> {
        if rows.all() { self.clone() } else { self.take(&rows.to_indices()) }
    }
}
