//! A rollup's compiled pipeline, and its calendar.

use std::sync::Arc;

use balde_query::{Context, Filter, Parser, Result};
use balde_value::{Document, Str, Value, doc};

use super::progress::Times;

pub struct Plan {
    pub query: balde_query::Rollup,
    pub time_field: Str,
    pub context: Arc<Context>,
}

/// The least number from `first` on for which `is_past` holds, given that it holds from there on.
fn first_past(first: i64, is_past: impl Fn(i64) -> bool) -> Option<i64> {
    let (mut low, mut high) = (first, Some(i64::MAX).filter(|&last| is_past(last))?);
    while low < high {
        let middle = ((i128::from(low) + i128::from(high)) >> 1) as i64;
        if is_past(middle) { high = middle } else { low = middle + 1 }
    }
    Some(low)
}

impl Plan {
    /// Times beyond the calendar make one period at each end.
    pub fn period_of(&self, ms: i64) -> i64 {
        let beyond = if ms < 0 { i64::MIN } else { i64::MAX };
        // Far enough out, a truncation would wrap around.
        if ms.unsigned_abs() >= 1 << 62 {
            beyond
        } else {
            self.query.period_of(ms, &self.context).unwrap_or(beyond)
        }
    }

    /// The times whose periods are among these.
    pub fn times_of(&self, periods: Times) -> Times {
        let (first, last) = periods.into_inner();
        let start = if first == i64::MIN {
            Some(first)
        } else {
            first_past(i64::MIN, |ms| self.period_of(ms) >= first)
        };
        let after = start
            .filter(|_| last < i64::MAX)
            .and_then(|start| first_past(start, |ms| self.period_of(ms) > last));
        match (start, after.map_or(Some(i64::MAX), |after| after.checked_sub(1))) {
            (Some(start), Some(end)) => start..=end,
            _ => Times::new(0, -1),
        }
    }

    pub fn periods_of(&self, times: &Times) -> Times {
        self.period_of(*times.start())..=self.period_of(*times.end())
    }

    /// The whole period that a time is in.
    pub fn around(&self, ms: i64) -> Times {
        self.times_of(self.periods_of(&(ms..=ms)))
    }

    pub fn filter(&self, field: &str, times: &Times) -> Result<Filter> {
        let bounds = doc! {"$gte": Value::Date(*times.start()), "$lte": Value::Date(*times.end())};
        Parser::new(self.context.clone()).filter(&Document::from_iter([(field.into(), bounds.into())]))
    }
}
