//! Cursors: batch sizes, `getMore` and `killCursors`.

use anyhow::Result;
use balde_testkit::Client;
use bson::{Bson, Document, doc};

use crate::support::{self, COLLECTION, DATABASE, heavy_reading, insert_readings, refusal};

const CURSOR_NOT_FOUND: i32 = 43;

/// The cursor's id, and the numbers of the measurements in the batch.
fn batch(reply: Document, field: &str) -> Result<(i64, Vec<i64>)> {
    let cursor = reply.get_document("cursor")?;
    assert_eq!(cursor.get_str("ns")?, format!("{DATABASE}.{COLLECTION}"));
    let numbers =
        cursor.get_array(field)?.iter().filter_map(Bson::as_document).map(|found| found.get_i64("n"));
    Ok((cursor.get_i64("id")?, numbers.collect::<Result<_, _>>()?))
}

fn find(client: &mut Client, options: Document) -> Result<(i64, Vec<i64>)> {
    let mut command = doc! { "find": COLLECTION, "sort": { "t": 1 } };
    command.extend(options);
    batch(client.run(DATABASE, command)?, "firstBatch")
}

fn get_more(client: &mut Client, id: i64, batch_size: i32) -> Result<Document> {
    client.run(DATABASE, doc! { "getMore": id, "collection": COLLECTION, "batchSize": batch_size })
}

#[test]
fn batches_have_the_size_asked_for() -> Result<()> {
    let (server, mut client) = support::start(&[])?;
    insert_readings(&mut client, 0..200)?;
    assert_eq!(find(&mut client, doc! {})?.1.len(), 101);
    assert_eq!(find(&mut client, doc! { "limit": 1, "singleBatch": true })?, (0, vec![0]));

    let (id, first) = find(&mut client, doc! { "batchSize": 0, "limit": 5 })?;
    assert_eq!(first, [0; 0]);
    assert_eq!(batch(get_more(&mut client, id, 3)?, "nextBatch")?, (id, vec![0, 1, 2]));
    // A driver may go on with any connection of its pool.
    assert_eq!(batch(get_more(&mut server.connect()?, id, 3)?, "nextBatch")?, (0, vec![3, 4]));
    assert_eq!(refusal(get_more(&mut client, id, 3)).code, CURSOR_NOT_FOUND);
    Ok(())
}

#[test]
fn a_batch_fits_in_a_document() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    for n in 0..20 {
        client.insert(&support::insert(doc! {}, [heavy_reading(n, 1 << 20)]).encode())?;
    }
    let (id, first) = find(&mut client, doc! {})?;
    assert!((1..16).contains(&first.len()), "the first batch holds {} MB", first.len());
    assert_ne!(id, 0);
    assert_eq!(support::stored_numbers(&mut client)?, Vec::from_iter(0..20));
    Ok(())
}

#[test]
fn a_killed_cursor_is_gone() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    insert_readings(&mut client, 0..10)?;
    let (id, _) = find(&mut client, doc! { "batchSize": 1 })?;

    let kill = doc! { "killCursors": COLLECTION, "cursors": [id] };
    assert_eq!(client.run(DATABASE, kill.clone())?.get_array("cursorsKilled")?, &[id.into()]);
    assert_eq!(client.run(DATABASE, kill)?.get_array("cursorsNotFound")?, &[id.into()]);
    assert_eq!(refusal(get_more(&mut client, id, 1)).code, CURSOR_NOT_FOUND);
    Ok(())
}

#[test]
fn a_cursor_reads_one_snapshot_through_inserts_and_compaction() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let even: Vec<i64> = (0..40_000).step_by(2).collect();
    for half in even.chunks(even.len() / 2) {
        support::compact(&mut client)?;
        insert_readings(&mut client, half.iter().copied())?;
    }
    let (id, first) = find(&mut client, doc! { "batchSize": 10 })?;

    insert_readings(&mut client, even.iter().map(|n| n + 1))?;
    support::compact(&mut client)?;

    let (_, rest) = batch(get_more(&mut client, id, 100_000)?, "nextBatch")?;
    assert!([first, rest].concat() == even);
    Ok(())
}

#[test]
fn open_cursors_have_a_limit() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    support::insert_readings(&mut client, 0..2)?;
    let mut open = || client.run(DATABASE, doc! { "find": COLLECTION, "batchSize": 0 });
    (0..10_000).try_for_each(|_| open().map(drop))?;
    assert!(support::refusal(open()).message.contains("10000 cursors"));
    assert_eq!(support::stored_numbers(&mut client)?, [0, 1]);
    Ok(())
}
