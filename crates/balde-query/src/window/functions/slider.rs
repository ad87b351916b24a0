//! Summaries of a sliding window, by the method of two stacks.
//!
//! The window is split in two. The older part keeps a summary of each of its suffixes, and the
//! newer part one of all its rows. When the older part is used up, the whole window becomes it.
//! So a row is joined at most three times and nothing is ever subtracted: a huge value, an
//! infinity or a rounding error leaves no trace once it has left the window.

use std::ops::Range;

/// What is known of some consecutive rows.
pub trait Summary: Clone + Default + Send + 'static {
    fn join(&self, later: &Self) -> Self;
}

pub fn summarize<S: Summary>(earlier: S, rows: Range<usize>, of_row: impl Fn(usize) -> S) -> S {
    rows.fold(earlier, |summary, row| summary.join(&of_row(row)))
}

pub struct Slider<S> {
    /// Entry `i` is of the `i + 1` rows before `middle`.
    suffixes: Vec<S>,
    middle: usize,
    /// Of the rows from `middle` to `end`.
    newer: S,
    end: usize,
}

impl<S: Summary> Slider<S> {
    /// `settled` counts towards the windows that start at row 0.
    pub fn new(settled: S) -> Slider<S> {
        Slider { suffixes: Vec::new(), middle: 0, newer: settled, end: 0 }
    }

    #[inline(always)]
    pub fn slide(&mut self, window: Range<usize>, of_row: impl Fn(usize) -> S) -> S {
        if window.start > self.middle {
            let mut suffix = S::default();
            self.suffixes.clear();
            self.suffixes.extend(window.clone().rev().map(|row| {
                suffix = of_row(row).join(&suffix);
                suffix.clone()
            }));
            (self.middle, self.newer, self.end) = (window.end, S::default(), window.end);
            return suffix;
        }
        while self.end < window.end {
            self.newer = self.newer.join(&of_row(self.end));
            self.end += 1;
        }
        match self.middle - window.start {
            0 => self.newer.clone(),
            older => self.suffixes[older - 1].join(&self.newer),
        }
    }
}

pub enum Change {
    Enters,
    Leaves,
}

/// For state that rows can be taken out of: moves `held` to `window`, and tells of each change.
#[inline]
pub fn follow(held: &mut Range<usize>, window: Range<usize>, mut apply: impl FnMut(Change, usize)) {
    (held.start..held.end.min(window.start)).for_each(|row| apply(Change::Leaves, row));
    (held.end.max(window.start)..window.end).for_each(|row| apply(Change::Enters, row));
    *held = window;
}
