//! Statistics of a vector: enough to skip it, or to aggregate it, without reading it.

use super::Vector;
use crate::bson::{RawValue, write_payload};
use crate::codec::{Reader, Result, Writer};
use crate::{DoubleSum, ObjectId, Type, Value, compare_doubles, simd};

/// Strings longer than this are not worth keeping as bounds.
const MAX_BOUND_BYTES: usize = 24;

/// One entry per type that the vector holds, gaps included.
#[derive(Clone, Debug, Default)]
pub struct Summary(pub Vec<TypeSummary>);

#[derive(Clone, Debug)]
pub struct TypeSummary {
    pub ty: Type,
    pub count: usize,
    /// The least and the greatest value, exactly, where they are known.
    pub bounds: Option<(Value, Value)>,
    pub sum: Sum,
}

#[derive(Clone, Copy, Debug)]
pub enum Sum {
    Unknown,
    Int(i128),
    Double(DoubleSum),
}

/// The least and the greatest of `doubles`, which must not be empty, in BSON's order. Of the
/// two zeros, the first counts.
#[inline]
pub fn double_bounds(doubles: &[f64]) -> (f64, f64) {
    const LANES: usize = 16;
    let (chunks, rest) = doubles.as_chunks::<LANES>();
    let widen = |(min, max): (f64, f64), &value: &f64| {
        let lower = if compare_doubles(value, min).is_lt() { value } else { min };
        (lower, if compare_doubles(value, max).is_gt() { value } else { max })
    };
    let start = (doubles[0], doubles[0]);
    let Some(first) = chunks.first() else { return rest.iter().fold(start, widen) };
    let (lows, highs, has_nan) = simd!({
        let (mut lows, mut highs, mut has_nan) = (*first, *first, false);
        for chunk in chunks {
            for lane in 0..LANES {
                lows[lane] = if chunk[lane] < lows[lane] { chunk[lane] } else { lows[lane] };
                highs[lane] = if chunk[lane] > highs[lane] { chunk[lane] } else { highs[lane] };
                has_nan |= chunk[lane].is_nan();
            }
        }
        (lows, highs, has_nan)
    });
    if has_nan {
        return doubles.iter().fold(start, widen);
    }
    let (min, max) = lows.iter().chain(&highs).chain(rest).fold(start, widen);
    let first_equal = |bound: f64| doubles.iter().copied().find(|&double| double == bound).unwrap_or(bound);
    let exactly = |bound: f64| if bound == 0.0 { first_equal(bound) } else { bound };
    (exactly(min), exactly(max))
}

impl TypeSummary {
    /// `values` are of one type, and every entry of a dictionary is used.
    fn of(values: &Vector) -> Option<TypeSummary> {
        let (ty, count) = (values.uniform_type()?, values.len());
        let (bounds, sum) = match values {
            Vector::Ints(ints) => {
                let (min, max) = ints.bounds(0..count);
                let sum = if ty.is_number() { Sum::Int(ints.sum(0..count)) } else { Sum::Unknown };
                (Some((Value::from_integer(ty, min), Value::from_integer(ty, max))), sum)
            }
            Vector::Doubles(doubles) => {
                let (min, max) = double_bounds(doubles);
                (Some((min.into(), max.into())), Sum::Double(DoubleSum::of(doubles)))
            }
            Vector::Raw(raw) if ty == Type::ObjectId => {
                let ids = raw.span(0..count).as_chunks().0.iter().map(|id| ObjectId(*id).parts());
                let id = |(seconds, rest)| Value::ObjectId(ObjectId::from_parts(seconds, rest));
                (ids.clone().min().map(id).zip(ids.max().map(id)), Sum::Unknown)
            }
            Vector::Raw(raw) if ty == Type::String => {
                let short = |row: Option<usize>| row.filter(|&row| raw.get(row).len() <= MAX_BOUND_BYTES);
                let min = short((0..count).min_by_key(|&row| raw.get(row)));
                let max = short((0..count).max_by_key(|&row| raw.get(row)));
                (min.zip(max).map(|(min, max)| (raw.value(min), raw.value(max))), Sum::Unknown)
            }
            Vector::Dict(dict) => (TypeSummary::of(&dict.entries)?.bounds, Sum::Unknown),
            _ => (Value::unit(ty).map(|unit| (unit.clone(), unit)), Sum::Unknown),
        };
        Some(TypeSummary { ty, count, bounds, sum })
    }
}

impl Summary {
    /// Summarises a vector in the form that pages have: one flat part or dictionary per type.
    pub fn of(page: &Vector) -> Option<Summary> {
        match page {
            _ if page.is_empty() => Some(Summary::default()),
            Vector::Union(union) => union.parts().iter().map(|part| TypeSummary::of(&part.values)).collect(),
            _ => Some(Summary(vec![TypeSummary::of(page)?])),
        }
    }

    /// The summary of `count` rows that all hold `value`.
    pub fn constant(value: &Value, count: usize) -> Summary {
        let sum = match *value {
            Value::Int32(int) => Sum::Int(i128::from(int) * count as i128),
            Value::Int64(int) => Sum::Int(i128::from(int) * count as i128),
            Value::Double(double) => Sum::Double(DoubleSum::of(&vec![double; count])),
            _ => Sum::Unknown,
        };
        Summary(vec![TypeSummary {
            ty: value.ty(),
            count,
            bounds: Some((value.clone(), value.clone())),
            sum,
        }])
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.0.len());
        let mut payload = Vec::new();
        for TypeSummary { ty, count, bounds, sum } in &self.0 {
            out.push(*ty as u8);
            out.put_count(*count);
            out.push(bounds.is_some().into());
            for bound in bounds.iter().flat_map(|(min, max)| [min, max]) {
                payload.clear();
                write_payload(&mut payload, bound);
                out.put_bytes(&payload);
            }
            match sum {
                Sum::Unknown => out.push(0),
                Sum::Int(sum) => out.extend([1].into_iter().chain(sum.to_le_bytes())),
                Sum::Double(sum) => {
                    out.extend([2].into_iter().chain(sum.sum.to_le_bytes()).chain(sum.error.to_le_bytes()));
                }
            }
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Summary> {
        let entry = |reader: &mut Reader| {
            let (ty, count) = (reader.ty()?, reader.count()?);
            let has_bounds = reader.u8()? == 1;
            let mut bound = || RawValue { ty, bytes: reader.bytes()? }.to_value();
            let bounds = if has_bounds { Some((bound()?, bound()?)) } else { None };
            let sum = match reader.u8()? {
                1 => Sum::Int(i128::from_le_bytes(reader.array()?)),
                2 => Sum::Double(DoubleSum {
                    sum: f64::from_bits(reader.u64()?),
                    error: f64::from_bits(reader.u64()?),
                }),
                _ => Sum::Unknown,
            };
            Ok(TypeSummary { ty, count, bounds, sum })
        };
        reader.list(entry).map(Summary)
    }
}

impl FromIterator<TypeSummary> for Summary {
    fn from_iter<I: IntoIterator<Item = TypeSummary>>(types: I) -> Summary {
        Summary(types.into_iter().collect())
    }
}
