//! What of a rollup is stored. It is one entry in the key-value store.

use std::ops::RangeInclusive;

use balde_query::{Code, Options, Result, error};
use balde_store::Change;
use balde_value::{Document, Str, Value, doc};
use rangemap::RangeInclusiveSet;
use uuid::Uuid;

/// Times of measurements. In a rollup's ranges, a period is always whole.
pub type Times = RangeInclusive<i64>;

pub const KEY_PREFIX: &[u8] = b"u";

#[derive(Clone)]
pub struct Progress {
    pub time_field: Str,
    /// The generation that the stored states are of.
    pub source: Uuid,
    /// Where the stored states are what the source gives, or once gave if they are sealed.
    pub stored: RangeInclusiveSet<i64>,
    /// The times before this are sealed. They are all in `stored`, and are never read from the source again.
    pub open_from: i64,
    /// The periods before this have expired.
    pub first_period: i64,
    /// What is being computed, less what has been written to since. A crash forgets it.
    pub building: RangeInclusiveSet<i64>,
    pub has_writes: bool,
}

pub fn key(rollup: Uuid) -> Vec<u8> {
    [KEY_PREFIX, rollup.as_bytes()].concat()
}

impl Progress {
    pub fn new(time_field: Str, source: Uuid) -> Progress {
        let (stored, building) = Default::default();
        Progress {
            time_field,
            source,
            stored,
            open_from: i64::MIN,
            first_period: i64::MIN,
            building,
            has_writes: false,
        }
    }

    /// If the source has been replaced, only what is sealed still holds. Returns whether it was.
    pub fn follow(&mut self, source: Uuid) -> bool {
        let is_replaced = std::mem::replace(&mut self.source, source) != source;
        if is_replaced {
            self.stored.remove(self.open_from..=i64::MAX);
            self.building.clear();
        }
        is_replaced
    }

    pub fn to_change(&self, rollup: Uuid) -> Change {
        let fields = doc! {
            "timeField": self.time_field.clone(),
            "source": Value::uuid(self.source.into_bytes()),
            "stored": Value::from_iter(self.stored.iter().flat_map(|times| [*times.start(), *times.end()])),
            "openFrom": self.open_from,
            "firstPeriod": self.first_period,
        };
        Change::Put(key(rollup), fields.to_bytes())
    }

    pub fn parse(bytes: &[u8]) -> Result<Progress> {
        let mut fields = Options::new("a rollup's progress", &Document::from_bytes(bytes)?);
        let bounds: Option<Vec<i64>> =
            fields.required("stored", Options::array)?.iter().map(Value::as_exact_i64).collect();
        let bounds = bounds.filter(|bounds| bounds.is_sorted() && bounds.len() % 2 == 0);
        let bounds =
            bounds.ok_or_else(|| error!(Code::DATA_CORRUPTION, "a rollup's stored times are damaged"))?;
        let source = fields.required("source", Options::uuid).map(Uuid::from_bytes)?;
        let progress = Progress {
            stored: bounds.as_chunks().0.iter().map(|&[first, last]| first..=last).collect(),
            open_from: fields.required("openFrom", Options::integer)?,
            first_period: fields.required("firstPeriod", Options::integer)?,
            ..Progress::new(fields.required("timeField", Options::string)?, source)
        };
        fields.finish().map(|()| progress)
    }
}
