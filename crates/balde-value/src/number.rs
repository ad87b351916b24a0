//! Arithmetic on doubles that must not lose precision.

/// The integer that a double is exactly, if an int64 can hold it.
#[inline]
pub fn double_to_i64(double: f64) -> Option<i64> {
    let int = double as i64;
    (int as f64 == double && int != i64::MAX).then_some(int)
}

/// A sum that carries its own rounding error, so that the order of the terms does not show in
/// the result. Partial sums from pages and threads can therefore be combined freely.
#[derive(Clone, Copy, Debug, Default)]
pub struct DoubleSum {
    pub sum: f64,
    pub error: f64,
}

/// Knuth's two-sum: the rounded sum, and exactly what the rounding lost.
#[inline(always)]
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

impl DoubleSum {
    #[inline(always)]
    pub fn add(&mut self, term: f64) {
        let (sum, error) = two_sum(self.sum, term);
        self.sum = sum;
        self.error += error;
    }

    pub fn add_int(&mut self, int: i128) {
        let rounded = int as f64;
        self.add(rounded);
        self.add((int - rounded as i128) as f64);
    }

    #[inline]
    pub fn merge(&mut self, other: DoubleSum) {
        self.add(other.sum);
        self.error += other.error;
    }

    pub fn of(terms: &[f64]) -> DoubleSum {
        const LANES: usize = 16;
        let mut total = DoubleSum::default();
        let (chunks, rest) = terms.as_chunks::<LANES>();
        if !chunks.is_empty() {
            let (sums, errors) = crate::simd!({
                let (mut sums, mut errors) = ([0.0; LANES], [0.0; LANES]);
                for chunk in chunks {
                    for lane in 0..LANES {
                        let (sum, error) = two_sum(sums[lane], chunk[lane]);
                        sums[lane] = sum;
                        errors[lane] += error;
                    }
                }
                (sums, errors)
            });
            sums.into_iter().zip(errors).for_each(|(sum, error)| total.merge(DoubleSum { sum, error }));
        }
        rest.iter().for_each(|&term| total.add(term));
        total
    }

    #[inline]
    pub fn total(self) -> f64 {
        // Once an infinity is added, the error is meaningless.
        if self.sum.is_finite() { self.sum + self.error } else { self.sum }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_terms_survive_large_ones_that_cancel() {
        let terms: Vec<f64> = [1e17, 1.0, -1e17].into_iter().cycle().take(3 * 41).collect();
        assert_eq!(DoubleSum::of(&terms).total(), 41.0);
        assert_eq!(DoubleSum::of(&[1.0, f64::INFINITY]).total(), f64::INFINITY);
    }
}
