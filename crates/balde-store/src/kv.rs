//! The ordered key-value tree. It has no log of its own: ours redoes whatever it had not flushed.

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use lsm_tree::config::PinningPolicy;
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, Guard, SeqNo, SequenceNumberCounter, Slice, Tree};
use parking_lot::{Mutex, RwLock};

use crate::Change;
use crate::error::{AtFile, Error, Result};

/// The tree holds no longer key.
pub const MAX_KEY_BYTES: usize = u16::MAX as usize;

/// Called with a key and its value.
pub type VisitEntry<'a> = dyn FnMut(&[u8], &[u8]) -> ControlFlow<()> + 'a;

/// The key-value store as it is now, or as it was at some commit.
pub trait KvRead: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits the entries in `keys` in order, or `backwards`, until told to stop.
    fn range(&self, keys: Range<&[u8]>, backwards: bool, visit: &mut VisitEntry) -> Result<()>;
}

impl dyn KvRead + '_ {
    /// Visits the entries whose keys start with `prefix`, in order.
    pub fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        self.range(prefix..&after_prefix(prefix), false, &mut |key, value| {
            result = visit(key, value);
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result
    }
}

/// The least key above all that start with `prefix`, which must not be all `0xFF`.
pub fn after_prefix(prefix: &[u8]) -> Vec<u8> {
    let mut key = prefix.to_vec();
    while key.pop_if(|last| *last == 0xFF).is_some() {}
    key.last_mut().into_iter().for_each(|last| *last += 1);
    key
}

pub struct Kv {
    tree: AnyTree,
    dir: PathBuf,
    /// Numbers both our commits and the tree's own versions, as its snapshots require.
    seqnos: SequenceNumberCounter,
    /// The snapshots that read through the tree's history, some of which have ended. Held while a
    /// commit is applied, so that a snapshot has all of it or none.
    snapshots: Mutex<Vec<Weak<Snapshot>>>,
}

fn describe<T>(dir: &Path, result: lsm_tree::Result<T>) -> Result<T> {
    result.or_else(|error| match error {
        lsm_tree::Error::Io(error) => Err(error).at(dir),
        other => Err(Error::corrupt(dir, 0, other)),
    })
}

impl Kv {
    pub fn open(dir: PathBuf, cache_bytes: usize) -> Result<Kv> {
        let seqnos = SequenceNumberCounter::default();
        // A whole table's filter or index can be too large for the cache, and be read for each key.
        let config = Config::new(&dir, seqnos.clone(), SequenceNumberCounter::default())
            .filter_block_partitioning_policy(PinningPolicy::new([false, true]))
            .index_block_partitioning_policy(PinningPolicy::new([false, true]))
            .use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes as u64)));
        let tree = describe(&dir, config.open())?;
        seqnos.fetch_max(tree.get_highest_seqno().unwrap_or(0) + 1);
        Ok(Kv { tree, dir, seqnos, snapshots: Mutex::default() })
    }

    pub fn apply(&self, changes: &[Change]) {
        let _snapshots = self.snapshots.lock();
        for change in changes {
            let seqno = self.seqnos.next();
            match change {
                Change::Put(key, value) => self.tree.insert(&key[..], &value[..], seqno),
                Change::Delete(key) => self.tree.remove(&key[..], seqno),
            };
        }
    }

    pub fn snapshot(self: &Arc<Kv>) -> Arc<Snapshot> {
        let mut snapshots = self.snapshots.lock();
        if snapshots.len() == snapshots.capacity() {
            snapshots.retain(|snapshot| snapshot.strong_count() > 0);
        }
        let snapshot =
            Arc::new(Snapshot { kv: self.clone(), seqno: self.seqnos.get(), own: RwLock::default() });
        snapshots.push(Arc::downgrade(&snapshot));
        snapshot
    }

    /// Returns a number before which the tree may forget everything.
    ///
    /// The tree keeps all of its versions since that number, each with a memtable, so one idle
    /// cursor would hold every later write in memory. Each snapshot takes just its own version along.
    fn watermark(&self) -> SeqNo {
        let mut snapshots = self.snapshots.lock();
        for snapshot in snapshots.drain(..).filter_map(|snapshot| snapshot.upgrade()) {
            let seqno = snapshot.seqno;
            let version = self.tree.get_version_history_lock().get_version_for_snapshot(seqno);
            *snapshot.own.write() = Some(Box::new(move |keys| {
                let entries = Tree::create_internal_range(version.clone(), &keys, seqno, None);
                Box::new(entries.map(|entry| entry.map(|entry| (entry.key.user_key, entry.value))))
            }));
        }
        self.seqnos.get()
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.tree.active_memtable().size() as usize
    }

    /// Sets the changes so far aside for [`Kv::flush_sealed`].
    pub fn seal(&self) {
        self.tree.rotate_memtable();
    }

    /// Writes the sealed changes, durably and all at once, and merges tables if that is due.
    pub fn flush_sealed(&self) -> Result<()> {
        describe(&self.dir, self.tree.flush(&self.tree.get_flush_lock(), self.watermark()))?;
        let strategy = Arc::new(lsm_tree::compaction::Leveled::default());
        describe(&self.dir, self.tree.compact(strategy, self.watermark()))
    }

    /// Merges all tables into one run, which drops what was deleted or overwritten.
    pub fn compact(&self) -> Result<()> {
        const TABLE_BYTES: u64 = 64 << 20;
        describe(&self.dir, self.tree.major_compact(TABLE_BYTES, self.watermark()))
    }

    fn get_at(&self, seqno: SeqNo, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(describe(&self.dir, self.tree.get(key, seqno))?.map(|value| value.to_vec()))
    }

    fn entries_at(&self, seqno: SeqNo, keys: Range<&[u8]>) -> Entries {
        Box::new(self.tree.range(keys, seqno, None).map(Guard::into_inner))
    }

    fn visit(&self, mut entries: Entries, backwards: bool, visit: &mut VisitEntry) -> Result<()> {
        while let Some(entry) = if backwards { entries.next_back() } else { entries.next() } {
            let (key, value) = describe(&self.dir, entry)?;
            if visit(&key, &value).is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl KvRead for Kv {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.get_at(SeqNo::MAX, key)
    }

    fn range(&self, keys: Range<&[u8]>, backwards: bool, visit: &mut VisitEntry) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        self.visit(self.entries_at(SeqNo::MAX, keys), backwards, visit)
    }
}

type Entries = Box<dyn DoubleEndedIterator<Item = lsm_tree::Result<(Slice, Slice)>>>;

/// Reads one version of the tree, whose own type is private.
type Version = Box<dyn Fn(Range<&[u8]>) -> Entries + Send + Sync>;

pub struct Snapshot {
    kv: Arc<Kv>,
    seqno: SeqNo,
    /// Set before the tree may forget `seqno`. Held while the tree is asked for it.
    own: RwLock<Option<Version>>,
}

impl KvRead for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let own = self.own.read();
        let Some(version) = &*own else { return self.kv.get_at(self.seqno, key) };
        let entry = version(key..&[key, &[0]].concat()).next().transpose();
        Ok(describe(&self.kv.dir, entry)?.map(|(_, value)| value.to_vec()))
    }

    fn range(&self, keys: Range<&[u8]>, backwards: bool, visit: &mut VisitEntry) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let entries = match &*self.own.read() {
            Some(version) => version(keys),
            None => self.kv.entries_at(self.seqno, keys),
        };
        self.kv.visit(entries, backwards, visit)
    }
}
