//! `maxTimeMS` and a closed connection stop a query, wherever it spends its time.
//!
//! Each query here would run for minutes. The margins are wide, so that a busy machine passes.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use balde_testkit::{Client, CommandError, Message, Server};
use bson::{Bson, Document, bson, doc};

use crate::support::{COLLECTION, DATABASE, insert_readings, start};

const ROWS: i64 = 60_000;
const MAX_TIME_EXPIRED: i32 = 50;
const PATIENCE: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(250);

/// Adds up the numbers below `count` and the value of `start`.
fn sum_below(count: i32, start: impl Into<Bson>) -> Bson {
    let step = doc! { "$add": ["$$value", "$$this"] };
    bson!({ "$reduce": { "input": { "$range": [0, count] }, "initialValue": start.into(), "in": step } })
}

fn long_pipelines() -> Vec<(&'static str, Vec<Document>)> {
    let slow = sum_below(50_000, "$n");
    let one_slow_row = doc! { "$map": { "input": { "$range": [0, 50_000] }, "in": &slow } };
    let slow_filter = doc! { "$match": { "$expr": { "$lt": [&slow, 0] } } };
    let multiply = [doc! { "$set": { "copy": { "$range": [0, 1_000] } } }, doc! { "$unwind": "$copy" }];
    let no_key = doc! { "$match": { "$expr": { "$lt": [{ "$bitXor": ["$n", "$$n"] }, 0] } } };
    let join = doc! { "from": COLLECTION, "let": { "n": "$n" }, "pipeline": [no_key], "as": "v" };
    let walk = doc! {
        "from": COLLECTION, "startWith": "$m.sensor", "connectFromField": "n", "connectToField": "m.sensor", "as": "v",
    };
    let window = doc! { "sortBy": { "t": 1 }, "output": { "v": { "$sum": &slow, "window": { "documents": [-9, 0] } } } };
    vec![
        ("a filter", vec![slow_filter.clone()]),
        ("one row's expression", vec![doc! { "$limit": 1 }, doc! { "$set": { "v": one_slow_row } }]),
        ("a group", vec![doc! { "$group": { "_id": "$m", "v": { "$max": &slow } } }]),
        ("a sort", vec![doc! { "$set": { "v": &slow } }, doc! { "$sort": { "v": 1 } }]),
        ("$unwind", [multiply.clone(), multiply].concat()),
        ("$lookup", vec![doc! { "$lookup": join }]),
        ("$graphLookup", vec![doc! { "$graphLookup": walk }]),
        ("a window", vec![doc! { "$setWindowFields": window }]),
        ("$facet", vec![doc! { "$facet": { "v": [&slow_filter] } }]),
        ("$unionWith", vec![doc! { "$unionWith": { "coll": COLLECTION, "pipeline": [slow_filter] } }]),
    ]
}

/// Runs `check` on each long query, and fails with all that it found wrong.
fn check_each(check: impl Fn(&Server, Client, Document) -> Result<()>) -> Result<()> {
    let (mut server, mut client) = start(&[])?;
    insert_readings(&mut client, 0..ROWS)?;
    let mut failures = Vec::new();
    for (name, mut pipeline) in long_pipelines() {
        // Needs all of the input, so the first batch cannot be sent early.
        pipeline.push(doc! { "$group": { "_id": null, "v": { "$max": "$v" }, "copy": { "$sum": "$copy" } } });
        let command = doc! { "aggregate": COLLECTION, "pipeline": pipeline, "cursor": {} };
        if let Err(error) = check(&server, server.connect()?, command) {
            failures.push(format!("{name}: {error:#}"));
            server.kill()?;
            server.restart()?;
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Waits until the server is at work, or at rest.
fn wait_until_busy_is(wanted: bool, server: &Server) -> Result<()> {
    let start = Instant::now();
    loop {
        let before = server.cpu_time()?;
        thread::sleep(GLANCE);
        if (server.cpu_time()? - before > GLANCE / 20) == wanted {
            return Ok(());
        }
        ensure!(
            start.elapsed() < PATIENCE,
            "the server is still {}",
            if wanted { "idle" } else { "at work" }
        );
    }
}

#[test]
fn max_time_ms_stops_a_query() -> Result<()> {
    check_each(|server, mut client, mut command| {
        command.insert("maxTimeMS", 200);
        client.set_read_timeout(PATIENCE)?;
        let error = client.run(DATABASE, command).err().context("the query finished")?;
        let error: CommandError = error.downcast().context("no reply came in time")?;
        ensure!(error.code == MAX_TIME_EXPIRED, error);
        wait_until_busy_is(false, server)
    })
}

#[test]
fn a_closed_connection_stops_its_query() -> Result<()> {
    check_each(|server, mut client, command| {
        client.send(&Message::new(DATABASE, command).encode())?;
        wait_until_busy_is(true, server)?;
        drop(client);
        wait_until_busy_is(false, server)
    })
}
