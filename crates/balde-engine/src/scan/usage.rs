//! What the queries of a time series have asked for since the server started.

use balde_value::{Document, Fields, Value, doc};

use super::Plan;

/// Queries choose their paths, so their number needs a limit.
const MAX_SUBFIELDS: usize = 64;

#[derive(Default)]
pub struct Usage(Option<Box<Counts>>);

struct Counts {
    queries: i64,
    /// Whole subfields of the metaField, or all of it.
    meta: Fields,
    /// How many spans of time have each number of binary digits.
    spans: [u32; 64],
}

impl Usage {
    /// Queries that name neither series nor a first time say nothing about the design.
    pub(super) fn note(&mut self, plan: &Plan, min: i64, max: i64) {
        let filtered = plan.series_filter.fields();
        let meta = plan.names.meta.as_ref().and_then(|name| filtered.get(name));
        if meta.is_none() && min == i64::MIN {
            return;
        }
        let new = || Box::new(Counts { queries: 0, meta: Fields::NONE, spans: [0; 64] });
        let counts = self.0.get_or_insert_with(new);
        counts.queries += 1;
        match (meta, &counts.meta) {
            (Some(Fields::Only(named)), Fields::Only(known)) if known.len() < MAX_SUBFIELDS => {
                named.iter().for_each(|(name, _)| counts.meta.add(std::slice::from_ref(name)))
            }
            (Some(_), _) => counts.meta = Fields::All,
            (None, _) => {}
        }
        if min > i64::MIN {
            let last = if max == i64::MAX { plan.context.now_ms } else { max };
            let count = &mut counts.spans[last.saturating_sub(min).max(1).ilog2() as usize];
            *count = count.saturating_add(1);
        }
    }

    pub fn describe(&self, meta_name: Option<&str>) -> Option<Document> {
        let counts = self.0.as_ref()?;
        let mut meta = Fields::NONE;
        meta_name
            .filter(|_| !counts.meta.is_empty())
            .inspect(|&name| meta.merge_at(&[name.into()], &counts.meta));
        let with_span: i64 = counts.spans.iter().map(|&count| i64::from(count)).sum();
        let mut below = 0;
        let median = counts.spans.iter().position(|&count| {
            below += i64::from(count);
            2 * below > with_span
        });
        let median = median.filter(|_| 2 * with_span >= counts.queries);
        Some(doc! {
            "filtered": Value::narrowest(counts.queries),
            "metaPaths": meta.describe(),
            "medianSpanMillis": median.map(|digits| (2_f64.powi(digits as i32) * std::f64::consts::SQRT_2) as i64),
        })
    }
}
