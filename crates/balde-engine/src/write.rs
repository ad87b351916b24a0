//! What all writes share: a batch of statements that may each fail, and that may be a retry.

use std::time::Instant;

use balde_query::{Code, Error, Result, error};
use balde_store::Change;
use balde_value::Malformed;
use balde_value::bson::{MAX_DOCUMENT_BYTES, MAX_MESSAGE_DEPTH, MAX_STORED_DEPTH, RawValue};

use crate::database::Storage;
use crate::retry::{Attempt, Claim, Progress};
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
    /// When to give up waiting for room in memory.
    pub deadline: Option<Instant>,
}

impl<'a> Insert<'a> {
    pub fn of(documents: &'a [&'a [u8]]) -> Insert<'a> {
        Insert { documents, ordered: true, durable: true, attempt: None, deadline: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct WriteOutcome {
    pub written: usize,
    /// Each after its statement's place in the batch.
    pub errors: Vec<(usize, Error)>,
}

/// An insert that is under way.
pub(crate) struct Batch<'a> {
    pub insert: &'a Insert<'a>,
    /// How many statements earlier attempts got through.
    done: usize,
    claim: Option<(Claim<'a>, i64)>,
    pub outcome: WriteOutcome,
}

impl<'a> Batch<'a> {
    /// The documents that are still to be inserted.
    pub fn documents(&self) -> &'a [&'a [u8]] {
        &self.insert.documents[self.done..]
    }

    pub fn statements(&self) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        (self.done..).zip(self.documents().iter().copied())
    }

    /// Records that a statement failed, and returns whether to go on with the next.
    pub fn refuse(&mut self, index: usize, mut error: Error) -> bool {
        if self.outcome.errors.len() >= MAX_ERROR_MESSAGES {
            error.message = String::new();
        }
        self.outcome.errors.push((index, error));
        !self.insert.ordered
    }

    /// The change that must be committed with the write, once its outcome is known.
    pub fn retry_record(&self) -> Option<Change> {
        let (claim, number) = self.claim.as_ref()?;
        Some(claim.record(*number, self.insert.documents.len(), &self.outcome))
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

impl Database {
    /// Either all documents that are accepted are committed, or none is. A collection that does
    /// not exist is made as an ordinary one.
    pub fn insert(&self, name: &Namespace, insert: &Insert) -> Result<WriteOutcome> {
        let collection = self.existing_or_new(name)?;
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

        let mut batch = Batch { insert, done, claim, outcome };
        let lsn = match &collection.storage {
            Storage::Series(series) => series.insert(&self.store, collection.entry.uuid, &mut batch)?,
            Storage::Table(table) => table.insert(&self.store, &mut batch)?,
        };
        drop(batch.claim);
        if insert.durable {
            self.store.shard().sync(lsn).stored()?;
        }
        Ok(batch.outcome)
    }
}
