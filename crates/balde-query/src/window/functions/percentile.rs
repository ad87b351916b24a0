//! `$median` and `$percentile`, which are exact by every method. The buffer's numbers are sorted
//! once, and a window is the set of their places.

use balde_value::key::double_code;

use super::lists::list_kernel;
use super::slider::{Change, follow};
use crate::group::Percentiles;
use crate::window::numeric::Column;
use crate::window::rows::Rows;
use crate::window::sliding::{Kernel, WindowFunction};
use crate::{Context, Result};

/// A set of places that finds its `n`th member in logarithmic time. It is a Fenwick tree: entry
/// `i` counts the members among the places before `i`, as many as `i`'s lowest bit is worth.
struct Places {
    counts: Vec<u32>,
    len: usize,
}

impl Places {
    fn change(&mut self, change: Change, place: usize) {
        let step = if let Change::Enters = change { 1 } else { -1 };
        self.len = self.len.wrapping_add_signed(step as isize);
        let mut entry = place + 1;
        while let Some(count) = self.counts.get_mut(entry) {
            *count = count.wrapping_add_signed(step);
            entry += 1 << entry.trailing_zeros();
        }
    }

    fn nth(&self, mut n: usize) -> usize {
        let mut place = 0;
        for bit in (0..=self.counts.len().ilog2()).rev() {
            if let Some(&count) = self.counts.get(place | 1 << bit).filter(|&&count| count as usize <= n) {
                n -= count as usize;
                place |= 1 << bit;
            }
        }
        place
    }
}

impl WindowFunction for Percentiles {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let column = Column::rounded(&rows.arguments);
        let keyed =
            |row| Some((double_code(column.number(row).filter(|number| !number.is_nan())?), row as u32));
        let mut sorted: Vec<(u64, u32)> = (0..rows.len()).filter_map(keyed).collect();
        sorted.sort_unstable();
        let mut place_of_row = vec![None; rows.len()];
        sorted.iter().zip(0u32..).for_each(|(&(_, row), place)| place_of_row[row as usize] = Some(place));

        let mut places = Places { counts: vec![0; sorted.len() + 1], len: 0 };
        let (percentiles, mut held) = (self.clone(), 0..0);
        Ok(list_kernel(move |frame| {
            follow(&mut held, frame.rows(), |change, row| {
                if let Some(place) = place_of_row[row] {
                    places.change(change, place as usize);
                }
            });
            percentiles.by_rank(places.len, |rank| column.values[sorted[places.nth(rank)].1 as usize])
        }))
    }
}
