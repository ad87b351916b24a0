//! The same random writes on a time series and on an ordinary collection leave the same contents.

use balde_engine::{Action, Config, Image, Modify, Statement};
use balde_value::testing::Generator;
use balde_value::{Document, Value, doc};

use crate::harness::{Harness, as_sorted_bytes};

fn filter(generator: &mut Generator, rows: i32) -> Document {
    let (rng, from) = (&mut generator.rng, Value::Date(0));
    let (time, sensor) = (Value::Date(rng.i64(0..5000)), rng.i32(0..12));
    match rng.u8(..6) {
        0 => doc! {"_id": rng.i32(0..=rows)},
        1 => doc! {"m.sensor": sensor},
        2 => doc! {"t": doc! {"$gte": from, "$lt": Value::Date(rng.i64(0..1000))}},
        3 => doc! {"m.sensor": sensor, "t": doc! {"$gt": time}},
        4 => doc! {"v": rng.i32(0..20)},
        _ => doc! {"$or": vec![Value::from(doc! {"m.sensor": sensor}), doc! {"v": doc! {"$lt": 2}}.into()]},
    }
}

fn statement(generator: &mut Generator, rows: &mut i32) -> impl Fn() -> Statement<'static> + use<> {
    let (mut filter, many) = (filter(generator, *rows), generator.one_in(3));
    let (time, upsert) = (Value::Date(generator.rng.i64(0..5000)), generator.one_in(8));
    let mut change = generator.pick(&[
        Value::Missing,
        doc! {"$inc": doc! {"v": 1}}.into(),
        doc! {"$max": doc! {"v": 10}}.into(),
        doc! {"$set": doc! {"t": time.clone(), "note": "moved"}}.into(),
        doc! {"$inc": doc! {"m.sensor": 1}}.into(),
        doc! {"$unset": doc! {"v": 1}}.into(),
    ]);
    if upsert {
        *rows += 1;
        (filter, change) = (doc! {"_id": *rows}, doc! {"$set": doc! {"t": time, "v": 3}}.into());
    }
    let (sort, image) =
        (doc! {"t": generator.pick(&[1, -1]), "_id": 1}, generator.pick(&[Image::Before, Image::After]));
    move || {
        let action =
            Action::update(change.clone(), Vec::new(), Document::new(), upsert).unwrap_or(Action::Delete);
        let one = Modify {
            sort: sort.clone(),
            returns: Some((image, Document::new())),
            ..Modify::new(filter.clone(), action)
        };
        Statement::Modify(if many {
            Modify { many, sort: Document::new(), returns: None, ..one }
        } else {
            one
        })
    }
}

fn pipelines() -> Vec<Vec<Value>> {
    let by_sensor = |output: Document| doc! {"$group": doc! {"_id": "$m.sensor", "found": output}};
    let all = [
        vec![],
        vec![doc! {"$count": "n"}],
        vec![
            doc! {"$group": doc! {"_id": Value::Null, "sum": doc! {"$sum": "$v"}, "first": doc! {"$min": "$t"}}},
        ],
        vec![doc! {"$sort": doc! {"m.sensor": 1, "t": -1}}, by_sensor(doc! {"$first": "$t"})],
        vec![doc! {"$match": doc! {"v": doc! {"$gt": 8}}}, by_sensor(doc! {"$max": "$t"})],
        vec![doc! {"$sort": doc! {"t": 1}}, doc! {"$limit": 30}, doc! {"$project": doc! {"_id": 0, "t": 1}}],
    ];
    all.into_iter().map(|stages| stages.into_iter().map(Value::from).collect()).collect()
}

#[test]
fn a_time_series_follows_an_ordinary_collection() {
    for seed in 0..6 {
        let (mut generator, mut config, mut rows) = (Generator::new(seed), Config::for_memory(128 << 20), 0);
        let model = Harness::with_options(config.clone(), &doc! {});
        if seed % 2 == 0 {
            (config.limits.head_bytes, config.limits.kv_bytes, config.limits.log_file_bytes) =
                (128 << 10, 16 << 10, 8 << 10);
        }
        let mut series = Harness::new(config);
        for step in 0..if seed == 1 { 25 } else { 80 } {
            match generator.rng.u8(..16) {
                0 if step > 1 => series.database().flush(&series.name).unwrap(),
                1 if step > 1 => _ = series.database().compact(&series.name).unwrap(),
                2 if step > 1 => series.restart(generator.rng.bool()),
                choice if choice < 7 || step == 0 => {
                    // One seed has segments of several blocks.
                    let count = if (seed, step) == (1, 0) { 18_000 } else { generator.pick(&[1, 20, 200]) };
                    let rng = &mut generator.rng;
                    let reading = |id| doc! {"_id": id, "t": Value::Date(rng.i64(0..5000)), "m": doc! {"sensor": rng.i32(0..12)}, "v": rng.i32(0..20)};
                    let documents: Vec<_> = (rows + 1..=rows + count).map(reading).collect();
                    rows += count;
                    [&series, &model].iter().for_each(|harness| harness.insert(&documents));
                }
                _ => {
                    let statement = statement(&mut generator, &mut rows);
                    let [found, expected] = [&series, &model].map(|harness| {
                        format!(
                            "{:?}",
                            balde_engine::Report { cluster_time: 0, ..harness.write(statement()) }
                        )
                    });
                    assert_eq!(found, expected, "seed {seed}, step {step}");
                }
            }
            for pipeline in pipelines().iter().filter(|_| step % 4 == 0) {
                let answer = |harness: &Harness| {
                    as_sorted_bytes(harness.run(pipeline).unwrap().0.iter().filter_map(Value::as_document))
                };
                assert!(answer(&series) == answer(&model), "seed {seed}, step {step}: {pipeline:?}");
            }
        }
    }
}

#[test]
fn the_space_of_deleted_rows_comes_back() {
    let harness = Harness::new(Config::for_memory(128 << 20));
    let mut generator = Generator::new(1);
    let reading = |n: i32| doc! {"t": Value::Date(n.into()), "m": n % 10, "noise": generator.rng.f64()};
    harness.insert(&(0..10_000).map(reading).collect::<Vec<_>>());
    let compacted = || {
        harness.database().compact(&harness.name).unwrap();
        harness.database().statistics(&harness.database().existing(&harness.name).unwrap()).unwrap()
    };
    let delete = |filter| {
        harness.write(Statement::Modify(Modify { many: true, ..Modify::new(filter, Action::Delete) }))
    };
    let (whole, earlier) = (compacted(), harness.source(&Default::default()));
    delete(doc! {"m": doc! {"$gt": 0}});
    let tenth = compacted();
    assert!(tenth.documents == 1000 && tenth.stored_bytes < whole.stored_bytes / 5);
    delete(doc! {});
    assert_eq!(compacted().stored_bytes, 0);
    assert_eq!(harness.run_on(&*earlier, &[]).unwrap().0.len(), 10_000);
}
