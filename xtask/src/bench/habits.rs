//! What MongoDB's manual warns of, on balde alone: the cpu data loaded in other ways than the best.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use balde_testkit::{Message, Program, Server};
use bson::{DateTime, RawBsonRef, RawDocument, RawDocumentBuf, doc};
use fastrand::Rng;

use super::data::{COLLECTION, DATABASE, DataSet, Source, encode_batches};
use super::measure::{self, Figures, LOAD_CONNECTIONS, Trial};
use super::{Options, generated, queries};

const QUERY: &str = "double-groupby-1";
const UPDATES: usize = 1001;

pub struct Habits {
    /// The first is the best way, which the others are compared with.
    pub figures: Vec<(&'static str, Figures)>,
    pub update_one: Duration,
}

fn with_first_value_null(measurement: &[u8]) -> Result<Vec<u8>> {
    let mut changed = RawDocumentBuf::new();
    for field in RawDocument::from_bytes(measurement)? {
        let (name, value) = field?;
        changed.append(name, if name == generated::CPU_FIELDS[0] { RawBsonRef::Null } else { value });
    }
    Ok(changed.into_bytes())
}

/// The median time of a durable update of one random row, found by its host and time.
fn update_one(balde: &Program, data: &DataSet, rows: &[Vec<u8>], rng: &mut Rng) -> Result<Duration> {
    let server = Server::start(balde, &[])?;
    measure::load(balde, &server, data, LOAD_CONNECTIONS)?;
    let (mut client, mut times) = (server.connect()?, Vec::new());
    for _ in 0..UPDATES {
        let row = RawDocument::from_bytes(&rows[rng.usize(..rows.len())])?;
        let (host, time): (&str, DateTime) =
            (row.get_document("tags")?.get_str("hostname")?, row.get_datetime("time")?);
        let update =
            doc! { "q": { "tags.hostname": host, "time": time }, "u": { "$inc": { "usage_user": 1_i64 } } };
        let message = Message::new(DATABASE, doc! { "update": COLLECTION, "updates": [update] }).encode();
        let start = Instant::now();
        let reply = client.call(&message)?;
        times.push(start.elapsed());
        ensure!(reply.get_i32("nModified")? == 1, "an update answered {reply}");
    }
    times.sort();
    Ok(times[UPDATES / 2])
}

pub fn measure(balde: &Program, options: &Options) -> Result<Habits> {
    let (hosts, mut rng) = (((1000.0 * options.scale) as usize).max(1), Rng::with_seed(options.seed));
    let (mut rows, mut figures) = (generated::cpu_rows(hosts, options.seed), Vec::new());
    let data =
        |rows: &[Vec<u8>]| DataSet { numbered_series: hosts, ..encode_batches("cpu", "seconds", rows) };
    let mut run = |label, data: DataSet| -> Result<()> {
        eprintln!("cpu on balde: {label}");
        let mut trials: Vec<_> = queries::on(Source::Cpu)
            .iter()
            .filter(|query| query.name == QUERY)
            .map(|query| Trial::new(query, &data, options))
            .collect();
        figures.push((label, measure::data_set(balde, &data, &mut trials, options.seconds)?));
        Ok(())
    };
    // First, because the first load of all is slower and would flatter the others.
    let update_one = update_one(balde, &data(&rows), &rows, &mut rng)?;
    run("in time order", data(&rows))?;
    run("granularity `hours`", DataSet { granularity: "hours", ..data(&rows) })?;
    run("`onDuplicate`", DataSet { on_duplicate: Some("keepLast"), ..data(&rows) })?;

    let alternate = |(index, row): (usize, &Vec<u8>)| {
        if index / hosts % 2 == 0 { Ok(row.clone()) } else { with_first_value_null(row) }
    };
    let alternating = data(&rows.iter().enumerate().map(alternate).collect::<Result<Vec<_>>>()?);
    run("a field null in every other row", alternating)?;
    rows.reverse();
    run("newest first", data(&rows))?;
    rng.shuffle(&mut rows);
    run("shuffled", data(&rows))?;
    Ok(Habits { figures, update_one })
}
