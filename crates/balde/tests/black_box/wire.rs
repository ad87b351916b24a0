//! Well-formed messages, in each form that a driver may send.

use anyhow::Result;
use balde_testkit::message::{CHECKSUM_PRESENT, MORE_TO_COME, OP_MSG, OP_QUERY, OP_REPLY, REQUEST_ID, frame};
use balde_testkit::{Message, Server};
use bson::{Document, doc};

use crate::support::{self, COLLECTION, DATABASE, balde, encode, insert, reading, stored_numbers};

/// Each spelling of the handshake, and the field that says in its reply that the server takes writes.
const GREETINGS: [(&str, &str); 3] =
    [("isMaster", "ismaster"), ("ismaster", "ismaster"), ("hello", "isWritablePrimary")];

fn greeting(name: &str) -> Document {
    doc! { name: 1, "helloOk": true, "compression": ["none"], "backpressure": true }
}

fn assert_introduces_a_router(reply: &Document, writable: &str) {
    let expected = doc! {
        writable: true,
        "helloOk": true,
        "msg": "isdbgrid",
        "minWireVersion": 0,
        "maxWireVersion": 25,
        "maxBsonObjectSize": 16 << 20,
        "maxMessageSizeBytes": 48_000_000,
        "maxWriteBatchSize": 100_000,
        "logicalSessionTimeoutMinutes": 30,
        "readOnly": false,
        "ok": 1.0,
    };
    for (field, value) in &expected {
        assert_eq!(reply.get(field), Some(value), "{field} of {reply}");
    }
    assert!(reply.get_datetime("localTime").is_ok() && reply.contains_key("connectionId"), "{reply}");
    // One would make drivers look for a replica set, the other would invite long polling.
    assert!(!reply.contains_key("setName") && !reply.contains_key("topologyVersion"), "{reply}");
}

#[test]
fn the_op_query_handshake_gets_an_op_reply() -> Result<()> {
    let server = Server::start(&balde(), &[])?;
    for (name, writable) in GREETINGS {
        let mut client = server.connect()?;
        let (flags, skip, limit) = ([0; 4], [0; 4], (-1_i32).to_le_bytes());
        client.send(&frame(OP_QUERY, &[&flags, b"admin.$cmd\0", &skip, &limit, &encode(greeting(name))]))?;

        let reply = client.receive_frame()?;
        assert_eq!((reply.op_code, reply.response_to), (OP_REPLY, REQUEST_ID));
        let (cursor_id, returned, body) =
            (&reply.payload[4..12], &reply.payload[16..20], &reply.payload[20..]);
        assert_eq!((cursor_id, returned), (&[0; 8][..], &1_i32.to_le_bytes()[..]));
        assert_introduces_a_router(&Document::from_reader(body)?, writable);
        client.run("admin", doc! { "ping": 1 })?;
    }
    Ok(())
}

#[test]
fn the_op_msg_handshake_gets_an_op_msg() -> Result<()> {
    let server = Server::start(&balde(), &[])?;
    for (name, writable) in GREETINGS {
        let mut client = server.connect()?;
        client.send(&Message::new("admin", greeting(name)).encode())?;

        let reply = client.receive_frame()?;
        assert_eq!((reply.op_code, reply.response_to), (OP_MSG, REQUEST_ID));
        let (flags_and_kind, body) = reply.payload.split_at(5);
        assert_eq!(flags_and_kind, [0; 5]);
        assert_introduces_a_router(&Document::from_reader(body)?, writable);
    }
    Ok(())
}

#[test]
fn build_info_reports_version_8() -> Result<()> {
    let info = Server::start(&balde(), &[])?.connect()?.run("admin", doc! { "buildInfo": 1 })?;
    assert_eq!(info.get_str("version")?, "8.0.0");
    assert_eq!(info.get_array("versionArray")?, &[8, 0, 0, 0].map(Into::into));
    Ok(())
}

#[test]
fn documents_come_in_the_body_or_in_a_section_on_either_side_of_it() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    client.run(DATABASE, doc! { "insert": COLLECTION, "documents": [reading(1), reading(2)] })?;
    client.insert(&insert(doc! {}, [reading(3), reading(4)]).encode())?;

    let section = [b"documents\0", &encode(reading(5))[..]].concat();
    let section_size = (section.len() as i32 + 4).to_le_bytes();
    let body = encode(doc! { "insert": COLLECTION, "$db": DATABASE });
    client.insert(&frame(OP_MSG, &[&[0; 4], &[1], &section_size, &section, &[0], &body]))?;

    assert_eq!(stored_numbers(&mut client)?, [1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn more_to_come_gets_no_reply_even_for_an_error() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    for measurement in [reading(1), doc! { "t": "noon" }, reading(2)] {
        client
            .send(&insert(doc! { "writeConcern": { "w": 0 } }, [measurement]).flags(MORE_TO_COME).encode())?;
    }
    // A stray reply would be taken for this query's.
    assert_eq!(stored_numbers(&mut client)?, [1, 2]);
    Ok(())
}

#[test]
fn a_good_checksum_is_accepted() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    client.insert(&insert(doc! {}, [reading(1)]).flags(CHECKSUM_PRESENT).encode())?;
    assert_eq!(stored_numbers(&mut client)?, [1]);
    Ok(())
}

#[test]
fn messages_may_arrive_in_pieces_or_back_to_back() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let [first, second, third] = [1, 2, 3].map(|n| insert(doc! {}, [reading(n)]).encode());
    for byte in first {
        client.send(&[byte])?;
    }
    client.send(&[second, third].concat())?;
    for _ in 0..3 {
        assert_eq!(client.receive()?.get_i32("n")?, 1);
    }
    assert_eq!(stored_numbers(&mut client)?, [1, 2, 3]);
    Ok(())
}

#[test]
fn the_options_that_drivers_add_are_accepted_on_any_command() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    for mut command in [
        doc! { "ping": 1 },
        doc! { "insert": COLLECTION, "documents": [reading(1)], "writeConcern": { "w": "majority", "j": true } },
        doc! { "find": COLLECTION },
        doc! { "aggregate": COLLECTION, "pipeline": [], "cursor": {} },
        doc! { "count": COLLECTION },
        doc! { "listCollections": 1 },
    ] {
        command.extend(doc! {
            "lsid": { "id": bson::Uuid::new() },
            "$readPreference": { "mode": "primaryPreferred" },
            "apiVersion": "1",
            "maxTimeMS": 60_000,
            "comment": "from a driver",
        });
        client.run(DATABASE, command)?;
    }
    assert_eq!(stored_numbers(&mut client)?, [1]);
    Ok(())
}

#[test]
fn an_exhaust_cursor_streams_its_batches_unasked() -> Result<()> {
    const EXHAUST_ALLOWED: u32 = 1 << 16;
    let (_server, mut client) = support::start(&[])?;
    support::insert_readings(&mut client, 0..7)?;
    let first = client.run(DATABASE, doc! { "find": COLLECTION, "batchSize": 1 })?;
    let more = doc! { "getMore": first.get_document("cursor")?.get_i64("id")?, "collection": COLLECTION, "batchSize": 2 };
    client.send(&Message::new(DATABASE, more).flags(EXHAUST_ALLOWED).encode())?;
    for (flags, rows) in [(MORE_TO_COME, 2), (MORE_TO_COME, 2), (MORE_TO_COME, 2), (0, 0)] {
        let reply = client.receive_frame()?;
        assert_eq!(reply.payload[..4], flags.to_le_bytes());
        assert_eq!(
            Document::from_reader(&reply.payload[5..])?.get_document("cursor")?.get_array("nextBatch")?.len(),
            rows
        );
    }
    client.run("admin", doc! { "ping": 1 }).map(drop)
}

#[test]
fn a_compressed_message_gets_a_compressed_reply_unless_its_size_is_false() -> Result<()> {
    const OP_COMPRESSED: i32 = 2012;
    const ZSTD: u8 = 3;
    let server = Server::start(&balde(), &[])?;
    let body =
        Message::new("admin", doc! { "hello": 1, "compression": ["lzma", "zstd"] }).encode().split_off(16);
    let send = |size: usize, compressor: u8| -> Result<Document> {
        let (mut client, packed) = (server.connect()?, zstd::bulk::compress(&body, 1)?);
        client.send(&frame(
            OP_COMPRESSED,
            &[&OP_MSG.to_le_bytes(), &(size as u32).to_le_bytes(), &[compressor], &packed],
        ))?;
        let reply = client.receive_frame()?;
        assert_eq!((reply.op_code, reply.payload[8]), (OP_COMPRESSED, ZSTD));
        Ok(Document::from_reader(&zstd::bulk::decompress(&reply.payload[9..], 1 << 20)?[5..])?)
    };
    assert_eq!(send(body.len(), ZSTD)?.get_array("compression")?, &["zstd".into()]);
    for (size, compressor) in [
        (body.len() - 1, ZSTD),
        (body.len() + 1, ZSTD),
        (1 << 30, ZSTD),
        (body.len(), 1),
        (body.len(), 2),
        (body.len(), 9),
    ] {
        assert!(send(size, compressor).is_err(), "{size}, {compressor}");
    }
    assert!(!server.log()?.contains("panicked"));
    Ok(())
}
