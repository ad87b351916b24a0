//! `$sum`, `$avg`, `$count`, and `$integral`, which sums the areas between neighbours.

use std::ops::Range;

use balde_value::{DoubleSum, Type, Value, Vector};

use super::slider::{Slider, Summary, summarize};
use crate::datetime::Unit;
use crate::numbers::{Total, integer};
use crate::window::bounds::Axis;
use crate::window::frames::Frame;
use crate::window::numeric::{Column, MAX_EXACT, Number, Real, Results, with_columns};
use crate::window::rows::Rows;
use crate::window::sliding::{Kernel, WindowFunction};
use crate::{Context, Result, ensure};

impl Summary for Total {
    fn join(&self, later: &Total) -> Total {
        let mut total = self.clone();
        total.merge(later);
        total
    }
}

/// A [`Total`] of numbers that doubles hold exactly. With its error it holds their sum exactly
/// too, if they are integers.
#[derive(Clone, Copy, Default)]
struct QuickTotal {
    sum: DoubleSum,
    count: i64,
    has_int64: bool,
    has_double: bool,
}

impl Summary for QuickTotal {
    #[inline(always)]
    fn join(&self, later: &QuickTotal) -> QuickTotal {
        let mut sum = self.sum;
        sum.merge(later.sum);
        let (has_int64, has_double) = (self.has_int64 | later.has_int64, self.has_double | later.has_double);
        QuickTotal { sum, count: self.count + later.count, has_int64, has_double }
    }
}

impl QuickTotal {
    #[inline(always)]
    fn of_row(column: &Column<f64>, row: usize) -> QuickTotal {
        column.number(row).map_or_else(QuickTotal::default, |sum| QuickTotal {
            sum: DoubleSum { sum, error: 0.0 },
            count: 1,
            has_int64: column.types[row] == Type::Int64,
            has_double: column.types[row] == Type::Double,
        })
    }

    fn of_total(total: &Total) -> Option<QuickTotal> {
        let mut sum = total.doubles;
        sum.add_int(total.ints);
        let (has_int64, has_double) = (total.widest == Type::Int64, total.widest == Type::Double);
        total.decimals.is_none().then_some(QuickTotal { sum, count: total.count, has_int64, has_double })
    }

    #[inline]
    fn int_type(&self) -> Type {
        if self.has_int64 { Type::Int64 } else { Type::Int32 }
    }

    fn to_total(self) -> Total {
        let mut total = Total::default();
        match self.has_double {
            true => total.add_doubles(self.sum, self.count as usize),
            false => total.add_ints(
                self.int_type(),
                self.sum.sum as i128 + self.sum.error as i128,
                self.count as usize,
            ),
        }
        total
    }

    #[inline(always)]
    fn sum(self) -> Value {
        match self.sum.total() {
            sum if self.has_double => sum.into(),
            sum if sum.abs() <= MAX_EXACT as f64 => integer(sum as i64, self.int_type()),
            _ => self.to_total().sum(),
        }
    }

    #[inline(always)]
    fn mean(self) -> Value {
        if self.count == 0 { Value::Null } else { (self.sum.total() / self.count as f64).into() }
    }
}

fn total_of(value: &Value) -> Total {
    let mut total = Total::default();
    total.add(value);
    total
}

/// The total of the rows that have left the buffer but not the window.
#[derive(Clone, Default)]
struct Settled(Total);

impl Settled {
    fn add(&mut self, values: &Vector, rows: Range<usize>) {
        let earlier = if rows.start == 0 { std::mem::take(&mut self.0) } else { Total::default() };
        let values = values.slice(rows);
        self.0 = match Column::exact(&values) {
            Some(column) => {
                let total =
                    summarize(QuickTotal::default(), 0..values.len(), |row| QuickTotal::of_row(&column, row));
                earlier.join(&total.to_total())
            }
            None => summarize(earlier, 0..values.len(), |row| total_of(&values.get(row))),
        };
    }

    /// Gives `finish` the sum or the mean of the `rows` of each frame.
    fn kernel(
        &self,
        values: &Vector,
        is_mean: bool,
        rows: impl Fn(Frame) -> Range<usize> + Send + 'static,
        finish: impl Fn(Frame, Value) -> Value + Send + 'static,
    ) -> Kernel {
        if let Some((settled, column)) = QuickTotal::of_total(&self.0).zip(Column::exact(values)) {
            let mut slider = Slider::new(settled);
            return Box::new(move |frames| {
                Ok(Results::collect(frames.iter(), |&frame| {
                    let total = slider.slide(rows(frame), |row| QuickTotal::of_row(&column, row));
                    finish(frame, if is_mean { total.mean() } else { total.sum() })
                }))
            });
        }
        let (mut slider, values) = (Slider::new(self.0.clone()), values.to_values());
        Box::new(move |frames| {
            Ok(Results::collect(frames.iter(), |&frame| {
                let total = slider.slide(rows(frame), |row| total_of(&values[row]));
                finish(frame, if is_mean { total.mean() } else { total.sum() })
            }))
        })
    }
}

#[derive(Clone)]
pub struct MovingTotal {
    is_mean: bool,
    is_growing: bool,
    settled: Settled,
}

impl MovingTotal {
    pub fn new(is_mean: bool, is_growing: bool) -> MovingTotal {
        MovingTotal { is_mean, is_growing, settled: Settled::default() }
    }
}

impl WindowFunction for MovingTotal {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let is_growing = self.is_growing;
        // In MongoDB, a window that rows can leave forgets that its integers were int64.
        Ok(self.settled.kernel(&rows.arguments, self.is_mean, Frame::rows, move |_, result| match result {
            Value::Int64(sum) if !is_growing => Value::narrowest(sum),
            result => result,
        }))
    }

    fn settle(&mut self, rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        self.settled.add(&rows.arguments, settled);
        Ok(Vec::new())
    }
}

#[derive(Clone)]
pub struct Integral {
    unit: Option<Unit>,
    settled: Settled,
}

impl Integral {
    pub fn new(unit: Option<Unit>) -> Integral {
        Integral { unit, settled: Settled::default() }
    }
}

/// The trapezoid between each row and the next. That of a partition's last row is never read.
fn areas(rows: &Rows) -> Vector {
    fn between<R: Real>(x: &[R], y: &[R]) -> Vector {
        Results::collect(0..x.len(), |row| {
            let next = (row + 1).min(x.len() - 1);
            ((x[next] - x[row]) * (y[row] + y[next]) / R::from_number(Number::Int(2))).into()
        })
    }
    let (x, y) = (&rows.positions, &rows.arguments);
    with_columns!(x, y if true => between(&x.values, &y.values))
}

impl WindowFunction for Integral {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        Axis::of(self.unit).check(&rows.positions, "$integral")?;
        ensure!(
            rows.arguments.has_type(&Type::is_number).all(),
            5423900,
            "the input of $integral must be numbers"
        );
        let unit_ms = self.unit.and_then(Unit::milliseconds);
        let spans =
            |frame: Frame| frame.start as usize..frame.end.saturating_sub(1).max(frame.start) as usize;
        Ok(self.settled.kernel(&areas(rows), false, spans, move |frame, area| match (unit_ms, area) {
            _ if frame.is_empty() => Value::Null,
            (None, area) => area,
            (Some(ms), Value::Decimal(area)) => (area / ms.into()).into(),
            (Some(ms), area) => area.as_f64().map(|area| area / ms as f64).into(),
        }))
    }

    fn settle(&mut self, rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        self.settled.add(&areas(rows), settled);
        Ok(Vec::new())
    }
}
