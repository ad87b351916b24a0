//! The database: opening a folder, and finding its collections.

mod backup;
mod check;
mod collections;
mod expiry;
mod indexing;
mod rebuild;
mod statistics;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use balde_query::{Code, Context, MemoryPool, Parser, Result, error};
use balde_store::disk::{Disk, OsDisk};
use balde_store::{
    Clock, Folder, Generation, Limits, LocalBlobs, LocalShardStore, ShardStore, Store, SystemClock,
};
use balde_value::{Document, Str, Value, doc};
use hashbrown::{HashMap, HashSet};
use parking_lot::{Condvar, Mutex, RwLock};
use uuid::Uuid;

pub use self::check::{Fault, Loss};
pub use self::indexing::IndexCounts;
pub use self::statistics::Statistics;
use crate::catalog::{Catalog, Entry, IndexEntry, IndexState, KvCatalog, Swap};
use crate::changes::Note;
use crate::definition::Kind;
use crate::measurements::Measurements;
use crate::ordinary::{Keyspace, Schema, Table};
use crate::rollup::Rollup;
use crate::write::Retries;
use crate::{Namespace, Stored};

#[derive(Clone)]
pub struct Config {
    pub limits: Limits,
    /// What the sorts and groups of all queries may hold before they spill to disk.
    pub query_bytes: usize,
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
}

impl Config {
    /// Divides `bytes` of memory among the head, compaction, the cache and queries.
    pub fn for_memory(bytes: usize) -> Config {
        Config {
            limits: Limits::for_memory(bytes),
            query_bytes: bytes / 6,
            disk: Arc::new(OsDisk),
            clock: Arc::new(SystemClock),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Storage {
    Series(Measurements),
    Table(Arc<Table>),
    View,
    Rollup(Arc<Rollup>),
}

/// A collection as it was when it was looked up.
pub struct Collection {
    pub name: Namespace,
    pub entry: Entry,
    pub(crate) storage: Storage,
    /// Compiled when it is first needed.
    schema: OnceLock<Arc<Schema>>,
}

impl Collection {
    /// `generation` is needed only by a time series or a rollup.
    fn new(name: Namespace, entry: Entry, generation: impl FnOnce() -> Arc<Generation>) -> Arc<Collection> {
        let storage = match &entry.definition.kind {
            Kind::TimeSeries(options) => {
                Storage::Series(Measurements::new(generation(), options.fields.clone()))
            }
            Kind::Ordinary | Kind::Capped(_) => Storage::Table(Arc::new(Table::new(entry.generation))),
            Kind::View(view) if view.is_rollup => {
                Storage::Rollup(Rollup::new(&name, &entry, generation()).into())
            }
            Kind::View(_) => Storage::View,
        };
        Arc::new(Collection { name, entry, storage, schema: OnceLock::new() })
    }

    /// The same data under the next version of its entry.
    fn changed(&self, name: &Namespace, entry: Entry) -> Arc<Collection> {
        let entry = Entry { version: self.entry.version + 1, ..entry };
        Arc::new(Collection {
            name: name.clone(),
            entry,
            storage: self.storage.clone(),
            schema: OnceLock::new(),
        })
    }

    /// What `listCollections` shows.
    pub fn describe(&self, name_only: bool) -> Document {
        let kind = match self.storage {
            Storage::Series(_) => "timeseries",
            Storage::Table(_) => "collection",
            Storage::View | Storage::Rollup(_) => "view",
        };
        let mut description = doc! {"name": self.name.collection.clone(), "type": kind};
        if !name_only {
            let (entry, is_view) = (&self.entry, kind == "view");
            description.extend(doc! {
                "options": entry.definition.to_options(),
                "info": doc! {"readOnly": is_view, "uuid": (!is_view).then(|| Value::uuid(entry.uuid.into_bytes()))},
                "idIndex": entry.indexes.first().filter(|_| kind == "collection").map(|index| index.specification.clone()),
            });
        }
        description
    }

    /// How many operations have searched an index since the database was opened. A time series searches none.
    pub fn uses_of(&self, index: &IndexEntry) -> u64 {
        if let Storage::Table(table) = &self.storage { table.uses_of(index.id) } else { 0 }
    }

    pub fn check_not_view(&self) -> Result<()> {
        match self.storage {
            Storage::View | Storage::Rollup(_) => {
                Err(error!(Code::NOT_ON_VIEW, "{} is a view, not a collection", self.name))
            }
            _ => Ok(()),
        }
    }
}

pub struct Database {
    pub(crate) store: Store,
    pub(crate) retries: Retries,
    catalog: Box<dyn Catalog>,
    /// The catalog, by database and then collection. No database in it is empty.
    collections: RwLock<BTreeMap<Str, BTreeMap<Str, Arc<Collection>>>>,
    /// By the name of their source.
    rollups: RwLock<HashMap<Namespace, Vec<Arc<Rollup>>>>,
    /// The collections whose indexes somebody is building or removing.
    indexing: (Mutex<HashSet<Uuid>>, Condvar),
    query_memory: Arc<MemoryPool>,
    clock: Arc<dyn Clock>,
    latest: expiry::Latest,
    /// Last, so that the lock outlives everything that writes to the folder.
    folder: Folder,
}

/// Deleting keys takes room. Those that are left belong to no collection, and go at the next start.
fn unless_disk_is_full(error: balde_query::Error) -> Result<()> {
    if error.code == Code::OUT_OF_DISK_SPACE { Ok(()) } else { Err(error) }
}

/// Puts a collection, or none, in place of the one that is under a name, if any.
type Replacement<'a> = (&'a Namespace, Option<&'a Collection>, Option<Arc<Collection>>);

impl Database {
    /// Opens the folder, making it if need be, and recovers whatever was committed in it.
    pub fn open(path: &Path, config: Config) -> Result<Arc<Database>> {
        let Config { limits, query_bytes, disk, clock } = config;
        let folder = Folder::lock(path).stored()?;
        let shard: Arc<dyn ShardStore> =
            Arc::new(LocalShardStore::open(disk.clone(), clock.clone(), path, limits).stored()?);
        let blobs = Arc::new(LocalBlobs::open(disk, path.join("segments")).stored()?);
        let catalog = KvCatalog::new(shard.clone());
        let entries = catalog.load()?;
        let series = entries.iter().filter(|(_, entry)| entry.definition.has_generation());
        let live: Vec<Uuid> = series.map(|(_, entry)| entry.generation).collect();
        let (store, generations) = Store::open(shard.clone(), blobs, limits, &live).stored()?;
        let known: HashSet<Uuid> = entries.iter().map(|(_, entry)| entry.generation).collect();
        for orphan in
            Keyspace::all(shard.latest())?.into_iter().filter(|keyspace| !known.contains(&keyspace.0))
        {
            orphan.purge(&store).or_else(unless_disk_is_full)?;
        }
        Rollup::purge(&store, |id| !known.contains(&id))?;
        let database = Database {
            store,
            latest: expiry::Latest::load(shard.latest())?,
            retries: Retries::new(shard, clock.clone()),
            catalog: Box::new(catalog),
            collections: RwLock::default(),
            rollups: RwLock::default(),
            indexing: Default::default(),
            query_memory: MemoryPool::new(query_bytes, folder.path().into()),
            clock,
            folder,
        };
        let mut generations = generations.into_iter();
        for (name, entry) in entries {
            let next = || generations.next().expect("each time series has a generation");
            database.publish(&[(&name.clone(), None, Some(Collection::new(name, entry, next)))]);
        }
        database.undo_unfinished_work()?;
        Ok(Arc::new(database))
    }

    fn undo_unfinished_work(&self) -> Result<()> {
        for temporary in self.collections_where(|collection| collection.name.is_temporary()) {
            self.drop_collection(&temporary.name)?;
        }
        let unfinished = self.collections_where(|each| {
            each.entry.indexes.iter().any(|index| index.state != IndexState::Ready)
        });
        unfinished.iter().try_for_each(|collection| self.remove_unfinished_indexes(collection))
    }

    /// Refuses further writes and flushes everything. Without it nothing is lost, but the next
    /// start has more log to read.
    pub fn close(&self) -> Result<()> {
        let stored_time = self.store_expiry_time(0);
        self.store.close().stored().and(stored_time)
    }

    /// Fails if a sync or the last flush has, so that writes would too.
    pub fn check_writable(&self) -> Result<()> {
        self.store.check_writable().stored()
    }

    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    /// A context for one query.
    pub fn context(&self) -> Context {
        Context::new(self.query_memory.clone(), self.now_ms())
    }

    fn parser(&self) -> Parser {
        Parser::new(Arc::new(self.context()))
    }

    /// Returns once every write so far is durable.
    pub fn sync(&self) -> Result<()> {
        self.store.shard().sync(self.store.shard().last_lsn()).stored()
    }

    pub fn collection(&self, name: &Namespace) -> Option<Arc<Collection>> {
        self.collections.read().get(&name.database)?.get(&name.collection).cloned()
    }

    /// Like [`Database::collection`], but the name of a time series' buckets stands for it as well.
    pub fn collection_or_buckets(&self, name: &Namespace) -> Option<Arc<Collection>> {
        let Some(owner) = name.without_buckets_prefix() else { return self.collection(name) };
        self.collection(&owner).filter(|owner| matches!(owner.storage, Storage::Series(_)))
    }

    pub fn existing(&self, name: &Namespace) -> Result<Arc<Collection>> {
        self.collection(name)
            .ok_or_else(|| error!(Code::NAMESPACE_NOT_FOUND, "the collection {name} does not exist"))
    }

    pub fn collection_count(&self) -> usize {
        self.collections.read().values().map(BTreeMap::len).sum()
    }

    /// What each part that has a share of memory holds now, in bytes.
    pub fn memory_use(&self) -> [(&'static str, usize); 4] {
        let [head, cache] = self.store.memory_use();
        let (changes, queries) = (self.store.shard().unflushed_bytes(), self.query_memory.used_bytes());
        [("head", head), ("cache", cache), ("changes", changes), ("queries", queries)]
    }

    pub fn database_names(&self) -> Vec<Str> {
        self.collections.read().keys().cloned().collect()
    }

    /// Without those that `$out` is still filling.
    pub fn collections_of(&self, database: &str) -> Vec<Arc<Collection>> {
        let all = self.collections.read();
        all.get(database)
            .into_iter()
            .flat_map(BTreeMap::values)
            .filter(|each| !each.name.is_temporary())
            .cloned()
            .collect()
    }

    fn collections_where(&self, test: impl Fn(&Collection) -> bool) -> Vec<Arc<Collection>> {
        self.collections
            .read()
            .values()
            .flat_map(BTreeMap::values)
            .filter(|each| test(each))
            .cloned()
            .collect()
    }

    pub(crate) fn schema<'a>(&self, collection: &'a Collection) -> Result<&'a Arc<Schema>> {
        if let Some(schema) = collection.schema.get() {
            return Ok(schema);
        }
        let compiled = Arc::new(Schema::compile(&collection.name, &collection.entry, self.parser())?);
        Ok(collection.schema.get_or_init(|| compiled))
    }

    pub(crate) fn rollups_of(&self, source: &Namespace) -> Vec<Arc<Rollup>> {
        self.rollups.read().get(source).cloned().unwrap_or_default()
    }

    pub(crate) fn rollups(&self) -> Vec<Arc<Rollup>> {
        self.rollups.read().values().flatten().cloned().collect()
    }

    fn publish(&self, replacements: &[Replacement]) {
        let mut databases = self.collections.write();
        for (name, old, new) in replacements {
            match (old.map(|old| &old.storage), new.as_ref().map(|new| &new.storage)) {
                (None, Some(Storage::Rollup(new))) => {
                    self.rollups.write().entry(new.source.clone()).or_default().push(new.clone())
                }
                (Some(Storage::Rollup(old)), None) => self.rollups.write().retain(|_, all| {
                    all.retain(|own| !Arc::ptr_eq(own, old));
                    !all.is_empty()
                }),
                _ => {}
            }
            let collections = databases.entry(name.database.clone()).or_default();
            match new {
                Some(collection) => collections.insert(name.collection.clone(), collection.clone()),
                None => collections.remove(&name.collection),
            };
            if collections.is_empty() {
                databases.remove(&name.database);
            }
        }
    }

    /// Makes all of the replacements, or returns false if somebody else changed one of the names
    /// first. Afterwards no write is under way by an old entry, and what is no longer under any
    /// name has been deleted.
    fn replace(&self, replacements: &[Replacement], mut note: Note) -> Result<bool> {
        let is_kept = |old: &Collection| {
            replacements
                .iter()
                .flat_map(|(_, _, new)| new)
                .any(|new| new.entry.generation == old.entry.generation)
        };
        for old in replacements.iter().filter_map(|(_, old, _)| *old).filter(|old| !is_kept(old)) {
            self.seal_rollups(old)?;
        }
        let swaps = replacements.iter().map(|(name, old, new)| Swap {
            name,
            expected: old.map(|old| &old.entry),
            new: new.as_ref().map(|new| &new.entry),
        });
        if !self
            .catalog
            .compare_and_set(&swaps.collect::<Vec<_>>(), note.take(), &mut || self.publish(replacements))?
        {
            return Ok(false);
        }
        for old in replacements.iter().filter_map(|(_, old, _)| *old) {
            match (&old.storage, is_kept(old)) {
                (Storage::Table(table), true) => table.retire_version(old.entry.version),
                (Storage::Table(table), false) => table.delete(&self.store).or_else(unless_disk_is_full)?,
                (Storage::Series(series), false) => {
                    self.store.drop_generation(&series.generation).stored()?
                }
                (Storage::Rollup(rollup), false) => {
                    self.store.drop_generation(&rollup.states.generation).stored()?;
                    Rollup::purge(&self.store, |id| id == old.entry.generation)?
                }
                _ => {}
            }
        }
        Ok(true)
    }

    /// Changes the entry of whichever collection `find` gives, again if somebody else gets in between.
    fn alter(
        &self,
        find: impl Fn() -> Result<Arc<Collection>>,
        mut change: impl FnMut(&mut Entry) -> Result<()>,
    ) -> Result<Arc<Collection>> {
        loop {
            let old = find()?;
            let mut entry = old.entry.clone();
            change(&mut entry)?;
            self.carry_over_cutoffs(&old.entry, &mut entry);
            let new = old.changed(&old.name, entry);
            self.check(&new)?;
            if self.replace(&[(&old.name, Some(&old), Some(new.clone()))], Note::default())? {
                return Ok(new);
            }
        }
    }
}
