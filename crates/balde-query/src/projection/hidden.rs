//! Fields that are added to documents only to sort by them.

use std::sync::Arc;

use balde_value::{Path, Str, Value, Vector};

use super::{Entry, Node, compute_in_vector};
use crate::expr::Expr;
use crate::sort::{Sort, SortKeys};
use crate::stages::Stage;
use crate::{Collator, Direction};

/// The field's name holds a dot, so that no path in a query can stand for it.
#[derive(Clone, Copy)]
pub struct HiddenKey(pub &'static str);

impl HiddenKey {
    pub fn path(self) -> Path {
        [Str::from(self.0)].into_iter().collect()
    }

    pub fn set(self, documents: &Vector, keys: Vector) -> Vector {
        let node = Node { entries: vec![(self.0.into(), Entry::Computed(0))], has_computed: true };
        compute_in_vector(&node, documents, &[keys])
    }

    pub fn sort(self, direction: Direction) -> Stage {
        let keys = SortKeys { paths: Arc::new([(self.path(), direction)]), collator: Collator::default() };
        Stage::Sort(Sort { keys, limit: None })
    }

    /// What [`Projection::adding`](super::Projection::adding) takes to remove the field.
    pub fn removal(self) -> (Path, Expr) {
        (self.path(), Expr::Const(Value::Missing))
    }
}
