//! `$min` and `$max`. Nulls are passed over, and of equal values the first is kept.

use std::ops::Range;
use std::sync::Arc;

use balde_value::vector::{Summary, double_bounds};
use balde_value::{Type, Value, Vector};

use super::accumulator::{Accumulator, Aggregate};
use super::keys::Groups;
use crate::expr::{Expr, Scope};
use crate::{Collator, Context, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Extreme {
    Min,
    Max,
}

impl Extreme {
    #[inline]
    fn of_bounds<T>(self, (min, max): (T, T)) -> T {
        if self == Extreme::Min { min } else { max }
    }

    /// Whether `value` should replace `best`, which is missing until there is one.
    #[inline]
    pub fn beats(self, value: &Value, best: &Value) -> bool {
        let ordering = match (value, best) {
            (Value::Double(a), Value::Double(b)) => balde_value::compare_doubles(*a, *b),
            (Value::Int32(a), Value::Int32(b)) => a.cmp(b),
            (Value::Int64(a), Value::Int64(b)) => a.cmp(b),
            _ if value.is_nullish() => return false,
            (_, Value::Missing) => return true,
            _ => value.cmp(best),
        };
        self.of_bounds((ordering.is_lt(), ordering.is_gt()))
    }

    pub fn of<'a>(self, values: impl IntoIterator<Item = &'a Value>) -> Value {
        values
            .into_iter()
            .fold(&Value::Missing, |best, value| if self.beats(value, best) { value } else { best })
            .clone()
            .or_null()
    }

    /// [`Extreme::of`] with strings compared by `collator`.
    pub fn under(self, collator: &Collator, values: &[Value]) -> Value {
        if collator.is_simple() {
            return self.of(values);
        }
        let keys: Vec<Value> = values.iter().map(|value| collator.key(value).into_owned()).collect();
        let best = self.of(&keys);
        keys.iter().position(|key| *key == best).map_or(Value::Null, |index| values[index].clone())
    }

    /// The extreme of one candidate per type, unless they tie and only the rows' order can tell.
    fn of_candidates(self, candidates: &[Value]) -> Option<Value> {
        let best = self.of(candidates);
        (best.is_nullish() || candidates.iter().filter(|candidate| **candidate == best).count() == 1)
            .then_some(best)
    }

    /// The extreme of some rows, which must be at least one, if a typed loop can find it.
    fn typed(self, values: &Vector, rows: Range<usize>) -> Option<Value> {
        match values {
            Vector::Const(value, _) => Some(value.clone()),
            Vector::Ints(ints) => Some(Value::from_integer(ints.ty, self.of_bounds(ints.bounds(rows)))),
            Vector::Doubles(doubles) => Some(self.of_bounds(double_bounds(&doubles[rows])).into()),
            Vector::Union(union) => {
                let parts =
                    union.parts().iter().map(|part| (part, part.rank(rows.start)..part.rank(rows.end)));
                let candidates = parts
                    .filter(|(_, rows)| !rows.is_empty())
                    .map(|(part, rows)| self.typed(&part.values, rows));
                self.of_candidates(&candidates.collect::<Option<Vec<_>>>()?)
            }
            _ => None,
        }
    }
}

impl Aggregate for Extreme {
    fn start(&self, _: &Arc<Context>) -> Box<dyn Accumulator> {
        Box::new(Best { extreme: *self, values: Vec::new(), held_bytes: 0 })
    }

    fn reads_statistics(&self) -> bool {
        true
    }

    fn state_from(&self, summary: &Summary) -> Option<Vector> {
        let candidates =
            summary.0.iter().map(|part| part.bounds.clone().map(|bounds| self.of_bounds(bounds)));
        Some(Vector::Const(self.of_candidates(&candidates.collect::<Option<Vec<_>>>()?)?, 1))
    }
}

struct Best {
    extreme: Extreme,
    values: Vec<Value>,
    held_bytes: usize,
}

impl Best {
    #[inline]
    fn offer(&mut self, group: usize, value: &Value) {
        let best = &mut self.values[group];
        if self.extreme.beats(value, best) {
            if value.ty().fixed_size().is_none() {
                self.held_bytes = (self.held_bytes + value.size_bytes()).saturating_sub(best.size_bytes());
            }
            *best = value.clone();
        }
    }

    fn add(&mut self, groups: &Groups, values: &Vector) {
        let can_tie = |a: Option<Type>, b: Option<Type>| a.zip(b).is_none_or(|(a, b)| a.rank() == b.rank());
        match (values, groups.runs()) {
            (Vector::Runs(_) | Vector::Dict(_), _)
                if values.uniform_type().is_some_and(|ty| ty.fixed_size().is_some()) =>
            {
                self.add(groups, &values.flatten());
            }
            (_, Some(runs)) => {
                for (group, rows) in runs {
                    let best = self.extreme.typed(values, rows.clone());
                    self.offer(
                        group,
                        &best.unwrap_or_else(|| self.extreme.of(values.slice(rows).to_values().iter())),
                    );
                }
            }
            (Vector::Ints(ints), None) => {
                groups.for_each(&ints.to_vec(), |group, &int| {
                    self.offer(group, &Value::from_integer(ints.ty, int))
                });
            }
            (Vector::Doubles(doubles), None) => {
                groups.for_each(doubles, |group, &double| self.offer(group, &double.into()))
            }
            (Vector::Const(value, _), None) if value.is_nullish() => {}
            (Vector::Union(union), None)
                if let [a, b] = union.parts()
                    && !can_tie(a.values.uniform_type(), b.values.uniform_type()) =>
            {
                union.parts().iter().for_each(|part| self.add(&groups.within(part), &part.values));
            }
            _ => groups.for_each(&values.to_values(), |group, value| self.offer(group, value)),
        }
    }
}

impl Accumulator for Best {
    fn update(&mut self, groups: &Groups, argument: &Expr, scope: &Scope) -> Result<()> {
        self.merge(groups, &argument.evaluate(scope)?)
    }

    fn merge(&mut self, groups: &Groups, states: &Vector) -> Result<()> {
        self.values.resize(groups.count, Value::Missing);
        self.add(groups, states);
        Ok(())
    }

    fn into_states(self: Box<Self>) -> Vector {
        Vector::from_values(self.values)
    }

    fn finish(self: Box<Self>) -> Result<Vector> {
        Ok(self.into_states().or_null())
    }

    fn size_bytes(&self) -> usize {
        self.values.capacity() * size_of::<Value>() + self.held_bytes
    }
}
