//! The head: a generation's rows that are logged but not yet in a stored segment.
//!
//! Writers add to a pile and never sort. A query closes that pile into a run, which is sorted
//! when it is first read, outside any lock that writers take. Small runs are merged as they are
//! closed, so that alternating writes and queries leave only a few.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::error::Result;
use crate::pile::Pile;
use crate::{Lsn, Rows, Segment, TimeRange};

/// The most rows that a query may have to sort again because runs were merged.
const MAX_MERGED_ROWS: usize = 1 << 16;

pub struct Run {
    pub rows: usize,
    pub times: TimeRange,
    contents: Mutex<Contents>,
}

enum Contents {
    /// Earlier runs, and the rows that came after them.
    Unsorted(Vec<Arc<Run>>, Pile),
    Sorted(Arc<Segment>),
}

impl Run {
    pub fn sorted(&self, cache: &Arc<Cache>) -> Result<Arc<Segment>> {
        let mut contents = self.contents.lock();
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
            Contents::Sorted(segment) => target.push_segment(segment),
            Contents::Unsorted(earlier, pile) => {
                earlier.iter().try_for_each(|run| run.contents.lock().add_to(target))?;
                target.push_pile(pile);
                Ok(())
            }
        }
    }
}

#[derive(Default)]
pub struct Head {
    open: Pile,
    runs: Vec<Arc<Run>>,
    /// The leading runs that a flush is writing.
    frozen: Option<Frozen>,
    closed_bytes: usize,
    /// The log positions of the first rows that are not frozen, and of the last.
    first_lsn: Option<Lsn>,
    last_lsn: Lsn,
}

#[derive(Clone, Copy)]
struct Frozen {
    runs: usize,
    bytes: usize,
    first_lsn: Lsn,
    last_lsn: Lsn,
}

impl Head {
    pub fn push(&mut self, lsn: Lsn, rows: Rows) {
        self.first_lsn.get_or_insert(lsn);
        self.last_lsn = lsn;
        self.open.push(rows);
    }

    pub fn rows(&self) -> usize {
        self.open.rows() + self.runs.iter().map(|run| run.rows).sum::<usize>()
    }

    pub fn size_bytes(&self) -> usize {
        self.closed_bytes + self.open.size_bytes()
    }

    /// The first log position that the head depends on, unless it is empty.
    pub fn oldest_lsn(&self) -> Option<Lsn> {
        self.frozen.map(|frozen| frozen.first_lsn).or(self.first_lsn)
    }

    /// Every row so far, as runs that no later write changes.
    pub fn close(&mut self) -> &[Arc<Run>] {
        if self.open.rows() > 0 {
            let pile = std::mem::take(&mut self.open);
            self.closed_bytes += pile.size_bytes();
            let (mut rows, mut times, mut start) = (pile.rows(), pile.times(), self.runs.len());
            for run in self.runs[self.frozen.map_or(0, |frozen| frozen.runs)..].iter().rev() {
                if run.rows > 2 * rows || rows + run.rows > MAX_MERGED_ROWS {
                    break;
                }
                (rows, times, start) = (rows + run.rows, times.union(run.times), start - 1);
            }
            let contents = Mutex::new(Contents::Unsorted(self.runs.split_off(start), pile));
            self.runs.push(Arc::new(Run { rows, times, contents }));
        }
        &self.runs
    }

    /// Sets every row so far aside for a flush, with the last log position among them. After a
    /// flush that failed, it gives the same rows again.
    pub fn freeze(&mut self) -> Option<(Vec<Arc<Run>>, Lsn)> {
        if self.frozen.is_none() {
            let (first_lsn, runs) = (self.first_lsn.take()?, self.close().len());
            self.frozen = Some(Frozen { runs, bytes: self.closed_bytes, first_lsn, last_lsn: self.last_lsn });
        }
        self.frozen.map(|frozen| (self.runs[..frozen.runs].to_vec(), frozen.last_lsn))
    }

    /// Forgets the frozen rows, now that a segment has them.
    pub fn release_frozen(&mut self) {
        if let Some(frozen) = self.frozen.take() {
            self.runs = self.runs.split_off(frozen.runs);
            self.closed_bytes -= frozen.bytes;
        }
    }
}
