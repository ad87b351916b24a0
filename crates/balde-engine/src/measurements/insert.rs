//! Inserting measurements: from BSON, through columns, to one commit.

use balde_query::{Error, Result};
use balde_store::{Removal, Rows};
use balde_value::bson::RawValue;
use balde_value::vector::ByteList;
use balde_value::{Document, Value};
use hashbrown::{HashMap, HashSet};

use super::duplicates::{Key, Policy};
use super::{Commit, Turn, Writer, checked_rows, refusal, to_rows};
use crate::Stored;
use crate::buckets::unpack;
use crate::changes::Event;
use crate::gate::Changes;
use crate::scan::Place;
use crate::time_series::OnDuplicate;
use crate::write::{Batch, STEP_BYTES};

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
    /// For rollups, if some rows take the place of stored ones: the others.
    fresh: Option<Rows>,
}

impl Fate {
    fn refusal(&self) -> Option<&Error> {
        if let Fate::Refused(error) = self { Some(error) } else { None }
    }
}

impl<'a> Writer<'a> {
    /// Does nothing if the collection has been changed since it was looked up.
    pub fn insert(&self, documents: &[&[u8]], batch: &mut Batch) -> Result<()> {
        self.store(documents, None, batch)
    }

    /// Inserts the measurements of the first few `buckets`. Each is a statement, stored whole or not at all.
    pub fn insert_buckets(&self, buckets: &[&[u8]], batch: &mut Batch) -> Result<()> {
        let (fields, is_checked) = (&self.series.fields, self.rule.is_some() || self.validator.is_some());
        let mut unpacked = vec![unpack(buckets[0], fields)?];
        let mut bytes = unpacked[0].size_bytes();
        // A bucket that may be refused is left to be the first of its own turn.
        while !is_checked
            && bytes < STEP_BYTES
            && let Some(Ok(next)) = buckets.get(unpacked.len()).map(|bucket| unpack(bucket, fields))
        {
            bytes += next.size_bytes();
            unpacked.push(next);
        }
        self.context.check()?;
        self.store(&unpacked.iter().flat_map(ByteList::iter).collect::<Vec<_>>(), Some(unpacked.len()), batch)
    }

    /// Each document is a statement, unless all are from so many `buckets`.
    fn store(&self, documents: &[&[u8]], buckets: Option<usize>, batch: &mut Batch) -> Result<()> {
        let mut sorting = self.check(documents, batch.write.ordered).map_err(|error| batch.fail(error))?;
        let Some(mut turn) = self.take_turn() else { return Ok(()) };
        let settled = self.settle(&mut turn, &mut sorting);
        let (removals, _pinned) = settled.map_err(|error| batch.fail(error))?;
        let refusal = sorting.fates.iter().find_map(|(_, fate)| fate.refusal().filter(|_| buckets.is_some()));
        refusal.cloned().map_or(Ok(()), Err)?;
        let lsn = self.report(documents, &mut sorting, buckets, batch).and_then(|rows| {
            let mut note = self.note_deletes(&removals)?;
            rows.iter().for_each(|rows| note.add(Event::Insert { place: 0, count: rows.len() }));
            self.commit(Commit { removals, rows, note, fresh: sorting.fresh.take() }, batch)
        });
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
                fresh: None,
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
        Ok(Sorting { documents: good, places, rows, fates, fresh: None })
    }

    /// Gives each duplicate its fate, and returns the stored rows that are to give way, pinned.
    fn settle(
        &self,
        turn: &mut Turn,
        sorting: &mut Sorting,
    ) -> Result<(Vec<Removal>, Option<impl Sized + use<'a>>)> {
        let (Some(rule), Some(rows)) = (&self.rule, &sorting.rows) else { return Ok((Vec::new(), None)) };
        let (series, suspects) = self.latest(turn).note_all(rule, rows)?;
        if suspects.is_empty() {
            return Ok((Vec::new(), None));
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

        let keeps_last = matches!(rule.policy, Policy::Keep(OnDuplicate::KeepLast));
        let pinned = keeps_last.then(|| self.series.generation.pin_segments());
        let mut source = self.source()?;
        let (in_head, _) = rule.find(&source, Place::Head, (&keys, &filter), self.context)?;
        let mut removals = Vec::new();
        if keeps_last {
            if !in_head.is_empty() {
                self.database.store.flush(&self.series.generation).stored()?;
                source = self.source()?;
            }
            let replaced;
            (replaced, removals) = rule.find(&source, Place::Stored, (&keys, &filter), self.context)?;
            if !removals.is_empty() && !self.database.rollups_of(&self.collection.name).is_empty() {
                self.database.seal_rollups(self.collection)?;
                let mut seen: HashSet<Key> = replaced.into_iter().collect();
                let fresh = (0..rows.len()).rev().filter(|&row| seen.insert(key_of(row)));
                let fresh: Vec<&[u8]> = fresh.map(|row| sorting.documents[row]).collect();
                sorting.fresh =
                    (!fresh.is_empty()).then(|| checked_rows(&fresh, &self.series.fields)).transpose()?;
            }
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
        Ok((removals, pinned))
    }

    /// Records what becomes of each document, and returns the rows of those that are stored.
    fn report(
        &self,
        documents: &[&[u8]],
        sorting: &mut Sorting,
        buckets: Option<usize>,
        batch: &mut Batch,
    ) -> Result<Option<Rows>> {
        if sorting.fates.is_empty() {
            batch.inserted(buckets.unwrap_or(documents.len()));
            return Ok(sorting.rows.take());
        }
        batch.inserted(buckets.unwrap_or(0));
        let (mut fates, mut stored) = (sorting.fates.drain(..).peekable(), Vec::new());
        for (place, document) in documents.iter().enumerate() {
            match fates.next_if(|(own, _)| *own == place) {
                Some((_, Fate::Refused(error))) => batch.refuse(error),
                fate => {
                    stored.extend(fate.is_none().then_some(*document));
                    batch.inserted(usize::from(buckets.is_none()));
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
