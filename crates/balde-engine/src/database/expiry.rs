//! Expiry, by TTL indexes and by a time series' `expireAfterSeconds`.
//!
//! A measurement is hidden from the moment it expires, and deleted later. When the rules change,
//! the old ones' cutoffs stay in the catalog until their rows are deleted, so none comes back.
//! Nor does a clock that goes back bring one back: expiry keeps to the latest time it has seen.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use balde_query::{Collator, Filter, Result};
use balde_store::{Change, KvRead, Record};
use balde_value::{Document, Str, Value, doc};
use parking_lot::Mutex;

use super::{Collection, Database, Storage};
use crate::write::{Action, Modify, Statement, Write, ends_write};
use crate::{Entry, Stored};

/// What the entry's rules have expired at `now_ms`: each a `field`, the date `until` which it has
/// expired, and perhaps a `filter` and its `collation`.
fn cutoffs(entry: &Entry, now_ms: i64) -> Vec<Document> {
    let until = |seconds: i64| Value::Date(now_ms.saturating_sub(seconds.saturating_mul(1000)));
    let of_index = |index: &Document| {
        Some(doc! {
            "until": until(index.get("expireAfterSeconds").as_exact_i64()?),
            "field": index.get("key").as_document()?.first()?.0.clone(),
            "filter": index.get("partialFilterExpression").clone(),
            "collation": index.get("collation").clone(),
        })
    };
    let own = entry.definition.time_series().zip(entry.definition.expiry_seconds);
    let own =
        own.map(|(series, seconds)| doc! {"until": until(seconds), "field": series.fields.time.clone()});
    entry.ready_indexes().filter_map(|index| of_index(&index.specification)).chain(own).collect()
}

fn compare(cutoff: &Document, operator: &str) -> Document {
    let test = Document::from_iter([(Str::from(operator), cutoff.get("until").clone())]);
    Document::from_iter([(cutoff.get("field").as_str().unwrap_or_default().into(), test.into())])
}

fn expired(cutoff: &Document) -> Document {
    doc! {"$and": Value::from_iter([compare(cutoff, "$lte"), cutoff.part("filter")])}
}

/// The opposite of [`expired`] for measurements, in the form that prunes best.
fn unexpired(cutoff: &Document) -> Document {
    let (is_recent, covered) = (compare(cutoff, "$gt"), cutoff.part("filter"));
    if covered.is_empty() {
        is_recent
    } else {
        doc! {"$or": Value::from_iter([is_recent, doc! {"$nor": Value::from_iter([covered])}])}
    }
}

const LATEST_KEY: &[u8] = b"!expiry";
/// How far the stored time may lag, and how far the clock must go back to be followed.
const SLACK_MS: i64 = 1000;

/// The latest time that the expiry of measurements has gone by.
pub struct Latest {
    ms: AtomicI64,
    stored_ms: AtomicI64,
    rewinding: Mutex<()>,
}

impl Latest {
    pub fn load(kv: &dyn KvRead) -> Result<Latest> {
        let stored = kv.get(LATEST_KEY).stored()?.and_then(|bytes| bytes.try_into().ok());
        let ms = stored.map_or(i64::MIN, i64::from_le_bytes);
        Ok(Latest { ms: ms.into(), stored_ms: ms.into(), rewinding: Mutex::new(()) })
    }
}

impl Database {
    fn expiry_ms(&self, entry: &Entry) -> i64 {
        let now_ms = self.now_ms();
        if entry.definition.is_table() || cutoffs(entry, now_ms).is_empty() {
            return now_ms;
        }
        let latest_ms = self.latest.ms.fetch_max(now_ms, Relaxed).max(now_ms);
        // A query is not to fail because the disk is full.
        _ = self.store_expiry_time(SLACK_MS);
        latest_ms
    }

    /// Unless the stored one is within `slack_ms` of it.
    pub(super) fn store_expiry_time(&self, slack_ms: i64) -> Result<()> {
        let latest_ms = self.latest.ms.load(Relaxed);
        if self.latest.stored_ms.load(Relaxed).abs_diff(latest_ms) > slack_ms as u64 {
            self.latest.stored_ms.store(latest_ms, Relaxed);
            let change = Change::Put(LATEST_KEY.into(), latest_ms.to_le_bytes().into());
            self.store.shard().append(Record::new(vec![change])).stored()?;
        }
        Ok(())
    }

    /// If a clock that ran ahead has been corrected, new measurements would count as expired. So
    /// before any is written, what did expire is deleted, and expiry goes by the clock again.
    pub(crate) fn follow_clock_back(&self) -> Result<()> {
        let is_ahead = || self.latest.ms.load(Relaxed) > self.now_ms().saturating_add(SLACK_MS);
        if is_ahead()
            && let _rewinding = self.latest.rewinding.lock()
            && is_ahead()
        {
            // One rollup that cannot be sealed must not stop the writes to every time series.
            self.expire().or_else(|error| if ends_write(&error) { Err(error) } else { Ok(()) })?;
            self.latest.ms.store(self.now_ms(), Relaxed);
            self.store_expiry_time(0)?;
        }
        Ok(())
    }

    fn all_cutoffs(&self, entry: &Entry) -> Vec<Document> {
        [cutoffs(entry, self.expiry_ms(entry)), entry.old_cutoffs.clone()].concat()
    }

    fn compile(&self, cutoff: &Document, filter: fn(&Document) -> Document) -> Result<Filter> {
        let mut parser = self.parser();
        parser.collator = Collator::parse(&cutoff.part("collation"))?;
        parser.filter(&filter(cutoff))
    }

    /// The latest time of a measurement that may have expired.
    pub(crate) fn latest_expired(&self, entry: &Entry) -> Option<i64> {
        self.all_cutoffs(entry).iter().filter_map(|cutoff| cutoff.get("until").as_integer_like()).max()
    }

    pub(crate) fn first_unexpired_period(&self, rollup: &Entry) -> i64 {
        let kept_ms = rollup.definition.expiry_seconds.map(|seconds| seconds.saturating_mul(1000));
        kept_ms.map_or(i64::MIN, |ms| self.now_ms().saturating_sub(ms).saturating_add(1))
    }

    /// The measurements of a time series that have not expired.
    pub(crate) fn unexpired(&self, collection: &Collection) -> Result<Filter> {
        let filters =
            self.all_cutoffs(&collection.entry).into_iter().map(|cutoff| self.compile(&cutoff, unexpired));
        filters.collect::<Result<Vec<_>>>().map(Filter::all)
    }

    /// Keeps hidden, under `new`, what has expired under `old`.
    pub(super) fn carry_over_cutoffs(&self, old: &Entry, new: &mut Entry) {
        let now_ms = self.expiry_ms(old);
        let (before, after) = (cutoffs(old, now_ms), cutoffs(new, now_ms));
        if old.definition.time_series().is_some() {
            new.old_cutoffs.extend(before.into_iter().filter(|cutoff| !after.contains(cutoff)));
        }
    }

    /// Deletes what the old rules of a time series had expired, so that it can take such rows again.
    pub(super) fn settle_old_cutoffs(&self, collection: &Collection) -> Result<()> {
        if collection.entry.old_cutoffs.is_empty() { Ok(()) } else { self.expire_in(collection) }
    }

    fn expire_in(&self, collection: &Collection) -> Result<()> {
        let (cutoffs, context) = (self.all_cutoffs(&collection.entry), Arc::new(self.context()));
        if let Storage::Rollup(rollup) = &collection.storage {
            return rollup.expire(self, self.first_unexpired_period(&collection.entry));
        }
        let Storage::Series(series) = &collection.storage else {
            let delete = |cutoff: &Document| {
                let collation = Some(cutoff.part("collation"));
                let statement =
                    Modify { many: true, collation, ..Modify::new(expired(cutoff), Action::Delete) };
                (collection.name.clone(), Statement::Modify(statement))
            };
            let write = Write { ordered: false, durable: false, ..Write::new(context) };
            return self.write(&write, &cutoffs.iter().map(delete).collect::<Vec<_>>())?.first_error();
        };
        self.seal_rollups(collection)?;
        for cutoff in &cutoffs {
            series.remove_where(&self.store, &self.compile(cutoff, expired)?, &context)?;
        }
        if !collection.entry.old_cutoffs.is_empty() {
            self.alter(
                || self.existing(&collection.name),
                |entry| {
                    let is_same = entry.generation == collection.entry.generation;
                    entry.old_cutoffs.retain(|cutoff| !(is_same && cutoffs.contains(cutoff)));
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    /// Deletes the documents that have expired, and retry records that are too old to be needed.
    /// Call it every minute or so.
    pub fn expire(&self) -> Result<()> {
        let expiring = self.collections_where(|each| {
            each.entry.definition.expiry_seconds.is_some()
                || !cutoffs(&each.entry, 0).is_empty()
                || !each.entry.old_cutoffs.is_empty()
        });
        // A round can take long, and by its turn a name may have other indexes or be another collection's.
        let current = expiring.iter().filter_map(|listed| self.collection(&listed.name));
        // One collection's failure must not keep the others from expiring.
        current.map(|collection| self.expire_in(&collection)).fold(self.retries.expire(), Result::and)
    }
}
