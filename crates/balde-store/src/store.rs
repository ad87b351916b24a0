//! The store: all generations, the commit that puts rows in them, and recovery.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Instant;

use balde_value::vector::Bitmap;
use hashbrown::{HashMap, HashSet};
use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

use crate::background::Workers;
use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::generation::State;
use crate::segment::Home;
use crate::{
    Blobs, Change, Destination, Generation, Lsn, Record, Removal, Rows, Segment, ShardStore, manifest, marks,
};

/// How much the store may hold, and so when it flushes, merges and trims.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Writers wait when all heads together reach this. Flushing starts at half of it.
    pub head_bytes: usize,
    /// A head with this many rows is flushed.
    pub flush_rows: usize,
    /// The most that one compaction reads, measured decoded.
    pub compaction_bytes: usize,
    pub cache_bytes: usize,
    /// Small, because a miss only decompresses 4 KB from the system's own cache.
    pub kv_cache_bytes: usize,
    /// The key-value store's unflushed changes. More come in while these are flushed.
    pub kv_bytes: usize,
    pub log_bytes: u64,
    pub log_file_bytes: u64,
    /// How much of the log is kept for those who follow it, and for how long.
    pub history_bytes: u64,
    pub history_ms: i64,
    /// Without threads of its own, the store flushes, merges and trims only when it is told to.
    pub has_threads: bool,
}

impl Limits {
    /// The store's part of a server's memory. A flush or a compaction takes about three times
    /// what it reads, and a quarter of the whole is left for queries and messages.
    pub fn for_memory(bytes: usize) -> Limits {
        const MIB: usize = 1 << 20;
        Limits {
            head_bytes: (bytes / 12).min(160 * MIB),
            flush_rows: 1 << 20,
            compaction_bytes: (bytes / 24).min(256 * MIB),
            cache_bytes: (bytes.saturating_sub(96 * MIB) / 3).max(8 * MIB),
            kv_cache_bytes: (bytes / 64).min(32 * MIB),
            kv_bytes: (bytes / 48).min(128 * MIB),
            log_bytes: 512 << 20,
            log_file_bytes: 32 << 20,
            history_bytes: 1 << 30,
            history_ms: 86_400_000,
            has_threads: true,
        }
    }
}

pub struct Store {
    pub(crate) shared: Arc<Shared>,
    workers: Mutex<Option<Workers>>,
}

pub(crate) struct Shared {
    pub shard: Arc<dyn ShardStore>,
    pub blobs: Arc<dyn Blobs>,
    pub cache: Arc<Cache>,
    pub limits: Limits,
    /// Held from an append until its effect is in memory, so that the two have one order.
    /// Taken before any generation's state.
    pub ledger: Mutex<Ledger>,
    pub head_shrank: Condvar,
    pub flush_due: Condvar,
    pub compaction_due: Condvar,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// The generations that have a head.
    pub unflushed: HashMap<Uuid, Arc<Generation>>,
    pub head_bytes: usize,
    /// The generations that gained a segment since compaction last looked.
    pub to_compact: HashMap<Uuid, Arc<Generation>>,
    /// Segments that are no longer listed. They are deleted once no snapshot holds them.
    pub retired: Vec<Arc<Segment>>,
    /// Shared with each backup that is under way, during which no segment is deleted.
    pub backups: Arc<()>,
    /// New segments whose pages were cached as they were written, oldest first, with their size.
    pub warmed: VecDeque<(Weak<Segment>, usize)>,
    /// Why the last flush failed. Writers get this instead of waiting for room.
    pub flush_error: Option<Error>,
    pub is_closed: bool,
}

impl Ledger {
    /// Changes a generation's state and keeps the account of heads in step.
    pub fn update(&mut self, generation: &Arc<Generation>, change: impl FnOnce(&mut State)) {
        let mut state = generation.state.lock();
        let (had_head, bytes_before) = (state.head.is_some(), state.head_bytes());
        change(&mut state);
        state.head.take_if(|head| head.oldest_lsn().is_none());
        self.head_bytes = self.head_bytes + state.head_bytes() - bytes_before;
        match (had_head, state.head.is_some()) {
            (false, true) => _ = self.unflushed.insert(generation.id, generation.clone()),
            (true, false) => _ = self.unflushed.remove(&generation.id),
            _ => {}
        }
    }
}

impl Store {
    /// Recovers the generations in `live`, which are returned in the same order, and deletes what
    /// any other has left behind.
    pub fn open(
        shard: Arc<dyn ShardStore>,
        blobs: Arc<dyn Blobs>,
        limits: Limits,
        live: &[Uuid],
    ) -> Result<(Store, Vec<Arc<Generation>>)> {
        let shared = Arc::new(Shared {
            shard,
            blobs,
            cache: Arc::new(Cache::new(limits.cache_bytes)),
            limits,
            ledger: Mutex::default(),
            head_shrank: Condvar::new(),
            flush_due: Condvar::new(),
            compaction_due: Condvar::new(),
        });
        let generations: Vec<_> =
            live.iter().map(|&id| Arc::new(Generation::new(id, shared.cache.clone()))).collect();
        shared.recover(&generations)?;
        Ok((Store { workers: Mutex::new(Some(Workers::start(&shared))), shared }, generations))
    }

    /// An empty generation. Nothing is stored for it until rows are.
    pub fn new_generation(&self, id: Uuid) -> Arc<Generation> {
        Arc::new(Generation::new(id, self.shared.cache.clone()))
    }

    /// Commits `rows`, which must not be empty, together with `changes`. They are visible at
    /// once, and durable after [`ShardStore::sync`]. Waits while flushing is behind.
    pub fn insert(
        &self,
        generation: &Arc<Generation>,
        destination: &Destination,
        rows: Rows,
        changes: Vec<Change>,
        deadline: Option<Instant>,
    ) -> Result<Lsn> {
        self.change(generation, Vec::new(), Some((destination, rows)), changes, deadline)
    }

    /// Like [`Store::insert`], and deletes rows in the same commit. They must have been found under
    /// a [`Generation::pin_segments`] that is still held.
    pub fn change(
        &self,
        generation: &Arc<Generation>,
        removals: Vec<Removal>,
        insert: Option<(&Destination, Rows)>,
        mut changes: Vec<Change>,
        deadline: Option<Instant>,
    ) -> Result<Lsn> {
        let shared = &self.shared;
        let mut marked = HashMap::new();
        for Removal { segment, block, rows } in removals {
            let name = segment.home().expect("only rows of stored segments are deleted").name;
            let earlier =
                generation.state.lock().marks.of(&segment).and_then(|marks| marks.in_block(block).cloned());
            let earlier = earlier.unwrap_or(Bitmap::zeros(segment.layout()?.rows_of_block(block).len()));
            let deleted = marked.entry((name, block)).or_insert(earlier);
            rows.into_iter().for_each(|row| deleted.set(row as usize));
        }
        for (&(name, block), deleted) in &marked {
            changes
                .push(Change::Put(manifest::marks_key(generation.id, name, block), marks::encode(deleted)));
        }
        let record =
            Record::with_rows(changes, insert.as_ref().map(|(destination, rows)| (*destination, rows)));
        let mut ledger = shared.ledger.lock();
        while insert.is_some() && ledger.head_bytes >= shared.limits.head_bytes && !ledger.is_closed {
            ledger.flush_error.clone().map_or(Ok(()), Err)?;
            shared.flush_due.notify_one();
            match deadline {
                Some(deadline) if Instant::now() >= deadline => return Err(Error::TimedOut),
                Some(deadline) => _ = shared.head_shrank.wait_until(&mut ledger, deadline),
                None => shared.head_shrank.wait(&mut ledger),
            }
        }
        if ledger.is_closed {
            return Err(Error::Closed);
        }
        if generation.state.lock().is_dropped {
            return Err(Error::Dropped);
        }
        let lsn = shared.shard.append(record)?;
        let mut head_rows = 0;
        if !marked.is_empty() {
            ledger.to_compact.insert(generation.id, generation.clone());
            shared.compaction_due.notify_one();
        }
        ledger.update(generation, |state| {
            marked.into_iter().for_each(|((name, block), deleted)| state.marks.set(name, block, deleted));
            if let Some((_, rows)) = insert {
                let head = state.head.get_or_insert_default();
                head.push(lsn, rows);
                head_rows = head.rows();
            }
        });
        if head_rows >= shared.limits.flush_rows || ledger.head_bytes >= shared.limits.head_bytes / 2 {
            shared.flush_due.notify_one();
        }
        Ok(lsn)
    }

    pub fn check_writable(&self) -> Result<()> {
        self.shared.shard.check_room()?;
        let flush_error = self.shared.ledger.lock().flush_error.clone();
        flush_error.map_or_else(|| self.shared.shard.sync(self.shared.shard.last_lsn()), Err)
    }

    /// The bytes of the heads, and of the cache.
    pub fn memory_use(&self) -> [usize; 2] {
        [self.shared.ledger.lock().head_bytes, self.shared.cache.size_bytes()]
    }

    pub fn shard(&self) -> &Arc<dyn ShardStore> {
        &self.shared.shard
    }

    /// Commits changes to the key-value store, as [`Store::insert`] does rows.
    pub fn write(&self, changes: Vec<Change>) -> Result<Lsn> {
        let shared = &self.shared;
        let unflushed_bytes = shared.shard.unflushed_bytes();
        if unflushed_bytes > 2 * shared.limits.kv_bytes {
            shared.trim_log(false)?;
        } else if unflushed_bytes > shared.limits.kv_bytes {
            shared.flush_due.notify_one();
        }
        shared.shard.append(Record::new(changes))
    }

    /// Deletes a generation that no catalog entry points to any more.
    pub fn drop_generation(&self, generation: &Arc<Generation>) -> Result<()> {
        let mut ledger = self.shared.ledger.lock();
        let mut old = State::default();
        ledger.update(generation, |state| {
            old = std::mem::replace(state, State { is_dropped: true, ..State::default() })
        });
        self.shared.head_shrank.notify_all();
        let mut changes = old.unlisting(generation.id, &old.segments);
        changes.push(Change::Delete(manifest::flushed_key(generation.id)));
        self.shared.shard.append(Record::new(changes))?;
        ledger.retired.extend(old.segments.iter().cloned());
        Ok(())
    }

    /// Writes the generation's head to a segment now.
    pub fn flush(&self, generation: &Arc<Generation>) -> Result<()> {
        self.shared.flush_all(generation)
    }

    /// Flushes the generation, merges whichever of its segments gain by it, and gives back the
    /// space of the old ones and of the log.
    pub fn compact(&self, generation: &Arc<Generation>) -> Result<()> {
        self.shared.flush_all(generation)?;
        self.shared.compact(generation, true)?;
        self.shared.sweep()?;
        self.shared.trim_log(true)
    }

    /// Gives back the space of the log, and of deleted keys.
    pub fn compact_keys(&self) -> Result<()> {
        self.shared.trim_log(true)?;
        self.shared.shard.compact()
    }

    /// Refuses further writes and flushes everything, so that the next start has no log to read.
    pub fn close(&self) -> Result<()> {
        if !self.stop() {
            return Ok(());
        }
        self.shared.shard.close();
        let unflushed: Vec<_> = self.shared.ledger.lock().unflushed.values().cloned().collect();
        unflushed.iter().try_for_each(|generation| self.shared.flush_all(generation))?;
        self.shared.sweep()?;
        self.shared.trim_log(true)
    }

    /// Stops writes and background work. Returns whether they were still running.
    fn stop(&self) -> bool {
        self.shared.ledger.lock().is_closed = true;
        for waiting in [&self.shared.head_shrank, &self.shared.flush_due, &self.shared.compaction_due] {
            waiting.notify_all();
        }
        self.workers.lock().take().map(Workers::join).is_some()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    pub fn home(&self, name: Uuid, size_bytes: u64, is_inline: bool) -> Home {
        Home { name, size_bytes, is_inline, shard: self.shard.clone(), blobs: self.blobs.clone() }
    }

    fn recover(&self, generations: &[Arc<Generation>]) -> Result<()> {
        let live: HashMap<Uuid, &Arc<Generation>> = generations.iter().map(|live| (live.id, live)).collect();
        let mut garbage = Vec::new();
        let mut flushed_lsns = HashMap::new();
        self.shard.latest().scan(manifest::FLUSHED_PREFIX, |key, value| {
            match manifest::name_in_key(key, 0)? {
                id if live.contains_key(&id) => {
                    _ = flushed_lsns.insert(id, manifest::parse_flushed(key, value)?)
                }
                _ => garbage.push(Change::Delete(key.to_vec())),
            }
            Ok(())
        })?;

        let mut segments: HashMap<Uuid, Vec<Arc<Segment>>> = HashMap::new();
        let mut listed = HashSet::new();
        self.shard.latest().scan(manifest::SEGMENT_PREFIX, |key, value| {
            let (id, name) = (manifest::name_in_key(key, 0)?, manifest::name_in_key(key, 1)?);
            if !live.contains_key(&id) {
                garbage.push(Change::Delete(key.to_vec()));
                return Ok(());
            }
            let (info, size_bytes, is_inline) = manifest::parse_segment(key, value)?;
            let segment = Segment::stored(info, self.home(name, size_bytes, is_inline), self.cache.clone());
            segments.entry(id).or_default().push(Arc::new(segment));
            listed.insert(name);
            Ok(())
        })?;
        self.shard.latest().scan(manifest::INLINE_PREFIX, |key, _| {
            if !listed.contains(&manifest::name_in_key(key, 0)?) {
                garbage.push(Change::Delete(key.to_vec()));
            }
            Ok(())
        })?;

        self.shard.latest().scan(manifest::MARKS_PREFIX, |key, value| {
            match (live.get(&manifest::name_in_key(key, 0)?), manifest::name_in_key(key, 1)?) {
                (Some(generation), name) if listed.contains(&name) => {
                    let (block, deleted) = manifest::parse_marks(key, value)?;
                    generation.state.lock().marks.set(name, block, deleted);
                }
                _ => garbage.push(Change::Delete(key.to_vec())),
            }
            Ok(())
        })?;

        let mut ledger = self.ledger.lock();
        for (id, segments) in segments {
            if segments.len() > 1 || live[&id].state.lock().marks.rows() > 0 {
                ledger.to_compact.insert(id, live[&id].clone());
            }
            live[&id].state.lock().set_segments(segments);
        }
        let is_unflushed = |lsn, to: &Destination| {
            live.contains_key(&to.generation)
                && flushed_lsns.get(&to.generation).is_none_or(|&flushed| lsn > flushed)
        };
        self.shard.replay(&is_unflushed, &mut |lsn, to, rows| {
            ledger.update(live[&to.generation], |state| state.head.get_or_insert_default().push(lsn, rows));
        })?;

        if !garbage.is_empty() {
            self.shard.commit(garbage)?;
        }
        self.blobs
            .list()?
            .into_iter()
            .filter(|name| !listed.contains(name))
            .try_for_each(|name| self.blobs.delete(name))
    }
}
