//! `balde export`, and importing what it wrote.

use anyhow::{Context, Result};
use balde_testkit::answer::{ensure_same, sort_fields};
use bson::oid::ObjectId;
use bson::{DateTime, Document, doc};

use crate::support::DATABASE;
use crate::tools::Bench;

const TEXTS: [&str; 7] = ["=1+1", "plain", "a,\"b\"\nc", "'quoted", "-x", "@home", "ação"];

fn measurement(n: i32) -> Document {
    let mut row = doc! {
        "_id": ObjectId::from_bytes([n as u8; 12]),
        "ts": DateTime::from_millis(1_700_000_000_123 + i64::from(n / 3) * 60_000),
        "meta": { "site": format!("00{}", n % 3) },
        "n": n,
        "large": (1_i64 << 60) + i64::from(n),
        "level": f64::from(n) / 7.0 - 2.0,
        "is_on": n % 2 == 0,
        "note": TEXTS[n as usize % TEXTS.len()],
        "place": { "x": 0.5, "y": n },
    };
    row.extend((n % 4 == 1).then(|| ("seldom".to_string(), n.into())));
    row
}

fn filled() -> Result<Bench> {
    let mut bench = Bench::start()?;
    bench
        .client
        .run(DATABASE, doc! { "create": "c", "timeseries": { "timeField": "ts", "metaField": "meta" } })?;
    bench.insert("c", (0..90).map(measurement))?;
    Ok(bench)
}

#[test]
fn what_is_exported_imports_as_the_same_data() -> Result<()> {
    let mut bench = filled()?;
    for kind in ["parquet", "jsonl", "csv"] {
        bench.run(&format!("export test.c --to out.{kind}"))?;
        bench.run(&format!("import out.{kind} --to test.{kind}"))?;
        let all = doc! { "find": "c", "sort": { "n": 1 } };
        let copies = bench.client.query(DATABASE, doc! { "find": kind, "sort": { "n": 1 } })?;
        let [expected, copies] = [bench.client.query(DATABASE, all)?, copies]
            .map(|rows| Vec::from_iter(rows.into_iter().map(sort_fields)));
        ensure_same(&expected, &copies).context(kind)?;
    }
    let text = bench.read("out.csv")?;
    assert!(text.contains("'=1+1") && !text.contains(",=") && !text.contains(",@"), "{text}");
    Ok(())
}

#[test]
fn times_and_a_filter_choose_the_rows() -> Result<()> {
    let bench = filled()?;
    let choice = r#"--from 2023-11-14T22:14:00Z --until 2023-11-14T22:16:00Z --filter {"meta.site":"001"}"#;
    bench.run(&format!("export test.c --to out.jsonl {choice}"))?;
    let rows =
        bench.read("out.jsonl")?.lines().map(balde_testkit::json::parse).collect::<Result<Vec<_>>>()?;
    assert_eq!(Vec::from_iter(rows.iter().flat_map(|row| row.get_i32("n"))), [4, 7]);
    assert!(bench.failure("export test.other --to out.csv").contains("test.other"));
    Ok(())
}
