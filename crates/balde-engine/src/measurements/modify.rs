//! Updating and deleting measurements.
//!
//! A delete marks rows of stored segments, so the head is flushed first if it has one that
//! matches. An update is a delete and an insert in one commit. A statement pins the segments for
//! as long as it runs, which keeps other statements and compaction out, but not inserts or queries.

use std::ops::ControlFlow;
use std::sync::Arc;

use balde_query::{Context, Filter, Result, SortKeys};
use balde_store::{Removal, Store};
use balde_value::{Document, Fields, ObjectId, Value};

use super::{Measurements, checked_rows, refusal, validator};
use crate::ordinary::Schema;
use crate::scan::{Found, Place, SeriesSource};
use crate::write::{Batch, Effect, Image, Parsed};
use crate::{Collection, Database, Stored};

/// About the most new documents that one commit takes.
const STEP_BYTES: usize = 4 << 20;

/// The change that a statement makes in one block.
#[derive(Default)]
struct Step {
    removed: Vec<u32>,
    added: Vec<Vec<u8>>,
    added_bytes: usize,
}

struct Changing<'a> {
    store: &'a Store,
    collection: &'a Collection,
    series: &'a Measurements,
    source: SeriesSource,
    validator: Option<&'a Schema>,
    parsed: &'a Parsed<'a>,
    context: &'a Arc<Context>,
}

impl Measurements {
    /// A snapshot in whose stored segments are all rows that pass `filter` and were here before.
    fn stored_source(
        &self,
        store: &Store,
        visible: Filter,
        filter: &Filter,
        context: &Arc<Context>,
    ) -> Result<SeriesSource> {
        let source = self.source(visible.clone());
        if !source.search(Place::Head, filter, context, |_| Ok(ControlFlow::Break(())))? {
            return Ok(source);
        }
        store.flush(&self.generation).stored().map(|()| self.source(visible))
    }

    /// Deletes the rows that pass, expired or not.
    pub(crate) fn remove_where(&self, store: &Store, filter: &Filter, context: &Arc<Context>) -> Result<()> {
        let _pinned = self.generation.pin_segments();
        let remove = |found: Found| {
            store.change(&self.generation, Some(found.removal()), None, Vec::new(), None).stored()?;
            Ok(ControlFlow::Continue(()))
        };
        self.stored_source(store, Filter::ALWAYS, filter, context)?
            .search(Place::Stored, filter, context, remove)
            .map(drop)
    }

    /// Runs one statement, and records its effect.
    pub(crate) fn modify(
        &self,
        database: &Database,
        collection: &Collection,
        parsed: &Parsed,
        batch: &mut Batch,
    ) -> Result<()> {
        parsed.hint.check_for_time_series(&collection.entry)?;
        let (_pinned, store, context) =
            (self.generation.pin_segments(), &database.store, &batch.write.context);
        // Whatever an earlier statement has changed may not be durable yet.
        batch.committed(store.shard().last_lsn());
        let source = self.stored_source(store, database.unexpired(collection)?, &parsed.filter, context)?;
        let validator = validator(database, collection, batch)?;
        let changing = Changing { store, collection, series: self, source, validator, parsed, context };
        let (mut effect, mut step, mut removal) = (Effect::default(), Step::default(), None);
        if parsed.statement.many {
            changing.source.search(Place::Stored, &parsed.filter, context, |found| {
                changing.change_all(&found, &mut effect, batch).map(ControlFlow::Continue)
            })?;
        } else if let Some((found, index)) = changing.first()? {
            let (old, place) = (found.documents(&Fields::All)?.get(index), found.removal());
            changing.change(&old, place.rows[index], &mut effect, &mut step)?;
            removal = Some(place);
        }
        if effect.matched == 0
            && let Some(mut document) = parsed.upserted()?
        {
            if !document.contains("_id") {
                document =
                    [("_id".into(), ObjectId::generate().into())].into_iter().chain(document).collect();
            }
            changing.add(document.to_bytes(), None, &mut step)?;
            effect.upserted = document.get("_id").clone();
            effect.document =
                parsed.project(Some(document).filter(|_| parsed.returns(Image::After)), context)?;
        }
        batch.finish(effect);
        changing.commit(removal.as_ref(), step, batch)
    }
}

impl Changing<'_> {
    /// The row that a statement on one document changes, as its index among those found.
    fn first(&self) -> Result<Option<(Found, usize)>> {
        let mut best = None::<(Found, usize, Vec<Value>)>;
        self.source.search(Place::Stored, &self.parsed.filter, self.context, |found| {
            let Some(sort) = &self.parsed.sort else {
                best = Some((found, 0, Vec::new()));
                return Ok(ControlFlow::Break(()));
            };
            let (index, key) = self.least(sort, &found)?;
            if best.as_ref().is_none_or(|(_, _, least)| sort.compare(&key, least).is_lt()) {
                best = Some((found, index, key));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(best.map(|(found, index, _)| (found, index)))
    }

    fn least(&self, sort: &SortKeys, found: &Found) -> Result<(usize, Vec<Value>)> {
        let mut needed = Fields::NONE;
        sort.add_fields(&mut needed);
        let documents = found.documents(&needed)?;
        let index = sort.order(&documents, Some(1), self.context)?[0] as usize;
        Ok((index, sort.values(&documents.slice(index..index + 1))?.iter().map(|key| key.get(0)).collect()))
    }

    fn add(&self, document: Vec<u8>, old: Option<&[u8]>, step: &mut Step) -> Result<()> {
        refusal(&document, &self.series.fields.time)?.map_or(Ok(()), Err)?;
        self.validator.map_or(Ok(()), |schema| schema.validate(&document, old, self.context))?;
        step.added_bytes += document.len();
        step.added.push(document);
        Ok(())
    }

    fn change(&self, old: &Value, row: u32, effect: &mut Effect, step: &mut Step) -> Result<()> {
        let old = old.as_document().map(Document::to_bytes).unwrap_or_default();
        let new = self.parsed.rewrite(&old, effect, self.context)?;
        if new.as_ref() != Some(&old) {
            new.map_or(Ok(()), |new| self.add(new, Some(&old), step))?;
            step.removed.push(row);
            effect.modified += 1;
        }
        Ok(())
    }

    fn change_all(&self, found: &Found, effect: &mut Effect, batch: &mut Batch) -> Result<()> {
        let (place, mut step) = (found.removal(), Step::default());
        if self.parsed.is_delete() {
            (effect.matched, effect.modified) =
                (effect.matched + place.rows.len(), effect.modified + place.rows.len());
            step.removed = place.rows.clone();
            return self.commit(Some(&place), step, batch);
        }
        let documents = found.documents(&Fields::All)?;
        let changed = place.rows.iter().enumerate().try_for_each(|(index, &row)| {
            if step.added_bytes > STEP_BYTES {
                self.commit(Some(&place), std::mem::take(&mut step), batch)?;
                self.context.check()?;
            }
            self.change(&documents.get(index), row, effect, &mut step)
        });
        // The documents before one that fails stay changed.
        self.commit(Some(&place), step, batch).and(changed)
    }

    /// Commits a step in the block of `place`, with the retry record if a statement has finished.
    fn commit(
        &self,
        place: Option<&Removal>,
        Step { removed, added, .. }: Step,
        batch: &mut Batch,
    ) -> Result<()> {
        let removal = place.filter(|_| !removed.is_empty()).map(|place| Removal {
            segment: place.segment.clone(),
            block: place.block,
            rows: removed,
        });
        let changes: Vec<_> = batch.retry_record().into_iter().collect();
        if removal.is_none() && added.is_empty() && changes.is_empty() {
            return Ok(());
        }
        let (documents, deadline): (Vec<&[u8]>, _) =
            (added.iter().map(Vec::as_slice).collect(), batch.write.deadline);
        let commit = || {
            let rows =
                (!documents.is_empty()).then(|| checked_rows(&documents, &self.series.fields)).transpose()?;
            let destination = self.series.destination(self.collection.entry.uuid);
            self.store
                .change(
                    &self.series.generation,
                    removal,
                    rows.map(|rows| (&destination, rows)),
                    changes,
                    deadline,
                )
                .stored()
        };
        batch.commit_ended(commit())
    }
}
