//! Change streams: the log's commits, as MongoDB's events.
//!
//! A stream is a position in the log and the events of one commit. Writers never know of it.

mod difference;
mod note;
mod token;

use std::sync::Arc;
use std::time::Instant;

use balde_query::{Batches, Code, Context, Find, Options, Parser, Pipeline, Result, ensure, error, fail};
use balde_store::{Change, Lsn, Noted, Position};
use balde_value::bson::RawValue;
use balde_value::codec::Reader;
use balde_value::{Document, Malformed, Str, Value, Vector, doc};

pub use self::note::{Event, Note};
use self::token::{Token, cluster_time};
use crate::{Database, Hint, Namespace, Snapshots, Stored};

const STAGES: [&str; 8] =
    ["$match", "$project", "$addFields", "$set", "$unset", "$replaceRoot", "$replaceWith", "$redact"];

pub enum Watched {
    Collection(Namespace),
    Database(Str),
    Server,
}

#[derive(PartialEq)]
enum FullDocument {
    Default,
    /// As it is when the event is read.
    Current,
    /// As the update left it.
    AfterUpdate,
}

pub struct ChangeStream {
    database: Arc<Database>,
    context: Arc<Context>,
    watched: Watched,
    pipeline: Pipeline,
    full_document: FullDocument,
    /// No document is kept as it was before a change, and events say so if they are asked.
    shows_no_earlier: bool,
    position: Position,
    /// The events up to here have been given, or were not wanted.
    token: Token,
}

impl Watched {
    fn includes(&self, name: &Namespace) -> bool {
        match self {
            Watched::Collection(own) => own == name,
            Watched::Database(own) => *own == name.database,
            Watched::Server => true,
        }
    }

    /// Whether a note's events concern it. One about a whole collection or database comes alone.
    fn wants(&self, note: &[u8]) -> Result<bool> {
        let reader = &mut Reader(note);
        let name = note::read_name(reader)?;
        Ok(match (note::read_event(reader)?, self) {
            (Event::Rename { to }, _) => self.includes(&name) || self.includes(&Namespace::parse(to)?),
            (Event::DropDatabase, Watched::Collection(own)) => own.database == name.database,
            _ => self.includes(&name),
        })
    }

    fn is_ended_by(&self, event: Event) -> bool {
        match self {
            Watched::Collection(_) => {
                matches!(event, Event::Drop | Event::Rename { .. } | Event::DropDatabase)
            }
            Watched::Database(_) => matches!(event, Event::DropDatabase),
            Watched::Server => false,
        }
    }
}

fn describe_name(name: &Namespace) -> Document {
    doc! {"db": name.database.clone(), "coll": (!name.collection.is_empty()).then(|| name.collection.clone())}
}

/// Where the options say to start, if they do.
fn parse_start(options: &mut Options) -> Result<Option<Token>> {
    let [resume, start] = ["resumeAfter", "startAfter"]
        .map(|name| options.document(name)?.as_ref().map(Token::parse).transpose());
    let (resume, start) = (resume?, start?);
    let at = match options.take("startAtOperationTime") {
        Value::Timestamp(time) => Some(Token::before_cluster_time(time)),
        absent if absent.is_nullish() => None,
        other => fail!(Code::TYPE_MISMATCH, "startAtOperationTime must be a timestamp, not {}", other.ty()),
    };
    ensure!(resume.and(start).is_none(), 50865, "a change stream takes resumeAfter or startAfter, not both");
    ensure!(
        resume.or(start).and(at).is_none(),
        40674,
        "a change stream takes a token or startAtOperationTime, not both"
    );
    ensure!(
        !resume.is_some_and(|token| token.invalidates),
        Code::INVALID_RESUME_TOKEN,
        "a stream cannot be resumed after its invalidation; use startAfter"
    );
    // What starts after an invalidation is a new stream.
    Ok(resume
        .or(start)
        .or(at)
        .map(|token| if token.invalidates { Token::before(token.time_us.saturating_add(1)) } else { token }))
}

impl ChangeStream {
    /// `options` are those of `$changeStream`, and `stages` follow it.
    pub fn open(
        database: &Arc<Database>,
        watched: Watched,
        mut options: Options,
        stages: &[Value],
        (mut parser, context): (Parser, Arc<Context>),
    ) -> Result<ChangeStream> {
        let full_document = match options.string("fullDocument")?.as_deref() {
            None | Some("default") => FullDocument::Default,
            Some("updateLookup") => FullDocument::Current,
            Some("whenAvailable" | "required") => FullDocument::AfterUpdate,
            Some(other) => fail!(Code::BAD_VALUE, "{other:?} is not a choice for fullDocument"),
        };
        let shows_no_earlier = match options.string("fullDocumentBeforeChange")?.as_deref() {
            None | Some("off") => false,
            Some("whenAvailable") => true,
            Some("required") => {
                fail!(Code::NOT_SUPPORTED, "balde does not keep documents as they were before a change")
            }
            Some(other) => fail!(Code::BAD_VALUE, "{other:?} is not a choice for fullDocumentBeforeChange"),
        };
        let start = parse_start(&mut options)?;
        options.refuse(&["showExpandedEvents", "showSystemEvents", "showMigrationEvents"])?;
        options.finish()?;
        let pipeline = parser.pipeline(stages)?;
        for (name, _) in stages.iter().filter_map(|stage| stage.as_document()?.first()) {
            ensure!(
                STAGES.contains(&name.as_str()),
                Code::ILLEGAL_OPERATION,
                "{name} cannot follow $changeStream"
            );
        }
        if let Watched::Collection(name) = &watched {
            database.collection(name).map_or(Ok(()), |collection| collection.check_not_view())?;
        }
        // A token must not get ahead of what a crash would leave.
        let position = database.store.shard().position(start.map(|token| token.time_us)).stored()?;
        database.sync()?;
        let (database, token) = (database.clone(), start.unwrap_or(Token::before(position.time_us)));
        Ok(ChangeStream {
            database,
            context,
            watched,
            pipeline,
            full_document,
            shows_no_earlier,
            position,
            token,
        })
    }

    /// From where to resume, once all that [`ChangeStream::next`] gave has been read.
    pub fn token(&self) -> Value {
        self.token.to_value()
    }

    pub fn is_invalidated(&self) -> bool {
        self.token.invalidates
    }

    /// The events of the next commit that concerns the stream, of which the pipeline may leave none.
    /// Nothing once it is past `deadline`, or at the end of the log unless it `waits`.
    pub fn next(&mut self, deadline: Instant, waits: bool) -> Result<Option<Vector>> {
        if self.is_invalidated() {
            return Ok(None);
        }
        // A note that cannot be read is reported below.
        let wanted = |note: &[u8]| self.watched.wants(note).unwrap_or(true);
        let found =
            self.database.store.shard().follow(&mut self.position, &wanted, deadline, waits).stored()?;
        let Some(noted) = found else {
            if self.position.time_us > self.token.time_us {
                self.token = Token::before(self.position.time_us);
            }
            return Ok(None);
        };
        let events = Vector::Values(self.events(&noted)?.into());
        let mut stream = self.pipeline.clone().open(&Batches(vec![events.clone()]), &self.context)?;
        let kept =
            Vector::concat(&std::iter::from_fn(|| stream.next().transpose()).collect::<Result<Vec<_>>>()?);
        let (given, made) = (kept.field("_id").to_values(), events.field("_id").to_values());
        let mut made = made.iter();
        if given.iter().all(|id| made.any(|own| own == id)) {
            return Ok(Some(kept));
        }
        fail!(
            Code::CHANGE_STREAM_FATAL,
            "the pipeline changed an event's _id, which is the token to resume from"
        )
    }

    fn events(&mut self, Noted { time_us, changes, insert }: &Noted) -> Result<Vec<Value>> {
        let rows = insert
            .as_ref()
            .map(|(to, rows)| rows.documents(&to.time_field, to.meta_field.as_deref()))
            .transpose()?;
        let document = |place: usize| match (&rows, changes.get(place)) {
            (Some(rows), _) if place < rows.len() => Ok(rows[place].clone()),
            (None, Some(Change::Put(_, bytes))) => Document::from_bytes(bytes),
            _ => Err(Malformed::Invalid("a note names a document that its commit lacks")),
        };
        let note =
            changes.iter().find_map(|change| if let Change::Note(note) = change { Some(note) } else { None });
        let reader = &mut Reader(note.ok_or_else(|| error!(Code::INTERNAL, "a commit lost its note"))?);
        let (name, mut token, mut events) = (note::read_name(reader)?, Token::before(*time_us), Vec::new());
        let mut give = |stream: &mut ChangeStream, token: Token, kind: &str, details: Document| {
            if token > stream.token {
                let mut event = doc! {
                    "_id": token.to_value(),
                    "operationType": kind,
                    "clusterTime": Value::Timestamp(cluster_time(*time_us)),
                    "wallTime": Value::Date((time_us / 1000) as i64),
                };
                event.extend(details);
                events.push(event.into());
                stream.token = token;
            }
        };
        while !reader.is_empty() {
            let event = note::read_event(reader)?;
            let count = if let Event::Insert { count, .. } = event { count } else { 1 };
            for index in 0..count {
                token.event += 1;
                let (kind, details) = self.describe(&name, event, |place| document(place + index))?;
                give(self, token, kind, details);
            }
            if self.watched.is_ended_by(event) {
                give(self, Token { invalidates: true, ..token }, "invalidate", Document::new());
            }
        }
        Ok(events)
    }

    fn describe(
        &self,
        name: &Namespace,
        event: Event,
        document: impl Fn(usize) -> std::result::Result<Document, Malformed>,
    ) -> Result<(&'static str, Document)> {
        let (ns, no_earlier) = (describe_name(name), self.shows_no_earlier.then_some(Value::Null));
        let about = |id: &Value, full: Value| doc! {"fullDocument": full, "ns": ns.clone(), "documentKey": doc! {"_id": id.clone()}};
        let whole = |new: Document| about(new.get("_id"), new.clone().into());
        let (kind, mut details) = match event {
            Event::Insert { place, .. } => return Ok(("insert", whole(document(place)?))),
            Event::Replace { place } => ("replace", whole(document(place)?)),
            Event::Update { place, old, by_pipeline } => {
                let (old, new) = (Document::from_bytes(old)?, document(place)?);
                match difference::describe(&old, &new, by_pipeline) {
                    None => ("replace", whole(new)),
                    Some(description) => {
                        let full = match self.full_document {
                            FullDocument::Default => Value::Missing,
                            FullDocument::Current => self.look_up(name, &new)?,
                            FullDocument::AfterUpdate => new.into(),
                        };
                        let mut details = about(old.get("_id"), full);
                        details.push("updateDescription", description);
                        ("update", details)
                    }
                }
            }
            Event::Delete { id } => {
                ("delete", about(&RawValue::from_tagged(id)?.to_value()?, Value::Missing))
            }
            Event::Drop => return Ok(("drop", doc! {"ns": ns})),
            Event::Rename { to } => {
                return Ok(("rename", doc! {"ns": ns, "to": describe_name(&Namespace::parse(to)?)}));
            }
            Event::DropDatabase => return Ok(("dropDatabase", doc! {"ns": ns})),
        };
        details.push("fullDocumentBeforeChange", no_earlier);
        Ok((kind, details))
    }

    /// What has become of a document since.
    fn look_up(&self, name: &Namespace, document: &Document) -> Result<Value> {
        let resolved =
            Snapshots::new(&self.database, &name.database).open(&name.collection, &Hint::default())?;
        let mut parser = Parser::new(self.context.clone());
        parser.collator = balde_query::Collator::parse(&resolved.collation)?;
        let source = parser.read_from(resolved)?;
        // Measurements may share an `_id`, or have none.
        let series =
            source.series_fields().into_iter().flat_map(|fields| fields.meta.iter().chain([&fields.time]));
        let equal = |name: &str| (Str::from(name), doc! {"$eq": document.get(name).clone()}.into());
        let names = ["_id"].into_iter().chain(series.map(Str::as_str)).filter(|name| document.contains(name));
        let (exact, mut found) = (Document::from_iter(names.map(equal)), None);
        let moved = (exact.len() > 1 && exact.contains("_id")).then(|| Document::from_iter([equal("_id")]));
        for filter in [exact].into_iter().chain(moved) {
            if found.is_none() {
                found = parser
                    .find(&Find { filter, limit: 1, ..Find::default() })?
                    .open(&*source, &self.context)?
                    .next()?;
            }
        }
        // Like the event itself, what was read must be durable.
        self.database.sync().map(|()| found.map_or(Value::Null, |found| found.get(0)))
    }
}

impl Database {
    /// The BSON timestamp of a recent commit, or of the last one.
    pub fn cluster_time(&self, lsn: Option<Lsn>) -> u64 {
        cluster_time(self.store.shard().time_us(lsn.unwrap_or(Lsn::MAX)))
    }

    /// Drops each collection, and tells those who watch the database.
    pub fn drop_database(&self, name: &Str) -> Result<()> {
        let mut collections = self.collections_of(name);
        // Rollups go first, so that none has to be sealed.
        collections.sort_by_key(|collection| collection.check_not_view().is_ok());
        collections.iter().try_for_each(|collection| self.drop_collection(&collection.name).map(drop))?;
        let whole = Namespace { database: name.clone(), collection: Str::new() };
        if let Some(note) =
            Note::new(&whole).with(Event::DropDatabase).take().filter(|_| !collections.is_empty())
        {
            self.store.write(vec![note]).stored()?;
        }
        self.sync()
    }
}
