//! Sorted runs on disk, and merging them a batch at a time.

use std::sync::Arc;

use balde_value::{Value, Vector};

use super::SortKeys;
use crate::exec::{SpillReader, SpillWriter, Stream};
use crate::{Context, Result};

/// This many runs of a size are merged into one, which bounds open files and their batches.
const RUNS_PER_MERGE: usize = 16;

pub struct SortedRuns {
    keys: SortKeys,
    context: Arc<Context>,
    /// In the order of the input, each after how many merges made it.
    runs: Vec<(u32, SpillReader)>,
}

impl SortedRuns {
    pub fn new(keys: &SortKeys, context: &Arc<Context>) -> SortedRuns {
        SortedRuns { keys: keys.clone(), context: context.clone(), runs: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn push(&mut self, sorted: Box<dyn Stream>) -> Result<()> {
        self.push_at(0, sorted)
    }

    fn push_at(&mut self, level: u32, mut sorted: Box<dyn Stream>) -> Result<()> {
        let mut file = SpillWriter::new(&self.context)?;
        while let Some(batch) = sorted.next()? {
            self.context.check()?;
            file.write(&batch)?;
        }
        drop(sorted);
        self.runs.push((level, file.finish()));
        match self.runs.len().checked_sub(RUNS_PER_MERGE) {
            Some(start) if self.runs[start..].iter().all(|run| run.0 == level) => {
                let newest = SortedRuns {
                    runs: self.runs.split_off(start),
                    ..SortedRuns::new(&self.keys, &self.context)
                };
                self.push_at(level + 1, newest.merge()?)
            }
            _ => Ok(()),
        }
    }

    pub fn append(&mut self, mut later: SortedRuns) {
        self.runs.append(&mut later.runs);
    }

    pub fn merge(self) -> Result<Box<dyn Stream>> {
        let start = |(_, reader)| Run { reader, batch: Vector::missing(0), keys: Vec::new(), next_row: 0 };
        Ok(Box::new(Merge {
            runs: self.runs.into_iter().map(start).collect(),
            keys: self.keys,
            context: self.context,
        }))
    }
}

struct Run {
    reader: SpillReader,
    batch: Vector,
    keys: Vec<Vector>,
    next_row: usize,
}

impl Run {
    fn key(&self, row: usize) -> Vec<Value> {
        self.keys.iter().map(|values| values.get(row)).collect()
    }
}

struct Merge {
    runs: Vec<Run>,
    keys: SortKeys,
    context: Arc<Context>,
}

impl Stream for Merge {
    /// Everything up to the end of the batch that ends first is at hand, and is sorted together.
    fn next(&mut self) -> Result<Option<Vector>> {
        for run in self.runs.iter_mut().filter(|run| run.next_row == run.batch.len()) {
            if let Some(batch) = run.reader.next()? {
                (run.keys, run.batch, run.next_row) = (self.keys.values(&batch)?, batch, 0);
            }
        }
        self.runs.retain(|run| run.next_row < run.batch.len());
        let last_keys = self.runs.iter().map(|run| run.key(run.batch.len() - 1)).enumerate();
        let Some((bounding_run, bound)) = last_keys.min_by(|a, b| self.keys.compare(&a.1, &b.1)) else {
            return Ok(None);
        };

        let mut ready = Vec::new();
        for (index, run) in self.runs.iter_mut().enumerate() {
            let is_ready = |&row: &usize| {
                self.keys.compare(&run.key(row), &bound).then(index.cmp(&bounding_run)).is_le()
            };
            let end =
                run.next_row + (run.next_row..run.batch.len()).collect::<Vec<_>>().partition_point(is_ready);
            ready.push(run.batch.slice(run.next_row..end));
            run.next_row = end;
        }
        let rows = Vector::concat(&ready);
        Ok(Some(rows.take(&self.keys.order(&rows, None, &self.context)?)))
    }
}
