//! What a collection costs when there are very many.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use balde_testkit::{Client, Message, Program, Server};
use bson::oid::ObjectId;
use bson::{DateTime, doc, rawdoc};

use super::data::DATABASE;
use super::measure::{folder_bytes, per_second};
use super::small::idle_memory_bytes;

const DOCUMENTS: usize = 25;

pub struct Costs {
    pub made_per_second: f64,
    /// For each collection.
    pub memory_bytes: f64,
    pub disk_bytes: f64,
    /// For all of them.
    pub added_open_files: f64,
    pub listing: Duration,
    pub restart: Duration,
}

/// MongoDB would need 20 GB of memory for as many as balde gets.
fn count_for(engine: &Program, scale: f64) -> usize {
    if let Program::Mongod(_) = engine { 5_000.0 * scale } else { 100_000.0 * scale }.max(1.0) as usize
}

/// The messages that make and fill a collection. An ordinary one is made by its first insert.
fn messages(number: usize, is_time_series: bool) -> (Option<Vec<u8>>, Vec<u8>) {
    let name = format!("device_{number}");
    let create = doc! { "create": &name, "timeseries": { "timeField": "time", "metaField": "device" } };
    let reading = |row: usize| {
        let time = DateTime::from_millis(1_700_000_000_000 + row as i64 * 60_000);
        let celsius = ((number * 31 + row * 17) % 400) as f64 / 10.0;
        rawdoc! { "_id": ObjectId::new(), "time": time, "device": number as i32, "celsius": celsius }
            .into_bytes()
    };
    let insert = Message::new(DATABASE, doc! { "insert": &name, "writeConcern": { "j": true } });
    (
        is_time_series.then(|| Message::new(DATABASE, create).encode()),
        insert.sequence("documents", (0..DOCUMENTS).map(reading)).encode(),
    )
}

pub fn measure(engine: &Program, is_time_series: bool, scale: f64) -> Result<Costs> {
    let (mut server, count) = (Server::start(engine, &[])?, count_for(engine, scale));
    let (memory, disk, files) =
        (idle_memory_bytes(&server)?, folder_bytes(engine, server.folder())?, server.open_files()?);
    let all: Vec<_> = (0..count).map(|number| messages(number, is_time_series)).collect();
    let make = |client: &mut Client, (create, insert): &(Option<Vec<u8>>, Vec<u8>)| {
        create.iter().try_for_each(|create| client.call(create).map(drop))?;
        ensure!(client.insert(insert)? == DOCUMENTS, "a document was refused");
        Ok(1)
    };
    let made_per_second = per_second(&server, 1, &all, make)?;
    let added_memory = idle_memory_bytes(&server)?.saturating_sub(memory);
    let added_open_files = server.open_files()? as f64 - files as f64;

    let list = Message::new(DATABASE, doc! { "listCollections": 1, "nameOnly": true }).encode();
    let (mut client, start) = (server.connect()?, Instant::now());
    let listed = client.drain(&list)?;
    let listing = start.elapsed();
    ensure!(listed.raw_documents()?.len() >= count, "some collections are not listed");

    server.stop()?;
    let added_disk = folder_bytes(engine, server.folder())?.saturating_sub(disk);
    let start = Instant::now();
    server.restart()?;
    let last = server.connect()?.query(DATABASE, doc! { "find": format!("device_{}", count - 1) })?;
    let restart = start.elapsed();
    ensure!(last.len() == DOCUMENTS, "a collection has {} documents after a restart", last.len());

    let each = |bytes: u64| bytes as f64 / count as f64;
    Ok(Costs {
        made_per_second,
        memory_bytes: each(added_memory),
        disk_bytes: each(added_disk),
        added_open_files,
        listing,
        restart,
    })
}
