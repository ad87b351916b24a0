//! Finding one order of fields that all documents agree with.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Orders `count` fields so that in each pair `(a, b)`, `a` comes before `b`, and otherwise as
/// they are numbered. There is no such order if two documents disagree or one repeats a name.
pub(super) fn common_order(
    count: usize,
    pairs: impl Iterator<Item = (u32, u32)> + Clone,
) -> Option<Vec<u32>> {
    if pairs.clone().all(|(before, after)| before < after) {
        return Some((0..count as u32).collect());
    }
    let mut followers = vec![Vec::new(); count];
    let mut waiting_for = vec![0u32; count];
    for (before, after) in pairs {
        followers[before as usize].push(after);
        waiting_for[after as usize] += 1;
    }
    let mut ready: BinaryHeap<_> =
        (0..count as u32).filter(|&i| waiting_for[i as usize] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(count);
    while let Some(Reverse(field)) = ready.pop() {
        order.push(field);
        for &follower in &followers[field as usize] {
            waiting_for[follower as usize] -= 1;
            if waiting_for[follower as usize] == 0 {
                ready.push(Reverse(follower));
            }
        }
    }
    (order.len() == count).then_some(order)
}

/// `items` rearranged into `order`.
pub(super) fn arrange<T: Clone>(items: &[T], order: &[u32]) -> Vec<T> {
    super::Selection::Indices(order).gather(items)
}
