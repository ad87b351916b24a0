//! Change streams. `cargo xtask interop` runs PyMongo's tests of them.

use anyhow::Result;
use balde_testkit::Client;
use bson::{Bson, Document, doc};
use fastrand::Rng;

use crate::support::{self, COLLECTION, DATABASE, insert_readings, refusal};

struct Watcher {
    id: i64,
    collection: String,
    token: Document,
    events: Vec<Document>,
}

impl Watcher {
    fn open(client: &mut Client, target: impl Into<Bson>, options: Document) -> Result<Watcher> {
        let command = doc! { "aggregate": target, "pipeline": [{ "$changeStream": options }], "cursor": { "batchSize": 0 } };
        let reply = client.run(DATABASE, command)?;
        let cursor = reply.get_document("cursor")?;
        let (collection, token) = (
            cursor.get_str("ns")?[DATABASE.len() + 1..].into(),
            cursor.get_document("postBatchResumeToken")?.clone(),
        );
        Ok(Watcher { id: cursor.get_i64("id")?, collection, token, events: Vec::new() })
    }

    /// Returns how many events came.
    fn read(&mut self, client: &mut Client, most: i32) -> Result<usize> {
        let command =
            doc! { "getMore": self.id, "collection": &self.collection, "batchSize": most, "maxTimeMS": 20 };
        let reply = client.run(DATABASE, command)?;
        let (cursor, before) = (reply.get_document("cursor")?, self.events.len());
        self.events.extend(cursor.get_array("nextBatch")?.iter().filter_map(Bson::as_document).cloned());
        (self.id, self.token) = (cursor.get_i64("id")?, cursor.get_document("postBatchResumeToken")?.clone());
        Ok(self.events.len() - before)
    }

    fn read_all(&mut self, client: &mut Client) -> Result<()> {
        while self.id != 0 && self.read(client, 1000)? > 0 {}
        Ok(())
    }

    fn kinds(&self) -> Vec<&str> {
        self.events.iter().flat_map(|event| event.get_str("operationType")).collect()
    }
}

#[test]
fn each_acknowledged_change_is_seen_once_and_in_order_across_kills() -> Result<()> {
    let (mut server, mut client) = support::start(&[])?;
    let (mut watcher, mut rng, mut written) = (Watcher::open(&mut client, 1, doc! {})?, Rng::with_seed(1), 0);
    for round in 0..40 {
        let numbers = written..written + rng.i64(1..30);
        written = numbers.end;
        if rng.bool() {
            insert_readings(&mut client, numbers)?;
        } else {
            client.run(
                DATABASE,
                doc! { "insert": "plain", "documents": Vec::from_iter(numbers.map(|n| doc! { "n": n })) },
            )?;
        }
        watcher.read(&mut client, rng.i32(1..20))?;
        if round % 5 == 0 {
            support::compact(&mut client)?;
            if round % 10 == 0 { server.kill() } else { server.stop() }?;
            server.restart()?;
            client.reconnect(server.address())?;
            watcher = Watcher {
                events: watcher.events,
                ..Watcher::open(&mut client, 1, doc! { "resumeAfter": watcher.token })?
            };
        }
    }
    watcher.read_all(&mut client)?;
    let numbers = watcher.events.iter().flat_map(|event| event.get_document("fullDocument")?.get_i64("n"));
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..written));
    Ok(())
}

#[test]
fn measurements_have_the_events_of_ordinary_documents() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let (at, mut seen) = (bson::DateTime::from_millis(5), Vec::new());
    for collection in [COLLECTION, "plain"] {
        let mut watcher = Watcher::open(&mut client, collection, doc! { "fullDocument": "whenAvailable" })?;
        let rows = [1, 2].map(|id| doc! { "_id": id, "t": at, "m": { "a": 1 }, "v": 1, "old": true });
        let updates = [
            doc! { "q": { "_id": 1 }, "u": { "$set": { "v": 2, "m.a": 3 }, "$unset": { "old": 1 } } },
            doc! { "q": { "_id": 2 }, "u": { "t": at, "w": 0 } },
            doc! { "q": { "_id": 3 }, "u": { "$set": { "t": at } }, "upsert": true },
        ];
        client.run(DATABASE, doc! { "insert": collection, "documents": rows.to_vec() })?;
        client.run(DATABASE, doc! { "update": collection, "updates": updates.to_vec() })?;
        client.run(DATABASE, doc! { "delete": collection, "deletes": [{ "q": { "w": 0 }, "limit": 0 }] })?;
        client.run(DATABASE, doc! { "drop": collection })?;
        watcher.read_all(&mut client)?;
        assert_eq!(
            watcher.kinds(),
            ["insert", "insert", "update", "replace", "insert", "delete", "drop", "invalidate"]
        );
        let changed =
            doc! { "updatedFields": { "m.a": 3, "v": 2 }, "removedFields": ["old"], "truncatedArrays": [] };
        assert_eq!((watcher.events[2].get_document("updateDescription")?, watcher.id), (&changed, 0));
        let parts = |event: &Document| {
            ["documentKey", "fullDocument", "updateDescription"].map(|name| event.get(name).cloned())
        };
        seen.push(Vec::from_iter(watcher.events.iter().map(parts)));
        let resumed = Watcher::open(&mut client, collection, doc! { "resumeAfter": &watcher.token });
        assert_eq!(refusal(resumed.map(|watcher| watcher.token)).code, 260);
    }
    assert_eq!(seen[0], seen[1]);
    Ok(())
}

#[test]
fn a_reader_that_falls_behind_the_history_is_told() -> Result<()> {
    let (_server, mut client) = support::start(&["--historySize", "1KB"])?;
    let mut slow = Watcher::open(&mut client, COLLECTION, doc! {})?;
    for round in 0..3 {
        insert_readings(&mut client, round * 500..(round + 1) * 500)?;
        support::compact(&mut client)?;
    }
    let resumed = Watcher::open(&mut client, COLLECTION, doc! { "resumeAfter": &slow.token });
    assert_eq!(refusal(resumed.map(|watcher| watcher.token)).code, 286);
    assert_eq!(refusal(slow.read(&mut client, 1).map(|_| doc! {})).code, 286);
    Ok(())
}
