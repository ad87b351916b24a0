//! Updating and deleting measurements.
//!
//! A delete marks rows of stored segments, so the head is flushed first if it has one that
//! matches. An update is a delete and an insert in one commit. A statement pins the segments for
//! as long as it runs, which keeps other statements and compaction out, but not inserts or queries.

use std::ops::ControlFlow;
use std::sync::Arc;

use balde_query::{Context, Filter, Parser, Result, SortKeys};
use balde_store::{Removal, Store};
use balde_value::{Document, Fields, ObjectId, Value, doc};
use hashbrown::{HashMap, HashSet};

use super::{Commit, Measurements, Turn, Writer, as_stored, checked_rows, refusal};
use crate::Stored;
use crate::changes::{Event, Note};
use crate::gate::Changes;
use crate::scan::{Found, Place, SeriesSource};
use crate::write::{Batch, Effect, Image, Parsed, STEP_BYTES};

/// The change that a statement makes in one block.
#[derive(Default)]
struct Step {
    removed: Vec<u32>,
    /// Each new document, and the one whose place it takes.
    added: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    added_bytes: usize,
    /// Whether a row takes a new unique key, which the next row's check has to see.
    takes_key: bool,
    /// For the gate's feed, if it has one.
    fed: Changes,
}

struct Changing<'a> {
    writer: &'a Writer<'a>,
    turn: Turn<'a>,
    parsed: &'a Parsed<'a>,
}

impl Measurements {
    /// A snapshot in whose stored segments are all rows that pass `filter` and were here before.
    pub(crate) fn stored_source(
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

    /// Deletes, for each of `documents`, one row that equals it but for the order of keys.
    pub(crate) fn remove_each(
        &self,
        store: &Store,
        documents: &[Vec<u8>],
        context: &Arc<Context>,
    ) -> Result<()> {
        let identity = |row: &Value| doc! {"": row.with_sorted_keys()}.to_bytes();
        let (mut wanted, mut times) = (HashMap::<Vec<u8>, usize>::new(), Vec::new());
        for document in documents {
            let row = Value::from(Document::from_bytes(document)?);
            times.push(row.field(&self.fields.time).clone());
            *wanted.entry(identity(&row)).or_default() += 1;
        }
        let filter = Parser::new(context.clone())
            .filter(&Document::from_iter([(self.fields.time.clone(), doc! {"$in": times}.into())]))?;
        self.remove_picked(store, &filter, context, |found, removal| {
            let mut rows = found.documents(&Fields::All)?.to_values().into_vec().into_iter();
            let mut take =
                |row: Value| wanted.get_mut(&identity(&row)).filter(|left| **left > 0).map(|left| *left -= 1);
            removal.rows.retain(|_| rows.next().and_then(&mut take).is_some());
            Ok(())
        })
    }

    /// Deletes the rows that pass, expired or not.
    pub(crate) fn remove_where(&self, store: &Store, filter: &Filter, context: &Arc<Context>) -> Result<()> {
        self.remove_picked(store, filter, context, |_, _| Ok(()))
    }

    /// `pick` may spare some of the rows that pass.
    fn remove_picked(
        &self,
        store: &Store,
        filter: &Filter,
        context: &Arc<Context>,
        mut pick: impl FnMut(&Found, &mut Removal) -> Result<()>,
    ) -> Result<()> {
        let _pinned = self.generation.pin_segments();
        let remove = |found: Found| {
            let mut removal = found.removal();
            pick(&found, &mut removal)?;
            if !removal.rows.is_empty() {
                store.change(&self.generation, vec![removal], None, Vec::new(), None).stored()?;
            }
            Ok(ControlFlow::Continue(()))
        };
        self.stored_source(store, Filter::ALWAYS, filter, context)?
            .search(Place::Stored, filter, context, remove)
            .map(drop)
    }
}

impl Writer<'_> {
    /// Runs one statement and records its effect, unless the collection has been changed since it was looked up.
    pub fn modify(&self, parsed: &Parsed, batch: &mut Batch) -> Result<()> {
        parsed.hint.check_for_time_series(&self.collection.entry)?;
        self.database.seal_rollups(self.collection)?;
        let Some(turn) = self.take_turn() else { return Ok(()) };
        let (_pinned, context) = (self.series.generation.pin_segments(), self.context);
        let source = self.series.stored_source(
            &self.database.store,
            self.database.unexpired(self.collection)?,
            &parsed.filter,
            context,
        )?;
        let mut changing = Changing { writer: self, turn, parsed };
        let (mut effect, mut step, mut removal) = (Effect::default(), Step::default(), None);
        if parsed.statement.many {
            source.search(Place::Stored, &parsed.filter, context, |found| {
                changing.change_all(&found, &mut effect, batch).map(ControlFlow::Continue)
            })?;
        } else if let Some((found, index)) = changing.first(&source)? {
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
    fn first(&self, source: &SeriesSource) -> Result<Option<(Found, usize)>> {
        let mut best = None::<(Found, usize, Vec<Value>)>;
        source.search(Place::Stored, &self.parsed.filter, self.writer.context, |found| {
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
        let index = sort.order(&documents, Some(1), self.writer.context)?[0] as usize;
        Ok((index, sort.values(&documents.slice(index..index + 1))?.iter().map(|key| key.get(0)).collect()))
    }

    fn add(&mut self, document: Vec<u8>, old: Option<&[u8]>, step: &mut Step) -> Result<()> {
        refusal(&document, &self.writer.series.fields.time)?.map_or(Ok(()), Err)?;
        self.writer.validate(&document, old)?;
        step.takes_key |= self.claim_key(&document, old)?;
        if self.turn.feed().is_some() {
            step.fed.note(None, Some(&document));
        }
        step.added_bytes += document.len() + old.map_or(0, <[u8]>::len);
        step.added.push((document, old.map(<[u8]>::to_vec)));
        Ok(())
    }

    /// Returns whether the document has a unique key that `old` did not, and fails if that is taken.
    fn claim_key(&mut self, document: &[u8], old: Option<&[u8]>) -> Result<bool> {
        let Writer { rule: Some(rule), collection, context, .. } = self.writer else { return Ok(false) };
        let document = Document::from_bytes(document)?;
        let key = rule.key(&document);
        if old.map(Document::from_bytes).transpose()?.is_some_and(|old| rule.key(&old) == key) {
            return Ok(false);
        }
        let (keys, source) = (HashSet::from([key]), self.writer.source()?);
        let filter = rule.filter(&keys, std::slice::from_ref(rule.meta_of(&document)), context)?;
        for place in [Place::Head, Place::Stored] {
            if !rule.find(&source, place, (&keys, &filter), context)?.0.is_empty() {
                return Err(rule.refusal(&collection.name, &document));
            }
        }
        self.writer.latest(&mut self.turn).note(key);
        Ok(true)
    }

    fn change(&mut self, old: &Value, row: u32, effect: &mut Effect, step: &mut Step) -> Result<()> {
        let old = old.as_document().map(Document::to_bytes).unwrap_or_default();
        let new = self.parsed.rewrite(&old, effect, self.writer.context)?;
        // One that is nested too deep is refused below.
        let new = new.map(|new| as_stored(&new, &self.writer.series.fields).unwrap_or(new));
        if new.as_ref() != Some(&old) {
            new.map_or(Ok(()), |new| self.add(new, Some(&old), step))?;
            if self.turn.feed().is_some() {
                step.fed.note(Some(&old), None);
            }
            step.removed.push(row);
            effect.modified += 1;
        }
        Ok(())
    }

    fn change_all(&mut self, found: &Found, effect: &mut Effect, batch: &mut Batch) -> Result<()> {
        let (place, mut step) = (found.removal(), Step::default());
        if self.parsed.is_delete() && self.turn.feed().is_none() {
            (effect.matched, effect.modified) =
                (effect.matched + place.rows.len(), effect.modified + place.rows.len());
            step.removed = place.rows.clone();
            return self.commit(Some(&place), step, batch);
        }
        let documents = found.documents(&Fields::All)?;
        let changed = place.rows.iter().enumerate().try_for_each(|(index, &row)| {
            if step.takes_key || step.added_bytes > STEP_BYTES {
                self.commit(Some(&place), std::mem::take(&mut step), batch)?;
                self.writer.context.check()?;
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
        Step { removed, added, fed, .. }: Step,
        batch: &mut Batch,
    ) -> Result<()> {
        let removal = place.filter(|_| !removed.is_empty()).map(|place| Removal {
            segment: place.segment.clone(),
            block: place.block,
            rows: removed,
        });
        let (removals, documents): (Vec<_>, Vec<&[u8]>) =
            (removal.into_iter().collect(), added.iter().map(|(new, _)| &new[..]).collect());
        let mut commit = |removals: Vec<Removal>| {
            let (writer, is_delete) = (self.writer, self.parsed.is_delete());
            let mut note =
                if is_delete { writer.note_deletes(&removals)? } else { Note::new(&writer.collection.name) };
            for (place, (_, old)) in added.iter().enumerate() {
                note.add(match old {
                    None => Event::Insert { place, count: 1 },
                    Some(old) => Event::of_change(self.parsed.kind(), place, old),
                });
            }
            let rows = (!documents.is_empty())
                .then(|| checked_rows(&documents, &writer.series.fields))
                .transpose()?;
            writer.commit(Commit { removals, rows, note, fresh: None }, batch)
        };
        let lsn = commit(removals);
        if let Some(feed) = self.turn.feed().filter(|_| lsn.is_ok()) {
            feed.push(fed);
        }
        batch.commit_ended(lsn)
    }
}
