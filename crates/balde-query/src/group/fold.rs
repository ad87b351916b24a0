//! Accumulators that keep a state of their own for each group. Each says how one state changes;
//! finding it, counting its memory and spilling it are done here.

use std::sync::Arc;

use balde_value::{Value, Vector};

use super::accumulator::{Accumulator, Aggregate, OrderUse};
use super::keys::Groups;
use crate::exec::BATCH_ROWS;
use crate::expr::{Expr, Scope};
use crate::sort::SortKeys;
use crate::{Code, Context, Result, ensure, error};

/// A spilled state is one BSON value, whose size has 31 bits.
const MAX_STATE_BYTES: usize = 1 << 30;

pub trait Fold: Clone + Send + Sync + 'static {
    type State: Send;

    /// `n` is the value of [`Fold::n`], or else 1.
    fn start(&self, n: usize) -> Self::State;

    fn update(
        &self,
        states: &mut States<Self>,
        groups: &Groups,
        argument: &Expr,
        scope: &Scope,
    ) -> Result<()>;

    fn save(&self, state: Self::State) -> Value;

    /// Takes in a saved state whose values came later.
    fn merge(&self, state: &mut Self::State, saved: &Value) -> Result<()>;

    /// Whether a saved state is an array whose stretches can be merged one after another.
    fn merges_in_stretches(&self) -> bool {
        false
    }

    fn finish(&self, state: Self::State) -> Value;

    /// The memory that a state points to. This is asked after every change, so it must be quick.
    fn held_bytes(state: &Self::State) -> usize;

    fn order_use(&self) -> OrderUse {
        OrderUse::None
    }

    /// See [`Aggregate::n`].
    fn n(&self) -> Option<&Expr> {
        None
    }

    fn sort_keys(&self) -> Option<&SortKeys> {
        None
    }
}

/// The `n` of an accumulator such as `$topN`.
pub fn parse_n(n: &Value) -> Result<usize> {
    let count = n.as_f64().ok_or_else(|| error!(5787902, "'n' must be a whole number, not {}", n.ty()))?;
    ensure!(
        (1.0..=i64::MAX as f64).contains(&count),
        5787908,
        "'n' must be a whole number from 1, and is {n}"
    );
    Ok(count as usize)
}

pub struct States<F: Fold> {
    states: Vec<F::State>,
    held_bytes: usize,
    /// The most that any one state has held.
    largest_bytes: usize,
}

impl<F: Fold> States<F> {
    #[inline]
    pub fn change<R>(&mut self, group: usize, change: impl FnOnce(&mut F::State) -> R) -> R {
        let state = &mut self.states[group];
        self.held_bytes -= F::held_bytes(state);
        let result = change(state);
        self.held_bytes += F::held_bytes(state);
        self.largest_bytes = self.largest_bytes.max(F::held_bytes(state));
        result
    }

    /// Calls `add` with each stretch of values and its group's state, in order.
    pub fn add_values(
        &mut self,
        groups: &Groups,
        values: &Vector,
        add: impl Fn(&mut F::State, &[Value]) -> Result<()>,
    ) -> Result<()> {
        let (values, mut result) = (values.to_values(), Ok(()));
        groups.for_each_range(|group, rows| {
            if result.is_ok() {
                result = self.change(group, |state| add(state, &values[rows]));
            }
        });
        result
    }

    /// Like [`States::add_values`] for the numbers alone, as doubles, and in any order.
    pub fn add_numbers(&mut self, groups: &Groups, values: &Vector, add: &impl Fn(&mut F::State, &[f64])) {
        let mut add_all = |numbers: &[f64]| {
            groups.for_each_range(|group, rows| self.change(group, |state| add(state, &numbers[rows])))
        };
        match values {
            _ if values.uniform_type().is_some_and(|ty| !ty.is_number()) => {}
            Vector::Doubles(doubles) => add_all(doubles),
            Vector::Ints(ints) => add_all(&ints.map(|int| int as f64)),
            Vector::Runs(_) | Vector::Dict(_) | Vector::Const(..) => {
                self.add_numbers(groups, &values.flatten(), add)
            }
            Vector::Union(union) => union
                .parts()
                .iter()
                .for_each(|part| self.add_numbers(&groups.within(part), &part.values, add)),
            _ => groups.for_each(&values.to_values(), |group, value| {
                self.change(group, |state| add(state, value.as_f64().as_slice()))
            }),
        }
    }
}

impl<F: Fold> Aggregate for F {
    fn start(&self, context: &Arc<Context>) -> Box<dyn Accumulator> {
        let states = States { states: Vec::new(), held_bytes: 0, largest_bytes: 0 };
        Box::new(Folded { fold: self.clone(), states, context: context.clone() })
    }

    fn order_use(&self) -> OrderUse {
        Fold::order_use(self)
    }

    fn n(&self) -> Option<&Expr> {
        Fold::n(self)
    }

    fn sort_keys(&self) -> Option<&SortKeys> {
        Fold::sort_keys(self)
    }
}

struct Folded<F: Fold> {
    fold: F,
    states: States<F>,
    context: Arc<Context>,
}

impl<F: Fold> Folded<F> {
    fn change(
        &mut self,
        groups: &Groups,
        change: impl FnOnce(&F, &mut States<F>) -> Result<()>,
    ) -> Result<()> {
        self.states.states.resize_with(groups.count, || self.fold.start(1));
        change(&self.fold, &mut self.states)?;
        // Spilling cannot make one group smaller.
        let limit = self.context.share_bytes().min(MAX_STATE_BYTES);
        ensure!(
            self.states.largest_bytes <= limit,
            Code::EXCEEDED_MEMORY_LIMIT,
            "an accumulator needs more than {} MB for one group",
            limit >> 20
        );
        Ok(())
    }
}

impl<F: Fold> Accumulator for Folded<F> {
    fn begin(&mut self, ns: &Vector) -> Result<()> {
        for n in ns.to_values().iter() {
            self.states.states.push(self.fold.start(parse_n(n)?));
        }
        Ok(())
    }

    fn update(&mut self, groups: &Groups, argument: &Expr, scope: &Scope) -> Result<()> {
        self.change(groups, |fold, states| fold.update(states, groups, argument, scope))
    }

    fn merge(&mut self, groups: &Groups, saved: &Vector) -> Result<()> {
        let context = self.context.clone();
        let merge = |fold: &F, state: &mut F::State, saved: &Value| match saved.as_array() {
            Some(items) if items.len() > BATCH_ROWS && fold.merges_in_stretches() => {
                items.chunks(BATCH_ROWS).try_for_each(|stretch| {
                    context.check()?;
                    fold.merge(state, &stretch.to_vec().into())
                })
            }
            _ => fold.merge(state, saved),
        };
        self.change(groups, |fold, states| {
            states.add_values(groups, saved, |state, saved| {
                saved.iter().try_for_each(|saved| merge(fold, state, saved))
            })
        })
    }

    fn into_states(self: Box<Self>) -> Vector {
        Vector::Values(self.states.states.into_iter().map(|state| self.fold.save(state)).collect())
    }

    fn finish(self: Box<Self>) -> Result<Vector> {
        const BYTES_PER_CHECK: usize = 1 << 18;
        let (mut results, mut unchecked_bytes) = (Vec::with_capacity(self.states.states.len()), 0);
        for state in self.states.states {
            unchecked_bytes += size_of::<F::State>() + F::held_bytes(&state);
            if unchecked_bytes > BYTES_PER_CHECK {
                unchecked_bytes = 0;
                self.context.check()?;
            }
            results.push(self.fold.finish(state));
        }
        Ok(Vector::from_values(results))
    }

    fn size_bytes(&self) -> usize {
        self.states.states.capacity() * size_of::<F::State>() + self.states.held_bytes
    }
}
