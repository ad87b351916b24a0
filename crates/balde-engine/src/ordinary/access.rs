//! Choosing how to find the documents of a filter: by an index, by several for an `$or`, or by
//! reading them all. Where indexes compete, the one with the fewest entries in bounds wins.

use std::cell::OnceCell;
use std::sync::Arc;

use balde_query::{Direction, Filter, Result, SortKeys};
use balde_store::KvRead;
use balde_value::{Document, Value, doc};

use super::bounds::{Bounds, Conditions, widened};
use super::counts::{Counts, IndexCounts};
use super::hint::Choice;
use super::index::{Index, Order};
use super::{Schema, go_on_if};
use crate::Stored;

/// How many entries are counted, at most, to compare indexes.
const PROBED_ENTRIES: usize = 500;

pub enum Access {
    Records { backwards: bool },
    Indexes(Vec<IndexScan>),
}

pub struct IndexScan {
    pub index: Arc<Index>,
    pub bounds: Bounds,
    counts: IndexCounts,
    /// If it gives the order that was asked for: whether it is read backwards for that.
    pub sorted: Option<bool>,
}

/// A table as of some commit.
pub struct Reading<'a> {
    pub schema: &'a Schema,
    pub kv: &'a dyn KvRead,
    pub counts: OnceCell<Counts>,
}

impl Reading<'_> {
    pub fn counts(&self) -> Result<&Counts> {
        if let Some(counts) = self.counts.get() {
            return Ok(counts);
        }
        let counts = self.schema.keyspace.counts(self.kv)?;
        Ok(self.counts.get_or_init(|| counts))
    }

    fn scan(
        &self,
        index: &Arc<Index>,
        conditions: &Conditions,
        sort: Option<&SortKeys>,
    ) -> Result<IndexScan> {
        let bounds = |counts: IndexCounts| {
            Bounds::of(index, self.schema.keyspace.index(index.id), counts.array_fields, conditions)
        };
        // An `_id` is never an array, so finding one needs no look at the counts.
        if index.paths.len() == 1 && index.paths[0][..] == ["_id"] {
            let (counts, bounds) = (IndexCounts::default(), bounds(IndexCounts::default()));
            if bounds.are_keys && bounds.ranges.len() <= 1 {
                return Ok(IndexScan { index: index.clone(), bounds, counts, sorted: None });
            }
        }
        let counts = self.counts()?.index(index.id);
        let bounds = bounds(counts);
        let is_ordered = counts.array_fields == 0 && !counts.has_long_keys;
        let sorted =
            sort.filter(|_| is_ordered).and_then(|sort| direction_for(index, bounds.fixed_fields, sort));
        Ok(IndexScan { index: index.clone(), bounds, counts, sorted })
    }

    /// The entries in bounds, as far as they are counted.
    fn probe(&self, scan: &IndexScan) -> Result<usize> {
        let mut entries = 0;
        for range in scan.bounds.ranges.iter().take(PROBED_ENTRIES) {
            let mut count = |_: &[u8], _: &[u8]| {
                entries += 1;
                go_on_if(entries < PROBED_ENTRIES)
            };
            self.kv.range(&range.start..&range.end, false, &mut count).stored()?;
            if entries >= PROBED_ENTRIES {
                break;
            }
        }
        Ok(if scan.bounds.ranges.len() > PROBED_ENTRIES { PROBED_ENTRIES } else { entries })
    }

    /// The best index that narrows the search, or that gives the order of `sort`.
    fn best(&self, conditions: &Conditions, sort: Option<&SortKeys>) -> Result<Option<IndexScan>> {
        let mut useful = Vec::new();
        for index in self.schema.indexes.iter().filter(|index| index.is_offered()) {
            if sort.is_none() && !conditions.mention(&index.paths[0]) {
                continue;
            }
            let scan = self.scan(index, conditions, sort)?;
            let Bounds { is_complete, are_keys, narrowed_fields, ranges, .. } = &scan.bounds;
            if *is_complete && *are_keys && index.is_unique && ranges.len() <= 1 {
                return Ok(Some(scan));
            }
            let omits_documents = index.is_sparse || index.partial.is_some();
            if *is_complete && (*narrowed_fields > 0 || scan.sorted.is_some() || omits_documents) {
                useful.push(scan);
            }
        }
        if useful.len() <= 1 {
            return Ok(useful.pop());
        }
        let rank = |scan: IndexScan| {
            Ok(((self.probe(&scan)?, scan.sorted.is_none(), usize::MAX - scan.bounds.narrowed_fields), scan))
        };
        Ok(useful
            .into_iter()
            .map(rank)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .min_by_key(|(rank, _)| *rank)
            .map(|(_, scan)| scan))
    }

    pub fn plan(&self, filter: &Filter, sort: Option<&SortKeys>, choice: &Choice) -> Result<Access> {
        let conditions = Conditions::of([filter]);
        match choice {
            Choice::Planner => {}
            Choice::Records { backwards } => return Ok(Access::Records { backwards: *backwards }),
            Choice::Index(index, None) => {
                return Ok(Access::Indexes(vec![self.scan(index, &conditions, sort)?]));
            }
            Choice::Index(index, Some(keys)) => {
                let mut scan = self.scan(index, &Conditions::of([]), sort)?;
                scan.bounds.ranges = vec![widened(keys.clone())];
                return Ok(Access::Indexes(vec![scan]));
            }
        }
        let best = self.best(&conditions, sort)?;
        if best.as_ref().is_none_or(|scan| scan.bounds.narrowed_fields == 0) {
            for conjunct in filter.conjuncts() {
                let Filter::Or(alternatives) = conjunct else { continue };
                let scans = alternatives
                    .iter()
                    .map(|alternative| self.best(&Conditions::of([filter, alternative]), None).transpose());
                if let Some(scans) = scans.collect::<Option<Result<Vec<_>>>>() {
                    return scans.map(Access::Indexes);
                }
            }
        }
        Ok(best.map_or(Access::Records { backwards: false }, |scan| Access::Indexes(vec![scan])))
    }
}

/// Whether the index has to be read backwards to give the order of `sort`, if it can give it.
fn direction_for(index: &Index, fixed_fields: usize, sort: &SortKeys) -> Option<bool> {
    let from = |first: usize| {
        let fields = index.paths.iter().zip(&index.orders).skip(first);
        let mut directions = sort.paths.iter().zip(fields).map(|((path, direction), (own, order))| {
            (path == own && *order != Order::Hashed)
                .then_some((*direction == Direction::Ascending) != (*order == Order::Ascending))
        });
        let backwards = directions.next()??;
        (first + sort.paths.len() <= index.paths.len() && directions.all(|each| each == Some(backwards)))
            .then_some(backwards)
    };
    (0..=fixed_fields).find_map(from).filter(|_| sort.collator == index.collator)
}

impl Access {
    /// Whether documents come in the order that was asked for.
    pub fn is_sorted(&self) -> bool {
        matches!(self, Access::Indexes(scans) if matches!(&scans[..], [scan] if scan.sorted.is_some()))
    }

    /// Whether a document can be met more than once.
    pub fn repeats(&self) -> bool {
        let repeats = |scan: &IndexScan| scan.counts.array_fields != 0 || scan.counts.has_long_keys;
        matches!(self, Access::Indexes(scans) if scans.len() > 1 || scans.iter().any(repeats))
    }

    pub fn describe(&self) -> Document {
        let direction = |backwards| if backwards { "backward" } else { "forward" };
        let describe = |scan: &IndexScan| {
            doc! {
                "stage": "IXSCAN",
                "keyPattern": scan.index.specification.get("key").clone(),
                "indexName": scan.index.name(),
                "isMultiKey": scan.counts.array_fields != 0,
                "isUnique": scan.index.is_unique,
                "isSparse": scan.index.is_sparse,
                "isPartial": scan.index.partial.is_some(),
                "direction": direction(scan.sorted == Some(true)),
                "boundedFields": scan.bounds.narrowed_fields as i32,
                "givesSortOrder": scan.sorted.is_some(),
            }
        };
        match self {
            Access::Records { backwards } => doc! {"stage": "COLLSCAN", "direction": direction(*backwards)},
            Access::Indexes(scans) => {
                let input = match &scans[..] {
                    [scan] => describe(scan),
                    _ => doc! {"stage": "OR", "inputStages": Value::from_iter(scans.iter().map(describe))},
                };
                doc! {"stage": "FETCH", "inputStage": input}
            }
        }
    }
}
