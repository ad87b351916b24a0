//! Inserting measurements: from BSON, through columns, to one commit.

use balde_query::{Code, Error, Result, SeriesFields, error};
use balde_store::{Destination, Record, Rows};
use balde_value::bson::{MAX_DOCUMENT_BYTES, MAX_MESSAGE_DEPTH, MAX_STORED_DEPTH, RawValue};
use balde_value::vector::shred;
use balde_value::{Malformed, Type, Vector};

use crate::retry::{Attempt, Progress};
use crate::{Database, Namespace, Stored};

/// Only this many errors of one write keep their message, so that the reply stays small.
const MAX_ERROR_MESSAGES: usize = 1000;

pub struct Insert<'a> {
    /// BSON that has not been checked.
    pub documents: &'a [&'a [u8]],
    /// Whether to stop at the first document that fails.
    pub ordered: bool,
    /// Whether to wait until the write is on disk.
    pub durable: bool,
    pub attempt: Option<Attempt>,
}

impl<'a> Insert<'a> {
    pub fn of(documents: &'a [&'a [u8]]) -> Insert<'a> {
        Insert { documents, ordered: true, durable: true, attempt: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct WriteOutcome {
    pub written: usize,
    /// Each after its statement's place in the batch.
    pub errors: Vec<(usize, Error)>,
}

impl Database {
    /// Either all documents that are accepted are committed, or none is.
    pub fn insert(&self, name: &Namespace, insert: &Insert) -> Result<WriteOutcome> {
        let collection = self.collection(name).ok_or_else(|| {
            error!(
                Code::NAMESPACE_NOT_FOUND,
                "{name} does not exist: create it first, with the timeseries option"
            )
        })?;
        let claim = insert.attempt.map(|attempt| (self.retries.claim(attempt.session), attempt.number));
        let Progress { statements: done, mut outcome } = match &claim {
            Some((claim, number)) => claim.progress(*number)?,
            None => Progress::default(),
        };
        if done >= insert.documents.len() || insert.ordered && !outcome.errors.is_empty() {
            outcome.errors.retain(|(index, _)| *index < insert.documents.len());
            outcome.written = outcome.written.min(insert.documents.len() - outcome.errors.len());
            // The first attempt may still be waiting for its sync.
            return self.sync().map(|()| outcome);
        }

        let fields = &collection.entry.time_series.fields;
        let rows = accept(insert, done, fields, &mut outcome.errors)?;
        outcome.written += rows.as_ref().map_or(0, Rows::len);
        let progress = Progress { statements: insert.documents.len(), outcome };
        let changes = claim.iter().map(|(claim, number)| claim.record(*number, &progress)).collect();
        let committed = match rows {
            Some(rows) => {
                let destination = Destination {
                    collection: collection.entry.uuid,
                    generation: collection.entry.generation,
                    time_field: fields.time.clone(),
                    meta_field: fields.meta.clone(),
                };
                self.store.insert(&collection.generation, &destination, rows, changes)
            }
            None if claim.is_some() => self.shard.append(Record::new(changes)),
            None => return Ok(progress.outcome),
        };
        let lsn = committed.stored()?;
        drop(claim);
        if insert.durable {
            self.shard.sync(lsn).stored()?;
        }
        Ok(progress.outcome)
    }
}

/// The documents as rows, or nothing if any of them has to be refused.
fn to_rows(documents: &[&[u8]], fields: &SeriesFields) -> std::result::Result<Option<Rows>, Malformed> {
    if documents.iter().any(|document| document.len() > MAX_DOCUMENT_BYTES) {
        return Ok(None);
    }
    let rows =
        shred(documents, fields.meta.as_deref(), MAX_STORED_DEPTH).and_then(|shredded| {
            match shredded.documents.field(&fields.time).normalized() {
                Vector::Ints(times) if times.ty == Type::Date => {
                    Rows::new(&shredded.documents, &fields.time, times, &shredded.set_aside).map(Some)
                }
                _ => Ok(None),
            }
        });
    rows.or_else(|cause| if cause == Malformed::TooDeep { Ok(None) } else { Err(cause) })
}

/// Why a document cannot be a measurement. Malformed BSON fails the whole write instead.
fn refusal(document: &[u8], time_field: &str) -> Result<Option<Error>> {
    let (raw, size) = (RawValue::document(document), document.len());
    raw.validate(MAX_MESSAGE_DEPTH)?;
    let time = raw.field(time_field)?.ty;
    Ok(Some(if size > MAX_DOCUMENT_BYTES {
        error!(
            Code::DOCUMENT_TOO_LARGE,
            "the document has {size} bytes, and the limit is {MAX_DOCUMENT_BYTES}"
        )
    } else if raw.validate(MAX_STORED_DEPTH).is_err() {
        error!(Code::OVERFLOW, "the document is nested over {MAX_STORED_DEPTH} levels deep")
    } else if time == Type::Missing {
        error!(Code::BAD_VALUE, "the timeField '{time_field}' must hold a date, and is missing")
    } else if time != Type::Date {
        error!(
            Code::BAD_VALUE,
            "the timeField '{time_field}' must hold a date, and holds a value of type {time}"
        )
    } else {
        return Ok(None);
    }))
}

/// The rows of the documents from `start` on. Those that are refused are added to `errors`.
fn accept(
    insert: &Insert,
    start: usize,
    fields: &SeriesFields,
    errors: &mut Vec<(usize, Error)>,
) -> Result<Option<Rows>> {
    if let Some(rows) = to_rows(&insert.documents[start..], fields)? {
        return Ok(Some(rows));
    }
    let mut accepted = Vec::new();
    for (index, &document) in insert.documents.iter().enumerate().skip(start) {
        let Some(mut error) = refusal(document, &fields.time)? else {
            accepted.push(document);
            continue;
        };
        if errors.len() >= MAX_ERROR_MESSAGES {
            error.message = String::new();
        }
        errors.push((index, error));
        if insert.ordered {
            break;
        }
    }
    if accepted.is_empty() {
        return Ok(None);
    }
    to_rows(&accepted, fields)?
        .map(Some)
        .ok_or_else(|| error!(Code::INTERNAL, "documents that passed were refused"))
}
