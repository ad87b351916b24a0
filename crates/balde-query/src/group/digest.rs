//! A t-digest: many numbers summed up by a few thousand centroids, small near both ends.
//!
//! A percentile's rank is off by about 0.05% of the count at the median, and by less further
//! out. The least and the greatest number are exact, and so is any that is very common.

/// About how many centroids there are. There can be twice as many.
const CENTROIDS: f64 = 2000.0;

#[derive(Clone, Copy)]
pub struct Centroid {
    pub mean: f64,
    pub count: f64,
    /// Whether all its numbers are equal.
    pub is_point: bool,
}

/// Centroids by ascending mean.
#[derive(Default)]
pub struct Digest(pub Vec<Centroid>);

impl Digest {
    /// Takes in numbers that are not NaN, and leaves them sorted.
    pub fn add(&mut self, numbers: &mut [f64]) {
        numbers.sort_unstable_by(f64::total_cmp);
        let point = |equal: &[f64]| Centroid { mean: equal[0], count: equal.len() as f64, is_point: true };
        self.merge(numbers.chunk_by(|a, b| a == b).map(point));
    }

    pub fn merge(&mut self, centroids: impl Iterator<Item = Centroid>) {
        self.0.extend(centroids);
        // A stable sort merges the two sorted stretches that it finds.
        self.0.sort_by(|a, b| a.mean.total_cmp(&b.mean));
        self.0.dedup_by(|next, last| {
            let is_same = next.is_point && last.is_point && next.mean == last.mean;
            last.count += if is_same { next.count } else { 0.0 };
            is_same
        });
        let total = self.count();
        let (mut before, mut room) = (0.0, 0.0);
        self.0.dedup_by(|next, last| {
            let count = last.count + next.count;
            let fits = count <= room && before + count < total && (next.mean - last.mean).is_finite();
            if fits {
                *last = Centroid {
                    mean: last.mean + (next.mean - last.mean) * (next.count / count),
                    count,
                    is_point: false,
                };
            } else {
                before += last.count;
                room = (before * (total - before)).sqrt() * std::f64::consts::PI / CENTROIDS;
            }
            fits
        });
        self.0.shrink_to_fit();
    }

    pub fn count(&self) -> f64 {
        self.0.iter().map(|centroid| centroid.count).sum()
    }

    /// About the number at `rank`, from 0. The digest must not be empty.
    pub fn at(&self, rank: usize) -> f64 {
        let (mut index, mut place) = (0, rank as f64 + 0.5);
        while index + 1 < self.0.len() && place > self.0[index].count {
            (index, place) = (index + 1, place - self.0[index].count);
        }
        let own = self.0[index];
        // Between two means the numbers are taken to be spread evenly.
        let from_middle = place - own.count / 2.0;
        let neighbour = self.0.get(if from_middle < 0.0 { index.wrapping_sub(1) } else { index + 1 });
        match neighbour.filter(|other| !own.is_point && (other.mean - own.mean).is_finite()) {
            Some(other) => {
                let apart = (own.count + if other.is_point { 1.0 } else { other.count }) / 2.0;
                own.mean + (other.mean - own.mean) * (from_middle.abs() / apart)
            }
            None => own.mean,
        }
    }
}
