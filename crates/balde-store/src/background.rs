//! The store's threads. However many collections there are, there are three.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::MutexGuard;

use crate::Record;
use crate::error::Result;
use crate::store::Shared;

/// How long a write that did not ask for a sync can go without one.
const SYNC_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How often to look for work that nobody announces.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Ends the process if its thread panics while it lives. Going on could hang writers or lose
/// rows, and a restart redoes everything from the log.
pub struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}

pub struct Workers(Vec<JoinHandle<()>>);

impl Workers {
    pub fn start(shared: &Arc<Shared>) -> Workers {
        let spawn = |name: &str, job: fn(&Shared)| {
            let shared = shared.clone();
            std::thread::Builder::new()
                .name(name.into())
                .spawn(move || {
                    let _guard = AbortOnPanic;
                    job(&shared)
                })
                .expect("a thread can be started")
        };
        let start = || vec![spawn("flush", flush), spawn("compact", compact), spawn("sync", sync)];
        Workers(shared.limits.has_threads.then(start).unwrap_or_default())
    }

    /// Waits for the threads, which end once the store is closed.
    pub fn join(self) {
        self.0.into_iter().for_each(|thread| _ = thread.join());
    }
}

fn report(job: &str, result: &Result<()>) {
    if let Err(error) = result {
        tracing::error!("{job} failed: {error}");
    }
}

fn flush(shared: &Shared) {
    let mut ledger = shared.ledger.lock();
    while !ledger.is_closed {
        let due = shared.due_for_flush(&ledger);
        let result = MutexGuard::unlocked(&mut ledger, || {
            // First, because what it frees may be the room that a flush needs.
            report("deleting old segments", &shared.sweep());
            let flushed = due.iter().try_for_each(|generation| shared.flush(generation));
            report("a flush", &flushed);
            let trimmed = shared.trim_log(false);
            report("trimming the log", &trimmed);
            flushed.and(trimmed)
        });
        ledger.flush_error = result.err();
        if ledger.flush_error.is_some() {
            shared.head_shrank.notify_all();
            MutexGuard::unlocked(&mut ledger, || std::thread::sleep(RETRY_INTERVAL));
        } else if !ledger.is_closed && shared.due_for_flush(&ledger).is_empty() {
            shared.flush_due.wait_for(&mut ledger, CHECK_INTERVAL);
        }
    }
}

fn compact(shared: &Shared) {
    let mut ledger = shared.ledger.lock();
    while !ledger.is_closed {
        let changed = std::mem::take(&mut ledger.to_compact);
        if changed.is_empty() {
            shared.compaction_due.wait(&mut ledger);
        }
        MutexGuard::unlocked(&mut ledger, || {
            changed
                .values()
                .for_each(|generation| report("a compaction", &shared.compact(generation, false)));
        });
    }
}

fn sync(shared: &Shared) {
    let (mut synced_lsn, mut witness_lsn) = (shared.shard.last_lsn(), shared.shard.last_lsn());
    while !shared.ledger.lock().is_closed {
        let last_lsn = shared.shard.last_lsn();
        if last_lsn == synced_lsn && last_lsn != witness_lsn {
            // Only a later record shows that the last was synced, and so is damaged and not torn if it cannot be read.
            witness_lsn = shared.shard.append(Record::new(Vec::new())).unwrap_or(last_lsn);
        }
        // A failure poisons the log, which every later write reports.
        _ = shared.shard.sync(last_lsn);
        synced_lsn = last_lsn;
        std::thread::sleep(SYNC_INTERVAL);
    }
}
