//! The ordered key-value tree. It has no log of its own: ours redoes whatever it had not flushed.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lsm_tree::config::PinningPolicy;
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, Guard, SeqNo, SequenceNumberCounter};
use parking_lot::Mutex;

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
    /// How many snapshots read at each number. Held while a commit is applied, so that a
    /// snapshot has all of it or none.
    snapshots: Mutex<BTreeMap<SeqNo, usize>>,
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

    pub fn snapshot(self: &Arc<Kv>) -> Snapshot {
        let mut snapshots = self.snapshots.lock();
        let seqno = self.seqnos.get();
        *snapshots.entry(seqno).or_default() += 1;
        Snapshot { kv: self.clone(), seqno }
    }

    /// Nothing before this number can be read any more.
    fn watermark(&self) -> SeqNo {
        self.snapshots.lock().keys().next().copied().unwrap_or_else(|| self.seqnos.get())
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

    fn range_at(
        &self,
        seqno: SeqNo,
        keys: Range<&[u8]>,
        backwards: bool,
        visit: &mut VisitEntry,
    ) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut entries = self.tree.range(keys, seqno, None);
        while let Some(entry) = if backwards { entries.next_back() } else { entries.next() } {
            let (key, value) = describe(&self.dir, entry.into_inner())?;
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
        self.range_at(SeqNo::MAX, keys, backwards, visit)
    }
}

pub struct Snapshot {
    kv: Arc<Kv>,
    seqno: SeqNo,
}

impl KvRead for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.kv.get_at(self.seqno, key)
    }

    fn range(&self, keys: Range<&[u8]>, backwards: bool, visit: &mut VisitEntry) -> Result<()> {
        self.kv.range_at(self.seqno, keys, backwards, visit)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let mut snapshots = self.kv.snapshots.lock();
        let readers = snapshots.remove(&self.seqno).unwrap_or(1) - 1;
        snapshots.extend((readers > 0).then_some((self.seqno, readers)));
    }
}
