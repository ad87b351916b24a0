//! Writes: a batch of statements that may each fail, and that may be a retry.

mod merge;
mod out;
mod retry;
mod statement;

use std::sync::Arc;
use std::time::Instant;

use balde_query::{Code, Collator, Context, Error, Result, ensure, error};
use balde_store::{Change, Lsn};
use balde_value::bson::{MAX_DOCUMENT_BYTES, MAX_MESSAGE_DEPTH, MAX_STORED_DEPTH, RawValue};
use balde_value::{Document, Malformed, Value};

pub use self::out::Output;
use self::retry::Claim;
pub use self::retry::{Attempt, Retries};
pub use self::statement::Parsed;
use crate::database::Storage;
use crate::measurements::Writer;
use crate::ordinary::{self, Checked, Edit, Hint, Rules};
use crate::{Collection, Database, Namespace, Stored};

/// About the most documents that one commit of a long statement takes.
pub(crate) const STEP_BYTES: usize = 4 << 20;

/// Once the errors of one write take this much, later ones keep only their code, so that the reply fits.
const MAX_ERROR_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Write {
    pub context: Arc<Context>,
    /// Whether to stop at the first statement that fails.
    pub ordered: bool,
    /// Whether to wait until the write is on disk.
    pub durable: bool,
    pub validates: bool,
    /// Whether an empty timestamp at the top level of an inserted document becomes the current time.
    pub fills_timestamps: bool,
    pub attempt: Option<Attempt>,
    /// When to give up waiting for room in memory.
    pub deadline: Option<Instant>,
    /// The command's `let`.
    pub variables: Document,
}

impl Write {
    pub fn new(context: Arc<Context>) -> Write {
        Write {
            context,
            ordered: true,
            durable: true,
            validates: true,
            fills_timestamps: true,
            attempt: None,
            deadline: None,
            variables: Document::new(),
        }
    }
}

pub enum Statement<'a> {
    /// BSON that has not been checked. Each document counts as a statement, and all that are
    /// accepted are committed together.
    Insert(&'a [&'a [u8]]),
    Modify(Modify),
}

/// An update or a delete.
pub struct Modify {
    pub filter: Document,
    pub action: Action,
    pub many: bool,
    pub sort: Document,
    pub hint: Hint,
    /// Absent for the collection's own, and empty for the simple one.
    pub collation: Option<Document>,
    /// Which document to return, and its projection.
    pub returns: Option<(Image, Document)>,
}

pub enum Action {
    Delete,
    Update { specification: Value, array_filters: Vec<Document>, constants: Document, upsert: bool },
}

impl Action {
    pub fn update(
        specification: Value,
        array_filters: Vec<Document>,
        constants: Document,
        upsert: bool,
    ) -> Result<Action> {
        let is_apt = matches!(specification, Value::Document(_) | Value::Array(_));
        ensure!(
            is_apt,
            Code::FAILED_TO_PARSE,
            "an update must be an object or a pipeline, not {}",
            specification.ty()
        );
        Ok(Action::Update { specification, array_filters, constants, upsert })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Image {
    Before,
    After,
}

impl Modify {
    pub fn upserts(&self) -> bool {
        matches!(self.action, Action::Update { upsert: true, .. })
    }

    pub fn new(filter: Document, action: Action) -> Modify {
        Modify {
            filter,
            action,
            many: false,
            sort: Document::new(),
            hint: Hint::default(),
            collation: None,
            returns: None,
        }
    }
}

/// What one statement did.
#[derive(Clone, Debug, Default)]
pub struct Effect {
    pub matched: usize,
    pub modified: usize,
    /// The `_id` of the document that an upsert made.
    pub upserted: Value,
    /// The image that was asked for.
    pub document: Option<Document>,
    pub error: Option<Error>,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// How many statements, from the first, were run.
    pub done: usize,
    /// Each after its statement's place. An insert that succeeds has none.
    pub effects: Vec<(usize, Effect)>,
    /// The BSON timestamp of its last commit.
    pub cluster_time: u64,
}

impl Report {
    pub fn errors(&self) -> impl Iterator<Item = (usize, &Error)> {
        self.effects.iter().filter_map(|(index, effect)| Some((*index, effect.error.as_ref()?)))
    }

    pub fn first_error(&self) -> Result<()> {
        self.errors().next().map_or(Ok(()), |(_, error)| Err(error.clone()))
    }
}

/// A write that is under way.
pub(crate) struct Batch<'a> {
    pub write: &'a Write,
    claim: Option<Claim<'a>>,
    report: Report,
    errors: usize,
    error_bytes: usize,
    /// How many statements, and how many effects, the retry records hold.
    recorded: (usize, usize),
    /// What has to be durable before the write is acknowledged.
    lsn: Lsn,
    /// Set if a commit failed, so that the report says more than was done.
    is_broken: bool,
}

impl<'a> Batch<'a> {
    pub fn is_stopped(&self) -> bool {
        self.write.ordered && self.errors > 0
    }

    /// Records the effect of the next statement.
    pub fn finish(&mut self, effect: Effect) {
        self.report.effects.push((self.report.done, effect));
        self.report.done += 1;
    }

    pub fn refuse(&mut self, mut error: Error) {
        self.errors += 1;
        if self.error_bytes > MAX_ERROR_BYTES {
            error = Error::new(error.code, "");
        }
        self.error_bytes += error.message.len() + error.details.to_bytes().len();
        self.finish(Effect { error: Some(error), ..Effect::default() });
    }

    /// Records that the next statements were inserts that succeeded.
    pub fn inserted(&mut self, count: usize) {
        self.report.done += count;
    }

    /// The change that must be committed with the statements that were finished since the last.
    pub fn retry_record(&mut self) -> Option<Change> {
        let (done, effects) =
            std::mem::replace(&mut self.recorded, (self.report.done, self.report.effects.len()));
        let claim = self.claim.as_ref().filter(|_| done < self.report.done)?;
        Some(claim.record(done..self.report.done, &self.report.effects[effects..]))
    }

    /// Makes `error` the whole write's, and not one statement's.
    pub fn fail(&mut self, error: Error) -> Error {
        self.is_broken = true;
        error
    }

    pub fn committed(&mut self, lsn: Lsn) {
        self.lsn = self.lsn.max(lsn);
    }

    /// Takes the result of a commit whose statements are in the report already.
    pub fn commit_ended(&mut self, lsn: Result<Lsn>) -> Result<()> {
        self.is_broken = lsn.is_err();
        lsn.map(|lsn| self.committed(lsn))
    }

    pub fn edit<'b>(&self, database: &'b Database, collection: &'b Collection) -> Result<Option<Edit<'b>>>
    where
        'a: 'b,
    {
        let mut edit = Edit::begin(database, collection, &self.write.context)?;
        edit.iter_mut().for_each(|edit| edit.validates = self.write.validates);
        Ok(edit)
    }
}

/// Why a document cannot be stored, if it cannot. Malformed BSON fails the whole write instead.
pub(crate) fn check_document(document: &[u8]) -> Result<Option<Error>> {
    let (raw, size) = (RawValue::document(document), document.len());
    match raw.validate(MAX_STORED_DEPTH) {
        Err(Malformed::TooDeep) => {
            raw.validate(MAX_MESSAGE_DEPTH)?;
            return Ok(Some(error!(
                Code::OVERFLOW,
                "the document is nested over {MAX_STORED_DEPTH} levels deep"
            )));
        }
        checked => checked?,
    }
    let too_large = || {
        error!(
            Code::DOCUMENT_TOO_LARGE,
            "the document has {size} bytes, and the limit is {MAX_DOCUMENT_BYTES}"
        )
    };
    Ok((size > MAX_DOCUMENT_BYTES).then(too_large))
}

/// Whether an error is the whole command's, and not one statement's.
pub(crate) fn ends_write(error: &Error) -> bool {
    let storage =
        [Code::OPERATION_FAILED, Code::OUT_OF_DISK_SPACE, Code::DATA_CORRUPTION, Code::SHUTDOWN_IN_PROGRESS];
    storage.contains(&error.code)
        || [Code::INVALID_BSON, Code::MAX_TIME_EXPIRED, Code::INTERRUPTED].contains(&error.code)
}

impl Database {
    /// Inserts documents with the default options.
    pub fn insert(&self, name: &Namespace, documents: &[&[u8]]) -> Result<()> {
        self.write(&Write::new(Arc::new(self.context())), &[(name.clone(), Statement::Insert(documents))])?
            .first_error()
    }

    /// Runs statements in order. A collection that does not exist is made, as an ordinary one,
    /// by the first that may put a document in it.
    pub fn write(&self, write: &Write, statements: &[(Namespace, Statement)]) -> Result<Report> {
        let only_deletes = |(_, statement): &(_, Statement)| {
            matches!(statement, Statement::Modify(Modify { action: Action::Delete, .. }))
        };
        if !statements.iter().all(only_deletes) {
            self.store.shard().check_room().stored()?;
        }
        let claim = write.attempt.map(|attempt| self.retries.claim(attempt));
        let report = claim.as_ref().map_or(Ok(Report::default()), Claim::earlier_report)?;
        let (errors, recorded) = (report.errors().count(), (report.done, report.effects.len()));
        // An earlier attempt may still be waiting for its sync.
        let lsn = if report.done > 0 { self.store.shard().last_lsn() } else { 0 };
        let mut batch =
            Batch { write, claim, report, errors, error_bytes: 0, recorded, lsn, is_broken: false };

        let mut end = 0;
        for (name, statement) in statements {
            end += if let Statement::Insert(documents) = statement { documents.len() } else { 1 };
            while batch.report.done < end && !batch.is_stopped() {
                let left = end - batch.report.done;
                match self.run(name, statement, left, &mut batch) {
                    Err(error) if batch.is_broken || ends_write(&error) => return Err(error),
                    Err(error) => batch.refuse(error),
                    Ok(()) => {}
                }
            }
        }
        if let Some(record) = batch.retry_record() {
            batch.committed(self.store.write(vec![record]).stored()?);
        }
        let Batch { claim, mut report, lsn, .. } = batch;
        drop(claim);
        (report.done, report.cluster_time) =
            (report.done.min(end), self.cluster_time(Some(lsn).filter(|&lsn| lsn > 0)));
        report.effects.retain(|(index, _)| *index < end);
        if write.durable {
            self.store.shard().sync(lsn).stored()?;
        }
        Ok(report)
    }

    /// Runs the last `left` statements of `statement`, or none if the collection has just changed.
    fn run(&self, name: &Namespace, statement: &Statement, left: usize, batch: &mut Batch) -> Result<()> {
        let documents = match statement {
            Statement::Insert(documents) => &documents[documents.len() - left..],
            Statement::Modify(statement) => return self.run_modify(name, statement, batch),
        };
        let collection = self.collection_or_buckets(name).map_or_else(|| self.existing_or_new(name), Ok)?;
        if let Storage::Series(series) = &collection.storage {
            let insert = if collection.name == *name { Writer::insert } else { Writer::insert_buckets };
            return insert(&Writer::new(self, &collection, series, batch.write)?, documents, batch);
        }
        collection.check_not_view()?;
        // Nothing may be reported before it is sure that the whole batch can be read.
        let refusals = documents.iter().map(|document| check_document(document)).collect::<Result<Vec<_>>>();
        let refusals = refusals.inspect_err(|_| batch.is_broken = true)?;
        let (write, schema) = (batch.write, self.schema(&collection)?);
        let rules = Rules { schema, context: &write.context, validates: write.validates };
        let check = |(document, refusal): (&&[u8], Option<Error>)| {
            refusal.map_or_else(|| Checked::new(document, write.fills_timestamps, &rules), Err)
        };
        let checked: Vec<_> = documents.iter().zip(refusals).map(check).collect();
        let Some(mut edit) = batch.edit(self, &collection)? else { return Ok(()) };
        edit.reserve(checked.len());
        for document in checked {
            match document.and_then(|document| edit.insert_checked(document).map(drop)) {
                Ok(()) => batch.inserted(1),
                Err(error) if ends_write(&error) => return Err(error),
                Err(error) => batch.refuse(error),
            }
            if batch.is_stopped() {
                break;
            }
        }
        let lsn = edit.commit(batch.retry_record());
        batch.commit_ended(lsn)
    }

    fn run_modify(&self, name: &Namespace, statement: &Modify, batch: &mut Batch) -> Result<()> {
        ensure!(
            !statement.many || batch.claim.is_none(),
            Code::INVALID_OPTIONS,
            "a statement on many documents cannot be retryable"
        );
        ensure!(
            name.without_buckets_prefix().is_none(),
            Code::NOT_SUPPORTED,
            "buckets can only be read and inserted; change the time series itself"
        );
        let mut collection = self.collection(name);
        if collection.is_none() && statement.upserts() {
            collection = Some(self.existing_or_new(name)?);
        }
        // Whatever it finds or does not find may not be durable yet.
        batch.committed(self.store.shard().last_lsn());
        let Some(collection) = &collection else {
            return Parsed::new(statement, Collator::default(), batch.write)
                .map(|_| batch.finish(Effect::default()));
        };
        collection.check_not_view()?;
        let parsed = Parsed::new(statement, self.schema(collection)?.collator.clone(), batch.write)?;
        match &collection.storage {
            Storage::Series(series) => {
                Writer::new(self, collection, series, batch.write)?.modify(&parsed, batch)
            }
            _ => ordinary::modify(self, collection, &parsed, batch),
        }
    }
}
