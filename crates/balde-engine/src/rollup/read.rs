//! Reading a rollup: stored states where there are any, and the source elsewhere.

use std::sync::Arc;

use balde_query::{Batches, Context, Filter, Piece, Result, Scan, ScanRequest, Source, scan_stream};
use balde_store::KvRead;
use balde_value::vector::Docs;
use balde_value::{Document, Fields, Value, Vector, doc};

use super::plan::Plan;
use super::progress::{Progress, Times};
use super::{OUTPUTS, PERIOD, Rollup, STATES, overlap, period_of};
use crate::scan::SeriesSource;
use crate::{Database, Entry};

/// One snapshot of what the `$group` gives.
pub struct RollupSource {
    rollup: Arc<Rollup>,
    plan: Arc<Plan>,
    progress: Progress,
    states: SeriesSource,
    kv: Arc<dyn KvRead>,
    rows: Option<SeriesSource>,
}

/// What the pieces of one scan share.
struct Reading {
    query: balde_query::Rollup,
    filter: Filter,
    context: Arc<Context>,
}

/// Each scan, and whether it gives stored rows.
struct Scans(std::collections::VecDeque<(Box<dyn Scan>, bool)>, Arc<Reading>);

struct StoredPiece(Box<dyn Piece>, Arc<Reading>);

impl Rollup {
    pub fn open(self: &Arc<Self>, database: &Database, entry: &Entry) -> Result<RollupSource> {
        let plan = self.plan(database)?.clone();
        let (series, first_period) =
            (self.source_now(database, &plan), database.first_unexpired_period(entry));
        let locked = self.progress(database)?;
        let mut progress = Progress { first_period: first_period.max(locked.first_period), ..locked.clone() };
        progress.follow(series.as_ref().map(|series| series.generation.id()).unwrap_or_default());
        let (states, kv, rows) =
            (self.states.whole(), database.store.shard().snapshot(), series.map(|series| series.whole()));
        Ok(RollupSource { rollup: self.clone(), plan, progress, states, kv, rows })
    }
}

impl RollupSource {
    /// The periods to take from stored states, and the times to compute from the source.
    fn divide(&self, filter: &Filter) -> (Vec<Times>, Vec<Times>) {
        let (Self { plan, progress, .. }, (first, last)) = (self, self.plan.query.periods_for(filter));
        let periods = first.max(progress.first_period)..=last;
        let is_wanted = |times: &Times| !times.is_empty();
        let stored = progress.stored.iter().map(|times| overlap(&plan.periods_of(times), &periods));
        let held = self.rows.as_ref().map(|rows| rows.snapshot.times()).filter(|held| !held.is_empty());
        let gaps =
            held.iter().flat_map(|held| progress.stored.gaps(&(held.min..=held.max)).collect::<Vec<_>>());
        let computed = gaps.filter_map(|times| {
            let own = plan.periods_of(&times);
            let wanted = Some(overlap(&own, &periods)).filter(is_wanted)?;
            Some(if wanted == own { times } else { overlap(&times, &plan.times_of(wanted)) })
        });
        (stored.filter(is_wanted).collect(), computed.filter(is_wanted).collect())
    }

    pub fn statistics(&self) -> Document {
        let (stored, computed) = self.divide(&Filter::ALWAYS);
        let Progress { open_from, .. } = self.progress;
        let held = self.states.snapshot.times();
        let stored = stored
            .iter()
            .map(|periods| overlap(periods, &(held.min..=held.max)))
            .filter(|periods| !periods.is_empty());
        doc! {
            "source": self.rollup.source.to_string(),
            "storedGroups": Value::narrowest(self.states.snapshot.rows() as i64),
            "storedPeriods": describe(stored),
            "pendingTimes": describe(computed),
            "sealedBefore": (open_from > i64::MIN).then_some(Value::Date(open_from)),
        }
    }
}

/// A side without a bound is left out.
fn describe(ranges: impl IntoIterator<Item = Times>) -> Value {
    let bound = |ms: i64| (ms.unsigned_abs() < i64::MAX as u64).then_some(Value::Date(ms));
    ranges
        .into_iter()
        .take(100)
        .map(|times| doc! {"first": bound(*times.start()), "last": bound(*times.end())})
        .collect()
}

impl Source for RollupSource {
    fn scan(
        &self,
        ScanRequest { filter, mut fields, .. }: ScanRequest,
        context: &Arc<Context>,
    ) -> Result<Box<dyn Scan>> {
        fields.merge(&filter.fields());
        let (plan, (stored, computed)) = (&self.plan, self.divide(&filter));
        let (query, mut scans) = (plan.query.narrowed_to(&fields), std::collections::VecDeque::new());
        let (on_keys, on_results): (Vec<_>, _) =
            filter.clone().into_conjuncts().into_iter().partition(|part| part.depends_only_on("_id"));
        let scan_states = |periods: &Times, filters: &[Filter], part: &str| {
            let filter = Filter::all(filters.iter().cloned().chain([plan.filter(PERIOD, periods)?]));
            let mut fields = Fields::of(&["_id".into()]);
            query.output_names().for_each(|name| fields.add(&[part.into(), name.clone()]));
            self.states.scan(ScanRequest::new(filter, fields), context)
        };
        for periods in stored {
            let late = self.rollup.read_late(&*self.kv, &periods, usize::MAX)?;
            let mut plain = rangemap::RangeInclusiveSet::from([periods]);
            for late in late.chunk_by(|a, b| period_of(&a.1) == period_of(&b.1)) {
                let period = period_of(&late[0].1);
                plain.remove(period..=period);
                let mut states =
                    vec![Vector::from_values(late.iter().map(|(_, state)| state.clone().into()).collect())];
                let mut earlier = scan_states(&(period..=period), &[], STATES)?;
                while let Some(piece) = earlier.next_piece()? {
                    states.push(piece.read()?);
                }
                let results = query.of_states(false).open(&Batches(states), context)?;
                scans.push_back((scan_stream(results, filter.clone(), context), false));
            }
            for periods in plain {
                scans.push_back((scan_states(&periods, &on_keys, OUTPUTS)?, true));
            }
        }
        for (times, rows) in computed.iter().zip(self.rows.iter().cycle()) {
            let results =
                query.of_measurements(plan.filter(&plan.time_field, times)?, false).open(rows, context)?;
            scans.push_back((scan_stream(results, filter.clone(), context), false));
        }
        Ok(Box::new(Scans(
            scans,
            Arc::new(Reading { query, filter: Filter::all(on_results), context: context.clone() }),
        )))
    }

    fn describe(&self, request: ScanRequest, _: &Arc<Context>) -> Result<Document> {
        let (stored, computed) = self.divide(&request.filter);
        Ok(doc! {
            "stage": "ROLLUP_SCAN",
            "rollup": self.rollup.name.to_string(),
            "storedPeriods": describe(stored),
            "timesFromSource": describe(computed),
            "reads": request.fields.describe(),
        })
    }
}

impl Scan for Scans {
    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        while let Some((scan, is_stored)) = self.0.front_mut() {
            match scan.next_piece()? {
                Some(piece) if *is_stored => {
                    return Ok(Some(Box::new(StoredPiece(piece, self.1.clone()))));
                }
                Some(piece) => return Ok(Some(piece)),
                None => _ = self.0.pop_front(),
            }
        }
        Ok(None)
    }
}

impl Piece for StoredPiece {
    fn estimated_rows(&self) -> usize {
        self.0.estimated_rows()
    }

    fn read(&self) -> Result<Vector> {
        let (stored, Reading { query, filter, context }) = (self.0.read()?, &*self.1);
        let outputs = stored.field(OUTPUTS);
        let fields = query.output_names().map(|name| (name.clone(), outputs.field(name)));
        let fields = Vec::from_iter([("_id".into(), stored.field("_id"))].into_iter().chain(fields));
        filter.apply_to(&Vector::Docs(Docs::new(stored.len(), fields)), context)
    }
}
