//! SIGKILL under load: each acknowledged measurement is there afterwards, whole and exactly once.
//!
//! The smallest memory budget and a client that keeps asking for `compact` put flushes and compactions in
//! flight when the signal comes. The seed decides the batches; the scheduler decides where the kill lands.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use balde_testkit::{Client, Message, Server};
use bson::{Document, doc};
use fastrand::Rng;

use crate::support::{self, COLLECTION, DATABASE, SMALLEST_MEMORY, heavy_reading, retryable};

const KILLS: usize = 8;
const PAYLOAD_BYTES: usize = 200;

struct Batch {
    numbers: Range<i64>,
    message: Vec<u8>,
}

struct Writer {
    /// A writer without a session cannot retry, so its last batch may or may not be stored.
    session: Option<u8>,
    batch_rows: Range<i64>,
    rng: Rng,
    txn_number: i64,
    in_flight: Option<Batch>,
    acknowledged: Vec<Range<i64>>,
}

impl Writer {
    fn new(session: Option<u8>, batch_rows: Range<i64>, rng: Rng) -> Self {
        Self { session, batch_rows, rng, txn_number: 0, in_flight: None, acknowledged: Vec::new() }
    }

    /// Inserts until the connection breaks, and reports the size of each acknowledged batch.
    fn write(&mut self, mut client: Client, next_number: &AtomicI64, progress: Sender<usize>) -> Result<()> {
        loop {
            let rows = self.rng.i64(self.batch_rows.clone());
            let first = next_number.fetch_add(rows, Ordering::Relaxed);
            let numbers = first..first + rows;
            self.txn_number += 1;
            let options = self.session.map(|session| retryable(session, self.txn_number)).unwrap_or_default();
            let message = support::insert(options, numbers.clone().map(measurement)).encode();
            self.in_flight = Some(Batch { numbers, message });
            self.send_in_flight(&mut client)?;
            progress.send(rows as usize)?;
        }
    }

    fn send_in_flight(&mut self, client: &mut Client) -> Result<()> {
        let Batch { numbers, message } = self.in_flight.as_ref().context("no batch is in flight")?;
        let stored = client.insert(message)?;
        ensure!(stored as i64 == numbers.end - numbers.start, "the reply counts {stored} of {numbers:?}");
        self.acknowledged.push(numbers.clone());
        Ok(())
    }
}

fn measurement(n: i64) -> Document {
    heavy_reading(n, PAYLOAD_BYTES)
}

#[test]
fn acknowledged_rows_survive_sigkill_exactly_once() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let (mut server, _) = support::start(&SMALLEST_MEMORY)?;
    let mut writers = [(Some(1), 1..2), (Some(2), 1..50), (Some(3), 2_000..8_000), (None, 1..2_000)]
        .map(|(session, batch_rows)| Writer::new(session, batch_rows, rng.fork()));
    let next_number = AtomicI64::new(0);

    for round in 0..KILLS {
        // Short rounds kill a server that has just recovered; long ones fill the head until it flushes.
        let (rows, compacts) = match round % 4 {
            0 | 1 => (rng.usize(30_000..60_000), true),
            2 => (rng.usize(1..100), true),
            _ => (rng.usize(150_000..200_000), false),
        };
        load_and_kill(&mut server, &mut writers, &next_number, rows, compacts)?;

        server.restart()?;
        let mut client = server.connect()?;
        for writer in writers.iter_mut().filter(|writer| writer.session.is_some()) {
            writer.send_in_flight(&mut client)?;
        }
        let copies = count_copies(&mut client, next_number.load(Ordering::Relaxed))?;
        assert_eq!(
            copies.iter().position(|&count| count > 1),
            None,
            "a row is there twice after kill {round}"
        );
        let mut acknowledged = writers.iter().flat_map(|writer| &writer.acknowledged).cloned().flatten();
        assert_eq!(acknowledged.find(|&n| copies[n as usize] == 0), None, "a row is lost after kill {round}");
    }
    Ok(())
}

/// Kills the server once it has acknowledged `rows` more rows.
fn load_and_kill(
    server: &mut Server,
    writers: &mut [Writer],
    next_number: &AtomicI64,
    rows: usize,
    compacts: bool,
) -> Result<()> {
    let clients = writers.iter().map(|_| server.connect()).collect::<Result<Vec<_>>>()?;
    let compactor = compacts.then(|| server.connect()).transpose()?;
    let (progress, acknowledgements) = mpsc::channel();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (writer, client) in writers.iter_mut().zip(clients) {
            let progress = progress.clone();
            threads.push(scope.spawn(move || writer.write(client, next_number, progress)));
        }
        drop(progress);
        threads.extend(compactor.map(|client| scope.spawn(|| keep_compacting(client))));

        let mut acknowledged = 0;
        while acknowledged < rows
            && let Ok(batch_rows) = acknowledgements.recv()
        {
            acknowledged += batch_rows;
        }
        server.kill()?;

        // The only failure allowed is the broken connection.
        let mut errors =
            threads.into_iter().filter_map(|thread| thread.join().expect("a client panicked").err());
        errors.find(|error| !error.is::<io::Error>()).map_or(Ok(()), Err)
    })
}

fn keep_compacting(mut client: Client) -> Result<()> {
    loop {
        thread::sleep(Duration::from_millis(50));
        support::compact(&mut client)?;
    }
}

/// How often each number is stored. Fails if a measurement is not as it was sent.
fn count_copies(client: &mut Client, numbers: i64) -> Result<Vec<u32>> {
    let mut copies = vec![0; numbers as usize];
    let find = Message::new(DATABASE, doc! { "find": COLLECTION }).encode();
    for stored in client.drain(&find)?.raw_documents()? {
        let n = stored.get_i64("n")?;
        let mut stored = Document::try_from(stored)?;
        stored.remove("_id");
        ensure!(stored == measurement(n), "row {n} came back as {stored}");
        *copies.get_mut(n as usize).with_context(|| format!("row {n} was never sent"))? += 1;
    }
    Ok(copies)
}
