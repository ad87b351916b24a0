//! `$first`, `$last`, and `$shift`, which is the first of a window of one row.

use std::ops::Range;

use balde_value::{Type, Value};

use crate::window::rows::{NO_ROW, Rows, pick};
use crate::window::sliding::{Kernel, WindowFunction};
use crate::{Context, Result};

#[derive(Clone)]
pub struct End {
    pub is_last: bool,
    /// The result of an empty window, and of a missing value.
    pub default: Value,
}

/// The first `count` of some rows, or the last.
pub fn end_rows(rows: Range<usize>, count: usize, is_last: bool) -> Range<u32> {
    let count = count.min(rows.len());
    let start = if is_last { rows.end - count } else { rows.start };
    start as u32..(start + count) as u32
}

impl WindowFunction for End {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let (values, End { is_last, default }) = (rows.arguments.clone(), self.clone());
        let exists = values.has_type(&|ty| ty != Type::Missing);
        Ok(Box::new(move |frames| {
            let rows = frames.iter().map(|frame| end_rows(frame.rows(), 1, is_last).next());
            let rows = rows.map(|row| row.filter(|&row| exists.get(row as usize)).unwrap_or(NO_ROW));
            Ok(pick(&values, rows.collect(), &default))
        }))
    }

    fn settle(&mut self, _rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        Ok(end_rows(settled, 1, self.is_last).collect())
    }
}
