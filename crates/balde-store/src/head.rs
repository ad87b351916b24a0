//! The head: a generation's rows that are logged but not yet in a stored segment.
//!
//! Writers add to a pile and never sort. A query closes that pile into a run, which is sorted
//! when it is first read, outside any lock that writers take. Small runs are merged as they are
//! closed, so that alternating writes and queries leave only a few.

use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::background::AbortOnPanic;
use crate::cache::Cache;
use crate::error::Result;
use crate::footprint::Footprint;
use crate::pile::Pile;
use crate::{Lsn, Rows, Segment, TimeRange};

/// The most rows that a query may have to sort again because runs were merged.
const MAX_MERGED_ROWS: usize = 1 << 16;

/// About what a head takes beside its rows, in tables and in the headers of its columns. It counts
/// where very many collections each have a few rows.
const OWN_BYTES: usize = 4 << 10;

pub struct Run {
    pub footprint: Footprint,
    pub times: TimeRange,
    /// The log positions of its first rows and its last.
    pub lsns: RangeInclusive<Lsn>,
    size_bytes: usize,
    contents: Mutex<Contents>,
}

enum Contents {
    /// Earlier runs, and the rows that came after them.
    Unsorted(Vec<Arc<Run>>, Box<Pile>),
    Sorted(Arc<Segment>),
}

impl Run {
    pub fn sorted(&self, cache: &Arc<Cache>) -> Result<Arc<Segment>> {
        // A sort that stopped halfway would leave the run without its rows.
        let (_guard, mut contents) = (AbortOnPanic, self.contents.lock());
        let segment = match &mut *contents {
            Contents::Sorted(segment) => return Ok(segment.clone()),
            Contents::Unsorted(earlier, pile) if earlier.is_empty() => std::mem::take(pile).sort(cache),
            unsorted => {
                let mut pile = Pile::default();
                unsorted.add_to(&mut pile)?;
                pile.sort(cache)
            }
        };
        let segment = Arc::new(segment);
        *contents = Contents::Sorted(segment.clone());
        Ok(segment)
    }

    /// All of `runs` as one segment. Queries can go on reading the runs meanwhile.
    pub fn merge(runs: &[Arc<Run>], cache: &Arc<Cache>) -> Result<Arc<Segment>> {
        if let [only] = runs {
            return only.sorted(cache);
        }
        let mut pile = Pile::default();
        runs.iter().try_for_each(|run| run.contents.lock().add_to(&mut pile))?;
        Ok(Arc::new(pile.sort(cache)))
    }
}

impl Contents {
    fn add_to(&self, target: &mut Pile) -> Result<()> {
        match self {
            Contents::Sorted(segment) => target.push_pile(&Pile::of_segment(segment, None)?),
            Contents::Unsorted(earlier, pile) => {
                earlier.iter().try_for_each(|run| run.contents.lock().add_to(target))?;
                target.push_pile(pile);
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Head {
    open: Pile,
    open_lsns: Option<RangeInclusive<Lsn>>,
    runs: Vec<Arc<Run>>,
    /// How many of the leading runs a flush is writing.
    frozen: usize,
}

impl Head {
    pub fn push(&mut self, lsn: Lsn, rows: Rows) {
        if !self.open.suits(&rows.footprint) {
            self.close();
        }
        self.open_lsns = Some(self.open_lsns.as_ref().map_or(lsn, |lsns| *lsns.start())..=lsn);
        self.open.push(rows);
    }

    pub fn times(&self) -> TimeRange {
        self.runs.iter().map(|run| run.times).fold(self.open.times(), TimeRange::union)
    }

    pub fn rows(&self) -> usize {
        self.open.footprint().rows + self.runs.iter().map(|run| run.footprint.rows).sum::<usize>()
    }

    pub fn size_bytes(&self) -> usize {
        OWN_BYTES + self.open.size_bytes() + self.runs.iter().map(|run| run.size_bytes).sum::<usize>()
    }

    /// The first log position that the head depends on, unless it is empty.
    pub fn oldest_lsn(&self) -> Option<Lsn> {
        self.runs.first().map(|run| &run.lsns).or(self.open_lsns.as_ref()).map(|lsns| *lsns.start())
    }

    /// Every row so far, as runs that no later write changes. The head's size stays the same.
    pub fn close(&mut self) -> &[Arc<Run>] {
        if let Some(mut lsns) = self.open_lsns.take() {
            let pile = std::mem::take(&mut self.open);
            let (mut footprint, mut times, mut size_bytes) =
                (pile.footprint().clone(), pile.times(), pile.size_bytes());
            let mut start = self.runs.len();
            for run in self.runs[self.frozen..].iter().rev() {
                let is_small = run.footprint.rows <= 2 * footprint.rows
                    && footprint.rows + run.footprint.rows <= MAX_MERGED_ROWS;
                let Some(joined) = is_small.then(|| footprint.joined(&run.footprint)).flatten() else {
                    break;
                };
                (footprint, times, size_bytes) =
                    (joined, times.union(run.times), size_bytes + run.size_bytes);
                (lsns, start) = (*run.lsns.start()..=*lsns.end(), start - 1);
            }
            let contents = Mutex::new(Contents::Unsorted(self.runs.split_off(start), pile.into()));
            self.runs.push(Arc::new(Run { footprint, times, lsns, size_bytes, contents }));
        }
        &self.runs
    }

    /// Sets aside for a flush as many of the oldest rows as can be one segment, which is usually
    /// all. After a flush that failed, it gives the same rows again.
    pub fn freeze(&mut self) -> Vec<Arc<Run>> {
        if self.frozen == 0 {
            let join = |so_far: &mut Footprint, run: &Arc<Run>| {
                so_far.joined(&run.footprint).map(|joined| *so_far = joined)
            };
            self.frozen = self.close().iter().scan(Footprint::default(), join).count();
        }
        self.runs[..self.frozen].to_vec()
    }

    /// Forgets the frozen rows, now that a segment has them.
    pub fn release_frozen(&mut self) {
        self.runs.drain(..std::mem::take(&mut self.frozen));
    }
}
