//! Changing a table: documents, their index entries and the counts, in one commit.
//!
//! An edit holds the table's lock, so what it has read stays true until it commits. A change to
//! one document is checked in full before any of it is made.

use std::ops::Range;
use std::sync::Arc;

use balde_query::{Code, Context, Result, ensure, new_timestamp};
use balde_store::{Change, KvRead, Lsn};
use balde_value::bson::{Element, Elements, RawValue, write_element, write_framed};
use balde_value::vector::ByteList;
use balde_value::{ObjectId, Type, Value};
use hashbrown::HashMap;
use parking_lot::MutexGuard;

use super::counts::Counts;
use super::index::{Index, Keys};
use super::{COUNTS_PREFIX, Schema, Writing, go_on_if, record_in};
use crate::database::Storage;
use crate::gate::Changes;
use crate::write::check_document;
use crate::{Collection, Database, Stored};

/// How much an index build, or the eviction from a capped collection, reads at a time.
const STEP_DOCUMENTS: usize = 1000;
const STEP_BYTES: usize = 1 << 20;

pub struct Edit<'a> {
    database: &'a Database,
    pub schema: &'a Arc<Schema>,
    pub context: &'a Arc<Context>,
    pub validates: bool,
    writing: MutexGuard<'a, Writing>,
    counts: Counts,
    changes: Vec<Change>,
    pending_bytes: usize,
    has_deletes: bool,
    /// For the gate's feed, if it has one.
    fed: Changes,
    /// The unique keys in `changes`, and the record that each now belongs to.
    claimed: HashMap<Vec<u8>, Option<u64>>,
    /// For a capped collection: the records that this edit inserted, and their documents.
    inserted: Vec<(u64, Vec<u8>)>,
}

/// The document with an `_id` as its first field.
fn with_id_first(document: &[u8]) -> Result<Vec<u8>> {
    let is_id = |name: &[u8]| name == b"_id";
    let id = RawValue::document(document).field("_id")?;
    let is_valid = !matches!(id.ty, Type::Array | Type::Regex | Type::Undefined);
    ensure!(is_valid, Code::INVALID_ID_FIELD, "_id cannot be of type {}", id.ty);
    if id.ty == Type::Document {
        let is_operator = |name: &[u8]| name.starts_with(b"$") && !matches!(name, b"$ref" | b"$id" | b"$db");
        ensure!(
            !Elements::new(id.bytes)?.flatten().any(|field| is_operator(field.name)),
            52,
            "_id cannot hold a field that starts with '$'"
        );
    }
    ensure!(
        Elements::new(document)?.flatten().filter(|field| is_id(field.name)).count() <= 1,
        Code::BAD_VALUE,
        "a document cannot have two _ids"
    );
    if Elements::new(document)?.flatten().next().is_some_and(|first| is_id(first.name)) {
        return Ok(document.to_vec());
    }
    let id = if id.ty == Type::Missing { Value::ObjectId(ObjectId::generate()) } else { id.to_value()? };
    let (mut bytes, others) = (Vec::with_capacity(document.len() + 17), Elements::new(document)?.flatten());
    write_framed(&mut bytes, |out| {
        write_element(out, "_id", &id);
        others.filter(|field| !is_id(field.name)).for_each(|field| field.write(out));
    });
    Ok(bytes)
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
            schema,
            context,
            validates: true,
            writing,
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

    /// Whether so much has been changed that it should be committed before more is.
    pub fn is_full(&self) -> bool {
        self.pending_bytes > 4 << 20
    }

    fn owner(&self, key: &[u8]) -> Result<Option<u64>> {
        match self.claimed.get(key) {
            Some(&owner) => Ok(owner),
            None => Ok(self.kv().get(key).stored()?.map(|value| record_in(&value))),
        }
    }

    /// The keys of `new` that `old` lacks. It fails if a unique one belongs to another record.
    fn added_keys(
        &self,
        index: &Index,
        record: u64,
        document: &[u8],
        new: &Keys,
        old: &Keys,
    ) -> Result<Vec<Vec<u8>>> {
        let mut added = Vec::new();
        // While an index is being built, the keys of `old` may not be in it yet.
        for key in new.keys.iter().filter(|key| !index.is_ready || old.keys.binary_search(key).is_err()) {
            match if index.is_unique || !index.is_ready {
                self.owner(&entry_key(index, key, record))?
            } else {
                None
            } {
                None => added.push(key.clone()),
                Some(owner) if owner == record => {}
                Some(_) => return Err(index.duplicate(self.schema, document, key)),
            }
        }
        Ok(added)
    }

    /// Brings the entries of `indexes` from those of `old` to those of `new`.
    fn reindex(
        &mut self,
        indexes: &[Arc<Index>],
        record: u64,
        old: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<()> {
        let mut plans = Vec::with_capacity(indexes.len());
        for index in indexes {
            let keys_of = |document: Option<&[u8]>| {
                document.map(|document| index.keys(self.schema, document, self.context)).transpose()
            };
            // A document that an unfinished index cannot hold has no entries in it.
            let old = keys_of(old)
                .or_else(|error| if index.is_ready { Err(error) } else { Ok(None) })?
                .unwrap_or_default();
            let keys = keys_of(new)?.unwrap_or_default();
            let added = self.added_keys(index, record, new.unwrap_or_default(), &keys, &old)?;
            let mut removed = Vec::new();
            for key in old.keys.into_iter().filter(|key| keys.keys.binary_search(key).is_err()) {
                if index.is_ready || self.owner(&entry_key(index, &key, record))? == Some(record) {
                    removed.push(key);
                }
            }
            plans.push((added, removed, keys.array_fields, keys.has_long_keys));
        }
        for (index, (added, removed, array_fields, has_long_keys)) in indexes.iter().zip(plans) {
            let counts = self.counts.index_mut(index.id);
            (counts.array_fields, counts.has_long_keys) =
                (counts.array_fields | array_fields, counts.has_long_keys | has_long_keys);
            for (key, owner) in removed
                .into_iter()
                .map(|key| (key, None))
                .chain(added.into_iter().map(|key| (key, Some(record))))
            {
                let key = entry_key(index, &key, record);
                counts.bytes = if owner.is_some() {
                    counts.bytes + key.len() as u64
                } else {
                    counts.bytes.saturating_sub(key.len() as u64)
                };
                self.pending_bytes += key.len();
                if index.is_unique || !index.is_ready {
                    self.claimed.insert(key.clone(), owner);
                }
                self.changes.push(if owner.is_some() {
                    Change::Put(key, record.to_be_bytes().to_vec())
                } else {
                    Change::Delete(key)
                });
            }
        }
        Ok(())
    }

    /// Puts `new`, or nothing, in place of `old`, or of nothing. `new` is valid BSON.
    pub fn set(&mut self, record: u64, old: Option<&[u8]>, new: Option<Vec<u8>>) -> Result<()> {
        if let Some(new) = &new {
            check_document(new)?.map_or(Ok(()), Err)?;
            self.schema.check_locations(new, self.context)?;
            if self.validates {
                self.schema.validate(new, old, self.context)?;
            }
        }
        self.reindex(&self.schema.indexes, record, old, new.as_deref())?;
        if self.writing.gate.feed.is_some() {
            self.fed.note(old, new.as_deref());
        }
        self.counts.replace(old, new.as_deref());
        self.pending_bytes += new.as_ref().map_or(0, Vec::len);
        if new.is_none() {
            self.has_deletes = true;
            self.counts.first_record += u64::from(record == self.counts.first_record);
        }
        let key = self.schema.keyspace.document(record);
        self.changes.push(match new {
            Some(document) => Change::Put(key, document),
            None => Change::Delete(key),
        });
        Ok(())
    }

    /// Like [`Edit::insert`], with the current time in place of each empty timestamp at the top level.
    pub fn insert_stamped(&mut self, document: &[u8]) -> Result<&[u8]> {
        let is_empty = |field: &Element| {
            field.value.ty == Type::Timestamp && field.value.bytes == [0; 8] && field.name != b"_id"
        };
        if !Elements::new(document)?.flatten().any(|field| is_empty(&field)) {
            return self.insert(document);
        }
        let (mut stamped, fields) = (Vec::with_capacity(document.len()), Elements::new(document)?.flatten());
        write_framed(&mut stamped, |out| {
            fields.for_each(|field| match is_empty(&field) {
                true => {
                    write_element(out, &String::from_utf8_lossy(field.name), &new_timestamp(self.context))
                }
                false => field.write(out),
            })
        });
        self.insert(&stamped)
    }

    /// Returns the document as it is stored. `document` must be valid BSON.
    pub fn insert(&mut self, document: &[u8]) -> Result<&[u8]> {
        let record = self.counts.next_record;
        self.set(record, None, Some(with_id_first(document)?))?;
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
            self.reindex(&building, record, None, Some(document))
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
                    self.set(record, Some(document), None)?;
                }
            }
        }
        inserted[..inserted.len().saturating_sub(1)].iter().try_for_each(|(record, document)| {
            if is_over(&self.counts) { self.set(*record, Some(document), None) } else { Ok(()) }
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
        self.pending_bytes = 0;
        let mut changes = std::mem::take(&mut self.changes);
        self.claimed.clear();
        if !changes.is_empty() {
            changes.push(Change::Put(self.schema.keyspace.prefix(COUNTS_PREFIX), self.counts.to_bytes()));
        }
        changes.extend(retry_record);
        // What a write has read must be durable before it is acknowledged, even if it changed nothing.
        let store = &self.database.store;
        let lsn =
            if changes.is_empty() { store.shard().last_lsn() } else { store.write(changes).stored()? };
        self.writing.gate.feed.iter().for_each(|feed| feed.push(std::mem::take(&mut self.fed)));
        self.writing.counts = Some(self.counts.clone());
        Ok(lsn)
    }
}

pub(super) fn entry_key(index: &Index, key: &[u8], record: u64) -> Vec<u8> {
    if index.is_unique { key.to_vec() } else { [key, &record.to_be_bytes()].concat() }
}
