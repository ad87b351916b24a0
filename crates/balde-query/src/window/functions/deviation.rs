//! `$stdDevPop` and `$stdDevSamp`.

use std::ops::Range;

use balde_value::Value;

use super::slider::{Slider, Summary, summarize};
use crate::group::{Deviation, Moments};
use crate::window::numeric::{Column, Results};
use crate::window::rows::Rows;
use crate::window::sliding::{Kernel, WindowFunction};
use crate::{Context, Result};

impl Summary for Moments {
    #[inline(always)]
    fn join(&self, later: &Moments) -> Moments {
        let mut moments = *self;
        moments.merge(*later);
        moments
    }
}

#[inline(always)]
fn of_row(column: &Column<f64>, row: usize) -> Moments {
    column.number(row).map_or_else(Moments::default, Moments::of)
}

#[derive(Clone, Copy)]
pub struct MovingDeviation {
    deviation: Deviation,
    is_growing: bool,
    settled: Moments,
}

impl MovingDeviation {
    pub fn new(deviation: Deviation, is_growing: bool) -> MovingDeviation {
        MovingDeviation { deviation, is_growing, settled: Moments::default() }
    }
}

impl WindowFunction for MovingDeviation {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let MovingDeviation { deviation, is_growing, settled } = *self;
        let (column, mut slider) = (Column::rounded(&rows.arguments), Slider::new(settled));
        Ok(Box::new(move |frames| {
            Ok(Results::collect(frames.iter(), |frame| {
                let moments = slider.slide(frame.rows(), |row| of_row(&column, row));
                // MongoDB answers two cases differently if rows can leave the window.
                match deviation.of(moments) {
                    Value::Double(result) if !is_growing && result.is_nan() => Value::Null,
                    Value::Double(_) if !is_growing && moments.count == 1.0 => Value::Int32(0),
                    result => result,
                }
            }))
        }))
    }

    fn settle(&mut self, rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        let earlier = if settled.start == 0 { self.settled } else { Moments::default() };
        let column = Column::rounded(&rows.arguments);
        self.settled = summarize(earlier, settled, |row| of_row(&column, row));
        Ok(Vec::new())
    }
}
