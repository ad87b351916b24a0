//! Takes one engine's figures, each time on a fresh server.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use balde_testkit::{Client, Message, Program, Server, answer};
use bson::{Document, doc};
use fastrand::Rng;
use walkdir::WalkDir;

use super::Options;
use super::data::{COLLECTION, DATABASE, DataSet};
use super::queries::{Class, Parameters, Query};

pub const LOAD_CONNECTIONS: usize = 2;
/// A median needs this many runs, however slow the query.
const MIN_RUNS: usize = 5;
/// Once a query has returned this many documents, its later runs are timed but not checked.
const CHECKED_DOCUMENTS: usize = 50_000;
/// What mongod keeps whatever the data: a preallocated log, and its own metrics.
const MONGOD_OVERHEAD: [&str; 2] = ["journal", "diagnostic.data"];

/// A query with its parameters drawn for each run. Run 0 is the one after a restart.
pub struct Trial {
    pub name: &'static str,
    pub commands: Vec<Document>,
    class: Class,
}

impl Trial {
    pub fn new(query: &Query, data: &DataSet, options: &Options) -> Self {
        // Seeded by name, so that a query's parameters do not depend on which others were chosen.
        let seed = query.name.bytes().fold(options.seed, |seed, byte| seed.rotate_left(7) ^ u64::from(byte));
        let mut parameters = Parameters { rng: Rng::with_seed(seed), numbered_series: data.numbered_series };
        let commands = (0..=options.runs).map(|_| (query.command)(&mut parameters)).collect();
        Self { name: query.name, commands, class: query.class }
    }
}

pub struct Figures {
    pub load: Duration,
    pub size_bytes: u64,
    pub peak_memory_bytes: u64,
    /// One for each trial.
    pub queries: Vec<QueryFigures>,
}

#[derive(Default)]
pub struct QueryFigures {
    pub median: Duration,
    pub after_restart: Duration,
    /// By run.
    pub answers: BTreeMap<usize, Vec<Document>>,
}

/// Loads, queries, compacts and restarts. A trial that outlasts `seconds` is cut short, for the engines that
/// follow too, so that all medians are over the same parameters.
pub fn data_set(engine: &Program, data: &DataSet, trials: &mut [Trial], seconds: f64) -> Result<Figures> {
    let mut server = Server::start(engine, &[])?;
    // mongod's own files grow at its second start, which is not the data's doing.
    server.stop()?;
    server.restart()?;
    server.stop()?;
    let empty_bytes = folder_bytes(engine, server.folder())?;
    server.restart()?;

    let load = load(engine, &server, data, LOAD_CONNECTIONS)?;
    let mut client = server.connect()?;
    let mut queries: Vec<_> =
        trials.iter_mut().map(|trial| repeat(&mut client, trial, seconds)).collect::<Result<_>>()?;

    client.run(DATABASE, doc! { "compact": COLLECTION, "force": true })?;
    let peak_memory_bytes = server.peak_resident_bytes()?;
    server.stop()?;
    let size_bytes = folder_bytes(engine, server.folder())?.saturating_sub(empty_bytes);

    for (trial, figures) in trials.iter().zip(&mut queries).filter(|(trial, _)| trial.class != Class::Stage) {
        server.restart()?;
        client.reconnect(server.address())?;
        figures.after_restart = time_run(&mut client, trial, 0, figures)?;
        server.stop()?;
    }
    Ok(Figures { load, size_bytes, peak_memory_bytes, queries })
}

/// How many things a second `run` says that it did. Each connection takes the next job when it is free.
pub fn per_second<T: Sync>(
    server: &Server,
    connections: usize,
    jobs: &[T],
    run: impl Fn(&mut Client, &T) -> Result<usize> + Sync,
) -> Result<f64> {
    share_out(server, connections, jobs, run).map(|(done, elapsed)| done as f64 / elapsed.as_secs_f64())
}

pub fn share_out<T: Sync>(
    server: &Server,
    connections: usize,
    jobs: &[T],
    run: impl Fn(&mut Client, &T) -> Result<usize> + Sync,
) -> Result<(usize, Duration)> {
    let mut clients: Vec<_> = (0..connections).map(|_| server.connect()).collect::<Result<_>>()?;
    let next = AtomicUsize::new(0);
    let work = |client: &mut Client| -> Result<usize> {
        std::iter::from_fn(|| jobs.get(next.fetch_add(1, Ordering::Relaxed)))
            .map(|job| run(client, job))
            .sum()
    };
    let start = Instant::now();
    let done = thread::scope(|scope| -> Result<usize> {
        let senders: Vec<_> = clients.iter_mut().map(|client| scope.spawn(|| work(client))).collect();
        senders.into_iter().map(|sender| sender.join().expect("a sender panicked")).sum()
    })?;
    Ok((done, start.elapsed()))
}

/// Creates the collection, and times the inserts.
pub fn load(engine: &Program, server: &Server, data: &DataSet, connections: usize) -> Result<Duration> {
    let mut client = server.connect()?;
    let mut timeseries = doc! { "timeField": "time", "metaField": "tags", "granularity": data.granularity };
    timeseries.extend(data.on_duplicate.map(|kept| ("onDuplicate".to_string(), bson::Bson::from(kept))));
    client.run(DATABASE, doc! { "create": COLLECTION, "timeseries": timeseries })?;
    if let (Program::Mongod(_), Some(key)) = (engine, &data.index) {
        let indexes = [doc! { "key": key, "name": "series_and_time" }];
        client.run(DATABASE, doc! { "createIndexes": COLLECTION, "indexes": &indexes[..] })?;
    }

    if let Some(insert) = &data.side_table {
        client.insert(&Message::new(DATABASE, insert.clone()).encode())?;
    }

    let (stored, elapsed) =
        share_out(server, connections, &data.inserts, |client, batch| client.insert(batch))?;
    ensure!(stored == data.rows, "{} stored {stored} of {} rows", engine.name(), data.rows);
    Ok(elapsed)
}

fn repeat(client: &mut Client, trial: &mut Trial, seconds: f64) -> Result<QueryFigures> {
    let mut figures = QueryFigures::default();
    let mut times = Vec::new();
    let mut total = Duration::ZERO;
    for run in 1..trial.commands.len() {
        if times.len() >= MIN_RUNS && total.as_secs_f64() > seconds {
            trial.commands.truncate(run);
            break;
        }
        let time = time_run(client, trial, run, &mut figures)?;
        total += time;
        times.push(time);
    }
    times.sort();
    figures.median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
    Ok(figures)
}

/// Times one run to its last byte, and only then decodes the answer.
fn time_run(client: &mut Client, trial: &Trial, run: usize, figures: &mut QueryFigures) -> Result<Duration> {
    let command = &trial.commands[run];
    let message = Message::new(DATABASE, command.clone()).encode();
    let start = Instant::now();
    let batches = client.drain(&message).with_context(|| format!("{} failed: {command}", trial.name))?;
    let elapsed = start.elapsed();

    if run == 0 || figures.answers.values().map(Vec::len).sum::<usize>() < CHECKED_DOCUMENTS {
        figures.answers.insert(run, answer::normalize(command, batches.documents()?));
    }
    Ok(elapsed)
}

pub fn folder_bytes(engine: &Program, folder: &Path) -> Result<u64> {
    let left_out: &[&str] = if let Program::Mongod(_) = engine { &MONGOD_OVERHEAD } else { &[] };
    let entries = WalkDir::new(folder).into_iter();
    let mut bytes = 0;
    for entry in entries.filter_entry(|entry| !left_out.iter().any(|&name| entry.file_name() == name)) {
        let metadata = entry?.metadata()?;
        if metadata.is_file() {
            bytes += metadata.len();
        }
    }
    Ok(bytes)
}
