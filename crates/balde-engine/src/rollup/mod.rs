//! Rollups: the partial states of a `$group`, stored by period as a time series of their own.
//!
//! A read takes stored states for the times that [`Progress`] lists, and runs the pipeline on the
//! source for all others. A write takes its periods off that list before it commits, so a read is
//! right however far the background is behind. Periods whose rows begin to expire are *sealed*:
//! they stay on the list for good, and an insert into one commits its own states along with it.

mod plan;
mod progress;
mod read;
mod refresh;

use std::ops::ControlFlow;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};

use balde_query::{Batches, Code, Collator, Filter, Parser, Result, SeriesFields, Stream, error};
use balde_store::{Change, Generation, KvRead, Removal, Rows, Store};
use balde_value::vector::{ByteList, Docs, Selection};
use balde_value::{Document, Value, Vector};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use uuid::Uuid;

use self::plan::Plan;
use self::progress::{Progress, Times};
use crate::database::Storage;
use crate::measurements::Measurements;
use crate::{Database, Entry, Namespace, Stored};

/// The time field of the stored states.
const PERIOD: &str = "period";
/// What a stored group's states finish as, so that a read has nothing to compute.
const OUTPUTS: &str = "outputs";
const STATES: &str = balde_query::Rollup::STATES;
/// Followed by the rollup, a period and a random id. Holds a state that has yet to be merged with the stored one.
const LATE_PREFIX: &[u8] = b"v";

pub struct Rollup {
    name: Namespace,
    pub source: Namespace,
    pipeline: Vec<Value>,
    collation: Document,
    pub states: Measurements,
    /// Held while stored states are made or changed. Taken before any other lock.
    working: Mutex<()>,
    /// After a failure, the background leaves it alone until this time.
    resting_until_ms: AtomicI64,
    /// Loaded when it is first needed.
    progress: Mutex<Option<Progress>>,
    plan: OnceLock<Arc<Plan>>,
}

/// A key, and the state under it.
type Late = (Vec<u8>, Document);

impl Rollup {
    pub fn new(name: &Namespace, entry: &Entry, generation: Arc<Generation>) -> Rollup {
        let view = entry.definition.view().expect("a rollup is a view");
        Rollup {
            name: name.clone(),
            source: Namespace { database: name.database.clone(), collection: view.on.clone() },
            pipeline: view.pipeline.clone(),
            collation: entry.definition.collation.clone(),
            states: Measurements::new(generation, SeriesFields { time: PERIOD.into(), meta: None }),
            working: Mutex::new(()),
            resting_until_ms: i64::MIN.into(),
            progress: Mutex::new(None),
            plan: OnceLock::new(),
        }
    }

    fn id(&self) -> Uuid {
        self.states.generation.id()
    }

    /// Checks a new rollup against its source, before it enters the catalog.
    pub fn start(&self, database: &Database) -> Result<()> {
        let Storage::Series(series) = &database.existing(&self.source)?.storage else {
            return Err(error!(
                Code::INVALID_OPTIONS,
                "a rollup reads a time series, and {} is not one", self.source
            ));
        };
        let progress = Progress::new(series.fields.time.clone(), series.generation.id());
        let change = progress.to_change(self.id());
        *self.progress.lock() = Some(progress);
        self.plan(database)?;
        database.store.write(vec![change]).stored().map(drop)
    }

    fn progress(&self, database: &Database) -> Result<MappedMutexGuard<'_, Progress>> {
        let mut progress = self.progress.lock();
        if progress.is_none() {
            let stored = database.store.shard().latest().get(&progress::key(self.id())).stored()?;
            *progress = stored.as_deref().map(Progress::parse).transpose()?;
        }
        MutexGuard::try_map(progress, Option::as_mut)
            .map_err(|_| error!(Code::DATA_CORRUPTION, "the progress of the rollup {} is missing", self.name))
    }

    /// Changes what is in memory only once it is in the log.
    fn save(
        &self,
        database: &Database,
        progress: &mut Progress,
        change: impl FnOnce(&mut Progress),
    ) -> Result<()> {
        let mut changed = progress.clone();
        change(&mut changed);
        database.store.write(vec![changed.to_change(self.id())]).stored()?;
        *progress = changed;
        Ok(())
    }

    /// Has every period that can be computed again be so.
    pub fn forget_unsealed(&self, database: &Database) -> Result<()> {
        self.save(database, &mut *self.progress(database)?, |progress| _ = progress.follow(Uuid::nil()))
    }

    fn plan(&self, database: &Database) -> Result<&Arc<Plan>> {
        if let Some(plan) = self.plan.get() {
            return Ok(plan);
        }
        let (time_field, context) =
            (self.progress(database)?.time_field.clone(), Arc::new(database.context()));
        let mut parser = Parser::new(context.clone());
        parser.collator = Collator::parse(&self.collation)?;
        let query = balde_query::Rollup::parse(
            &mut parser,
            &self.pipeline,
            &SeriesFields { time: time_field.clone(), meta: None },
        )?;
        Ok(self.plan.get_or_init(|| Arc::new(Plan { query, time_field, context })))
    }

    /// Whatever has the source's name now, if it is a time series with the same time field.
    fn source_now(&self, database: &Database, plan: &Plan) -> Option<Measurements> {
        let Storage::Series(series) = &database.collection(&self.source)?.storage else { return None };
        (series.fields.time == plan.time_field).then(|| series.clone())
    }

    fn failed(&self, cause: balde_query::Error) -> balde_query::Error {
        error!(cause.code, "the rollup {} cannot be computed: {}", self.name, cause.message)
    }

    /// Must come before each commit to the source. `fresh` are those of `rows` that replace none.
    /// Returns what has to be committed with them.
    pub fn before_commit(
        &self,
        database: &Database,
        series: &Measurements,
        removals: &[Removal],
        rows: Option<&Rows>,
        fresh: Option<&Rows>,
    ) -> Result<Vec<Change>> {
        let (plan, mut times) = (self.plan(database)?, Vec::from_iter(rows.map(|rows| rows.times().clone())));
        for Removal { segment, block, rows } in removals {
            times.push(segment.times(*block).stored()?.select(&Selection::Indices(rows)));
        }
        let mut progress = self.progress(database)?;
        if progress.source != series.generation.id() {
            self.save(database, &mut progress, |progress| _ = progress.follow(series.generation.id()))?;
        }
        let (open_from, mut outdated) = (progress.open_from, rangemap::RangeInclusiveSet::new());
        let is_known = |times: &Times| progress.stored.overlaps(times) || progress.building.overlaps(times);
        for times in &times {
            let (first, last) = times.bounds(0..times.len());
            if last < open_from || !is_known(&(first.max(open_from)..=last)) {
                continue;
            }
            for ms in (0..times.len()).map(|row| times.get(row)) {
                if ms >= open_from && !outdated.contains(&ms) && is_known(&(ms..=ms)) {
                    outdated.insert(plan.around(ms));
                }
            }
        }
        if !outdated.is_empty() {
            self.save(database, &mut progress, |progress| {
                for times in outdated {
                    progress.stored.remove(times.clone());
                    progress.building.remove(times);
                }
            })?;
        }
        progress.has_writes = true;
        drop(progress);
        let late = fresh.filter(|rows| {
            rows.times().bounds(0..rows.len()).0 < open_from && series.fields.time == plan.time_field
        });
        late.map_or(Ok(Vec::new()), |rows| {
            self.late_states(plan, series, rows, open_from).map_err(|cause| self.failed(cause))
        })
    }

    fn late_key(&self, period: i64) -> Vec<u8> {
        [LATE_PREFIX, self.id().as_bytes(), &(period as u64 ^ 1 << 63).to_be_bytes()].concat()
    }

    fn late_states(
        &self,
        plan: &Plan,
        series: &Measurements,
        rows: &Rows,
        open_from: i64,
    ) -> Result<Vec<Change>> {
        let documents = rows.documents(&series.fields.time, series.fields.meta.as_deref())?;
        let source = Batches(vec![Vector::from_values(documents.into_iter().map(Value::from).collect())]);
        let sealed = plan.filter(&plan.time_field, &(i64::MIN..=open_from - 1))?;
        let (mut states, mut changes) =
            (plan.query.of_measurements(sealed, true).open(&source, &plan.context)?, Vec::new());
        while let Some(batch) = states.next()? {
            for (period, state) in
                plan.query.periods(&batch).to_values().iter().zip(to_stored(plan, &batch, None).iter())
            {
                let key = [
                    &self.late_key(period.as_integer_like().unwrap_or_default())[..],
                    Uuid::new_v4().as_bytes(),
                ]
                .concat();
                changes.push(Change::Put(key, state[1..].to_vec()));
            }
        }
        Ok(changes)
    }

    /// Up to about `limit_bytes` of the states of these periods that are still to be merged, in the order of those.
    fn read_late(&self, kv: &dyn KvRead, periods: &Times, limit_bytes: usize) -> Result<Vec<Late>> {
        let (first, end) =
            (self.late_key(*periods.start()), balde_store::after_prefix(&self.late_key(*periods.end())));
        let (mut found, mut bytes) = (Vec::new(), 0);
        let mut visit = |key: &[u8], state: &[u8]| {
            found.push((key.to_vec(), Document::from_bytes(state)));
            bytes += state.len();
            if bytes < limit_bytes { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        kv.range(&first..&end, false, &mut visit).stored()?;
        found.into_iter().map(|(key, state)| Ok((key, state?))).collect()
    }

    /// Deletes the keys of the rollups that `is_gone` picks.
    pub fn purge(store: &Store, is_gone: impl Fn(Uuid) -> bool) -> Result<()> {
        let mut garbage = Vec::new();
        for prefix in [progress::KEY_PREFIX, LATE_PREFIX] {
            let visit = |key: &[u8], _: &[u8]| {
                let id = key.get(1..17).and_then(|id| Uuid::from_slice(id).ok());
                garbage.extend(id.is_none_or(&is_gone).then(|| Change::Delete(key.to_vec())));
                Ok(())
            };
            store.shard().latest().scan(prefix, visit).stored()?;
        }
        if garbage.is_empty() { Ok(()) } else { store.write(garbage).stored().map(drop) }
    }
}

/// States as they are stored. Late ones have no `outputs`.
fn to_stored(plan: &Plan, states: &Vector, outputs: Option<Vector>) -> ByteList {
    let fields =
        [(PERIOD, plan.query.periods(states)), ("_id", states.field("_id")), (STATES, states.field(STATES))];
    let fields = fields
        .into_iter()
        .chain(outputs.map(|outputs| (OUTPUTS, outputs)))
        .map(|(name, values)| (name.into(), values));
    Vector::Docs(Docs::new(states.len(), Vec::from_iter(fields))).pack()
}

fn period_of(state: &Document) -> i64 {
    state.get(PERIOD).as_integer_like().unwrap_or_default()
}

fn all_of(mut stream: Box<dyn Stream>) -> Result<Vec<Vector>> {
    std::iter::from_fn(|| stream.next().transpose()).collect()
}

fn overlap(a: &Times, b: &Times) -> Times {
    *a.start().max(b.start())..=*a.end().min(b.end())
}

impl Measurements {
    /// Expired rows too, and without counting as a query of the collection.
    fn whole(&self) -> crate::scan::SeriesSource {
        crate::scan::SeriesSource { usage: Arc::default(), ..self.source(Filter::ALWAYS) }
    }
}
