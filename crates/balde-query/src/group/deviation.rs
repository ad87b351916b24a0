//! `$stdDevPop` and `$stdDevSamp`.

use balde_value::{Value, simd};

use super::fold::{Fold, States};
use super::keys::Groups;
use crate::Result;
use crate::expr::{Expr, Scope};

/// Some numbers' count, their mean, and the sum of their squared distances from it.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    pub count: f64,
    mean: f64,
    squares: f64,
}

/// The sum of `term` over `numbers`, in lanes that do not wait for each other.
#[inline(always)]
fn sum_of(numbers: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let mut sums = [0.0; 16];
    let (chunks, rest) = numbers.as_chunks::<16>();
    chunks
        .iter()
        .for_each(|chunk| sums.iter_mut().zip(chunk).for_each(|(sum, &number)| *sum += term(number)));
    sums.into_iter().chain(rest.iter().map(|&number| term(number))).sum()
}

impl Moments {
    /// Of one number. One that is not finite has no distance from itself.
    #[inline]
    pub fn of(number: f64) -> Moments {
        Moments { count: 1.0, mean: number, squares: if number.is_finite() { 0.0 } else { f64::NAN } }
    }

    /// Welford's method.
    #[inline]
    pub fn add(&mut self, number: f64) {
        let distance = number - self.mean;
        self.count += 1.0;
        self.mean += distance / self.count;
        self.squares += distance * (number - self.mean);
    }

    #[inline]
    pub fn add_all(&mut self, numbers: &[f64]) {
        const MIN_FOR_LANES: usize = 32;
        match numbers.len() {
            ..MIN_FOR_LANES => numbers.iter().for_each(|&number| self.add(number)),
            _ => self.merge(Moments::in_two_passes(numbers)),
        }
    }

    fn in_two_passes(numbers: &[f64]) -> Moments {
        // Measuring from one of the numbers gives exactly no deviation if all are equal.
        let (count, first) = (numbers.len() as f64, numbers[0]);
        simd!({
            let mean = first + sum_of(numbers, |number| number - first) / count;
            Moments { count, mean, squares: sum_of(numbers, |number| (number - mean) * (number - mean)) }
        })
    }

    #[inline]
    pub fn merge(&mut self, other: Moments) {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            let (distance, share) = (other.mean - self.mean, other.count / (self.count + other.count));
            self.squares += other.squares + distance * distance * self.count * share;
            self.mean += distance * share;
            self.count += other.count;
        }
    }
}

#[derive(Clone, Copy)]
pub enum Deviation {
    Population,
    Sample,
}

impl Deviation {
    /// Null if there are too few numbers.
    #[inline]
    pub fn of(self, moments: Moments) -> Value {
        let count = moments.count - if let Deviation::Sample = self { 1.0 } else { 0.0 };
        if count > 0.0 { (moments.squares / count).sqrt().into() } else { Value::Null }
    }
}

impl Fold for Deviation {
    type State = Moments;

    fn start(&self, _: usize) -> Moments {
        Moments::default()
    }

    fn update(
        &self,
        states: &mut States<Self>,
        groups: &Groups,
        argument: &Expr,
        scope: &Scope,
    ) -> Result<()> {
        states.add_numbers(groups, &argument.evaluate(scope)?, &Moments::add_all);
        Ok(())
    }

    fn save(&self, Moments { count, mean, squares }: Moments) -> Value {
        [count, mean, squares].into_iter().collect()
    }

    fn merge(&self, state: &mut Moments, saved: &Value) -> Result<()> {
        if let Some(&[Value::Double(count), Value::Double(mean), Value::Double(squares)]) = saved.as_array() {
            state.merge(Moments { count, mean, squares });
        }
        Ok(())
    }

    fn finish(&self, state: Moments) -> Value {
        self.of(state)
    }

    fn held_bytes(_: &Moments) -> usize {
        0
    }
}
