//! What `explain` shows: that queries read no more than they need.

use anyhow::{Context, Result};
use balde_testkit::Client;
use bson::{Bson, DateTime, Document, doc};

use crate::support::{self, COLLECTION, DATABASE, insert, reading};

fn find_field<'a>(value: &'a Bson, name: &str) -> Option<&'a Bson> {
    match value {
        Bson::Document(fields) => {
            fields.get(name).or_else(|| fields.values().find_map(|field| find_field(field, name)))
        }
        Bson::Array(items) => items.iter().find_map(|item| find_field(item, name)),
        _ => None,
    }
}

/// How many documents a command returns, and how many it reads.
fn returned_and_read(client: &mut Client, command: Document) -> Result<(i32, i32)> {
    let reply = client.run(DATABASE, doc! { "explain": command, "verbosity": "executionStats" })?.into();
    let count = |name| {
        find_field(&reply, name).and_then(Bson::as_i32).with_context(|| format!("no {name} in {reply}"))
    };
    Ok((count("nReturned")?, count("totalDocsExamined")?))
}

#[test]
fn a_time_series_is_pruned_by_series_and_time() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    client.insert(&insert(doc! {}, (0..20_000).map(reading)).encode())?;
    let late: DateTime = *reading(19_000).get_datetime("t")?;
    let view = [doc! { "$match": { "m.sensor": 7 } }];
    client.run(DATABASE, doc! { "create": "seventh", "viewOn": COLLECTION, "pipeline": &view[..] })?;
    let newest = [
        doc! { "$sort": { "m.sensor": 1, "t": -1 } },
        doc! { "$group": { "_id": "$m.sensor", "n": { "$first": "$n" } } },
    ];
    for (command, rows) in [
        (doc! { "find": COLLECTION, "filter": { "m.sensor": 7 } }, 400),
        (doc! { "find": COLLECTION, "filter": { "t": { "$gte": late } } }, 1000),
        (
            doc! { "find": COLLECTION, "filter": { "$expr": { "$gte": ["$t", "$$from"] } }, "let": { "from": late } },
            1000,
        ),
        (doc! { "find": "seventh", "filter": { "t": { "$gte": late } } }, 20),
        (doc! { "aggregate": COLLECTION, "pipeline": &newest[..], "cursor": {} }, 50),
    ] {
        assert_eq!(returned_and_read(&mut client, command.clone())?, (rows, rows), "{command}");
    }
    Ok(())
}

#[test]
fn an_index_serves_equality_ranges_and_sorts() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let documents: Vec<_> = (0..1000).map(|n| doc! { "_id": n, "a": n % 10, "b": -n }).collect();
    client.run(DATABASE, doc! { "insert": "plain", "documents": documents })?;
    client.run(
        DATABASE,
        doc! { "createIndexes": "plain", "indexes": [{ "key": { "a": 1, "b": -1 }, "name": "ab" }] },
    )?;
    for (command, rows) in [
        (doc! { "find": "plain", "filter": { "_id": 5 } }, 1),
        (doc! { "find": "plain", "filter": { "a": 3, "b": { "$gt": -100 } } }, 10),
        (doc! { "find": "plain", "filter": { "a": 3 }, "sort": { "b": 1 }, "limit": 4 }, 4),
        (doc! { "delete": "plain", "deletes": [{ "q": { "a": { "$in": [1, 2] } }, "limit": 0 }] }, 200),
    ] {
        assert_eq!(returned_and_read(&mut client, command.clone())?, (rows, rows), "{command}");
    }
    let unindexed = doc! { "find": "plain", "filter": { "_id": 5 }, "hint": { "$natural": 1 } };
    assert_eq!(returned_and_read(&mut client, unindexed)?, (1, 1000));
    Ok(())
}
