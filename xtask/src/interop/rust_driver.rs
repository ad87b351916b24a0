//! The Rust driver's job. That driver reads replies into typed structures, so it minds each field's type.

use anyhow::{Result, bail};
use balde_testkit::Server;
use bson::{DateTime, Document, doc};
use mongodb::IndexModel;
use mongodb::error::{ErrorKind, WriteFailure};
use mongodb::options::{IndexOptions, InsertOneModel, ReturnDocument, TimeseriesOptions};
use mongodb::sync::{Client, Cursor, Database};

use super::jobs::Step;

const START_MS: i64 = 1_740_787_200_000;

pub fn run(server: &Server) -> Result<Vec<Step>> {
    let client = Client::with_uri_str(format!("mongodb://{}", server.address()))?;
    let database = client.database("rust");
    let mut steps = keep_positions(&database)?;
    steps.extend(keep_ships(&client, &database)?);

    let listed = database.list_collections().filter(doc! {"name": "positions"}).run()?;
    let described = listed.map(|entry| Ok(bson::serialize_to_document(&entry?.options)?));
    steps.push(Step::new("options", described.collect::<Result<Vec<_>>>()?));
    let is_listed = client.list_databases().run()?.iter().any(|entry| entry.name == "rust");
    steps.push(Step::new("databases", [doc! {"listed": is_listed}]));
    Ok(steps)
}

fn read(name: &str, cursor: Cursor<Document>) -> Result<Step> {
    Ok(Step::new(name, cursor.collect::<Result<Vec<_>, _>>()?))
}

fn keep_positions(database: &Database) -> Result<Vec<Step>> {
    let layout = TimeseriesOptions::builder().time_field("time").meta_field(Some("ship".into())).build();
    database.create_collection("positions").timeseries(layout).run()?;
    let positions = database.collection("positions");
    let position = |n: i64| {
        let time = DateTime::from_millis(START_MS + n * 7_919 % 5_000 * 1_000);
        doc! {"time": time, "ship": n % 7, "knots": (n % 90) as f64 / 4.0, "at": [n, -n]}
    };
    positions.insert_many((0..5_000).map(position)).run()?;

    let all = positions.find(doc! {}).projection(doc! {"_id": 0}).sort(doc! {"time": 1}).batch_size(700);
    let speeds = [doc! {"$group": {"_id": "$ship", "mean": {"$avg": "$knots"}}}, doc! {"$sort": {"_id": 1}}];
    let fast = positions.count_documents(doc! {"knots": {"$gt": 20}}).run()?;
    let total = positions.estimated_document_count().run()?;
    Ok(vec![
        read("read in batches", all.run()?)?,
        read("aggregate", positions.aggregate(speeds).run()?)?,
        Step::new("count", [doc! {"fast": fast as i64, "total": total as i64}]),
    ])
}

fn keep_ships(client: &Client, database: &Database) -> Result<Vec<Step>> {
    let ships = database.collection::<Document>("ships");
    let unique = IndexOptions::builder().unique(true).build();
    ships.create_index(IndexModel::builder().keys(doc! {"name": 1}).options(unique).build()).run()?;
    let insert = |id: i32| {
        let ship = doc! {"_id": id, "name": format!("ship {id}")};
        InsertOneModel::builder().namespace(ships.namespace()).document(ship).build()
    };
    let inserted = client.bulk_write((0..7).map(insert)).run()?.inserted_count;
    let refusal = ships.insert_one(doc! {"name": "ship 3"}).run().map_err(|error| *error.kind);
    let Err(ErrorKind::Write(WriteFailure::WriteError(duplicate))) = refusal else {
        bail!("a duplicate gave {refusal:?}");
    };

    let mut session = client.start_session().run()?;
    let docking = ships.find_one_and_update(doc! {"_id": 2}, doc! {"$inc": {"dockings": 1}});
    let docked = docking.return_document(ReturnDocument::After).session(&mut session).run()?;
    let sold =
        ships.update_many(doc! {"_id": {"$gt": 4}}, doc! {"$set": {"sold": true}}).run()?.modified_count;
    let indexes = ships.list_index_names().run()?;
    Ok(vec![
        Step::new("write", [doc! {"inserted": inserted, "duplicate": duplicate.code, "sold": sold as i64}]),
        Step::new("update in a session", docked),
        Step::new("indexes", [doc! {"names": indexes}]),
        read("ships", ships.find(doc! {}).sort(doc! {"_id": 1}).run()?)?,
    ])
}
