//! Changing a table: documents, their index entries and the counts, in one commit.
//!
//! An edit holds the table's lock, so what it has read stays true until it commits. A change to
//! one document is checked in full before any of it is made.

use std::ops::Range;
use std::sync::Arc;

use balde_query::{Context, Result, UpdateKind};
use balde_store::{Change, KvRead, Lsn};
use balde_value::bson::RawValue;
use balde_value::vector::ByteList;
use hashbrown::HashMap;
use parking_lot::MutexGuard;

use super::checked::{Checked, Rules};
use super::counts::Counts;
use super::index::{Index, Keys};
use super::{COUNTS_PREFIX, Schema, Table, Writing, go_on_if, record_in};
use crate::changes::{Event, Note};
use crate::database::Storage;
use crate::gate::Changes;
use crate::write::check_document;
use crate::{Collection, Database, Stored};

/// How much an index build, or the eviction from a capped collection, reads at a time.
const STEP_DOCUMENTS: usize = 1000;
const STEP_BYTES: usize = 1 << 20;

pub struct Edit<'a> {
    database: &'a Database,
    pub(super) table: &'a Table,
    pub schema: &'a Arc<Schema>,
    pub context: &'a Arc<Context>,
    pub validates: bool,
    /// How change streams are told of a changed document.
    pub(super) update_kind: UpdateKind,
    note: Note,
    writing: MutexGuard<'a, Writing>,
    counts: Counts,
    changes: Vec<Change>,
    pending_bytes: usize,
    has_deletes: bool,
    /// Whether the last commit left no document, and so no index entry to look for.
    was_empty: bool,
    /// For the gate's feed, if it has one.
    fed: Changes,
    /// The unique keys in `changes`, and the record that each now belongs to.
    claimed: HashMap<Vec<u8>, Option<u64>>,
    /// For a capped collection: the records that this edit inserted, and their documents.
    inserted: Vec<(u64, Vec<u8>)>,
}

impl<'a> Edit<'a> {
    /// Nothing if the collection has been changed since it was looked up. It must be a table.
    pub fn begin(
        database: &'a Database,
        collection: &'a Collection,
        context: &'a Arc<Context>,
    ) -> Result<Option<Edit<'a>>> {
        let Storage::Table(table) = &collection.storage else { unreachable!("only tables are edited") };
        let (schema, mut writing) = (database.schema(collection)?, table.writing.lock());
        if collection.entry.version < writing.gate.min_version {
            return Ok(None);
        }
        // What this edit puts in a new index, one by an older entry would not take out again.
        writing.gate.min_version = collection.entry.version;
        let mut counts = writing
            .counts
            .clone()
            .map_or_else(|| table.keyspace.counts(database.store.shard().latest()), Ok)?;
        counts.indexes.retain(|counted| schema.indexes.iter().any(|index| index.id == counted.id));
        let (changes, claimed, inserted) = Default::default();
        Ok(Some(Edit {
            database,
            table,
            schema,
            context,
            validates: true,
            update_kind: UpdateKind::default(),
            note: Note::new(&collection.name),
            writing,
            was_empty: counts.documents == 0,
            counts,
            changes,
            pending_bytes: 0,
            has_deletes: false,
            fed: Changes::default(),
            claimed,
            inserted,
        }))
    }

    /// The table as of the last commit.
    pub fn kv(&self) -> &'a dyn KvRead {
        self.database.store.shard().latest()
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// Makes room for inserting so many documents.
    pub fn reserve(&mut self, documents: usize) {
        self.changes.reserve(documents * (1 + self.schema.indexes.len()) + 2);
        self.claimed.reserve(documents);
    }

    /// Whether so much has been changed that it should be committed before more is.
    pub fn is_full(&self) -> bool {
        self.pending_bytes + self.note.size_bytes() > 4 << 20
    }

    fn owner(&self, key: &[u8]) -> Result<Option<u64>> {
        match self.claimed.get(key) {
            Some(&owner) => Ok(owner),
            None if self.was_empty => Ok(None),
            None => Ok(self.kv().get(key).stored()?.map(|value| record_in(&value))),
        }
    }

    /// Brings a record's entries in `indexes` from those of the document `old` to the keys of `new`.
    fn reindex(
        &mut self,
        indexes: &[Arc<Index>],
        record: u64,
        old: Option<&[u8]>,
        (new, wanted): (&[u8], Vec<Result<Keys>>),
    ) -> Result<()> {
        let (mut removed, mut keys) = (Vec::new(), Vec::with_capacity(wanted.len()));
        for (index, wanted) in indexes.iter().zip(wanted) {
            let keys = keys.push_mut(wanted?);
            let old = old.map(|old| index.keys(self.schema, old, self.context)).transpose();
            // A document that an unfinished index cannot hold has no entries in it.
            let old =
                old.or_else(|error| if index.is_ready { Err(error) } else { Ok(None) })?.unwrap_or_default();
            for key in old.keys.iter().filter(|key| keys.keys.binary_search(key).is_err()) {
                let key = entry_key(index, key.clone(), record);
                if index.is_ready || self.owner(&key)? == Some(record) {
                    removed.push((index, key));
                }
            }
            // While an index is being built, the keys of `old` may not be in it yet.
            keys.keys.retain(|key| !index.is_ready || old.keys.binary_search(key).is_err());
            let mut added = 0;
            for place in 0..keys.keys.len() {
                let key = entry_key(index, std::mem::take(&mut keys.keys[place]), record);
                match if index.is_checked() { self.owner(&key)? } else { None } {
                    None => (keys.keys[added], added) = (key, added + 1),
                    Some(owner) if owner == record => {}
                    Some(_) => return Err(index.duplicate(self.schema, new, &key)),
                }
            }
            keys.keys.truncate(added);
        }
        removed.into_iter().for_each(|(index, key)| self.set_entry(index, key, None));
        for (index, keys) in indexes.iter().zip(keys) {
            let counts = self.counts.index_mut(index.id);
            counts.array_fields |= keys.array_fields;
            counts.has_long_keys |= keys.has_long_keys;
            keys.keys.into_iter().for_each(|key| self.set_entry(index, key, Some(record)));
        }
        Ok(())
    }

    fn set_entry(&mut self, index: &Index, key: Vec<u8>, owner: Option<u64>) {
        let (counts, size) = (self.counts.index_mut(index.id), key.len() as i64);
        counts.bytes = counts.bytes.saturating_add_signed(if owner.is_some() { size } else { -size });
        self.pending_bytes += key.len();
        if index.is_checked() {
            self.claimed.insert(key.clone(), owner);
        }
        self.changes.push(match owner {
            Some(record) => Change::Put(key, record.to_be_bytes().to_vec()),
            None => Change::Delete(key),
        });
    }

    /// Puts `new`, or nothing, in place of `old`. `new` is valid BSON.
    pub fn set(&mut self, record: u64, old: &[u8], new: Option<Vec<u8>>) -> Result<()> {
        let new = new.map(|new| Checked::replacing(Some(old), new, &self.rules())).transpose()?;
        self.put(record, Some(old), new)
    }

    fn rules(&self) -> Rules<'a> {
        Rules { schema: self.schema, context: self.context, validates: self.validates }
    }

    fn put(&mut self, record: u64, old: Option<&[u8]>, new: Option<Checked>) -> Result<()> {
        let indexes = &self.schema.indexes;
        let (new, keys) = match new {
            Some(Checked { document, keys }) => (Some(document), keys),
            None => (None, indexes.iter().map(|_| Ok(Keys::default())).collect()),
        };
        self.reindex(indexes, record, old, (new.as_deref().unwrap_or_default(), keys))?;
        if self.writing.gate.feed.is_some() {
            self.fed.note(old, new.as_deref());
        }
        self.counts.replace(old, new.as_deref());
        self.pending_bytes += new.as_ref().map_or(0, Vec::len);
        if new.is_none() {
            self.has_deletes = true;
            self.counts.first_record += u64::from(record == self.counts.first_record);
        }
        let (key, place) = (self.schema.keyspace.document(record), self.changes.len());
        match (old, &new) {
            (None, _) => self.note.add(Event::Insert { place, count: 1 }),
            (Some(old), Some(_)) => self.note.add(Event::of_change(self.update_kind, place, old)),
            (Some(old), None) => {
                let id = RawValue::document(old).field("_id")?;
                self.note.add(Event::Delete { id: &[&[id.ty as u8], id.bytes].concat() })
            }
        }
        self.changes.push(match new {
            Some(document) => Change::Put(key, document),
            None => Change::Delete(key),
        });
        Ok(())
    }

    /// Returns the document as it is stored. `document` must be valid BSON.
    pub fn insert(&mut self, document: &[u8]) -> Result<&[u8]> {
        check_document(document)?.map_or(Ok(()), Err)?;
        self.insert_checked(Checked::new(document, false, &self.rules())?)
    }

    /// `document` must have been checked against this edit's schema.
    pub fn insert_checked(&mut self, document: Checked) -> Result<&[u8]> {
        let record = self.counts.next_record;
        self.put(record, None, Some(document))?;
        self.counts.next_record += 1;
        let Some(Change::Put(_, stored)) = self.changes.last() else {
            unreachable!("the document was put last")
        };
        self.inserted.extend(self.schema.cap.map(|_| (record, stored.clone())));
        Ok(stored)
    }

    /// The first few committed documents of `records`, which is left with the rest.
    fn read_some(&self, records: &mut Range<u64>, limit: usize) -> Result<(Vec<u64>, ByteList)> {
        let (mut found, mut documents, mut bytes) = (Vec::new(), ByteList::default(), 0);
        let [first, end] = [records.start, records.end].map(|record| self.schema.keyspace.document(record));
        let mut is_all = true;
        let mut visit = |key: &[u8], document: &[u8]| {
            found.push(record_in(key));
            documents.push(document);
            bytes += document.len();
            is_all = found.len() < limit && bytes < STEP_BYTES;
            go_on_if(is_all)
        };
        self.kv().range(&first..&end, false, &mut visit).stored()?;
        records.start = found.last().filter(|_| !is_all).map_or(records.end, |last| last + 1);
        Ok((found, documents))
    }

    /// Adds the first few of `records` to the indexes that are being built.
    pub fn index_existing(&mut self, records: &mut Range<u64>) -> Result<()> {
        let building: Vec<_> = self.schema.indexes.iter().filter(|index| !index.is_ready).cloned().collect();
        let (found, documents) = self.read_some(records, STEP_DOCUMENTS)?;
        found.into_iter().zip(documents.iter()).try_for_each(|(record, document)| {
            self.schema.check_locations(document, self.context)?;
            let keys = building.iter().map(|index| index.keys(self.schema, document, self.context));
            self.reindex(&building, record, None, (document, keys.collect()))
        })
    }

    /// Deletes the oldest documents of a capped collection until the rest fit. The newest always stays.
    fn evict(&mut self) -> Result<()> {
        let (Some(cap), inserted) = (self.schema.cap, std::mem::take(&mut self.inserted)) else {
            return Ok(());
        };
        let is_over = |counts: &Counts| {
            counts.bytes > cap.bytes || cap.documents.is_some_and(|max| counts.documents > max)
        };
        let mut committed = self.counts.first_record..inserted.first().map_or(0, |(record, _)| *record);
        while is_over(&self.counts) && !committed.is_empty() {
            let (found, documents) = self.read_some(&mut committed, inserted.len().min(STEP_DOCUMENTS))?;
            for (record, document) in found.into_iter().zip(documents.iter()) {
                if is_over(&self.counts) {
                    self.counts.first_record = record;
                    self.set(record, document, None)?;
                }
            }
        }
        inserted[..inserted.len().saturating_sub(1)].iter().try_for_each(|(record, document)| {
            if is_over(&self.counts) { self.set(*record, document, None) } else { Ok(()) }
        })
    }

    /// Moves the start of scans past gaps, so that a queue is not read from its first record ever.
    fn skip_deleted_records(&mut self) -> Result<()> {
        let keyspace = self.schema.keyspace;
        let [first, end] =
            [self.counts.first_record, self.counts.next_record].map(|record| keyspace.document(record));
        let kv = self.kv();
        let mut visit = |key: &[u8], _: &[u8]| {
            self.counts.first_record = record_in(key);
            go_on_if(false)
        };
        kv.range(&first..&end, false, &mut visit).stored()
    }

    /// Commits the changes so far together with a retry record, and returns their log position.
    pub fn commit(&mut self, retry_record: Option<Change>) -> Result<Lsn> {
        self.evict()?;
        if std::mem::take(&mut self.has_deletes) {
            self.skip_deleted_records()?;
        }
        (self.pending_bytes, self.was_empty) = (0, self.counts.documents == 0);
        let mut changes = std::mem::take(&mut self.changes);
        self.claimed.clear();
        if !changes.is_empty() {
            changes.push(Change::Put(self.schema.keyspace.prefix(COUNTS_PREFIX), self.counts.to_bytes()));
        }
        changes.extend(retry_record.into_iter().chain(self.note.take()));
        // What a write has read must be durable before it is acknowledged, even if it changed nothing.
        let store = &self.database.store;
        let lsn =
            if changes.is_empty() { store.shard().last_lsn() } else { store.write(changes).stored()? };
        self.writing.gate.feed.iter().for_each(|feed| feed.push(std::mem::take(&mut self.fed)));
        self.writing.counts = Some(self.counts.clone());
        Ok(lsn)
    }
}

pub(super) fn entry_key(index: &Index, mut key: Vec<u8>, record: u64) -> Vec<u8> {
    if !index.is_unique {
        key.extend(record.to_be_bytes());
    }
    key
}
