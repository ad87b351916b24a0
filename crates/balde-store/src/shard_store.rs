//! One shard's durable state: a log, and a key-value store that commits through it.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use balde_value::codec::Reader;
use parking_lot::Mutex;

use crate::disk::Disk;
use crate::error::{AtFile, Error, Result};
use crate::kv::{Kv, KvRead};
use crate::log::{Entry, Log, LogFile, Position};
use crate::record::{self, Parsed};
use crate::reserve::Reserve;
use crate::{Change, Clock, Destination, Limits, Lsn, Record, Rows};

/// A record that has a [`Change::Note`].
pub struct Noted {
    pub time_us: u64,
    pub changes: Vec<Change>,
    pub insert: Option<(Destination, Rows)>,
}

/// Only what an object store's log and key-value store could also offer.
pub trait ShardStore: Send + Sync {
    /// Commits a record, all of it or none. It is durable once [`ShardStore::sync`] covers it.
    fn append(&self, record: Record) -> Result<Lsn>;
    fn sync(&self, lsn: Lsn) -> Result<()>;
    fn last_lsn(&self) -> Lsn;
    /// Fails while there is room only for what frees some. A write that adds data must ask first.
    fn check_room(&self) -> Result<()>;
    /// Says that nothing more will be written.
    fn close(&self);

    /// Reads that see each commit as it is made.
    fn latest(&self) -> &dyn KvRead;
    /// Reads that see the commits so far, and no later one.
    fn snapshot(&self) -> Arc<dyn KvRead>;
    /// The memory that changes take until [`ShardStore::trim`] writes them out.
    fn unflushed_bytes(&self) -> usize;

    /// Visits, in order, the logged inserts that `wanted` asks for.
    fn replay(
        &self,
        wanted: &dyn Fn(Lsn, &Destination) -> bool,
        visit: &mut dyn FnMut(Lsn, &Destination, Rows),
    ) -> Result<()>;
    /// The position before which rows should be flushed, to keep the log within its limit.
    fn overdue_lsn(&self) -> Lsn;
    /// Says that rows before `lsn` will not be replayed again. With `now`, their space is given
    /// back at once, and otherwise when that is worth its cost.
    fn trim(&self, lsn: Lsn, now: bool) -> Result<()>;

    /// The commit time of a recent record, or of the last one. No two records have the same.
    fn time_us(&self, lsn: Lsn) -> u64;
    /// The position before the records from `time_us` on, or after the last. While anybody follows
    /// the log, and for [`Limits::history_ms`] afterwards, it is kept for longer than recovery needs.
    fn position(&self, time_us: Option<u64>) -> Result<Position>;
    /// Moves on over durable records, until one has a note that is `wanted`. Returns nothing once
    /// it is past `deadline`, or at the end of the log if it is not to wait.
    fn follow(
        &self,
        position: &mut Position,
        wanted: &dyn Fn(&[u8]) -> bool,
        deadline: Instant,
        waits: bool,
    ) -> Result<Option<Noted>>;

    /// Gives back the space of the keys that were deleted before the last trim.
    fn compact(&self) -> Result<()>;

    fn commit(&self, changes: Vec<Change>) -> Result<()> {
        self.sync(self.append(Record::new(changes))?)
    }
}

/// Holds the last position that the tree's files cover, and the first that the log must have.
const CHECKPOINT_KEY: &[u8] = b"!checkpoint";
/// Holds a recent time at which the log was followed.
const FOLLOWED_KEY: &[u8] = b"!followed";
pub const OWN_KEYS: [&[u8]; 2] = [CHECKPOINT_KEY, FOLLOWED_KEY];

/// A log that has not grown for so long is cut down to its last file.
const QUIET_TIME: Duration = Duration::from_secs(20);
const IDLE_TIME: Duration = Duration::from_millis(500);

pub struct LocalShardStore {
    log: Log,
    kv: Kv,
    disk: Arc<dyn Disk>,
    reserve: Reserve,
    limits: Limits,
    clock: Arc<dyn Clock>,
    followed_ms: AtomicI64,
    /// Keeps the tree's changes in the order of the log.
    appending: Mutex<()>,
    /// The first position that may still be replayed.
    log_start: Mutex<Lsn>,
    last_used: Mutex<Instant>,
    /// The last position, and since when it has been that.
    last_grown: Mutex<(Lsn, Instant)>,
}

fn parse<'a>(entry: &Entry<'a>) -> Result<Parsed<'a>> {
    record::parse(entry.payload).map_err(|error| Error::corrupt(entry.file, entry.offset, error))
}

fn read_rows(entry: &Entry, mut reader: Reader) -> Result<Rows> {
    Rows::read(&mut reader).map_err(|error| Error::corrupt(entry.file, entry.offset, error))
}

impl LocalShardStore {
    pub fn open(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        dir: &Path,
        limits: Limits,
    ) -> Result<LocalShardStore> {
        let (kv_dir, log_dir): (PathBuf, PathBuf) = (dir.join("kv"), dir.join("log"));
        let reserve = Reserve::new(disk.clone(), dir);
        let kv = Kv::open(kv_dir.clone(), limits.kv_cache_bytes)?;
        let (applied_lsn, log_start) = match kv.get(CHECKPOINT_KEY)? {
            None => (0, 1),
            Some(bytes) => {
                let mut reader = Reader(&bytes);
                reader
                    .u64()
                    .and_then(|applied| Ok((applied, reader.u64()?)))
                    .map_err(|e| Error::corrupt(kv_dir, 0, e))?
            }
        };
        let mut redo = |entry: Entry| {
            if entry.lsn > applied_lsn {
                kv.apply(&parse(&entry)?.changes);
            }
            Ok(())
        };
        let log = Log::open(
            disk.clone(),
            clock.clone(),
            log_dir.clone(),
            limits.log_file_bytes,
            log_start.min(applied_lsn + 1),
            &mut redo,
        )?;
        let (first_lsn, last_lsn) = (log.files()[0].first_lsn, log.last_lsn());
        if first_lsn > log_start || last_lsn < applied_lsn {
            let reason =
                format!("it holds records {first_lsn} to {last_lsn}, not {log_start} to {applied_lsn}");
            return Err(Error::corrupt(log_dir, 0, reason));
        }
        let followed = kv.get(FOLLOWED_KEY)?.and_then(|bytes| bytes.try_into().ok());
        // A full disk must not keep the data from being read or dropped.
        _ = reserve.check();
        Ok(LocalShardStore {
            disk,
            reserve,
            followed_ms: followed.map_or(i64::MIN, i64::from_le_bytes).into(),
            clock,
            log,
            kv,
            limits,
            appending: Mutex::new(()),
            log_start: Mutex::new(log_start),
            last_used: Instant::now().into(),
            last_grown: (last_lsn, Instant::now()).into(),
        })
    }

    fn note_follower(&self) -> Result<()> {
        let now_ms = self.clock.now_ms();
        if self.followed_ms.load(Relaxed) < now_ms {
            // Stored ahead of time, so that it need not be stored often.
            let until_ms = now_ms + self.limits.history_ms / 16;
            self.followed_ms.store(until_ms, Relaxed);
            self.commit(vec![Change::Put(FOLLOWED_KEY.to_vec(), until_ms.to_le_bytes().to_vec())])?;
        }
        Ok(())
    }

    /// The first position that is kept for followers.
    fn history_start(&self) -> Lsn {
        let (oldest_ms, mut bytes) = (self.clock.now_ms().saturating_sub(self.limits.history_ms), 0);
        if self.followed_ms.load(Relaxed) < oldest_ms {
            return Lsn::MAX;
        }
        let is_enough = |file: &LogFile| {
            bytes += file.bytes;
            bytes >= self.limits.history_bytes || ((file.prior_time_us / 1000) as i64) < oldest_ms
        };
        self.log.files().into_iter().rfind(is_enough).map_or(0, |file| file.first_lsn)
    }

    fn is_idle(&self) -> bool {
        let mut last_used = self.last_used.lock();
        if self.kv.was_used() {
            *last_used = Instant::now();
        }
        last_used.elapsed() >= IDLE_TIME
    }

    fn flush_keys(&self) -> Result<()> {
        let cross = || self.disk.cross_boundary().at(Path::new("kv"));
        let flushed = cross().and_then(|()| self.kv.flush_sealed()).and_then(|()| cross());
        self.reserve.spend_on(&flushed);
        flushed
    }

    /// Writes the tree's changes to its own files, so that the log is not needed for them.
    fn checkpoint(&self, log_start: Lsn) -> Result<()> {
        // What a failed checkpoint left goes first, or each attempt would seal one more buffer.
        self.log.sync(self.log.last_lsn())?;
        self.flush_keys()?;
        let appending = self.appending.lock();
        let applied_lsn = self.log.last_lsn();
        let value = [applied_lsn, log_start].map(u64::to_le_bytes).concat();
        self.kv.apply(&[Change::Put(CHECKPOINT_KEY.to_vec(), value)]);
        self.kv.seal();
        drop(appending);
        // The tree must never hold a change that the log could still lose.
        self.log.sync(applied_lsn)?;
        self.flush_keys()
    }
}

impl ShardStore for LocalShardStore {
    fn append(&self, mut record: Record) -> Result<Lsn> {
        let _appending = self.appending.lock();
        let first = self.log.append(&mut record.frame);
        let lsn = if self.reserve.spend_on(&first) { self.log.append(&mut record.frame) } else { first }?;
        self.kv.apply(&record.changes);
        Ok(lsn)
    }

    fn sync(&self, lsn: Lsn) -> Result<()> {
        self.log.sync(lsn)
    }

    fn last_lsn(&self) -> Lsn {
        self.log.last_lsn()
    }

    fn check_room(&self) -> Result<()> {
        self.reserve.check()
    }

    fn close(&self) {
        self.reserve.release();
    }

    fn latest(&self) -> &dyn KvRead {
        &self.kv
    }

    fn snapshot(&self) -> Arc<dyn KvRead> {
        self.kv.snapshot()
    }

    fn unflushed_bytes(&self) -> usize {
        self.kv.unflushed_bytes()
    }

    fn replay(
        &self,
        wanted: &dyn Fn(Lsn, &Destination) -> bool,
        visit: &mut dyn FnMut(Lsn, &Destination, Rows),
    ) -> Result<()> {
        self.log.replay(*self.log_start.lock(), &mut |entry| {
            if let Some((destination, reader)) = parse(&entry)?.insert
                && wanted(entry.lsn, &destination)
            {
                visit(entry.lsn, &destination, read_rows(&entry, reader)?);
            }
            Ok(())
        })
    }

    fn time_us(&self, lsn: Lsn) -> u64 {
        self.log.time_us(lsn)
    }

    fn position(&self, time_us: Option<u64>) -> Result<Position> {
        self.note_follower().and_then(|()| self.log.position(time_us))
    }

    fn follow(
        &self,
        position: &mut Position,
        wanted: &dyn Fn(&[u8]) -> bool,
        deadline: Instant,
        waits: bool,
    ) -> Result<Option<Noted>> {
        // On a full disk there is nothing new to keep, and the log can still be read.
        _ = self.note_follower();
        let mut found = None;
        while self.log.wait_for(position, if waits { deadline } else { Instant::now() }) {
            self.log.follow(position, &mut |entry| {
                let Parsed { changes, insert } = parse(&entry)?;
                if changes.iter().any(|change| matches!(change, Change::Note(note) if wanted(note))) {
                    let insert = insert
                        .map(|(to, reader)| read_rows(&entry, reader).map(|rows| (to, rows)))
                        .transpose()?;
                    found = Some(Noted { time_us: entry.time_us, changes, insert });
                }
                let is_done = found.is_some() || Instant::now() >= deadline;
                Ok(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            if found.is_some() || Instant::now() >= deadline {
                break;
            }
        }
        Ok(found)
    }

    fn compact(&self) -> Result<()> {
        let _no_checkpoint = self.log_start.lock();
        self.kv.compact()
    }

    fn overdue_lsn(&self) -> Lsn {
        let (mut last_grown, last_lsn) = (self.last_grown.lock(), self.log.last_lsn());
        if last_grown.0 != last_lsn {
            *last_grown = (last_lsn, Instant::now());
        }
        let limit_bytes = if last_grown.1.elapsed() < QUIET_TIME { self.limits.log_bytes } else { 0 };
        if self.reserve.is_spent() {
            // Rows take less room in segments than in the log.
            return Lsn::MAX;
        }
        let mut newer_bytes = 0;
        for LogFile { first_lsn, bytes, .. } in self.log.files().into_iter().rev() {
            newer_bytes += bytes;
            if newer_bytes >= limit_bytes {
                return first_lsn;
            }
        }
        0
    }

    fn trim(&self, lsn: Lsn, now: bool) -> Result<()> {
        let (mut log_start, now) = (self.log_start.lock(), now || self.reserve.check().is_err());
        if now {
            self.log.close_file()?;
        }
        let files = self.log.files();
        let freed_bytes: u64 = files
            .windows(2)
            .filter(|pair| (*log_start + 1..=lsn).contains(&pair[1].first_lsn))
            .map(|pair| pair[0].bytes)
            .sum();
        let buffered_bytes = self.kv.unflushed_bytes();
        let is_worthwhile = freed_bytes > 0 && (now || freed_bytes >= buffered_bytes as u64);
        // Changes in memory are also the quickest to read, so they stay there while they are in use.
        let is_idle = buffered_bytes > self.limits.kv_bytes / 16 && self.is_idle();
        if is_worthwhile || is_idle || buffered_bytes > self.limits.kv_bytes {
            self.checkpoint(lsn.max(*log_start))?;
            *log_start = lsn.max(*log_start);
        }
        self.log.trim(self.history_start().min(*log_start))
    }
}
