//! Finding the rows in each row's window. Both edges only move forward, so each row is passed
//! once, and a function can update its state and need not start again.

use std::ops::Range;

use super::bounds::{Bound, Bounds};
use super::numeric::{Number, Real, with_columns};
use super::rows::{Rows, present};
use crate::Result;
use crate::datetime::{Unit, Zone};

/// A row and its window. `start <= end`, and neither is before that of the frame before.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub row: u32,
    pub start: u32,
    pub end: u32,
}

impl Frame {
    #[inline]
    pub fn rows(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// The first and last rows of the window.
    #[inline]
    pub fn ends(self) -> Option<(usize, usize)> {
        (!self.is_empty()).then(|| (self.start as usize, self.end as usize - 1))
    }
}

#[derive(Clone, Copy)]
pub enum Framing {
    Bounds(Bounds),
    /// For a row in a gap between two that have values: from the one to the other. Any other row
    /// is alone in its window.
    Gap,
}

impl Framing {
    /// The frames from `from.row` on, as far as later rows cannot change them. Their edges are not
    /// before those of `from`.
    pub fn frames(&self, rows: &Rows, from: Frame, is_ended: bool) -> Result<Vec<Frame>> {
        let mut frames = Vec::with_capacity(rows.len() - from.row as usize);
        let partitions = rows.partitions().map(|partition| {
            let is_whole = is_ended || partition.end < rows.len();
            (partition, is_whole)
        });
        match self {
            Framing::Gap => around_gaps(rows, partitions, from, &mut frames),
            Framing::Bounds(bounds @ Bounds { axis: None, .. }) => {
                within::<f64>(bounds, &[], partitions, from, &mut frames)
            }
            Framing::Bounds(bounds @ Bounds { axis: Some(axis), lower, upper }) => {
                let positions = &rows.positions;
                axis.check(positions, "a range")?;
                let is_exact = [lower, upper].iter().filter_map(|bound| bound.offset()).all(Number::is_exact);
                with_columns!(positions if is_exact => within(bounds, &positions.values, partitions, from, &mut frames));
            }
        }
        Ok(frames)
    }
}

/// One side of the window.
struct Edge<'a, R, const IS_UPPER: bool> {
    bound: Bound,
    distance: R,
    positions: &'a [R],
    at: usize,
}

impl<'a, R: Real, const IS_UPPER: bool> Edge<'a, R, IS_UPPER> {
    fn new(bound: Bound, positions: &'a [R], at: u32) -> Self {
        Edge {
            bound,
            distance: bound.offset().map_or(R::from(0.0), R::from_number),
            positions,
            at: at as usize,
        }
    }

    /// Moves to its place for `row`, which is past the partition's end if it needs later rows.
    #[inline(always)]
    fn advance(&mut self, row: usize, partition: &Range<usize>) -> usize {
        let limit = match self.bound {
            Bound::Unbounded => return if IS_UPPER { usize::MAX } else { partition.start },
            Bound::Rows(count) => {
                return row
                    .saturating_add_signed(count as isize + isize::from(IS_UPPER))
                    .max(partition.start);
            }
            Bound::Distance(_) => self.positions[row] + self.distance,
            Bound::Months(months) => months_after(self.positions[row], months),
        };
        let is_passed = |position: R| {
            if IS_UPPER { position.compare(limit).is_le() } else { position.compare(limit).is_lt() }
        };
        self.at = self.at.max(partition.start);
        while self.at < partition.end && is_passed(self.positions[self.at]) {
            self.at += 1;
        }
        self.at + usize::from(self.at == partition.end)
    }
}

/// A date too far off to exist is beyond every other.
fn months_after<R: Real>(date: R, months: i64) -> R {
    let ms = if let Number::Int(ms) = date.to_number() { ms } else { date.to_f64() as i64 };
    let moved = Zone::Utc.checked_add(ms, Unit::Month, months);
    R::from_number(moved.map_or(Number::Double(months as f64 * f64::INFINITY), Number::Int))
}

fn within<R: Real>(
    bounds: &Bounds,
    positions: &[R],
    partitions: impl Iterator<Item = (Range<usize>, bool)>,
    from: Frame,
    frames: &mut Vec<Frame>,
) {
    let mut lower = Edge::<R, false>::new(bounds.lower, positions, from.start);
    let mut upper = Edge::<R, true>::new(bounds.upper, positions, from.end);
    for (partition, is_whole) in partitions {
        for row in partition.start.max(from.row as usize)..partition.end {
            let start = lower.advance(row, &partition);
            let end = upper.advance(row, &partition).max(start);
            if end > partition.end && !is_whole {
                return;
            }
            let [start, end] = [start, end].map(|edge| edge.min(partition.end) as u32);
            frames.push(Frame { row: row as u32, start, end });
        }
    }
}

fn around_gaps(
    rows: &Rows,
    partitions: impl Iterator<Item = (Range<usize>, bool)>,
    from: Frame,
    frames: &mut Vec<Frame>,
) {
    let known = present(&rows.arguments);
    let mut known = known.ones().peekable();
    for (partition, is_whole) in partitions {
        let mut before = None;
        for row in partition.clone() {
            before = known.next_if_eq(&row).or(before);
            let (start, last) = match (before, known.peek().filter(|&&after| after < partition.end)) {
                (Some(before), Some(&after)) if before < row => (before, after),
                (Some(before), None) if before < row && !is_whole => return,
                _ => (row, row),
            };
            if row >= from.row as usize {
                frames.push(Frame { row: row as u32, start: start as u32, end: last as u32 + 1 });
            }
        }
    }
}
