//! Ordinary collections: documents as values in the key-value store.
//!
//! ```text
//! o generation                         its counts; also marks that the generation has keys
//! d generation record                  a document. Records are numbered in the order of insertion
//! x generation index key [record]      an index entry. A unique index leaves the record out of the key
//! ```

mod access;
mod bounds;
mod checked;
mod counts;
mod edit;
mod hint;
mod index;
mod modify;
mod schema;
mod source;
mod validate;
mod walk;

use std::ops::ControlFlow;

use balde_query::Result;
use balde_store::{Change, KvRead, Store, after_prefix};
use parking_lot::{Mutex, RwLock};
use uuid::Uuid;

use self::access::Access;
pub use self::checked::{Checked, Rules};
use self::counts::Counts;
pub use self::edit::Edit;
pub use self::hint::Hint;
pub use self::modify::{Search, modify};
pub use self::schema::Schema;
pub use self::source::TableSource;
use crate::Stored;
use crate::gate::Gate;

const COUNTS_PREFIX: u8 = b'o';
const DOCUMENT_PREFIX: u8 = b'd';
const INDEX_PREFIX: u8 = b'x';

/// The keys of one generation.
#[derive(Clone, Copy)]
pub struct Keyspace(pub Uuid);

/// The record that a document's key, or an index entry's value, ends in.
fn record_in(bytes: &[u8]) -> u64 {
    bytes.last_chunk().map_or(u64::MAX, |record| u64::from_be_bytes(*record))
}

impl Keyspace {
    fn prefix(self, kind: u8) -> Vec<u8> {
        let mut key = Vec::with_capacity(64);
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

    pub fn counts(self, kv: &dyn KvRead) -> Result<Counts> {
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

    pub fn purge_index(self, store: &Store, index: u32) -> Result<()> {
        purge_prefix(store, self.index(index))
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

fn go_on_if(holds: bool) -> ControlFlow<()> {
    if holds { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

fn purge_prefix(store: &Store, mut from: Vec<u8>) -> Result<()> {
    const KEYS_PER_COMMIT: usize = 4096;
    let end = after_prefix(&from);
    loop {
        let mut keys = Vec::new();
        let mut visit = |key: &[u8], _: &[u8]| {
            keys.push(key.to_vec());
            go_on_if(keys.len() < KEYS_PER_COMMIT)
        };
        store.shard().latest().range(&from..&end, false, &mut visit).stored()?;
        let (Some(last), is_all) = (keys.last(), keys.len() < KEYS_PER_COMMIT) else { return Ok(()) };
        from.clone_from(last);
        store.write(keys.into_iter().map(Change::Delete).collect()).stored()?;
        if is_all {
            return Ok(());
        }
    }
}

/// An ordinary collection's generation.
pub struct Table {
    pub keyspace: Keyspace,
    /// Held from reading what a write depends on until it is committed.
    writing: Mutex<Writing>,
    /// Shared by the statements that take `writing` step by step, for as long as they run.
    pub long_statements: RwLock<()>,
    /// How often each index has been searched since the start, after its id.
    uses: Mutex<Vec<(u32, u64)>>,
}

#[derive(Default)]
struct Writing {
    gate: Gate,
    /// As they were last committed, once they have been read.
    counts: Option<Counts>,
}

impl Table {
    pub fn new(generation: Uuid) -> Table {
        Table {
            keyspace: Keyspace(generation),
            writing: Mutex::default(),
            long_statements: RwLock::default(),
            uses: Mutex::default(),
        }
    }

    fn note_use(&self, access: &Access) {
        let (Access::Indexes(scans), mut uses) = (access, self.uses.lock()) else { return };
        for id in scans.iter().map(|scan| scan.index.id) {
            match uses.iter_mut().find(|(own, _)| *own == id) {
                Some((_, count)) => *count += 1,
                None => uses.push((id, 1)),
            }
        }
    }

    pub fn uses_of(&self, index: u32) -> u64 {
        self.uses.lock().iter().find(|(own, _)| *own == index).map_or(0, |(_, count)| *count)
    }

    /// Waits for writes that go by this version of the catalog entry, and admits no more.
    pub fn retire_version(&self, version: i64) {
        self.with_gate(|gate| gate.min_version = gate.min_version.max(version.saturating_add(1)));
    }

    pub fn with_gate<T>(&self, act: impl FnOnce(&mut Gate) -> T) -> T {
        act(&mut self.writing.lock().gate)
    }

    /// Deletes a table that no catalog entry points to any more.
    pub fn delete(&self, store: &Store) -> Result<()> {
        self.retire_version(i64::MAX);
        self.keyspace.purge(store)
    }
}
