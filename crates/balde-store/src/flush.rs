//! Putting new segments in place of what they were made from, and deleting what is left over.
//!
//! A segment's bytes are durable before the record that lists it is written. That record need
//! not be synced: until it is, the log and the old segments still hold the same rows.

use std::sync::Arc;

use uuid::Uuid;

use crate::error::Result;
use crate::generation::State;
use crate::head::Run;
use crate::segment::encode;
use crate::store::{Ledger, Shared};
use crate::{Change, Generation, Record, Segment, manifest};

pub const MAX_INLINE_BYTES: usize = 16 << 10;

/// New rows are the likeliest to be read, so this much of them stays cached without being asked for.
const MAX_WARMED_BYTES: usize = 256 << 20;

impl Shared {
    /// The generations whose heads should be written now.
    pub fn due_for_flush(&self, ledger: &Ledger) -> Vec<Arc<Generation>> {
        let overdue_lsn = self.shard.overdue_lsn();
        let measure = |generation: &Arc<Generation>| {
            let state = generation.state.lock();
            let head = state.head.as_ref()?;
            let is_due = head.rows() >= self.limits.flush_rows || head.oldest_lsn()? < overdue_lsn;
            Some((is_due, head.size_bytes(), generation.clone()))
        };
        let mut heads: Vec<_> = ledger.unflushed.values().filter_map(measure).collect();
        heads.sort_by_key(|&(is_due, bytes, _)| std::cmp::Reverse((is_due, bytes)));
        let is_crowded = ledger.head_bytes >= self.limits.head_bytes / 2;
        let mut excess_bytes = if is_crowded { ledger.head_bytes - self.limits.head_bytes / 4 } else { 0 };
        let due = heads.into_iter().take_while(|&(is_due, bytes, _)| {
            let is_needed = is_due || excess_bytes > 0;
            excess_bytes = excess_bytes.saturating_sub(bytes);
            is_needed
        });
        due.map(|(_, _, generation)| generation).collect()
    }

    /// Flushes until every row that was in the head at the start is in a segment.
    pub fn flush_all(&self, generation: &Arc<Generation>) -> Result<()> {
        let last_lsn = self.shard.last_lsn();
        let oldest_lsn = || generation.state.lock().head.as_ref().and_then(|head| head.oldest_lsn());
        while oldest_lsn().is_some_and(|lsn| lsn <= last_lsn) {
            self.flush(generation)?;
        }
        Ok(())
    }

    /// Writes one segment from the head.
    pub fn flush(&self, generation: &Arc<Generation>) -> Result<()> {
        let _flushing = generation.flushing.lock();
        let runs = generation.state.lock().head.as_mut().map(|head| head.freeze()).unwrap_or_default();
        let Some(last_lsn) = runs.last().map(|run| *run.lsns.end()) else { return Ok(()) };
        let sorted = Run::merge(&runs, &self.cache)?;
        let changes = vec![manifest::set_flushed(generation.id, last_lsn)];
        let release = |state: &mut State| state.head.iter_mut().for_each(|head| head.release_frozen());
        self.install(generation, &sorted, &[], changes, release)?;
        self.head_shrank.notify_all();
        Ok(())
    }

    /// Stores `sorted`, and lists it in place of `replaced` in one commit with `changes`.
    pub fn install(
        &self,
        generation: &Arc<Generation>,
        sorted: &Segment,
        replaced: &[Arc<Segment>],
        mut changes: Vec<Change>,
        on_commit: impl FnOnce(&mut State),
    ) -> Result<()> {
        let pages = sorted.pages().expect("a segment that was just sorted is in memory");
        let name = Uuid::new_v4();
        let bytes = encode(pages, name);
        let home = self.home(name, bytes.len() as u64, bytes.len() <= MAX_INLINE_BYTES);
        changes.push(manifest::list_segment(generation.id, &home, sorted.info()));
        let is_inline = home.is_inline;
        if is_inline {
            changes.push(Change::Put(manifest::inline_key(name), bytes));
        } else {
            self.blobs.put(name, &{ bytes })?;
        }
        let segment = Arc::new(Segment::stored(sorted.info().clone(), home, self.cache.clone()));
        if !is_inline {
            self.warm(&segment, sorted);
        }

        self.relist(generation, Some(segment), replaced, changes, on_commit)
    }

    /// Commits `changes`, which list `segment` if there is one, and takes `replaced` off the list.
    pub fn relist(
        &self,
        generation: &Arc<Generation>,
        segment: Option<Arc<Segment>>,
        replaced: &[Arc<Segment>],
        mut changes: Vec<Change>,
        on_commit: impl FnOnce(&mut State),
    ) -> Result<()> {
        changes.extend(generation.state.lock().unlisting(generation.id, replaced));
        let record = Record::new(changes);
        let mut ledger = self.ledger.lock();
        let is_dropped = generation.state.lock().is_dropped;
        let appended = if is_dropped { Ok(()) } else { self.shard.append(record).map(drop) };
        if is_dropped || appended.is_err() {
            ledger.retired.extend(segment);
            return appended;
        }
        ledger.update(generation, |state| {
            let kept =
                state.segments.iter().filter(|old| !replaced.iter().any(|gone| Arc::ptr_eq(old, gone)));
            state.set_segments(kept.cloned().chain(segment).collect());
            replaced.iter().filter_map(|old| old.home()).for_each(|home| state.marks.forget(home.name));
            on_commit(state);
        });
        ledger.retired.extend_from_slice(replaced);
        ledger.to_compact.insert(generation.id, generation.clone());
        self.compaction_due.notify_one();
        Ok(())
    }

    fn warm(&self, segment: &Arc<Segment>, sorted: &Segment) {
        let mut ledger = self.ledger.lock();
        ledger.warmed.retain(|(segment, _)| segment.strong_count() > 0);
        ledger.warmed.push_back((Arc::downgrade(segment), sorted.info().flat_bytes));
        let mut warmed_bytes: usize = ledger.warmed.iter().map(|(_, bytes)| bytes).sum();
        let mut cooling = Vec::new();
        while warmed_bytes > MAX_WARMED_BYTES
            && let Some((old, bytes)) = ledger.warmed.pop_front()
        {
            warmed_bytes -= bytes;
            cooling.extend(old.upgrade());
        }
        drop(ledger);
        cooling.iter().for_each(|old| old.cool_if_unread());
        sorted.pages().into_iter().for_each(|pages| segment.warm(pages));
    }

    /// Deletes the segments that are neither listed nor held by a snapshot. Any that a failure
    /// leaves behind are deleted at the next start.
    pub fn sweep(&self) -> Result<()> {
        let mut ledger = self.ledger.lock();
        let is_copied = Arc::strong_count(&ledger.backups) > 1;
        let unused: Vec<_> =
            ledger.retired.extract_if(.., |segment| !is_copied && Arc::strong_count(segment) == 1).collect();
        drop(ledger);
        if unused.is_empty() {
            return Ok(());
        }
        // A crash must not bring back a listing of a segment that is gone.
        self.shard.sync(self.shard.last_lsn())?;
        let (inline, files): (Vec<_>, Vec<_>) =
            unused.iter().filter_map(|old| old.home()).partition(|home| home.is_inline);
        files.iter().try_for_each(|home| self.blobs.delete(home.name))?;
        if !inline.is_empty() {
            let changes = inline.iter().map(|home| Change::Delete(manifest::inline_key(home.name)));
            self.shard.append(Record::new(changes.collect()))?;
        }
        Ok(())
    }

    pub fn trim_log(&self, now: bool) -> Result<()> {
        let ledger = self.ledger.lock();
        let needed = ledger
            .unflushed
            .values()
            .filter_map(|generation| generation.state.lock().head.as_ref()?.oldest_lsn());
        let first_needed = needed.min().unwrap_or_else(|| self.shard.last_lsn() + 1);
        drop(ledger);
        self.shard.trim(first_needed, now)
    }
}
