//! What a time series offers beyond inserts and queries.

use std::time::Duration;

use anyhow::Result;
use balde_testkit::Message;
use bson::{DateTime, Document, doc};

use crate::support::{
    self, COLLECTION, DATABASE, insert, insert_readings, reading, refusal, retryable, stored_numbers,
    without_times,
};

const MINUTE_MS: i64 = 60_000;

#[test]
fn buckets_follow_the_present_granularity() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let row = |minute: i64| doc! { "_id": minute, "t": DateTime::from_millis(minute * MINUTE_MS + 5), "m": "a", "v": { "x": -minute, "y": minute } };
    client.insert(
        &insert(doc! {}, [row(70), row(10), row(69), doc! { "_id": 0, "t": DateTime::from_millis(0) }])
            .encode(),
    )?;
    let buckets = format!("system.buckets.{COLLECTION}");
    let first = doc! { "find": &buckets, "filter": { "meta": "a" }, "projection": { "_id": 0 }, "limit": 1 };
    let at = DateTime::from_millis;
    let expected = doc! {
        "control": {
            "version": 1,
            "min": { "_id": 10_i64, "t": at(10 * MINUTE_MS), "v": { "x": -69_i64, "y": 10_i64 } },
            "max": { "_id": 69_i64, "t": at(69 * MINUTE_MS + 5), "v": { "x": -10_i64, "y": 69_i64 } },
            "count": 2,
        },
        "meta": "a",
        "data": {
            "_id": { "0": 10_i64, "1": 69_i64 },
            "t": { "0": at(10 * MINUTE_MS + 5), "1": at(69 * MINUTE_MS + 5) },
            "v": { "0": { "x": -10_i64, "y": 10_i64 }, "1": { "x": -69_i64, "y": 69_i64 } },
        },
    };
    assert_eq!(client.query(DATABASE, first)?, [expected]);
    for (granularity, count) in [("seconds", 3), ("hours", 2), ("seconds", 3)] {
        client.run(DATABASE, doc! { "collMod": COLLECTION, "timeseries": { "granularity": granularity } })?;
        assert_eq!(client.run(DATABASE, doc! { "count": &buckets })?.get_i32("n")?, count);
        let statistics = client.run(DATABASE, doc! { "collStats": COLLECTION })?;
        assert_eq!(statistics.get_document("timeseries")?.get_i32("bucketCount")?, count);
    }
    Ok(())
}

#[test]
fn a_validator_checks_inserts_and_updates() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    client.run(DATABASE, doc! { "collMod": COLLECTION, "validator": { "n": { "$lt": 3 } } })?;
    let reply = client.call(&insert(doc! { "ordered": false }, [1, 5, 2].map(reading)).encode())?;
    assert_eq!((reply.get_i32("n")?, reply.get_array("writeErrors")?.len()), (2, 1));
    let raise = doc! { "findAndModify": COLLECTION, "query": { "n": 2 }, "update": { "$inc": { "n": 1 } } };
    assert_eq!(refusal(client.run(DATABASE, raise)).code, 121);
    assert_eq!(stored_numbers(&mut client)?, [1, 2]);
    Ok(())
}

#[test]
fn a_rollup_can_be_merged_again() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let options = doc! { "timeField": "t", "metaField": "m", "onDuplicate": "keepFirst" };
    client.run(DATABASE, doc! { "create": "totals", "timeseries": options })?;
    let pipeline = [
        doc! { "$group": { "_id": "$m", "t": { "$min": "$t" }, "rows": { "$sum": 1 } } },
        doc! { "$project": { "_id": 0, "m": "$_id", "t": 1, "rows": 1 } },
        doc! { "$merge": { "into": "totals", "on": ["m", "t"] } },
    ];
    for round in 0..2 {
        insert_readings(&mut client, round * 100..round * 100 + 100)?;
        client.query(DATABASE, doc! { "aggregate": COLLECTION, "pipeline": &pipeline[..], "cursor": {} })?;
        let totals =
            client.query(DATABASE, doc! { "find": "totals", "projection": { "_id": 0, "rows": 1 } })?;
        assert_eq!(totals, vec![doc! { "rows": 2 * (round as i32 + 1) }; 50]);
    }
    Ok(())
}

#[test]
fn an_update_is_applied_once_across_a_kill() -> Result<()> {
    let (mut server, mut client) = support::start(&[])?;
    insert_readings(&mut client, 0..3)?;
    let mut command: Document =
        doc! { "findAndModify": COLLECTION, "sort": { "n": 1 }, "update": { "$inc": { "n": 10 } } };
    command.extend(retryable(1, 1));
    let first = without_times(client.run(DATABASE, command.clone())?);
    server.kill()?;
    server.restart()?;
    client.reconnect(server.address())?;
    assert_eq!(without_times(client.run(DATABASE, command)?), first);
    assert_eq!(stored_numbers(&mut client)?, [1, 2, 10]);
    Ok(())
}

#[test]
fn statistics_count_series_and_the_bytes_of_each_field() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    client.insert(&insert(doc! {}, (0..200).map(|n| support::heavy_reading(n, 1000))).encode())?;
    support::compact(&mut client)?;
    let statistics = client.run(DATABASE, doc! { "collStats": COLLECTION })?;
    let statistics = statistics.get_document("timeseries")?;
    assert_eq!((statistics.get_i32("numMeasurements")?, statistics.get_i32("numSeries")?), (200, 50));
    let bytes = |name| statistics.get_document("fieldBytes")?.get_i32(name);
    assert!((200_000..210_000).contains(&bytes("payload")?));
    assert!([bytes("t")?, bytes("m")?, bytes("n")?].iter().all(|bytes| (1..2000).contains(bytes)));
    Ok(())
}

#[test]
fn a_measurement_may_fill_a_document() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let large = support::heavy_reading(1, (16 << 20) - 200);
    client.insert(&insert(doc! {}, [large.clone()]).encode())?;
    client.run(
        DATABASE,
        doc! { "update": COLLECTION, "updates": [{ "q": {}, "u": { "$inc": { "n": 1 } } }] },
    )?;
    support::compact(&mut client)?;
    let found = client.query(DATABASE, doc! { "find": COLLECTION, "filter": { "n": 2 } })?;
    assert!(found.len() == 1 && found[0].get("payload") == large.get("payload"));
    Ok(())
}

#[test]
fn a_kill_during_a_regrouping_loses_nothing() -> Result<()> {
    let (mut server, mut client) = support::start(&[])?;
    insert_readings(&mut client, 0..50_000)?;
    for (delay_ms, field) in [(0, "n"), (3, "m"), (10, "n"), (30, "m"), (100, "n")] {
        client.send(
            &Message::new(DATABASE, doc! { "collMod": COLLECTION, "timeseries": { "metaField": field } })
                .encode(),
        )?;
        std::thread::sleep(Duration::from_millis(delay_ms));
        server.kill()?;
        server.restart()?;
        client.reconnect(server.address())?;
        assert!(stored_numbers(&mut client)?.into_iter().eq(0..50_000), "killed after {delay_ms} ms");
        assert_eq!(client.query(DATABASE, doc! { "listCollections": 1 })?.len(), 1);
    }
    Ok(())
}

#[test]
fn a_meta_object_is_equal_in_any_order_under_a_collation() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let measurement = doc! { "t": bson::DateTime::MIN, "m": { "b": "x", "a": "y" }, "n": 1 };
    client.run(DATABASE, doc! { "insert": COLLECTION, "documents": [measurement] })?;
    let filter = doc! { "$expr": { "$eq": ["$m", { "b": "X", "a": "Y" }] } };
    let count = doc! { "count": COLLECTION, "query": filter, "collation": { "locale": "en", "strength": 2 } };
    assert_eq!(client.run(DATABASE, count)?.get_i32("n")?, 1);
    Ok(())
}

#[test]
fn writes_rules_and_validators_match_a_meta_object_in_any_order() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let (meta, now) = (doc! { "site": "x", "id": 1 }, DateTime::now());
    client.run(DATABASE, doc! { "collMod": COLLECTION, "validator": { "m": &meta } })?;
    let upsert =
        doc! { "q": { "m": &meta, "t": now }, "u": { "$set": { "m": &meta, "n": 1_i64 } }, "upsert": true };
    let reply = client.run(DATABASE, doc! { "update": COLLECTION, "updates": [&upsert, &upsert] })?;
    assert_eq!((reply.get_i32("n")?, reply.get_i32("nModified")?), (2, 0));
    client.run(
        DATABASE,
        doc! { "insert": COLLECTION, "documents": [{ "m": &meta, "t": DateTime::MIN, "n": 2_i64 }] },
    )?;
    assert_eq!(stored_numbers(&mut client)?, [1, 2]);
    let index = doc! { "key": { "t": 1 }, "name": "ttl", "expireAfterSeconds": 3600, "partialFilterExpression": { "m": meta } };
    client.run(DATABASE, doc! { "createIndexes": COLLECTION, "indexes": [index] })?;
    assert_eq!(stored_numbers(&mut client)?, [1]);
    Ok(())
}

#[test]
fn a_unique_index_can_take_the_place_of_the_automatic_one_and_is_never_lost() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let index = doc! { "v": 2, "key": { "m": 1, "t": 1 }, "name": "m_1_t_1", "unique": true };
    client.run(DATABASE, doc! { "createIndexes": COLLECTION, "indexes": [&index] })?;
    let regroup = doc! { "collMod": COLLECTION, "timeseries": { "metaField": "n" } };
    assert_eq!(refusal(client.run(DATABASE, regroup)).code, 72);
    assert_eq!(client.query(DATABASE, doc! { "listIndexes": COLLECTION })?, [index]);
    assert_eq!(client.call(&insert(doc! {}, [1, 1].map(reading)).encode())?.get_i32("n")?, 1);
    Ok(())
}

#[test]
fn on_duplicate_can_be_turned_on_and_off() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    for (choice, count) in [("off", 1), ("keepFirst", 1), ("off", 2), ("keepLast", 1)] {
        client.run(DATABASE, doc! { "collMod": COLLECTION, "timeseries": { "onDuplicate": choice } })?;
        insert_readings(&mut client, [1])?;
        assert_eq!(stored_numbers(&mut client)?.len(), count, "{choice}");
    }
    Ok(())
}

#[test]
fn a_bucket_holds_one_series_and_one_class_of_type() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let metas = bson::bson!([[1, 2], [1, 3], 1, 1.0]);
    let row = |n: i64| {
        let (meta, value) =
            (&metas.as_array().unwrap()[n as usize % 4], if n < 96 { bson::bson!(n) } else { "text".into() });
        doc! { "t": DateTime::from_millis(n), "m": meta, "v": { "deep": [value] } }
    };
    client.insert(&insert(doc! {}, (0..100).map(row)).encode())?;
    client.insert(&insert(doc! {}, [support::heavy_reading(0, 15 << 20)]).encode())?;
    let buckets = client.query(DATABASE, doc! { "find": format!("system.buckets.{COLLECTION}") })?;
    let mut counts = buckets
        .iter()
        .map(|bucket| Ok(bucket.get_document("control")?.get_i32("count")?))
        .collect::<Result<Vec<_>>>()?;
    counts.sort_unstable();
    assert_eq!(counts, [1, 1, 1, 1, 1, 24, 24, 24, 24]);
    Ok(())
}
