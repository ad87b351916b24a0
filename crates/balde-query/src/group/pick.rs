//! `$first` and `$last`, which keep their values as columns: a whole document costs no more
//! than its fields.

use std::sync::Arc;

use balde_value::Vector;

use super::accumulator::{Accumulator, Aggregate, OrderUse};
use super::keys::Groups;
use crate::expr::{Expr, Scope};
use crate::{Context, Result};

/// A vector that grows by small pieces.
#[derive(Default)]
pub struct Chunks {
    /// Pieces that were joined, and then the newest ones.
    joined: Vec<Vector>,
    recent: Vec<Vector>,
    len: usize,
    size_bytes: usize,
}

impl Chunks {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn push(&mut self, piece: Vector) {
        // A piece of a few rows is mostly overhead, so pieces are joined as they add up.
        const MAX_RECENT: usize = 64;
        let piece = piece.detached();
        self.len += piece.len();
        self.size_bytes += piece.size_bytes();
        self.recent.push(piece);
        if self.recent.len() == MAX_RECENT {
            let joined = Vector::concat(&self.recent);
            self.size_bytes += joined.size_bytes();
            self.size_bytes -= self.recent.drain(..).map(|piece| piece.size_bytes()).sum::<usize>();
            self.joined.push(joined);
        }
    }

    pub fn joined(&mut self) -> Vector {
        self.joined.append(&mut self.recent);
        let all = Vector::concat(&self.joined);
        self.joined = vec![all.clone()];
        all
    }
}

#[derive(Clone, Copy)]
pub enum Pick {
    First,
    Last,
}

impl Aggregate for Pick {
    fn start(&self, _: &Arc<Context>) -> Box<dyn Accumulator> {
        Box::new(Picked { pick: *self, values: Chunks::default(), slots: Vec::new() })
    }

    fn order_use(&self) -> OrderUse {
        match self {
            Pick::First => OrderUse::First(1),
            Pick::Last => OrderUse::Last(1),
        }
    }
}

struct Picked {
    pick: Pick,
    values: Chunks,
    /// For `$last`: where each group's value is. Those of `$first` are in the groups' order.
    slots: Vec<u32>,
}

impl Picked {
    fn current(&mut self) -> Vector {
        match self.pick {
            Pick::First => self.values.joined(),
            Pick::Last => self.values.joined().take(&self.slots),
        }
    }

    fn replace_with_last(&mut self, groups: &Groups, values: &Vector) {
        self.slots.resize(groups.count, 0);
        let (start, mut rows) = (self.values.len() as u32, Vec::new());
        let known = groups.count - groups.new_rows.len();
        self.slots[known..].iter_mut().zip(start..).for_each(|(slot, next)| *slot = next);
        rows.resize(groups.new_rows.len(), 0);
        groups.for_each_range(|group, range| {
            let slot = &mut self.slots[group];
            if *slot < start {
                *slot = start + rows.len() as u32;
                rows.push(0);
            }
            rows[(*slot - start) as usize] = range.end as u32 - 1;
        });
        self.values.push(values.take(&rows));
        if self.values.len() > 2 * groups.count + 4096 {
            let current = self.current();
            (self.values, self.slots) = (Chunks::default(), (0..groups.count as u32).collect());
            self.values.push(current);
        }
    }
}

impl Accumulator for Picked {
    fn update(&mut self, groups: &Groups, argument: &Expr, scope: &Scope) -> Result<()> {
        self.merge(groups, &argument.evaluate(scope)?)
    }

    fn merge(&mut self, groups: &Groups, values: &Vector) -> Result<()> {
        match self.pick {
            Pick::First if groups.new_rows.is_empty() => {}
            Pick::First => self.values.push(values.take_ascending(&groups.new_rows)),
            Pick::Last => self.replace_with_last(groups, values),
        }
        Ok(())
    }

    fn into_states(mut self: Box<Self>) -> Vector {
        self.current()
    }

    fn finish(mut self: Box<Self>) -> Result<Vector> {
        Ok(self.current().or_null())
    }

    fn size_bytes(&self) -> usize {
        self.values.size_bytes() + size_of_val(&self.slots[..])
    }
}
