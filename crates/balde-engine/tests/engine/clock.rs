//! TTL indexes and validators, on a clock that the test sets.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use balde_engine::Config;
use balde_query::Code;
use balde_store::Clock;
use balde_value::{Value, doc};

use crate::harness::Harness;

pub struct SetClock(pub AtomicI64);

impl Clock for SetClock {
    fn now_ms(&self) -> i64 {
        self.0.load(Relaxed)
    }
}

#[test]
fn documents_expire_by_their_earliest_date() {
    let clock = Arc::new(SetClock(0.into()));
    let mut harness =
        Harness::with_options(Config { clock: clock.clone(), ..Config::for_memory(128 << 20) }, &doc! {});
    let at = |second: i64| Value::Date(second * 1000);
    let partial = doc! {"isDone": true};
    for index in [
        doc! {"key": doc! {"at": 1}, "name": "at", "expireAfterSeconds": 100},
        doc! {"key": doc! {"job.end": -1}, "name": "end", "expireAfterSeconds": 0, "partialFilterExpression": partial, "hidden": true},
    ] {
        harness.create_index(&index).unwrap();
    }
    harness.insert(&[
        doc! {"_id": 1, "at": at(10)},
        doc! {"_id": 2, "at": vec![at(5000), 7.into(), at(20)]},
        doc! {"_id": 3, "job": doc! {"end": at(130)}, "isDone": true},
        doc! {"_id": 4, "at": at(200)},
        // These never expire.
        doc! {"_id": 5, "job": doc! {"end": at(0)}},
        doc! {"_id": 6, "at": 0},
        doc! {"_id": 7, "at": Value::Null},
        doc! {"_id": 8, "at": Value::Timestamp(1)},
    ]);
    let check = |harness: &Harness, second: i64, first_left: i32| {
        clock.0.store(second * 1000, Relaxed);
        harness.database().expire().unwrap();
        let left: Vec<Value> =
            harness.run(&[]).unwrap().0.iter().map(|each| each.field("_id").clone()).collect();
        assert_eq!(left, Vec::from_iter((first_left..=8).map(Value::from)), "at second {second}");
    };
    check(&harness, 109, 1);
    check(&harness, 111, 2);
    harness.restart(false);
    check(&harness, 121, 3);
    check(&harness, 131, 4);
    let longer = doc! {"index": doc! {"name": "at", "expireAfterSeconds": 1000}};
    harness.database().modify(&harness.name, &longer).unwrap();
    check(&harness, 1199, 4);
    check(&harness, 1_000_000, 5);
}

#[test]
fn a_validator_sees_the_time_of_each_write() {
    let clock = Arc::new(SetClock(0.into()));
    let validator = doc! {"$expr": doc! {"$lte": Value::from_iter(["$at", "$$NOW"])}};
    let config = Config { clock: clock.clone(), ..Config::for_memory(128 << 20) };
    let harness = Harness::with_options(config, &doc! {"validator": validator});
    let insert = || harness.database().insert(&harness.name, &[&doc! {"at": Value::Date(50)}.to_bytes()]);
    assert_eq!(insert().unwrap_err().code, Code::VALIDATION_FAILURE);
    clock.0.store(50, Relaxed);
    insert().unwrap();
}

#[test]
fn measurements_vanish_as_they_expire_and_never_come_back() {
    let clock = Arc::new(SetClock(0.into()));
    let options = doc! {"timeseries": doc! {"timeField": "t", "metaField": "m"}, "expireAfterSeconds": 100};
    let mut harness =
        Harness::with_options(Config { clock: clock.clone(), ..Config::for_memory(128 << 20) }, &options);
    let brief = doc! {"key": doc! {"t": 1}, "name": "brief", "expireAfterSeconds": 50, "partialFilterExpression": doc! {"m": "brief"}};
    harness.create_index(&brief).unwrap();
    let reading = |second: i64, kind: &str| doc! {"t": Value::Date(second * 1000), "m": kind};
    harness.insert(
        &(0..100).flat_map(|second| [reading(second, "brief"), reading(second, "plain")]).collect::<Vec<_>>(),
    );
    let left_at = |harness: &Harness, second: i64| {
        clock.0.store(second * 1000, Relaxed);
        ["brief", "plain"]
            .map(|kind| harness.run(&[doc! {"$match": doc! {"m": kind}}.into()]).unwrap().0.len())
    };
    assert_eq!(left_at(&harness, 49), [100, 100]);
    assert_eq!(left_at(&harness, 59), [90, 100]);
    assert_eq!(left_at(&harness, 109), [40, 90]);
    assert_eq!(left_at(&harness, 10), [40, 90], "the clock went back");

    harness.database().expire().unwrap();
    let stored = harness.database().statistics(&harness.database().existing(&harness.name).unwrap()).unwrap();
    assert_eq!(stored.documents, 130);

    assert_eq!(left_at(&harness, 119), [30, 80]);
    harness.database().modify(&harness.name, &doc! {"expireAfterSeconds": "off"}).unwrap();
    harness.database().drop_indexes(&harness.name, &"brief".into()).unwrap();
    harness.restart(false);
    assert_eq!(left_at(&harness, 5000), [30, 80]);
    harness.insert(&[reading(0, "brief"), reading(0, "plain")]);
    assert_eq!(left_at(&harness, 5000), [31, 81], "old times can be filled in again");
}

#[test]
fn a_clock_that_is_set_back_revives_nothing_and_loses_no_new_row() {
    let clock = Arc::new(SetClock(0.into()));
    let options = doc! {"timeseries": doc! {"timeField": "t"}, "expireAfterSeconds": 100};
    let mut harness =
        Harness::with_options(Config { clock: clock.clone(), ..Config::for_memory(128 << 20) }, &options);
    let left_at = |harness: &Harness, second: i64| {
        clock.0.store(second * 1000, Relaxed);
        harness.run(&[]).unwrap().0.len()
    };
    harness.insert(&[doc! {"t": Value::Date(0)}]);
    assert_eq!([left_at(&harness, 1), left_at(&harness, 9999)], [1, 0]);
    harness.restart(false);
    assert_eq!(left_at(&harness, 2), 0);
    harness.insert(&[doc! {"t": Value::Date(2000)}]);
    assert_eq!(left_at(&harness, 3), 1);
}
