//! Putting rows in order. Each key is first turned into integers that sort the same way, so the
//! sort itself compares machine words.

use balde_value::key::double_code;
use balde_value::vector::{Docs, Ints};
use balde_value::{Type, Value, Vector};

use super::SortKeys;
use crate::{Context, Direction, Result};

/// Comes before the code of every number.
const NULL_CODE: u64 = 0;

/// Codes for nulls and for numbers that doubles hold exactly, if that is all there is.
fn number_codes(values: &Vector) -> Option<Vec<u64>> {
    let is_exact = |ints: &Ints| {
        let (min, max) = ints.bounds(0..ints.len());
        ints.ty.is_number() && min.unsigned_abs().max(max.unsigned_abs()) <= 1 << 53
    };
    match values {
        Vector::Doubles(doubles) => Some(doubles.iter().map(|&double| double_code(double)).collect()),
        Vector::Ints(ints) if is_exact(ints) => Some(ints.map(|int| double_code(int as f64))),
        Vector::Const(Value::Null, len) => Some(vec![NULL_CODE; *len]),
        Vector::Union(union) => {
            let mut codes = vec![0; values.len()];
            for part in union.parts() {
                part.rows
                    .ones()
                    .zip(number_codes(&part.values.flatten())?)
                    .for_each(|(row, code)| codes[row] = code);
            }
            Some(codes)
        }
        _ => None,
    }
}

/// Each item's place among the distinct items.
fn ranks<T: Ord>(items: &[T]) -> Vec<u64> {
    let mut sorted: Vec<u32> = (0..items.len() as u32).collect();
    sorted.sort_unstable_by_key(|&index| &items[index as usize]);
    let mut ranks = vec![0; items.len()];
    for (rank, equal) in sorted.chunk_by(|&a, &b| items[a as usize] == items[b as usize]).enumerate() {
        equal.iter().for_each(|&index| ranks[index as usize] = rank as u64);
    }
    ranks
}

/// Whether all have the same fields in the same order, and so compare by their values alone.
fn has_one_shape(docs: &Docs) -> bool {
    let has_gap = |values: &Vector| values.has_type(&|ty| ty == Type::Missing).any();
    docs.orders().is_none() && !docs.fields().iter().any(|(_, values)| has_gap(values))
}

/// A number for each row that orders as its value does. `values` must not be empty.
pub fn codes(values: &Vector) -> Vec<u64> {
    match values {
        Vector::Const(_, len) => vec![0; *len],
        Vector::Ints(ints) => ints.map(|int| int.abs_diff(ints.base)),
        Vector::Runs(runs) => runs.expand(&codes(&runs.values)),
        Vector::Dict(dict) if dict.is_sparse() => codes(&dict.used_entries()),
        Vector::Dict(dict) => dict.codes.gather(&codes(&dict.entries)),
        Vector::Raw(raw) if matches!(raw.ty(), Type::String | Type::ObjectId) => {
            ranks(&raw.iter().collect::<Vec<_>>())
        }
        Vector::Docs(docs) if has_one_shape(docs) => {
            let fields = docs.fields().iter().map(|(_, values)| codes(values));
            let pair = |major: Vec<u64>, minor| ranks(&major.into_iter().zip(minor).collect::<Vec<_>>());
            fields.reduce(pair).unwrap_or_else(|| vec![0; docs.len()])
        }
        _ => number_codes(values).unwrap_or_else(|| ranks(&values.to_values())),
    }
}

/// The first `limit` of `items`, in order.
fn first_sorted<T>(
    mut items: Vec<T>,
    limit: Option<usize>,
    compare: impl Fn(&T, &T) -> std::cmp::Ordering + Copy,
) -> Vec<T> {
    if let Some(limit) = limit.filter(|&limit| limit < items.len()) {
        items.select_nth_unstable_by(limit, compare);
        items.truncate(limit);
    }
    items.sort_unstable_by(compare);
    items
}

impl SortKeys {
    /// The rows of `documents` in order, up to `limit`. Ties keep their order.
    pub fn order(&self, documents: &Vector, limit: Option<usize>, context: &Context) -> Result<Vec<u32>> {
        if documents.is_empty() {
            return Ok(Vec::new());
        }
        let mut columns = Vec::new();
        for (values, (_, direction)) in self.values(documents)?.iter().zip(self.paths.iter()) {
            context.check()?;
            let mut codes = codes(values);
            let (min, max) =
                codes.iter().fold((u64::MAX, 0), |(min, max), &code| (code.min(min), code.max(max)));
            let is_ascending = *direction == Direction::Ascending;
            codes.iter_mut().for_each(|code| *code = if is_ascending { *code - min } else { max - *code });
            columns.push((codes, u64::BITS - (max - min).leading_zeros()));
        }

        // The row's own number comes last in a packed key. It breaks ties, and is what is kept.
        let len = documents.len();
        let row_bits = usize::BITS - len.leading_zeros();
        let packed = |row: usize| {
            let key = columns.iter().fold(0u128, |key, (codes, bits)| key << bits | u128::from(codes[row]));
            key << row_bits | row as u128
        };
        let row_of = |key: u64| (key & ((1 << row_bits) - 1)) as u32;
        Ok(match columns.iter().map(|(_, bits)| bits).sum::<u32>() + row_bits {
            0..=64 => {
                let keys = (0..len).map(|row| packed(row) as u64).collect();
                first_sorted(keys, limit, u64::cmp).into_iter().map(row_of).collect()
            }
            65..=128 => {
                let keys = (0..len).map(packed).collect();
                first_sorted(keys, limit, u128::cmp).into_iter().map(|key| row_of(key as u64)).collect()
            }
            _ => {
                let key =
                    |row: u32| columns.iter().map(move |(codes, _)| codes[row as usize]).chain([row.into()]);
                first_sorted((0..len as u32).collect(), limit, |&a, &b| key(a).cmp(key(b)))
            }
        })
    }
}
