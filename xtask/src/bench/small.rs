//! Operations on one document at a time.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use balde_testkit::{Client, Message, Program, Server};
use bson::{Document, doc, rawdoc};
use fastrand::Rng;

use super::data::{COLLECTION, DATABASE};
use super::generated;
use super::measure::{load, per_second};

const USERS: usize = 200_000;
const USERS_PER_BATCH: usize = 10_000;
const OPERATIONS: usize = 20_000;

/// Each figure after its label.
pub type Rates = Vec<(String, f64)>;

pub fn idle_memory_bytes(server: &Server) -> Result<u64> {
    // Lets work that follows the start come to an end.
    thread::sleep(Duration::from_secs(2));
    server.resident_bytes()
}

pub fn single_inserts(engine: &Program, server: &Server, seed: u64) -> Result<Rates> {
    let (data, mut rates) = (generated::single_inserts(seed), Rates::new());
    for connections in [1, 32] {
        let rate = data.rows as f64 / load(engine, server, &data, connections)?.as_secs_f64();
        rates.push((format!("time series: `insertOne`, {connections} at a time"), rate));
        server.connect()?.run(DATABASE, doc! { "drop": COLLECTION })?;
    }
    Ok(rates)
}

fn email(user: usize) -> String {
    // Scattered, as real keys are.
    format!("{:08x}@example.org", (user as u32).wrapping_mul(0x9E37_79B1))
}

pub fn ordinary(server: &Server, seed: u64, scale: f64) -> Result<Rates> {
    let users = ((USERS as f64 * scale) as usize).next_multiple_of(USERS_PER_BATCH);
    let durable = doc! { "j": true };
    let indexes = [doc! { "key": { "email": 1 }, "name": "email" }];
    server.connect()?.run(DATABASE, doc! { "createIndexes": "users", "indexes": &indexes[..] })?;
    let batch = |first| {
        let user = |user| rawdoc! { "_id": user as i64, "email": email(user), "plan": "basic", "visits": 0 };
        let users = (first..first + USERS_PER_BATCH).map(|number| user(number).into_bytes());
        let insert = doc! { "insert": "users", "ordered": false, "writeConcern": &durable };
        Message::new(DATABASE, insert).sequence("documents", users).encode()
    };
    let batches: Vec<_> = (0..users).step_by(USERS_PER_BATCH).map(batch).collect();
    let mut rates = vec![(
        "ordinary: load, 8 at a time".into(),
        per_second(server, 8, &batches, |client, batch| client.insert(batch))?,
    )];

    let mut rng = Rng::with_seed(seed);
    let mut messages = |command: &dyn Fn(Document) -> Document| -> Vec<_> {
        let message =
            |_| Message::new(DATABASE, command(doc! { "email": email(rng.usize(..users)) })).encode();
        (0..OPERATIONS).map(message).collect()
    };
    for connections in [1, 8] {
        let finds =
            messages(&|filter| doc! { "find": "users", "filter": filter, "limit": 1, "singleBatch": true });
        let find = |client: &mut Client, message: &Vec<u8>| {
            expect_one(client.drain(message)?.raw_documents()?.len())
        };
        rates.push((
            format!("ordinary: find by key, {connections} at a time"),
            per_second(server, connections, &finds, find)?,
        ));

        let change = doc! { "$inc": { "visits": 1 } };
        let updates = messages(
            &|filter| doc! { "update": "users", "updates": [{ "q": filter, "u": &change }], "writeConcern": &durable },
        );
        let update = |client: &mut Client, message: &Vec<u8>| {
            expect_one(client.call(message)?.get_i32("nModified")? as usize)
        };
        rates.push((
            format!("ordinary: `$inc` by key, {connections} at a time"),
            per_second(server, connections, &updates, update)?,
        ));
    }
    Ok(rates)
}

fn expect_one(documents: usize) -> Result<usize> {
    ensure!(documents == 1, "{documents} documents have a key that one was given");
    Ok(documents)
}
