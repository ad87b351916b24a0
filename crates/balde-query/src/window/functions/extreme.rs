//! `$min`, `$max` and `$minMaxScaler`. Values become codes that order as they do, so one loop
//! serves every type.

use std::ops::Range;

use balde_value::vector::Bitmap;
use balde_value::{Type, Value, Vector};

use super::slider::{Slider, Summary};
use crate::sort::codes;
use crate::window::numeric::{Column, Number, Real, Results, with_columns};
use crate::window::rows::{NO_ROW, Rows, pick, present};
use crate::window::sliding::{Kernel, WindowFunction};
use crate::{Collator, Context, Result, ensure};

/// A row's merit: its code, and below that what breaks a tie. Zero is no row.
#[derive(Clone, Copy, Default)]
struct Merit(u128);

impl Summary for Merit {
    #[inline(always)]
    fn join(&self, later: &Merit) -> Merit {
        Merit(self.0.max(later.0))
    }
}

/// Finds the best row of each window.
struct Contest {
    codes: Vec<u64>,
    entrants: Bitmap,
    /// These turn over the order of the codes, and of the rows.
    code_mask: u64,
    row_mask: u32,
    slider: Slider<Merit>,
}

impl Contest {
    fn new(keys: &Vector, is_max: bool, last_wins_ties: bool) -> Contest {
        Contest {
            codes: codes(&keys.or_null()),
            entrants: present(keys),
            code_mask: if is_max { 0 } else { u64::MAX },
            row_mask: if last_wins_ties { 0 } else { u32::MAX },
            slider: Slider::new(Merit(0)),
        }
    }

    #[inline(always)]
    fn winner(&mut self, window: Range<usize>) -> u32 {
        let Merit(best) = self.slider.slide(window, |row| {
            let merit = u128::from(self.codes[row] ^ self.code_mask) << 64
                | 1 << 32
                | u128::from(row as u32 ^ self.row_mask);
            Merit(if self.entrants.get(row) { merit } else { 0 })
        });
        if best == 0 { NO_ROW } else { best as u32 ^ self.row_mask }
    }
}

#[derive(Clone)]
pub struct MovingExtreme {
    pub is_max: bool,
    pub is_growing: bool,
    pub collator: Collator,
}

impl MovingExtreme {
    fn contest(&self, rows: &Rows) -> Contest {
        // Of 1 and 1.0, MongoDB takes the later only as the maximum of a window that rows can leave.
        Contest::new(&self.collator.keys(&rows.arguments), self.is_max, self.is_max && !self.is_growing)
    }
}

impl WindowFunction for MovingExtreme {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let (mut contest, values) = (self.contest(rows), rows.arguments.clone());
        Ok(Box::new(move |frames| {
            Ok(pick(&values, frames.iter().map(|frame| contest.winner(frame.rows())).collect(), &Value::Null))
        }))
    }

    fn settle(&mut self, rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        Ok(Some(self.contest(rows).winner(settled)).into_iter().filter(|&row| row != NO_ROW).collect())
    }
}

/// Maps the window's least value to `min` and its greatest to `max`.
#[derive(Clone)]
pub struct Scaler {
    pub min: Value,
    pub max: Value,
}

impl Scaler {
    fn contests(rows: &Rows) -> [Contest; 2] {
        [false, true].map(|is_max| Contest::new(&rows.arguments, is_max, false))
    }

    fn kernel<R: Real>(&self, rows: &Rows, column: Column<R>) -> Kernel {
        let [min, max] =
            [&self.min, &self.max].map(|end| Number::of(end).map_or(R::from(0.0), R::from_number));
        let (mut contests, if_flat) = (Scaler::contests(rows), self.min.clone());
        Box::new(move |frames| {
            Ok(Results::collect(frames.iter(), |frame| {
                let [low, high] =
                    contests.each_mut().map(|contest| column.values[contest.winner(frame.rows()) as usize]);
                if low.compare(high).is_eq() {
                    return if_flat.clone();
                }
                ((column.values[frame.row as usize] - low) / (high - low) * (max - min) + min).into()
            }))
        })
    }
}

impl WindowFunction for Scaler {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let values = &rows.arguments;
        ensure!(
            values.has_type(&Type::is_number).all(),
            10487001,
            "the input of $minMaxScaler must be numbers"
        );
        let is_exact = [&self.min, &self.max].into_iter().filter_map(Number::of).all(Number::is_exact);
        Ok(with_columns!(values if is_exact => self.kernel(rows, values)))
    }

    fn settle(&mut self, rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        let winners = Scaler::contests(rows).map(|mut contest| contest.winner(settled.clone()) as usize);
        Ok(settled.filter(|row| winners.contains(row)).map(|row| row as u32).collect())
    }
}
