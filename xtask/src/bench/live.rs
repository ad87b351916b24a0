//! Rollups and change streams, which MongoDB does not have for a time series.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use balde_testkit::{Client, Message, Program, Server, answer};
use bson::{DateTime, Document, doc};

use super::Options;
use super::data::{COLLECTION, DATABASE, DataSet};
use super::generated::{self, CPU_FIELDS, HOUR_MS, START_MS};
use super::measure::{LOAD_CONNECTIONS, share_out};

const ROLLUP: &str = "hourly";
const LOADS: usize = 5;
const EVENTS: usize = 1001;

/// A label, and the time without a rollup and with one.
pub type Comparison = (&'static str, [Duration; 2]);

pub struct Live {
    pub comparisons: Vec<Comparison>,
    pub event_delay: Duration,
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn hourly_means() -> Document {
    let hour = doc! { "$dateTrunc": { "date": "$time", "unit": "hour" } };
    let mut group = doc! { "_id": { "host": "$tags.hostname", "hour": hour } };
    group
        .extend(CPU_FIELDS.map(|field| {
            (field.as_str().to_owned(), doc! { "$avg": format!("${}", field.as_str()) }.into())
        }));
    doc! { "$group": group }
}

fn start(balde: &Program, has_rollup: bool) -> Result<(Server, Client)> {
    let server = Server::start(balde, &[])?;
    let mut client = server.connect()?;
    client.run(
        DATABASE,
        doc! { "create": COLLECTION, "timeseries": { "timeField": "time", "metaField": "tags" } },
    )?;
    client.run(DATABASE, doc! { "create": ROLLUP, "viewOn": COLLECTION, "pipeline": [hourly_means()], "materialized": has_rollup })?;
    Ok((server, client))
}

/// Also returns the time of the load, and the server's processor time until it has stored all of the rollup.
fn load(balde: &Program, data: &DataSet, has_rollup: bool) -> Result<(Server, [Duration; 2])> {
    let (server, mut client) = start(balde, has_rollup)?;
    let (_, elapsed) =
        share_out(&server, LOAD_CONNECTIONS, &data.inserts, |client, batch| client.insert(batch))?;
    let loaded = Instant::now();
    let mut is_pending = || -> Result<bool> {
        let statistics = client.run(DATABASE, doc! { "collStats": ROLLUP })?;
        Ok(!statistics.get_document("rollup")?.get_array("pendingTimes")?.is_empty())
    };
    // Either way the server gets time to finish its flushes.
    while loaded.elapsed() < Duration::from_secs(3) || has_rollup && is_pending()? {
        std::thread::sleep(Duration::from_millis(100));
    }
    let work = server.cpu_time()?;
    Ok((server, [elapsed, work]))
}

fn read(client: &mut Client, after: &[Document], runs: u32) -> Result<[Duration; 2]> {
    let month = doc! { "$gte": DateTime::from_millis(START_MS), "$lt": DateTime::from_millis(START_MS + 30 * 24 * HOUR_MS) };
    let raw = (COLLECTION, vec![doc! { "$match": { "time": &month } }, hourly_means()]);
    let stored = (ROLLUP, vec![doc! { "$match": { "_id.hour": month } }]);
    let [raw, stored] = [raw, stored].map(|(name, stages)| -> Result<_> {
        let command = doc! { "aggregate": name, "pipeline": ([&stages[..], after].concat()), "cursor": {} };
        let message = Message::new(DATABASE, command).encode();
        let time = |_| {
            let start = Instant::now();
            client.drain(&message).map(|_| start.elapsed())
        };
        let times = (0..runs).map(time).collect::<Result<_>>()?;
        Ok((median(times), answer::normalize(&doc! { "find": name }, client.drain(&message)?.documents()?)))
    });
    let (raw, stored) = (raw?, stored?);
    answer::ensure_same(&raw.1, &stored.1).map(|()| [raw.0, stored.0])
}

/// From sending an insert until a watcher that was waiting has its event.
fn event_delay(balde: &Program, options: &Options) -> Result<Duration> {
    let (server, mut writer) = start(balde, false)?;
    let mut watcher = server.connect()?;
    let opened = watcher.run(
        DATABASE,
        doc! { "aggregate": COLLECTION, "pipeline": [{ "$changeStream": {} }], "cursor": {} },
    )?;
    let more = Message::new(
        DATABASE,
        doc! { "getMore": opened.get_document("cursor")?.get_i64("id")?, "collection": COLLECTION },
    )
    .encode();
    let time = |insert: &Vec<u8>| {
        watcher.send(&more)?;
        std::thread::sleep(Duration::from_millis(1));
        let start = Instant::now();
        writer.send(insert)?;
        let (reply, elapsed) = (watcher.receive()?, start.elapsed());
        ensure!(reply.get_document("cursor")?.get_array("nextBatch")?.len() == 1, "a watcher got {reply}");
        writer.receive().map(|_| elapsed)
    };
    generated::single_inserts(options.seed).inserts[..EVENTS]
        .iter()
        .map(time)
        .collect::<Result<_>>()
        .map(median)
}

pub fn measure(balde: &Program, options: &Options) -> Result<Live> {
    let hosts = |count: f64| ((count * options.scale) as usize).max(1);
    let (cpu, mut loads) = (generated::cpu(hosts(1000.0), options.seed), Vec::new());
    for turn in 0..2 * LOADS {
        loads.push(load(balde, &cpu, turn % 2 == 1)?.1);
    }
    drop(cpu);
    let of_loads = |figure: usize| {
        [0, 1].map(|first| median(loads.iter().skip(first).step_by(2).map(|load| load[figure]).collect()))
    };
    let server = load(balde, &generated::cpu_month(hosts(40.0), options.seed), true)?.0;
    let client = &mut server.connect()?;
    let mut highest = doc! { "_id": "$_id.host" };
    highest
        .extend(CPU_FIELDS.map(|field| {
            (field.as_str().to_owned(), doc! { "$max": format!("${}", field.as_str()) }.into())
        }));
    let comparisons = vec![
        ("loading cpu", of_loads(0)),
        ("the server's processor time for that", of_loads(1)),
        ("30 days: every group", read(client, &[], options.runs)?),
        (
            "30 days: each host's highest hourly means",
            read(client, &[doc! { "$group": highest }], options.runs)?,
        ),
    ];
    Ok(Live { comparisons, event_delay: event_delay(balde, options)? })
}
