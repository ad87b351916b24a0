//! A data folder that uses every kind of stored thing. It must go on opening, and no damage to it may go unnoticed.
//!
//! `cargo test -p balde -- --ignored write_the_sample_folder` writes it afresh. Once a format is released,
//! keep its folder beside the new one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use balde_testkit::{Client, Server, answer, json};
use bson::{DateTime, Document, doc};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::support::{self, COLLECTION, DATABASE, balde, heavy_reading, retryable};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/folders/1");

/// The first go to a file, the next to a segment among the keys, and the last stay in the log.
const BATCHES: [std::ops::Range<i64>; 3] = [0..30, 30..33, 33..36];
const DELETED: i64 = 7;

fn reading(n: i64) -> Document {
    heavy_reading(n, if BATCHES[0].contains(&n) { 800 } else { 4 })
}

fn retried_update() -> Document {
    let mut command =
        doc! { "update": "devices", "updates": [{ "q": { "_id": 1 }, "u": { "$inc": { "n": 1 } } }] };
    command.extend(retryable(1, 1));
    command
}

fn fill(server: &mut Server, client: &mut Client) -> Result<()> {
    let day = doc! { "$group": { "_id": { "$dateTrunc": { "date": "$t", "unit": "day" } }, "mean": { "$avg": "$v" } } };
    let old = |v| doc! { "insert": "brief", "documents": [{ "t": DateTime::from_millis(5), "v": v }] };
    let batch = |place: usize| doc! { "insert": COLLECTION, "documents": Vec::from_iter(BATCHES[place].clone().map(reading)) };
    let delete = |name, n| doc! { "delete": name, "deletes": [{ "q": { "n": n }, "limit": 0 }] };
    for command in [
        doc! { "createUser": "reader", "pwd": "sample", "roles": ["read"] },
        doc! { "create": "devices", "collation": { "locale": "pt", "strength": 1 }, "validator": { "name": { "$type": "string" } } },
        doc! { "createIndexes": "devices", "indexes": [{ "key": { "name": 1 }, "name": "name", "unique": true }] },
        doc! { "insert": "devices", "documents": [{ "_id": 1, "name": "Sótão", "n": 0 }] },
        doc! { "create": "recent", "capped": true, "size": 4096, "max": 1 },
        doc! { "insert": "recent", "documents": [{ "_id": 1 }, { "_id": 2 }] },
        doc! { "create": "names", "viewOn": "devices", "pipeline": [{ "$project": { "name": 1 } }] },
        doc! { "create": "brief", "timeseries": { "timeField": "t" }, "expireAfterSeconds": 60 },
        doc! { "create": "daily", "viewOn": "brief", "pipeline": [day], "materialized": true },
        old(1),
        delete("brief", 0),
        batch(0),
        doc! { "compact": COLLECTION },
        delete(COLLECTION, DELETED),
        batch(1),
        // A row is flushed before it is changed.
        delete(COLLECTION, BATCHES[1].start),
    ] {
        client.run(DATABASE, command)?;
    }
    server.stop().and_then(|()| server.restart())?;
    client.reconnect(server.address())?;
    [batch(2), old(2), retried_update()]
        .into_iter()
        .try_for_each(|command| client.run(DATABASE, command).map(drop))
}

fn check_contents(client: &mut Client) -> Result<()> {
    client.run(DATABASE, retried_update())?;
    let readings = BATCHES
        .into_iter()
        .flatten()
        .filter(|n| ![DELETED, BATCHES[1].start].contains(n))
        .map(reading)
        .collect();
    for (command, expected) in [
        (doc! { "find": COLLECTION, "sort": { "n": 1 } }, readings),
        (
            doc! { "find": "devices", "filter": { "name": "sotao" }, "hint": "name" },
            vec![doc! { "_id": 1, "name": "Sótão", "n": 1 }],
        ),
        (doc! { "find": "recent" }, vec![doc! { "_id": 2 }]),
        (doc! { "find": "names" }, vec![doc! { "_id": 1, "name": "Sótão" }]),
        (doc! { "find": "daily" }, vec![doc! { "_id": DateTime::from_millis(0), "mean": 1.5 }]),
    ] {
        let found = client.query(DATABASE, command.clone())?;
        answer::ensure_same(&answer::normalize(&command, expected), &answer::normalize(&command, found))?;
    }
    ensure!(
        client.run(DATABASE, doc! { "usersInfo": 1 })?.get_array("users")?.len() == 1,
        "the user is gone"
    );
    Ok(())
}

/// By their paths inside it.
fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().collect::<Result<Vec<_>, _>>()?;
    entries
        .iter()
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| Ok(entry.path().strip_prefix(folder)?.into()))
        .collect()
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    for file in files(from)?.into_iter().filter(|file| file != Path::new("reserve")) {
        to.join(&file).parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(from.join(&file), to.join(&file))?;
    }
    Ok(())
}

fn sample() -> Result<TempDir> {
    let folder = TempDir::new()?;
    copy(Path::new(FOLDER), folder.path()).map(|()| folder)
}

/// Whether it found all well, and its report.
fn run_check(folder: &Path, flags: &[&str]) -> Result<(bool, Document)> {
    let output = Command::new(env!("CARGO_BIN_EXE_balde"))
        .args(["check", "--json", "--dbpath"])
        .arg(folder)
        .args(flags)
        .output()?;
    Ok((output.status.success(), json::parse(&String::from_utf8(output.stdout)?)?))
}

#[test]
#[ignore = "it changes the checked-in folder"]
fn write_the_sample_folder() -> Result<()> {
    let (mut server, mut client) = support::start(&[])?;
    fill(&mut server, &mut client)?;
    // Time for the log to show that its last write was synced.
    std::thread::sleep(Duration::from_millis(350));
    server.kill()?;
    _ = fs::remove_dir_all(FOLDER);
    copy(server.folder(), Path::new(FOLDER))
}

#[test]
fn the_sample_folder_opens_whole() -> Result<()> {
    let folder = sample()?;
    assert!(run_check(folder.path(), &[])?.0);
    check_contents(&mut Server::start_in(folder.path(), &balde(), &[])?.connect()?)
}

#[test]
fn damage_to_any_file_changes_no_answer_or_is_named() -> Result<()> {
    let (all, mut faults) = (files(Path::new(FOLDER))?, Vec::new());
    let newest_log = all.iter().rfind(|file| file.starts_with("log"));
    for file in &all {
        let intact = fs::read(Path::new(FOLDER).join(file))?;
        let used = intact.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        for (round, place) in (0..used).step_by(used / 12 + 1).chain([used - 1]).enumerate() {
            let (folder, mut bytes) = (sample()?, intact.clone());
            // After a kill, nothing says how long the newest log file was.
            if round % 4 == 1 && Some(file) != newest_log {
                bytes.truncate(place)
            } else {
                bytes[place] ^= 0x10
            }
            fs::write(folder.path().join(file), bytes)?;
            let outcome = Server::start_in(folder.path(), &balde(), &[])
                .and_then(|server| check_contents(&mut server.connect()?));
            // The key-value tree's library does not say which of its files it is.
            let name = folder.path().join(if file.starts_with("kv") { Path::new("kv") } else { file });
            let message = outcome.err().map(|error| format!("{error:#}"));
            let is_named = |message: &String| {
                message.contains("corrupt") && message.contains(&name.display().to_string())
            };
            faults.extend(
                message
                    .filter(|message| !is_named(message))
                    .map(|message| format!("{file:?} at {place}: {message}")),
            );
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

#[test]
fn a_repair_gives_up_one_segment_and_says_what_it_held() -> Result<()> {
    let folder = sample()?;
    let file =
        files(folder.path())?.into_iter().find(|file| file.starts_with("segments")).unwrap_or_default();
    fs::write(folder.path().join(&file), b"rubbish")?;
    assert!(!run_check(folder.path(), &[])?.0);
    let (is_well, report) = run_check(folder.path(), &["--repair"])?;
    let fault = report.get_array("faults")?[0].as_document().cloned().unwrap_or_default();
    assert_eq!((is_well, fault.get_str("namespace")?, fault.get_i32("rows")?), (true, "test.readings", 29));
    assert_eq!(fs::read(fault.get_str("movedTo")?)?, b"rubbish");
    assert!(run_check(folder.path(), &[])?.0);
    let server = Server::start_in(folder.path(), &balde(), &[])?;
    assert_eq!(
        support::stored_numbers(&mut server.connect()?)?,
        Vec::from_iter(BATCHES[1].start + 1..BATCHES[2].end)
    );
    Ok(())
}
