//! `$derivative` and `$linearFill`, which draw a line through the two ends of a window.

use std::ops::Range;

use balde_value::vector::Bitmap;
use balde_value::{Type, Value, Vector};

use super::ends::end_rows;
use crate::datetime::Unit;
use crate::window::bounds::Axis;
use crate::window::frames::Frame;
use crate::window::numeric::{Column, Number, Real, Results, with_columns};
use crate::window::rows::{NO_ROW, Rows, changes, pick, present};
use crate::window::sliding::{Kernel, WindowFunction};
use crate::{Code, Context, Result, ensure};

/// Whether one can be subtracted from the other to give a number.
#[inline]
fn have_distance(a: Type, b: Type) -> bool {
    a.is_number() && b.is_number() || a == Type::Date && b == Type::Date
}

#[derive(Clone, Copy)]
pub struct Derivative(pub Option<Unit>);

impl Derivative {
    fn kernel<R: Real>(self, x: Column<R>, y: Column<R>) -> Kernel {
        let unit = self.0.and_then(Unit::milliseconds).map(|ms| R::from_number(Number::Int(ms)));
        Box::new(move |frames| {
            let mut ends = frames
                .iter()
                .filter_map(|frame| frame.ends())
                .map(|(first, last)| [y.types[first], y.types[last]]);
            if let Some([a, b]) = ends.find(|&[a, b]| !have_distance(a, b)) {
                let is_null =
                    [a, b].iter().any(|ty| matches!(ty, Type::Missing | Type::Null | Type::Undefined));
                let code = if is_null { Code(5624903) } else { Code::TYPE_MISMATCH };
                crate::fail!(code, "the input of $derivative must be numbers or dates, not {a} and {b}");
            }
            Ok(Results::collect(frames.iter(), |frame| {
                let Some((first, last)) = frame.ends() else { return Value::Null };
                let run = x.values[last] - x.values[first];
                if run.compare(R::from(0.0)).is_eq() {
                    return Value::Null;
                }
                let slope = (y.values[last] - y.values[first]) / run;
                unit.map_or(slope, |unit| slope * unit).into()
            }))
        })
    }
}

impl WindowFunction for Derivative {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let (x, y) = (&rows.positions, &rows.arguments);
        Axis::of(self.0).check(x, "$derivative")?;
        Ok(with_columns!(x, y if true => self.kernel(x, y)))
    }

    fn settle(&mut self, _rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        Ok(end_rows(settled, 1, false).collect())
    }
}

/// Its windows are [gaps](crate::window::frames::Framing::Gap).
#[derive(Clone, Copy)]
pub struct LinearFill;

impl LinearFill {
    fn kernel<R: Real>(values: Vector, x: Column<R>, y: Column<R>) -> Kernel {
        let known = present(&values);
        Box::new(move |frames| {
            let in_gap = |frame: &&Frame| frame.start < frame.row;
            let gaps: Vec<Frame> = frames.iter().filter(in_gap).copied().collect();
            let is_measurable =
                |frame: &Frame| have_distance(x.types[frame.start as usize], x.types[frame.end as usize - 1]);
            ensure!(
                gaps.iter().all(is_measurable),
                Code::TYPE_MISMATCH,
                "$linearFill cannot span from a number to a date"
            );
            let filled = Results::collect(gaps.iter(), |frame| {
                let (x, y) = (&x.values, &y.values);
                let [first, row, last] = [frame.start, frame.row, frame.end - 1].map(|row| row as usize);
                ((y[last] - y[first]) / (x[last] - x[first]) * (x[row] - x[first]) + y[first]).into()
            });
            let others = frames.iter().filter(|frame| !in_gap(frame));
            let others = others.map(|frame| if known.get(frame.row as usize) { frame.row } else { NO_ROW });
            let is_filled = Bitmap::from_slice(frames, |frame| in_gap(&frame));
            let parts =
                [(is_filled.clone(), filled), (!is_filled, pick(&values, others.collect(), &Value::Null))];
            Ok(Vector::union(parts).normalized())
        })
    }
}

impl WindowFunction for LinearFill {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let (x, y, code) = (&rows.positions, &rows.arguments, Code::TYPE_MISMATCH);
        let are_numbers = y.has_type(&Type::is_number).count() == present(y).count();
        ensure!(are_numbers, code, "$linearFill can fill only among numbers");
        let has_axis = x.has_type(&|ty| ty.is_number() || ty == Type::Date).all();
        ensure!(has_axis, code, "$linearFill must be sorted by numbers or dates");
        let mut distinct = changes(x, rows.partitions());
        distinct |= &rows.starts;
        distinct.set(0);
        ensure!(distinct.all(), 6050106, "$linearFill needs each sortBy value only once in a partition");
        Ok(with_columns!(x, y if true => LinearFill::kernel(rows.arguments.clone(), x, y)))
    }
}
