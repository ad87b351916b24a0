//! `$median` and `$percentile`. Anything but a number is passed over, and so is NaN.
//!
//! The method `discrete` gives one of the numbers, and `continuous` interpolates between two.
//! `approximate` is `discrete` until a group has many numbers, and then keeps only a digest.

use std::sync::Arc;

use balde_value::Value;

use super::digest::{Centroid, Digest};
use super::fold::{Fold, States};
use super::keys::Groups;
use crate::expr::{Expr, Scope};
use crate::{Code, Options, Parser, Result, ensure, error, fail};

/// How many numbers of a group the approximate method holds before it digests them.
const MAX_UNDIGESTED: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Approximate,
    Discrete,
    Continuous,
}

#[derive(Clone)]
pub struct Percentiles {
    method: Method,
    /// Each from 0 to 1. `$median` has none, and gives a number where the others give an array.
    fractions: Option<Arc<[f64]>>,
}

impl Parser {
    /// `$median` or `$percentile`, and its input.
    pub(crate) fn percentiles(&mut self, name: &str, argument: &Value) -> Result<(Percentiles, Expr)> {
        let mut options = Options::of(name, argument, 7429703)?;
        let input = options.take("input");
        let fractions = (name == "$percentile").then(|| options.take("p"));
        let method = options.required("method", Options::string)?;
        options.finish()?;
        ensure!(!input.is_missing(), Code::MISSING_FIELD, "{name} needs 'input'");
        let method = match &*method {
            "approximate" => Method::Approximate,
            "discrete" => Method::Discrete,
            "continuous" => Method::Continuous,
            _ => fail!(
                Code::BAD_VALUE,
                "the method of {name} is 'approximate', 'discrete' or 'continuous', not '{method}'"
            ),
        };
        let fractions = fractions.map(|fractions| self.fractions(&fractions)).transpose()?;
        Ok((Percentiles { method, fractions }, self.expression(&input)?))
    }

    fn fractions(&mut self, specification: &Value) -> Result<Arc<[f64]>> {
        let expr = self.expression(specification)?;
        let items = expr.as_const().and_then(Value::as_array).filter(|items| !items.is_empty());
        let items =
            items.ok_or_else(|| error!(7750301, "$percentile needs 'p', a constant array of numbers"))?;
        let fraction = |item: &Value| {
            let fraction = item.as_f64().filter(|fraction| (0.0..=1.0).contains(fraction));
            fraction
                .ok_or_else(|| error!(7750303, "each 'p' of $percentile is a number from 0 to 1, not {item}"))
        };
        items.iter().map(fraction).collect()
    }
}

impl Percentiles {
    /// The result for `count` numbers, of which `at` gives the one at a rank, from 0.
    pub fn by_rank(&self, count: usize, mut at: impl FnMut(usize) -> f64) -> Value {
        let mut one = |fraction: f64| match self.method {
            _ if count == 0 => Value::Null,
            Method::Continuous => {
                let rank = fraction * (count - 1) as f64;
                let (low, high) = (at(rank as usize), at(rank.ceil() as usize));
                (if low == high { low } else { (rank.ceil() - rank) * low + rank.fract() * high }).into()
            }
            _ => at(((fraction * count as f64).ceil() as usize).clamp(1, count) - 1).into(),
        };
        match &self.fractions {
            Some(fractions) => fractions.iter().map(|&fraction| one(fraction)).collect(),
            None => one(0.5),
        }
    }

    /// The exact result for numbers in any order, none of them NaN.
    fn of_numbers(&self, mut numbers: Vec<f64>) -> Value {
        // The ranks that hold their final number. Each later search lies between two of them.
        let mut settled: Vec<usize> = Vec::new();
        let count = numbers.len();
        self.by_rank(count, |rank| {
            if let Err(index) = settled.binary_search(&rank) {
                let start = index.checked_sub(1).map_or(0, |before| settled[before] + 1);
                let end = settled.get(index).copied().unwrap_or(count);
                numbers[start..end].select_nth_unstable_by(rank - start, f64::total_cmp);
                settled.insert(index, rank);
            }
            numbers[rank]
        })
    }

    pub fn of(&self, values: &[Value]) -> Value {
        self.of_numbers(values.iter().filter_map(Value::as_f64).filter(|number| !number.is_nan()).collect())
    }

    #[inline]
    fn add(&self, sample: &mut Sample, numbers: &[f64]) {
        if numbers.iter().fold(false, |any, number| any | number.is_nan()) {
            sample.numbers.extend(numbers.iter().filter(|number| !number.is_nan()));
        } else {
            sample.numbers.extend_from_slice(numbers);
        }
        if self.method == Method::Approximate && sample.numbers.len() > MAX_UNDIGESTED {
            sample.digest.add(&mut sample.numbers);
            sample.numbers.clear();
        }
    }
}

#[derive(Default)]
pub struct Sample {
    numbers: Vec<f64>,
    digest: Digest,
}

fn pack(numbers: &[f64]) -> Value {
    let bytes: Vec<[u8; 8]> = numbers.iter().map(|number| number.to_le_bytes()).collect();
    Value::Binary(0, bytes.as_flattened().into())
}

fn unpack(bytes: &[u8]) -> Vec<f64> {
    bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect()
}

impl Fold for Percentiles {
    type State = Sample;

    fn start(&self, _: usize) -> Sample {
        Sample::default()
    }

    fn update(
        &self,
        states: &mut States<Self>,
        groups: &Groups,
        argument: &Expr,
        scope: &Scope,
    ) -> Result<()> {
        states.add_numbers(groups, &argument.evaluate(scope)?, &|sample, numbers| self.add(sample, numbers));
        Ok(())
    }

    fn save(&self, Sample { numbers, digest }: Sample) -> Value {
        let centroids: Vec<[f64; 3]> = digest
            .0
            .iter()
            .map(|centroid| [centroid.mean, centroid.count, centroid.is_point.into()])
            .collect();
        vec![pack(&numbers), pack(centroids.as_flattened())].into()
    }

    fn merge(&self, sample: &mut Sample, saved: &Value) -> Result<()> {
        if let Some([Value::Binary(_, numbers), Value::Binary(_, centroids)]) = saved.as_array() {
            self.add(sample, &unpack(numbers));
            if !centroids.is_empty() {
                let centroid =
                    |&[mean, count, is_point]: &[f64; 3]| Centroid { mean, count, is_point: is_point != 0.0 };
                sample.digest.merge(unpack(centroids).as_chunks().0.iter().map(centroid));
            }
        }
        Ok(())
    }

    fn finish(&self, Sample { mut numbers, mut digest }: Sample) -> Value {
        if digest.0.is_empty() {
            return self.of_numbers(numbers);
        }
        digest.add(&mut numbers);
        self.by_rank(digest.count() as usize, |rank| digest.at(rank))
    }

    fn held_bytes(sample: &Sample) -> usize {
        sample.numbers.capacity() * size_of::<f64>() + size_of_val(&sample.digest.0[..])
    }
}
