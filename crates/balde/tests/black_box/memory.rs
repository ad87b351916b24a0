//! Memory stays under `--memory` however much is loaded.

use std::thread;

use anyhow::Result;
use balde_testkit::Server;
use bson::{Document, doc};
use fastrand::Rng;

use crate::support::{self, COLLECTION, DATABASE, SMALLEST_MEMORY, heavy_reading};

const BUDGET_BYTES: u64 = 128 << 20;
const WRITERS: i64 = 2;
const BATCH_ROWS: i64 = 4_000;
/// At about 1 KB of noise each, three times the budget.
const ROWS: i64 = 400_000;

/// Noise both in numeric columns and in a large value.
fn incompressible(n: i64) -> Document {
    let mut rng = Rng::with_seed(!n as u64);
    let mut measurement = heavy_reading(n, 960);
    measurement
        .extend(["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| (name.into(), rng.i64(..).into())));
    measurement
}

fn load(server: &Server, writer: i64) -> Result<()> {
    let mut client = server.connect()?;
    for first in (writer * BATCH_ROWS..ROWS).step_by((WRITERS * BATCH_ROWS) as usize) {
        client.insert(&support::insert(doc! {}, (first..first + BATCH_ROWS).map(incompressible)).encode())?;
    }
    Ok(())
}

fn assert_within_budget(server: &Server, activity: &str) -> Result<()> {
    let peak_bytes = server.peak_resident_bytes()?;
    assert!(peak_bytes < BUDGET_BYTES, "{activity} took {} MB", peak_bytes >> 20);
    Ok(())
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads the peak from /proc")]
fn three_times_the_budget_is_loaded_compacted_and_read_within_it() -> Result<()> {
    let (server, mut client) = support::start(&SMALLEST_MEMORY)?;
    thread::scope(|scope| {
        let server = &server;
        let writers: Vec<_> = (0..WRITERS).map(|writer| scope.spawn(move || load(server, writer))).collect();
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer panicked"))
    })?;
    assert_within_budget(&server, "loading")?;

    support::compact(&mut client)?;
    assert_within_budget(&server, "compacting")?;

    // The maximum makes the scan read every payload.
    let pipeline = vec![
        doc! { "$group": { "_id": null, "sum": { "$sum": "$n" }, "payload": { "$max": "$payload" } } },
        doc! { "$project": { "_id": 0, "sum": 1, "found": { "$gt": ["$payload", null] } } },
    ];
    let totals =
        client.query(DATABASE, doc! { "aggregate": COLLECTION, "pipeline": pipeline, "cursor": {} })?;
    assert_eq!(totals, [doc! { "sum": (0..ROWS).sum::<i64>(), "found": true }]);
    assert_within_budget(&server, "scanning")
}
