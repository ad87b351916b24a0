//! The catalog: which collections exist, and which generation holds each one's data.

use std::sync::Arc;

use balde_query::{Code, Options, Result, error};
use balde_store::{Change, Record, ShardStore};
use balde_value::{Document, Value, doc};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{Definition, Namespace, Stored, index_spec};

#[derive(Clone, Debug)]
pub struct Entry {
    /// Stays the same for the collection's whole life.
    pub uuid: Uuid,
    /// Grows with each change to the entry.
    pub version: i64,
    pub generation: Uuid,
    pub definition: Definition,
    pub indexes: Vec<IndexEntry>,
    /// The number of the next index. No two of a generation ever have the same.
    pub next_index: u32,
    /// What earlier rules of expiry had expired, until it has been deleted.
    pub old_cutoffs: Vec<Document>,
}

#[derive(Clone, Debug)]
pub struct IndexEntry {
    pub id: u32,
    /// As `listIndexes` shows it.
    pub specification: Document,
    pub state: IndexState,
}

/// An index that a crash finds in any state but `Ready` is removed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IndexState {
    Ready,
    /// Writes keep it up, but queries cannot use it yet.
    Building,
    /// Its keys are being deleted.
    Removing,
}

/// Replaces the entry under `name`, which must still be `expected`.
pub struct Swap<'a> {
    pub name: &'a Namespace,
    pub expected: Option<&'a Entry>,
    pub new: Option<&'a Entry>,
}

/// Changes are compare-and-set, so a store that has only that can serve.
pub trait Catalog: Send + Sync {
    fn load(&self) -> Result<Vec<(Namespace, Entry)>>;

    /// Makes all of `swaps` or, if an entry is not as expected, none. On success it calls
    /// `on_change`, and those calls come in the order of their changes. A change is durable no
    /// later than any write that follows it.
    fn compare_and_set(
        &self,
        swaps: &[Swap],
        note: Option<Change>,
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

/// The same specification, in memory that it shares with recent equals. Where there are very many
/// collections, they have the same few indexes.
fn shared(specification: Document) -> Document {
    const REMEMBERED: usize = 16;
    static RECENT: Mutex<Vec<(Vec<u8>, Document)>> = Mutex::new(Vec::new());
    let (bytes, mut recent) = (specification.to_bytes(), RECENT.lock());
    if let Some((_, known)) = recent.iter().find(|(known, _)| *known == bytes) {
        return known.clone();
    }
    recent.truncate(REMEMBERED - 1);
    recent.insert(0, (bytes, specification.clone()));
    specification
}

impl Entry {
    /// A new, empty collection. Without `indexes` it gets its automatic one.
    pub(crate) fn new(definition: Definition, mut indexes: Vec<Document>) -> Entry {
        if indexes.is_empty() {
            indexes.extend(index_spec::automatic(&definition));
        }
        let (uuid, generation, room) = (Uuid::new_v4(), Uuid::new_v4(), Vec::with_capacity(indexes.len()));
        let mut entry = Entry {
            uuid,
            version: 0,
            generation,
            definition,
            indexes: room,
            next_index: 0,
            old_cutoffs: Vec::new(),
        };
        indexes.into_iter().for_each(|index| entry.add_index(index, IndexState::Ready));
        entry
    }

    /// The indexes that users can see.
    pub fn ready_indexes(&self) -> impl Iterator<Item = &IndexEntry> {
        self.indexes.iter().filter(|index| index.state == IndexState::Ready)
    }

    pub fn index_specifications(&self) -> Vec<Document> {
        self.ready_indexes().map(|index| index.specification.clone()).collect()
    }

    pub(crate) fn add_index(&mut self, specification: Document, state: IndexState) {
        self.indexes.push(IndexEntry { id: self.next_index, specification: shared(specification), state });
        self.next_index += 1;
    }

    fn to_bytes(&self) -> Vec<u8> {
        let index = |index: &IndexEntry| doc! {"id": i64::from(index.id), "state": index.state as i32, "spec": index.specification.clone()};
        let entry = doc! {
            "uuid": Value::uuid(self.uuid.into_bytes()),
            "version": self.version,
            "generation": Value::uuid(self.generation.into_bytes()),
            "options": self.definition.to_options(),
            "indexes": Value::from_iter(self.indexes.iter().map(index)),
            "nextIndex": i64::from(self.next_index),
            "oldCutoffs": (!self.old_cutoffs.is_empty()).then(|| Value::from_iter(self.old_cutoffs.clone())),
        };
        entry.to_bytes()
    }

    fn parse(bytes: &[u8]) -> Result<Entry> {
        let index = |index: &Document| {
            let mut fields = Options::new("an index", index);
            let state = match fields.required("state", Options::integer)? {
                0 => IndexState::Ready,
                1 => IndexState::Building,
                _ => IndexState::Removing,
            };
            let (id, specification) =
                (fields.required("id", Options::count)? as u32, fields.required("spec", Options::document)?);
            fields.finish().map(|()| IndexEntry { id, specification: shared(specification), state })
        };
        let mut fields = Options::new("a catalog entry", &Document::from_bytes(bytes)?);
        let entry = Entry {
            uuid: fields.required("uuid", Options::uuid).map(Uuid::from_bytes)?,
            version: fields.required("version", Options::integer)?,
            generation: fields.required("generation", Options::uuid).map(Uuid::from_bytes)?,
            definition: Definition::parse(&fields.required("options", Options::document)?)?,
            indexes: fields
                .required("indexes", Options::documents)?
                .iter()
                .map(index)
                .collect::<Result<_>>()?,
            next_index: fields.required("nextIndex", Options::count)? as u32,
            old_cutoffs: fields.documents("oldCutoffs")?.unwrap_or_default(),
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
        swaps: &[Swap],
        note: Option<Change>,
        on_change: &mut dyn FnMut(),
    ) -> Result<bool> {
        let (_changing, mut changes) = (self.changing.lock(), Vec::from_iter(note));
        for Swap { name, expected, new } in swaps {
            let key = [KEY_PREFIX, name.database.as_bytes(), b"\0", name.collection.as_bytes()].concat();
            let current =
                self.shard.latest().get(&key).stored()?.map(|bytes| Entry::parse(&bytes)).transpose()?;
            let identity = |entry: &Entry| (entry.uuid, entry.version);
            if current.as_ref().map(identity) != expected.map(identity) {
                return Ok(false);
            }
            changes.push(match new.map(Entry::to_bytes) {
                // An entry that could not be read back would keep the whole folder from opening.
                Some(bytes) => Entry::parse(&bytes).map(|_| Change::Put(key, bytes))?,
                None => Change::Delete(key),
            });
        }
        self.shard.append(Record::new(changes)).stored()?;
        on_change();
        Ok(true)
    }
}
