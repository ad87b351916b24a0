//! Accumulators that gather values: into a list, a set or one object.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};

use balde_value::vector::Buffer;
use balde_value::{Document, Str, Value, Vector};
use hashbrown::{DefaultHashBuilder, HashTable};

use super::accumulator::OrderUse;
use super::fold::{Fold, States, parse_n};
use super::keys::Groups;
use crate::expr::{Expr, Scope};
use crate::{Code, Collator, Result, fail};

/// The items of an argument that must be an array, or be missing.
pub fn items_of<'a>(name: &str, value: &'a Value) -> Result<&'a [Value]> {
    match value {
        Value::Array(items) => Ok(items),
        Value::Missing => Ok(&[]),
        _ => fail!(Code::TYPE_MISMATCH, "{name} takes arrays, not {}", value.ty()),
    }
}

#[derive(Clone)]
pub enum List {
    Push,
    ConcatArrays,
    /// With their `n`.
    First(Expr),
    Last(Expr),
}

pub struct Items {
    items: VecDeque<Value>,
    n: usize,
    held_bytes: usize,
}

impl Items {
    fn extend<'a>(&mut self, values: impl IntoIterator<Item = &'a Value>) {
        for value in values {
            self.held_bytes += value.size_bytes();
            self.items.push_back(value.clone().or_null());
        }
    }
}

impl List {
    fn add(&self, state: &mut Items, values: &[Value]) -> Result<()> {
        match self {
            List::Push => state.extend(values.iter().filter(|value| !value.is_missing())),
            List::ConcatArrays => {
                for value in values {
                    state.extend(items_of("$concatArrays", value)?);
                }
            }
            List::First(_) => state.extend(values.iter().take(state.n - state.items.len())),
            List::Last(_) => {
                state.extend(&values[values.len().saturating_sub(state.n)..]);
                let dropped = state.items.drain(..state.items.len().saturating_sub(state.n));
                state.held_bytes -= dropped.map(|value| value.size_bytes()).sum::<usize>();
            }
        }
        Ok(())
    }
}

impl Fold for List {
    type State = Items;

    fn start(&self, n: usize) -> Items {
        Items { items: VecDeque::new(), n, held_bytes: 0 }
    }

    fn update(
        &self,
        states: &mut States<List>,
        groups: &Groups,
        argument: &Expr,
        scope: &Scope,
    ) -> Result<()> {
        let values = argument.evaluate(scope)?;
        let (Some(runs), List::First(_) | List::Last(_)) = (groups.runs(), self) else {
            return states.add_values(groups, &values, |state, values| self.add(state, values));
        };
        // Only the rows at one end of a run are made into values.
        for (group, rows) in runs {
            states.change(group, |state| {
                let kept = match self {
                    List::First(_) => rows.start..rows.start + rows.len().min(state.n - state.items.len()),
                    _ => rows.end - rows.len().min(state.n)..rows.end,
                };
                if kept.is_empty() { Ok(()) } else { self.add(state, &values.slice(kept).to_values()) }
            })?;
        }
        Ok(())
    }

    fn save(&self, state: Items) -> Value {
        self.finish(state)
    }

    fn merge(&self, state: &mut Items, saved: &Value) -> Result<()> {
        match self {
            List::ConcatArrays => self.add(state, std::slice::from_ref(saved)),
            _ => self.add(state, saved.as_array().unwrap_or_default()),
        }
    }

    fn merges_in_stretches(&self) -> bool {
        true
    }

    fn finish(&self, state: Items) -> Value {
        state.items.into_iter().collect()
    }

    fn held_bytes(state: &Items) -> usize {
        state.held_bytes + (state.items.capacity() - state.items.len()) * size_of::<Value>()
    }

    fn order_use(&self) -> OrderUse {
        let known = |n: &Expr| parse_n(n.as_const()?).ok();
        match self {
            List::First(n) => known(n).map_or(OrderUse::All, OrderUse::First),
            List::Last(n) => known(n).map_or(OrderUse::All, OrderUse::Last),
            _ => OrderUse::All,
        }
    }

    fn n(&self) -> Option<&Expr> {
        if let List::First(n) | List::Last(n) = self { Some(n) } else { None }
    }
}

/// Entries in the order in which their keys first came.
pub struct Ordered<K> {
    entries: Vec<(K, Value)>,
    /// Half of each key's hash beside its place, so that growing the table reads no key again.
    places: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
    held_bytes: usize,
}

impl<K: Clone + Eq + Hash> Ordered<K> {
    fn new() -> Ordered<K> {
        let (entries, places, hasher, held_bytes) = Default::default();
        Ordered { entries, places, hasher, held_bytes }
    }

    /// The value of `key`, which is missing if the key is new.
    fn slot(&mut self, key: &K) -> &mut Value {
        let (hash, entries) = (self.hasher.hash_one(key) as u32, &mut self.entries);
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let is_same = |&(other, place): &(u32, u32)| other == hash && entries[place as usize].0 == *key;
        let entry =
            self.places.entry(spread(hash), is_same, |&(hash, _)| spread(hash)).or_insert_with(|| {
                entries.push((key.clone(), Value::Missing));
                (hash, entries.len() as u32 - 1)
            });
        &mut entries[entry.get().1 as usize].1
    }

    fn size_bytes(&self) -> usize {
        self.held_bytes + self.places.allocation_size() + self.entries.capacity() * size_of::<(K, Value)>()
    }
}

/// `$addToSet`, or `$setUnion` if the values are arrays of members.
#[derive(Clone)]
pub struct Set {
    pub of_arrays: bool,
    pub collator: Collator,
}

impl Set {
    fn insert(&self, state: &mut Ordered<Value>, members: &[Value]) {
        for member in members.iter().filter(|member| !member.is_missing()) {
            let key = self.collator.key(member);
            if let slot @ Value::Missing = state.slot(&key) {
                *slot = member.clone();
                state.held_bytes += member.size_bytes().max(key.size_bytes()) - size_of::<Value>();
            }
        }
    }

    fn add(&self, state: &mut Ordered<Value>, values: &[Value]) -> Result<()> {
        if !self.of_arrays {
            self.insert(state, values);
            return Ok(());
        }
        values
            .iter()
            .try_for_each(|value| items_of("$setUnion", value).map(|members| self.insert(state, members)))
    }
}

/// The values in order, without the repeats that the vector's form shows.
fn without_repeats(values: &Vector) -> Buffer<Value> {
    match values {
        Vector::Const(value, _) => vec![value.clone()].into(),
        Vector::Runs(runs) => without_repeats(&runs.values),
        Vector::Dict(dict) if !dict.is_sparse() => {
            let (mut codes, mut is_seen) = (dict.codes.to_indices(), vec![false; dict.entries.len()]);
            codes.retain(|&code| !std::mem::replace(&mut is_seen[code as usize], true));
            dict.entries.take(&codes).to_values()
        }
        _ => values.to_values(),
    }
}

impl Fold for Set {
    type State = Ordered<Value>;

    fn start(&self, _: usize) -> Self::State {
        Ordered::new()
    }

    fn update(
        &self,
        states: &mut States<Set>,
        groups: &Groups,
        argument: &Expr,
        scope: &Scope,
    ) -> Result<()> {
        let values = argument.evaluate(scope)?;
        match groups.runs() {
            Some(mut runs) => runs.try_for_each(|(group, rows)| {
                states.change(group, |state| self.add(state, &without_repeats(&values.slice(rows))))
            }),
            None => states.add_values(groups, &values, |state, values| self.add(state, values)),
        }
    }

    fn save(&self, state: Self::State) -> Value {
        self.finish(state)
    }

    fn merge(&self, state: &mut Self::State, saved: &Value) -> Result<()> {
        self.insert(state, saved.as_array().unwrap_or_default());
        Ok(())
    }

    fn merges_in_stretches(&self) -> bool {
        true
    }

    fn finish(&self, state: Self::State) -> Value {
        state.entries.into_iter().map(|(_, member)| member).collect()
    }

    fn held_bytes(state: &Self::State) -> usize {
        state.size_bytes()
    }
}

/// `$mergeObjects`. A field keeps its first place and takes its last value.
#[derive(Clone)]
pub struct Merge;

impl Fold for Merge {
    type State = Ordered<Str>;

    fn start(&self, _: usize) -> Self::State {
        Ordered::new()
    }

    fn update(
        &self,
        states: &mut States<Merge>,
        groups: &Groups,
        argument: &Expr,
        scope: &Scope,
    ) -> Result<()> {
        states.add_values(groups, &argument.evaluate(scope)?, |state, values| {
            values.iter().try_for_each(|value| self.merge(state, value))
        })
    }

    fn save(&self, state: Self::State) -> Value {
        self.finish(state)
    }

    fn merge(&self, state: &mut Self::State, object: &Value) -> Result<()> {
        let fields = match object {
            Value::Document(fields) => fields,
            _ if object.is_nullish() => return Ok(()),
            _ => fail!(40400, "$mergeObjects takes objects, not {}", object.ty()),
        };
        for (name, value) in fields.iter() {
            let old = std::mem::replace(state.slot(name), value.clone());
            state.held_bytes += value.size_bytes();
            match old {
                Value::Missing => state.held_bytes += name.len(),
                _ => state.held_bytes -= old.size_bytes(),
            }
        }
        Ok(())
    }

    fn finish(&self, state: Self::State) -> Value {
        state.entries.into_iter().collect::<Document>().into()
    }

    fn held_bytes(state: &Self::State) -> usize {
        state.size_bytes()
    }

    fn order_use(&self) -> OrderUse {
        OrderUse::All
    }
}
