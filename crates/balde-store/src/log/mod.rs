//! The write-ahead log: what makes a write durable before it reaches a segment.
//!
//! Writers append one after another, and one fsync covers everyone who waits, so a busy server
//! pays per group and not per write. After a failed fsync nobody can know what the disk holds,
//! so the log refuses every later write.

mod follow;
mod format;
mod recovery;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex, MutexGuard};

pub use self::follow::Position;
pub use self::format::Frame;
use self::format::{FILE_HEADER_BYTES, FileHeader, file_name};
pub use self::recovery::Entry;
use crate::disk::{Disk, File};
use crate::error::{AtFile, Error, Result};
use crate::{Clock, Lsn};

/// Syncing a write takes half as long if it does not also grow the file, so small records are
/// written into space that was filled with zeros beforehand.
const ZEROS_AHEAD_BYTES: usize = 256 << 10;
const SMALL_RECORD_BYTES: usize = 8 << 10;

const MAX_YIELDS: usize = 8;
const REMEMBERED_TIMES: usize = 1024;

pub struct Log {
    disk: Arc<dyn Disk>,
    clock: Arc<dyn Clock>,
    dir: PathBuf,
    file_bytes: u64,
    tail: Mutex<Tail>,
    synced_lsn: AtomicU64,
    is_syncing: Mutex<bool>,
    sync_ended: Condvar,
    /// Held while a file is deleted, or is found and opened for following.
    opening: Mutex<()>,
}

#[derive(Clone, Copy)]
pub struct LogFile {
    pub first_lsn: Lsn,
    pub bytes: u64,
    /// The commit time of the last record before it.
    pub prior_time_us: u64,
}

struct Tail {
    /// The files before the current one.
    closed: Vec<LogFile>,
    file: Arc<dyn File>,
    header: FileHeader,
    end: u64,
    zeroed_end: u64,
    last_lsn: Lsn,
    last_time_us: u64,
    /// Those of the records before the last, newest first.
    earlier_times_us: VecDeque<u64>,
    poison: Option<String>,
}

impl Tail {
    fn current(&self, bytes: u64) -> LogFile {
        LogFile { first_lsn: self.header.first_lsn, bytes, prior_time_us: self.header.time_us }
    }

    fn check(&self) -> Result<()> {
        self.poison.clone().map_or(Ok(()), |cause| Err(Error::Poisoned(cause)))
    }

    fn poison_on_error<T>(&mut self, result: Result<T>) -> Result<T> {
        result.map_err(|error| Error::Poisoned(self.poison.insert(error.to_string()).clone()))
    }
}

impl Log {
    /// Opens the log, passing each record from `from` on to `visit`. Files are closed at `file_bytes`.
    pub fn open(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        dir: PathBuf,
        file_bytes: u64,
        from: Lsn,
        visit: &mut dyn FnMut(Entry) -> Result<()>,
    ) -> Result<Log> {
        disk.create_dir(&dir).at(&dir)?;
        let found = recovery::read_all(&*disk, &dir, from, visit)?;
        let mut closed = found.files;
        if let Some(&LogFile { first_lsn, .. }) = closed.last() {
            // After a kill, records that were read may still be only in the system's cache.
            let path = dir.join(file_name(first_lsn));
            disk.open(&path).and_then(|file| file.sync()).at(&path)?;
        }
        // Writing goes on in a new file, so that a torn tail is never written over.
        closed.pop_if(|file| file.first_lsn == found.last_lsn + 1);
        let (file, header) = format::create_file(&*disk, &dir, found.last_lsn + 1, found.last_time_us)?;
        let (end, last_lsn, last_time_us) = (FILE_HEADER_BYTES as u64, found.last_lsn, found.last_time_us);
        let tail = Tail {
            closed,
            file,
            header,
            end,
            zeroed_end: end,
            last_lsn,
            last_time_us,
            earlier_times_us: VecDeque::new(),
            poison: None,
        };
        Ok(Log {
            disk,
            clock,
            dir,
            file_bytes,
            tail: Mutex::new(tail),
            synced_lsn: last_lsn.into(),
            is_syncing: Mutex::new(false),
            sync_ended: Condvar::new(),
            opening: Mutex::new(()),
        })
    }

    fn path(&self, first_lsn: Lsn) -> PathBuf {
        self.dir.join(file_name(first_lsn))
    }

    /// Hands a record to the operating system. It is durable after [`Log::sync`].
    pub fn append(&self, frame: &mut Frame) -> Result<Lsn> {
        let mut tail = self.tail.lock();
        tail.check()?;
        if tail.end >= self.file_bytes {
            self.start_file(&mut tail)?;
        }
        let lsn = tail.last_lsn + 1;
        let time_us = (self.clock.now_ms().max(0) as u64 * 1000).max(tail.last_time_us + 1);
        let bytes = frame.seal(&tail.header, lsn, self.synced_lsn.load(Ordering::Acquire), time_us);
        let end = tail.end + bytes.len() as u64;
        let path = || self.path(tail.header.first_lsn);
        let mut zeroed_end = tail.zeroed_end.max(end);
        if end > tail.zeroed_end && bytes.len() < SMALL_RECORD_BYTES {
            let zeros = vec![0; ZEROS_AHEAD_BYTES.min(self.file_bytes as usize)];
            tail.file.write_at(end, &zeros).or_else(|error| Err(error).at(&path()))?;
            zeroed_end = end + zeros.len() as u64;
        }
        // If this fails, the next record overwrites what it left.
        tail.file.write_at(tail.end, bytes).or_else(|error| Err(error).at(&path()))?;
        let earlier_us = tail.last_time_us;
        tail.earlier_times_us.truncate(REMEMBERED_TIMES - 1);
        tail.earlier_times_us.push_front(earlier_us);
        (tail.end, tail.zeroed_end, tail.last_lsn, tail.last_time_us) = (end, zeroed_end, lsn, time_us);
        Ok(lsn)
    }

    fn start_file(&self, tail: &mut Tail) -> Result<()> {
        let synced = tail.file.sync().at(&self.path(tail.header.first_lsn));
        tail.poison_on_error(synced)?;
        self.synced_lsn.fetch_max(tail.last_lsn, Ordering::AcqRel);
        let (file, header) =
            format::create_file(&*self.disk, &self.dir, tail.last_lsn + 1, tail.last_time_us)
                // The new file may exist now, and it says that the old one holds no later record.
                .inspect_err(|_| tail.end = tail.end.max(self.file_bytes))?;
        tail.closed.push(tail.current(tail.zeroed_end));
        (tail.file, tail.header) = (file, header);
        (tail.end, tail.zeroed_end) = (FILE_HEADER_BYTES as u64, FILE_HEADER_BYTES as u64);
        Ok(())
    }

    /// Returns once every record up to `lsn` is durable.
    pub fn sync(&self, lsn: Lsn) -> Result<()> {
        let mut is_syncing = self.is_syncing.lock();
        while self.synced_lsn.load(Ordering::Acquire) < lsn {
            if *is_syncing {
                self.sync_ended.wait(&mut is_syncing);
                continue;
            }
            *is_syncing = true;
            let result = MutexGuard::unlocked(&mut is_syncing, || self.sync_tail());
            *is_syncing = false;
            self.sync_ended.notify_all();
            result?;
        }
        Ok(())
    }

    fn sync_tail(&self) -> Result<()> {
        // A sync costs as much processor time as several small writes, so writers that are ready to
        // run go first and share it.
        let mut seen_lsn = 0;
        for _ in 0..MAX_YIELDS {
            if std::mem::replace(&mut seen_lsn, self.last_lsn()) == seen_lsn {
                break;
            }
            std::thread::yield_now();
        }
        let mut tail = self.tail.lock();
        tail.check()?;
        let (file, first_lsn, last_lsn) = (tail.file.clone(), tail.header.first_lsn, tail.last_lsn);
        let synced = MutexGuard::unlocked(&mut tail, || file.sync());
        tail.poison_on_error(synced.or_else(|error| Err(error).at(&self.path(first_lsn))))?;
        tail.check()?;
        self.synced_lsn.fetch_max(last_lsn, Ordering::AcqRel);
        Ok(())
    }

    pub fn last_lsn(&self) -> Lsn {
        self.tail.lock().last_lsn
    }

    /// The commit time of a recent record, or of the last one.
    pub fn time_us(&self, lsn: Lsn) -> u64 {
        let tail = self.tail.lock();
        let Some(back) = tail.last_lsn.checked_sub(lsn.saturating_add(1)) else { return tail.last_time_us };
        let times = &tail.earlier_times_us;
        times.get(back as usize).or(times.back()).copied().unwrap_or(tail.last_time_us)
    }

    /// Oldest first.
    pub fn files(&self) -> Vec<LogFile> {
        let tail = self.tail.lock();
        tail.closed.iter().copied().chain([tail.current(tail.end)]).collect()
    }

    /// Closes the current file if it holds records, so that they can be trimmed.
    pub fn close_file(&self) -> Result<()> {
        let mut tail = self.tail.lock();
        tail.check()?;
        if tail.last_lsn < tail.header.first_lsn { Ok(()) } else { self.start_file(&mut tail) }
    }

    /// Deletes the files that hold only records before `lsn`. Not to be run twice at once.
    pub fn trim(&self, lsn: Lsn) -> Result<()> {
        for pair in self.files().windows(2).take_while(|pair| pair[1].first_lsn <= lsn) {
            let (path, _no_followers) = (self.path(pair[0].first_lsn), self.opening.lock());
            self.disk.remove(&path).at(&path)?;
            self.tail.lock().closed.remove(0);
            // One at a time, so that a crash cannot leave a hole.
            self.disk.sync_dir(&self.dir).at(&self.dir)?;
        }
        Ok(())
    }

    /// Passes `visit` the records from `lsn` on. Nothing may be appended or trimmed meanwhile.
    pub fn replay(&self, lsn: Lsn, visit: &mut dyn FnMut(Entry) -> Result<()>) -> Result<()> {
        recovery::read_all(&*self.disk, &self.dir, lsn, visit).map(drop)
    }
}
