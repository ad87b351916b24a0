//! Retryable inserts: a session's `txnNumber` is applied once, and its reply is remembered.

use std::sync::Barrier;
use std::thread;

use anyhow::Result;
use balde_testkit::Server;
use bson::{Document, doc};

use crate::support::{self, COLLECTION, DATABASE, reading, refusal, retryable, stored_numbers};

const TRANSACTION_TOO_OLD: i32 = 225;

fn insert(session: u8, txn_number: i64, numbers: &[i64]) -> Vec<u8> {
    support::insert(retryable(session, txn_number), numbers.iter().copied().map(reading)).encode()
}

#[test]
fn a_repeated_txn_number_is_applied_once() -> Result<()> {
    let (server, mut client) = support::start(&[])?;
    assert_eq!(client.insert(&insert(1, 1, &[1, 2]))?, 2);
    assert_eq!(server.connect()?.insert(&insert(1, 1, &[1, 2]))?, 2);
    assert_eq!(stored_numbers(&mut client)?, [1, 2]);
    Ok(())
}

#[test]
fn another_txn_number_or_session_is_another_write() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    for (session, txn_number) in [(1, 1), (1, 2), (2, 1)] {
        client.insert(&insert(session, txn_number, &[7]))?;
    }
    assert_eq!(stored_numbers(&mut client)?, [7, 7, 7]);
    Ok(())
}

#[test]
fn an_older_txn_number_is_refused() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    client.insert(&insert(1, 5, &[5]))?;
    assert_eq!(refusal(client.call(&insert(1, 4, &[4]))).code, TRANSACTION_TOO_OLD);
    assert_eq!(stored_numbers(&mut client)?, [5]);
    Ok(())
}

#[test]
fn a_retry_reports_the_same_write_errors() -> Result<()> {
    for (ordered, stored) in [(true, &[1][..]), (false, &[1, 3])] {
        let (_server, mut client) = support::start(&[])?;
        let mut options = retryable(1, 1);
        options.insert("ordered", ordered);
        let message = support::insert(options, [reading(1), doc! { "t": "noon" }, reading(3)]).encode();
        let outcome =
            |reply: Document| anyhow::Ok((reply.get_i32("n")?, reply.get_array("writeErrors")?.clone()));

        assert_eq!(outcome(client.call(&message)?)?, outcome(client.call(&message)?)?);
        assert_eq!(stored_numbers(&mut client)?, stored);
    }
    Ok(())
}

#[test]
fn a_retry_that_races_the_original_is_applied_once() -> Result<()> {
    const RACERS: usize = 4;
    let (server, mut client) = support::start(&[])?;
    let numbers: Vec<i64> = (0..10_000).collect();
    for (txn_number, batch) in (1..).zip(numbers.chunks(500)) {
        let (message, start) = (insert(1, txn_number, batch), Barrier::new(RACERS));
        let race = || {
            let racer = server.connect();
            start.wait();
            racer?.insert(&message)
        };
        for racer in thread::scope(|scope| [(); RACERS].map(|()| scope.spawn(race)).map(|racer| racer.join()))
        {
            assert_eq!(racer.expect("a racer panicked")?, batch.len());
        }
    }
    assert_eq!(stored_numbers(&mut client)?, numbers);
    Ok(())
}

#[test]
fn retries_are_remembered_after_compaction_and_restarts() -> Result<()> {
    let (mut server, mut client) = support::start(&[])?;
    client.insert(&insert(1, 5, &[1]))?;
    support::compact(&mut client)?;
    client.insert(&insert(2, 5, &[2]))?;

    for end in [Server::kill, Server::stop] {
        end(&mut server)?;
        server.restart()?;
        let mut client = server.connect()?;
        for session in [1, 2] {
            assert_eq!(client.insert(&insert(session, 5, &[session.into()]))?, 1);
            assert_eq!(refusal(client.call(&insert(session, 4, &[9]))).code, TRANSACTION_TOO_OLD);
        }
        assert_eq!(stored_numbers(&mut client)?, [1, 2]);
    }
    Ok(())
}

#[test]
fn a_started_session_takes_retryable_writes() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let started = client.run("admin", doc! { "startSession": 1 })?;
    assert_eq!(started.get_i32("timeoutMinutes")?, 30);
    let lsid = started.get_document("id")?;

    let write = doc! { "insert": COLLECTION, "documents": [reading(1)], "lsid": lsid, "txnNumber": 1_i64 };
    client.run(DATABASE, write.clone())?;
    client.run("admin", doc! { "refreshSessions": [lsid] })?;
    client.run(DATABASE, write)?;
    client.run("admin", doc! { "endSessions": [lsid] })?;
    assert_eq!(stored_numbers(&mut client)?, [1]);
    Ok(())
}
