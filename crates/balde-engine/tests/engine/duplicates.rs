//! A unique index and `onDuplicate` on a time series, against a map from series and time.

use std::collections::BTreeMap;

use balde_engine::{Action, Config, Modify, Statement, Write};
use balde_value::testing::Generator;
use balde_value::{Document, Value, doc};

use crate::harness::Harness;

const DUPLICATE_KEY: i32 = 11000;

fn reading(sensor: i32, ms: i64, id: i32) -> Document {
    // The order of keys does not make another series.
    let meta = if id % 2 == 0 {
        doc! {"sensor": sensor, "site": "a"}
    } else {
        doc! {"site": "a", "sensor": sensor}
    };
    doc! {"_id": id, "t": Value::Date(ms), "m": meta}
}

fn unique_index() -> Document {
    doc! {"key": doc! {"m.sensor": 1, "t": -1}, "name": "once", "unique": true}
}

#[test]
fn one_measurement_is_kept_for_each_series_and_time() {
    for (seed, policy) in [None, Some("keepFirst"), Some("keepLast")].into_iter().cycle().take(9).enumerate()
    {
        let options = doc! {"timeseries": doc! {"timeField": "t", "metaField": "m", "onDuplicate": policy}};
        let mut harness = Harness::with_options(Config::for_memory(128 << 20), &options);
        assert_eq!(harness.create_index(&unique_index()).is_ok(), policy.is_none());
        let (mut generator, mut model, mut id) = (Generator::new(seed as u64), BTreeMap::new(), 0);
        let sensors = generator.pick(&[3, 40]);
        for step in 0..80 {
            let (sensor, ms) = (generator.rng.i32(0..sensors), generator.rng.i64(0..=step));
            match generator.rng.u8(..12) {
                0 => harness.database().flush(&harness.name).unwrap(),
                1 => harness.restart(generator.rng.bool()),
                2..5 => {
                    let change = Action::update(
                        doc! {"$set": doc! {"t": Value::Date(ms + 3)}}.into(),
                        Vec::new(),
                        Document::new(),
                        false,
                    );
                    let moved = Modify::new(doc! {"m.sensor": sensor, "t": Value::Date(ms)}, change.unwrap());
                    let collides = [ms, ms + 3].iter().all(|&ms| model.contains_key(&(sensor, ms)));
                    let code =
                        harness.write(Statement::Modify(moved)).first_error().err().map(|error| error.code.0);
                    assert_eq!(code, collides.then_some(DUPLICATE_KEY));
                    if !collides && let Some(id) = model.remove(&(sensor, ms)) {
                        model.insert((sensor, ms + 3), id);
                    }
                }
                _ => {
                    let (ordered, lag) = (generator.one_in(4), generator.pick(&[0, 2, step]));
                    let (mut documents, mut refused) = (Vec::new(), Vec::new());
                    for place in 0..generator.pick(&[1, 30]) {
                        let key = (generator.rng.i32(0..sensors), step - generator.rng.i64(0..=lag));
                        id += 1;
                        documents.push(reading(key.0, key.1, id).to_bytes());
                        match (model.contains_key(&key), policy) {
                            _ if ordered && !refused.is_empty() => {}
                            (true, None) => refused.push((place, DUPLICATE_KEY)),
                            (true, Some("keepFirst")) => {}
                            _ => _ = model.insert(key, id),
                        }
                    }
                    let documents: Vec<&[u8]> = documents.iter().map(Vec::as_slice).collect();
                    let write =
                        Write { ordered, durable: false, ..Write::new(harness.database().context().into()) };
                    let report = harness
                        .database()
                        .write(&write, &[(harness.name.clone(), Statement::Insert(&documents))])
                        .unwrap();
                    assert_eq!(
                        report.errors().map(|(place, error)| (place, error.code.0)).collect::<Vec<_>>(),
                        refused
                    );
                }
            }
            let found = harness.run(&[doc! {"$sort": doc! {"m.sensor": 1, "t": 1}}.into()]).unwrap().0;
            let found: Vec<_> = found.iter().map(|row| row.field("_id").clone()).collect();
            assert_eq!(
                found,
                model.values().map(|&id| Value::from(id)).collect::<Vec<_>>(),
                "seed {seed}, step {step}"
            );
        }
    }
}

#[test]
fn a_unique_index_is_built_only_over_unique_rows() {
    let harness = Harness::new(Config::for_memory(128 << 20));
    harness.insert(&[reading(1, 5, 1), reading(2, 5, 2), reading(1, 6, 3), reading(1, 5, 4)]);
    assert_eq!(harness.create_index(&unique_index()).unwrap_err().code.0, DUPLICATE_KEY);
    harness.insert(&[reading(1, 5, 5)]);
    harness.write(Statement::Modify(Modify {
        many: true,
        ..Modify::new(doc! {"_id": doc! {"$gt": 3}}, Action::Delete)
    }));
    harness.create_index(&unique_index()).unwrap();
    let again = reading(2, 5, 6).to_bytes();
    assert_eq!(harness.write(Statement::Insert(&[&again])).first_error().unwrap_err().code.0, DUPLICATE_KEY);
}

#[test]
fn writers_that_race_leave_no_duplicate() {
    let options = doc! {"timeseries": doc! {"timeField": "t", "metaField": "m", "onDuplicate": "keepLast"}};
    let harness = Harness::with_options(Config::for_memory(128 << 20), &options);
    let send = || {
        (0..50)
            .for_each(|ms| harness.insert(&(0..20).map(|sensor| reading(sensor, ms, 0)).collect::<Vec<_>>()))
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(send)));
    assert_eq!(harness.run(&[]).unwrap().0.len(), 1000);
}
