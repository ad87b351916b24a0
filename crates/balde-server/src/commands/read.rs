//! Commands that read documents.

use std::sync::Arc;

use balde_engine::{Hint, Namespace, Output, Snapshots, Write};
use balde_query::{
    Batches, Code, Collator, Collections, Context, Find, Options, Parser, Pipeline, Resolved, Result, Source,
    Stream, ensure, error, fail,
};
use balde_value::bson::MAX_DOCUMENT_BYTES;
use balde_value::{Document, Value, Vector, doc};

use super::collections::reply_with_list;
use super::{operations, statistics};
use crate::auth::{Action, Resource};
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

enum Origin {
    Collection(Hint),
    /// By the first stage, which reads no collection.
    Made(Vec<Value>),
}

impl Query {
    /// Reads the options that all queries share, which must be all that are left, and parses.
    pub fn new(
        command: &mut Command,
        name: Namespace,
        hint: Hint,
        parse: impl FnOnce(&mut Parser) -> Result<Pipeline>,
    ) -> Result<Query> {
        Query::from(command, name, Origin::Collection(hint), parse)
    }

    fn from(
        command: &mut Command,
        name: Namespace,
        origin: Origin,
        parse: impl FnOnce(&mut Parser) -> Result<Pipeline>,
    ) -> Result<Query> {
        let mut context = command.new_context();
        context.allow_disk_use = command.options.bool("allowDiskUse")?.unwrap_or(true);
        watch(&context, command, command.time_limit, None);
        let (context, rights) = (command.context.insert(Arc::new(context)).clone(), command.rights.clone());
        let may_read = move |name: &Namespace| rights.require(Action::Find, Resource::Collection(name));
        let snapshots = Arc::new(Snapshots::new(command.database(), &name.database).guarded_by(may_read));
        let collection = match origin {
            Origin::Collection(mut hint) => {
                hint.index = Some(command.options.take("hint"))
                    .filter(|given| !given.is_missing())
                    .unwrap_or(hint.index);
                if hint.is_absent() {
                    snapshots.resolve(&name.collection)
                } else {
                    snapshots.open(&name.collection, &hint)
                }?
            }
            Origin::Made(documents) => Resolved {
                source: Arc::new(Batches(vec![Vector::from_values(documents)])),
                ..Resolved::default()
            },
        };
        let mut parser = Parser::new(context.clone()).with_collections(snapshots);
        parser.collator = Collator::parse(&collection.collation)?;
        if let Some(given) = command.options.document("collation")?.filter(|given| !given.is_empty()) {
            let own = std::mem::replace(&mut parser.collator, Collator::parse(&given)?);
            ensure!(
                !collection.is_view || own == parser.collator,
                Code::OPTION_NOT_ON_VIEW,
                "a view can only be read with its own collation"
            );
        }
        let source = parser.read_from(collection)?;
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

/// The first batch that a command's `cursor` option asks for.
pub fn first_batch(cursor: &Document) -> Result<Wanted> {
    let mut options = Options::new("cursor", cursor);
    let rows = options.count("batchSize")?.unwrap_or(DEFAULT_FIRST_BATCH_ROWS);
    options.finish().map(|()| Wanted { field: FIRST_BATCH, rows, is_last: false })
}

/// The query, its first batch, and whether its cursor may stay idle for long.
pub fn parse_find(command: &mut Command) -> Result<(Query, Wanted, bool)> {
    let options = &mut command.options;
    let mut find = Find {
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
    let mut hint = Hint {
        min: options.document("min")?.unwrap_or_default(),
        max: options.document("max")?.unwrap_or_default(),
        ..Hint::default()
    };
    options.refuse(&["returnKey", "showRecordId", "tailable", "awaitData", "oplogReplay"])?;
    let name = command.namespace()?;
    let is_table = || {
        command.database().collection(&name).is_some_and(|collection| collection.entry.definition.is_table())
    };
    if find.sort.contains("$natural") && is_table() {
        hint.index = command.options.take("hint");
        hint.take_natural_order(&mut find.sort)?;
    }
    let query = Query::new(command, name, hint, |parser| parser.find(&find))?;
    Ok((query, Wanted { field: FIRST_BATCH, rows, is_last }, stays_open))
}

pub fn find(command: &mut Command) -> Result<Document> {
    let (query, wanted, stays_open) = parse_find(command)?;
    let cursor = query.into_cursor(command)?;
    let cursor = if stays_open { cursor.without_idle_timeout() } else { cursor };
    cursor.reply(command, wanted).map(|()| Document::new())
}

pub struct Aggregate {
    pub query: Query,
    /// Absent without the `cursor` option.
    wanted: Option<Wanted>,
    output: Option<(Output, Write)>,
}

/// The name and the argument of a pipeline's first stage.
fn first_stage(stages: &[Value]) -> Option<(&str, &Value)> {
    let (name, argument) = stages.first()?.as_document().filter(|first| first.len() == 1)?.first()?;
    Some((name, argument))
}

pub fn aggregate_needs(command: &Command) -> Result<()> {
    let mut stages = command.options.peek("pipeline").as_array().unwrap_or_default().to_vec();
    match first_stage(&stages) {
        Some(("$documents" | "$currentOp", _)) => {}
        Some(("$changeStream", argument)) => return super::watch::needs(command, argument),
        Some(("$collStats", _)) => command.require(&[Action::CollStats], &command.namespace()?)?,
        Some(("$indexStats", _)) => command.require(&[Action::IndexStats], &command.namespace()?)?,
        _ if command.target.as_str().is_some() => command.require(&[Action::Find], &command.namespace()?)?,
        _ => {}
    }
    let Some(output) = Output::split_from(&mut stages, &command.database_name)? else { return Ok(()) };
    let bypass = command
        .options
        .peek("bypassDocumentValidation")
        .is_truthy()
        .then_some(Action::BypassDocumentValidation);
    let changes = if matches!(output, Output::Out(..)) { Action::Remove } else { Action::Update };
    command.require(&[Action::Insert, changes], output.target())?;
    command.require(bypass.as_slice(), output.target())
}

pub fn parse_aggregate(command: &mut Command) -> Result<Aggregate> {
    let mut stages = command.options.required("pipeline", Options::array)?;
    let wanted = command.options.document("cursor")?.as_ref().map(first_batch).transpose()?;
    let validates = !command.options.flag("bypassDocumentValidation")?;
    let has_collection = command.target != 1.into();
    if let Some((name @ ("$changeStream" | "$listSessions" | "$listLocalSessions"), _)) = first_stage(&stages)
    {
        fail!(
            Code::NOT_SUPPORTED,
            "balde cannot {} {name}",
            if name == "$changeStream" { "explain" } else { "run" }
        );
    }
    ensure!(
        has_collection != matches!(first_stage(&stages), Some(("$documents" | "$currentOp", _))),
        Code::INVALID_NAMESPACE,
        "aggregate takes 1 if it starts with $documents or $currentOp, and else a collection"
    );
    let name = if has_collection {
        command.namespace()
    } else {
        Namespace::new(&command.database_name, "$cmd.aggregate")
    };
    let mut output = Output::split_from(&mut stages, &command.database_name)?;
    let level = command.operation.body.get("readConcern").field("level");
    ensure!(
        output.is_none() || level.as_str() != Some("linearizable"),
        Code::INVALID_OPTIONS,
        "a pipeline that writes cannot have the read concern \"linearizable\""
    );
    let reported = match first_stage(&stages) {
        Some(("$collStats", argument)) => Some(vec![statistics::collection_stage(command, argument)?.into()]),
        Some(("$indexStats", argument)) => Some(statistics::index_stage(command, argument)?),
        Some(("$currentOp", argument)) => Some(operations::current_stage(command, argument)?),
        _ => None,
    };
    stages.drain(..usize::from(reported.is_some()));
    let origin = reported
        .or((!has_collection).then(Vec::new))
        .map_or(Origin::Collection(Hint::default()), Origin::Made);
    let variables = command.options.peek("let").as_document().cloned().unwrap_or_default();
    let query = Query::from(command, name?, origin, |parser| {
        output.iter_mut().for_each(|output| output.compare_by(&parser.collator));
        parser.pipeline(&stages)
    })?;
    let output = output.map(|output| {
        (
            output,
            Write { validates, variables, deadline: command.deadline(), ..Write::new(query.context.clone()) },
        )
    });
    Ok(Aggregate { query, wanted, output })
}

pub fn aggregate(command: &mut Command) -> Result<Document> {
    let is_explained = command.options.flag("explain")?;
    let stages = command.options.peek("pipeline").clone();
    let stages = stages.as_array().unwrap_or_default();
    if let (Some(("$changeStream", argument)), false) = (first_stage(stages), is_explained) {
        return super::watch::open(command, argument, &stages[1..]);
    }
    let Aggregate { query, wanted, output } = parse_aggregate(command)?;
    if is_explained {
        return super::explain::describe(command, query, false);
    }
    let wanted =
        wanted.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "aggregate needs the 'cursor' option"))?;
    match output {
        Some((output, write)) => {
            let namespace = query.namespace.clone();
            command.database().write_output(&output, &mut *query.open()?, &write)?;
            reply_with_list(command, namespace, Vec::new(), Document::new(), wanted)?;
        }
        None => query.into_cursor(command)?.reply(command, wanted)?,
    }
    Ok(Document::new())
}

pub fn parse_count(command: &mut Command) -> Result<Query> {
    let options = &mut command.options;
    let find = Find {
        filter: options.document("query")?.unwrap_or_default(),
        skip: options.count("skip")?.unwrap_or(0),
        limit: options.integer("limit")?.unwrap_or(0).unsigned_abs() as usize,
        ..Find::default()
    };
    Query::new(command, command.namespace()?, Hint::default(), |parser| parser.count_of(&find))
}

pub fn count(command: &mut Command) -> Result<Document> {
    let counted = parse_count(command)?.open()?.next()?;
    Ok(doc! {"n": counted.map_or(Value::Int32(0), |counted| counted.field("n").get(0))})
}

pub fn parse_distinct(command: &mut Command) -> Result<Query> {
    let key = command.options.required("key", Options::string)?;
    let filter = command.options.document("query")?.unwrap_or_default();
    Query::new(command, command.namespace()?, Hint::default(), |parser| parser.distinct(&key, &filter))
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
    let cursor = command.connection.server.cursors.take(id, &namespace, command)?;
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
    let kills_any = command.rights.allows(Action::KillAnyCursor, Resource::Server);
    let killed = cursors.kill_where(|cursor| {
        cursor.namespace == namespace
            && ids.binary_search(&cursor.id).is_ok()
            && (kills_any || cursor.owner == command.rights.owner())
    });
    let (killed, not_found): (Vec<i64>, Vec<i64>) = ids.into_iter().partition(|id| killed.contains(id));
    Ok(doc! {
        "cursorsKilled": Value::from_iter(killed),
        "cursorsNotFound": Value::from_iter(not_found),
        "cursorsAlive": Vec::new(),
        "cursorsUnknown": Vec::new(),
    })
}
