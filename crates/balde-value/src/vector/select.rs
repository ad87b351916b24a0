//! Picking rows out of a vector.

use std::ops::Range;

use super::{Bitmap, Buffer, Dict, Lanes, Part, Runs, Vector};

/// Which rows, and in what order.
#[derive(Clone)]
pub enum Selection<'a> {
    Range(Range<usize>),
    /// Ascending, and not overlapping.
    Ranges(&'a [Range<u32>]),
    /// In any order, and perhaps repeated.
    Indices(&'a [u32]),
}

fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl<'a> Selection<'a> {
    /// Rows that strictly ascend, which are often one range.
    pub fn ascending(rows: &'a [u32]) -> Selection<'a> {
        match (rows.first(), rows.last()) {
            (Some(&first), Some(&last)) if (last - first) as usize + 1 == rows.len() => {
                Selection::Range(first as usize..last as usize + 1)
            }
            _ => Selection::Indices(rows),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Selection::Range(rows) => rows.len(),
            Selection::Ranges(ranges) => ranges.iter().map(Range::len).sum(),
            Selection::Indices(rows) => rows.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn for_each(&self, visit: impl FnMut(usize)) {
        match self {
            Selection::Range(rows) => rows.clone().for_each(visit),
            Selection::Ranges(ranges) => ranges.iter().flat_map(widen).for_each(visit),
            Selection::Indices(rows) => rows.iter().map(|&row| row as usize).for_each(visit),
        }
    }

    pub fn gather<T: Clone>(&self, items: &[T]) -> Vec<T> {
        match self {
            Selection::Range(rows) => items[rows.clone()].to_vec(),
            Selection::Ranges(ranges) => {
                let mut out = Vec::with_capacity(self.len());
                ranges.iter().for_each(|range| out.extend_from_slice(&items[widen(range)]));
                out
            }
            Selection::Indices(rows) => rows.iter().map(|&row| items[row as usize].clone()).collect(),
        }
    }

    /// Like [`Selection::gather`], but a range is shared and not copied.
    pub fn apply<T: Clone>(&self, items: &Buffer<T>) -> Buffer<T> {
        match self {
            Selection::Range(rows) => items.slice(rows.clone()),
            _ => self.gather(items).into(),
        }
    }

    /// Calls `then` with which of the selected rows lie in `part`, and where they are in it.
    pub fn within<R>(&self, part: &Part, then: impl FnOnce(Bitmap, &Selection) -> R) -> R {
        let mut rows = Bitmap::default();
        let mut inside = |range: Range<usize>| {
            rows.extend_from(&part.rows, range.clone());
            part.rank(range.start)..part.rank(range.end)
        };
        match self {
            Selection::Range(range) => {
                let range = inside(range.clone());
                then(rows, &Selection::Range(range))
            }
            Selection::Ranges(ranges) => {
                let inner = ranges.iter().map(|range| inside(widen(range))).filter(|range| !range.is_empty());
                let inner: Vec<_> = inner.map(|range| range.start as u32..range.end as u32).collect();
                then(rows, &Selection::Ranges(&inner))
            }
            Selection::Indices(indices) => {
                let rows = Bitmap::from_slice(indices, |&row| part.rows.get(row as usize));
                let inner: Vec<u32> = match part.values {
                    Vector::Const(..) => return then(rows.clone(), &Selection::Range(0..rows.count())),
                    _ => crate::simd!(rows.ones().map(|at| part.rank(indices[at] as usize) as u32).collect()),
                };
                then(rows, &Selection::Indices(&inner))
            }
        }
    }
}

impl Runs {
    fn select(&self, selection: &Selection) -> Vector {
        let (mut ends, mut kept) = (Vec::new(), Vec::new());
        let mut run = 0;
        let mut add = |rows: Range<usize>| {
            let mut start = rows.start;
            while start < rows.end {
                if self.ends[run] as usize <= start {
                    run += 1;
                    if self.ends[run] as usize <= start {
                        run += self.ends[run..].partition_point(|&end| end as usize <= start);
                    }
                }
                let stop = rows.end.min(self.ends[run] as usize);
                let end = ends.last().unwrap_or(&0) + (stop - start) as u32;
                if kept.last() == Some(&(run as u32)) {
                    ends.pop();
                } else {
                    kept.push(run as u32);
                }
                ends.push(end);
                start = stop;
            }
        };
        match selection {
            Selection::Range(rows) => add(rows.clone()),
            Selection::Ranges(ranges) => ranges.iter().map(widen).for_each(add),
            Selection::Indices(rows) if rows.is_sorted() => selection.for_each(|row| add(row..row + 1)),
            Selection::Indices(rows) => {
                let codes: Vec<u32> = rows.iter().map(|&row| self.run_of(row as usize) as u32).collect();
                return Vector::Dict(Dict { codes: Lanes::U32(codes.into()), entries: self.values.clone() });
            }
        }
        Vector::runs(ends.into(), self.values.take_ascending(&kept))
    }
}

impl Vector {
    pub fn select(&self, selection: &Selection) -> Vector {
        match self {
            _ if matches!(selection, Selection::Range(rows) if rows.len() == self.len()) => self.clone(),
            Vector::Const(value, _) => Vector::Const(value.clone(), selection.len()),
            Vector::Ints(ints) => Vector::Ints(ints.select(selection)),
            Vector::Doubles(doubles) => Vector::Doubles(selection.apply(doubles)),
            Vector::Raw(raw) => Vector::Raw(raw.select(selection)),
            Vector::Docs(docs) => Vector::Docs(docs.select(selection)),
            Vector::Values(values) => Vector::Values(selection.apply(values)),
            Vector::Runs(runs) => runs.select(selection),
            Vector::Dict(dict) => {
                Vector::Dict(Dict { codes: dict.codes.select(selection), entries: dict.entries.clone() })
            }
            Vector::Union(union) => Vector::union(
                union
                    .parts()
                    .iter()
                    .map(|part| selection.within(part, |rows, inner| (rows, part.values.select(inner)))),
            ),
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Vector {
        self.select(&Selection::Range(rows))
    }

    pub fn take(&self, rows: &[u32]) -> Vector {
        self.select(&Selection::Indices(rows))
    }

    /// [`Vector::take`] for rows that strictly ascend.
    pub fn take_ascending(&self, rows: &[u32]) -> Vector {
        self.select(&Selection::ascending(rows))
    }

    pub fn filter(&self, rows: &Bitmap) -> Vector {
        match self {
            Vector::Const(value, _) => Vector::Const(value.clone(), rows.count()),
            _ if rows.all() => self.clone(),
            _ => self.take_ascending(&rows.to_indices()),
        }
    }
}
