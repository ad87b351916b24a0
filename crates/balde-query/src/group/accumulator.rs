//! What every accumulator can do, and which ones there are.

use std::sync::Arc;

use balde_value::vector::Summary;
use balde_value::{Value, Vector};

use super::collect::{List, Merge, Set};
use super::deviation::Deviation;
use super::extreme::Extreme;
use super::keys::Groups;
use super::pick::Pick;
use super::rank::{RankBy, Ranking};
use super::total::Totals;
use crate::expr::{Expr, Scope};
use crate::sort::SortKeys;
use crate::{Code, Context, Direction, Options, Parser, Result, ensure, fail};

/// Which rows of a group an accumulator's result depends on the order of.
#[derive(Clone, Copy, PartialEq)]
pub enum OrderUse {
    None,
    /// It orders the rows itself, so theirs only breaks ties. If `best` is known, it reads only
    /// that many, which come first in that direction of its first key.
    Ties {
        best: Option<(Direction, usize)>,
    },
    /// It reads this many first rows and no others.
    First(usize),
    Last(usize),
    All,
}

/// An accumulator as it was asked for.
pub trait Aggregate: Send + Sync {
    fn start(&self, context: &Arc<Context>) -> Box<dyn Accumulator>;

    fn order_use(&self) -> OrderUse {
        OrderUse::None
    }

    /// How many values it keeps, as an expression on the group's key.
    fn n(&self) -> Option<&Expr> {
        None
    }

    /// The keys by which it orders the rows. It reads them as well as its argument.
    fn sort_keys(&self) -> Option<&SortKeys> {
        None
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
    /// Learns the value of [`Aggregate::n`] for each of the groups that come next.
    fn begin(&mut self, _ns: &Vector) -> Result<()> {
        Ok(())
    }

    /// Takes in the rows in scope. It need not evaluate `argument` for those that it passes over.
    fn update(&mut self, groups: &Groups, argument: &Expr, scope: &Scope) -> Result<()>;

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
    pub(crate) fn accumulator(&mut self, name: &str, argument: &Value) -> Result<(Arc<dyn Aggregate>, Expr)> {
        ensure!(
            argument.as_array().is_none(),
            40237,
            "the accumulator {name} takes one argument, not an array of them"
        );
        let collator = self.collator.clone();
        let end =
            if name.starts_with("$min") || name.starts_with("$top") { Extreme::Min } else { Extreme::Max };
        let aggregate: Arc<dyn Aggregate> = match name {
            "$sum" => Arc::new(Totals::Sum),
            "$avg" => Arc::new(Totals::Mean),
            "$min" | "$max" if collator.is_simple() => Arc::new(end),
            "$min" | "$max" => Arc::new(Ranking { by: RankBy::Value(collator), end, n: None }),
            "$first" => Arc::new(Pick::First),
            "$last" => Arc::new(Pick::Last),
            "$push" => Arc::new(List::Push),
            "$concatArrays" => Arc::new(List::ConcatArrays),
            "$addToSet" | "$setUnion" => Arc::new(Set { of_arrays: name == "$setUnion", collator }),
            "$mergeObjects" => Arc::new(Merge),
            "$stdDevPop" => Arc::new(Deviation::Population),
            "$stdDevSamp" => Arc::new(Deviation::Sample),
            "$count" => {
                ensure!(
                    argument.as_document().is_some_and(|options| options.is_empty()),
                    14,
                    "$count takes only {{}}"
                );
                return Ok((Arc::new(Totals::Sum), Expr::Const(1.into())));
            }
            "$firstN" | "$lastN" | "$minN" | "$maxN" => {
                let (input, n) = self.input_and_n(name, argument)?;
                let aggregate: Arc<dyn Aggregate> = match name {
                    "$firstN" => Arc::new(List::First(n)),
                    "$lastN" => Arc::new(List::Last(n)),
                    _ => Arc::new(Ranking { by: RankBy::Value(collator), end, n: Some(n) }),
                };
                return Ok((aggregate, input));
            }
            "$top" | "$topN" | "$bottom" | "$bottomN" => {
                let (output, keys, n) = self.output_by_rank(name, argument)?;
                return Ok((Arc::new(Ranking { by: RankBy::Keys(keys), end, n }), output));
            }
            "$median" | "$percentile" => {
                let (percentiles, input) = self.percentiles(name, argument)?;
                return Ok((Arc::new(percentiles), input));
            }
            "$accumulator" => {
                fail!(Code::NOT_SUPPORTED, "balde does not run JavaScript, and so has no $accumulator")
            }
            _ => fail!(15952, "{name} is not an accumulator that balde knows"),
        };
        Ok((aggregate, self.expression(argument)?))
    }

    /// The arguments of `$firstN` and its like.
    pub(crate) fn input_and_n(&mut self, name: &str, argument: &Value) -> Result<(Expr, Expr)> {
        let mut arguments = self.named_arguments(name, argument, 5787901, &[("input", None), ("n", None)])?;
        Ok((arguments.remove(0), arguments.remove(0)))
    }

    /// The arguments of `$top` and its like: `output`, `sortBy` and, for the N forms, `n`.
    pub(crate) fn output_by_rank(
        &mut self,
        name: &str,
        argument: &Value,
    ) -> Result<(Expr, SortKeys, Option<Expr>)> {
        let mut options = Options::of(name, argument, 5788001)?;
        let Value::Document(order) = options.take("sortBy") else {
            fail!(5788005, "{name} needs 'sortBy', an object")
        };
        let parameters = [("output", None), ("n", None)];
        let parameters = &parameters[..1 + usize::from(name.ends_with('N'))];
        let mut arguments = self.named_arguments(name, &options.take_rest().into(), 5788002, parameters)?;
        Ok((arguments.remove(0), SortKeys::parse(&order, &self.collator)?, arguments.pop()))
    }
}
