//! What some rows will take in memory once they are joined into one table.
//!
//! That can be far more than their sizes added up. A field that only some rows have costs bits in
//! every row, and past the cap on columns documents become raw, with every name written out.

use balde_value::vector::MAX_COLUMNS;
use balde_value::{Type, Vector};
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What sorting needs for each row beside its values: a series, a place and a time.
const SORT_BYTES_PER_ROW: usize = 12;
/// Joining may cost this much whatever the rows are.
const FREE_BYTES: usize = 2 << 20;

#[derive(Clone, Default)]
pub struct Footprint {
    pub rows: usize,
    /// With every repeated value written out.
    value_bytes: usize,
    /// What names and framing add if the rows become raw.
    name_bytes: usize,
    /// By the hash of a column's path, the rows that it is in. Only enough to pass the cap are kept.
    columns: HashMap<u64, usize>,
}

impl Footprint {
    pub fn of(body: &Vector) -> Footprint {
        let value_bytes = body.size_bytes().max(body.expanded_bytes()) + body.len() * SORT_BYTES_PER_ROW;
        let mut footprint = Footprint { rows: body.len(), value_bytes, ..Footprint::default() };
        footprint.count_columns(body, 0);
        footprint
    }

    fn count_columns(&mut self, values: &Vector, path: u64) {
        match values {
            Vector::Union(union) => {
                union.parts().iter().for_each(|part| self.count_columns(&part.values, path))
            }
            Vector::Docs(docs) => {
                for (name, field) in docs.fields() {
                    // The type byte, the NUL, and a number's full width.
                    const FRAMING_BYTES: usize = 10;
                    let path = xxh3_64_with_seed(name.as_bytes(), path);
                    *self.columns.entry(path).or_default() += docs.len();
                    let present = field.has_type(&|ty| ty != Type::Missing).count();
                    self.name_bytes += present * (name.len() + FRAMING_BYTES);
                    self.count_columns(field, path);
                }
            }
            _ => {}
        }
    }

    pub fn add(&mut self, other: &Footprint) {
        (self.rows, self.value_bytes) = (self.rows + other.rows, self.value_bytes + other.value_bytes);
        self.name_bytes += other.name_bytes;
        if self.columns.len() <= MAX_COLUMNS {
            other.columns.iter().for_each(|(&path, rows)| *self.columns.entry(path).or_default() += rows);
        }
    }

    /// Records that some of the rows, which took `before` bytes, now take `after`.
    pub fn resize(&mut self, before: usize, after: usize) {
        self.value_bytes = self.value_bytes - before + after;
    }

    pub fn bytes(&self) -> usize {
        if self.columns.len() > MAX_COLUMNS {
            return self.value_bytes + self.name_bytes;
        }
        // Two bitmaps and their ranks, for the rows that do not have them yet.
        self.value_bytes + self.columns.values().map(|rows| (self.rows - rows) * 3 / 8).sum::<usize>()
    }

    /// Both together, unless joining them would take much more than keeping them apart.
    pub fn joined(&self, other: &Footprint) -> Option<Footprint> {
        let mut joined = self.clone();
        joined.add(other);
        (joined.bytes() <= (self.bytes() + other.bytes()) * 3 / 2 + FREE_BYTES).then_some(joined)
    }
}
