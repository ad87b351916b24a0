//! `balde migrate` between two balde servers. `cargo xtask interop` migrates from MongoDB.

use anyhow::Result;
use bson::doc;

use crate::support::DATABASE;
use crate::tools::Bench;

#[test]
fn a_second_run_brings_over_what_changed_and_other_data_is_safe() -> Result<()> {
    let (mut source, mut target) = (Bench::start()?, Bench::start()?);
    source.insert("c", (0..100).map(|n| doc! { "_id": n, "n": n }))?;
    let line = format!("migrate --from {}", source.uri());
    target.run(&line)?;
    let change = doc! { "q": { "_id": 5 }, "u": { "$set": { "n": -5 } } };
    source.client.run(DATABASE, doc! { "update": "c", "updates": [change] })?;
    source.client.run(DATABASE, doc! { "delete": "c", "deletes": [{ "q": { "_id": 6 }, "limit": 1 }] })?;
    target.run(&line)?;
    assert_eq!(target.rows("c", doc! { "n": 1 })?, source.rows("c", doc! { "n": 1 })?);

    source.insert("own", [doc! { "from": "source" }])?;
    target.insert("own", [doc! { "from": "target" }])?;
    assert!(target.failure(&line).contains("--overwrite"));
    assert_eq!(target.rows("own", doc! {})?, [doc! { "from": "target" }]);
    assert!(source.failure(&line).contains("same"));
    Ok(())
}
