//! Commands that make, change, list and drop collections and databases.

use std::sync::Arc;

use balde_engine::Namespace;
use balde_query::{Batches, Code, Context, Find, Parser, Result, Stream, ensure, error};
use balde_value::{Document, Str, Value, Vector, doc};

use super::read::first_batch;
use crate::auth::{Action, Resource};
use crate::command::Command;
use crate::cursors::{Cursor, Wanted};

pub fn create(command: &mut Command) -> Result<Document> {
    command.database().create(&command.namespace()?, &command.options.take_rest())?;
    Ok(Document::new())
}

pub fn drop_collection(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    let dropped = command.database().drop_collection(&command.namespace()?)?;
    command.database().sync()?;
    Ok(dropped.map_or_else(
        Document::new,
        |old| doc! {"nIndexesWas": old.entry.indexes.len() as i32, "ns": old.name.to_string()},
    ))
}

pub fn drop_database(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    ensure!(command.target == 1.into(), Code::BAD_VALUE, "dropDatabase takes the number 1");
    let collections = command.database().collections_of(&command.database_name);
    let has_users = collections.iter().any(|collection| collection.name.holds_logins());
    ensure!(!has_users, Code::ILLEGAL_OPERATION, "the admin database holds the users, and cannot be dropped");
    command.database().drop_database(&command.database_name).map(|()| Document::new())
}

pub fn compact(command: &mut Command) -> Result<Document> {
    // Compaction blocks nothing, so it never has to be forced.
    command.options.flag("force")?;
    command.options.refuse(&["dryRun", "freeSpaceTargetMB"])?;
    command.options.finish()?;
    Ok(doc! {"bytesFreed": command.database().compact(&command.namespace()?)? as i64})
}

pub fn modify(command: &mut Command) -> Result<Document> {
    let names_field = |options: &&Document| options.contains("timeField") || options.contains("metaField");
    let Some(options) = command.options.peek("timeseries").as_document().filter(names_field).cloned() else {
        return command.database().modify(&command.namespace()?, &command.options.take_rest());
    };
    command.options.take("timeseries");
    command.options.finish()?;
    command
        .database()
        .rebuild(&command.namespace()?, &options, &command.write_context())
        .map(|()| Document::new())
}

/// The old name, the new one, and whether that may be taken already.
fn parse_rename(command: &Command) -> Result<(Namespace, Namespace, bool)> {
    command.check_admin()?;
    let name = |value: &Value| {
        value.as_str().map_or_else(
            || Err(error!(Code::TYPE_MISMATCH, "renameCollection takes two full names")),
            Namespace::parse,
        )
    };
    let options = &command.options;
    ensure!(!options.peek("to").is_nullish(), Code::MISSING_FIELD, "renameCollection needs 'to'");
    Ok((name(&command.target)?, name(options.peek("to"))?, options.peek("dropTarget").is_truthy()))
}

pub fn rename_needs(command: &Command) -> Result<()> {
    let (from, to, replaces) = parse_rename(command)?;
    if from.database == to.database {
        [&from, &to]
            .into_iter()
            .try_for_each(|name| command.require(&[Action::RenameCollectionSameDB], name))?;
    } else {
        command.require(&[Action::Find, Action::DropCollection], &from)?;
        command.require(&[Action::Insert, Action::CreateIndex], &to)?;
    }
    command.require(replaces.then_some(Action::DropCollection).as_slice(), &to)
}

pub fn rename(command: &mut Command) -> Result<Document> {
    let (from, to, replaces) = parse_rename(command)?;
    command.options.take("to");
    command.options.flag("dropTarget")?;
    // No collection that a client can name is temporary.
    command.options.flag("stayTemp")?;
    command.options.finish()?;
    command.database().rename(&from, &to, replaces).map(|()| Document::new())
}

/// Those of `documents` that pass `filter`.
fn filtered(documents: Vec<Value>, filter: Document, context: &Arc<Context>) -> Result<Box<dyn Stream>> {
    let pipeline = Parser::new(context.clone()).find(&Find { filter, ..Find::default() })?;
    pipeline.open(&Batches(vec![Vector::Values(documents.into())]), context)
}

pub fn passing(command: &Command, documents: Vec<Value>, filter: Document) -> Result<Vec<Value>> {
    let batch = filtered(documents, filter, &Arc::new(command.new_context()))?.next()?;
    Ok(batch.map(|batch| batch.to_values().into_vec()).unwrap_or_default())
}

/// A list comes whole, unless its `cursor` option has a size.
pub fn list_batch(cursor: &Document) -> Result<Wanted> {
    let wanted = first_batch(cursor)?;
    Ok(if cursor.contains("batchSize") { wanted } else { Wanted { rows: usize::MAX, ..wanted } })
}

pub fn reply_with_list(
    command: &mut Command,
    namespace: String,
    documents: Vec<Value>,
    filter: Document,
    wanted: Wanted,
) -> Result<()> {
    let context = Arc::new(command.database().context());
    Cursor::new(command, namespace, filtered(documents, filter, &context)?, context).reply(command, wanted)
}

pub fn list_needs(command: &Command) -> Result<()> {
    let wants_own_names =
        ["authorizedCollections", "nameOnly"].iter().all(|name| command.options.peek(name).is_truthy());
    if wants_own_names && command.rights.reaches(&command.database_name) {
        return Ok(());
    }
    command.rights.require(Action::ListCollections, Resource::Database(&command.database_name))
}

pub fn list_collections(command: &mut Command) -> Result<Document> {
    let filter = command.options.document("filter")?.unwrap_or_default();
    let name_only = command.options.flag("nameOnly")?;
    // A role covers all collections of a database, or none.
    command.options.flag("authorizedCollections")?;
    let wanted = list_batch(&command.options.document("cursor")?.unwrap_or_default())?;
    command.options.finish()?;
    let (database, name) = (command.database(), &command.database_name);
    // Drivers ask for one name before each create, which must not cost a look at all the others.
    let collections = match filter.get("name").as_str().map(|only| Namespace::new(name, only)) {
        Some(only) => only.ok().and_then(|only| database.collection(&only)).into_iter().collect(),
        None => database.collections_of(name),
    };
    let descriptions = collections.iter().map(|collection| collection.describe(name_only).into()).collect();
    reply_with_list(command, format!("{name}.$cmd.listCollections"), descriptions, filter, wanted)
        .map(|()| Document::new())
}

pub fn list_databases(command: &mut Command) -> Result<Document> {
    command.check_admin()?;
    let filter = command.options.document("filter")?.unwrap_or_default();
    let name_only = command.options.flag("nameOnly")?;
    let only_own = command.options.bool("authorizedDatabases")?;
    command.options.finish()?;
    let only_own = only_own.unwrap_or(!command.rights.allows(Action::ListDatabases, Resource::Server));
    if !only_own {
        command.rights.require(Action::ListDatabases, Resource::Server)?;
    }

    let database = command.database();
    let describe = |name: Str| {
        let sizes = database
            .collections_of(&name)
            .into_iter()
            .map(|collection| Ok(database.statistics(&collection)?.total_bytes()));
        let size = (!name_only).then(|| sizes.sum::<Result<u64>>()).transpose()?.map(|bytes| bytes as i64);
        Ok(doc! {"name": name, "sizeOnDisk": size, "empty": size.map(|_| false)}.into())
    };
    let names =
        database.database_names().into_iter().filter(|name| !only_own || command.rights.reaches(name));
    let databases = passing(command, names.map(describe).collect::<Result<_>>()?, filter)?;
    let total: i64 = databases.iter().filter_map(|each| each.field("sizeOnDisk").as_exact_i64()).sum();
    let total = (!name_only).then_some(total);
    Ok(doc! {"databases": databases, "totalSize": total, "totalSizeMb": total.map(|bytes| bytes >> 20)})
}
