//! Storing the periods of a rollup that are not, sealing them, and letting them expire.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_query::{Batches, Code, Context, Filter, Result, error};
use balde_store::{Change, Destination, Removal};
use balde_value::{Fields, Value, Vector};

use super::plan::Plan;
use super::progress::Times;
use super::{PERIOD, Rollup, all_of, overlap, period_of, to_stored};
use crate::database::Storage;
use crate::measurements::{Measurements, rows_of_any_size};
use crate::scan::{Place, SeriesSource};
use crate::write::STEP_BYTES;
use crate::{Collection, Database, Stored};

/// About how many of the source's rows one step reads.
const STEP_ROWS: f64 = 16e6;
const MAX_HALVINGS: u32 = 32;
const REST_AFTER_FAILURE_MS: i64 = 60_000;

/// One rollup's turn to change what it has stored.
struct Work<'a> {
    database: &'a Database,
    rollup: &'a Rollup,
    plan: &'a Plan,
    context: Arc<Context>,
}

impl Work<'_> {
    /// Commits states, in place of `removals`.
    fn commit(&self, states: &Vector, removals: Vec<Removal>, changes: Vec<Change>) -> Result<()> {
        let Measurements { generation, fields, .. } = &self.rollup.states;
        let packed = to_stored(self.plan, states, Some(self.plan.query.finish(states, &self.context)?));
        // A state may be larger than a document.
        let rows = rows_of_any_size(&Vec::from_iter(packed.iter().map(|tagged| &tagged[1..])), fields)?;
        let rows = rows.ok_or_else(|| error!(Code::OVERFLOW, "a group is nested too deep to be stored"))?;
        let to = Destination {
            collection: generation.id(),
            generation: generation.id(),
            time_field: PERIOD.into(),
            meta_field: None,
        };
        self.database.store.change(generation, removals, Some((&to, rows)), changes, None).stored().map(drop)
    }

    fn remove(&self, periods: &Times) -> Result<()> {
        self.rollup.states.remove_where(
            &self.database.store,
            &self.plan.filter(PERIOD, periods)?,
            &self.context,
        )
    }

    /// Claims `times`, and returns the rows to compute them from. No commit may be under way.
    fn begin(&self, series: &Measurements, times: &Times) -> Result<SeriesSource> {
        let mut progress = self.rollup.progress(self.database)?;
        progress.building = [times.clone()].into();
        Ok(series.whole())
    }

    /// Readers pass over whatever is stored for `times`, so this need not be one commit.
    fn store(&self, rows: &SeriesSource, times: &Times) -> Result<()> {
        let Work { database, rollup, plan, context } = self;
        self.remove(&plan.periods_of(times))?;
        let mut states =
            plan.query.of_measurements(plan.filter(&plan.time_field, times)?, true).open(rows, context)?;
        while let Some(mut batch) = states.next()? {
            while !batch.is_empty() {
                let some = batch.first_within(STEP_BYTES);
                self.commit(&some, Vec::new(), Vec::new())?;
                batch = batch.slice(some.len()..batch.len());
            }
        }
        rollup.save(database, &mut *rollup.progress(database)?, |progress| {
            let built = std::mem::take(&mut progress.building);
            progress.stored.extend(built)
        })
    }

    /// The times in `within` that are not stored.
    fn missing(&self, series: &Measurements, within: &Times) -> Result<Vec<Times>> {
        let (mut progress, source) = (self.rollup.progress(self.database)?, series.generation.id());
        if progress.source != source {
            self.rollup.save(self.database, &mut progress, |progress| _ = progress.follow(source))?;
        }
        Ok(if within.is_empty() { Vec::new() } else { progress.stored.gaps(within).collect() })
    }

    /// Stores some of what is missing, and returns whether there is more.
    fn catch_up(&self, series: &Measurements) -> Result<bool> {
        let (plan, sizes) = (self.plan, series.generation.sizes());
        let has_writes = std::mem::take(&mut self.rollup.progress(self.database)?.has_writes);
        // A period that is still being written would only have to be stored again.
        let busy_ms =
            if has_writes { sizes.times.max.min(self.database.now_ms()) } else { self.database.now_ms() };
        let missing = self.missing(series, &(i64::MIN..=i64::MAX))?;
        if missing.first().is_none_or(|first| *first.start() > busy_ms || sizes.times.is_empty()) {
            return Ok(false);
        }
        let ready = i64::MIN..=plan.around(busy_ms).start().saturating_sub(1);
        let (mut outcome, mut tries) = (Ok(()), MAX_HALVINGS);
        let mut left_ms = sizes.times.width() * STEP_ROWS / sizes.rows.max(1) as f64;
        for mut times in missing.iter().map(|times| overlap(times, &ready)).filter(|times| !times.is_empty())
        {
            let (first, last) = overlap(&times, &(sizes.times.min..=sizes.times.max)).into_inner();
            let width_ms = (last as f64 - first as f64).max(0.0);
            if width_ms > left_ms {
                times =
                    overlap(&times, &(i64::MIN..=*plan.around(first.saturating_add(left_ms as i64)).end()));
            }
            outcome = outcome.and(self.store_or_halve(series, &times, &mut tries));
            left_ms -= width_ms;
            if left_ms < 0.0 {
                break;
            }
        }
        outcome.map(|()| left_ms < 0.0)
    }

    fn store_now(&self, series: &Measurements, times: &Times) -> Result<()> {
        let paused = series.pause();
        let rows = self.begin(series, times)?;
        drop(paused);
        self.store(&rows, times)
    }

    /// If the pipeline fails on some row, the periods around that one are still stored.
    fn store_or_halve(&self, series: &Measurements, times: &Times, tries: &mut u32) -> Result<()> {
        let Err(error) = self.store_now(series, times) else { return Ok(()) };
        let held = series.generation.sizes().times;
        let (first, last) = overlap(times, &(held.min..=held.max)).into_inner();
        let middle = *self.plan.around(first.midpoint(last)).end();
        let middle = if middle < last { middle } else { *self.plan.around(first).end() };
        if *tries > 0 && middle < last && first <= last {
            *tries -= 1;
            for half in [*times.start()..=middle, middle + 1..=*times.end()] {
                _ = self.store_or_halve(series, &half, tries);
            }
        }
        Err(error)
    }

    /// Seals every period up to the one that holds `ms`.
    fn seal(&self, series: &Measurements, ms: i64) -> Result<()> {
        let sealed = i64::MIN..=*self.plan.around(ms).end();
        // Writers wait only for what they changed during the first round.
        for times in self.missing(series, &sealed)? {
            self.store_now(series, &times)?;
        }
        let _paused = series.pause();
        for times in self.missing(series, &sealed)? {
            self.store(&self.begin(series, &times)?, &times)?;
        }
        let (mut progress, open_from) =
            (self.rollup.progress(self.database)?, sealed.end().saturating_add(1));
        self.rollup.save(self.database, &mut progress, |progress| {
            progress.open_from = open_from.max(progress.open_from)
        })
    }

    /// Merges the late states of one period with its stored ones, and returns whether there were any.
    fn merge_late(&self) -> Result<bool> {
        let Work { database, rollup, plan, context } = self;
        let read = |periods: &Times, bytes| rollup.read_late(database.store.shard().latest(), periods, bytes);
        let Some(period) = read(&(i64::MIN..=i64::MAX), 0)?.first().map(|(_, state)| period_of(state)) else {
            return Ok(false);
        };
        let (keys, late): (Vec<_>, Vec<_>) = read(&(period..=period), 4 * STEP_BYTES)?.into_iter().unzip();
        let (filter, _pinned) =
            (plan.filter(PERIOD, &(period..=period))?, rollup.states.generation.pin_segments());
        let (mut states, mut removals) =
            (vec![Vector::from_values(late.into_iter().map(Value::from).collect())], Vec::new());
        let stored = rollup.states.stored_source(&database.store, Filter::ALWAYS, &filter, context)?;
        stored.search(Place::Stored, &filter, context, |found| {
            states.push(found.documents(&Fields::All)?);
            removals.push(found.removal());
            Ok(ControlFlow::Continue(()))
        })?;
        let merged = Vector::concat(&all_of(plan.query.of_states(true).open(&Batches(states), context)?)?);
        let _no_readers = rollup.progress(database)?;
        self.commit(&merged, removals, keys.into_iter().map(Change::Delete).collect()).map(|()| true)
    }
}

impl Rollup {
    fn work<T>(
        &self,
        database: &Database,
        act: impl FnOnce(&Work, Option<Measurements>) -> Result<T>,
    ) -> Result<T> {
        let (_working, plan) = (self.working.lock(), self.plan(database)?);
        let work = Work { database, rollup: self, plan, context: Arc::new(database.context()) };
        act(&work, self.source_now(database, plan)).map_err(|cause| self.failed(cause))
    }

    /// Deletes the periods before this one.
    pub fn expire(&self, database: &Database, first_period: i64) -> Result<()> {
        self.work(database, |work, _| {
            let is_new = self.progress(database)?.first_period < first_period;
            if is_new {
                self.save(database, &mut *self.progress(database)?, |progress| {
                    progress.first_period = first_period
                })?;
            }
            work.remove(&(i64::MIN..=first_period.saturating_sub(1)))
        })
    }
}

impl Database {
    /// Stores some of the periods that rollups lack, and returns whether there are more. Reads are
    /// right without it, but slower. Call it every second or so.
    pub fn refresh_rollups(&self) -> Result<bool> {
        let refresh = |rollup: Arc<Rollup>| {
            let is_dropped = || !self.rollups_of(&rollup.source).iter().any(|own| Arc::ptr_eq(own, &rollup));
            let is_behind = rollup.work(self, |work, series| {
                let (has_late, is_resting) =
                    (work.merge_late()?, self.now_ms() < rollup.resting_until_ms.load(Relaxed));
                let rest =
                    |_: &_| rollup.resting_until_ms.store(self.now_ms() + REST_AFTER_FAILURE_MS, Relaxed);
                let series = series.filter(|_| !is_resting);
                Ok(has_late | series.map_or(Ok(false), |series| work.catch_up(&series)).inspect_err(rest)?)
            });
            is_behind.or_else(|error| if is_dropped() { Ok(false) } else { Err(error) })
        };
        // One rollup's failure must not keep the others from being stored.
        let outcomes: Vec<_> = self.rollups().into_iter().map(refresh).collect();
        outcomes.into_iter().try_fold(false, |is_behind, own| Ok(is_behind | own?))
    }

    /// Seals, in each rollup of a time series, the periods in which a row may have expired.
    /// It must come before any of its rows is changed or deleted.
    pub(crate) fn seal_rollups(&self, collection: &Collection) -> Result<()> {
        let rollups = self.rollups_of(&collection.name);
        let (Storage::Series(series), false) = (&collection.storage, rollups.is_empty()) else {
            return Ok(());
        };
        let Some(expired_ms) = self.latest_expired(&collection.entry) else { return Ok(()) };
        for rollup in rollups {
            let progress = rollup.progress(self)?;
            let is_due = progress.open_from <= expired_ms && progress.time_field == series.fields.time;
            drop(progress);
            if is_due {
                rollup.work(self, |work, _| work.seal(series, expired_ms))?;
            }
        }
        Ok(())
    }
}
