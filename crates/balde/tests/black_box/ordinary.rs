//! Ordinary collections under concurrent writers, retries and crashes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, ensure};
use balde_testkit::{Client, Message, Server};
use bson::{Bson, Document, doc};

use crate::support::{self, DATABASE, refusal, retryable, without_times};

const DUPLICATE_KEY: i32 = 11000;

/// A server whose collection `c` holds `count` documents with equal `_id` and `n`.
fn start(count: i32) -> Result<(Server, Client)> {
    let server = Server::start(&support::balde(), &support::SMALLEST_MEMORY)?;
    let mut client = server.connect()?;
    let documents = (0..count).map(|n| support::encode(doc! { "_id": n, "n": n }));
    client
        .insert(&Message::new(DATABASE, doc! { "insert": "c" }).sequence("documents", documents).encode())?;
    Ok((server, client))
}

fn write(client: &mut Client, command: Document) -> Result<Document> {
    let reply = client.run(DATABASE, command)?;
    ensure!(!reply.contains_key("writeErrors"), "a write failed: {reply}");
    Ok(reply)
}

fn update(statement: Document) -> Document {
    doc! { "update": "c", "updates": [statement] }
}

fn create_index(field: &str, is_unique: bool) -> Document {
    doc! { "createIndexes": "c", "indexes": [{ "key": { field: 1 }, "name": field, "unique": is_unique }] }
}

fn contents(client: &mut Client) -> Result<Vec<Document>> {
    client.query(DATABASE, doc! { "find": "c" })
}

fn names(client: &mut Client, list: Document) -> Result<Vec<String>> {
    client.query(DATABASE, list)?.iter().map(|each| Ok(each.get_str("name")?.into())).collect()
}

/// Checks that exactly these indexes exist, and that they agree with the documents.
fn check_indexes(client: &mut Client, expected: &[&str]) -> Result<()> {
    assert_eq!(names(client, doc! { "listIndexes": "c" })?, expected);
    let reply = client.run(DATABASE, doc! { "validate": "c" })?;
    ensure!(reply.get_bool("valid")?, "{reply}");
    Ok(())
}

/// Runs `work` on several connections at once.
fn race(server: &Server, racers: i32, work: impl Fn(&mut Client, i32) -> Result<()> + Sync) -> Result<()> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..racers).map(|racer| scope.spawn(move || work(&mut server.connect()?, racer))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a racer panicked"))
    })
}

#[test]
fn concurrent_increments_lose_nothing() -> Result<()> {
    let (server, mut client) = start(2)?;
    race(&server, 6, |client, racer| {
        let add = doc! { "$inc": { "n": 1 } };
        let command = match racer % 3 {
            0 => update(doc! { "q": { "_id": 0 }, "u": add }),
            1 => update(doc! { "q": {}, "u": add, "multi": true }),
            _ => doc! { "findAndModify": "c", "sort": { "_id": -1 }, "update": add },
        };
        (0..100).try_for_each(|_| write(client, command.clone()).map(drop))
    })?;
    assert_eq!(contents(&mut client)?, [doc! { "_id": 0, "n": 400 }, doc! { "_id": 1, "n": 401 }]);
    Ok(())
}

#[test]
fn concurrent_upserts_on_a_unique_key_make_one_document() -> Result<()> {
    let (server, mut client) = start(1)?;
    client.run(DATABASE, create_index("n", true))?;
    race(&server, 6, |client, racer| {
        (0..100).try_for_each(|n| {
            let statement =
                doc! { "q": { "n": n }, "u": { "$inc": { "hits": 1 } }, "upsert": true, "multi": racer < 2 };
            write(client, update(statement)).map(drop)
        })
    })?;
    let found =
        client.query(DATABASE, doc! { "find": "c", "sort": { "n": 1 }, "projection": { "_id": 0 } })?;
    assert_eq!(found, Vec::from_iter((0..100).map(|n| doc! { "n": n, "hits": 6 })));
    check_indexes(&mut client, &["_id_", "n"])
}

#[test]
fn a_retry_is_applied_once_and_gets_the_same_reply_even_after_a_crash() -> Result<()> {
    let (mut server, mut client) = start(6)?;
    let add = doc! { "$inc": { "n": 10 } };
    let commands = [
        doc! { "update": "c", "ordered": false, "updates": [
            { "q": { "_id": 0 }, "u": &add },
            { "q": { "_id": 0 }, "u": { "$set": { "_id": 9 } } },
            { "q": { "_id": 6 }, "u": &add, "upsert": true },
        ] },
        doc! { "delete": "c", "deletes": [{ "q": { "_id": { "$gt": 0 } }, "limit": 1 }] },
        doc! { "findAndModify": "c", "query": { "_id": 0 }, "update": &add },
        doc! { "findAndModify": "c", "query": { "_id": 0 }, "update": &add, "new": true, "fields": { "_id": 0 } },
        doc! { "findAndModify": "c", "sort": { "n": 1 }, "remove": true },
        doc! { "bulkWrite": 1, "nsInfo": [{ "ns": format!("{DATABASE}.c") }], "ops": [
            { "insert": 0, "document": { "_id": 7 } },
            { "update": 0, "filter": { "_id": 7 }, "updateMods": &add },
            { "delete": 0, "filter": { "_id": { "$gt": 0 } } },
            { "insert": 0, "document": { "_id": 0 } },
            { "insert": 0, "document": { "_id": 8 } },
        ] },
    ];
    let send_all = |client: &mut Client| -> Result<Vec<Document>> {
        let send = |(session, mut command): (u8, Document)| {
            command.extend(retryable(session, 1));
            client
                .run(if command.contains_key("bulkWrite") { "admin" } else { DATABASE }, command)
                .map(without_times)
        };
        (1..).zip(commands.clone()).map(send).collect()
    };
    let expected = [(0, 30), (4, 4), (5, 5), (6, 10), (7, 10)].map(|(id, n)| doc! { "_id": id, "n": n });

    let replies = send_all(&mut client)?;
    assert_eq!(replies[2].get_document("value")?, &doc! { "_id": 0, "n": 10 });
    assert_eq!(replies[3].get_document("value")?, &doc! { "n": 30 });
    assert_eq!(send_all(&mut client)?, replies);
    for end in [Server::kill, Server::stop] {
        end(&mut server)?;
        server.restart()?;
        client = server.connect()?;
        assert_eq!(send_all(&mut client)?, replies);
        assert_eq!(contents(&mut client)?, expected);
    }
    Ok(())
}

#[test]
fn a_retry_finishes_a_batch_that_a_crash_cut() -> Result<()> {
    const STATEMENTS: i32 = 10_000;
    let (mut server, mut client) = start(1)?;
    let statements = vec![doc! { "q": { "_id": 0 }, "u": { "$inc": { "n": 1 } } }; STATEMENTS as usize];
    let mut command = doc! { "update": "c", "updates": statements };
    command.extend(retryable(1, 1));
    let mut writer = server.connect()?;
    writer.send(&Message::new(DATABASE, command.clone()).encode())?;
    while contents(&mut client)?[0].get_i32("n")? == 0 {}
    // Its sync takes the statements so far to the disk.
    write(&mut client, doc! { "insert": "other", "documents": [{}] })?;
    server.kill()?;

    server.restart()?;
    let mut client = server.connect()?;
    assert_eq!(write(&mut client, command)?.get_i32("nModified")?, STATEMENTS);
    assert_eq!(contents(&mut client)?, [doc! { "_id": 0, "n": STATEMENTS }]);
    Ok(())
}

#[test]
fn writes_go_on_during_index_builds_and_end_up_in_them() -> Result<()> {
    const COUNT: i32 = 20_000;
    let ((server, mut client), is_built) = (start(COUNT)?, AtomicBool::new(false));
    race(&server, 3, |client, racer| {
        if racer == 0 {
            let built = ["n", "tags"]
                .into_iter()
                .try_for_each(|field| write(client, create_index(field, field == "n")).map(drop));
            is_built.store(true, Relaxed);
            return built;
        }
        let (mut random, mut fresh) = (fastrand::Rng::with_seed(racer as u64), racer * 1_000_000);
        while !is_built.load(Relaxed) {
            let mut any = || doc! { "_id": random.i32(0..COUNT) };
            fresh += 2;
            write(
                client,
                update(doc! { "q": any(), "u": { "n": fresh, "tags": [1, fresh] }, "upsert": true }),
            )?;
            write(client, doc! { "delete": "c", "deletes": [{ "q": any(), "limit": 1 }] })?;
            write(client, doc! { "insert": "c", "documents": [{ "n": fresh + 1 }] })?;
        }
        Ok(())
    })?;
    let tagged = |hint: &str| doc! { "find": "c", "filter": { "tags": 1 }, "sort": { "n": 1 }, "hint": hint };
    let scanned = client.query(DATABASE, tagged("_id_"))?;
    assert!(scanned.len() > 2, "the builds kept the writers waiting");
    assert_eq!(client.query(DATABASE, tagged("tags"))?, scanned);
    check_indexes(&mut client, &["_id_", "n", "tags"])
}

#[test]
fn a_failed_build_leaves_nothing() -> Result<()> {
    let (_server, mut client) = start(3000)?;
    let set_last = |n: i32| update(doc! { "q": { "_id": 2999 }, "u": { "n": n } });
    write(&mut client, set_last(0))?;
    let both = doc! { "createIndexes": "c", "indexes": [
        { "key": { "other": 1 }, "name": "other" },
        { "key": { "n": 1 }, "name": "n", "unique": true },
    ] };
    assert_eq!(refusal(client.run(DATABASE, both.clone())).code, DUPLICATE_KEY);
    check_indexes(&mut client, &["_id_"])?;

    write(&mut client, set_last(1))?;
    write(&mut client, set_last(-1))?;
    client.run(DATABASE, both)?;
    check_indexes(&mut client, &["_id_", "other", "n"])
}

#[test]
fn a_build_that_a_crash_cuts_leaves_nothing() -> Result<()> {
    let (mut server, mut client) = start(100_000)?;
    let mut builder = server.connect()?;
    builder.send(&Message::new(DATABASE, create_index("n", true)).encode())?;
    // A duplicate of an early document is refused once the build has passed that. Until then it is taken back.
    let probe = doc! { "bulkWrite": 1, "nsInfo": [{ "ns": format!("{DATABASE}.c") }], "ops": [
        { "insert": 0, "document": { "_id": -1, "n": 0 } },
        { "delete": 0, "filter": { "_id": -1 } },
    ] };
    while client.run("admin", probe.clone())?.get_i32("nErrors")? == 0 {}
    server.kill()?;

    server.restart()?;
    let mut client = server.connect()?;
    check_indexes(&mut client, &["_id_"])?;
    assert_eq!(client.run("admin", probe)?.get_i32("nErrors")?, 0);
    Ok(())
}

#[test]
fn a_failed_out_changes_nothing() -> Result<()> {
    let (_server, mut client) = start(3)?;
    client.run(DATABASE, create_index("n", true))?;
    let before = contents(&mut client)?;
    // Only the last document fails: as a duplicate, and in the pipeline.
    for (n, is_duplicate) in [(doc! { "$mod": ["$i", 4999] }, true), (doc! { "$divide": [1, "$i"] }, false)] {
        let pipeline = vec![
            doc! { "$documents": [{ "i": { "$range": [4999, -1, -1] } }] },
            doc! { "$unwind": "$i" },
            doc! { "$set": { "n": n } },
            doc! { "$out": "c" },
        ];
        let error =
            refusal(client.run(DATABASE, doc! { "aggregate": 1, "pipeline": pipeline, "cursor": {} }));
        assert_eq!(error.code == DUPLICATE_KEY, is_duplicate, "{error}");
        assert_eq!(contents(&mut client)?, before);
    }
    assert_eq!(names(&mut client, doc! { "listCollections": 1 })?, ["c"]);
    check_indexes(&mut client, &["_id_", "n"])
}

#[test]
fn a_cursor_keeps_its_snapshot() -> Result<()> {
    for hint in [Bson::from(doc! { "$natural": 1 }), "n".into()] {
        let (_server, mut client) = start(3000)?;
        client.run(DATABASE, create_index("n", false))?;
        let expected = contents(&mut client)?;
        let first = client.run(DATABASE, doc! { "find": "c", "hint": hint, "batchSize": 0 })?;
        let id = first.get_document("cursor")?.get_i64("id")?;
        let changes = [
            update(doc! { "q": {}, "u": { "$inc": { "n": 5000 } }, "multi": true }),
            doc! { "delete": "c", "deletes": [{ "q": { "_id": { "$mod": [2, 0] } }, "limit": 0 }] },
            doc! { "dropIndexes": "c", "index": "n" },
            doc! { "compact": "c" },
            doc! { "drop": "c" },
            doc! { "insert": "c", "documents": [{}] },
        ];
        for (change, expected) in changes.into_iter().zip(expected.chunks(500)) {
            write(&mut client, change)?;
            let more = client.run(DATABASE, doc! { "getMore": id, "collection": "c", "batchSize": 500 })?;
            assert_eq!(more.get_document("cursor")?.get("nextBatch"), Some(&expected.into()));
        }
    }
    Ok(())
}

#[test]
fn a_transaction_is_refused_at_each_of_its_commands() -> Result<()> {
    let (_server, mut client) = start(2)?;
    let before = contents(&mut client)?;
    for mut command in [
        doc! { "insert": "c", "documents": [{}], "startTransaction": true },
        update(doc! { "q": {}, "u": { "n": 7 } }),
        doc! { "findAndModify": "c", "remove": true },
        doc! { "delete": "c", "deletes": [{ "q": {}, "limit": 1 }] },
        doc! { "commitTransaction": 1 },
    ] {
        command.extend(retryable(1, 1));
        command.insert("autocommit", false);
        let error = refusal(client.run(DATABASE, command));
        assert!(error.message.to_lowercase().contains("transaction"), "{error}");
    }
    assert_eq!(contents(&mut client)?, before);
    Ok(())
}

#[test]
fn memory_does_not_follow_the_size_of_all_documents() -> Result<()> {
    let (server, mut client) = start(100_000)?;
    // They hardly move the average size, and lie together.
    let grow = doc! { "$set": support::heavy_reading(0, 400_000) };
    write(&mut client, update(doc! { "q": { "_id": { "$gte": 99_400 } }, "u": grow, "multi": true }))?;
    let count = doc! { "count": "c", "query": { "payload": { "$exists": true } } };
    assert_eq!(client.run(DATABASE, count)?.get_i32("n")?, 600);
    let peak = server.peak_resident_bytes()?;
    assert!(peak < 260 << 20, "240 MB of documents took {peak} bytes");
    Ok(())
}

#[test]
fn many_errors_with_long_messages_fit_a_reply() -> Result<()> {
    let (_server, mut client) = start(1)?;
    let documents = vec![support::encode(doc! { "_id": "x".repeat(20_000) }); 1000];
    let insert =
        Message::new(DATABASE, doc! { "insert": "c", "ordered": false }).sequence("documents", documents);
    let reply = client.call(&insert.encode())?;
    assert_eq!(reply.get_array("writeErrors")?.len(), 999);
    assert!(support::encode(reply).len() < 16 << 20);
    Ok(())
}
