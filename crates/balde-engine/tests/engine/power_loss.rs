//! The engine on a disk that fails and loses power, against the states that it may be found in.
//!
//! `BALDE_SEEDS=FIRST..END` runs other seeds, or replays one.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_engine::{Action, Config, Database, Modify, Namespace, Statement, Write};
use balde_query::Result;
use balde_store::Limits;
use balde_store::disk::simulated::{Faults, SimDisk};
use balde_value::{Document, Value, doc};
use fastrand::Rng;

use crate::clock::SetClock;

const KEPT_MS: i64 = 600_000;
const PERIOD_MS: i64 = 60_000;
const COLLECTIONS: [&str; 2] = ["series", "plain"];

/// For each collection, each document's time and value by its id.
type State = [BTreeMap<i64, (i64, i64)>; 2];
type Outcome<T> = std::result::Result<T, String>;

struct Run {
    rng: Rng,
    clock: Arc<SetClock>,
    next_id: i64,
    /// Every state since the last that was known to be durable.
    possible: Vec<State>,
}

fn name(collection: &str) -> Namespace {
    Namespace::new("test", collection).unwrap()
}

fn config(disk: &Arc<SimDisk>, clock: &Arc<SetClock>) -> Config {
    let usual = Config::for_memory(128 << 20);
    let limits = Limits { has_threads: false, log_file_bytes: 16 << 10, kv_bytes: 16 << 10, ..usual.limits };
    Config { limits, disk: disk.clone(), clock: clock.clone(), ..usual }
}

fn set_up(database: &Arc<Database>) -> Result<()> {
    database.create(
        &name("series"),
        &doc! {"timeseries": doc! {"timeField": "t", "metaField": "m"}, "expireAfterSeconds": KEPT_MS / 1000},
    )?;
    database.create(&name("plain"), &doc! {})?;
    let group =
        doc! {"_id": doc! {"$dateTrunc": doc! {"date": "$t", "unit": "minute"}}, "v": doc! {"$sum": "$v"}};
    database.create(&name("sums"), &doc! {"viewOn": "series", "pipeline": Value::from_iter([doc! {"$group": group}]), "materialized": true})
}

fn number(document: &Document, field: &str) -> i64 {
    document.get(field).as_integer_like().unwrap()
}

impl Run {
    fn cutoff_ms(&self) -> i64 {
        self.clock.0.load(Relaxed) - KEPT_MS
    }

    fn unexpired(&self, mut state: State) -> State {
        state[0].retain(|_, (ms, _)| *ms > self.cutoff_ms());
        state
    }

    /// Fails unless the database is in one of `allowed`, and its indexes and its rollup agree with it.
    fn read(&self, database: &Arc<Database>, allowed: &[State]) -> Outcome<State> {
        let documents = |collection| database.documents(&name(collection)).map_err(|error| error.message);
        let mut state = State::default();
        for (rows, collection) in state.iter_mut().zip(COLLECTIONS) {
            for row in documents(collection)? {
                if rows.insert(number(&row, "_id"), (number(&row, "t"), number(&row, "v"))).is_some() {
                    return Err(format!("{row} is there twice"));
                }
            }
        }
        let (mut sums, is_open) = (BTreeMap::<i64, i64>::new(), |period: &i64| *period > self.cutoff_ms());
        state[0].values().for_each(|(ms, value)| *sums.entry(ms - ms % PERIOD_MS).or_default() += value);
        let mut rolled: BTreeMap<_, _> =
            documents("sums")?.iter().map(|row| (number(row, "_id"), number(row, "v"))).collect();
        [&mut sums, &mut rolled].into_iter().for_each(|all| all.retain(|period, _| is_open(period)));
        let faults = database.verify(false).map_err(|error| error.message)?;
        match faults.first() {
            Some(fault) => Err(fault.cause.clone()),
            None if sums != rolled => Err(format!("the rollup has {rolled:?}, not {sums:?}")),
            None if allowed.iter().any(|allowed| self.unexpired(allowed.clone()) == state) => Ok(state),
            None => Err(format!("it holds {state:?}, and not one of {allowed:?}")),
        }
    }

    fn write(&mut self, database: &Arc<Database>) -> Outcome<()> {
        let (before, which) = (self.unexpired(self.possible.last().unwrap().clone()), self.rng.usize(..2));
        let (mut after, now_ms, documents, slices): (_, _, Vec<Vec<u8>>, Vec<&[u8]>);
        (after, now_ms) = (before.clone(), self.clock.0.load(Relaxed));
        let chosen = self.rng.choice(before[which].keys().copied()).filter(|_| self.rng.bool());
        let statement = match chosen {
            Some(id) if self.rng.bool() => {
                after[which].remove(&id);
                Statement::Modify(Modify::new(doc! {"_id": id}, Action::Delete))
            }
            Some(id) => {
                after[which].entry(id).and_modify(|(_, value)| *value += 1);
                let action =
                    Action::update(doc! {"$inc": doc! {"v": 1}}.into(), Vec::new(), Document::new(), false);
                Statement::Modify(Modify::new(doc! {"_id": id}, action.unwrap()))
            }
            None => {
                // Only a segment of over 16 KB is a file.
                let padding_bytes = if which == 0 && self.rng.bool() { 9000 } else { 10 };
                let row = |_| {
                    let (id, ms, mut padding) =
                        (self.next_id, now_ms - self.rng.i64(0..KEPT_MS / 2), vec![0; padding_bytes]);
                    self.rng.fill(&mut padding);
                    self.next_id += 1;
                    after[which].insert(id, (ms, id));
                    doc! {"_id": id, "t": Value::Date(ms), "m": id % 3, "v": id, "padding": Value::Binary(0, padding.into())}.to_bytes()
                };
                documents = (0..2).map(row).collect();
                slices = documents.iter().map(Vec::as_slice).collect();
                Statement::Insert(&slices)
            }
        };
        let write = Write { durable: self.rng.u8(..4) > 0, ..Write::new(Arc::new(database.context())) };
        match database
            .write(&write, &[(name(COLLECTIONS[which]), statement)])
            .and_then(|report| report.first_error())
        {
            Ok(()) if write.durable => self.possible = vec![after],
            Ok(()) => self.possible.push(after),
            Err(_) => self.possible.push(self.read(database, &[before, after])?),
        }
        Ok(())
    }

    /// None of this may change what the database holds, whether it fails or not.
    fn maintain(&mut self, database: &Arc<Database>) {
        let (context, index) = (Arc::new(database.context()), doc! {"key": doc! {"v": 1}, "name": "v"});
        self.clock.0.fetch_add(self.rng.i64(0..PERIOD_MS), Relaxed);
        _ = match self.rng.u8(..8) {
            0 | 1 => database.flush(&name("series")),
            2 => database.compact(&name("series")).map(drop),
            3 => database.compact(&name("plain")).map(drop),
            4 => database.expire(),
            5 => database.refresh_rollups().map(drop),
            6 => database.create_indexes(&name("plain"), &[index.into()], &context).map(drop),
            _ => database.drop_indexes(&name("plain"), &"v".into()).map(drop),
        };
    }
}

fn simulate(seed: u64, is_never_synced: fn(&Path) -> bool) -> Outcome<()> {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Arc::new(SetClock((100 * KEPT_MS).into())));
    let mut run =
        Run { rng: Rng::with_seed(seed), clock: clock.clone(), next_id: 0, possible: vec![State::default()] };
    let mut disk = SimDisk::new(Faults::NONE);
    set_up(&Database::open(folder.path(), config(&disk, &clock)).unwrap()).unwrap();
    for is_last in [false, false, false, true] {
        // Recovery takes the first few steps.
        let most_steps = if run.rng.u8(..4) == 0 { 12 } else { 120 };
        let faults =
            Faults { crash: run.rng.i64(0..most_steps), hiccup: run.rng.i64(0..240), is_never_synced };
        let faults = if is_last { Faults::NONE } else { faults };
        disk = disk.reboot(run.rng.u64(..), faults);
        let database = match Database::open(folder.path(), config(&disk, &clock)) {
            Ok(database) => database,
            Err(_) if !is_last => continue,
            Err(error) => return Err(error.message),
        };
        run.possible = vec![run.read(&database, &run.possible)?];
        for _ in 0..if is_last { 0 } else { 60 } {
            if disk.has_crashed() {
                break;
            }
            if run.rng.bool() { run.write(&database)? } else { run.maintain(&database) }
        }
        if run.rng.u8(..4) == 0 {
            _ = database.close();
        }
    }
    Ok(())
}

#[test]
fn what_was_acknowledged_survives_and_nothing_is_half_done() {
    let seeds = std::env::var("BALDE_SEEDS").unwrap_or_else(|_| "0..200".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        simulate(seed, |_| false).unwrap_or_else(|cause| panic!("seed {seed}: {cause}"));
    }
}

#[test]
fn it_fails_without_any_one_kind_of_sync() {
    let kinds: [fn(&Path) -> bool; 4] = [
        |path| path.ends_with("log/next.tmp"),
        |path| path.ends_with("log"),
        |path| path.extension().is_some_and(|extension| extension == "segment"),
        |path| path.ends_with("segments"),
    ];
    for (number, kind) in kinds.into_iter().enumerate() {
        assert!((0..200).any(|seed| simulate(seed, kind).is_err()), "kind {number} is not missed");
    }
}
