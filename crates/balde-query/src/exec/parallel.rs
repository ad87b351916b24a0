//! The threads that large queries share.

use std::cell::Cell;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Values and expressions are walked recursively. Only the pages that get used cost memory.
pub const STACK_BYTES: usize = 32 << 20;

pub static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// One thread fewer than there are cores, because the query's own thread works too.
static POOL: LazyLock<ThreadPool> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads((*CORES - 1).max(1)).stack_size(STACK_BYTES);
    builder.thread_name(|index| format!("query-{index}")).build().expect("threads can be started")
});

thread_local! {
    /// Work that is already shared out is not shared again. It may hold a lock that the pool's
    /// threads are waiting for, and then they would never come to help.
    static IS_SHARING: Cell<bool> = const { Cell::new(false) };
}

struct Sharing;

impl Drop for Sharing {
    fn drop(&mut self) {
        IS_SHARING.set(false);
    }
}

/// `work` on each of `items`, with the results in the same order. Threads take the next item
/// as they become free.
pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let helpers = items.len().min(*CORES).saturating_sub(1);
    if helpers == 0 || IS_SHARING.get() {
        return items.into_iter().map(work).collect();
    }
    let (queue, results) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().next();
    let drain = || {
        IS_SHARING.set(true);
        let _sharing = Sharing;
        while let Some((index, item)) = next() {
            let result = work(item);
            results.lock().push((index, result));
        }
    };
    POOL.in_place_scope(|scope| {
        (0..helpers).for_each(|_| scope.spawn(|_| drain()));
        drain();
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
