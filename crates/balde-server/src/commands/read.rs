//! Commands that read documents.

use std::sync::Arc;

use balde_engine::Namespace;
use balde_query::{
    Code, Collator, Context, Find, Options, Parser, Pipeline, Result, Stream, ensure, error, fail,
};
use balde_value::bson::MAX_DOCUMENT_BYTES;
use balde_value::{Document, Value, doc};

use crate::command::Command;
use crate::cursors::{Cursor, FIRST_BATCH, Wanted, watch};

const DEFAULT_FIRST_BATCH_ROWS: usize = 101;

/// A query that is being set up.
struct Query {
    name: Namespace,
    context: Arc<Context>,
    parser: Parser,
}

impl Query {
    /// Reads the options that all queries share.
    fn new(command: &mut Command) -> Result<Query> {
        let name = command.namespace()?;
        let mut context = command.database().context();
        context.allow_disk_use = command.options.bool("allowDiskUse")?.unwrap_or(true);
        watch(&context, command, command.time_limit, None);
        let context = Arc::new(context);
        let mut parser = Parser::new(context.clone());
        parser.collator = Collator::parse(&command.options.document("collation")?.unwrap_or_default())?;
        parser.bind_constants(&command.options.document("let")?.unwrap_or_default())?;
        parser.indexes =
            command.database().collection(&name).map(|known| known.entry.indexes.clone()).unwrap_or_default();
        check_hint(command, &name)?;
        Ok(Query { name, context, parser })
    }

    fn open(&self, command: &Command, pipeline: Pipeline) -> Result<Box<dyn Stream>> {
        let source = command.database().source(&self.name);
        if command.reads_durable {
            command.database().sync()?;
        }
        pipeline.open(&*source, &self.context)
    }

    fn cursor(self, command: &Command, pipeline: Pipeline) -> Result<Cursor> {
        Ok(Cursor::new(command, self.name.to_string(), self.open(command, pipeline)?, self.context))
    }
}

/// A hint cannot change how a time series is scanned, but it has to name something.
fn check_hint(command: &mut Command, name: &Namespace) -> Result<()> {
    let hint = command.options.take("hint");
    let field = match &hint {
        Value::Missing => return Ok(()),
        Value::Document(key) if key.is_empty() || *key == doc! {"$natural": 1} => return Ok(()),
        Value::Document(_) => "key",
        Value::String(_) => "name",
        other => fail!(Code::FAILED_TO_PARSE, "a hint must be a string or an object, not {}", other.ty()),
    };
    let Some(collection) = command.database().collection(name) else { return Ok(()) };
    let is_index = collection
        .entry
        .indexes
        .iter()
        .any(|index| *index.get(field) == hint && !index.get("hidden").is_truthy());
    ensure!(is_index, Code::BAD_VALUE, "the hint {hint} is not an index of {name}");
    Ok(())
}

/// The first batch that a command's `cursor` option asks for.
pub fn first_batch(cursor: &Document) -> Result<Wanted> {
    let mut options = Options::new("cursor", cursor);
    let rows = options.count("batchSize")?.unwrap_or(DEFAULT_FIRST_BATCH_ROWS);
    options.finish().map(|()| Wanted { field: FIRST_BATCH, rows, is_last: false })
}

pub fn find(command: &mut Command) -> Result<Document> {
    let mut query = Query::new(command)?;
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
    options.finish()?;

    let pipeline = query.parser.find(&find)?;
    let cursor = query.cursor(command, pipeline)?;
    let cursor = if stays_open { cursor.without_idle_timeout() } else { cursor };
    cursor.reply(command, Wanted { field: FIRST_BATCH, rows, is_last }).map(|()| Document::new())
}

pub fn aggregate(command: &mut Command) -> Result<Document> {
    let mut query = Query::new(command)?;
    let options = &mut command.options;
    let stages = options.required("pipeline", Options::array)?;
    options.refuse(&["explain"])?;
    let cursor = options
        .document("cursor")?
        .ok_or_else(|| error!(Code::FAILED_TO_PARSE, "aggregate needs the 'cursor' option"))?;
    options.flag("bypassDocumentValidation")?;
    options.finish()?;

    let (pipeline, wanted) = (query.parser.pipeline(&stages)?, first_batch(&cursor)?);
    query.cursor(command, pipeline)?.reply(command, wanted).map(|()| Document::new())
}

pub fn count(command: &mut Command) -> Result<Document> {
    let mut query = Query::new(command)?;
    let options = &mut command.options;
    let find = Find {
        filter: options.document("query")?.unwrap_or_default(),
        skip: options.count("skip")?.unwrap_or(0),
        limit: options.integer("limit")?.unwrap_or(0).unsigned_abs() as usize,
        ..Find::default()
    };
    options.finish()?;
    let pipeline = query.parser.count_of(&find)?;
    let counted = query.open(command, pipeline)?.next()?;
    Ok(doc! {"n": counted.map_or(Value::Int32(0), |counted| counted.field("n").get(0))})
}

pub fn distinct(command: &mut Command) -> Result<Document> {
    let mut query = Query::new(command)?;
    let key = command.options.required("key", Options::string)?;
    let filter = command.options.document("query")?.unwrap_or_default();
    command.options.finish()?;
    let pipeline = query.parser.distinct(&key, &filter)?;
    let mut stream = query.open(command, pipeline)?;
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
