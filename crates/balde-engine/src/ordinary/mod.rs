//! Ordinary collections: documents as values in the key-value store.
//!
//! ```text
//! o generation                    its counts; also marks that the generation has keys
//! d generation record             a document. Records are numbered in the order of insertion
//! x generation index key          the record with that key
//! ```

mod insert;
mod source;

use std::ops::ControlFlow;

use balde_query::{Code, Result, error};
use balde_store::{Change, KvRead, Store, after_prefix};
use balde_value::codec::{Reader, Writer};
use parking_lot::Mutex;
use uuid::Uuid;

pub use self::source::TableSource;
use crate::Stored;

const COUNTS_PREFIX: u8 = b'o';
const DOCUMENT_PREFIX: u8 = b'd';
const INDEX_PREFIX: u8 = b'x';

/// The keys of one generation.
#[derive(Clone, Copy)]
pub struct Keyspace(pub Uuid);

impl Keyspace {
    fn prefix(self, kind: u8) -> Vec<u8> {
        let mut key = Vec::with_capacity(48);
        key.push(kind);
        key.extend(self.0.as_bytes());
        key
    }

    fn document(self, record: u64) -> Vec<u8> {
        let mut key = self.prefix(DOCUMENT_PREFIX);
        key.extend(record.to_be_bytes());
        key
    }

    fn index(self, index: u32) -> Vec<u8> {
        let mut key = self.prefix(INDEX_PREFIX);
        key.extend(index.to_be_bytes());
        key
    }

    fn counts(self, kv: &dyn KvRead) -> Result<Counts> {
        kv.get(&self.prefix(COUNTS_PREFIX))
            .stored()?
            .map_or(Ok(Counts::default()), |bytes| Counts::parse(&bytes))
    }

    /// Deletes every key. The mark goes last, so that a crash cannot hide the others.
    pub fn purge(self, store: &Store) -> Result<()> {
        [DOCUMENT_PREFIX, INDEX_PREFIX, COUNTS_PREFIX]
            .into_iter()
            .try_for_each(|kind| purge_prefix(store, self.prefix(kind)))
    }

    /// The generations that have keys.
    pub fn all(kv: &dyn KvRead) -> Result<Vec<Keyspace>> {
        let mut all = Vec::new();
        let visit = |key: &[u8], _: &[u8]| {
            all.extend(Uuid::from_slice(&key[1..]).map(Keyspace));
            Ok(())
        };
        kv.scan(&[COUNTS_PREFIX], visit).stored().map(|()| all)
    }
}

fn purge_prefix(store: &Store, mut from: Vec<u8>) -> Result<()> {
    const KEYS_PER_COMMIT: usize = 4096;
    let end = after_prefix(&from);
    loop {
        let mut keys = Vec::new();
        let mut visit = |key: &[u8], _: &[u8]| {
            keys.push(key.to_vec());
            if keys.len() < KEYS_PER_COMMIT { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        store.shard().latest().range(&from..&end, false, &mut visit).stored()?;
        let Some(last) = keys.last() else { return Ok(()) };
        from.clone_from(last);
        store.write(keys.into_iter().map(Change::Delete).collect()).stored()?;
    }
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    next_record: u64,
    pub documents: u64,
    pub bytes: u64,
}

impl Counts {
    fn parse(bytes: &[u8]) -> Result<Counts> {
        let parse = |reader: &mut Reader| {
            Some(Counts {
                next_record: reader.varint().ok()?,
                documents: reader.varint().ok()?,
                bytes: reader.varint().ok()?,
            })
        };
        parse(&mut Reader(bytes))
            .ok_or_else(|| error!(Code::DATA_CORRUPTION, "a collection's counts cannot be read"))
    }

    fn to_change(self, keyspace: Keyspace) -> Change {
        let mut value = Vec::new();
        [self.next_record, self.documents, self.bytes].into_iter().for_each(|count| value.put_varint(count));
        Change::Put(keyspace.prefix(COUNTS_PREFIX), value)
    }
}

/// An ordinary collection's generation.
pub struct Table {
    pub keyspace: Keyspace,
    /// Held from reading what a write depends on until it is committed. True once dropped.
    writing: Mutex<bool>,
}

impl Table {
    pub fn new(generation: Uuid) -> Table {
        Table { keyspace: Keyspace(generation), writing: Mutex::new(false) }
    }

    pub fn counts(&self, kv: &dyn KvRead) -> Result<Counts> {
        self.keyspace.counts(kv)
    }

    /// Deletes a table that no catalog entry points to any more.
    pub fn delete(&self, store: &Store) -> Result<()> {
        *self.writing.lock() = true;
        self.keyspace.purge(store)
    }
}
