//! Merging small segments into larger ones.
//!
//! Segments that are near each other in time are merged, so each covers a span that the data
//! itself sets. Late rows need no path of their own: they are a small segment like any other.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::Result;
use crate::pile::Pile;
use crate::store::Shared;
use crate::{Generation, Segment, SegmentInfo};

const MAX_ROWS: usize = 1 << 23;
/// Background merges wait for this many segments, so that a row is rewritten only a few times.
const MIN_INPUTS: usize = 4;

/// With this many rows in all, and in each series, merging would gain next to nothing.
const SETTLED_ROWS: usize = 1 << 19;
const SETTLED_ROWS_PER_SERIES: usize = 256;

fn merge_bytes(info: &SegmentInfo) -> usize {
    info.flat_bytes + info.meta_bytes
}

/// Whether two segments of like size have mostly the same times, so that each has only a sample of
/// every series, which compresses badly.
fn interleave(a: &SegmentInfo, b: &SegmentInfo) -> bool {
    let is_alike = 8 * a.rows.min(b.rows) >= a.rows.max(b.rows);
    is_alike && 2.0 * a.times.intersection(b.times).width() > a.times.union(b.times).width()
}

fn is_settled(info: &SegmentInfo, neighbours: &[&SegmentInfo], max_bytes: usize) -> bool {
    if neighbours.iter().any(|other| interleave(info, other)) {
        return merge_bytes(info) > max_bytes;
    }
    merge_bytes(info) > max_bytes / 2
        || info.rows > MAX_ROWS / 2
        || info.rows >= SETTLED_ROWS.max(info.series * SETTLED_ROWS_PER_SERIES)
}

/// The longest stretch of `candidates` that is worth merging. When `eager`, any two are.
fn choose(candidates: &[&SegmentInfo], max_bytes: usize, eager: bool) -> Option<Range<usize>> {
    let mut best: Option<Range<usize>> = None;
    for start in 0..candidates.len() {
        let (mut rows, mut bytes, mut largest) = (0, 0, 0);
        for (index, info) in candidates.iter().enumerate().skip(start) {
            (rows, bytes, largest) = (rows + info.rows, bytes + merge_bytes(info), largest.max(info.rows));
            if rows > MAX_ROWS || bytes > max_bytes {
                break;
            }
            let stretch = start..index + 1;
            let is_worth =
                if eager { stretch.len() > 1 } else { stretch.len() >= MIN_INPUTS && largest * 2 <= rows };
            if is_worth && best.as_ref().is_none_or(|best| stretch.len() > best.len()) {
                best = Some(stretch);
            }
        }
    }
    best
}

impl Shared {
    /// Rewrites one segment of which half is deleted or, when `eager`, any. Returns whether there was one.
    fn purge(&self, generation: &Arc<Generation>, eager: bool) -> Result<bool> {
        let state = generation.state.lock();
        let is_due = |segment: &Arc<Segment>| {
            let marks =
                state.marks.of(segment).filter(|marks| eager || 2 * marks.rows() >= segment.info().rows)?;
            Some((segment.clone(), marks.clone()))
        };
        let Some((segment, marks)) = state.segments.iter().find_map(is_due) else { return Ok(false) };
        drop(state);
        if marks.rows() >= segment.info().rows {
            self.relist(generation, None, &[segment], Vec::new(), |_| ())?;
        } else {
            let kept = Pile::of_segment(&segment, Some(&marks))?.sort(&self.cache);
            self.install(generation, &kept, &[segment], Vec::new(), |_| ())?;
        }
        Ok(true)
    }

    /// Drops deleted rows and merges, until nothing more is worth it.
    pub fn compact(&self, generation: &Arc<Generation>, eager: bool) -> Result<()> {
        let max_bytes = self.limits.compaction_bytes;
        while !self.ledger.lock().is_closed {
            // Taken afresh for each step, so that updates and deletes get their turn.
            let _compacting = generation.compacting.lock();
            if self.purge(generation, eager)? {
                continue;
            }
            let marks = generation.state.lock().marks.clone();
            let all = generation.state.lock().segments.clone();
            let is_candidate = |&(index, segment): &(usize, &Arc<Segment>)| {
                let neighbours = [index.wrapping_sub(1), index + 1]
                    .into_iter()
                    .filter_map(|index| Some(all.get(index)?.info()));
                !is_settled(segment.info(), &neighbours.collect::<Vec<_>>(), max_bytes)
                    && !segment.stands_alone.load(Relaxed)
            };
            let candidates: Vec<_> =
                all.iter().enumerate().filter(is_candidate).map(|(_, segment)| segment.clone()).collect();
            let infos: Vec<_> = candidates.iter().map(|segment| segment.info()).collect();
            let Some(stretch) = choose(&infos, max_bytes, eager) else { break };

            let (inputs, mut pile, mut merged) = (&candidates[stretch], Pile::default(), 0);
            for input in inputs {
                let next = Pile::of_segment(input, marks.of(input).map(|marks| &**marks))?;
                if merged > 0
                    && !(pile.suits(next.footprint()) && pile.size_bytes() + next.size_bytes() <= max_bytes)
                {
                    break;
                }
                pile.push_pile(&next);
                merged += 1;
            }
            match merged {
                1 => inputs[0].stands_alone.store(true, Relaxed),
                _ => {
                    self.install(generation, &pile.sort(&self.cache), &inputs[..merged], Vec::new(), |_| ())?
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TimeRange;

    #[test]
    fn equal_flushes_leave_few_segments_and_rewrite_each_row_few_times() {
        let info =
            |rows| SegmentInfo { rows, series: rows, times: TimeRange::ALL, flat_bytes: rows, meta_bytes: 0 };
        let (mut segments, mut rewritten) = (Vec::new(), 0);
        for _ in 0..1000 {
            segments.push(info(100));
            while let Some(stretch) = choose(&segments.iter().collect::<Vec<_>>(), usize::MAX, false) {
                let rows = segments[stretch.clone()].iter().map(|info| info.rows).sum();
                rewritten += rows;
                segments.splice(stretch, [info(rows)]);
            }
            assert!(segments.len() <= 12, "{} segments", segments.len());
        }
        assert!(rewritten <= 8 * 100_000, "{rewritten} rows rewritten");
    }
}
