//! The key-value store's files, which lsm-tree writes, merges and reads.

use std::io::ErrorKind::{InvalidData, InvalidInput, NotFound, UnexpectedEof};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use balde_value::codec::Reader;
use lsm_tree::compaction::Leveled;
use lsm_tree::config::{PinningPolicy, RestartIntervalPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, SeqNo, SequenceNumberCounter, Slice};
use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_128;

use super::buffer::{Buffer, Item};
use crate::error::{AtFile, Error, Result};

pub struct Tree {
    tree: AnyTree,
    dir: PathBuf,
    /// Numbers the tree's versions.
    seqnos: SequenceNumberCounter,
}

type Entries = Box<dyn DoubleEndedIterator<Item = lsm_tree::Result<lsm_tree::InternalValue>>>;
type ReadRange = Box<dyn Fn(Range<&[u8]>) -> Entries + Send + Sync>;

/// One version of the tree. It holds on to its own files, so the tree need not keep every later
/// version for the sake of one idle cursor.
pub struct Tables {
    tree: Arc<Tree>,
    seqno: SeqNo,
    /// Reads the version, whose type is private.
    read: ReadRange,
    /// Whether the tree still knows `seqno`, and so can look up a key by its Bloom filters.
    is_known: RwLock<bool>,
}

impl Tree {
    pub fn open(dir: PathBuf, cache_bytes: usize) -> Result<Arc<Tree>> {
        check_list_of_tables(&dir)?;
        let seqnos = SequenceNumberCounter::default();
        // A whole table's filter or index can be too large for the cache, and be read for each key.
        let config = Config::new(&dir, seqnos.clone(), SequenceNumberCounter::default())
            .filter_block_partitioning_policy(PinningPolicy::all(true))
            .index_block_partitioning_policy(PinningPolicy::all(true))
            // A seek decodes its way from the last restart point, and does so twice for a range.
            .data_block_restart_interval_policy(RestartIntervalPolicy::all(4))
            .use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes as u64)));
        let tree = describe(&dir, config.open())?;
        seqnos.fetch_max(tree.get_highest_seqno().unwrap_or(0) + 1);
        Ok(Arc::new(Tree { tree, dir, seqnos }))
    }

    pub fn current(self: &Arc<Tree>) -> Arc<Tables> {
        let seqno = self.seqnos.get();
        let version = self.tree.get_version_history_lock().get_version_for_snapshot(seqno);
        let read: ReadRange = Box::new(move |keys| {
            Box::new(lsm_tree::Tree::create_internal_range(version.clone(), &keys, seqno, None))
        });
        Arc::new(Tables { tree: self.clone(), seqno, read, is_known: true.into() })
    }

    /// Adds the buffer's items durably, and all at once.
    pub fn add(&self, buffer: &Buffer) -> Result<()> {
        let written = self.tree.ingestion().and_then(|mut table| {
            buffer.for_each(|(key, value)| match value {
                Some(value) => table.write(key, value),
                None => table.write_tombstone(key),
            })?;
            table.finish()
        });
        describe(&self.dir, written)
    }

    /// Merges the tables that are due or, with `all`, every one, which drops what was deleted.
    /// Versions before the current one are forgotten.
    pub fn merge(&self, all: bool) -> Result<()> {
        const TABLE_BYTES: u64 = 64 << 20;
        let merged = match all {
            true => self.tree.major_compact(TABLE_BYTES, self.seqnos.get()),
            // A range is looked for in every run, so few are left unmerged.
            false => self.tree.compact(Arc::new(Leveled::default().with_l0_threshold(3)), self.seqnos.get()),
        };
        describe(&self.dir, merged)
    }
}

/// The library writes this checksum, but never looks at it, and a damaged list could lose or reorder tables.
fn check_list_of_tables(dir: &Path) -> Result<()> {
    let pointer = dir.join("current");
    if !pointer.exists() {
        return Ok(());
    }
    let bytes = std::fs::read(&pointer).at(&pointer)?;
    let mut reader = Reader(&bytes);
    let (version, checksum) = reader
        .u64()
        .and_then(|version| Ok((version, reader.array()?)))
        .map_err(|cause| Error::corrupt(&pointer, 0, cause))?;
    let list = dir.join(format!("v{version}"));
    let is_whole =
        list.exists() && xxh3_128(&std::fs::read(&list).at(&list)?) == u128::from_le_bytes(checksum);
    is_whole
        .then_some(())
        .ok_or_else(|| Error::corrupt(list, 0, format!("it is not what {} says", pointer.display())))
}

fn describe<T>(dir: &Path, result: lsm_tree::Result<T>) -> Result<T> {
    result.or_else(|error| match error {
        // A damaged length or name shows as one of these.
        lsm_tree::Error::Io(error)
            if !matches!(error.kind(), NotFound | UnexpectedEof | InvalidInput | InvalidData) =>
        {
            Err(error).at(dir)
        }
        other => Err(Error::corrupt(dir, 0, other)),
    })
}

impl Tables {
    /// Must be called before the tree may forget this version.
    pub fn retire(&self) {
        *self.is_known.write() = false;
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        let is_known = self.is_known.read();
        if *is_known {
            return describe(&self.tree.dir, self.tree.tree.get(key, self.seqno));
        }
        Ok(self.range(key..&[key, &[0]].concat(), false).next().transpose()?.and_then(|(_, value)| value))
    }

    pub fn range(&self, keys: Range<&[u8]>, backwards: bool) -> impl Iterator<Item = Result<Item>> + use<'_> {
        let mut entries = (self.read)(keys);
        std::iter::from_fn(move || if backwards { entries.next_back() } else { entries.next() })
            .map(|entry| describe(&self.tree.dir, entry.map(|entry| (entry.key.user_key, Some(entry.value)))))
    }
}
