//! What a running query may use: memory, disk and time.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use balde_value::Array;
use parking_lot::Mutex;

use crate::{Code, Result, ensure};

/// The memory that all queries together may hold in sorts and groups.
pub struct MemoryPool {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    spill_dir: PathBuf,
}

impl MemoryPool {
    pub fn new(limit_bytes: usize, spill_dir: PathBuf) -> Arc<MemoryPool> {
        Arc::new(MemoryPool { limit_bytes, used_bytes: AtomicUsize::new(0), spill_dir })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }
}

/// What a query's scans did.
#[derive(Default)]
pub struct ScanCounts {
    pub series_matched: AtomicUsize,
    pub blocks_skipped: AtomicUsize,
    pub blocks_from_statistics: AtomicUsize,
    pub keys_examined: AtomicUsize,
    pub rows_decoded: AtomicUsize,
}

pub struct Context {
    pool: Arc<MemoryPool>,
    used_bytes: AtomicUsize,
    pub allow_disk_use: bool,
    /// The value of `$$NOW`.
    pub now_ms: i64,
    /// The value of `$$USER_ROLES`.
    pub user_roles: Array,
    pub counts: ScanCounts,
    watch: Mutex<Watch>,
}

#[derive(Default)]
struct Watch {
    deadline: Option<Instant>,
    is_abandoned: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    next_poll: Option<Instant>,
}

/// How often a long query asks whether anybody still waits for it.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Context {
    pub fn new(pool: Arc<MemoryPool>, now_ms: i64) -> Context {
        let (used_bytes, counts, watch) = Default::default();
        Context { pool, used_bytes, allow_disk_use: true, now_ms, user_roles: Array::new(), counts, watch }
    }

    /// Makes the query fail at `deadline`, or once `is_abandoned` says so.
    pub fn watch(
        &self,
        deadline: Option<Instant>,
        is_abandoned: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    ) {
        *self.watch.lock() =
            Watch { deadline, is_abandoned, next_poll: Some(Instant::now() + POLL_INTERVAL) };
    }

    /// Fails if the query should stop. Every loop over batches calls it.
    pub fn check(&self) -> Result<()> {
        let mut watch = self.watch.lock();
        let Some(next_poll) = watch.next_poll else { return Ok(()) };
        let now = Instant::now();
        let is_on_time = watch.deadline.is_none_or(|deadline| now < deadline);
        ensure!(is_on_time, Code::MAX_TIME_EXPIRED, "the operation ran past its maxTimeMS");
        if now >= next_poll {
            let is_wanted = watch.is_abandoned.as_ref().is_none_or(|is_abandoned| !is_abandoned());
            ensure!(is_wanted, Code::INTERRUPTED, "the operation was interrupted");
            watch.next_poll = Some(now + POLL_INTERVAL);
        }
        Ok(())
    }

    /// The most that one query may hold. It leaves room for others.
    pub fn share_bytes(&self) -> usize {
        self.pool.limit_bytes / 2
    }

    pub(crate) fn spill_dir(&self) -> Result<&PathBuf> {
        let share = self.share_bytes() >> 20;
        let code = Code::DISK_USE_NOT_ALLOWED;
        ensure!(
            self.allow_disk_use,
            code,
            "the query needs more than its {share} MB of memory, and allowDiskUse is false"
        );
        Ok(&self.pool.spill_dir)
    }
}

/// Memory that an operator holds, counted against its query and the pool until it is dropped.
pub(crate) struct Reservation {
    context: Arc<Context>,
    bytes: usize,
}

impl Reservation {
    pub fn new(context: &Arc<Context>) -> Reservation {
        Reservation { context: context.clone(), bytes: 0 }
    }

    /// Records that the operator now holds `bytes`. Returns false if it should spill.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        let Context { pool, used_bytes, .. } = &*self.context;
        let [query, all] =
            [used_bytes, &pool.used_bytes].map(|used| used.fetch_add(change, Relaxed).wrapping_add(change));
        // Spilling very little frees nothing worth having, and would write a file per batch.
        bytes <= pool.limit_bytes / 64 || query <= self.context.share_bytes() && all <= pool.limit_bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
