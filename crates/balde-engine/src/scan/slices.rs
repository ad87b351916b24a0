//! Cutting a scan into slices of time, so that it can go in time order and stop early.
//!
//! A slice is made as wide as its wanted number of rows takes, supposing that each segment's
//! rows are spread evenly over its times. A wrong guess costs only time. Slices start small, in
//! case few rows are wanted, and grow.

use balde_query::{Direction, Result};
use balde_store::TimeRange;

use super::{Candidate, Plan};

const GROWTH: usize = 4;
/// Sorting a slice of this size stays within the CPU's caches.
const MAX_ROWS: usize = 1 << 17;
/// Each slice looks at every block that overlaps it. Where many segments cover the same times,
/// slices grow past their usual size, so that this many full ones get through them.
const MAX_VISITS: usize = 8;
/// Each slice searches every series, so it should bring a few rows of each.
const MIN_ROWS_PER_LONG_SERIES: usize = 2;

pub struct Slices {
    direction: Direction,
    rows: usize,
    /// The times not given yet. Descending, they are mirrored so that they too ascend.
    left: TimeRange,
}

impl Slices {
    pub fn new(direction: Direction, rows: usize, times: TimeRange) -> Slices {
        let mut slices = Slices { direction, rows: rows.clamp(1, MAX_ROWS), left: times };
        slices.left = slices.mirrored(times);
        slices
    }

    fn mirrored(&self, times: TimeRange) -> TimeRange {
        match self.direction {
            Direction::Ascending => times,
            Direction::Descending => TimeRange { min: !times.max, max: !times.min },
        }
    }

    /// The next slice, after the time that it starts from.
    pub fn next(&mut self, candidates: &mut [Candidate], plan: &Plan) -> Result<Option<(i64, TimeRange)>> {
        let (mut start, mut from, mut rows) = (None, self.left, 0.0);
        let (mut wanted_rows, mut max_rows) = (self.rows as f64, MAX_ROWS);
        // Walks from one edge of a segment to the next, between which the rate of rows is constant.
        let end = loop {
            let (mut rows_per_ms, mut stretch_end, mut searched_series) = (0.0, None::<i64>, 0.0);
            let mut open_rows = 0;
            for candidate in candidates.iter_mut() {
                let times = self.mirrored(candidate.times(plan)).intersection(from);
                if times.is_empty() {
                    continue;
                }
                let mut edge = times.min.saturating_sub(1);
                if times.min == from.min {
                    let width = candidate.segment.info().times.width();
                    let matched = candidate.matched(plan)?;
                    rows_per_ms += matched.rows as f64 / width;
                    // Series of a few rows are mostly in blocks of other times, which are not searched.
                    searched_series += matched.len().min(matched.rows / 64) as f64;
                    open_rows += matched.rows;
                    edge = times.max;
                }
                stretch_end = Some(stretch_end.map_or(edge, |end| end.min(edge)));
            }
            let Some(stretch_end) = stretch_end else { break self.left.max };
            if rows_per_ms > 0.0 {
                start.get_or_insert(from.min);
                max_rows = max_rows.max(open_rows / MAX_VISITS);
                wanted_rows = wanted_rows.max(searched_series * MIN_ROWS_PER_LONG_SERIES as f64);
                let end = from.min.saturating_add(((wanted_rows - rows).max(0.0) / rows_per_ms) as i64);
                if end <= stretch_end {
                    break end;
                }
                rows += rows_per_ms * TimeRange { min: from.min, max: stretch_end }.width();
            }
            match stretch_end.checked_add(1) {
                Some(next) => from.min = next,
                None => break stretch_end,
            }
        };
        let Some(start) = start else { return Ok(None) };
        self.left = end.checked_add(1).map_or_else(TimeRange::default, |min| TimeRange { min, ..self.left });
        self.rows = (wanted_rows as usize * GROWTH).min(max_rows);
        let slice = self.mirrored(TimeRange { min: start, max: end });
        Ok(Some((if self.direction == Direction::Ascending { slice.min } else { slice.max }, slice)))
    }
}
