//! Rollups against their pipeline on the source, and against a list of the rows that count.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use balde_engine::{Action, Config, Hint, Modify, Namespace, Snapshots, Statement};
use balde_query::{Parser, Result};
use balde_value::{Document, Value, doc};
use fastrand::Rng;

use crate::clock::SetClock;
use crate::harness::Harness;

const HOUR_MS: i64 = 3_600_000;

fn name(collection: &str) -> Namespace {
    Namespace::new("test", collection).unwrap()
}

fn by(unit: &str) -> Document {
    doc! {"$dateTrunc": doc! {"date": "$t", "unit": unit, "timezone": "Europe/Lisbon"}}
}

fn create(harness: &Harness, collection: &str, pipeline: &[Document], mut options: Document) -> Result<()> {
    options.extend(
        doc! {"viewOn": "rows", "pipeline": Value::from_iter(pipeline.to_vec()), "materialized": true},
    );
    harness.database().create(&name(collection), &options)
}

fn read(harness: &Harness, collection: &str, pipeline: &[Document]) -> Vec<Value> {
    let resolved = Snapshots::new(harness.database(), "test").open(collection, &Hint::default()).unwrap();
    let source = Parser::new(Arc::new(harness.database().context())).read_from(resolved).unwrap();
    let mut rows =
        harness.run_on(&*source, &Vec::from_iter(pipeline.iter().cloned().map(Value::from))).unwrap().0;
    rows.sort();
    rows
}

fn change(harness: &Harness, filter: Document, update: Option<Document>) {
    let action = update.map_or(Action::Delete, |update| {
        Action::update(update.into(), Vec::new(), Document::new(), false).unwrap()
    });
    harness
        .write(Statement::Modify(Modify { many: true, ..Modify::new(filter, action) }))
        .first_error()
        .unwrap();
}

fn between(first_ms: i64, end_ms: i64) -> Document {
    doc! {"$gte": Value::Date(first_ms), "$lt": Value::Date(end_ms)}
}

fn sums() -> [Document; 1] {
    [doc! {"$group": doc! {"_id": doc! {"hour": by("hour"), "m": "$m"}, "sum": doc! {"$sum": "$v"}}}]
}

fn pipelines() -> [Vec<Document>; 3] {
    let of = |operator: &str| Document::from_iter([(operator.into(), "$v".into())]);
    let latest = doc! {"$bottomN": doc! {"n": 2, "sortBy": doc! {"t": 1, "_id": 1}, "output": "$v"}};
    let all = doc! {
        "_id": doc! {"m": "$m", "hour": by("hour")},
        "n": doc! {"$count": doc! {}}, "sum": of("$sum"), "mean": of("$avg"), "low": of("$min"), "high": of("$max"), "latest": latest,
        "middle": doc! {"$median": doc! {"input": "$v", "method": "discrete"}},
    };
    let spread = doc! {"$round": Value::from_iter(["$spread".into(), Value::from(6)])};
    [
        vec![doc! {"$group": all}],
        vec![
            doc! {"$match": doc! {"m": doc! {"$ne": 1}}},
            doc! {"$set": doc! {"day": by("day")}},
            doc! {"$group": doc! {"_id": "$day", "kinds": of("$addToSet"), "spread": of("$stdDevPop")}},
            doc! {"$set": doc! {"kinds": doc! {"$size": "$kinds"}, "spread": spread}},
        ],
        vec![doc! {"$unwind": "$v"}, doc! {"$group": doc! {"_id": doc! {"hour": by("hour"), "v": "$v"}}}],
    ]
}

#[test]
fn a_rollup_is_its_pipeline_through_late_rows_changes_and_crashes() {
    // Two days around the night in which Lisbon's clocks go back.
    const START_MS: i64 = 1_761_350_400_000;
    for seed in 0..6 {
        let (rng, mut harness, mut id) =
            (&mut Rng::with_seed(seed), Harness::new(Config::for_memory(128 << 20)), 0);
        for (number, pipeline) in pipelines().iter().enumerate() {
            create(&harness, &format!("r{number}"), pipeline, doc! {}).unwrap();
        }
        for step in 0..60 {
            let first_ms = START_MS + rng.i64(0..48 * HOUR_MS);
            let some = doc! {"t": between(first_ms, first_ms + rng.i64(0..5 * HOUR_MS)), "m": rng.i32(0..3)};
            match rng.u8(..10) {
                0 => change(&harness, some, None),
                1 => change(&harness, some, Some(doc! {"$set": doc! {"v": 0.5}})),
                2 => change(
                    &harness,
                    some,
                    Some(doc! {"$set": doc! {"t": Value::Date(START_MS + rng.i64(0..48 * HOUR_MS))}}),
                ),
                3 => harness.restart(rng.bool()),
                4..=6 => _ = harness.database().refresh_rollups().unwrap(),
                _ => {
                    let row = |_| {
                        id += 1;
                        let values = [
                            rng.i32(0..9).into(),
                            (rng.i32(0..99) as f64 / 4.0).into(),
                            Value::Missing,
                            Value::Null,
                            "text".into(),
                        ];
                        let meta = Some(rng.i32(0..4)).filter(|&meta| meta < 3);
                        doc! {"_id": id, "t": Value::Date(first_ms + rng.i64(0..6 * HOUR_MS)), "m": meta, "v": values[rng.usize(..5)].clone()}
                    };
                    harness.insert(&Vec::from_iter((0..40).map(row)));
                }
            }
            let queries = [
                vec![],
                vec![
                    doc! {"$match": doc! {"_id.hour": between(first_ms, first_ms + 9 * HOUR_MS), "_id.m": doc! {"$ne": 0}}},
                ],
                vec![doc! {"$match": doc! {"n": doc! {"$gt": 1}}}, doc! {"$project": doc! {"mean": 1}}],
            ];
            for (number, pipeline) in pipelines().iter().enumerate() {
                for query in &queries {
                    let expected = read(&harness, "rows", &[&pipeline[..], query].concat());
                    assert_eq!(
                        read(&harness, &format!("r{number}"), query),
                        expected,
                        "seed {seed}, step {step}, {query:?}"
                    );
                }
            }
        }
        (0..2).for_each(|_| _ = harness.database().refresh_rollups().unwrap());
        let statistics =
            harness.database().rollup_statistics(&harness.database().existing(&name("r0")).unwrap());
        assert_eq!(*statistics.unwrap().unwrap().get("pendingTimes"), Vec::new().into());
    }
}

#[test]
fn a_rollup_outlives_its_rows_until_its_own_expiry() {
    const KEPT_MS: [i64; 2] = [5 * HOUR_MS, 20 * HOUR_MS];
    for seed in 0..8 {
        let (rng, clock, mut now_ms) =
            (&mut Rng::with_seed(seed), Arc::new(SetClock(0.into())), 100 * HOUR_MS);
        let options = doc! {"timeseries": doc! {"timeField": "t", "metaField": "m"}, "expireAfterSeconds": KEPT_MS[0] / 1000};
        let mut harness =
            Harness::with_options(Config { clock: clock.clone(), ..Config::for_memory(128 << 20) }, &options);
        create(&harness, "hourly", &sums(), doc! {"expireAfterSeconds": KEPT_MS[1] / 1000}).unwrap();
        let mut counted: Vec<(i64, i32, i32)> = Vec::new();
        for step in 0..120 {
            now_ms += rng.i64(0..HOUR_MS / 2);
            clock.0.store(now_ms, Relaxed);
            let (meta, hour_of) = (rng.i32(0..2), |ms: i64| ms - ms % HOUR_MS);
            let is_changed =
                |&(ms, own, _): &(i64, i32, i32)| own == meta && hour_of(ms) > now_ms - KEPT_MS[0];
            match rng.u8(..12) {
                0 => {
                    change(&harness, doc! {"m": meta}, None);
                    counted.retain(|row| !is_changed(row));
                }
                1 => {
                    change(&harness, doc! {"m": meta}, Some(doc! {"$inc": doc! {"v": 1}}));
                    counted.iter_mut().filter(|row| is_changed(row)).for_each(|row| row.2 += 1);
                }
                2 => harness.restart(rng.bool()),
                3 => harness.database().expire().unwrap(),
                4..=6 => _ = harness.database().refresh_rollups().unwrap(),
                _ => {
                    let rows = Vec::from_iter(
                        (0..5).map(|_| (now_ms - rng.i64(0..9 * HOUR_MS), rng.i32(0..2), rng.i32(1..9))),
                    );
                    harness.insert(&Vec::from_iter(
                        rows.iter().map(|&(ms, m, v)| doc! {"t": Value::Date(ms), "m": m, "v": v}),
                    ));
                    counted.extend(rows);
                }
            }
            let mut expected = BTreeMap::<_, i32>::new();
            for &(ms, meta, value) in counted.iter().filter(|row| hour_of(row.0) > now_ms - KEPT_MS[1]) {
                *expected.entry((hour_of(ms), meta)).or_default() += value;
            }
            let group = |((hour, meta), sum)| {
                Value::from(doc! {"_id": doc! {"hour": Value::Date(hour), "m": meta}, "sum": sum})
            };
            assert_eq!(
                read(&harness, "hourly", &[]),
                Vec::from_iter(expected.into_iter().map(group)),
                "seed {seed}, step {step}"
            );
        }
        let sealed = [doc! {"$match": doc! {"_id.hour": between(0, now_ms - KEPT_MS[0])}}];
        let before = read(&harness, "hourly", &sealed);
        harness.database().drop_collection(&harness.name).unwrap();
        harness.insert(&[doc! {"t": Value::Date(now_ms)}]);
        harness.restart(false);
        assert!(!before.is_empty() && read(&harness, "hourly", &sealed) == before);
    }
}

#[test]
fn no_row_is_missed_while_a_rollup_is_being_stored() {
    let (harness, is_done) = (Harness::new(Config::for_memory(128 << 20)), AtomicBool::new(false));
    create(&harness, "hourly", &sums(), doc! {}).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                harness.database().refresh_rollups().unwrap();
            }
        });
        let (mut rng, total) =
            (Rng::with_seed(1), [doc! {"$group": doc! {"_id": 0, "sum": doc! {"$sum": "$sum"}}}]);
        let counts = Vec::from_iter((0..400).map(|_| {
            harness.insert(&[doc! {"t": Value::Date(rng.i64(0..6 * HOUR_MS)), "m": 0, "v": 1}]);
            read(&harness, "hourly", &total)[0].field("sum").clone()
        }));
        is_done.store(true, Relaxed);
        assert_eq!(counts, Vec::from_iter((1..=400).map(Value::from)));
    });
}

#[test]
fn other_pipelines_are_refused_with_the_reason() {
    let harness = Harness::new(Config::for_memory(128 << 20));
    let group = |key: Value, output: Document| doc! {"$group": doc! {"_id": key, "x": output}};
    let [plain] = sums();
    for (pipeline, reason) in [
        (vec![doc! {"$match": doc! {}}], "needs a $group"),
        (vec![doc! {"$limit": 5}, plain.clone()], "$limit"),
        (vec![doc! {"$set": doc! {"t": "$other"}}, plain], "$dateTrunc"),
        (vec![group("$m".into(), doc! {"$sum": 1})], "$dateTrunc"),
        (vec![group(by("day").into(), doc! {"$last": "$v"})], "order"),
        (vec![group(by("day").into(), doc! {"$max": "$$NOW"})], "$$NOW"),
    ] {
        let message = create(&harness, "refused", &pipeline, doc! {}).unwrap_err().message;
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_row_that_fails_or_a_huge_group_keeps_no_other_period_from_being_stored() {
    let harness = Harness::new(Config::for_memory(256 << 20));
    let ratio = doc! {"$sum": doc! {"$divide": Value::from_iter([1.into(), Value::from("$v")])}};
    let group =
        doc! {"$group": doc! {"_id": by("hour"), "ratio": ratio, "texts": doc! {"$addToSet": "$text"}}};
    create(&harness, "hourly", &[group, doc! {"$set": doc! {"texts": doc! {"$size": "$texts"}}}], doc! {})
        .unwrap();
    harness
        .insert(&Vec::from_iter((0..50).map(|hour| doc! {"t": Value::Date(hour * HOUR_MS), "v": hour - 20})));
    harness.insert(&Vec::from_iter(
        (0..18).map(|n| doc! {"t": Value::Date(0), "v": 1, "text": format!("{n}{}", "x".repeat(1 << 20))}),
    ));
    assert!(harness.database().refresh_rollups().unwrap_err().message.contains("test.hourly"));
    let stored =
        harness.database().statistics(&harness.database().existing(&name("hourly")).unwrap()).unwrap();
    // The last period is still being written.
    assert_eq!(stored.documents, 48);
    harness.database().close().unwrap();
    assert_eq!(
        *read(&harness, "hourly", &[doc! {"$match": doc! {"_id": Value::Date(0)}}])[0].field("texts"),
        18.into()
    );
}
