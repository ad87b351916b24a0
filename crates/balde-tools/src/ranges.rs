//! Counts and checksums of a collection, range by range, so that two servers can be compared
//! without either holding the other's documents.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use balde_value::bson::RawValue;
use balde_value::{Document, Str, Value, doc};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::client::field;
use crate::writer::checksum;

/// Past this many, neighbouring ranges are joined.
const MAX_RANGES: usize = 1 << 16;
/// The narrowest range is about 17 minutes of times, or 4,096 numbers.
const MS_SHIFT: u32 = 20;
const NUMBER_SHIFT: u32 = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Range {
    /// Documents that a server may delete at any moment.
    Expiring,
    Times(i64),
    Numbers(i64),
    /// Of ids that have no useful order.
    Hashes(i64),
}

impl Range {
    fn widened(self, shift: u32) -> Range {
        match self {
            Range::Expiring => Range::Expiring,
            Range::Times(place) => Range::Times(place >> shift),
            Range::Numbers(place) => Range::Numbers(place >> shift),
            Range::Hashes(place) => Range::Hashes(place >> shift),
        }
    }
}

/// How a collection is cut into ranges: a time series by its times, and another by its ids.
pub struct Cutting {
    pub time_field: Option<Str>,
    /// Each a path, and the time until which it counts as expired.
    pub cutoffs: Vec<(Str, i64)>,
}

impl Cutting {
    pub fn range_of(&self, document: &[u8]) -> Result<Range> {
        let document = RawValue::document(document);
        for (path, until_ms) in &self.cutoffs {
            let value = path.split('.').try_fold(document, |value, name| value.field(name))?.to_value()?;
            let dates = value.as_array().unwrap_or(std::slice::from_ref(&value));
            if dates.iter().any(|date| matches!(date, Value::Date(ms) if ms <= until_ms)) {
                return Ok(Range::Expiring);
            }
        }
        let key = document.field(self.time_field.as_deref().unwrap_or("_id"))?;
        Ok(match key.to_value()? {
            Value::Date(ms) => Range::Times(ms >> MS_SHIFT),
            Value::ObjectId(id) => Range::Times((i64::from(id.parts().0) * 1000) >> MS_SHIFT),
            other if let Some(number) = other.as_exact_i64() => Range::Numbers(number >> NUMBER_SHIFT),
            _ => Range::Hashes((xxh3_64(key.bytes) >> 52) as i64),
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Digest {
    pub count: u64,
    sum: u128,
}

impl Digest {
    pub fn of(checksum: u128) -> Digest {
        Digest { count: 1, sum: checksum }
    }

    pub fn add(&mut self, other: Digest) {
        *self = Digest { count: self.count + other.count, sum: self.sum.wrapping_add(other.sum) };
    }
}

#[derive(Default)]
pub struct Digests {
    ranges: BTreeMap<Range, Digest>,
    /// How often the ranges have been joined in pairs.
    shift: u32,
}

/// Ranges, at the width at which they were compared.
pub struct Chosen {
    pub ranges: BTreeSet<Range>,
    shift: u32,
}

impl Digests {
    pub fn add(&mut self, cutting: &Cutting, document: &[u8]) -> Result<()> {
        let sum = if cutting.time_field.is_some() { checksum(document)? } else { xxh3_128(document) };
        self.ranges.entry(cutting.range_of(document)?.widened(self.shift)).or_default().add(Digest::of(sum));
        while self.ranges.len() > MAX_RANGES {
            self.widen_to(self.shift + 1);
        }
        Ok(())
    }

    fn widen_to(&mut self, shift: u32) {
        if shift > self.shift {
            for (range, digest) in std::mem::take(&mut self.ranges) {
                self.ranges.entry(range.widened(shift - self.shift)).or_default().add(digest);
            }
            self.shift = shift;
        }
    }

    pub fn count(&self) -> u64 {
        self.ranges.values().map(|digest| digest.count).sum()
    }

    pub fn range_count(&self) -> usize {
        self.ranges.len()
    }

    pub fn has_any(&self, chosen: &Chosen) -> bool {
        chosen.ranges.iter().any(|range| self.ranges.contains_key(range))
    }

    pub fn differences(&mut self, other: &mut Digests) -> Chosen {
        self.widen_to(other.shift);
        other.widen_to(self.shift);
        let all = self.ranges.keys().chain(other.ranges.keys());
        Chosen {
            ranges: all.filter(|range| self.ranges.get(range) != other.ranges.get(range)).copied().collect(),
            shift: self.shift,
        }
    }

    /// Puts `fresh` in place of the ranges that were `chosen`.
    pub fn renew(&mut self, chosen: &Chosen, mut fresh: Digests) {
        self.ranges.retain(|range, _| !chosen.ranges.contains(range));
        self.widen_to(fresh.shift);
        fresh.widen_to(self.shift);
        fresh
            .ranges
            .into_iter()
            .for_each(|(range, digest)| self.ranges.entry(range).or_default().add(digest));
    }

    /// Cuts `chosen` into parts that each have about `most` of these documents, or fewer.
    pub fn parts_of(&self, chosen: Chosen, most: u64) -> Vec<Chosen> {
        let (mut parts, mut count) = (Vec::<Chosen>::new(), u64::MAX);
        for range in chosen.ranges {
            if count >= most {
                count = 0;
                parts.push(Chosen { ranges: BTreeSet::new(), shift: chosen.shift });
            }
            count += self.ranges.get(&range).map_or(0, |digest| digest.count);
            parts.last_mut().into_iter().for_each(|part| _ = part.ranges.insert(range));
        }
        parts
    }

    /// Those of the differences in which this side has documents.
    pub fn shortfalls(&mut self, other: &mut Digests) -> Chosen {
        let mut chosen = self.differences(other);
        chosen.ranges.retain(|range| self.ranges.contains_key(range));
        chosen
    }
}

impl Chosen {
    pub fn holds(&self, cutting: &Cutting, document: &[u8]) -> Result<bool> {
        Ok(self.ranges.contains(&cutting.range_of(document)?.widened(self.shift)))
    }

    /// For a time series, filters that together pass exactly the measurements in the ranges.
    pub fn filters(&self, cutting: &Cutting, time_field: &str) -> Vec<Document> {
        let expired_until = cutting.cutoffs.iter().map(|(_, until_ms)| *until_ms).max();
        let mut spans: Vec<[i64; 2]> = Vec::new();
        for range in &self.ranges {
            let width = MS_SHIFT + self.shift;
            let [first, last] = match range {
                Range::Times(place) => [
                    (place << width).max(expired_until.map_or(i64::MIN, |ms| ms + 1)),
                    place << width | ((1 << width) - 1),
                ],
                _ => [i64::MIN, expired_until.unwrap_or(i64::MIN)],
            };
            match spans.last_mut() {
                Some(previous) if previous[1] + 1 == first => previous[1] = last,
                _ => spans.push([first, last]),
            }
        }
        // MongoDB finds no bucket for a bound that is far outside the calendar.
        let filter = |[first, last]: [i64; 2]| doc! {"$gte": (first > i64::MIN).then_some(Value::Date(first)), "$lte": Value::Date(last)};
        spans.into_iter().map(|span| field(time_field, filter(span))).collect()
    }
}
