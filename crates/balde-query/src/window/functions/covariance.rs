//! `$covariancePop` and `$covarianceSamp`.

use std::ops::Range;

use balde_value::{Decimal, Value};

use super::slider::{Slider, Summary, summarize};
use crate::window::numeric::{Column, Number, Real, Results, with_columns};
use crate::window::rows::Rows;
use crate::window::sliding::{Kernel, WindowFunction};
use crate::{Context, Result};

/// Of some pairs of numbers. They are joined by the formula of Chan, Golub and LeVeque.
#[derive(Clone, Copy)]
struct Comoments<R> {
    count: f64,
    means: [R; 2],
    /// The sum of the products of the distances from the means.
    products: R,
    /// The sum of the pairs that are not finite, which is zero if there is none.
    infinite: f64,
}

impl<R: Real> Default for Comoments<R> {
    fn default() -> Comoments<R> {
        let zero = R::from_number(Number::Int(0));
        Comoments { count: 0.0, means: [zero; 2], products: zero, infinite: 0.0 }
    }
}

#[inline(always)]
fn whole<R: Real>(count: f64) -> R {
    R::from_number(Number::Int(count as i64))
}

impl<R: Real> Summary for Comoments<R> {
    #[inline(always)]
    fn join(&self, later: &Comoments<R>) -> Comoments<R> {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { *later } else { *self };
        }
        let count = self.count + later.count;
        let [dx, dy] = [0, 1].map(|axis| later.means[axis] - self.means[axis]);
        let [step_x, step_y] = [dx, dy].map(|distance| distance * whole(later.count) / whole(count));
        Comoments {
            count,
            means: [self.means[0] + step_x, self.means[1] + step_y],
            products: self.products + later.products + dx * step_y * whole(self.count),
            infinite: self.infinite + later.infinite,
        }
    }
}

impl<R: Real> Comoments<R> {
    #[inline(always)]
    fn of_row(x: &Column<R>, y: &Column<R>, row: usize) -> Comoments<R> {
        let Some((x, y)) = x.number(row).zip(y.number(row)) else { return Comoments::default() };
        let infinite =
            [x, y].map(|value| Some(value.to_f64()).filter(|value| !value.is_finite()).unwrap_or(0.0));
        Comoments { count: 1.0, means: [x, y], infinite: infinite[0] + infinite[1], ..Comoments::default() }
    }

    fn convert<S: Real>(self) -> Comoments<S> {
        let Comoments { count, means, products, infinite } = self;
        let convert = |real: R| S::from_number(real.to_number());
        Comoments { count, means: means.map(convert), products: convert(products), infinite }
    }

    fn has_decimal(&self) -> bool {
        self.means.iter().any(|mean| matches!(mean.to_number(), Number::Decimal(_)))
    }
}

/// The arguments are documents of `x` and `y`.
#[derive(Clone, Copy)]
pub struct Covariance {
    is_sample: bool,
    settled: Comoments<Number>,
}

impl Covariance {
    pub fn new(is_sample: bool) -> Covariance {
        Covariance { is_sample, settled: Comoments::default() }
    }

    fn kernel<R: Real>(self, x: Column<R>, y: Column<R>) -> Kernel {
        let mut slider = Slider::new(self.settled.convert());
        Box::new(move |frames| {
            Ok(Results::collect(frames.iter(), |frame| {
                let moments = slider.slide(frame.rows(), |row| Comoments::of_row(&x, &y, row));
                match moments.count - f64::from(self.is_sample) {
                    ..1.0 => Value::Null,
                    degrees if moments.infinite == 0.0 => (moments.products / whole(degrees)).into(),
                    _ if moments.has_decimal() => Decimal::from_f64(moments.infinite).into(),
                    _ => moments.infinite.into(),
                }
            }))
        })
    }
}

impl WindowFunction for Covariance {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let [x, y] = ["x", "y"].map(|name| rows.arguments.field(name));
        Ok(with_columns!(x, y if !self.settled.has_decimal() => self.kernel(x, y)))
    }

    fn settle(&mut self, rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        let earlier = if settled.start == 0 { self.settled } else { Comoments::default() };
        let [x, y] = ["x", "y"].map(|name| rows.arguments.field(name));
        self.settled = with_columns!(x, y if !earlier.has_decimal() => {
            summarize(earlier.convert(), settled, |row| Comoments::of_row(&x, &y, row)).convert()
        });
        Ok(Vec::new())
    }
}
