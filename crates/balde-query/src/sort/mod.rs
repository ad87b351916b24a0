//! `$sort`. It is stable. With a limit it holds little more than that many rows, over a scan in
//! time order it sorts one slice at a time, and past its share of memory it spills.

mod items;
mod key;
mod merge;
mod order;
mod stoppable;

use std::sync::Arc;

use balde_value::{Document, Fields, Path, Value, Vector};

pub use self::items::ItemOrder;
pub use self::key::for_each_key;
use self::merge::SortedRuns;
pub use self::order::codes;
use crate::context::Reservation;
use crate::exec::{self, BATCH_ROWS, Input, Sink, Stream};
use crate::expr::Comparison;
use crate::parser::parse_path;
use crate::{Code, Collator, Context, Direction, Result, ensure, fail};

const MAX_KEYS: usize = 32;

/// What ordering rows takes for each of them, beside the rows themselves.
const SORT_BYTES_PER_ROW: usize = 32;

const LARGE_ROW_BYTES: usize = 256;

#[derive(Clone)]
pub struct SortKeys {
    pub paths: Arc<[(Path, Direction)]>,
    pub collator: Collator,
}

impl SortKeys {
    pub fn parse(specification: &Document, collator: &Collator) -> Result<SortKeys> {
        ensure!(!specification.is_empty(), 15976, "a sort needs at least one key");
        ensure!(specification.len() <= MAX_KEYS, 13103, "a sort can have at most {MAX_KEYS} keys");
        let key = |(name, direction): (&balde_value::Str, &Value)| {
            let direction = match direction.as_f64().map(|number| number as i64) {
                Some(1) => Direction::Ascending,
                Some(-1) => Direction::Descending,
                None if direction.as_document().is_some() => {
                    fail!(Code::NOT_SUPPORTED, "balde does not support sorting by $meta")
                }
                _ => fail!(15975, "the direction of '{name}' in a sort must be 1 or -1, not {direction}"),
            };
            Ok((parse_path(name)?, direction))
        };
        Ok(SortKeys {
            paths: specification.iter().map(key).collect::<Result<_>>()?,
            collator: collator.clone(),
        })
    }

    pub fn add_fields(&self, fields: &mut Fields) {
        self.paths.iter().for_each(|(path, _)| fields.add(path));
    }
}

#[derive(Clone)]
pub struct Sort {
    pub keys: SortKeys,
    /// Only this many rows will be read from the output.
    pub limit: Option<usize>,
}

impl Sort {
    /// If the input comes in several slices, all rows of each sort before those of the next.
    pub fn open(self, mut input: Input) -> Box<dyn Stream> {
        let mut is_started = false;
        Box::new(exec::flatten(move || {
            if std::mem::replace(&mut is_started, true) && input.next_slice()?.is_none() {
                return Ok(None);
            }
            let context = input.context().clone();
            let mut sorter = Sorter::new(&self, &context);
            for partial in input.fold(|| Sorter::new(&self, &context))? {
                sorter.merge(partial)?;
            }
            sorter.finish().map(Some)
        }))
    }
}

struct Sorter {
    sort: Sort,
    context: Arc<Context>,
    batches: Vec<Vector>,
    rows: usize,
    size_bytes: usize,
    /// Once `limit` rows are known, the first key of the last. No row beyond it can be wanted.
    cutoff: Option<Value>,
    reservation: Reservation,
    spilled: SortedRuns,
}

impl Sorter {
    fn new(sort: &Sort, context: &Arc<Context>) -> Sorter {
        Sorter {
            sort: sort.clone(),
            context: context.clone(),
            batches: Vec::new(),
            rows: 0,
            size_bytes: 0,
            cutoff: None,
            reservation: Reservation::new(context),
            spilled: SortedRuns::new(&sort.keys, context),
        }
    }

    /// Empties the rows in memory, and returns them with the order of those that are wanted.
    fn take_sorted(&mut self) -> Result<(Vector, Vec<u32>)> {
        let rows = Vector::concat(&std::mem::take(&mut self.batches));
        (self.rows, self.size_bytes) = (0, 0);
        let order = self.sort.keys.order(&rows, self.sort.limit, &self.context)?;
        Ok((rows, order))
    }

    fn hold(&mut self, documents: Vector) {
        // A few rows cut from a page would keep all of it alive, uncounted. Numbers' pages are small.
        let is_cut = documents.len() < BATCH_ROWS / 8
            && documents.size_bytes() > documents.len() * LARGE_ROW_BYTES + (4 << 10);
        let documents = if is_cut { documents.detached() } else { documents };
        self.rows += documents.len();
        // Joining the batches copies them.
        self.size_bytes += 2 * documents.size_bytes() + documents.len() * SORT_BYTES_PER_ROW;
        self.batches.push(documents);
    }

    fn spill(&mut self) -> Result<()> {
        if self.rows > 0 {
            let (rows, order) = self.take_sorted()?;
            self.spilled.push(exec::ready(exec::in_batches(rows, Some(order)), ()))?;
            self.reservation.resize(0);
        }
        Ok(())
    }

    /// Takes in a sorter whose rows came after all of this one's.
    fn merge(&mut self, later: Sorter) -> Result<()> {
        let Sorter { batches, spilled, reservation, .. } = later;
        if !spilled.is_empty() {
            self.spill()?;
            self.spilled.append(spilled);
        }
        drop(reservation);
        batches.into_iter().try_for_each(|documents| self.push(documents))
    }

    fn finish(mut self) -> Result<Box<dyn Stream>> {
        if self.spilled.is_empty() {
            let (rows, order) = self.take_sorted()?;
            return Ok(exec::ready(exec::in_batches(rows, Some(order)), self.reservation));
        }
        self.spill()?;
        self.spilled.merge()
    }
}

impl Sink for Sorter {
    fn push(&mut self, mut documents: Vector) -> Result<()> {
        if let Some(cutoff) = &self.cutoff {
            let is_ascending = self.sort.keys.paths[0].1 == Direction::Ascending;
            // With one key, a row that ties comes later and so loses.
            let can_win = Comparison {
                less: is_ascending,
                equal: self.sort.keys.paths.len() > 1,
                greater: !is_ascending,
            };
            let rows = can_win.rows(&self.sort.keys.values(&documents)?[0], cutoff);
            if !rows.any() {
                return Ok(());
            }
            documents = documents.filter(&rows);
        }
        self.hold(documents);
        let fits = self.reservation.resize(self.size_bytes);
        if let Some(limit) = self.sort.limit
            && self.rows > limit.saturating_mul(2).saturating_add(if fits { BATCH_ROWS / 8 } else { 0 })
        {
            let (rows, order) = self.take_sorted()?;
            let best = rows.take(&order);
            self.cutoff = Some(self.sort.keys.values(&best.slice(limit - 1..limit))?[0].get(0));
            self.hold(best);
        }
        if self.reservation.resize(self.size_bytes) { Ok(()) } else { self.spill() }
    }
}
