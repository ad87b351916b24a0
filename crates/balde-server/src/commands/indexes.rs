//! Commands that make, list and drop indexes.

use balde_engine::IndexCounts;
use balde_query::{Code, Options, Result, ensure};
use balde_value::{Document, Value, doc};

use super::collections::{list_batch, reply_with_list};
use crate::command::Command;

pub fn create(command: &mut Command) -> Result<Document> {
    let indexes = command.options.required("indexes", Options::array)?;
    command.options.take("commitQuorum");
    // mongorestore always sends it. An option that balde does not know is refused all the same.
    command.options.flag("ignoreUnknownIndexOptions")?;
    command.options.finish()?;
    let IndexCounts { before, after, made_collection } =
        command.database().create_indexes(&command.namespace()?, &indexes, &command.write_context())?;
    Ok(doc! {
        "numIndexesBefore": before as i32,
        "numIndexesAfter": after as i32,
        "createdCollectionAutomatically": (before < after || made_collection).then_some(made_collection),
        "note": (before == after).then_some("all indexes already exist"),
    })
}

pub fn drop_indexes(command: &mut Command) -> Result<Document> {
    let which = command.options.take("index");
    ensure!(!which.is_missing(), Code::MISSING_FIELD, "dropIndexes needs 'index'");
    command.options.finish()?;
    Ok(doc! {"nIndexesWas": command.database().drop_indexes(&command.namespace()?, &which)? as i32})
}

pub fn list(command: &mut Command) -> Result<Document> {
    let wanted = list_batch(&command.options.document("cursor")?.unwrap_or_default())?;
    command.options.finish()?;
    let collection = command.database().existing(&command.namespace()?)?;
    collection.check_not_view()?;
    let indexes = collection.entry.index_specifications().into_iter().map(Value::from).collect();
    reply_with_list(command, collection.name.to_string(), indexes, Document::new(), wanted)
        .map(|()| Document::new())
}
