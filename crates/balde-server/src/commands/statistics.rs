//! Commands that tell how large collections are, and whether they are whole.

use std::sync::Arc;

use balde_engine::{Collection, IndexEntry, Statistics};
use balde_query::{Code, Context, Options, Result, ensure};
use balde_value::{Document, Value, doc};

use crate::command::Command;
use crate::cursors::watch;

/// The unit that sizes are to be given in.
fn parse_scale(options: &mut Options) -> Result<u64> {
    let scale = options.integer("scale")?.unwrap_or(1);
    ensure!(scale > 0, Code::BAD_VALUE, "a scale must be at least 1, not {scale}");
    Ok(scale as u64)
}

fn number(count: u64) -> Value {
    Value::narrowest(count as i64)
}

fn watched_context(command: &Command) -> Arc<Context> {
    let context = command.database().context();
    watch(&context, command, command.time_limit, None);
    Arc::new(context)
}

fn storage(command: &Command, collection: Option<&Collection>, scale: u64) -> Result<Document> {
    let database = command.database();
    let rollup = collection.map_or(Ok(None), |collection| database.rollup_statistics(collection))?;
    collection.filter(|_| rollup.is_none()).map_or(Ok(()), Collection::check_not_view)?;
    let sizes = collection.map_or(Ok(Statistics::default()), |collection| database.statistics(collection))?;
    let options = collection.map(|collection| collection.entry.definition.to_options()).unwrap_or_default();
    let time_series = collection
        .map_or(Ok(None), |collection| database.series_statistics(collection, &watched_context(command)))?;
    let indexes = sizes.index_bytes.iter().map(|(name, bytes)| (name.clone(), number(bytes / scale)));
    Ok(doc! {
        "size": number(sizes.data_bytes / scale),
        "count": number(sizes.documents),
        "avgObjSize": sizes.data_bytes.checked_div(sizes.documents).map(number),
        "storageSize": number(sizes.stored_bytes / scale),
        "capped": options.get("capped").is_truthy(),
        "max": options.get("max").clone(),
        "maxSize": options.get("size").as_exact_i64().map(|bytes| number(bytes as u64 / scale)),
        "timeseries": time_series,
        "rollup": rollup,
        "nindexes": sizes.index_bytes.len() as i32,
        "totalIndexSize": number((sizes.total_bytes() - sizes.stored_bytes) / scale),
        "indexSizes": indexes.collect::<Document>(),
        "totalSize": number(sizes.total_bytes() / scale),
        "scaleFactor": number(scale),
    })
}

pub fn of_collection(command: &mut Command) -> Result<Document> {
    let (name, scale) = (command.namespace()?, parse_scale(&mut command.options)?);
    command.options.flag("verbose")?;
    command.options.finish()?;
    let mut reply = doc! {"ns": name.to_string()};
    reply.extend(storage(command, command.database().collection_or_buckets(&name).as_deref(), scale)?);
    Ok(reply)
}

/// The one document that the stage `$collStats` gives.
pub fn collection_stage(command: &Command, argument: &Value) -> Result<Document> {
    let mut options = Options::of("$collStats", argument, 5447000)?;
    let (wants_count, wants_storage) =
        (options.document("count")?.is_some(), options.document("storageStats")?);
    options.refuse(&["latencyStats", "queryExecStats"])?;
    options.finish()?;
    let (database, name) = (command.database(), command.namespace()?);
    let mut reply = doc! {"ns": name.to_string(), "host": command.server().settings.host.as_str(), "localTime": Value::Date(database.now_ms())};
    if let Some(wanted) = wants_storage {
        let mut options = Options::new("storageStats", &wanted);
        let scale = parse_scale(&mut options)?;
        options.finish()?;
        reply.push("storageStats", storage(command, Some(&*database.existing(&name)?), scale)?);
    }
    if wants_count {
        let collection = database.existing(&name)?;
        collection.check_not_view()?;
        reply.push("count", number(database.statistics(&collection)?.documents));
    }
    Ok(reply)
}

/// The documents of the stage `$indexStats`.
pub fn index_stage(command: &Command, argument: &Value) -> Result<Vec<Value>> {
    Options::of("$indexStats", argument, 28803)?.finish_with(28803)?;
    let (server, Some(collection)) = (command.server(), command.database().collection(&command.namespace()?))
    else {
        return Ok(Vec::new());
    };
    collection.check_not_view()?;
    let describe = |index: &IndexEntry| {
        doc! {
            "name": index.specification.get("name").clone(),
            "key": index.specification.get("key").clone(),
            "host": server.settings.host.as_str(),
            "accesses": doc! {"ops": collection.uses_of(index) as i64, "since": Value::Date(server.started_ms)},
            "spec": index.specification.clone(),
        }
        .into()
    };
    Ok(collection.entry.ready_indexes().map(describe).collect())
}

pub fn of_database(command: &mut Command) -> Result<Document> {
    let scale = parse_scale(&mut command.options)?;
    command.options.flag("freeStorage")?;
    command.options.finish()?;
    let all = command.database().collections_of(&command.database_name);
    let stored = all.iter().filter(|collection| collection.check_not_view().is_ok());
    let stored =
        stored.map(|collection| command.database().statistics(collection)).collect::<Result<Vec<_>>>()?;
    let total = |part: fn(&Statistics) -> u64| stored.iter().map(part).sum::<u64>();
    let scaled = |part| total(part) as f64 / scale as f64;
    let documents = total(|sizes| sizes.documents);
    Ok(doc! {
        "db": command.database_name.clone(),
        "collections": stored.len() as i64,
        "views": (all.len() - stored.len()) as i64,
        "objects": documents as i64,
        "avgObjSize": total(|sizes| sizes.data_bytes) as f64 / documents.max(1) as f64,
        "dataSize": scaled(|sizes| sizes.data_bytes),
        "storageSize": scaled(|sizes| sizes.stored_bytes),
        "indexes": total(|sizes| sizes.index_bytes.len() as u64) as i64,
        "indexSize": scaled(|sizes| sizes.total_bytes() - sizes.stored_bytes),
        "totalSize": scaled(Statistics::total_bytes),
        "scaleFactor": scale as i64,
    })
}

pub fn validate(command: &mut Command) -> Result<Document> {
    // Every check is a full one, and reads a snapshot.
    let (is_full, in_background) = (command.options.flag("full")?, command.options.flag("background")?);
    ensure!(
        !is_full || !in_background,
        Code::INVALID_OPTIONS,
        "validate takes 'full' or 'background', not both"
    );
    for name in ["scandata", "checkBSONConformance"] {
        command.options.flag(name)?;
    }
    command.options.refuse(&["repair", "metadata"])?;
    command.options.finish()?;
    let collection = command.database().existing(&command.namespace()?)?;
    let (documents, errors) = command.database().validate(&collection, &watched_context(command))?;
    Ok(doc! {
        "ns": collection.name.to_string(),
        "nrecords": number(documents),
        "nIndexes": collection.entry.ready_indexes().count() as i32,
        "valid": errors.is_empty(),
        "warnings": Vec::new(),
        "errors": Value::from_iter(errors),
    })
}
