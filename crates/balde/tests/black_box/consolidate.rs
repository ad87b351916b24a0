//! `balde consolidate`, and `balde advise` on balde. `cargo xtask interop` runs each rule on MongoDB.

use anyhow::Result;
use bson::{DateTime, Document, doc};

use crate::support::DATABASE;
use crate::tools::{Bench, date};

const DAYS: [i32; 5] = [9, 10, 11, 12, 13];
const MERGE: &str = "consolidate --db test --match march-* --into readings";
const FORMAT: &str = "--time-format %Y-%m-%dT%3H:%M:%SZ";

/// Every half hour from ten o'clock, with the hour in so many digits.
fn time(day: i32, id: i32, digits: usize) -> String {
    format!("2020-03-{day:02}T{:0digits$}:{:02}:00Z", 10 + (id - 1) / 2, (id - 1) % 2 * 30)
}

fn collection_for_each_day() -> Result<Bench> {
    let mut bench = Bench::start()?;
    for day in DAYS {
        let reading = |id| doc! { "_id": id, "timestamp": time(day, id, 3), "temperature": day * 100 + id };
        bench.insert(&format!("march-{day:02}-2020"), (1..=25).map(reading))?;
    }
    Ok(bench)
}

fn readings(day: i32) -> impl Iterator<Item = Document> {
    (1..=25).map(move |id| doc! { "timestamp": date(&time(day, id, 2)), "temperature": day * 100 + id })
}

#[test]
fn days_become_a_time_series() -> Result<()> {
    let mut bench = collection_for_each_day()?;
    let advice = bench.failure("advise --fail-on warning");
    assert!(advice.contains("collection-family") && advice.contains("--time-format"), "{advice}");
    let message = bench.failure(&format!("{MERGE} --apply"));
    assert!(["march-09-2020", "_id 1", "T010:00"].iter().all(|part| message.contains(part)), "{message}");
    bench.run(&format!("{MERGE} {FORMAT} --drop-sources"))?;
    assert_eq!(bench.names()?.len(), DAYS.len());

    bench.run(&format!("{MERGE} {FORMAT} --apply"))?;
    assert_eq!(bench.names()?.len(), DAYS.len() + 1);
    bench.run(&format!("{MERGE} {FORMAT} --apply --drop-sources"))?;
    assert_eq!(bench.names()?, ["readings"]);
    assert_eq!(
        bench.rows("readings", doc! { "timestamp": 1 })?,
        Vec::from_iter(DAYS.into_iter().flat_map(readings))
    );
    bench.run("advise --fail-on warning").map(drop)
}

#[test]
fn days_become_documents() -> Result<()> {
    let mut bench = collection_for_each_day()?;
    bench.run(&format!("{MERGE} {FORMAT} --layout daily --apply"))?;
    let days = doc! { "find": "readings", "sort": { "_id": 1 }, "projection": { "readings._id": 0 } };
    let day = |day| doc! { "_id": date(&format!("2020-03-{day:02}T00:00:00Z")), "readings": Vec::from_iter(readings(day)) };
    assert_eq!(bench.client.query(DATABASE, days)?, DAYS.map(day));

    let heavy = |id| doc! { "timestamp": time(14, id, 3), "temperature": 0, "photo": "x".repeat(6 << 20) };
    (1..=3).try_for_each(|id| bench.insert("march-14-2020", [heavy(id)]))?;
    assert!(bench.failure(&format!("{MERGE} {FORMAT} --layout daily --apply")).contains("2020-03-14"));
    Ok(())
}

#[test]
fn devices_keep_their_names_across_a_kill() -> Result<()> {
    const ROWS: i32 = 8000;
    let (mut bench, devices) = (Bench::start()?, ["a", "b", "c", "d", "e", "f"]);
    let reading =
        |n| doc! { "_id": n, "at": DateTime::from_millis(1_700_000_000_000 + i64::from(n) * 1000), "v": n };
    devices
        .iter()
        .try_for_each(|device| bench.insert(&format!("device_{device}"), (0..ROWS).map(reading)))?;
    let line = "consolidate --db test --match device_* --into all --apply --drop-sources";
    bench.interrupt(line, "all", i64::from(ROWS) * devices.len() as i64)?;
    bench.run(line)?;
    let stages = vec![
        doc! { "$group": { "_id": "$meta.device", "v": { "$sum": "$v" }, "n": { "$count": {} } } },
        doc! { "$sort": { "_id": 1 } },
    ];
    let sums = bench.client.query(DATABASE, doc! { "aggregate": "all", "pipeline": stages, "cursor": {} })?;
    assert_eq!(sums, devices.map(|device| doc! { "_id": device, "v": ROWS * (ROWS - 1) / 2, "n": ROWS }));
    assert_eq!(bench.names()?, ["all"]);
    Ok(())
}

#[test]
fn no_later_run_doubles_or_loses_rows() -> Result<()> {
    let mut bench = Bench::start()?;
    let reading = |n| doc! { "_id": n, "at": date(&time(9, n, 2)), "v": n };
    for name in ["attic_201107", "attic_203012", "cellar_201107"] {
        bench.insert(name, (1..=5).map(reading))?;
    }
    let line = "consolidate --db test --match *_* --into all --apply";
    bench.run(line)?;
    bench
        .client
        .run(DATABASE, doc! { "delete": "attic_203012", "deletes": [{ "q": { "_id": 5 }, "limit": 1 }] })?;
    assert!(bench.failure(&format!("{line} --drop-sources")).contains("--allow-others"));
    for name in ["attic_201107", "attic_203012"] {
        bench.client.run(DATABASE, doc! { "drop": name })?;
    }
    bench.run(&format!("{line} --drop-sources --allow-others"))?;
    let labels = bench.client.run(DATABASE, doc! { "distinct": "all", "key": "meta.source" })?;
    assert_eq!((bench.count("all")?, labels.get_array("values")?.len()), (15, 3));

    for room in ["hall", "porch"] {
        bench.insert(&format!("{room}-2020-03-09"), (1..=5).map(reading))?;
    }
    bench.run("consolidate --db test --match hall-* --into rooms --apply --drop-sources")?;
    assert!(
        bench
            .failure("consolidate --db test --match porch-* --into rooms --apply --drop-sources")
            .contains("wider --match")
    );
    Ok(())
}
