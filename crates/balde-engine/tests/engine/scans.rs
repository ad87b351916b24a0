//! Postings, pruning, statistics and ordered scans must not change any answer. Each pipeline runs
//! on the time series, and on the same documents in a plain list, to which none of them applies.

use std::sync::atomic::Ordering::Relaxed;

use balde_engine::Config;
use balde_query::Batches;
use balde_value::testing::Generator;
use balde_value::{Document, Value, Vector, doc};

use crate::harness::Harness;

const ROWS: i64 = 90_000;
const STEP_MS: i64 = 1000;

/// Rows with distinct times, some late, in two segments and the head. `v` rises with time.
fn load(series: i64, generator: &mut Generator) -> (Harness, Batches) {
    let harness = Harness::new(Config::for_memory(128 << 20));
    let mut order: Vec<i64> = (0..ROWS).collect();
    (0..300)
        .for_each(|_| order.swap(generator.rng.usize(..ROWS as usize), generator.rng.usize(..ROWS as usize)));
    let row = |&row: &i64| {
        let id = if series > 1000 { row / (ROWS / series) } else { row % series };
        let labels = Value::from_iter([id % 3, 10 + id % 5]);
        let meta = (id != 1)
            .then(|| doc! {"id": id, "labels": labels, "site": (id % 7 > 0).then(|| format!("s{}", id % 4))});
        let gappy = generator.pick(&[Value::Missing, Value::Null, 1.into(), 2.5.into(), 7.into()]);
        doc! {"t": Value::Date(row * STEP_MS), "m": meta, "v": row / 100, "x": (row % 97) as f64 / 4.0, "in": doc! {"g": gappy}}
    };
    let documents: Vec<Document> = order.iter().map(row).collect();
    for (index, batch) in documents.chunks(20_000).enumerate() {
        harness.insert(batch);
        if index == 1 || index == 3 {
            harness.database().flush(&harness.name).unwrap();
        }
    }
    let batches =
        documents.chunks(8000).map(|batch| Vector::Values(batch.iter().cloned().map(Value::from).collect()));
    let shredded = batches.map(|batch| generator.shredded(&batch.to_values()));
    (harness, Batches(shredded.collect()))
}

fn filter(generator: &mut Generator, series: i64, depth: usize) -> Document {
    let time = Value::Date(generator.rng.i64(-1000..ROWS + 1000) * STEP_MS);
    let (id, v) = (generator.rng.i64(0..=series), generator.rng.i64(0..ROWS / 100));
    match generator.rng.u8(..if depth > 0 { 20 } else { 13 }) {
        0 => doc! {"t": doc! {"$gte": time}},
        1 => doc! {"t": doc! {"$lt": time}},
        2 => doc! {"$expr": doc! {"$gte": vec![time, "$t".into()]}},
        3 => doc! {"t": doc! {"$in": vec![time, Value::Date(0)]}},
        4 => doc! {"m.id": id as f64},
        5 => doc! {"m.id": doc! {"$in": vec![id.into(), 0.into(), Value::Null]}},
        6 => doc! {"m.site": generator.pick(&["s1".into(), Value::Null])},
        7 => doc! {"m.labels": generator.pick(&[2, 11])},
        8 => doc! {"v": doc! {"$gt": v}},
        9 => doc! {"v": doc! {"$lte": v as f64 + 0.5}},
        10 => doc! {"in.g": generator.pick(&[Value::Null, 7.into(), doc! {"$exists": true}.into()])},
        11 => doc! {"absent": doc! {"$exists": generator.rng.bool()}},
        12 => doc! {},
        _ => {
            let name = generator.pick(&["$and", "$and", "$and", "$or", "$nor"]);
            let both = Value::from_iter([(); 2].map(|()| filter(generator, series, depth - 1)));
            Document::from_iter([(name.into(), both)])
        }
    }
}

/// Stages whose output has one right order.
fn stages(generator: &mut Generator) -> Vec<Document> {
    let (direction, limit) = (generator.pick(&[1, -1]), generator.pick(&[1, 3, 700]));
    let bin = doc! {"$dateTrunc": doc! {"date": "$t", "unit": generator.pick(&["minute", "hour", "year"])}};
    let totals = |key: Value| {
        let mut group = doc! {"_id": key, "n": doc! {"$sum": 1}, "mean": doc! {"$avg": "$x"}, "sum": doc! {"$sum": "$in.g"}};
        group.extend(doc! {"least": doc! {"$min": "$in.g"}, "latest": doc! {"$max": "$t"}, "none": doc! {"$max": "$absent"}});
        doc! {"$group": group}
    };
    let (by_id, limit) = (doc! {"$sort": doc! {"_id": direction}}, doc! {"$limit": limit});
    let end = Document::from_iter([(generator.pick(&["$first", "$last"]).into(), "$$ROOT".into())]);
    match generator.rng.u8(..8) {
        0 => vec![doc! {"$sort": doc! {"t": direction}}, doc! {"$skip": generator.pick(&[0, 20_000])}, limit],
        1 => vec![doc! {"$sort": doc! {"m.site": 1, "t": direction}}, limit],
        2 => vec![
            doc! {"$sort": doc! {"m.id": -1, "t": direction}},
            doc! {"$group": doc! {"_id": "$m.site", "end": end}},
            by_id,
        ],
        3 => vec![
            doc! {"$sort": doc! {"t": direction}},
            doc! {"$group": doc! {"_id": "$m.id", "end": end}},
            by_id,
            limit,
        ],
        4 => vec![totals(bin.into()), by_id, limit],
        5 => vec![
            doc! {"$addFields": doc! {"bin": bin}},
            totals(doc! {"at": "$bin", "site": "$m.site"}.into()),
            by_id,
            limit,
        ],
        6 => vec![
            totals(generator.pick(&[Value::Null, "$m.id".into(), "$m".into()])),
            doc! {"$sort": doc! {"latest": 1}},
            limit,
        ],
        _ => vec![
            doc! {"$sort": doc! {"x": direction, "t": 1}},
            limit,
            doc! {"$project": doc! {"m.id": 1, "t": 1}},
        ],
    }
}

fn check_random_pipelines(series: i64) {
    let mut generator = Generator::new(series as u64);
    let (mut harness, list) = load(series, &mut generator);
    for round in 0..160 {
        if round == 110 {
            harness.database().compact(&harness.name).unwrap();
            harness.restart(true);
        }
        let pipeline =
            [vec![doc! {"$match": filter(&mut generator, series, 2)}], stages(&mut generator)].concat();
        let pipeline: Vec<Value> = pipeline.into_iter().map(Value::from).collect();
        let (found, expected) =
            (harness.run(&pipeline).unwrap().0, harness.run_on(&list, &pipeline).unwrap().0);
        assert_eq!(found.len(), expected.len(), "{pipeline:?}");
        found.iter().zip(&expected).for_each(|(found, expected)| {
            assert!(found.is_identical(expected), "{pipeline:?}: {found}, not {expected}")
        });
    }
}

#[test]
fn a_few_long_series() {
    check_random_pipelines(3);
}

#[test]
fn hundreds_of_series() {
    check_random_pipelines(300);
}

#[test]
fn series_of_three_rows() {
    check_random_pipelines(ROWS / 3);
}

#[test]
fn scans_read_little_more_than_they_need() {
    let (harness, _) = load(300, &mut Generator::new(0));
    harness.database().compact(&harness.name).unwrap();
    let rows_read = |stages: Vec<Document>| {
        let (results, context) =
            harness.run(&stages.into_iter().map(Value::from).collect::<Vec<_>>()).unwrap();
        assert!(!results.is_empty());
        context.counts.rows_decoded.load(Relaxed)
    };
    let newest = || doc! {"$sort": doc! {"t": -1}};
    let minute = doc! {"$dateTrunc": doc! {"date": "$t", "unit": "minute"}};
    assert_eq!(rows_read(vec![doc! {"$match": doc! {"m.id": 5}}]), 300);
    assert_eq!(rows_read(vec![doc! {"$match": doc! {"t": doc! {"$lt": Value::Date(50 * STEP_MS)}}}]), 50);
    assert_eq!(rows_read(vec![doc! {"$group": doc! {"_id": Value::Null, "mean": doc! {"$avg": "$x"}}}]), 0);
    assert_eq!(rows_read(vec![doc! {"$count": "n"}]), 0);
    assert_eq!(
        rows_read(vec![newest(), doc! {"$group": doc! {"_id": "$m.id", "x": doc! {"$first": "$x"}}}]),
        300
    );
    assert!(rows_read(vec![newest(), doc! {"$limit": 1}]) < 1000);
    assert!(
        rows_read(vec![
            doc! {"$group": doc! {"_id": minute}},
            doc! {"$sort": doc! {"_id": -1}},
            doc! {"$limit": 5}
        ]) < 10_000
    );

    let (none, context) = harness.run(&[doc! {"$match": doc! {"v": doc! {"$gt": 1e9}}}.into()]).unwrap();
    assert_eq!((none.len(), context.counts.rows_decoded.load(Relaxed)), (0, 0));
}
