//! Functions of time that keep one value for a while, such as the hour or the day.
//!
//! Rows of a series come in time order, so such a function is computed once per step, and the
//! rest of the step is found by comparing. Nothing relies on the order: without it the runs are
//! just short.

use std::ops::RangeInclusive;

use balde_value::vector::{Ints, Lane};
use balde_value::{Value, Vector, simd, with_lanes};

/// A function's value at some instant, and instants around it at which it is the same.
pub type Step = (Value, RangeInclusive<i64>);

/// How many leading lanes lie in `low..=high`.
#[inline(always)]
fn leading_within<L: Lane>(lanes: &[L], low: L, high: L) -> usize {
    const CHUNK: usize = 32;
    let is_within = |lane: &L| (low <= *lane) & (*lane <= high);
    let chunks = lanes.as_chunks::<CHUNK>().0.iter();
    let start =
        CHUNK * chunks.take_while(|chunk| chunk.iter().fold(true, |all, lane| all & is_within(lane))).count();
    start + lanes[start..].iter().take_while(|lane| is_within(lane)).count()
}

/// `step_at` for each of `dates`, as runs. It is nothing if `step_at` ever is.
pub fn per_step(dates: &Ints, step_at: impl FnMut(i64) -> Option<Step>) -> Option<Vector> {
    with_lanes!(&dates.lanes, lanes => find_runs(dates.base, lanes, step_at))
}

fn find_runs<L: Lane>(
    base: i64,
    lanes: &[L],
    mut step_at: impl FnMut(i64) -> Option<Step>,
) -> Option<Vector> {
    // The steps found so far, in time order. Each series of a block crosses the same ones.
    let mut known: Vec<(L, L, u32)> = Vec::new();
    let (mut values, mut ends, mut codes) = (Vec::new(), Vec::new(), Vec::new());
    let (mut row, mut next) = (0, 0);
    simd!({
        while let Some(&lane) = lanes.get(row) {
            let holds =
                |index: usize| known.get(index).is_some_and(|&(low, high, _)| low <= lane && lane <= high);
            let index = if holds(next) { next } else { known.partition_point(|&(_, high, _)| high < lane) };
            if !holds(index) {
                let (value, span) = step_at(base.wrapping_add_unsigned(lane.widen()))?;
                let to_lane = |ms: i64| L::truncate(ms.max(base).abs_diff(base).min(L::MAX));
                known.insert(index, (to_lane(*span.start()), to_lane(*span.end()), values.len() as u32));
                values.push(value);
            }
            let (low, high, code) = known[index];
            row += 1 + leading_within(&lanes[row + 1..], low, high);
            ends.push(row as u32);
            codes.push(code);
            next = index + 1;
        }
        Some(())
    })?;
    Some(Vector::runs(ends.into(), Vector::from_values(values).take(&codes)))
}
