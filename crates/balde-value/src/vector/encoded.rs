//! The forms that are built from other vectors, and how to work beneath them.

use std::ops::Range;
use std::sync::Arc;

use super::{Bitmap, Buffer, Ints, Lane, Lanes, Selection, Vector};
use crate::{Type, Value, with_lanes};

/// Consecutive rows that share a value. No run is empty.
#[derive(Clone)]
pub struct Runs {
    pub ends: Buffer<u32>,
    pub values: Arc<Vector>,
}

/// Rows that each name an entry. Entries may repeat, and some may be named by no row.
#[derive(Clone)]
pub struct Dict {
    pub codes: Lanes,
    pub entries: Arc<Vector>,
}

/// Two or more parts, none empty or itself a union, that between them hold each row once.
#[derive(Clone)]
pub struct Union(Arc<[Part]>);

pub struct Part {
    pub rows: Bitmap,
    /// One value per set bit of `rows`.
    pub values: Vector,
    /// The number of set bits before each word of `rows`.
    ranks: Vec<u32>,
}

impl Runs {
    pub fn run_of(&self, row: usize) -> usize {
        self.ends.partition_point(|&end| end as usize <= row)
    }

    /// The rows of each run that `ends` describes.
    #[inline]
    pub fn ranges(ends: &[u32]) -> impl ExactSizeIterator<Item = Range<usize>> {
        let mut start = 0;
        ends.iter().map(move |&end| std::mem::replace(&mut start, end as usize)..end as usize)
    }

    /// One item per row from one per run.
    pub fn expand<T: Clone>(&self, per_run: &[T]) -> Vec<T> {
        Runs::expand_by(&self.ends, per_run)
    }

    pub fn expand_by<T: Clone>(ends: &[u32], per_run: &[T]) -> Vec<T> {
        let mut per_row = Vec::with_capacity(ends.last().map_or(0, |&end| end as usize));
        ends.iter().zip(per_run).for_each(|(&end, item)| per_row.resize(end as usize, item.clone()));
        per_row
    }

    /// The ends of the longest runs that lie within one run of each of `all_ends`.
    pub fn common_ends(all_ends: &[&[u32]]) -> Vec<u32> {
        let mut ends = all_ends.concat();
        // A stable sort merges the sorted stretches that it finds.
        ends.sort();
        ends.dedup();
        ends
    }

    /// For each of the `finer` runs, the one among `ends` that holds it.
    pub fn containing(ends: &[u32], finer: &[u32]) -> Vec<u32> {
        let mut run = 0;
        finer
            .iter()
            .map(|&end| {
                run += usize::from(ends[run] < end);
                run as u32
            })
            .collect()
    }

    /// The run of each row.
    pub fn codes(&self) -> Vec<u32> {
        Runs::expand_ids(&self.ends, &(0..self.ends.len() as u32).collect::<Vec<_>>())
    }

    /// [`Runs::expand_by`] for small numbers, quick even when runs are short.
    pub fn expand_ids(ends: &[u32], per_run: &[u32]) -> Vec<u32> {
        // Each run writes this many at once, and the next overwrites what was too much. That
        // takes no branch that depends on a short run's length.
        const STRIDE: usize = 8;
        let len = ends.last().map_or(0, |&end| end as usize);
        let mut per_row = vec![0; len + STRIDE];
        for (rows, &id) in Runs::ranges(ends).zip(per_run) {
            per_row[rows.start..][..STRIDE].fill(id);
            if rows.len() > STRIDE {
                per_row[rows].fill(id);
            }
        }
        per_row.truncate(len);
        per_row
    }
}

impl Part {
    fn new(rows: Bitmap, values: Vector) -> Part {
        let mut total = 0;
        let mut ranks = Vec::with_capacity(rows.words().len());
        crate::simd!(for word in rows.words() {
            ranks.push(total);
            total += word.count_ones();
        });
        assert_eq!(total as usize, values.len(), "a part needs one value per row");
        Part { rows, values, ranks }
    }

    /// How many of the rows before `row` belong to this part.
    #[inline]
    pub fn rank(&self, row: usize) -> usize {
        match self.rows.words().get(row / 64) {
            Some(word) => (self.ranks[row / 64] + (word & ((1 << (row % 64)) - 1)).count_ones()) as usize,
            None => self.values.len(),
        }
    }
}

impl Union {
    #[inline]
    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    pub(super) fn get(&self, row: usize) -> Value {
        let part = self.0.iter().find(|part| part.rows.get(row)).expect("each row is in a part");
        part.values.get(part.rank(row))
    }

    /// The union with each part's values replaced.
    pub fn try_map<E>(&self, mut change: impl FnMut(&Part) -> Result<Vector, E>) -> Result<Vector, E> {
        let parts: Result<Vec<_>, E> =
            self.0.iter().map(|part| Ok((part.rows.clone(), change(part)?))).collect();
        parts.map(Vector::union)
    }

    pub fn map(&self, mut change: impl FnMut(&Part) -> Vector) -> Vector {
        Vector::union(self.0.iter().map(|part| (part.rows.clone(), change(part))))
    }
}

impl Vector {
    pub fn runs(ends: Buffer<u32>, values: Vector) -> Vector {
        let len = ends.last().map_or(0, |&end| end as usize);
        match values {
            Vector::Const(value, _) => Vector::Const(value, len),
            values if ends.len() == len => values,
            values => Vector::Runs(Runs { ends, values: values.into() }),
        }
    }

    pub fn dict(codes: Lanes, entries: Vector) -> Vector {
        match entries {
            Vector::Const(value, _) => Vector::Const(value, codes.len()),
            entries => Vector::Dict(Dict { codes, entries: entries.into() }),
        }
    }

    /// Joins parts that between them hold each row once.
    pub fn union(parts: impl IntoIterator<Item = (Bitmap, Vector)>) -> Vector {
        fn add(flat: &mut Vec<(Bitmap, Vector)>, rows: Bitmap, values: Vector) {
            match &values {
                _ if values.is_empty() => return,
                Vector::Union(inner) => {
                    let inner = inner.parts().iter();
                    return inner.for_each(|part| add(flat, rows.deposit(&part.rows), part.values.clone()));
                }
                Vector::Const(value, len) => {
                    for (other_rows, other) in flat.iter_mut() {
                        if let Vector::Const(other, other_len) = other
                            && other.is_identical(value)
                        {
                            *other_rows |= &rows;
                            *other_len += len;
                            return;
                        }
                    }
                }
                _ => {}
            }
            flat.push((rows, values));
        }
        let mut flat = Vec::new();
        parts.into_iter().for_each(|(rows, values)| add(&mut flat, rows, values));
        if flat.len() < 2 {
            return flat.pop().map_or(Vector::missing(0), |(_, values)| values);
        }
        Vector::Union(Union(flat.into_iter().map(|(rows, values)| Part::new(rows, values)).collect()))
    }

    /// Expands runs, a dictionary or a constant into one slot per row. A union stays one.
    pub fn flatten(&self) -> Vector {
        match self {
            Vector::Runs(runs) => runs.values.flatten().take(&runs.codes()),
            Vector::Dict(dict) => dict.entries.flatten().take(&dict.codes.to_indices()),
            Vector::Union(union) => union.map(|part| part.values.flatten()),
            Vector::Const(Value::Double(double), len) => Vector::Doubles(vec![*double; *len].into()),
            Vector::Const(value, len) => match value.as_integer_like() {
                Some(base) => {
                    Vector::Ints(Ints { ty: value.ty(), base, lanes: Lanes::U8(vec![0; *len].into()) })
                }
                None if value.ty().fixed_size() == Some(0) => self.clone(),
                None => Vector::Values(vec![value.clone(); *len].into()),
            },
            _ => self.clone(),
        }
    }

    /// Applies `change` to the flat and constant vectors beneath this one, so once per run or
    /// dictionary entry. `change` must treat each row on its own.
    pub fn map_flat(&self, change: &impl Fn(&Vector) -> Vector) -> Vector {
        match self {
            Vector::Runs(runs) => Vector::runs(runs.ends.clone(), runs.values.map_flat(change)),
            Vector::Dict(dict) if dict.is_sparse() => dict.used_entries().map_flat(change),
            Vector::Dict(dict) => Vector::dict(dict.codes.clone(), dict.entries.map_flat(change)),
            Vector::Union(union) => union.map(|part| part.values.map_flat(change)),
            flat => change(flat),
        }
    }

    /// Like [`Vector::map_flat`], for a yes or a no.
    pub fn test_flat(&self, test: &impl Fn(&Vector) -> Bitmap) -> Bitmap {
        match self {
            Vector::Runs(runs) => {
                let passed = runs.values.test_flat(test);
                let mut rows = Bitmap::zeros(self.len());
                let start = |run: usize| run.checked_sub(1).map_or(0, |before| runs.ends[before] as usize);
                passed.ones().for_each(|run| rows.set_range(start(run)..runs.ends[run] as usize));
                rows
            }
            Vector::Dict(dict) if dict.is_sparse() => dict.used_entries().test_flat(test),
            Vector::Dict(dict) => {
                let passed = dict.entries.test_flat(test);
                match (passed.count(), passed.ones().next()) {
                    (_, None) => Bitmap::zeros(self.len()),
                    (1, Some(code)) => dict.codes.between(code as u64, code as u64),
                    _ => {
                        let passed = passed.to_bytes();
                        with_lanes!(&dict.codes, codes => {
                            Bitmap::from_slice(codes, |code| passed[code.widen() as usize] != 0)
                        })
                    }
                }
            }
            Vector::Union(union) => {
                let mut rows = Bitmap::zeros(self.len());
                union
                    .parts()
                    .iter()
                    .for_each(|part| rows |= &part.rows.deposit(&part.values.test_flat(test)));
                rows
            }
            flat => test(flat),
        }
    }

    /// The rows that count as true.
    pub fn truthy(&self) -> Bitmap {
        self.test_flat(&|flat| match flat {
            Vector::Ints(ints) if ints.ty != Type::Date => !ints.between(0, 0),
            _ => flat.test_values(&Value::is_truthy),
        })
    }

    /// The vector with null in each gap.
    pub fn or_null(&self) -> Vector {
        if self.uniform_type().is_some_and(|ty| ty != Type::Missing) {
            return self.clone();
        }
        self.map_flat(&|flat| match flat {
            Vector::Const(..) | Vector::Values(_) => flat.map_values(&|value| value.clone().or_null()),
            _ => flat.clone(),
        })
    }
}

impl Dict {
    /// Whether there are more entries than rows, so that working per entry would be a loss.
    pub fn is_sparse(&self) -> bool {
        self.entries.len() > self.codes.len()
    }

    /// Each row's entry.
    pub fn used_entries(&self) -> Vector {
        self.entries.select(&Selection::Indices(&self.codes.to_indices()))
    }
}
