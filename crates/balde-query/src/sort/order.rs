//! Putting rows in order. Each key is first turned into integers that sort the same way, so the
//! sort itself compares machine words.

use std::convert::Infallible;

use balde_value::key::double_code;
use balde_value::vector::{Docs, Ints};
use balde_value::{Type, Value, Vector};

use super::SortKeys;
use super::stoppable::sort_first;
use crate::exec::BATCH_ROWS;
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
fn ranks<T: Ord, E>(items: &[T], check: &impl Fn() -> Result<(), E>) -> Result<Vec<u64>, E> {
    let mut sorted: Vec<u32> = (0..items.len() as u32).collect();
    sort_first(&mut sorted, usize::MAX, |&a, &b| items[a as usize].cmp(&items[b as usize]), check)?;
    let (mut ranks, mut rank, mut before) = (vec![0; items.len()], 0, None);
    for stretch in sorted.chunks(BATCH_ROWS) {
        check()?;
        for &index in stretch {
            let item = &items[index as usize];
            rank += u64::from(before.replace(item).is_some_and(|before| before != item));
            ranks[index as usize] = rank;
        }
    }
    Ok(ranks)
}

/// `item` of each of `len` rows.
fn each_row<T, E>(
    len: usize,
    item: impl Fn(usize) -> T,
    check: &impl Fn() -> Result<(), E>,
) -> Result<Vec<T>, E> {
    let mut items = Vec::with_capacity(len);
    for start in (0..len).step_by(BATCH_ROWS) {
        check()?;
        items.extend((start..len.min(start + BATCH_ROWS)).map(&item));
    }
    Ok(items)
}

/// Whether all have the same fields in the same order, and so compare by their values alone.
fn has_one_shape(docs: &Docs) -> bool {
    let has_gap = |values: &Vector| values.has_type(&|ty| ty == Type::Missing).any();
    docs.orders().is_none() && !docs.fields().iter().any(|(_, values)| has_gap(values))
}

/// A number for each row of a batch that orders as its value does. It must not be empty.
pub fn codes(values: &Vector) -> Vec<u64> {
    let Ok(codes) = checked_codes::<Infallible>(values, &|| Ok(()));
    codes
}

/// [`codes`] for any number of rows, which stops if `check` fails.
fn checked_codes<E>(values: &Vector, check: &impl Fn() -> Result<(), E>) -> Result<Vec<u64>, E> {
    check()?;
    let len = values.len();
    Ok(match values {
        Vector::Const(..) => vec![0; len],
        Vector::Ints(ints) => ints.map(|int| int.abs_diff(ints.base)),
        Vector::Runs(runs) => runs.expand(&checked_codes(&runs.values, check)?),
        Vector::Dict(dict) if dict.is_sparse() => checked_codes(&dict.used_entries(), check)?,
        Vector::Dict(dict) => dict.codes.gather(&checked_codes(&dict.entries, check)?),
        Vector::Raw(raw) if matches!(raw.ty(), Type::String | Type::ObjectId) => {
            ranks(&each_row(len, |row| raw.get(row), check)?, check)?
        }
        Vector::Docs(docs) if has_one_shape(docs) => {
            let mut fields = docs.fields().iter().map(|(_, values)| checked_codes(values, check));
            let first = fields.next().unwrap_or_else(|| Ok(vec![0; len]))?;
            fields.try_fold(first, |major, minor| {
                let minor = minor?;
                ranks(&each_row(len, |row| (major[row], minor[row]), check)?, check)
            })?
        }
        Vector::Values(all) => ranks(all, check)?,
        _ => match number_codes(values) {
            Some(codes) => codes,
            None => ranks(&each_row(len, |row| values.get(row), check)?, check)?,
        },
    })
}

/// The first `limit` of the keys of `len` rows, in order.
fn first_sorted<T: Copy>(
    (len, key): (usize, impl Fn(usize) -> T),
    limit: Option<usize>,
    compare: impl Fn(&T, &T) -> std::cmp::Ordering + Copy,
    context: &Context,
) -> Result<Vec<T>> {
    let (check, limit) = (|| context.check(), limit.unwrap_or(len));
    let mut keys = each_row(len, key, &check)?;
    sort_first(&mut keys, limit, compare, &check)?;
    keys.truncate(limit);
    Ok(keys)
}

impl SortKeys {
    /// The rows of `documents` in order, up to `limit`. Ties keep their order.
    pub fn order(&self, documents: &Vector, limit: Option<usize>, context: &Context) -> Result<Vec<u32>> {
        if documents.is_empty() {
            return Ok(Vec::new());
        }
        let mut columns = Vec::new();
        for (values, (_, direction)) in self.all_values(documents, context)?.iter().zip(self.paths.iter()) {
            let mut codes = checked_codes(values, &|| context.check())?;
            context.check()?;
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
            0..=64 => first_sorted((len, |row| packed(row) as u64), limit, u64::cmp, context)?
                .into_iter()
                .map(row_of)
                .collect(),
            65..=128 => first_sorted((len, packed), limit, u128::cmp, context)?
                .into_iter()
                .map(|key| row_of(key as u64))
                .collect(),
            _ => {
                let key =
                    |row: u32| columns.iter().map(move |(codes, _)| codes[row as usize]).chain([row.into()]);
                first_sorted((len, |row| row as u32), limit, |&a, &b| key(a).cmp(key(b)), context)?
            }
        })
    }
}
