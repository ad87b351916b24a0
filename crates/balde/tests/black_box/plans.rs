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

/// Quotes that do not fit in a lookup's memory, and trades that look for them.
#[test]
fn a_lookup_does_not_scan_a_large_unindexed_collection_for_each_row() -> Result<()> {
    const QUOTES: i32 = 40_000;
    let (_server, mut client) = support::start(&support::SMALLEST_MEMORY)?;
    let (symbol, time) = (|n: i32| format!("s{}", n % 7), |n: i32| n * 7919 % QUOTES);
    let quotes: Vec<_> = (0..QUOTES)
        .map(|n| doc! { "_id": n, "s": symbol(n), "t": time(n), "lot": [n / 3, n / 3 + 1] })
        .collect();
    client.run(DATABASE, doc! { "insert": "quotes", "documents": quotes })?;
    let trades: Vec<_> = (0..300)
        .map(|n| doc! { "_id": n, "s": symbol(n).to_uppercase(), "t": n * 131, "lots": [n, n + 1] })
        .collect();
    client.run(DATABASE, doc! { "insert": "trades", "documents": trades })?;

    let (same_symbol, is_earlier) = (doc! { "$eq": ["$s", "$$s"] }, doc! { "$lte": ["$t", "$$t"] });
    let latest = |test| {
        vec![doc! { "$match": { "$expr": test } }, doc! { "$sort": { "t": -1 } }, doc! { "$limit": 1 }]
    };
    let latest_of = |test: &dyn Fn(i32) -> bool| {
        Vec::from_iter((0..QUOTES).filter(|&n| test(n)).max_by_key(|&n| time(n)))
    };
    type Model<'a> = &'a dyn Fn(i32) -> Vec<i32>;
    let cases: [(Document, Model); 4] = [
        (doc! { "pipeline": latest(doc! { "$and": [same_symbol, &is_earlier] }) }, &|trade| {
            latest_of(&|n| n % 7 == trade % 7 && time(n) <= trade * 131)
        }),
        (doc! { "pipeline": latest(is_earlier) }, &|trade| latest_of(&|n| time(n) <= trade * 131)),
        (doc! { "pipeline": [{ "$match": { "$expr": { "$eq": ["$t", "$$t"] } } }] }, &|trade| {
            latest_of(&|n| time(n) == trade * 131)
        }),
        (doc! { "localField": "lots", "foreignField": "lot", "pipeline": [] }, &|trade| {
            ((trade * 3 - 3).max(0)..trade * 3 + 6).collect()
        }),
    ];
    for (mut lookup, expected) in cases {
        lookup.extend(doc! { "from": "quotes", "let": { "s": "$s", "t": "$t" }, "as": "found" });
        let pipeline = vec![doc! { "$lookup": &lookup }, doc! { "$project": { "found": "$found._id" } }];
        let collation = doc! { "locale": "en", "strength": 2 };
        let command =
            doc! { "aggregate": "trades", "pipeline": pipeline, "collation": collation, "cursor": {} };
        let expected: Vec<_> =
            (0..300).map(|trade| doc! { "_id": trade, "found": expected(trade) }).collect();
        assert_eq!(client.query(DATABASE, command.clone())?, expected, "{lookup}");
        let (_, read) = returned_and_read(&mut client, command)?;
        assert!(read < 12 * QUOTES, "{lookup} read {read} documents");
    }
    Ok(())
}
