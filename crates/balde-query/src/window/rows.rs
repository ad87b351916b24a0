//! The columns that a window function reads, and where their partitions begin.

use std::ops::Range;

use balde_value::vector::Bitmap;
use balde_value::{Type, Value, Vector, compare_doubles};

/// Stands in a list of rows where there is no row to give.
pub const NO_ROW: u32 = u32::MAX;

/// Where arguments are documents to be sorted, the field that holds the value itself. No sort key
/// can have this name.
pub const VALUE_FIELD: &str = "$value";

#[derive(Clone)]
pub struct Rows {
    pub arguments: Vector,
    /// The values of `sortBy`. They are missing if nothing reads them.
    pub positions: Vector,
    /// The first row of each partition. The rows before the first belong to an earlier one.
    pub starts: Bitmap,
}

impl Rows {
    pub fn concat(parts: &[Rows]) -> Rows {
        let column =
            |of: fn(&Rows) -> &Vector| Vector::concat(&parts.iter().map(of).cloned().collect::<Vec<_>>());
        let mut starts = Bitmap::default();
        parts.iter().for_each(|part| starts.extend_from(&part.starts, 0..part.len()));
        Rows { arguments: column(|rows| &rows.arguments), positions: column(|rows| &rows.positions), starts }
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.arguments.size_bytes() + self.positions.size_bytes()
    }

    /// The rows of each partition, or of as much of it as is here.
    pub fn partitions(&self) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        let ends = self.starts.ones().chain([self.len()]).filter(|&end| end > 0);
        ends.map(move |end| std::mem::replace(&mut start, end)..end)
    }
}

/// The rows that differ from the one before, within `stretches` that are each sorted. Whether the
/// first row of a stretch is among them means nothing, except that row 0 never is.
pub fn changes(values: &Vector, stretches: impl Iterator<Item = Range<usize>>) -> Bitmap {
    fn adjacent<T: Copy>(items: &[T], differ: impl Fn(T, T) -> bool) -> Bitmap {
        Bitmap::from_fn(items.len(), |row| row > 0 && differ(items[row - 1], items[row]))
    }
    let mut changes = Bitmap::zeros(values.len());
    match values {
        Vector::Ints(ints) => return adjacent(&ints.to_vec(), |a, b| a != b),
        Vector::Doubles(doubles) => return adjacent(doubles, |a, b| compare_doubles(a, b).is_ne()),
        _ => {}
    }
    for Range { mut start, end } in stretches {
        loop {
            start = end_of_equals(values, start..end);
            if start == end {
                break;
            }
            changes.set(start);
        }
    }
    changes
}

/// Gallops, so that a long run costs few comparisons and a short one no more than it has rows.
fn end_of_equals(values: &Vector, rows: Range<usize>) -> usize {
    let first = values.get(rows.start);
    let (mut equal, mut unequal) = (rows.start, rows.end);
    while equal + 1 < unequal {
        let probe = equal + (equal - rows.start + 1).min((unequal - equal) / 2);
        *(if values.get(probe) == first { &mut equal } else { &mut unequal }) = probe;
    }
    unequal
}

/// The rows that are neither null nor missing.
pub fn present(values: &Vector) -> Bitmap {
    values.has_type(&|ty| !matches!(ty, Type::Missing | Type::Null | Type::Undefined))
}

/// The values at `rows`, and `otherwise` for [`NO_ROW`].
pub fn pick(values: &Vector, mut rows: Vec<u32>, otherwise: &Value) -> Vector {
    let (found, len) = (Bitmap::from_slice(&rows, |&row| row != NO_ROW), rows.len());
    if found.all() {
        return values.take(&rows);
    }
    rows.retain(|&row| row != NO_ROW);
    let rest = Vector::Const(otherwise.clone(), len - rows.len());
    Vector::union([(found.clone(), values.take(&rows)), (!found, rest)])
}
