//! A sort that can be stopped. Items are partitioned as in quicksort, with a check now and then,
//! until a part is so small that the standard sort finishes it in a few milliseconds.

use std::cmp::Ordering;

const ITEMS_PER_CHECK: usize = 1 << 15;

/// Puts the first `wanted` of `items` in their order. Equal items may change places.
pub fn sort_first<T: Copy, E>(
    items: &mut [T],
    wanted: usize,
    compare: impl Fn(&T, &T) -> Ordering + Copy,
    check: &impl Fn() -> Result<(), E>,
) -> Result<(), E> {
    if items.len() > ITEMS_PER_CHECK && is_sorted(items, compare, check)? {
        return Ok(());
    }
    let mut parts = vec![(0, items)];
    while let Some((start, part)) = parts.pop() {
        let Some(last) = wanted.checked_sub(start + 1) else { continue };
        check()?;
        if part.len() <= ITEMS_PER_CHECK {
            let part = if last < part.len() { part.select_nth_unstable_by(last, compare).0 } else { part };
            part.sort_unstable_by(compare);
            continue;
        }
        let mut sample: [T; 31] = std::array::from_fn(|_| part[fastrand::usize(..part.len())]);
        let pivot = *sample.select_nth_unstable_by(15, compare).1;
        let mut split = partition(part, |item| compare(item, &pivot).is_lt(), check)?;
        let has_lesser = split > 0;
        if !has_lesser {
            // The items that equal the least are in order once they are first.
            split = partition(part, |item| compare(item, &pivot).is_le(), check)?;
        }
        let (low, high) = part.split_at_mut(split);
        parts.push((start + split, high));
        parts.extend(has_lesser.then_some((start, low)));
    }
    Ok(())
}

fn is_sorted<T, E>(
    items: &[T],
    compare: impl Fn(&T, &T) -> Ordering,
    check: &impl Fn() -> Result<(), E>,
) -> Result<bool, E> {
    for start in (0..items.len()).step_by(ITEMS_PER_CHECK) {
        check()?;
        let stretch = &items[start..items.len().min(start + ITEMS_PER_CHECK + 1)];
        if !stretch.is_sorted_by(|a, b| compare(a, b).is_le()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Moves the items that pass to the front and counts them, without a branch on the outcome.
fn partition<T, E>(
    items: &mut [T],
    test: impl Fn(&T) -> bool,
    check: &impl Fn() -> Result<(), E>,
) -> Result<usize, E> {
    let mut passed = 0;
    for start in (0..items.len()).step_by(ITEMS_PER_CHECK) {
        check()?;
        for index in start..items.len().min(start + ITEMS_PER_CHECK) {
            let passes = test(&items[index]);
            items.swap(passed, index);
            passed += usize::from(passes);
        }
    }
    Ok(passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_sort() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (distinct, wanted) in [(1, 5), (3, 70_000), (1000, usize::MAX), (u32::MAX, 40_000), (9, 0)] {
            let mut items: Vec<u32> = (0..100_000).map(|_| rng.u32(..distinct)).collect();
            let mut expected = items.clone();
            expected.sort_unstable();
            assert_eq!(sort_first(&mut items, wanted, u32::cmp, &|| Ok::<_, ()>(())), Ok(()));
            assert!(items.iter().take(wanted).eq(expected.iter().take(wanted)), "{distinct}, {wanted}");
        }
    }
}
