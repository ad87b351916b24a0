//! Scans that want only the first or last rows of each series, such as the latest reading of
//! every device. They search for those rows and read no others.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use balde_query::{Direction, Result};
use balde_store::{Segment, TimeRange, Weigh};
use balde_value::Fields;
use balde_value::vector::Ints;
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::series::{Matched, Span, meta_blocks};
use super::{Candidate, Plan};
use crate::Stored;

/// A hash of each series' meta value, which finds the same series in other segments.
struct Fingerprints(Vec<u128>);

impl Weigh for Fingerprints {
    fn size_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

fn fingerprints(segment: &Segment) -> Result<Arc<Fingerprints>> {
    static SEED: LazyLock<u64> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1);
    segment.derived("fingerprints", || {
        let mut hashes = Vec::with_capacity(segment.info().series);
        for block in meta_blocks(segment, &Fields::All) {
            hashes.extend(block?.1.pack().iter().map(|meta| xxh3_128_with_seed(meta, *SEED)));
        }
        Ok(Fingerprints(hashes))
    })
}

/// A segment's times, read a block at a time.
struct Times<'a> {
    matched: &'a Matched,
    current: Option<(usize, Ints)>,
}

impl Times<'_> {
    fn at(&mut self, row: u32) -> Result<i64> {
        let block_rows = self.matched.layout.block_rows;
        let block = row as usize / block_rows;
        let (_, times) = match self.current.take().filter(|(current, _)| *current == block) {
            Some(current) => self.current.insert(current),
            None => self.current.insert((block, self.matched.segment.times(block).stored()?)),
        };
        Ok(times.get(row as usize % block_rows))
    }

    /// The first of a series' `rows` whose time is above `bound`, or their end.
    fn first_above(&mut self, Range { mut start, mut end }: Range<u32>, bound: i64) -> Result<u32> {
        while start < end {
            let middle = start + (end - start) / 2;
            if self.at(middle)? > bound { end = middle } else { start = middle + 1 }
        }
        Ok(start)
    }

    fn narrow(&mut self, rows: Range<u32>, wanted: TimeRange) -> Result<Range<u32>> {
        let all = self.matched.segment.info().times;
        let start =
            if wanted.min > all.min { self.first_above(rows.clone(), wanted.min - 1)? } else { rows.start };
        Ok(start..if wanted.max < all.max {
            self.first_above(start..rows.end, wanted.max)?
        } else {
            rows.end
        })
    }
}

/// The first `count` of `rows` in this direction.
pub fn leading(rows: Range<u32>, direction: Direction, count: usize) -> Range<u32> {
    let count = count.min(rows.len()) as u32;
    match direction {
        Direction::Ascending => rows.start..rows.start + count,
        Direction::Descending => rows.end - count..rows.end,
    }
}

/// Leaves each candidate with at most `count` rows of a series, the first in `direction`. If one
/// is enough, a series is left in only the segment that has its very first. A segment with deleted rows is left whole.
pub fn keep(candidates: &mut [Candidate], plan: &Plan, direction: Direction, count: usize) -> Result<()> {
    // A time as a place in the direction's order.
    let place = |ms: i64| if direction == Direction::Ascending { ms } else { !ms };
    let first_place = |candidate: &Candidate| {
        let times = candidate.times(plan);
        place(times.min).min(place(times.max))
    };
    // With too many series to remember, each segment gives its own first row of each.
    const BYTES_PER_SERIES: usize = 200;
    let series: usize = candidates.iter().map(|candidate| candidate.segment.info().series).max().unwrap_or(0);
    let max_firsts = plan.context.share_bytes() / BYTES_PER_SERIES;
    let compares_segments = count == 1 && candidates.len() > 1 && series <= max_firsts;
    let mut order: Vec<usize> =
        (0..candidates.len()).filter(|&index| candidates[index].marks.is_none()).collect();
    order.sort_by_key(|&index| first_place(&candidates[index]));

    let mut kept: Vec<Vec<Span>> = vec![Vec::new(); candidates.len()];
    // For each series: the place of its first row so far, and where that is in `kept`.
    let mut firsts: HashMap<u128, (i64, usize, usize)> = HashMap::new();
    for index in order {
        let best_possible = first_place(&candidates[index]);
        let matched = candidates[index].matched(plan)?;
        let hashes =
            (compares_segments && matched.rows > 0).then(|| fingerprints(&matched.segment)).transpose()?;
        let mut times = Times { matched, current: None };
        for Span { series, rows } in (0..matched.len()).map(|span| matched.span(span)) {
            let hash = hashes.as_ref().map(|hashes| hashes.0[series as usize]);
            let rival = hash.and_then(|hash| firsts.get(&hash).copied());
            if rival.is_some_and(|(rival, ..)| rival <= best_possible) {
                continue;
            }
            let rows = leading(times.narrow(rows, plan.times)?, direction, count);
            if let (Some(hash), false) = (hash, rows.is_empty()) {
                let own = place(times.at(rows.start)?);
                match rival {
                    Some((rival, ..)) if rival <= own => continue,
                    Some((_, segment, span)) => kept[segment][span].rows = 0..0,
                    None => {}
                }
                if rival.is_some() || firsts.len() < max_firsts {
                    firsts.insert(hash, (own, index, kept[index].len()));
                }
            }
            kept[index].push(Span { series, rows });
        }
    }
    for (candidate, mut spans) in
        candidates.iter_mut().zip(kept).filter(|(candidate, _)| candidate.marks.is_none())
    {
        spans.retain(|span| !span.rows.is_empty());
        candidate.matched = Some(Arc::new(candidate.matched(plan)?.with_spans(spans)));
    }
    Ok(())
}
