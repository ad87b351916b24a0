//! Expiry, by TTL indexes and by a time series' `expireAfterSeconds`.
//!
//! A measurement is hidden from the moment it expires, and deleted later. When the rules change,
//! the old ones' cutoffs stay in the catalog until their rows are deleted, so none comes back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_query::{Collator, Filter, Result};
use balde_value::{Document, Str, Value, doc};

use super::{Collection, Database, Storage};
use crate::Entry;
use crate::write::{Action, Modify, Statement, Write};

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

impl Database {
    /// The time. For a time series it never goes back, because hidden rows would show again.
    fn expiry_ms(&self, entry: &Entry) -> i64 {
        let now_ms = self.now_ms();
        if entry.definition.is_table() {
            now_ms
        } else {
            self.latest_ms.fetch_max(now_ms, Relaxed).max(now_ms)
        }
    }

    fn all_cutoffs(&self, entry: &Entry) -> Vec<Document> {
        [cutoffs(entry, self.expiry_ms(entry)), entry.old_cutoffs.clone()].concat()
    }

    fn compile(&self, cutoff: &Document, filter: fn(&Document) -> Document) -> Result<Filter> {
        let mut parser = self.parser();
        parser.collator = Collator::parse(&cutoff.part("collation"))?;
        parser.filter(&filter(cutoff))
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
        let expiring = self.collections_where(|each| !self.all_cutoffs(&each.entry).is_empty());
        // A round can take long, and by its turn a name may have other indexes or be another collection's.
        let current = expiring.iter().filter_map(|listed| self.collection(&listed.name));
        // One collection's failure must not keep the others from expiring.
        current.map(|collection| self.expire_in(&collection)).fold(self.retries.expire(), Result::and)
    }
}
