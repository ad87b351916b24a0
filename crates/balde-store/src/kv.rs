//! The ordered key-value tree. It has no log of its own: ours redoes whatever it had not flushed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lsm_tree::{AbstractTree, AnyTree, Cache, Config, Guard, SeqNo, SequenceNumberCounter};

use crate::error::{AtFile, Error, Result};
use crate::{Change, Lsn};

/// Reads always want the latest value, so the tree need keep no older one.
const LATEST: SeqNo = SeqNo::MAX;

/// Called with a key and its value.
pub type VisitEntry<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;

pub struct Kv {
    tree: AnyTree,
    dir: PathBuf,
}

fn describe<T>(dir: &Path, result: lsm_tree::Result<T>) -> Result<T> {
    result.or_else(|error| match error {
        lsm_tree::Error::Io(error) => Err(error).at(dir),
        other => Err(Error::corrupt(dir, 0, other)),
    })
}

impl Kv {
    pub fn open(dir: PathBuf, cache_bytes: usize) -> Result<Kv> {
        let config = Config::new(&dir, SequenceNumberCounter::default(), SequenceNumberCounter::default());
        let tree = config.use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes as u64))).open();
        Ok(Kv { tree: describe(&dir, tree)?, dir })
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(describe(&self.dir, self.tree.get(key, LATEST))?.map(|value| value.to_vec()))
    }

    pub fn scan(&self, prefix: &[u8], visit: &mut VisitEntry) -> Result<()> {
        self.tree.prefix(prefix, LATEST, None).try_for_each(|entry| {
            let (key, value) = describe(&self.dir, entry.into_inner())?;
            visit(&key, &value)
        })
    }

    pub fn apply(&self, lsn: Lsn, changes: &[Change]) {
        for change in changes {
            match change {
                Change::Put(key, value) => self.tree.insert(&key[..], &value[..], lsn),
                Change::Delete(key) => self.tree.remove(&key[..], lsn),
            };
        }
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
        describe(&self.dir, self.tree.flush(&self.tree.get_flush_lock(), LATEST))?;
        describe(&self.dir, self.tree.compact(Arc::new(lsm_tree::compaction::Leveled::default()), LATEST))
    }
}
