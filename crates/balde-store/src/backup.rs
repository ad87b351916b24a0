//! One moment of the store as a sequence of objects, and a new folder made from them.
//!
//! The objects are the segments, whose names never change, and stretches of the key-value store.
//! Rows that are still in a head become segments of their own, so a backup has no log.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use balde_value::codec::{Reader, Writer};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::disk::{Disk, OsDisk};
use crate::error::{AtFile, Error, Result};
use crate::folder::RESTORING_FILE;
use crate::segment::encode;
use crate::store::Shared;
use crate::{
    Blobs, Change, Folder, KvRead, Limits, LocalBlobs, LocalShardStore, ShardStore, Snapshot, Store,
    SystemClock, TimeRange, manifest, shard_store,
};

/// A stretch ends after a key whose hash falls below its entry's share of this. So where stretches end
/// does not depend on the keys before, and most stay the same from one backup to the next.
const STRETCH_BYTES: u64 = 1 << 20;

pub enum Object {
    Keys(Vec<u8>),
    /// Without its bytes if the receiver has it.
    Segment(Uuid, Option<Vec<u8>>),
}

pub struct Backup {
    shared: Arc<Shared>,
    kv: Arc<dyn KvRead>,
    next_key: Option<Vec<u8>>,
    heads: Vec<(Uuid, Snapshot)>,
    /// Each file's name and size.
    files: Vec<(Uuid, u64)>,
    /// The entries that list the segments of heads.
    listing: Vec<u8>,
    ready: VecDeque<Object>,
    _keeps_files: Arc<()>,
}

fn put_entry(stretch: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    stretch.put_bytes(key);
    stretch.put_bytes(value);
}

impl Store {
    /// It holds every write that has been acknowledged, and none that a crash could undo.
    pub fn backup(&self) -> Result<Backup> {
        let (shared, ledger) = (self.shared.clone(), self.shared.ledger.lock());
        let heads =
            ledger.unflushed.values().map(|generation| (generation.id, generation.snapshot())).collect();
        let (kv, _keeps_files) = (shared.shard.snapshot(), ledger.backups.clone());
        drop(ledger);
        shared.shard.sync(shared.shard.last_lsn())?;
        let mut files = Vec::new();
        kv.scan(manifest::SEGMENT_PREFIX, |key, value| {
            let (name, (_, size_bytes, is_inline)) =
                (manifest::name_in_key(key, 1)?, manifest::parse_segment(key, value)?);
            files.extend((!is_inline).then_some((name, size_bytes)));
            Ok(())
        })?;
        Ok(Backup {
            shared,
            kv,
            next_key: Some(Vec::new()),
            heads,
            files,
            listing: Vec::new(),
            ready: VecDeque::new(),
            _keeps_files,
        })
    }
}

impl Backup {
    pub fn next(&mut self, is_held: impl Fn(Uuid) -> bool) -> Result<Option<Object>> {
        while self.ready.is_empty()
            && let Some((generation, snapshot)) = self.heads.pop()
        {
            for segment in snapshot.head_segments(TimeRange::ALL)? {
                let name = Uuid::new_v4();
                let bytes = encode(segment.pages().expect("a head is in memory"), name);
                let home =
                    self.shared.home(name, bytes.len() as u64, bytes.len() <= crate::flush::MAX_INLINE_BYTES);
                if let Change::Put(key, value) = manifest::list_segment(generation, &home, segment.info()) {
                    put_entry(&mut self.listing, &key, &value);
                }
                if home.is_inline {
                    put_entry(&mut self.listing, &manifest::inline_key(name), &bytes);
                } else {
                    self.ready.push_back(Object::Segment(name, Some(bytes)));
                }
            }
            if self.heads.is_empty() || self.listing.len() as u64 > STRETCH_BYTES {
                self.ready.push_back(Object::Keys(std::mem::take(&mut self.listing)));
            }
        }
        if let Some(object) = self.ready.pop_front() {
            return Ok(Some(object));
        }
        if let Some((name, size_bytes)) = self.files.pop() {
            let bytes = (!is_held(name)).then(|| self.shared.blobs.read(name, 0, size_bytes as usize));
            return Ok(Some(Object::Segment(name, bytes.transpose()?)));
        }
        let (Some(first), mut stretch) = (self.next_key.take(), Vec::new()) else { return Ok(None) };
        self.kv.range(&first[..]..&[0xFF], false, &mut |key, value| {
            // Positions in this log mean nothing in the next.
            if !key.starts_with(manifest::FLUSHED_PREFIX) && !shard_store::OWN_KEYS.contains(&key) {
                put_entry(&mut stretch, key, value);
            }
            let is_last = xxh3_64(key) % STRETCH_BYTES < (key.len() + value.len()) as u64;
            self.next_key = is_last.then(|| [key, &[0]].concat());
            if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(Some(Object::Keys(stretch)))
    }
}

/// Fills an empty or missing folder. No server opens it until this has ended well.
pub fn restore(path: &Path, limits: Limits, objects: impl Iterator<Item = Result<Object>>) -> Result<()> {
    if path.join(crate::folder::MARKER_FILE).exists() {
        return Err(Error::Refused(format!("{} holds a database; choose an empty folder", path.display())));
    }
    let (_locked, disk, flag) = (Folder::lock(path)?, Arc::new(OsDisk), path.join(RESTORING_FILE));
    disk.create(&flag).and_then(|_| disk.sync_dir(path)).at(&flag)?;
    let shard = LocalShardStore::open(disk.clone(), Arc::new(SystemClock), path, limits)?;
    let blobs = LocalBlobs::open(disk.clone(), path.join("segments"))?;
    for object in objects {
        match object? {
            Object::Segment(name, bytes) => blobs.put(name, &bytes.unwrap_or_default())?,
            Object::Keys(stretch) => {
                let (mut reader, mut changes) = (Reader(&stretch), Vec::new());
                while !reader.is_empty() {
                    let entry = reader
                        .bytes()
                        .and_then(|key| Ok(Change::Put(key.to_vec(), reader.bytes()?.to_vec())));
                    changes.push(entry.map_err(|cause| Error::corrupt("the backup", 0, cause))?);
                }
                shard.trim(shard.append(crate::Record::new(changes))? + 1, false)?;
            }
        }
    }
    shard.sync(shard.last_lsn()).and_then(|()| shard.trim(shard.last_lsn() + 1, true))?;
    shard.close();
    disk.remove(&flag).and_then(|()| disk.sync_dir(path)).at(&flag)
}
