//! Converting and regrouping a collection while it is written to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use balde_engine::{Action, Config, Modify, Statement};
use balde_query::Result;
use balde_value::{Document, Value, doc};

use crate::harness::{Harness, as_sorted_bytes};

const ROWS: i32 = 20_000;

fn reading(id: i32, value: i32) -> Document {
    doc! {"_id": id, "t": Value::Date((id / 3).into()), "site": doc! {"a": id % 7, "b": 1}, "kind": id % 2, "v": value}
}

fn rebuild(harness: &Harness, options: &Document) -> Result<()> {
    harness.database().rebuild(&harness.name, options, &Arc::new(harness.database().context()))
}

fn contents(harness: &Harness) -> Vec<Vec<u8>> {
    as_sorted_bytes(harness.run(&[]).unwrap().0.iter().filter_map(Value::as_document))
}

#[test]
fn no_write_and_no_read_is_lost() {
    let mut harness = Harness::with_options(Config::for_memory(128 << 20), &doc! {});
    harness.insert(&(0..ROWS).map(|id| reading(id, 0)).collect::<Vec<_>>());
    harness.create_index(&doc! {"key": doc! {"v": 1}, "name": "v"}).unwrap();
    let is_done = AtomicBool::new(false);
    // Each round inserts a row, changes another, and deletes a third.
    let round = |number: &i32| {
        harness.insert(&[reading(ROWS + number, 0)]);
        let raise =
            Action::update(doc! {"$inc": doc! {"v": 1}}.into(), Vec::new(), Document::new(), false).unwrap();
        for (id, action, many) in [(number + 1, raise, false), (*number, Action::Delete, number % 2 == 0)] {
            let report =
                harness.write(Statement::Modify(Modify { many, ..Modify::new(doc! {"_id": id}, action) }));
            assert_eq!(report.effects[0].1.modified, 1, "{report:?}");
        }
        true
    };
    let count =
        || harness.run(&[doc! {"$count": "n"}.into()]).unwrap().0[0].field("n").as_exact_i64().unwrap();
    let rounds = std::thread::scope(|scope| {
        let writer = scope
            .spawn(|| (0..).take_while(|number| round(number) && !is_done.load(Relaxed)).count() as i32 + 1);
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                assert!((0..=1).contains(&(count() - i64::from(ROWS))));
            }
        });
        let steps = [
            doc! {"timeField": "t", "metaField": "site"},
            doc! {"metaField": "kind"},
            doc! {"metaField": "site"},
        ];
        let outcome = steps.iter().try_for_each(|options| rebuild(&harness, options));
        is_done.store(true, Relaxed);
        outcome.map(|()| writer.join().unwrap()).unwrap()
    });
    harness.restart(false);
    let expected: Vec<_> = (rounds..ROWS + rounds).map(|id| reading(id, (id == rounds).into())).collect();
    assert!(contents(&harness) == as_sorted_bytes(&expected), "after {rounds} rounds");
    let indexes = harness.database().existing(&harness.name).unwrap().entry.index_specifications();
    assert_eq!(
        Vec::from_iter(indexes.iter().filter_map(|index| index.get("name").as_str())),
        ["site_1_t_1", "v"]
    );
}

#[test]
fn a_document_that_does_not_fit_is_named_and_nothing_changes() {
    let harness = Harness::with_options(Config::for_memory(128 << 20), &doc! {});
    let documents = [reading(1, 0), doc! {"_id": "odd one", "t": "yesterday"}, reading(2, 0)];
    harness.insert(&documents[..2]);
    let error = rebuild(&harness, &doc! {"timeField": "t"}).unwrap_err();
    assert!(error.message.contains("odd one"), "{error}");
    harness.insert(&documents[2..]);
    assert!(contents(&harness) == as_sorted_bytes(&documents));
    assert!(harness.database().existing(&harness.name).unwrap().entry.definition.is_table());
}
