//! `$group`: a hash aggregation whose state is columns, indexed by a dense group number.
//!
//! A state can be turned into a batch and merged into another. That one operation joins the
//! work of several threads, and brings back what was spilled to disk.

mod accumulator;
mod collect;
mod deviation;
mod digest;
mod extreme;
mod fold;
mod keys;
mod numbering;
mod percentile;
mod pick;
mod rank;
mod rollup;
mod state;
mod total;

use std::sync::Arc;

use balde_value::vector::Docs;
use balde_value::{Fields, Path, Str, Value, Vector};

pub use self::accumulator::{Accumulator, Aggregate, OrderUse};
pub use self::collect::items_of;
pub use self::deviation::{Deviation, Moments};
pub use self::extreme::Extreme;
pub use self::fold::parse_n;
pub use self::keys::{Groups, Keys};
pub use self::percentile::Percentiles;
pub use self::rank::Ranking;
pub use self::rollup::Rollup;
use self::state::State;
use crate::exec::{self, Input, Stream};
use crate::expr::{Comparison, Expr, Scope};
use crate::parser::check_field_name;
use crate::sort::SortKeys;
use crate::{Collator, Direction, Parser, Result, ensure, error, fail};

#[derive(Clone)]
pub struct Group {
    /// The names of the key's parts, if it is an object. Otherwise it has one part.
    key_names: Option<Vec<Str>>,
    pub key_parts: Vec<Expr>,
    pub outputs: Vec<Output>,
    collator: Collator,
    pub from_statistics: Option<FromStatistics>,
    pub early_stop: Option<EarlyStop>,
    /// Whether its input, and its output, are rows of `_id` and [`STATES`].
    takes_states: bool,
    gives_states: bool,
}

/// The field that holds each accumulator's partial state, under the name of its output.
const STATES: &str = "states";

#[derive(Clone)]
pub struct Output {
    name: Str,
    aggregate: Arc<dyn Aggregate>,
    pub argument: Expr,
}

/// The group in terms of a scan's own rows, for blocks that lie inside one group. If the two
/// corners of a block have one key, so has every row of it.
#[derive(Clone)]
pub struct FromStatistics {
    pub key_parts: Vec<Expr>,
    pub needs_one_series: bool,
    /// Each is a constant or a field.
    pub arguments: Vec<Expr>,
}

/// Only the first `groups` in the order of one part of the key are wanted. That part follows
/// time, and so does the scan, which can stop once they are complete.
#[derive(Clone)]
pub struct EarlyStop {
    pub part: usize,
    /// The part, in terms of a scan's own rows.
    pub of_time: Expr,
    pub time_field: Str,
    pub direction: Direction,
    pub groups: usize,
}

impl Parser {
    pub(crate) fn group(&mut self, specification: &Value) -> Result<Group> {
        let specification =
            specification.as_document().ok_or_else(|| error!(15947, "$group takes an object"))?;
        let key = match specification.get("_id") {
            Value::Missing => fail!(15955, "$group needs an _id"),
            Value::Document(parts) if parts.first().is_some_and(|(name, _)| !name.starts_with('$')) => {
                let is_flag = |value: &Value| value.is_number() || matches!(value, Value::Bool(_));
                ensure!(
                    !parts.iter().any(|(_, part)| is_flag(part)),
                    17390,
                    "the _id of $group takes expressions, not 1 or true"
                );
                self.object(parts)?
            }
            key => self.expression(key)?,
        };
        let mut outputs: Vec<Output> = Vec::new();
        for (name, accumulator) in specification.iter().filter(|(name, _)| *name != "_id") {
            ensure!(
                outputs.iter().all(|output| output.name != *name),
                16406,
                "$group names the field '{name}' twice"
            );
            outputs.push(self.output(name, accumulator)?);
        }
        Ok(Group::new(key, outputs, &self.collator))
    }

    pub(crate) fn output(&mut self, name: &Str, accumulator: &Value) -> Result<Output> {
        check_field_name(name)?;
        let accumulator = accumulator.as_document().filter(|accumulator| accumulator.len() == 1);
        let Some((operator, argument)) = accumulator.and_then(|accumulator| accumulator.first()) else {
            fail!(40234, "the field '{name}' must be an object with one accumulator");
        };
        let (aggregate, argument) = self.accumulator(operator, argument)?;
        Ok(Output { name: name.clone(), aggregate, argument })
    }
}

impl Output {
    pub fn order_use(&self) -> OrderUse {
        self.aggregate.order_use()
    }

    pub fn sort_keys(&self) -> Option<&SortKeys> {
        self.aggregate.sort_keys()
    }

    pub fn reads_statistics(&self) -> bool {
        self.aggregate.reads_statistics()
    }
}

impl Group {
    pub fn new(key: Expr, outputs: Vec<Output>, collator: &Collator) -> Group {
        let (key_names, key_parts) = match key {
            Expr::Object(parts) if !parts.is_empty() => {
                let (names, parts) = parts.into_iter().unzip();
                (Some(names), parts)
            }
            key => (None, vec![key]),
        };
        Group {
            key_names,
            key_parts,
            outputs,
            collator: collator.clone(),
            from_statistics: None,
            early_stop: None,
            takes_states: false,
            gives_states: false,
        }
    }

    pub fn needs(&self) -> Fields {
        if self.takes_states {
            return Fields::All;
        }
        let mut fields = Fields::NONE;
        let arguments = self.outputs.iter().map(|output| &output.argument);
        self.key_parts.iter().chain(arguments).for_each(|expr| expr.add_fields(&mut fields));
        self.outputs.iter().filter_map(Output::sort_keys).for_each(|keys| keys.add_fields(&mut fields));
        fields
    }

    fn key_from(&self, mut parts: Vec<Vector>) -> Vector {
        match &self.key_names {
            None => parts.remove(0),
            Some(names) => {
                Vector::Docs(Docs::new(parts[0].len(), names.iter().cloned().zip(parts).collect::<Vec<_>>()))
            }
        }
    }

    fn parts_of(&self, keys: Vector) -> Vec<Vector> {
        self.key_names
            .as_ref()
            .map_or_else(|| vec![keys.clone()], |names| names.iter().map(|name| keys.field(name)).collect())
    }

    /// The part of the key that a path in the output is.
    pub fn key_part_at(&self, path: &Path) -> Option<usize> {
        match (&path[..], &self.key_names) {
            // A key that is an object sorts by its first part before any other.
            ([id], _) if id == "_id" => Some(0),
            ([id, name], Some(names)) if id == "_id" => names.iter().position(|part| part == name),
            _ => None,
        }
    }

    pub fn open(self, mut input: Input) -> Box<dyn Stream> {
        let group = Arc::new(self);
        exec::deferred(move || {
            let context = input.context().clone();
            let mut state = State::new(&group, &context);
            loop {
                for partial in input.fold(|| State::new(&group, &context))? {
                    state.merge(partial)?;
                }
                match (&group.early_stop, input.next_slice()?) {
                    (Some(stop), Some(unread_from)) if !stop.is_reached(&mut state, unread_from) => {}
                    _ => return state.finish(),
                }
            }
        })
    }
}

impl EarlyStop {
    fn is_reached(&self, state: &mut State, unread_from: i64) -> bool {
        let row = Vector::Docs(Docs::new(
            1,
            [(self.time_field.clone(), Vector::Const(Value::Date(unread_from), 1))],
        ));
        // The time may be no row's, so a failure here is not the query's.
        let Ok(first_open) = self.of_time.evaluate(&Scope::new(&row, state.context())) else { return false };
        let is_ascending = self.direction == Direction::Ascending;
        let is_complete = Comparison { less: is_ascending, equal: false, greater: !is_ascending };
        is_complete.rows(&state.key_part(self.part), &first_open.get(0)).count() >= self.groups
    }
}
