//! Commands that read documents.

use std::sync::Arc;

use balde_engine::{Namespace, Snapshots};
use balde_query::{
    Code, Collator, Collections, Context, Find, Options, Parser, Pipeline, Resolved, Result, Source, Stream,
    ensure, error, fail,
};
use balde_value::bson::MAX_DOCUMENT_BYTES;
use balde_value::{Document, Value, doc};

use crate::command::Command;
use crate::cursors::{Cursor, FIRST_BATCH, Wanted, watch};

const DEFAULT_FIRST_BATCH_ROWS: usize = 101;

/// A query that has been parsed, with the snapshot that it will read.
pub struct Query {
    pub namespace: String,
    pub context: Arc<Context>,
    pub source: Arc<dyn Source>,
    pub pipeline: Pipeline,
}

impl Query {
    /// Reads the options that all queries share, which must be all that are left, and parses.
    fn new(
        command: &mut Command,
        name: Namespace,
        parse: impl FnOnce(&mut Parser) -> Result<Pipeline>,
    ) -> Result<Query> {
        let mut context = command.database().context();
        context.allow_disk_use = command.options.bool("allowDiskUse")?.unwrap_or(true);
        watch(&context, command, command.time_limit, None);
        let (context, snapshots) =
            (Arc::new(context), Arc::new(Snapshots::new(command.database(), &name.database)));
        let Resolved { source, indexes } = snapshots.resolve(&name.collection)?;
        let hint = command.options.take("hint");
        if command.database().collection(&name).is_some() {
            check_hint(&hint, &indexes)?;
        }
        let mut parser = Parser::new(context.clone()).with_collections(snapshots);
        parser.indexes = indexes;
        parser.collator = Collator::parse(&command.options.document("collation")?.unwrap_or_default())?;
        parser.bind_constants(&command.options.document("let")?.unwrap_or_default())?;
        command.options.finish()?;
        let pipeline = parse(&mut parser)?;
        if command.reads_durable {
            command.database().sync()?;
        }
        Ok(Query { namespace: name.to_string(), context, source, pipeline })
    }

    fn open(self) -> Result<Box<dyn Stream>> {
        self.pipeline.open(&*self.source, &self.context)
    }

    fn into_cursor(self, command: &Command) -> Result<Cursor> {
        let (namespace, context) = (self.namespace.clone(), self.context.clone());
        Ok(Cursor::new(command, namespace, self.open()?, context))
    }
}

/// A hint cannot change how a collection is scanned, but it has to name something.
fn check_hint(hint: &Value, indexes: &[Document]) -> Result<()> {
    let field = match hint {
        Value::Missing => return Ok(()),
        Value::Document(key) if key.is_empty() || *key == doc! {"$natural": 1} => return Ok(()),
        Value::Document(_) => "key",
        Value::String(_) => "name",
        other => fail!(Code::FAILED_TO_PARSE, "a hint must be a string or an object, not {}", other.ty()),
    };
    let is_index = indexes.iter().any(|index| index.get(field) == hint && !index.get("hidden").is_truthy());
    ensure!(is_index, Code::BAD_VALUE, "the hint {hint} is not an index of the collection");
    Ok(())
}

/// The first batch that a command's `cursor` option asks for.
pub fn first_batch(cursor: &Document) -> Result<Wanted> {
    let mut options = Options::new("cursor", cursor);
    let rows = options.count("batchSize")?.unwrap_or(DEFAULT_FIRST_BATCH_ROWS);
    options.finish().map(|()| Wanted { field: FIRST_BATCH, rows, is_last: false })
}

/// The query, its first batch, and whether its cursor may stay idle for long.
pub fn parse_find(command: &mut Command) -> Result<(Query, Wanted, bool)> {
    let options = &mut command.options;
    let find = Find {
        filter: options.document("filter")?.unwrap_or_default(),
        sort: options.document("sort")?.unwrap_or_default(),
        projection: options.document("projection")?.unwrap_or_default(),
        skip: options.count("skip")?.unwrap_or(0),
        limit: options.count("limit")?.unwrap_or(0),
    };
    let rows = options.count("batchSize")?.unwrap_or(DEFAULT_FIRST_BATCH_ROWS);
    let (is_last, stays_open) = (options.flag("singleBatch")?, options.flag("noCursorTimeout")?);
    // One node has no shards to be missing.
    options.flag("allowPartialResults")?;
    options.refuse(&["min", "max", "returnKey", "showRecordId", "tailable", "awaitData", "oplogReplay"])?;
    let query = Query::new(command, command.namespace()?, |parser| parser.find(&find))?;
    Ok((query, Wanted { field: FIRST_BATCH, rows, is_last }, stays_open))
}

pub fn find(command: &mut Command) -> Result<Document> {
    let (query, wanted, stays_open) = parse_find(command)?;
    let cursor = query.into_cursor(command)?;
    let cursor = if stays_open { cursor.without_idle_timeout() } else { cursor };
    cursor.reply(command, wanted).map(|()| Document::new())
}

/// The query, and its first batch if it has the `cursor` option.
pub fn parse_aggregate(command: &mut Command) -> Result<(Query, Option<Wanted>)> {
    let stages = command.options.required("pipeline", Options::array)?;
    let wanted = command.options.document("cursor")?.as_ref().map(first_batch).transpose()?;
    command.options.flag("bypassDocumentValidation")?;
    let has_collection = command.target != 1.into();
    let is_apt = has_collection != Pipeline::starts_with_documents(&stages);
    ensure!(
        is_apt,
        Code::INVALID_NAMESPACE,
        "aggregate takes 1 if it starts with $documents, and else a collection"
    );
    let name = if has_collection {
        command.namespace()
    } else {
        Namespace::new(&command.database_name, "$cmd.aggregate")
    };
    Ok((Query::new(command, name?, |parser| parser.pipeline(&stages))?, wanted))
}

pub fn aggregate(command: &mut Command) -> Result<Document> {
    let is_explained = command.options.flag("explain")?;
    match parse_aggregate(command)? {
        (query, _) if is_explained => super::explain::describe(command, query, false),
        (query, Some(wanted)) => query.into_cursor(command)?.reply(command, wanted).map(|()| Document::new()),
        (_, None) => fail!(Code::FAILED_TO_PARSE, "aggregate needs the 'cursor' option"),
    }
}

pub fn parse_count(command: &mut Command) -> Result<Query> {
    let options = &mut command.options;
    let find = Find {
        filter: options.document("query")?.unwrap_or_default(),
        skip: options.count("skip")?.unwrap_or(0),
        limit: options.integer("limit")?.unwrap_or(0).unsigned_abs() as usize,
        ..Find::default()
    };
    Query::new(command, command.namespace()?, |parser| parser.count_of(&find))
}

pub fn count(command: &mut Command) -> Result<Document> {
    let counted = parse_count(command)?.open()?.next()?;
    Ok(doc! {"n": counted.map_or(Value::Int32(0), |counted| counted.field("n").get(0))})
}

pub fn parse_distinct(command: &mut Command) -> Result<Query> {
    let key = command.options.required("key", Options::string)?;
    let filter = command.options.document("query")?.unwrap_or_default();
    Query::new(command, command.namespace()?, |parser| parser.distinct(&key, &filter))
}

pub fn distinct(command: &mut Command) -> Result<Document> {
    let mut stream = parse_distinct(command)?.open()?;
    let (mut values, mut size_bytes) = (Vec::new(), 0);
    while let Some(batch) = stream.next()? {
        let found = batch.field("_id");
        // Each value also takes its index in the array, as text.
        size_bytes += found.pack().iter().map(|tagged| tagged.len() + 8).sum::<usize>();
        ensure!(
            size_bytes <= MAX_DOCUMENT_BYTES,
            17217,
            "the distinct values take over 16 MB; use $group instead"
        );
        values.extend(found.to_values().into_vec());
    }
    values.sort();
    Ok(doc! {"values": values})
}

pub fn get_more(command: &mut Command) -> Result<Document> {
    let Value::Int64(id) = command.target else {
        fail!(Code::TYPE_MISMATCH, "getMore takes the id of a cursor as a long, not {}", command.target.ty());
    };
    let namespace =
        format!("{}.{}", command.database_name, command.options.required("collection", Options::string)?);
    let rows = command.options.count("batchSize")?.filter(|&rows| rows > 0).unwrap_or(usize::MAX);
    command.options.finish()?;
    let cursor = command.connection.server.cursors.take(id, &namespace, command.session)?;
    cursor.reply(command, Wanted { field: "nextBatch", rows, is_last: false }).map(|()| Document::new())
}

pub fn kill_cursors(command: &mut Command) -> Result<Document> {
    let namespace = command.namespace()?.to_string();
    let ids = command.options.required("cursors", Options::array)?;
    command.options.finish()?;
    let as_id = |id: &Value| if let Value::Int64(id) = id { Some(*id) } else { None };
    let mut ids = ids
        .iter()
        .map(as_id)
        .collect::<Option<Vec<i64>>>()
        .ok_or_else(|| error!(Code::TYPE_MISMATCH, "a cursor's id is a long"))?;
    ids.sort_unstable();
    let cursors = &command.connection.server.cursors;
    let killed =
        cursors.kill_where(|cursor| cursor.namespace == namespace && ids.binary_search(&cursor.id).is_ok());
    let (killed, not_found): (Vec<i64>, Vec<i64>) = ids.into_iter().partition(|id| killed.contains(id));
    Ok(doc! {
        "cursorsKilled": Value::from_iter(killed),
        "cursorsNotFound": Value::from_iter(not_found),
        "cursorsAlive": Vec::new(),
        "cursorsUnknown": Vec::new(),
    })
}
