//! Bad messages get an error or a closed connection. Nothing of them is stored, and the server stays up.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use balde_testkit::message::{CHECKSUM_PRESENT, HEADER_BYTES, OP_MSG, OP_QUERY, frame};
use balde_testkit::{Client, CommandError, Message, Server, answer, json};
use bson::spec::ElementType;
use bson::{Bson, DateTime, Decimal128, Document, Regex, doc};
use fastrand::Rng;

use crate::support::{
    self, COLLECTION, DATABASE, encode, heavy_reading, insert, insert_raw, reading, stored_numbers,
};

const MAX_MESSAGE_BYTES: i32 = 48_000_000;
const MAX_MEASUREMENT_DEPTH: usize = 180;
const MAX_MESSAGE_DEPTH: usize = 200;

/// Whether the server took the request. An error, a write error and a closed connection all say no.
fn was_accepted(outcome: Result<Document>) -> Result<bool> {
    let hung =
        |error: &io::Error| matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut);
    match outcome {
        Ok(reply) => Ok(!reply.contains_key("writeErrors")),
        Err(error) if error.is::<CommandError>() || error.downcast_ref().is_some_and(|e| !hung(e)) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// Sends the bytes on a connection of their own and ends it, so that the server cannot wait for more.
fn offer(server: &Server, bytes: &[u8]) -> Result<bool> {
    let mut client = server.connect()?;
    was_accepted(client.send(bytes).and_then(|()| client.finish_sending()).and_then(|()| client.receive()))
}

fn assert_all_refused<L: ToString>(messages: impl IntoIterator<Item = (L, Vec<u8>)>) -> Result<()> {
    let (server, mut client) = support::start(&[])?;
    for (label, bytes) in messages {
        if offer(&server, &bytes).with_context(|| label.to_string())? {
            bail!("accepted: {}", label.to_string());
        }
    }
    assert_eq!(stored_numbers(&mut client)?, [0; 0]);
    assert_unharmed(&server, &mut client)
}

fn assert_unharmed(server: &Server, client: &mut Client) -> Result<()> {
    assert_eq!(support::insert_readings(client, [1])?, 1);
    ensure!(!server.log()?.contains("panicked"), "bad input caused a panic");
    Ok(())
}

fn patched(mut bytes: Vec<u8>, offset: usize, value: i32) -> Vec<u8> {
    bytes[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
    bytes
}

/// Adds an element's bytes, valid or not, to the end of an encoded document.
fn with_element(mut document: Vec<u8>, kind: u8, name: &[u8], value: &[u8]) -> Vec<u8> {
    document.pop();
    document.extend([&[kind], name, &[0], value, &[0]].concat());
    let size = document.len() as i32;
    patched(document, 0, size)
}

/// `{a: {a: ... {}}}` with `depth` documents in all, built without recursion.
fn nested(depth: usize) -> Vec<u8> {
    let opening = |inner: usize| [&(5 + 8 * inner as i32).to_le_bytes()[..], b"\x03a\0"].concat();
    let mut bytes: Vec<u8> = (1..depth).rev().flat_map(opening).collect();
    bytes.extend(5_i32.to_le_bytes());
    bytes.extend(vec![0; depth]);
    bytes
}

fn with_nested(document: Document, field: &str, depth: usize) -> Vec<u8> {
    with_element(encode(document), ElementType::EmbeddedDocument as u8, field.as_bytes(), &nested(depth))
}

#[test]
fn malformed_messages_are_refused() -> Result<()> {
    let valid = insert(doc! {}, [reading(1)]);
    let body = encode(doc! { "insert": COLLECTION, "documents": [reading(1)], "$db": DATABASE });
    let with_flags = |parts: &[&[u8]]| frame(OP_MSG, &[&[0; 4], &parts.concat()]);
    let section_of_size = |size: i32| with_flags(&[&[0], &body, &[1], &size.to_le_bytes(), b"x\0"]);
    let mut bad_checksum = valid.clone().flags(CHECKSUM_PRESENT).encode();
    *bad_checksum.last_mut().expect("a message is not empty") ^= 1;

    assert_all_refused([
        ("a bad checksum", bad_checksum),
        (
            "a checksum flag without a checksum",
            patched(valid.encode(), HEADER_BYTES, CHECKSUM_PRESENT as i32),
        ),
        ("a checksum flag and nothing else", frame(OP_MSG, &[&CHECKSUM_PRESENT.to_le_bytes()])),
        ("an unknown required flag", valid.clone().flags(1 << 5).encode()),
        ("an unknown op code", patched(valid.encode(), 12, 9_999)),
        ("a length of zero", patched(valid.encode(), 0, 0)),
        ("a negative length", patched(valid.encode(), 0, -1)),
        ("a length inside the header", patched(valid.encode(), 0, 15)),
        ("a header alone", frame(OP_MSG, &[])),
        ("an OP_QUERY header alone", frame(OP_QUERY, &[])),
        ("an OP_QUERY whose name never ends", frame(OP_QUERY, &[&[0; 4], b"admin.$cmd"])),
        ("no section", with_flags(&[])),
        ("two bodies", with_flags(&[&[0], &body, &[0], &body])),
        ("an unknown kind of section", with_flags(&[&[0], &body, &[9], &body])),
        ("a section longer than the message", section_of_size(1_000)),
        ("a section shorter than its size", section_of_size(2)),
        ("a section of negative size", section_of_size(-6)),
        ("an empty command", Message::with_raw_body(&encode(doc! {})).encode()),
        ("no database", Message::with_raw_body(&encode(doc! { "find": COLLECTION })).encode()),
        ("a body longer than the message", Message::with_raw_body(&patched(body.clone(), 0, 9_999)).encode()),
        (
            "documents twice",
            Message::with_raw_body(&body).sequence("documents", [encode(reading(2))]).encode(),
        ),
    ])
}

#[test]
fn a_message_cut_short_anywhere_is_refused() -> Result<()> {
    let whole = insert(doc! {}, [reading(1)]).encode();
    let torn = (0..whole.len()).map(|end| (format!("torn at {end}"), whole[..end].to_vec()));
    let shortened = (HEADER_BYTES..whole.len())
        .map(|end| (format!("shortened to {end}"), patched(whole[..end].to_vec(), 0, end as i32)));
    assert_all_refused(torn.chain(shortened))
}

#[test]
fn an_oversized_message_is_refused_on_its_header() -> Result<()> {
    let (server, mut client) = support::start(&[])?;
    for length in [MAX_MESSAGE_BYTES + 1, i32::MAX] {
        assert!(!was_accepted(server.connect()?.call(&patched(frame(OP_MSG, &[]), 0, length)))?);
    }
    assert_unharmed(&server, &mut client)
}

#[test]
fn oversized_measurements_and_batches_are_refused() -> Result<()> {
    assert_all_refused([
        ("a measurement of 17 MB", insert(doc! {}, [heavy_reading(1, 17 << 20)]).encode()),
        ("100,001 measurements", insert(doc! {}, (0..100_001).map(reading)).encode()),
    ])
}

#[test]
fn invalid_bson_is_refused_wherever_it_lies() -> Result<()> {
    let elements: [(&str, ElementType, &[u8], &[u8]); 10] = [
        ("invalid UTF-8 in a string", ElementType::String, b"v", b"\x03\0\0\0\xc3\x28\0"),
        ("invalid UTF-8 in a name", ElementType::Null, b"\xff", b""),
        ("invalid UTF-8 in a pattern", ElementType::RegularExpression, b"v", b"\xff\0\0"),
        ("a string without its NUL", ElementType::String, b"v", b"\x02\0\0\0ab"),
        ("a string of size zero", ElementType::String, b"v", b"\0\0\0\0"),
        ("a string past the end", ElementType::String, b"v", b"\xff\xff\xff\x7fa\0"),
        ("a binary of negative size", ElementType::Binary, b"v", b"\xff\xff\xff\xff\0"),
        ("a boolean of 2", ElementType::Boolean, b"v", b"\x02"),
        ("half a double", ElementType::Double, b"v", b"\0\0\0\0"),
        ("an unknown type", ElementType::Array, b"v", b"\x08\0\0\0\x42\x30\0\0"),
    ];
    assert_all_refused(elements.into_iter().flat_map(|(label, kind, name, value)| {
        let add_to = |document| with_element(encode(document), kind as u8, name, value);
        let add_under = |document, field: &[u8]| {
            with_element(encode(document), ElementType::EmbeddedDocument as u8, field, &add_to(doc! {}))
        };
        let time_only = doc! { "t": DateTime::from_millis(0) };
        let find = doc! { "find": COLLECTION, "$db": DATABASE };
        [
            ("a measurement", insert_raw(doc! {}, [add_to(reading(1))])),
            ("a nested object", insert_raw(doc! {}, [add_under(reading(1), b"nested")])),
            ("a meta value", insert_raw(doc! {}, [add_under(time_only, b"m")])),
            ("a filter", Message::with_raw_body(&add_under(find, b"filter"))),
        ]
        .map(|(place, message)| (format!("{label}, in {place}"), message.encode()))
    }))
}

#[test]
fn a_bad_value_is_noticed_in_a_shape_that_is_already_known() -> Result<()> {
    let (server, mut client) = support::start(&[])?;
    let cases: [(ElementType, &[u8], &[u8]); 2] = [
        (ElementType::String, b"\x02\0\0\0a\0", b"\x02\0\0\0\xff\0"),
        (ElementType::Boolean, b"\x01", b"\x02"),
    ];
    for (kind, good, bad) in cases {
        let measurement = |n, value| with_element(encode(reading(n)), kind as u8, b"v", value);
        assert!(offer(&server, &insert_raw(doc! {}, [measurement(0, good)]).encode())?);
        // Sensors repeat every 50 rows, so the meta value is known too.
        assert!(!offer(
            &server,
            &insert_raw(doc! {}, [measurement(0, good), measurement(50, bad)]).encode()
        )?);
    }
    assert!(!stored_numbers(&mut client)?.contains(&50));
    assert_unharmed(&server, &mut client)
}

#[test]
fn nesting_past_the_limit_is_refused() -> Result<()> {
    // Each is one level past its limit, counting the measurement or the command as the first.
    let measurements = [MAX_MEASUREMENT_DEPTH, MAX_MESSAGE_DEPTH, 100_000].into_iter().flat_map(|depth| {
        ["v", "m"].map(|field| {
            let measurement = with_nested(doc! { "t": DateTime::from_millis(0) }, field, depth);
            (format!("{depth} levels in {field}"), insert_raw(doc! {}, [measurement]).encode())
        })
    });
    let filters = [MAX_MESSAGE_DEPTH, 100_000].map(|depth| {
        let body = with_nested(doc! { "find": COLLECTION, "$db": DATABASE }, "filter", depth);
        (format!("{depth} levels in a filter"), Message::with_raw_body(&body).encode())
    });
    assert_all_refused(measurements.chain(filters))
}

#[test]
fn nesting_up_to_the_limit_comes_back() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let depth = MAX_MEASUREMENT_DEPTH - 1;
    client.insert(&insert_raw(doc! {}, [with_nested(reading(1), "v", depth)]).encode())?;
    let find = Message::new(DATABASE, doc! { "find": COLLECTION }).encode();
    for _head_then_segment in 0..2 {
        let found = client.drain(&find)?.raw_documents()?;
        assert_eq!(found[0].get_document("v")?.as_bytes(), nested(depth));
        support::compact(&mut client)?;
    }
    Ok(())
}

#[test]
fn a_measurement_without_a_date_is_told_the_field_and_its_type() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    client.run(DATABASE, doc! { "create": "other", "timeseries": { "timeField": "observed" } })?;
    for (time, type_name) in [(Bson::from("noon"), "string"), (5_i64.into(), "long"), (Bson::Null, "null")] {
        let reply = client.run(DATABASE, doc! { "insert": "other", "documents": [{ "observed": time }] })?;
        let error =
            reply.get_array("writeErrors")?[0].as_document().context("a write error is a document")?;
        let message = error.get_str("errmsg")?;
        assert_eq!(error.get_i32("code")?, 2);
        assert!(message.contains("observed") && message.contains(type_name), "{message}");
    }
    Ok(())
}

/// Requests that between them reach the parsers of most types, stages and operators.
fn valid_messages() -> Result<[Message; 3]> {
    let mut varied = heavy_reading(1, 4);
    varied.extend(doc! {
        "text": "é",
        "list": [1.5, null, true, { "a": [] }],
        "price": "1.50".parse::<Decimal128>()?,
        "pattern": Regex { pattern: "a".try_into()?, options: "i".try_into()? },
    });
    let filter = doc! { "$or": [{ "n": { "$gte": 1 } }, { "m.sensor": { "$in": [1, "a"] } }] };
    let hour = doc! { "$dateTrunc": { "date": "$t", "unit": "hour", "binSize": 2, "timezone": "+01:00" } };
    let pipeline = vec![
        doc! { "$match": &filter },
        doc! { "$group": { "_id": hour, "sum": { "$sum": { "$multiply": ["$n", 2] } } } },
        doc! { "$skip": 0_i64 },
    ];
    let find = doc! { "find": COLLECTION, "filter": filter, "sort": { "t": -1 }, "limit": 5, "batchSize": 2 };
    Ok([
        insert(doc! {}, [varied.clone(), varied]),
        Message::new(DATABASE, find),
        Message::new(DATABASE, doc! { "aggregate": COLLECTION, "pipeline": pipeline, "cursor": {} }),
    ])
}

/// Copies of the valid messages, each with one to three bytes changed.
fn mutations(flags: u32) -> Result<impl Iterator<Item = (String, Vec<u8>)>> {
    let originals = valid_messages()?.map(|message| message.flags(flags).encode());
    Ok((0..3_000).filter_map(move |seed| {
        let mut rng = Rng::with_seed(seed);
        let original = &originals[rng.usize(..originals.len())];
        let mut bytes = original.clone();
        for _ in 0..rng.u8(1..=3) {
            let byte = &mut bytes[rng.usize(..original.len())];
            let replacements = [*byte ^ (1 << rng.u8(..8)), rng.u8(..), 0, 0xff];
            *byte = replacements[rng.usize(..replacements.len())];
        }
        (&bytes != original).then(|| (format!("mutation {seed}"), bytes))
    }))
}

#[test]
fn mutated_messages_fail_their_checksum() -> Result<()> {
    assert_all_refused(mutations(CHECKSUM_PRESENT)?)
}

/// Without a checksum a mutation may well be another valid request, so some are stored.
#[test]
fn mutated_messages_store_only_valid_measurements() -> Result<()> {
    let (mut server, mut client) = support::start(&[])?;
    for (label, bytes) in mutations(0)? {
        offer(&server, &bytes).context(label)?;
    }
    assert_unharmed(&server, &mut client)?;

    let read_all = |client: &mut Client| -> Result<Vec<String>> {
        let found = client.query(DATABASE, doc! { "find": COLLECTION })?;
        let mut texts: Vec<_> =
            found.into_iter().map(|found| json::print(&answer::sort_fields(found))).collect();
        texts.sort();
        Ok(texts)
    };
    let before = read_all(&mut client)?;
    server.kill()?;
    server.restart()?;
    let mut client = server.connect()?;
    support::compact(&mut client)?;
    assert!(before.len() > 100 && read_all(&mut client)? == before);
    Ok(())
}
