//! `balde import`.

use std::fmt::Write;

use anyhow::Result;
use bson::{Document, doc};

use crate::support::DATABASE;
use crate::tools::{Bench, date};

/// A day of March 2024, an hour, a station and its level.
fn table() -> impl Iterator<Item = (u32, u32, &'static str, f64)> {
    (0..60).map(|n| (11 + n / 12, 8 + n / 2 % 6, ["007", "012"][n as usize % 2], f64::from(n) + 0.25))
}

fn expected() -> Vec<Document> {
    let row = |(day, hour, station, level)| {
        let time = date(&format!("2024-03-{day}T{hour:02}:00:00Z"));
        doc! { "ts": time, "meta": { "station": station }, "level": level }
    };
    table().map(row).collect()
}

fn lines(head: &str, line: impl Fn(u32, u32, &str, f64) -> String) -> String {
    table()
        .fold(head.into(), |text, (day, hour, station, level)| text + &line(day, hour, station, level) + "\n")
}

fn clean() -> String {
    lines("time,station,level\n", |day, hour, station, level| {
        format!("2024-03-{day}T{hour:02}:00:00Z,{station},{level}")
    })
}

fn epoch_seconds(day: u32, hour: u32) -> u64 {
    1_709_251_200 + u64::from((day - 1) * 86_400 + hour * 3600)
}

#[test]
fn every_spelling_of_a_file_gives_the_same_rows() -> Result<()> {
    let german = lines("Pegel im März;;\n\nZeit;station;level\n", |day, hour, station, level| {
        format!("{day}.03.2024 {hour}:00;{station};{}", level.to_string().replace('.', ","))
    });
    let objects = lines("", |day, hour, station, level| {
        format!(r#"{{"t": {}000, "station": "{station}", "level": "{level}"}}"#, epoch_seconds(day, hour))
    });
    let array = format!("[{}]", objects.trim_end().replace('\n', ","));
    let files: Vec<(&str, Vec<u8>)> = vec![
        ("clean.csv", clean().into()),
        ("windows.csv", format!("\u{feff}{},,\r\n\r\n", clean().replace('\n', "\r\n")).into()),
        ("tabs.txt", clean().replace(',', "\t").into()),
        ("wide.csv", format!("\u{feff}{}", clean()).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("latin.csv", german.chars().map(|letter| letter as u8).collect()),
        ("packed.csv.zst", zstd::encode_all(clean().as_bytes(), 1)?),
        (
            "american.csv",
            lines("DATE,TIME,station,level\n,,,(m)\n", |day, hour, station, level| {
                let half = if hour < 12 { "AM" } else { "PM" };
                format!("3/{day}/2024,{}:00 {half},\"{station}\",\"{level}\"", (hour + 11) % 12 + 1)
            })
            .into(),
        ),
        (
            "offset.csv",
            lines("at,station,level\n", |day, hour, station, level| {
                format!("2024-03-{day} {:02}:00:00-03:00,{station},{level}", hour - 3)
            })
            .into(),
        ),
        (
            "midnight.csv",
            lines("Date,Time,AM/PM,station,level\n", |day, hour, station, level| {
                format!(
                    "2024-03-{day} 00:00:00,{}:00,{},{station},{level}",
                    (hour + 11) % 12 + 1,
                    if hour < 12 { "AM" } else { "PM" }
                )
            })
            .into(),
        ),
        (
            "parts.txt",
            lines("#YY MM DD hh mm station level\n", |day, hour, station, level| {
                format!("2024 03 {day} {hour:02} 00 {station} {level}")
            })
            .into(),
        ),
        ("lines.json", objects.into()),
        ("held.json", format!(r#"{{"source": "river", "data": {array}}}"#).into()),
        ("array.json", array.into()),
    ];
    let mut bench = Bench::start()?;
    for (name, contents) in files {
        let collection = name.replace('.', "_");
        bench.write(name, contents)?;
        bench.run(&format!("import {name} --to {DATABASE}.{collection}"))?;
        assert_eq!(bench.rows(&collection, doc! { "level": 1 })?, expected(), "{name}");
    }
    Ok(())
}

#[test]
fn line_protocol_comes_through_standard_input() -> Result<()> {
    let mut bench = Bench::start()?;
    let text = lines("# levels\n", |day, hour, station, level| {
        format!("river,station={station} level={level} {}000000000", epoch_seconds(day, hour))
    });
    bench.write("in", text)?;
    let input = std::fs::File::open(bench.folder.path().join("in"))?;
    assert!(bench.command("import - --to test.c").stdin(input).output()?.status.success());
    let fields = doc! { "_id": 0, "ts": 1, "meta.station": 1, "level": 1 };
    let rows =
        bench.client.query(DATABASE, doc! { "find": "c", "sort": { "level": 1 }, "projection": fields })?;
    assert_eq!(rows, expected());
    Ok(())
}

#[test]
fn day_and_month_are_never_guessed() -> Result<()> {
    let mut bench = Bench::start()?;
    bench.write("a.csv", "when,v\n03/04/2024 10:00,1\n03/04/2024 11:00,2\n")?;
    assert!(bench.failure("import a.csv --to test.c").contains("--time-format"));
    bench.run("import a.csv --to test.c --time-format dmy --dry-run")?;
    assert!(bench.names()?.is_empty());
    bench.run("import a.csv --to test.c --time-format dmy --timezone Europe/Lisbon")?;
    assert_eq!(bench.rows("c", doc! { "v": 1 })?[0], doc! { "ts": date("2024-04-03T09:00:00Z"), "v": 1 });
    Ok(())
}

#[test]
fn a_bad_row_stops_the_import_or_goes_to_the_rejects() -> Result<()> {
    let mut bench = Bench::start()?;
    bench.write("a.csv", clean().replace("2024-03-12T08:00:00Z,012", "soon,012"))?;
    let message = bench.failure("import a.csv --to test.c");
    assert!(["line 15", "time", "soon", "written"].iter().all(|part| message.contains(part)), "{message}");
    bench.run("import a.csv --to test.c --rejects bad.jsonl")?;
    assert_eq!(bench.count("c")?, 59);
    let rejects = bench.read("bad.jsonl")?;
    assert!(rejects.lines().count() == 1 && rejects.contains("soon"), "{rejects}");
    Ok(())
}

#[test]
fn an_existing_collection_keeps_its_fields_and_expired_rows_are_reported() -> Result<()> {
    let mut bench = Bench::start()?;
    let layout = doc! { "timeField": "at", "metaField": "tags" };
    bench.client.run(DATABASE, doc! { "create": "c", "timeseries": &layout })?;
    bench.client.run(DATABASE, doc! { "create": "brief", "timeseries": layout, "expireAfterSeconds": 60 })?;
    bench.write("a.csv", clean().replace("level", "level.m"))?;
    assert!(bench.run("import a.csv --to test.c")?.to_string().contains("level_m"));
    let first = doc! { "at": date("2024-03-11T08:00:00Z"), "tags": { "station": "007" }, "level_m": 0.25 };
    assert_eq!(bench.rows("c", doc! { "level_m": 1 })?[0], first);
    assert_eq!(bench.run("import a.csv --to test.brief")?.get_i32("expired")?, 60);
    Ok(())
}

#[test]
fn an_interrupted_import_goes_on_without_doubling_rows() -> Result<()> {
    const ROWS: i64 = 300_000;
    let (mut bench, mut text) = (Bench::start()?, String::from("time,v\n"));
    // Each row is there twice, and both are to be kept.
    (0..ROWS).try_for_each(|n| writeln!(text, "{},{}", 1_700_000_000 + n / 2, n / 2))?;
    bench.write("a.csv", text)?;
    bench.interrupt("import a.csv --to test.c", "c", ROWS)?;
    bench.run("import a.csv --to test.c")?;
    assert_eq!(bench.run("import a.csv --to test.c")?.get_i32("written")?, 0);
    let sums = [doc! { "$group": { "_id": 0, "n": { "$sum": 1_i64 }, "v": { "$sum": "$v" } } }];
    let sums =
        bench.client.query(DATABASE, doc! { "aggregate": "c", "pipeline": sums.to_vec(), "cursor": {} })?;
    assert_eq!(sums, [doc! { "_id": 0, "n": ROWS, "v": ROWS / 2 * (ROWS / 2 - 1) }]);
    Ok(())
}

#[test]
fn a_measurement_is_not_taken_for_a_part_of_the_time() -> Result<()> {
    let mut bench = Bench::start()?;
    for (name, value) in
        [("response_time", "12"), ("sunrise", "06:1"), ("hr", "1"), ("updated_at", "2026-01-24 10:4")]
    {
        let rows = (1..=9).map(|day| format!("2024-03-0{day},{value}{day}\n"));
        bench.write("a.csv", format!("date,{name}\n{}", String::from_iter(rows)))?;
        bench.run(&format!("import a.csv --to test.{name}"))?;
        let first = bench.rows(name, doc! { "ts": 1 })?.remove(0);
        assert!(
            first.get("ts") == Some(&date("2024-03-01T00:00:00Z")) && first.contains_key(name),
            "{first}"
        );
    }
    Ok(())
}
