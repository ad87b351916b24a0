//! `hint`, `min` and `max`: a client's own choice of how to read a collection.

use std::ops::Range;
use std::sync::Arc;

use balde_query::{Code, Result, ensure, fail};
use balde_store::after_prefix;
use balde_value::{Document, Value, doc};

use super::Schema;
use super::index::Index;
use crate::{Entry, index_spec};

#[derive(Clone, Default)]
pub struct Hint {
    /// A name, a key, `{$natural: 1}` or `{$natural: -1}`.
    pub index: Value,
    pub min: Document,
    pub max: Document,
}

#[derive(Clone, Default)]
pub enum Choice {
    #[default]
    Planner,
    Records {
        backwards: bool,
    },
    /// With the keys that `min` and `max` leave.
    Index(Arc<Index>, Option<Range<Vec<u8>>>),
}

impl Hint {
    pub fn is_absent(&self) -> bool {
        self.index.is_missing() && self.min.is_empty() && self.max.is_empty()
    }

    /// The direction of a hint for the natural order.
    pub fn natural(&self) -> Option<i64> {
        self.index.field("$natural").as_exact_i64()
    }

    /// Takes over a sort by `$natural`, which is a way to read and not a sort.
    pub fn take_natural_order(&mut self, sort: &mut Document) -> Result<()> {
        if sort.len() == 1 && sort.get("$natural").as_exact_i64().is_some() {
            let order = Value::from(std::mem::take(sort));
            ensure!(
                !self.names_something() || self.index == order,
                Code::BAD_VALUE,
                "the hint {} does not go with the sort {order}",
                self.index
            );
            self.index = order;
        }
        Ok(())
    }

    fn names_something(&self) -> bool {
        !self.index.is_missing() && self.index != Document::new().into()
    }

    /// The number of the index that is named, if one is.
    fn index_in(&self, entry: &Entry) -> Result<Option<u32>> {
        if !self.names_something() || self.natural().is_some() {
            ensure!(
                self.min.is_empty() && self.max.is_empty(),
                51173,
                "min and max need a hint for an index"
            );
            ensure!(
                self.natural().is_none_or(|sign| matches!(sign, 1 | -1) && self.index == doc! {"$natural": sign}.into()),
                Code::BAD_VALUE,
                "$natural takes 1 or -1"
            );
            return Ok(None);
        }
        let hint = &self.index;
        ensure!(
            matches!(hint, Value::String(_) | Value::Document(_)),
            Code::FAILED_TO_PARSE,
            "a hint must be a string or an object"
        );
        let mut named =
            index_spec::named_by(entry, hint).filter(|index| !index.specification.contains("hidden"));
        match (named.next(), named.next()) {
            (Some(index), None) => Ok(Some(index.id)),
            (None, _) => fail!(Code::BAD_VALUE, "the hint {hint} is not an index of the collection"),
            _ => fail!(Code::INDEX_NOT_FOUND, "several indexes have the key {hint}; hint with a name"),
        }
    }

    /// A hint cannot change how a time series is scanned, but it has to name something.
    pub(crate) fn check_for_time_series(&self, entry: &Entry) -> Result<()> {
        self.index_in(entry)?;
        ensure!(self.natural() != Some(-1), Code::NOT_SUPPORTED, "to read a time series backwards, sort it");
        ensure!(
            self.min.is_empty() && self.max.is_empty(),
            Code::NOT_SUPPORTED,
            "a time series does not take min or max"
        );
        Ok(())
    }

    pub(super) fn choose(&self, schema: &Schema, entry: &Entry) -> Result<Choice> {
        let Some(id) = self.index_in(entry)? else {
            return Ok(self
                .natural()
                .map_or(Choice::Planner, |sign| Choice::Records { backwards: sign < 0 }));
        };
        let is_bounded = !self.min.is_empty() || !self.max.is_empty();
        let index = match schema.indexes.iter().find(|index| index.id == id) {
            Some(index) if is_bounded => index,
            Some(index) => return Ok(Choice::Index(index.clone(), None)),
            None if is_bounded => fail!(51174, "min and max cannot be used with a geo or wildcard index"),
            None => return Ok(Choice::Records { backwards: false }),
        };
        let prefix = schema.keyspace.index(id);
        let key = |bound: &Document| {
            let fits = bound
                .iter()
                .map(|(name, _)| name.to_string())
                .eq(index.paths.iter().map(ToString::to_string));
            ensure!(fits || bound.is_empty(), 51174, "min and max must have the fields of the hinted index");
            let mut key = prefix.clone();
            index
                .orders
                .iter()
                .zip(bound.iter())
                .for_each(|(order, (_, value))| order.write(&mut key, &index.collator.key(value)));
            Ok(key)
        };
        let (start, end) =
            (key(&self.min)?, if self.max.is_empty() { after_prefix(&prefix) } else { key(&self.max)? });
        ensure!(start < end, 51175, "min must come before max");
        Ok(Choice::Index(index.clone(), Some(start..end)))
    }
}
