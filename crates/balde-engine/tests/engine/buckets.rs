//! Restoring buckets. `buckets.bson` has some that MongoDB 8.3.7 made of generated measurements of
//! every type, and the measurements as it gives them back.

use balde_engine::{Config, Namespace, Report, Statement, Write};
use balde_query::Code;
use balde_value::{Document, Value, doc};

use crate::harness::{Harness, as_sorted_bytes};

fn recorded(part: &str) -> Vec<Document> {
    let all = Document::from_bytes(include_bytes!("buckets.bson")).unwrap();
    all.get(part).as_array().unwrap().iter().filter_map(Value::as_document).cloned().collect()
}

fn restore(harness: &Harness, buckets: &[Document]) -> Report {
    let bytes: Vec<_> = buckets.iter().map(Document::to_bytes).collect();
    let (database, slices) = (harness.database(), Vec::from_iter(bytes.iter().map(Vec::as_slice)));
    let write = Write { ordered: false, durable: false, ..Write::new(database.context().into()) };
    let name = Namespace::new("test", "system.buckets.rows").unwrap();
    database.write(&write, &[(name, Statement::Insert(&slices))]).unwrap()
}

fn stored(harness: &Harness) -> Vec<Document> {
    harness.database().documents(&harness.name).unwrap()
}

fn with_column(bucket: &Document, name: &str, column: Value) -> Document {
    let (mut bucket, mut data) = (bucket.clone(), bucket.part("data"));
    data.set(name, column);
    bucket.set("data", data);
    bucket
}

#[test]
fn mongodbs_buckets_give_mongodbs_measurements() {
    let harness = Harness::new(Config::for_memory(128 << 20));
    restore(&harness, &recorded("buckets")).first_error().unwrap();
    assert!(as_sorted_bytes(&stored(&harness)) == as_sorted_bytes(&recorded("measurements")));
}

#[test]
fn a_bucket_is_stored_whole_or_not_at_all() {
    let harness = Harness::new(Config::for_memory(128 << 20));
    let bucket = |first: i64| {
        let times = doc! {"0": Value::Date(first), "1": Value::Date(first + 1)};
        doc! {"control": doc! {"version": 1}, "data": doc! {"t": times, "v": doc! {"1": "x"}}}
    };
    let too_long = with_column(&bucket(10), "v", doc! {"2": "x"}.into());
    let failures = |report: Report| Vec::from_iter(report.errors().map(|(place, error)| (place, error.code)));
    assert_eq!(failures(restore(&harness, &[bucket(0), too_long, bucket(20)])), [(1, Code::BAD_VALUE)]);
    harness.create_index(&doc! {"key": doc! {"t": 1}, "name": "once", "unique": true}).unwrap();
    assert_eq!(failures(restore(&harness, &[bucket(1), bucket(30)])), [(0, Code::DUPLICATE_KEY)]);
    let row = |ms: i64| doc! {"t": Value::Date(ms), "v": (ms % 2 == 1).then_some("x")};
    assert_eq!(as_sorted_bytes(&stored(&harness)), as_sorted_bytes(&[0, 1, 20, 21, 30, 31].map(row)));
}

/// `BALDE_FUZZ_ROUNDS` makes it longer.
#[test]
fn a_damaged_column_is_refused_or_gives_the_buckets_number_of_rows() {
    let (harness, buckets) = (Harness::new(Config::for_memory(128 << 20)), recorded("buckets"));
    let rounds = std::env::var("BALDE_FUZZ_ROUNDS").map_or(4000, |rounds| rounds.parse().unwrap());
    let (mut rng, mut rows, mut refused) = (fastrand::Rng::with_seed(1), 0, 0);
    for _ in 0..rounds {
        let bucket = rng.choice(&buckets).unwrap();
        let data = bucket.part("data");
        let Some((name, Value::Binary(subtype, bytes))) = rng.choice(data.iter()) else { unreachable!() };
        let mut bytes = bytes.to_vec();
        for _ in 0..rng.usize(1..4) {
            let (at, from) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
            match rng.u8(..4) {
                0 => bytes[at] = rng.u8(..),
                1 => bytes[at] ^= 1 << rng.u8(..8),
                2 => bytes.truncate(at + 1),
                _ => drop(bytes.splice(at..at, bytes[from..].to_vec())),
            }
        }
        match restore(&harness, &[with_column(bucket, name, Value::Binary(*subtype, bytes.into()))])
            .first_error()
        {
            Ok(()) => rows += bucket.get("control").field("count").as_exact_i64().unwrap() as u64,
            Err(_) => refused += 1,
        }
    }
    let database = harness.database();
    let (read, problems) =
        database.validate(&database.existing(&harness.name).unwrap(), &database.context().into()).unwrap();
    assert_eq!((read, problems), (rows, Vec::new()));
    assert!(rows > 0 && refused > 0);
}

#[test]
fn a_column_that_repeats_without_end_is_refused() {
    let harness = Harness::new(Config::for_memory(128 << 20));
    let repeats = [&[0x8F][..], &[0xFF, 0, 0, 0, 0, 0, 0, 0].repeat(16)].concat();
    let column = [&[0x0A, 0][..], &repeats.repeat(100_000), &[0]].concat();
    let report =
        restore(&harness, &[with_column(&recorded("buckets")[0], "v", Value::Binary(7, column.into()))]);
    assert!(report.first_error().unwrap_err().message.contains("too many values"));
}
