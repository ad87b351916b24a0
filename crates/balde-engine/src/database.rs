//! The database: opening a folder, and making, finding and dropping its collections.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use balde_query::{Batches, Code, Context, MemoryPool, Options, Result, Source, ensure, error, fail};
use balde_store::disk::{Disk, OsDisk};
use balde_store::{
    Clock, Folder, Generation, Limits, LocalBlobs, LocalShardStore, ShardStore, Store, SystemClock,
};
use balde_value::{Document, Str, Value, doc};
use hashbrown::HashSet;
use parking_lot::RwLock;
use uuid::Uuid;

use crate::catalog::{Catalog, Entry, KvCatalog};
use crate::measurements::Measurements;
use crate::ordinary::{Keyspace, Table, TableSource};
use crate::retry::Retries;
use crate::scan::SeriesSource;
use crate::{Namespace, Stored, TimeSeries, indexes};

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
}

/// A collection as it was when it was looked up.
pub struct Collection {
    pub name: Namespace,
    pub entry: Entry,
    pub(crate) storage: Storage,
}

impl Collection {
    /// `generation` is needed by a time series only.
    fn new(name: Namespace, entry: Entry, generation: impl FnOnce() -> Arc<Generation>) -> Collection {
        let storage = match &entry.time_series {
            Some(options) => {
                Storage::Series(Measurements { generation: generation(), fields: options.fields.clone() })
            }
            None => Storage::Table(Arc::new(Table::new(entry.generation))),
        };
        Collection { name, entry, storage }
    }

    /// What `listCollections` shows.
    pub fn describe(&self, name_only: bool) -> Document {
        let time_series = self.entry.time_series.as_ref();
        let kind = if time_series.is_some() { "timeseries" } else { "collection" };
        let mut description = doc! {"name": self.name.collection.clone(), "type": kind};
        if !name_only {
            description.push("options", doc! {"timeseries": time_series.map(TimeSeries::to_document)});
            description
                .push("info", doc! {"readOnly": false, "uuid": Value::uuid(self.entry.uuid.into_bytes())});
            description
                .push("idIndex", self.entry.indexes.first().filter(|_| time_series.is_none()).cloned());
        }
        description
    }
}

pub struct Database {
    pub(crate) store: Store,
    pub(crate) retries: Retries,
    catalog: Box<dyn Catalog>,
    /// The catalog, by database and then collection. No database in it is empty.
    collections: RwLock<BTreeMap<Str, BTreeMap<Str, Arc<Collection>>>>,
    query_memory: Arc<MemoryPool>,
    clock: Arc<dyn Clock>,
    /// Last, so that the lock outlives everything that writes to the folder.
    _folder: Folder,
}

impl Database {
    /// Opens the folder, making it if need be, and recovers whatever was committed in it.
    pub fn open(path: &Path, config: Config) -> Result<Database> {
        let Config { limits, query_bytes, disk, clock } = config;
        let folder = Folder::lock(path).stored()?;
        let shard: Arc<dyn ShardStore> =
            Arc::new(LocalShardStore::open(disk.clone(), clock.clone(), path, limits).stored()?);
        let blobs = Arc::new(LocalBlobs::open(disk, path.join("segments")).stored()?);
        let catalog = KvCatalog::new(shard.clone());
        let entries = catalog.load()?;
        let generations_of = |is_series: bool| {
            let of_kind = entries.iter().filter(move |(_, entry)| entry.time_series.is_some() == is_series);
            of_kind.map(|(_, entry)| entry.generation)
        };
        let (live, tables): (Vec<Uuid>, HashSet<Uuid>) =
            (generations_of(true).collect(), generations_of(false).collect());
        let (store, generations) = Store::open(shard.clone(), blobs, limits, &live).stored()?;
        for orphan in
            Keyspace::all(shard.latest())?.into_iter().filter(|keyspace| !tables.contains(&keyspace.0))
        {
            orphan.purge(&store)?;
        }
        let database = Database {
            store,
            retries: Retries::new(shard, clock.clone()),
            catalog: Box::new(catalog),
            collections: RwLock::default(),
            query_memory: MemoryPool::new(query_bytes, folder.path().into()),
            clock,
            _folder: folder,
        };
        let mut generations = generations.into_iter();
        for (name, entry) in entries {
            let next = || generations.next().expect("each time series has a generation");
            database.publish(&name.clone(), Some(Arc::new(Collection::new(name, entry, next))));
        }
        Ok(database)
    }

    /// Refuses further writes and flushes everything. Without it nothing is lost, but the next
    /// start has more log to read.
    pub fn close(&self) -> Result<()> {
        self.store.close().stored()
    }

    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    /// A context for one query.
    pub fn context(&self) -> Context {
        Context::new(self.query_memory.clone(), self.now_ms())
    }

    /// Returns once every write so far is durable.
    pub fn sync(&self) -> Result<()> {
        self.store.shard().sync(self.store.shard().last_lsn()).stored()
    }

    /// Forgets the retry records that are too old to be needed. Call it every minute or so.
    pub fn expire_retry_records(&self) -> Result<()> {
        self.retries.expire()
    }

    pub fn collection(&self, name: &Namespace) -> Option<Arc<Collection>> {
        self.collections.read().get(&name.database)?.get(&name.collection).cloned()
    }

    pub fn existing(&self, name: &Namespace) -> Result<Arc<Collection>> {
        self.collection(name)
            .ok_or_else(|| error!(Code::NAMESPACE_NOT_FOUND, "the collection {name} does not exist"))
    }

    /// The collection, which is made as an ordinary one if it does not exist.
    pub(crate) fn existing_or_new(&self, name: &Namespace) -> Result<Arc<Collection>> {
        loop {
            if let Some(collection) = self.collection(name) {
                return Ok(collection);
            }
            self.try_create(name, None)?;
        }
    }

    pub fn size_bytes(&self, collection: &Collection) -> Result<u64> {
        match &collection.storage {
            Storage::Series(series) => Ok(series.generation.size_bytes()),
            Storage::Table(table) => Ok(table.counts(self.store.shard().latest())?.bytes),
        }
    }

    pub fn database_names(&self) -> Vec<Str> {
        self.collections.read().keys().cloned().collect()
    }

    pub fn collections_of(&self, database: &str) -> Vec<Arc<Collection>> {
        self.collections
            .read()
            .get(database)
            .map_or_else(Vec::new, |collections| collections.values().cloned().collect())
    }

    /// A snapshot of the collection. One that does not exist is empty.
    pub fn source(&self, name: &Namespace) -> Arc<dyn Source> {
        match self.collection(name).as_ref().map(|collection| &collection.storage) {
            Some(Storage::Series(series)) => Arc::new(SeriesSource {
                snapshot: series.generation.snapshot(),
                fields: series.fields.clone(),
            }),
            Some(Storage::Table(table)) => {
                Arc::new(TableSource { keyspace: table.keyspace, snapshot: self.store.shard().snapshot() })
            }
            None => Arc::new(Batches::default()),
        }
    }

    fn publish(&self, name: &Namespace, collection: Option<Arc<Collection>>) {
        let mut databases = self.collections.write();
        let collections = databases.entry(name.database.clone()).or_default();
        match collection {
            Some(collection) => collections.insert(name.collection.clone(), collection),
            None => collections.remove(&name.collection),
        };
        if collections.is_empty() {
            databases.remove(&name.database);
        }
    }

    /// Puts `new` in place of `old`. Returns false if somebody else changed it first.
    fn replace(&self, name: &Namespace, old: Option<&Collection>, new: Option<Collection>) -> Result<bool> {
        let new = new.map(Arc::new);
        let entries = (old.map(|old| &old.entry), new.as_ref().map(|new| &new.entry));
        self.catalog.compare_and_set(name, entries.0, entries.1, &mut || self.publish(name, new.clone()))
    }

    /// Makes a collection from the options of the `create` command. Making it again with the
    /// same options does nothing.
    pub fn create(&self, name: &Namespace, options: &Document) -> Result<()> {
        let mut options = Options::new("create", options);
        let time_series = options.document("timeseries")?;
        options.refuse(&[
            "expireAfterSeconds",
            "capped",
            "size",
            "max",
            "viewOn",
            "pipeline",
            "validator",
        ])?;
        options.refuse(&[
            "validationLevel",
            "validationAction",
            "collation",
            "clusteredIndex",
            "storageEngine",
        ])?;
        options.refuse(&[
            "indexOptionDefaults",
            "changeStreamPreAndPostImages",
            "encryptedFields",
            "idIndex",
        ])?;
        options.finish()?;
        let time_series = time_series.as_ref().map(TimeSeries::parse).transpose()?;
        loop {
            if let Some(existing) = self.collection(name) {
                let is_same = existing.entry.time_series == time_series;
                ensure!(is_same, Code::NAMESPACE_EXISTS, "the collection {name} exists with other options");
                // Whoever made it may not have synced yet.
                return self.sync();
            }
            if self.try_create(name, time_series.clone())? {
                return Ok(());
            }
        }
    }

    /// Returns false if the name is taken.
    fn try_create(&self, name: &Namespace, time_series: Option<TimeSeries>) -> Result<bool> {
        name.check_creatable()?;
        self.check_case(&name.database)?;
        let (generation, indexes) = (Uuid::new_v4(), indexes::automatic(time_series.as_ref()));
        let entry = Entry { uuid: Uuid::new_v4(), version: 0, generation, time_series, indexes };
        self.replace(
            name,
            None,
            Some(Collection::new(name.clone(), entry, || self.store.new_generation(generation))),
        )
    }

    fn check_case(&self, database: &str) -> Result<()> {
        let databases = self.collections.read();
        if !databases.contains_key(database)
            && let Some(other) = databases.keys().find(|other| other.eq_ignore_ascii_case(database))
        {
            fail!(
                Code::DATABASE_DIFFERS_IN_CASE,
                "the database {database} differs only in case from {other}, which exists"
            );
        }
        Ok(())
    }

    /// Returns the collection that was dropped, if there was one.
    pub fn drop_collection(&self, name: &Namespace) -> Result<Option<Arc<Collection>>> {
        while let Some(collection) = self.collection(name) {
            if self.replace(name, Some(&collection), None)? {
                match &collection.storage {
                    Storage::Series(series) => self.store.drop_generation(&series.generation).stored()?,
                    Storage::Table(table) => table.delete(&self.store)?,
                }
                return Ok(Some(collection));
            }
        }
        self.sync().map(|()| None)
    }

    /// Records the indexes of `createIndexes`, and returns how many there were before and after.
    pub fn create_indexes(&self, name: &Namespace, specifications: &[Value]) -> Result<(usize, usize)> {
        loop {
            let collection = self.existing_or_new(name)?;
            let old = &collection.entry;
            let indexes = indexes::with_added(&old.indexes, specifications, Arc::new(self.context()))?;
            let counts = (old.indexes.len(), indexes.len());
            let entry = Entry { indexes, version: old.version + 1, ..old.clone() };
            let changed = Collection { name: name.clone(), entry, storage: collection.storage.clone() };
            if counts.0 == counts.1 || self.replace(name, Some(&collection), Some(changed))? {
                return self.sync().map(|()| counts);
            }
        }
    }

    /// Writes the collection's fresh rows to a segment.
    pub fn flush(&self, name: &Namespace) -> Result<()> {
        match &self.existing(name)?.storage {
            Storage::Series(series) => self.store.flush(&series.generation).stored(),
            Storage::Table(_) => Ok(()),
        }
    }

    /// Puts the collection in its smallest form, and returns how many bytes that saved.
    pub fn compact(&self, name: &Namespace) -> Result<u64> {
        let collection = self.existing(name)?;
        let before = self.size_bytes(&collection)?;
        if let Storage::Series(series) = &collection.storage {
            self.store.compact(&series.generation).stored()?;
        }
        Ok(before.saturating_sub(self.size_bytes(&collection)?))
    }
}
