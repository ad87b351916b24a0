//! What operators see of a server, and how they stop its work.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use balde_testkit::{Client, Message, json};
use bson::{Bson, Document, doc};

use crate::support::{
    self, COLLECTION, DATABASE, endless_pipeline, http_get, insert_readings, refusal, retryable,
};

fn at<'a>(document: &'a Document, path: &str) -> Option<&'a Bson> {
    match path.split_once('.') {
        Some((first, rest)) => at(document.get_document(first).ok()?, rest),
        None => document.get(path),
    }
}

#[test]
fn the_counts_are_those_of_what_was_done() -> Result<()> {
    let (server, mut client) = support::start(&[])?;
    insert_readings(&mut client, 0..30)?;
    client.run(DATABASE, doc! { "delete": COLLECTION, "deletes": [{ "q": { "n": 1 }, "limit": 1 }] })?;
    client.query(DATABASE, doc! { "find": COLLECTION, "batchSize": 20 })?;
    client.run(DATABASE, doc! { "find": COLLECTION, "batchSize": 1 })?;
    refusal(client.run(DATABASE, doc! { "mystery": 1 }));
    let status = client.run("admin", doc! { "serverStatus": 1, "mem": 0 })?;
    for (path, count) in [
        ("opcounters.insert", 30),
        ("opcounters.delete", 1),
        ("opcounters.query", 2),
        ("opcounters.getmore", 1),
        ("metrics.cursor.open.total", 1),
        ("metrics.document.returned", 30),
        ("balde.failedCommands", 1),
    ] {
        assert_eq!(at(&status, path), Some(&Bson::Int64(count)), "{path}");
    }
    assert!(!status.contains_key("mem"));
    let (_, metrics) = http_get(&server, "/metrics", "")?;
    for line in [
        r#"balde_operations_total{kind="insert"} 30"#,
        r#"balde_command_seconds_count{kind="query"} 2"#,
        "balde_cursors 1",
        "# EOF",
    ] {
        assert!(metrics.lines().any(|own| own == line), "no {line} in {metrics}");
    }
    assert_eq!(
        [http_get(&server, "/healthz", "")?, http_get(&server, "/x", "")?].map(|(status, _)| status),
        [200, 404]
    );
    assert_eq!(http_get(&server, "/healthz", "no colon\r\n")?.0, 400);
    Ok(())
}

#[test]
fn index_statistics_count_the_searches() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    client.run(DATABASE, doc! { "createIndexes": "c", "indexes": [{ "key": { "a": 1 }, "name": "a" }] })?;
    for filter in [doc! { "a": 1 }, doc! { "_id": 1 }, doc! { "b": 1 }] {
        client.run(DATABASE, doc! { "find": "c", "filter": filter })?;
    }
    client.run(DATABASE, doc! { "delete": "c", "deletes": [{ "q": { "a": 2 }, "limit": 0 }] })?;
    let pipeline = [doc! { "$indexStats": {} }, doc! { "$project": { "name": 1, "ops": "$accesses.ops" } }];
    let uses = client.query(DATABASE, doc! { "aggregate": "c", "pipeline": &pipeline[..], "cursor": {} })?;
    assert_eq!(uses, [doc! { "name": "_id_", "ops": 1_i64 }, doc! { "name": "a", "ops": 2_i64 }]);
    Ok(())
}

fn wait_for_operation(client: &mut Client, comment: &str) -> Result<Document> {
    let pipeline =
        [doc! { "$currentOp": { "allUsers": true } }, doc! { "$match": { "command.comment": comment } }];
    for _ in 0..500 {
        if let Some(found) =
            client.query("admin", doc! { "aggregate": 1, "pipeline": &pipeline[..], "cursor": {} })?.pop()
        {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(10));
    }
    anyhow::bail!("no operation has the comment {comment}")
}

#[test]
fn a_query_or_a_write_can_be_seen_and_killed_and_is_logged_as_slow() -> Result<()> {
    const INTERRUPTED: i32 = 11601;
    let (server, mut client) = support::start(&["--slowms", "0"])?;
    insert_readings(&mut client, 0..5000)?;
    let session = retryable(1, 1).get_document("lsid")?.clone();
    let query = doc! { "aggregate": COLLECTION, "pipeline": endless_pipeline(), "cursor": {}, "lsid": &session, "comment": "a\nquery" };
    let slow = at(&endless_pipeline()[0], "$group.v.$max").cloned();
    let write = doc! { "delete": COLLECTION, "deletes": [{ "q": { "$expr": { "$lt": [slow, 0] } }, "limit": 0 }], "comment": "write" };
    for (command, by_session) in [(&query, false), (&query, true), (&write, false)] {
        let mut victim = server.connect()?;
        victim.send(&Message::new(DATABASE, command.clone()).encode())?;
        let running = wait_for_operation(&mut client, command.get_str("comment")?)?;
        assert_eq!(running.get_str("ns")?, format!("{DATABASE}.{COLLECTION}"));
        let kill = if by_session {
            doc! { "killSessions": [&session] }
        } else {
            doc! { "killOp": 1, "op": running.get("opid") }
        };
        client.run("admin", kill)?;
        assert_eq!(refusal(victim.receive()).code, INTERRUPTED);
    }
    let lines = server.log()?.lines().map(json::parse).collect::<Result<Vec<_>>>()?;
    let killed = lines.iter().find(|line| line.get_i32("errorCode").is_ok_and(|code| code == INTERRUPTED));
    assert!(
        killed.context("no line has the error")?.get_str("command")?.contains(r#""comment": "a\nquery""#)
    );
    Ok(())
}

#[test]
fn a_session_sees_its_time_advance_with_writes() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let mut write = |number| {
        let reply =
            client.call(&support::insert(retryable(1, number), [support::reading(number)]).encode())?;
        assert_eq!(at(&reply, "$clusterTime.clusterTime"), reply.get("operationTime"));
        anyhow::Ok(reply.get_timestamp("operationTime")?)
    };
    assert!(write(1)? < write(2)?);
    Ok(())
}

#[test]
fn shutdown_stops_the_server_cleanly() -> Result<()> {
    let (mut server, mut client) = support::start(&[])?;
    insert_readings(&mut client, 0..3)?;
    client.send(&Message::new("admin", doc! { "shutdown": 1 }).encode())?;
    server.wait_for_exit()?;
    server.restart()?;
    assert_eq!(support::stored_numbers(&mut server.connect()?)?, [0, 1, 2]);
    Ok(())
}
