//! Scanning a time series.
//!
//! The filter is taken apart. What depends only on the meta field is tested once per series,
//! bounds on time are searched for within each series, and only the rest is tested row by row,
//! in the blocks whose statistics leave it open.

mod by_series;
mod ends;
mod piece;
mod postings;
mod search;
mod series;
mod slices;
mod usage;

use std::collections::VecDeque;
use std::sync::Arc;

use balde_query::{Context, Direction, Filter, Piece, Result, Scan, ScanRequest, SeriesFields, Source};
use balde_store::{Marks, Segment, Snapshot, TimeRange};
use balde_value::{Document, Fields, Path, Value, doc};
use parking_lot::Mutex;

use self::by_series::SeriesSlices;
pub use self::search::{Found, Place};
use self::series::Matched;
use self::slices::Slices;
pub use self::usage::Usage;
use crate::Stored;

#[derive(Clone)]
pub struct SeriesSource {
    pub snapshot: Snapshot,
    pub fields: SeriesFields,
    /// The rows that have not expired.
    pub visible: Filter,
    pub usage: Arc<Mutex<Usage>>,
}

/// What all pieces of one scan share.
struct Plan {
    names: SeriesFields,
    series_filter: Filter,
    times: TimeRange,
    row_filter: Filter,
    row_filter_fields: Fields,
    fields: Fields,
    per_series: Option<(Direction, usize)>,
    context: Arc<Context>,
}

impl Plan {
    fn new(request: ScanRequest, source: &SeriesSource, context: &Arc<Context>) -> Plan {
        let names = &source.fields;
        let (mut on_series, mut on_rows, mut times) = (Vec::new(), Vec::new(), TimeRange::ALL);
        for conjunct in [request.filter, source.visible.clone()].into_iter().flat_map(Filter::into_conjuncts)
        {
            if let Some(meta) = &names.meta {
                on_series.push(conjunct.implied_for(meta));
                if conjunct.depends_only_on(meta) {
                    continue;
                }
            }
            let (min, max, is_exact) = conjunct.time_bounds(&names.time);
            times = times.intersection(TimeRange { min, max });
            on_rows.extend((!is_exact).then_some(conjunct));
        }
        let row_filter = Filter::all(on_rows);
        Plan {
            names: names.clone(),
            series_filter: Filter::all(on_series),
            times,
            row_filter_fields: row_filter.fields(),
            row_filter,
            fields: request.fields,
            per_series: request.per_series,
            context: context.clone(),
        }
    }
}

/// A segment, whose series are matched only if the scan gets that far.
struct Candidate {
    segment: Arc<Segment>,
    marks: Option<Arc<Marks>>,
    matched: Option<Arc<Matched>>,
}

impl Candidate {
    fn times(&self, plan: &Plan) -> TimeRange {
        self.segment.info().times.intersection(plan.times)
    }

    fn matched(&mut self, plan: &Plan) -> Result<&Arc<Matched>> {
        if self.matched.is_none() {
            plan.context.check()?;
            self.matched = Some(Arc::new(Matched::find(self.segment.clone(), self.marks.clone(), plan)?));
        }
        Ok(self.matched.as_ref().expect("just set"))
    }
}

struct SeriesScan {
    plan: Arc<Plan>,
    candidates: Vec<Candidate>,
    slices: Option<Slices>,
    series_slices: Option<SeriesSlices>,
    /// The times of the current slice, and the next candidate to look in for them.
    times: TimeRange,
    next_candidate: usize,
    pieces: VecDeque<Box<dyn Piece>>,
}

impl Source for SeriesSource {
    fn series_fields(&self) -> Option<&SeriesFields> {
        Some(&self.fields)
    }

    fn scan(&self, mut request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let (time_order, series_order) = (request.time_order, request.series_order.take());
        let asked_times = request.filter.time_bounds(&self.fields.time);
        let plan = Arc::new(Plan::new(request, self, context));
        self.usage.lock().note(&plan, asked_times.0, asked_times.1);
        let segments = self.snapshot.segments(plan.times).stored()?;
        let mut scan = SeriesScan {
            candidates: segments
                .into_iter()
                .map(|segment| Candidate { marks: self.snapshot.marks(&segment), segment, matched: None })
                .collect(),
            slices: time_order.map(|(direction, rows)| Slices::new(direction, rows, plan.times)),
            series_slices: None,
            times: plan.times,
            next_candidate: 0,
            pieces: VecDeque::new(),
            plan,
        };
        match scan.plan.per_series {
            _ if time_order.is_some() => _ = scan.next_slice()?,
            Some((end, rows)) if scan.plan.row_filter.is_always() => {
                ends::keep(&mut scan.candidates, &scan.plan, end, rows)?
            }
            _ => {}
        }
        if let Some(order) = series_order {
            scan.series_slices = SeriesSlices::new(&order, &mut scan.candidates, &scan.plan)?;
            scan.next_slice()?;
        }
        Ok(Box::new(scan))
    }

    fn describe(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Document> {
        let name = |direction| if direction == Direction::Ascending { "oldestFirst" } else { "newestFirst" };
        let by_series = request.series_order.as_ref().map(|_| "bySeries");
        let order = request.time_order.map(|(direction, _)| name(direction)).or(by_series);
        let plan = Plan::new(request, self, context);
        let filtered = |filter: &Filter| (!filter.is_always()).then(|| filter.fields().describe());
        let bound = |ms: i64, unbounded: i64| (ms != unbounded).then_some(Value::Date(ms));
        Ok(doc! {
            "stage": "SERIES_SCAN",
            "seriesFilterOn": filtered(&plan.series_filter),
            "minTime": bound(plan.times.min, i64::MIN),
            "maxTime": bound(plan.times.max, i64::MAX),
            "rowFilterOn": filtered(&plan.row_filter),
            "reads": plan.fields.describe(),
            "order": order,
            "perSeries": plan.per_series.map(|(end, rows)| doc! {"order": name(end), "limit": rows as i64}),
        })
    }

    fn size_bytes(&self) -> Option<usize> {
        // Columns do not say how large their documents would be. This is a generous guess.
        const DOCUMENT_BYTES: usize = 512;
        Some(self.snapshot.rows() * DOCUMENT_BYTES)
    }

    fn finds_quickly(&self, path: &Path) -> bool {
        path.first().is_some_and(|name| *name == self.fields.time || Some(name) == self.fields.meta.as_ref())
    }

    fn rescannable(&self) -> Option<Arc<dyn Source>> {
        Some(Arc::new(self.clone()))
    }
}

impl Scan for SeriesScan {
    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        while self.pieces.is_empty()
            && let Some(candidate) = self.candidates.get_mut(self.next_candidate)
        {
            self.next_candidate += 1;
            if candidate.segment.info().times.overlaps(self.times) {
                piece::cut(candidate.matched(&self.plan)?, self.times, &self.plan, |piece| {
                    self.pieces.push_back(Box::new(piece))
                });
            }
        }
        Ok(self.pieces.pop_front())
    }

    fn next_slice(&mut self) -> Result<Option<i64>> {
        if let Some(slices) = &mut self.series_slices {
            self.next_candidate = 0;
            return Ok(slices.advance(&mut self.candidates).then_some(self.times.min));
        }
        let Some(slices) = &mut self.slices else { return Ok(None) };
        let next = slices.next(&mut self.candidates, &self.plan)?;
        (self.times, self.next_candidate) = (next.map_or_else(TimeRange::default, |(_, times)| times), 0);
        Ok(next.map(|(start, _)| start))
    }
}
