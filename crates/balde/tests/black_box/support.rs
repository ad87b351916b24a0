//! A server with one time series collection, and the requests that most tests send to it.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use balde_testkit::{Client, CommandError, Message, Program, Server};
use bson::spec::BinarySubtype;
use bson::{Binary, DateTime, Document, doc};
use fastrand::Rng;

pub const DATABASE: &str = "test";
pub const COLLECTION: &str = "readings";
/// The smallest budget, which makes the server flush soonest.
pub const SMALLEST_MEMORY: [&str; 2] = ["--memory", "128MB"];

pub fn balde() -> Program {
    Program::Balde(env!("CARGO_BIN_EXE_balde").into())
}

/// Starts a server and creates the collection.
pub fn start(flags: &[&str]) -> Result<(Server, Client)> {
    let server = Server::start(&balde(), flags)?;
    let mut client = server.connect()?;
    create(&mut client)?;
    Ok((server, client))
}

pub fn create(client: &mut Client) -> Result<()> {
    let timeseries = doc! { "timeField": "t", "metaField": "m" };
    client.run(DATABASE, doc! { "create": COLLECTION, "timeseries": timeseries }).map(drop)
}

/// The measurement numbered `n`.
pub fn reading(n: i64) -> Document {
    doc! { "t": DateTime::from_millis(1_735_689_600_000 + n * 10), "m": { "sensor": n % 50 }, "n": n }
}

/// The measurement numbered `n`, with a payload that does not compress.
pub fn heavy_reading(n: i64, payload_bytes: usize) -> Document {
    let mut bytes = vec![0; payload_bytes];
    Rng::with_seed(n as u64).fill(&mut bytes);
    let mut measurement = reading(n);
    measurement.insert("payload", Binary { subtype: BinarySubtype::Generic, bytes });
    measurement
}

pub fn encode(document: Document) -> Vec<u8> {
    document.to_vec().expect("field names hold no NUL")
}

/// An insert with the measurements in a kind-1 section.
pub fn insert(options: Document, measurements: impl IntoIterator<Item = Document>) -> Message {
    insert_raw(options, measurements.into_iter().map(encode))
}

pub fn insert_raw(options: Document, measurements: impl IntoIterator<Item = Vec<u8>>) -> Message {
    let mut command = doc! { "insert": COLLECTION };
    command.extend(options);
    Message::new(DATABASE, command).sequence("documents", measurements)
}

/// Stores the measurements with these numbers.
pub fn insert_readings(client: &mut Client, numbers: impl IntoIterator<Item = i64>) -> Result<usize> {
    client.insert(&insert(doc! {}, numbers.into_iter().map(reading)).encode())
}

/// The options that make a write retryable.
pub fn retryable(session: u8, txn_number: i64) -> Document {
    doc! { "lsid": { "id": bson::Uuid::from_bytes([session; 16]) }, "txnNumber": txn_number }
}

/// The number of each stored measurement, ascending.
pub fn stored_numbers(client: &mut Client) -> Result<Vec<i64>> {
    let found = client.query(DATABASE, doc! { "find": COLLECTION, "sort": { "n": 1 } })?;
    found.iter().map(|measurement| Ok(measurement.get_i64("n")?)).collect()
}

pub fn compact(client: &mut Client) -> Result<()> {
    client.run(DATABASE, doc! { "compact": COLLECTION, "force": true }).map(drop)
}

/// The server's error for a command that must fail.
#[track_caller]
pub fn refusal(outcome: Result<Document>) -> CommandError {
    outcome
        .expect_err("the command should fail")
        .downcast()
        .expect("the failure should be the server's reply")
}

/// The Rust driver. `login` is empty, or a user and its password with an `@` after them.
pub fn driver(server: &Server, login: &str, options: &str) -> Result<mongodb::sync::Client> {
    let uri = format!("mongodb://{login}{}/?serverSelectionTimeoutMS=3000&{options}", server.address());
    Ok(mongodb::sync::Client::with_uri_str(uri.trim_end_matches('&'))?)
}

/// The status and the body of the response to a GET.
pub fn http_get(server: &Server, path: &str, headers: &str) -> Result<(u16, String)> {
    let (mut socket, mut response) = (TcpStream::connect(server.address())?, String::new());
    socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n").as_bytes())?;
    socket.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").context("the response has no end of headers")?;
    Ok((head[9..12].parse()?, body.into()))
}

/// A pipeline that would run for minutes on a few thousand readings.
pub fn endless_pipeline() -> Vec<Document> {
    let sum = doc! { "input": { "$range": [0, 500_000] }, "initialValue": "$n", "in": { "$add": ["$$value", "$$this"] } };
    vec![doc! { "$group": { "_id": null, "v": { "$max": { "$reduce": sum } } } }]
}

/// The reply without the server's time, which a retry does not repeat.
pub fn without_times(mut reply: Document) -> Document {
    reply.remove("$clusterTime");
    reply.remove("operationTime");
    reply
}
