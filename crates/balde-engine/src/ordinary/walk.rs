//! Going through the records that an access plan leads to, a step at a time. Steps start small,
//! in case little is wanted, and grow.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use balde_query::{Context, Filter, Result};
use balde_store::KvRead;
use balde_value::Fields;
use balde_value::vector::{ByteList, documents_with};
use hashbrown::HashSet;

use super::access::{Access, Reading};
use super::{Keyspace, go_on_if, record_in};
use crate::Stored;

/// A range of no more records than this is read a record at a time.
const MAX_LOOKUPS: usize = 8;

/// Records that have not been read yet.
pub enum Step {
    Range { records: Range<u64>, backwards: bool },
    List(Vec<u64>),
}

/// Keys of an index that are still to be visited.
struct Keys {
    range: Range<Vec<u8>>,
    /// Whether the range is the one key that it starts with.
    is_single: bool,
}

pub struct Walk {
    records: Range<u64>,
    keys: VecDeque<Keys>,
    backwards: bool,
    seen: Option<HashSet<u64>>,
    step: usize,
    max_step: usize,
}

impl Walk {
    pub fn new(access: Access, reading: &Reading, first_step: usize) -> Result<Walk> {
        let mut walk = Walk {
            records: 0..0,
            keys: VecDeque::new(),
            backwards: false,
            seen: access.repeats().then(HashSet::new),
            step: first_step.max(1),
            max_step: 1,
        };
        match access {
            Access::Records { backwards } => {
                (walk.records, walk.backwards) = (reading.counts()?.records(), backwards)
            }
            Access::Indexes(scans) => {
                for scan in scans {
                    let is_single = scan.bounds.are_keys && scan.index.is_unique;
                    walk.backwards = scan.sorted == Some(true);
                    walk.keys.extend(scan.bounds.ranges.into_iter().map(|range| Keys { range, is_single }));
                }
            }
        }
        if !matches!(walk.keys.as_slices().0, [Keys { is_single: true, .. }]) {
            let counts = reading.counts()?;
            walk.max_step = counts.documents_per_step();
            if counts.documents == 0 {
                walk.records = 0..0;
            }
        }
        Ok(walk)
    }

    pub fn next(&mut self, kv: &dyn KvRead, context: &Context) -> Result<Option<Step>> {
        let size = self.step.min(self.max_step);
        self.step = size * 4;
        if !self.records.is_empty() {
            let (Range { start, end }, size) =
                (self.records.clone(), (size as u64).min(self.records.end - self.records.start));
            let records;
            (records, self.records) = if self.backwards {
                (end - size..end, start..end - size)
            } else {
                (start..start + size, start + size..end)
            };
            return Ok(Some(Step::Range { records, backwards: self.backwards }));
        }
        let mut records = Vec::new();
        while records.len() < size
            && let Some(mut keys) = if self.backwards { self.keys.pop_back() } else { self.keys.pop_front() }
        {
            if keys.is_single {
                records.extend(kv.get(&keys.range.start).stored()?.map(|value| record_in(&value)));
                continue;
            }
            let mut stopped_at = None;
            let mut visit = |key: &[u8], value: &[u8]| {
                records.push(record_in(value));
                stopped_at = (records.len() == size).then(|| key.to_vec());
                go_on_if(stopped_at.is_none())
            };
            kv.range(&keys.range.start..&keys.range.end, self.backwards, &mut visit).stored()?;
            match stopped_at {
                Some(key) if self.backwards => {
                    keys.range.end = key;
                    self.keys.push_back(keys);
                }
                Some(key) => {
                    keys.range.start = [&key[..], &[0]].concat();
                    self.keys.push_front(keys);
                }
                None => {}
            }
        }
        if records.is_empty() {
            return Ok(None);
        }
        context.counts.keys_examined.fetch_add(records.len(), Relaxed);
        if let Some(seen) = &mut self.seen {
            records.retain(|&record| seen.insert(record));
        }
        Ok(Some(Step::List(records)))
    }
}

/// Documents that were read, and which of them passed a filter.
pub struct Found {
    records: Vec<u64>,
    documents: ByteList,
    passing: Vec<u32>,
}

impl Found {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u64, &[u8])> {
        self.passing.iter().map(|&row| (self.records[row as usize], self.documents.get(row as usize)))
    }

    pub fn documents(&self) -> Vec<&[u8]> {
        self.iter().map(|(_, document)| document).collect()
    }
}

impl Step {
    pub fn len(&self) -> usize {
        match self {
            Step::Range { records, .. } => (records.end - records.start) as usize,
            Step::List(records) => records.len(),
        }
    }

    /// Reads those of the records that exist. `fields` are the ones that `filter` reads.
    pub fn read(
        &self,
        keyspace: Keyspace,
        kv: &dyn KvRead,
        (filter, fields): (&Filter, &Fields),
        context: &Context,
    ) -> Result<Found> {
        let (mut found, mut documents) = (Vec::new(), ByteList::default());
        let mut add = |key: &[u8], document: &[u8]| {
            found.push(record_in(key));
            documents.push(document);
            go_on_if(true)
        };
        let look_up = |record| {
            let key = keyspace.document(record);
            kv.get(&key).stored().map(|found| found.into_iter().for_each(|document| _ = add(&key, &document)))
        };
        match self {
            // A range passes over every recent version of a document, and a lookup finds the latest at once.
            Step::Range { records, backwards } if self.len() <= MAX_LOOKUPS => match backwards {
                true => records.clone().rev().try_for_each(look_up)?,
                false => records.clone().try_for_each(look_up)?,
            },
            Step::Range { records, backwards } => {
                kv.range(
                    &keyspace.document(records.start)..&keyspace.document(records.end),
                    *backwards,
                    &mut add,
                )
                .stored()?;
            }
            Step::List(records) => records.iter().copied().try_for_each(look_up)?,
        }
        context.counts.rows_decoded.fetch_add(found.len(), Relaxed);
        let passing = match filter.is_always() {
            true => (0..found.len() as u32).collect(),
            false => filter
                .select(&documents_with(&documents.iter().collect::<Vec<_>>(), fields)?, context)?
                .to_indices(),
        };
        Ok(Found { records: found, documents, passing })
    }
}
