//! Inserting measurements: from BSON, through columns, to one commit.

use balde_query::{Error, Result};
use balde_store::{Removal, Rows};
use balde_value::bson::RawValue;
use balde_value::{Document, Value};
use hashbrown::{HashMap, HashSet};

use super::duplicates::{Key, Policy, Rule};
use super::{Turn, Writer, checked_rows, refusal, to_rows};
use crate::Stored;
use crate::gate::Changes;
use crate::scan::Place;
use crate::time_series::OnDuplicate;
use crate::write::Batch;

/// What becomes of a document that is not stored.
enum Fate {
    Refused(Error),
    /// Another with its series and time is kept.
    Dropped,
}

/// A batch of documents on its way in.
struct Sorting<'a> {
    /// Those that are good measurements, and their places in the batch.
    documents: Vec<&'a [u8]>,
    places: Vec<usize>,
    rows: Option<Rows>,
    /// By place.
    fates: Vec<(usize, Fate)>,
}

impl Writer<'_> {
    /// Does nothing if the collection has been changed since it was looked up.
    pub fn insert(&self, documents: &[&[u8]], batch: &mut Batch) -> Result<()> {
        let mut sorting = self.check(documents, batch.write.ordered).map_err(|error| batch.fail(error))?;
        let Some(mut turn) = self.take_turn() else { return Ok(()) };
        let keeps_last = matches!(self.rule, Some(Rule { policy: Policy::Keep(OnDuplicate::KeepLast), .. }));
        let mut pinned = None;
        let mut commit = || {
            let mut removals = Vec::new();
            if let Some(rule) = &self.rule {
                let pin = || pinned = keeps_last.then(|| self.series.generation.pin_segments());
                removals = self.settle(rule, &mut turn, &mut sorting, pin)?;
            }
            let rows = self.report(documents, &mut sorting, batch)?;
            self.commit(removals, rows, batch)
        };
        let lsn = commit();
        // A collection that is being copied has no rule, so every good document was stored.
        if let Some(feed) = turn.feed().filter(|_| lsn.is_ok()) {
            let mut changes = Changes::default();
            sorting.documents.iter().for_each(|document| changes.note(None, Some(document)));
            feed.push(changes);
        }
        batch.commit_ended(lsn)
    }

    fn check<'b>(&self, documents: &[&'b [u8]], is_ordered: bool) -> Result<Sorting<'b>> {
        let fields = &self.series.fields;
        if self.validator.is_none()
            && let Some(rows) = to_rows(documents, fields)?
        {
            return Ok(Sorting {
                documents: documents.to_vec(),
                places: (0..documents.len()).collect(),
                rows: Some(rows),
                fates: Vec::new(),
            });
        }
        let (mut good, mut places, mut fates) = (Vec::new(), Vec::new(), Vec::new());
        for (place, document) in documents.iter().enumerate() {
            let invalid = || self.validate(document, None).err();
            let Some(error) = refusal(document, &fields.time)?.or_else(invalid) else {
                good.push(*document);
                places.push(place);
                continue;
            };
            fates.push((place, Fate::Refused(error)));
            if is_ordered {
                break;
            }
        }
        let rows = (!good.is_empty()).then(|| checked_rows(&good, fields)).transpose()?;
        Ok(Sorting { documents: good, places, rows, fates })
    }

    /// Gives each duplicate its fate, and returns the stored rows that are to give way.
    fn settle(
        &self,
        rule: &Rule,
        turn: &mut Turn,
        sorting: &mut Sorting,
        pin: impl FnOnce(),
    ) -> Result<Vec<Removal>> {
        let Some(rows) = &sorting.rows else { return Ok(Vec::new()) };
        let (series, suspects) = self.latest(turn).note_all(rule, rows)?;
        if suspects.is_empty() {
            return Ok(Vec::new());
        }
        let key_of = |row: usize| {
            let (meta, ms) = rows.meta_and_time(row);
            (series[meta], ms)
        };
        let keys: HashSet<Key> = suspects.iter().map(|&row| key_of(row)).collect();
        let metas: HashSet<usize> = suspects.iter().map(|&row| rows.meta_and_time(row).0).collect();
        let meta = |index| Ok(RawValue::from_tagged(rows.metas().get(index))?.to_value()?);
        let filter =
            rule.filter(&keys, &metas.into_iter().map(meta).collect::<Result<Vec<Value>>>()?, self.context)?;
        let rivals = (0..rows.len()).filter(|&row| keys.contains(&key_of(row)));

        pin();
        let mut source = self.source()?;
        let (in_head, _) = rule.find(&source, Place::Head, (&keys, &filter), self.context)?;
        let mut removals = Vec::new();
        if let Policy::Keep(OnDuplicate::KeepLast) = rule.policy {
            if !in_head.is_empty() {
                self.database.store.flush(&self.series.generation).stored()?;
                source = self.source()?;
            }
            removals = rule.find(&source, Place::Stored, (&keys, &filter), self.context)?.1;
            let mut last = HashMap::new();
            let superseded = rivals.filter_map(|row| last.insert(key_of(row), row));
            sorting.fates.extend(superseded.map(|row| (sorting.places[row], Fate::Dropped)));
        } else {
            let (stored, _) = rule.find(&source, Place::Stored, (&keys, &filter), self.context)?;
            let mut taken: HashSet<Key> = in_head.into_iter().chain(stored).collect();
            for row in rivals.filter(|&row| !taken.insert(key_of(row))) {
                let refused =
                    |document: Document| Fate::Refused(rule.refusal(&self.collection.name, &document));
                let fate = if let Policy::Refuse(_) = rule.policy {
                    refused(Document::from_bytes(sorting.documents[row])?)
                } else {
                    Fate::Dropped
                };
                sorting.fates.push((sorting.places[row], fate));
            }
        }
        sorting.fates.sort_by_key(|(place, _)| *place);
        Ok(removals)
    }

    /// Records what becomes of each document, and returns the rows of those that are stored.
    fn report(&self, documents: &[&[u8]], sorting: &mut Sorting, batch: &mut Batch) -> Result<Option<Rows>> {
        if sorting.fates.is_empty() {
            batch.inserted(documents.len());
            return Ok(sorting.rows.take());
        }
        let (mut fates, mut stored) = (sorting.fates.drain(..).peekable(), Vec::new());
        for (place, document) in documents.iter().enumerate() {
            match fates.next_if(|(own, _)| *own == place) {
                Some((_, Fate::Refused(error))) => batch.refuse(error),
                fate => {
                    stored.extend(fate.is_none().then_some(*document));
                    batch.inserted(1);
                }
            }
            if batch.is_stopped() {
                break;
            }
        }
        match stored.len() {
            0 => Ok(None),
            count if count == sorting.documents.len() => Ok(sorting.rows.take()),
            _ => checked_rows(&stored, &self.series.fields).map(Some),
        }
    }
}
