//! What every accumulator can do, and which ones there are.

use std::sync::Arc;

use balde_value::vector::Summary;
use balde_value::{Value, Vector};

use super::extreme::Extreme;
use super::keys::Groups;
use super::pick::Pick;
use super::total::Totals;
use crate::expr::Expr;
use crate::{Parser, Result, ensure, fail};

/// Which rows of a group an accumulator's result depends on the order of.
#[derive(Clone, Copy, PartialEq)]
pub enum OrderUse {
    None,
    /// It reads the first row and no other.
    First,
    Last,
}

/// An accumulator as it was asked for.
pub trait Aggregate: Send + Sync {
    fn start(&self) -> Box<dyn Accumulator>;

    fn order_use(&self) -> OrderUse {
        OrderUse::None
    }

    /// Whether [`Aggregate::state_from`] ever gives a state.
    fn reads_statistics(&self) -> bool {
        false
    }

    /// The state of one group whose values these statistics describe.
    fn state_from(&self, _summary: &Summary) -> Option<Vector> {
        None
    }
}

/// One accumulator's state for all groups. Each call may bring new groups, which are numbered
/// in the order of their first rows.
pub trait Accumulator: Send {
    /// Takes in one value per row.
    fn update(&mut self, groups: &Groups, values: &Vector) -> Result<()>;

    /// Takes in one state per row. Their values came after all that this has seen.
    fn merge(&mut self, groups: &Groups, states: &Vector) -> Result<()>;

    /// One state per group.
    fn into_states(self: Box<Self>) -> Vector;

    /// One result per group.
    fn finish(self: Box<Self>) -> Result<Vector>;

    fn size_bytes(&self) -> usize;
}

impl Parser {
    /// An accumulator, and the expression that gives its values.
    pub(super) fn accumulator(&mut self, name: &str, argument: &Value) -> Result<(Arc<dyn Aggregate>, Expr)> {
        ensure!(
            argument.as_array().is_none(),
            40237,
            "the accumulator {name} takes one argument, not an array of them"
        );
        let aggregate: Arc<dyn Aggregate> = match name {
            "$sum" => Arc::new(Totals::Sum),
            "$avg" => Arc::new(Totals::Mean),
            "$min" => Arc::new(Extreme::Min),
            "$max" => Arc::new(Extreme::Max),
            "$first" => Arc::new(Pick::First),
            "$last" => Arc::new(Pick::Last),
            "$count" => {
                ensure!(
                    argument.as_document().is_some_and(|options| options.is_empty()),
                    14,
                    "$count takes only {{}}"
                );
                return Ok((Arc::new(Totals::Sum), Expr::Const(1.into())));
            }
            _ => fail!(15952, "{name} is not an accumulator that balde knows"),
        };
        Ok((aggregate, self.expression(argument)?))
    }
}
