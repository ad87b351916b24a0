//! Asking a server for many things at a time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// `work` on each of `items`, on so many threads, with the results in the same order.
pub fn map<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Relaxed)).filter(|&place| place < items.len());
    let drain = || Vec::from_iter(std::iter::from_fn(take).map(|place| (place, work(&items[place]))));
    let mut results: Vec<(usize, R)> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads.min(items.len())).map(|_| scope.spawn(drain)).collect();
        running
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause)))
            .collect()
    });
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}
