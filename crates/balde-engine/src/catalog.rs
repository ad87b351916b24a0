//! The catalog: which collections exist, and which generation holds each one's data.

use std::sync::Arc;

use balde_query::{Code, Options, Result, error};
use balde_store::{Change, Record, ShardStore};
use balde_value::{Document, Value, doc};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{Namespace, Stored, TimeSeries};

#[derive(Clone, Debug)]
pub struct Entry {
    /// Stays the same for the collection's whole life.
    pub uuid: Uuid,
    /// Grows with each change to the entry.
    pub version: i64,
    pub generation: Uuid,
    /// Absent for an ordinary collection.
    pub time_series: Option<TimeSeries>,
    /// As `listIndexes` shows them.
    pub indexes: Vec<Document>,
}

/// Changes are made one entry at a time, so a store that only has compare-and-set can serve.
pub trait Catalog: Send + Sync {
    fn load(&self) -> Result<Vec<(Namespace, Entry)>>;

    /// Durably replaces the entry, unless it is no longer `expected`. On success it calls
    /// `on_change`, and calls for one name come in the order of their changes.
    fn compare_and_set(
        &self,
        name: &Namespace,
        expected: Option<&Entry>,
        new: Option<&Entry>,
        on_change: &mut dyn FnMut(),
    ) -> Result<bool>;
}

/// Followed by the database, a NUL and the collection.
const KEY_PREFIX: &[u8] = b"c";

pub struct KvCatalog {
    shard: Arc<dyn ShardStore>,
    changing: Mutex<()>,
}

impl KvCatalog {
    pub fn new(shard: Arc<dyn ShardStore>) -> KvCatalog {
        KvCatalog { shard, changing: Mutex::new(()) }
    }
}

impl Entry {
    fn to_bytes(&self) -> Vec<u8> {
        let entry = doc! {
            "uuid": Value::uuid(self.uuid.into_bytes()),
            "version": self.version,
            "generation": Value::uuid(self.generation.into_bytes()),
            "timeseries": self.time_series.as_ref().map(TimeSeries::to_document),
            "indexes": Value::from_iter(self.indexes.iter().cloned()),
        };
        entry.to_bytes()
    }

    fn parse(bytes: &[u8]) -> Result<Entry> {
        let mut fields = Options::new("a catalog entry", &Document::from_bytes(bytes)?);
        let entry = Entry {
            uuid: fields.required("uuid", Options::uuid).map(Uuid::from_bytes)?,
            version: fields.required("version", Options::integer)?,
            generation: fields.required("generation", Options::uuid).map(Uuid::from_bytes)?,
            time_series: fields.document("timeseries")?.as_ref().map(TimeSeries::parse).transpose()?,
            indexes: fields.required("indexes", Options::documents)?,
        };
        fields.finish().map(|()| entry)
    }
}

impl Catalog for KvCatalog {
    fn load(&self) -> Result<Vec<(Namespace, Entry)>> {
        let mut entries = Vec::new();
        let visit = |key: &[u8], value: &[u8]| {
            let name = String::from_utf8_lossy(&key[KEY_PREFIX.len()..]);
            let (database, collection) = name.split_once('\0').unwrap_or_default();
            let entry =
                Namespace::new(database, collection).and_then(|name| Ok((name, Entry::parse(value)?)));
            entries.push(entry.map_err(|e| {
                error!(Code::DATA_CORRUPTION, "the catalog entry {name:?} cannot be read: {}", e.message)
            }));
            Ok(())
        };
        self.shard.latest().scan(KEY_PREFIX, visit).stored()?;
        entries.into_iter().collect()
    }

    fn compare_and_set(
        &self,
        name: &Namespace,
        expected: Option<&Entry>,
        new: Option<&Entry>,
        on_change: &mut dyn FnMut(),
    ) -> Result<bool> {
        let key = [KEY_PREFIX, name.database.as_bytes(), b"\0", name.collection.as_bytes()].concat();
        let changing = self.changing.lock();
        let current =
            self.shard.latest().get(&key).stored()?.map(|bytes| Entry::parse(&bytes)).transpose()?;
        let identity = |entry: &Entry| (entry.uuid, entry.version);
        if current.as_ref().map(identity) != expected.map(identity) {
            return Ok(false);
        }
        let change = match new {
            // An entry that could not be read back would keep the whole folder from opening.
            Some(entry) => Entry::parse(&entry.to_bytes()).map(|_| Change::Put(key, entry.to_bytes()))?,
            None => Change::Delete(key),
        };
        let lsn = self.shard.append(Record::new(vec![change])).stored()?;
        on_change();
        drop(changing);
        self.shard.sync(lsn).stored().map(|()| true)
    }
}
