//! Accumulators that keep the best few rows: `$top`, `$bottom`, their N forms, `$minN` and `$maxN`.
//!
//! Rows compete by their keys alone. The output is evaluated at the end of a batch, and only for
//! the rows that are still in. Of rows that tie, the earliest are kept.

use std::cmp::Ordering;
use std::ops::Range;

use balde_value::key::double_code;
use balde_value::{Value, Vector};

use super::accumulator::OrderUse;
use super::extreme::Extreme;
use super::fold::{Fold, States};
use super::keys::Groups;
use crate::expr::{Expr, Scope};
use crate::sort::SortKeys;
use crate::{Collator, Direction, Result};

#[derive(Clone)]
pub enum RankBy {
    Keys(SortKeys),
    /// The values themselves, without the nulls.
    Value(Collator),
}

#[derive(Clone)]
pub struct Ranking {
    pub by: RankBy,
    /// Which end of the order is kept.
    pub end: Extreme,
    /// Without it the result is one value, not an array.
    pub n: Option<Expr>,
}

struct Entry {
    key: Vec<Value>,
    /// Its row in the current batch, until that has been evaluated.
    output: std::result::Result<Value, u32>,
}

impl Entry {
    fn size_bytes(&self) -> usize {
        self.key.iter().chain(&self.output).map(Value::size_bytes).sum()
    }
}

/// Up to twice `n` entries. Sorting them only when they are that many costs little for each.
pub struct Leaders {
    entries: Vec<Entry>,
    n: usize,
    /// Whether the first `n` entries are in order, so that a row must beat the last of them.
    has_bar: bool,
    has_unevaluated: bool,
    held_bytes: usize,
}

/// A number for each row that is lower for a better key, if the keys are of one plain type.
fn codes(keys: &Vector, is_lowest_best: bool) -> Option<Vec<u64>> {
    let flip = if is_lowest_best { 0 } else { u64::MAX };
    match keys {
        Vector::Ints(ints) => Some(ints.map(|int| (int ^ i64::MIN) as u64 ^ flip)),
        Vector::Doubles(doubles) => Some(doubles.iter().map(|&double| double_code(double) ^ flip).collect()),
        Vector::Runs(_) | Vector::Dict(_)
            if keys.uniform_type().is_some_and(|ty| ty.fixed_size().is_some()) =>
        {
            codes(&keys.flatten(), is_lowest_best)
        }
        _ => None,
    }
}

/// The `n`th lowest of `codes`. No row with a higher one can be among the best `n`.
fn cutoff(codes: &[u64], n: usize) -> u64 {
    match n {
        _ if n >= codes.len() => u64::MAX,
        1 => codes.iter().copied().fold(u64::MAX, u64::min),
        _ => *codes.to_vec().select_nth_unstable(n - 1).1,
    }
}

impl Ranking {
    /// The direction of the first key in which the best rows come first.
    fn leading_direction(&self) -> Direction {
        let direction = Fold::sort_keys(self).map_or(Direction::Ascending, |keys| keys.paths[0].1);
        if self.end == Extreme::Min { direction } else { direction.reversed() }
    }

    /// The better key is the lesser.
    #[inline]
    fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let ordering = Fold::sort_keys(self).map_or_else(|| a.cmp(b), |keys| keys.compare(a, b));
        if self.end == Extreme::Min { ordering } else { ordering.reverse() }
    }

    fn trim(&self, leaders: &mut Leaders) {
        leaders.entries.sort_by(|a, b| self.compare(&a.key, &b.key));
        let dropped = leaders.entries.drain(leaders.n.min(leaders.entries.len())..);
        leaders.held_bytes -= dropped.map(|entry| entry.size_bytes()).sum::<usize>();
        leaders.has_bar = leaders.entries.len() == leaders.n;
    }

    /// Returns whether the row is in, for now.
    #[inline]
    fn offer(&self, leaders: &mut Leaders, key: &[Value], output: std::result::Result<Value, u32>) -> bool {
        let is_null = matches!(self.by, RankBy::Value(_)) && key[0].is_nullish();
        if is_null || leaders.has_bar && self.compare(key, &leaders.entries[leaders.n - 1].key).is_ge() {
            return false;
        }
        if let (1, [only]) = (leaders.n, &mut leaders.entries[..]) {
            only.key.clone_from_slice(key);
            only.output = output;
            leaders.held_bytes = only.size_bytes();
            return true;
        }
        let entry = Entry { key: key.to_vec(), output };
        leaders.held_bytes += entry.size_bytes();
        leaders.entries.reserve_exact(usize::from(leaders.entries.is_empty()));
        leaders.entries.push(entry);
        if leaders.entries.len() == leaders.n.saturating_mul(if leaders.has_bar { 2 } else { 1 }) {
            self.trim(leaders);
        }
        true
    }

    /// Offers every row that stands a chance, and returns the groups that took any.
    fn compete(&self, states: &mut States<Self>, groups: &Groups, keys: &[Vector]) -> Vec<usize> {
        let codes =
            groups.runs().and_then(|_| codes(&keys[0], self.leading_direction() == Direction::Ascending));
        let (mut key, mut changed) = (vec![Value::Null; keys.len()], Vec::new());
        groups.for_each_range(|group, rows: Range<usize>| {
            states.change(group, |leaders| {
                let cutoff = codes.as_ref().map(|codes| (codes, cutoff(&codes[rows.clone()], leaders.n)));
                for row in rows.filter(|&row| cutoff.is_none_or(|(codes, cutoff)| codes[row] <= cutoff)) {
                    key.iter_mut().zip(keys).for_each(|(part, values)| *part = values.get(row));
                    if self.offer(leaders, &key, Err(row as u32))
                        && !std::mem::replace(&mut leaders.has_unevaluated, true)
                    {
                        changed.push(group);
                    }
                }
            })
        });
        changed
    }

    /// `$minN` or `$maxN` of an array's items.
    pub fn of(collator: &Collator, end: Extreme, n: usize, items: &[Value]) -> Value {
        let ranking =
            Ranking { by: RankBy::Value(collator.clone()), end, n: Some(Expr::Const((n as i64).into())) };
        let mut leaders = Fold::start(&ranking, n);
        for item in items {
            ranking.offer(&mut leaders, std::slice::from_ref(&collator.key(item)), Ok(item.clone()));
        }
        ranking.finish(leaders)
    }
}

impl Fold for Ranking {
    type State = Leaders;

    fn start(&self, n: usize) -> Leaders {
        Leaders { entries: Vec::new(), n, has_bar: false, has_unevaluated: false, held_bytes: 0 }
    }

    fn update(
        &self,
        states: &mut States<Self>,
        groups: &Groups,
        argument: &Expr,
        scope: &Scope,
    ) -> Result<()> {
        let (keys, values) = match &self.by {
            RankBy::Keys(keys) => (keys.values(&scope.field(&[]))?, None),
            RankBy::Value(collator) => {
                let values = argument.evaluate(scope)?;
                (vec![collator.keys(&values)], Some(values))
            }
        };
        let changed = self.compete(states, groups, &keys);
        let mut rows = Vec::new();
        for &group in &changed {
            states.change(group, |leaders| {
                rows.extend(leaders.entries.iter().filter_map(|entry| entry.output.as_ref().err()))
            });
        }
        if changed.is_empty() {
            return Ok(());
        }
        let outputs =
            values.map_or_else(|| argument.evaluate(&scope.take(&rows)), |values| Ok(values.take(&rows)))?;
        let mut outputs = outputs.to_values().into_vec().into_iter();
        for group in changed {
            states.change(group, |leaders| {
                for (entry, output) in
                    leaders.entries.iter_mut().filter(|entry| entry.output.is_err()).zip(&mut outputs)
                {
                    leaders.held_bytes += output.size_bytes();
                    entry.output = Ok(output.or_null());
                }
                leaders.has_unevaluated = false;
            });
        }
        Ok(())
    }

    fn save(&self, mut leaders: Leaders) -> Value {
        self.trim(&mut leaders);
        leaders
            .entries
            .into_iter()
            .map(|entry| entry.key.into_iter().chain(entry.output).collect::<Value>())
            .collect()
    }

    fn merge(&self, leaders: &mut Leaders, saved: &Value) -> Result<()> {
        for (output, key) in
            saved.as_array().into_iter().flatten().filter_map(|entry| entry.as_array()?.split_last())
        {
            self.offer(leaders, key, Ok(output.clone()));
        }
        Ok(())
    }

    fn merges_in_stretches(&self) -> bool {
        true
    }

    fn finish(&self, mut leaders: Leaders) -> Value {
        self.trim(&mut leaders);
        // `$bottomN` lists its rows in the order of the sort, and `$maxN` its ties last to first.
        if let (Extreme::Max, Some(_)) = (self.end, &self.n) {
            leaders.entries.chunk_by_mut(|a, b| a.key == b.key).for_each(<[Entry]>::reverse);
            if let RankBy::Keys(_) = self.by {
                leaders.entries.reverse();
            }
        }
        let mut outputs = leaders.entries.into_iter().flat_map(|entry| entry.output);
        if self.n.is_some() { outputs.collect() } else { outputs.next().unwrap_or(Value::Null) }
    }

    fn held_bytes(leaders: &Leaders) -> usize {
        leaders.held_bytes + leaders.entries.capacity() * size_of::<Entry>()
    }

    fn order_use(&self) -> OrderUse {
        let n = self.n.as_ref().map_or(Some(1), |n| super::fold::parse_n(n.as_const()?).ok());
        OrderUse::Ties { best: n.map(|n| (self.leading_direction(), n)) }
    }

    fn n(&self) -> Option<&Expr> {
        self.n.as_ref()
    }

    fn sort_keys(&self) -> Option<&SortKeys> {
        if let RankBy::Keys(keys) = &self.by { Some(keys) } else { None }
    }
}
