//! How a time series is queried, from MongoDB's profiler or from balde's own statistics.

use std::collections::BTreeSet;

use balde_value::{Document, Str, Value};

use crate::client::SeriesFields;

/// With fewer, nothing is concluded.
const ENOUGH_QUERIES: u64 = 10;

pub struct Usage {
    /// Those that have a filter.
    pub queries: u64,
    /// The paths in the metaField, or that field itself, that their filters have.
    paths: BTreeSet<Str>,
    pub usual_span_ms: Option<i64>,
}

/// Notes the paths that a filter has, and its bounds on `time`.
fn walk(filter: &Value, time: &str, paths: &mut BTreeSet<Str>, bounds: &mut [Option<i64>; 2]) {
    match filter {
        Value::Array(parts) => parts.iter().for_each(|part| walk(part, time, paths, bounds)),
        Value::String(text) => paths.extend(text.strip_prefix('$').map(Str::from)),
        Value::Document(fields) => {
            for (name, value) in fields.iter() {
                let date = |operators: [&str; 2]| {
                    operators.into_iter().find_map(|operator| value.field(operator).as_integer_like())
                };
                if name == time {
                    *bounds = [date(["$gte", "$gt"]).or(bounds[0]), date(["$lte", "$lt"]).or(bounds[1])];
                }
                paths.insert(name.clone());
                walk(value, time, paths, bounds);
            }
        }
        _ => {}
    }
}

impl Usage {
    /// `entries` are the collection's documents in `system.profile`.
    pub fn from_profile<'a>(
        entries: impl Iterator<Item = &'a Document>,
        fields: &SeriesFields,
    ) -> Option<Usage> {
        let (mut usage, mut spans) =
            (Usage { queries: 0, paths: BTreeSet::new(), usual_span_ms: None }, Vec::new());
        for entry in entries {
            let command = entry.get("command");
            let stages = command
                .field("pipeline")
                .as_array()
                .unwrap_or_default()
                .iter()
                .map(|stage| stage.field("$match"));
            let filters = ["filter", "query", "q"].into_iter().map(|name| command.field(name)).chain(stages);
            let filters: Value = filters
                .filter(|filter| filter.as_document().is_some_and(|fields| !fields.is_empty()))
                .cloned()
                .collect();
            let mut bounds = [None; 2];
            walk(&filters, &fields.time, &mut usage.paths, &mut bounds);
            usage.queries += u64::from(filters.as_array() != Some(&[]));
            spans.extend(
                bounds[0]
                    .zip(bounds[1].or(entry.get("ts").as_integer_like()))
                    .map(|(first, last)| last.saturating_sub(first)),
            );
        }
        spans.sort_unstable();
        usage.usual_span_ms =
            spans.get(spans.len() / 2).copied().filter(|_| 2 * spans.len() as u64 >= usage.queries);
        Some(usage).filter(|usage| usage.queries >= ENOUGH_QUERIES)
    }

    /// `statistics` is `timeseries.queries` of balde's `collStats`.
    pub fn from_statistics(statistics: &Value) -> Option<Usage> {
        let paths = statistics
            .field("metaPaths")
            .as_array()?
            .iter()
            .filter_map(Value::as_str)
            .map(Str::from)
            .collect();
        let queries = statistics.field("filtered").as_exact_i64()? as u64;
        (queries >= ENOUGH_QUERIES).then_some(Usage {
            queries,
            paths,
            usual_span_ms: statistics.field("medianSpanMillis").as_exact_i64(),
        })
    }

    pub fn filters_by(&self, meta: &str, subfield: &str) -> bool {
        let own = format!("{meta}.{subfield}");
        self.paths.iter().any(|path| {
            path == meta
                || path.strip_prefix(&own).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    }
}
