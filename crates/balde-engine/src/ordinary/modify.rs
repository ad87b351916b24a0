//! Updates and deletes.
//!
//! A statement on one document finds it and changes it under the table's lock. One on many finds
//! them in a snapshot, so that none is met twice, and takes the lock for a step at a time, in
//! which it reads and tests them again.

use std::sync::Arc;

use balde_query::{Code, Filter, Result, SortKeys, error};
use balde_value::bson::RawValue;
use balde_value::vector::documents_with;
use balde_value::{Document, Fields};

use super::access::Reading;
use super::hint::Choice;
use super::walk::{Step, Walk};
use super::{Edit, TableSource};
use crate::database::Storage;
use crate::write::{Batch, Effect, Image, Parsed};
use crate::{Collection, Database};

/// How a statement finds its documents.
pub struct Search {
    filter: Filter,
    fields: Fields,
    sort: Option<SortKeys>,
    choice: Choice,
}

impl Search {
    pub fn new(filter: Filter) -> Search {
        Search { fields: filter.fields(), filter, sort: None, choice: Choice::Planner }
    }

    /// The first document, as of the edit's last commit.
    pub fn first(&self, edit: &Edit) -> Result<Option<(u64, Vec<u8>)>> {
        let reading = Reading { schema: edit.schema, kv: edit.kv(), counts: edit.counts().clone().into() };
        let access = reading.plan(&self.filter, self.sort.as_ref(), &self.choice)?;
        edit.table.note_use(&access);
        let sort = self.sort.as_ref().filter(|_| !access.is_sorted());
        let (mut walk, mut best) = (Walk::new(access, &reading, 1)?, None::<(u64, Vec<u8>)>);
        while let Some(step) = walk.next(reading.kv, edit.context)? {
            edit.context.check()?;
            let found =
                step.read(edit.schema.keyspace, reading.kv, (&self.filter, &self.fields), edit.context)?;
            let earlier = best.take();
            let rivals: Vec<(u64, &[u8])> = earlier
                .iter()
                .map(|(record, document)| (*record, &document[..]))
                .chain(found.iter())
                .collect();
            let first = match sort {
                Some(sort) => {
                    let mut keys = Fields::NONE;
                    sort.add_fields(&mut keys);
                    let documents =
                        documents_with(&rivals.iter().map(|rival| rival.1).collect::<Vec<_>>(), &keys)?;
                    sort.order(&documents, Some(1), edit.context)?.first().map(|&row| rivals[row as usize])
                }
                None => rivals.first().copied(),
            };
            best = first.map(|(record, document)| (record, document.to_vec()));
            if best.is_some() && sort.is_none() {
                break;
            }
        }
        Ok(best)
    }
}

/// A statement on a table.
struct OnTable<'a> {
    parsed: &'a Parsed<'a>,
    search: Search,
}

impl OnTable<'_> {
    fn change(&self, edit: &mut Edit, record: u64, old: &[u8], effect: &mut Effect) -> Result<()> {
        let new = self.parsed.rewrite(old, effect, edit.context)?;
        if new.as_deref() != Some(old) {
            edit.update_kind = self.parsed.kind();
            edit.set(record, old, new)?;
            effect.modified += 1;
        }
        Ok(())
    }

    /// Changes the first document, or upserts if there is none.
    fn change_one(&self, edit: &mut Edit, effect: &mut Effect) -> Result<()> {
        if let Some((record, old)) = self.search.first(edit)? {
            return self.change(edit, record, &old, effect);
        }
        if let Some(document) = self.parsed.upserted()? {
            let stored = edit.insert(&document.to_bytes())?;
            effect.upserted = RawValue::document(stored).field("_id")?.to_value()?;
            let document =
                self.parsed.returns(Image::After).then(|| Document::from_bytes(stored)).transpose()?;
            effect.document = self.parsed.project(document, edit.context)?;
        }
        Ok(())
    }

    fn change_many(
        &self,
        database: &Database,
        collection: &Arc<Collection>,
        batch: &mut Batch,
        effect: &mut Effect,
    ) -> Result<()> {
        let (Search { filter, fields, choice, .. }, context) = (&self.search, &batch.write.context.clone());
        let Some(table) = TableSource::open(database, &collection.name)? else { return Ok(()) };
        let (reading, keyspace) = (table.reading(), table.schema.keyspace);
        let is_same = |current: &Collection| current.entry.generation == collection.entry.generation;
        let gone = || {
            error!(
                Code::QUERY_PLAN_KILLED,
                "{} was dropped, renamed or changed during the write", collection.name
            )
        };
        if !database.schema(collection).is_ok_and(|schema| Arc::ptr_eq(schema, &table.schema))
            && !matches!(choice, Choice::Planner)
        {
            return Err(gone());
        }
        let access = reading.plan(filter, None, choice)?;
        table.table.note_use(&access);
        let mut walk = Walk::new(access, &reading, 256)?;
        while let Some(step) = walk.next(reading.kv, context)? {
            context.check()?;
            let candidates = Step::List(
                step.read(keyspace, reading.kv, (filter, fields), context)?
                    .iter()
                    .map(|found| found.0)
                    .collect(),
            );
            while candidates.len() > 0 {
                let current = database
                    .collection(&collection.name)
                    .filter(|current| is_same(current))
                    .ok_or_else(gone)?;
                let Some(mut edit) = batch.edit(database, &current)? else { continue };
                let found = candidates.read(keyspace, edit.kv(), (filter, fields), context)?;
                let changed = found.iter().try_for_each(|(record, old)| {
                    // An update can make documents much larger than those that were read.
                    if edit.is_full() {
                        batch.committed(edit.commit(None)?);
                        context.check()?;
                    }
                    self.change(&mut edit, record, old, effect)
                });
                // The documents before one that fails stay changed.
                batch.committed(edit.commit(None)?);
                changed?;
                break;
            }
        }
        Ok(())
    }
}

/// Runs one statement on a table, and records its effect. It records none if the collection has
/// changed and has to be looked up again.
pub fn modify(
    database: &Database,
    collection: &Arc<Collection>,
    parsed: &Parsed,
    batch: &mut Batch,
) -> Result<()> {
    let choice = parsed.hint.choose(database.schema(collection)?, &collection.entry)?;
    let search = Search { sort: parsed.sort.clone(), choice, ..Search::new(parsed.filter.clone()) };
    let (statement, mut effect) = (OnTable { parsed, search }, Effect::default());
    if let (true, Storage::Table(table)) = (parsed.statement.many, &collection.storage) {
        let _running = table.long_statements.read();
        if table.with_gate(|gate| collection.entry.version < gate.min_version) {
            return Ok(());
        }
        statement.change_many(database, collection, batch, &mut effect)?;
        if effect.matched > 0 || !parsed.statement.upserts() {
            batch.finish(effect);
            return Ok(());
        }
    }
    let Some(mut edit) = batch.edit(database, collection)? else { return Ok(()) };
    statement.change_one(&mut edit, &mut effect)?;
    batch.finish(effect);
    let lsn = edit.commit(batch.retry_record());
    batch.commit_ended(lsn)
}
