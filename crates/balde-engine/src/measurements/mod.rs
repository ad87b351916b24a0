//! Writing to a time series.

mod duplicates;
mod insert;
mod modify;

use std::sync::Arc;

use balde_query::{Code, Context, Error, Filter, Result, SeriesFields, error};
use balde_store::{Destination, Generation, Lsn, Removal, Rows, Table};
use balde_value::bson::{
    Elements, MAX_DOCUMENT_BYTES, MAX_MESSAGE_DEPTH, MAX_STORED_DEPTH, RawValue, write_element, write_framed,
};
use balde_value::vector::{Selection, shred};
use balde_value::{Fields, Malformed, Type, Vector};
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use self::duplicates::{Latest, Rule};
use crate::changes::{Event, Note};
use crate::gate::{Feed, Gate};
use crate::ordinary::Schema;
use crate::scan::{SeriesSource, Usage};
use crate::write::{Batch, Write, check_document};
use crate::{Collection, Database, Stored};

/// A time series collection's generation.
#[derive(Clone)]
pub struct Measurements {
    pub generation: Arc<Generation>,
    pub fields: SeriesFields,
    shared: Arc<Shared>,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Default)]
struct Shared {
    writing: RwLock<Writing>,
    /// Shared from when a commit is told to the rollups until it is made.
    committing: RwLock<()>,
}

/// What one commit does to a time series.
struct Commit {
    removals: Vec<Removal>,
    rows: Option<Rows>,
    note: Note,
    /// If there are removals: those of `rows` that take no other's place.
    fresh: Option<Rows>,
}

#[derive(Default)]
struct Writing {
    gate: Gate,
    latest: Option<Box<Latest>>,
}

/// Writers go side by side, unless they have to look for duplicates.
enum Turn<'a> {
    Shared(RwLockReadGuard<'a, Writing>),
    Alone(RwLockWriteGuard<'a, Writing>),
}

impl Turn<'_> {
    fn feed(&self) -> Option<&Feed> {
        match self {
            Turn::Shared(writing) => writing.gate.feed.as_deref(),
            Turn::Alone(writing) => writing.gate.feed.as_deref(),
        }
    }
}

impl Measurements {
    pub fn with_gate<T>(&self, act: impl FnOnce(&mut Gate) -> T) -> T {
        act(&mut self.shared.writing.write().gate)
    }

    /// While this is held no commit is under way.
    pub fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.shared.committing.write()
    }

    pub fn new(generation: Arc<Generation>, fields: SeriesFields) -> Measurements {
        Measurements { generation, fields, shared: Arc::default(), usage: Arc::default() }
    }

    /// A snapshot of the rows that are `visible`.
    pub fn source(&self, visible: Filter) -> SeriesSource {
        let (fields, visible) = (self.fields.clone(), visible.for_series(&self.fields));
        SeriesSource { snapshot: self.generation.snapshot(), fields, visible, usage: self.usage.clone() }
    }
}

/// One write's way into a time series, by one version of its entry.
pub struct Writer<'a> {
    database: &'a Database,
    collection: &'a Collection,
    series: &'a Measurements,
    validator: Option<&'a Schema>,
    rule: Option<Rule>,
    context: &'a Arc<Context>,
}

impl<'a> Writer<'a> {
    pub fn new(
        database: &'a Database,
        collection: &'a Collection,
        series: &'a Measurements,
        write: &'a Write,
    ) -> Result<Writer<'a>> {
        database.follow_clock_back()?;
        let validates = write.validates && collection.entry.definition.validation.is_some();
        let validator = validates.then(|| database.schema(collection).map(|schema| &**schema)).transpose()?;
        Ok(Writer {
            database,
            collection,
            series,
            validator,
            rule: Rule::of(&collection.entry)?,
            context: &write.context,
        })
    }

    /// Nothing if the collection has been changed since it was looked up.
    fn take_turn(&self) -> Option<Turn<'a>> {
        let version = self.collection.entry.version;
        if self.rule.is_none() {
            let guard = self.series.shared.writing.read();
            return (version >= guard.gate.min_version).then_some(Turn::Shared(guard));
        }
        let mut guard = self.series.shared.writing.write();
        guard.gate.min_version = guard.gate.min_version.max(version);
        (version == guard.gate.min_version).then_some(Turn::Alone(guard))
    }

    fn latest<'t>(&self, turn: &'t mut Turn) -> &'t mut Latest {
        let Turn::Alone(writing) = turn else { unreachable!("a writer with a rule is alone") };
        let version = self.collection.entry.version;
        writing.latest.take_if(|latest| latest.version != version);
        writing.latest.get_or_insert_with(|| {
            Box::new(Latest::new(version, self.series.generation.snapshot().times().max))
        })
    }

    /// A note that starts with the deletion of these rows.
    fn note_deletes(&self, removals: &[Removal]) -> Result<Note> {
        let (mut note, id) = (Note::new(&self.collection.name), Fields::of(&["_id".into()]));
        for Removal { segment, block, rows } in removals {
            let ids =
                segment.read(Table::Body, *block, &Selection::Indices(rows), &id).stored()?.field("_id");
            ids.pack().iter().for_each(|id| note.add(Event::Delete { id }));
        }
        Ok(note)
    }

    fn source(&self) -> Result<SeriesSource> {
        Ok(self.series.source(self.database.unexpired(self.collection)?))
    }

    fn validate(&self, new: &[u8], old: Option<&[u8]>) -> Result<()> {
        let Some(schema) = self.validator else { return Ok(()) };
        schema.validate(&as_stored(new, &self.series.fields)?, old, self.context)
    }

    /// Fails if the rows break a unique index that is being built. Later writes keep to it.
    pub fn check_existing(&self) -> Result<()> {
        let Some(rule) = &self.rule else { return Ok(()) };
        drop(self.take_turn());
        rule.check_all(&self.collection.name, &self.source()?, self.context)
    }

    /// Commits with the retry record of the statements that have finished.
    fn commit(&self, Commit { removals, rows, mut note, fresh }: Commit, batch: &mut Batch) -> Result<Lsn> {
        let (store, mut changes): (_, Vec<_>) =
            (&self.database.store, batch.retry_record().into_iter().chain(note.take()).collect());
        if removals.is_empty() && rows.is_none() && changes.is_empty() {
            // What was found here may not be durable yet.
            return Ok(store.shard().last_lsn());
        }
        let (generation, SeriesFields { time: time_field, meta: meta_field }) =
            (&self.series.generation, self.series.fields.clone());
        let destination = Destination {
            collection: self.collection.entry.uuid,
            generation: generation.id(),
            time_field,
            meta_field,
        };
        let _committing = self.series.shared.committing.read();
        for rollup in self.database.rollups_of(&self.collection.name) {
            let fresh = if removals.is_empty() { &rows } else { &fresh };
            changes.extend(rollup.before_commit(
                self.database,
                self.series,
                &removals,
                rows.as_ref(),
                fresh.as_ref(),
            )?);
        }
        store
            .change(
                generation,
                removals,
                rows.map(|rows| (&destination, rows)),
                changes,
                batch.write.deadline,
            )
            .stored()
    }
}

/// The documents as rows, or nothing if any of them has to be refused.
fn to_rows(documents: &[&[u8]], fields: &SeriesFields) -> std::result::Result<Option<Rows>, Malformed> {
    if documents.iter().any(|document| document.len() > MAX_DOCUMENT_BYTES) {
        return Ok(None);
    }
    rows_of_any_size(documents, fields)
}

pub fn rows_of_any_size(
    documents: &[&[u8]],
    fields: &SeriesFields,
) -> std::result::Result<Option<Rows>, Malformed> {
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

/// The document as it will be read back: with the keys of its meta value sorted.
fn as_stored(document: &[u8], fields: &SeriesFields) -> Result<Vec<u8>> {
    let (mut stored, mut elements) = (Vec::with_capacity(document.len()), Elements::new(document)?);
    write_framed(&mut stored, |out| {
        elements.try_for_each(|element| {
            let element = element?;
            match fields.meta.as_ref().filter(|meta| meta.as_bytes() == element.name) {
                Some(meta) => {
                    write_element(out, meta, &element.value.read(MAX_MESSAGE_DEPTH)?.with_sorted_keys())
                }
                None => element.write(out),
            }
            Ok::<_, Malformed>(())
        })
    })?;
    Ok(stored)
}

/// Why a document cannot be a measurement.
fn refusal(document: &[u8], time_field: &str) -> Result<Option<Error>> {
    if let Some(error) = check_document(document)? {
        return Ok(Some(error));
    }
    let found = match RawValue::document(document).field(time_field)?.ty {
        Type::Date => return Ok(None),
        Type::Missing => "is missing".to_string(),
        other => format!("holds a value of type {other}"),
    };
    Ok(Some(error!(Code::BAD_VALUE, "the timeField '{time_field}' must hold a date, and {found}")))
}

/// The rows of documents that have no [`refusal`].
fn checked_rows(documents: &[&[u8]], fields: &SeriesFields) -> Result<Rows> {
    to_rows(documents, fields)?.ok_or_else(|| error!(Code::INTERNAL, "documents that passed were refused"))
}
