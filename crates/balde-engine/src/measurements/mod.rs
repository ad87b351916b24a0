//! Writing measurements: from BSON, through columns, to one commit.

mod modify;

use std::sync::Arc;

use balde_query::{Code, Error, Filter, Result, SeriesFields, error};
use balde_store::{Destination, Generation, Rows, Store};
use balde_value::bson::{MAX_DOCUMENT_BYTES, MAX_STORED_DEPTH, RawValue};
use balde_value::vector::shred;
use balde_value::{Malformed, Type, Vector};
use uuid::Uuid;

use crate::ordinary::Schema;
use crate::scan::SeriesSource;
use crate::write::{Batch, check_document};
use crate::{Collection, Database, Stored};

/// A time series collection's generation.
#[derive(Clone)]
pub struct Measurements {
    pub generation: Arc<Generation>,
    pub fields: SeriesFields,
}

impl Measurements {
    /// A snapshot of the rows that are `visible`.
    pub(crate) fn source(&self, visible: Filter) -> SeriesSource {
        SeriesSource { snapshot: self.generation.snapshot(), fields: self.fields.clone(), visible }
    }

    fn destination(&self, collection: Uuid) -> Destination {
        let SeriesFields { time: time_field, meta: meta_field } = self.fields.clone();
        Destination { collection, generation: self.generation.id(), time_field, meta_field }
    }

    pub(crate) fn insert(
        &self,
        database: &Database,
        collection: &Collection,
        documents: &[&[u8]],
        batch: &mut Batch,
    ) -> Result<()> {
        let (store, validator) = (&database.store, validator(database, collection, batch)?);
        let lsn = accept(documents, &self.fields, validator, batch).and_then(|rows| {
            let changes = batch.retry_record().into_iter().collect();
            let Some(rows) = rows else { return store.write(changes).stored() };
            store
                .insert(
                    &self.generation,
                    &self.destination(collection.entry.uuid),
                    rows,
                    changes,
                    batch.write.deadline,
                )
                .stored()
        });
        batch.commit_ended(lsn)
    }
}

/// What checks the batch's documents, if anything does.
fn validator<'a>(
    database: &Database,
    collection: &'a Collection,
    batch: &Batch,
) -> Result<Option<&'a Schema>> {
    let applies = batch.write.validates && collection.entry.definition.validation.is_some();
    applies.then(|| database.schema(collection).map(|schema| &**schema)).transpose()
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

/// The rows of the batch's documents, without those that it refuses.
fn accept(
    documents: &[&[u8]],
    fields: &SeriesFields,
    validator: Option<&Schema>,
    batch: &mut Batch,
) -> Result<Option<Rows>> {
    if validator.is_none()
        && let Some(rows) = to_rows(documents, fields)?
    {
        batch.inserted(documents.len());
        return Ok(Some(rows));
    }
    let mut accepted = Vec::new();
    for document in documents {
        let invalid = || validator?.validate(document, None, &batch.write.context).err();
        match refusal(document, &fields.time)?.or_else(invalid) {
            Some(error) => batch.refuse(error),
            None => {
                accepted.push(*document);
                batch.inserted(1);
            }
        }
        if batch.is_stopped() {
            break;
        }
    }
    (!accepted.is_empty()).then(|| checked_rows(&accepted, fields)).transpose()
}

/// The rows of documents that have no [`refusal`].
fn checked_rows(documents: &[&[u8]], fields: &SeriesFields) -> Result<Rows> {
    to_rows(documents, fields)?.ok_or_else(|| error!(Code::INTERNAL, "documents that passed were refused"))
}
