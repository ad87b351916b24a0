//! The rows that an expression is evaluated on, and the variables that it can see.

use std::rc::Rc;

use balde_value::vector::{Bitmap, Selection};
use balde_value::{Str, Vector};

use super::{VariableId, vector_at};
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

    fn take(&self, rows: &Rc<[u32]>) -> View {
        let own = self.rows.as_ref().map(|own| Selection::Indices(rows).gather(own).into());
        View { values: self.values.clone(), rows: Some(own.unwrap_or_else(|| rows.clone())) }
    }
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub context: &'a Context,
    len: usize,
    documents: View,
    variables: Vec<(VariableId, View)>,
}

impl<'a> Scope<'a> {
    pub fn new(documents: &Vector, context: &'a Context) -> Scope<'a> {
        let view = View { values: documents.clone(), rows: None };
        Scope { context, len: documents.len(), documents: view, variables: Vec::new() }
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
        Scope { context: self.context, len: rows.len(), documents: self.documents.take(&rows), variables }
    }

    pub fn filter(&self, rows: &Bitmap) -> Scope<'a> {
        if rows.all() { self.clone() } else { self.take(&rows.to_indices()) }
    }
}
