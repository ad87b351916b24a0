//! Updates and deletes.
//!
//! A statement on one document finds it and changes it under the table's lock. One on many finds
//! them in a snapshot, so that none is met twice, and takes the lock for a step at a time, in
//! which it reads and tests them again.

use std::sync::Arc;

use balde_query::{
    Batches, Code, Collator, Context, Filter, Parser, Pipeline, Result, SortKeys, Update, ensure, error,
};
use balde_value::bson::RawValue;
use balde_value::vector::documents_with;
use balde_value::{Document, Fields, Vector};

use super::access::Reading;
use super::hint::Choice;
use super::walk::{Step, Walk};
use super::{Edit, TableSource};
use crate::write::{Action, Batch, Effect, Image, Modify};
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

/// A statement that has been parsed.
struct Parsed<'a> {
    statement: &'a Modify,
    search: Search,
    /// Absent for a delete.
    update: Option<Update>,
    upserts: bool,
    projection: Option<Pipeline>,
}

impl<'a> Parsed<'a> {
    fn new(
        database: &Database,
        collection: Option<&Collection>,
        statement: &'a Modify,
        batch: &Batch,
    ) -> Result<Parsed<'a>> {
        let schema = collection.map(|collection| database.schema(collection)).transpose()?;
        let mut parser = Parser::new(batch.write.context.clone());
        parser.collator = match &statement.collation {
            Some(collation) if !collation.is_empty() => Collator::parse(collation)?,
            _ => schema.map(|schema| schema.collator.clone()).unwrap_or_default(),
        };
        parser.bind_constants(&batch.write.variables)?;
        let mut search = Search::new(parser.filter(&statement.filter)?);
        let (mut hint, mut sort) = (statement.hint.clone(), statement.sort.clone());
        hint.take_natural_order(&mut sort)?;
        if !sort.is_empty() {
            ensure!(
                !statement.many,
                Code::FAILED_TO_PARSE,
                "a statement on many documents cannot have a sort"
            );
            search.sort = Some(SortKeys::parse(&sort, &parser.collator)?);
        }
        if let Some((collection, schema)) = collection.zip(schema) {
            search.choice = hint.choose(schema, &collection.entry)?;
        }
        let fields = statement.returns.as_ref().map(|(_, fields)| fields).filter(|fields| !fields.is_empty());
        let projection = fields.map(|fields| parser.projection_for(fields, &search.filter)).transpose()?;
        let Action::Update { specification, array_filters, constants, upsert } = &statement.action else {
            return Ok(Parsed { statement, search, update: None, upserts: false, projection });
        };
        ensure!(
            constants.is_empty() || specification.as_array().is_some(),
            51198,
            "only a pipeline can have constants"
        );
        constants.iter().for_each(|(name, value)| parser.bind_constant(name, value.clone()));
        let update = parser.update(specification, array_filters, &statement.filter, &search.filter)?;
        ensure!(
            !statement.many || !update.is_replacement(),
            Code::FAILED_TO_PARSE,
            "a replacement cannot be made to many documents"
        );
        Ok(Parsed { statement, search, update: Some(update), upserts: *upsert, projection })
    }

    fn returns(&self, image: Image) -> bool {
        self.statement.returns.as_ref().is_some_and(|(wanted, _)| *wanted == image)
    }

    fn project(&self, document: Option<Document>, context: &Arc<Context>) -> Result<Option<Document>> {
        let (Some(projection), Some(document)) = (&self.projection, &document) else { return Ok(document) };
        let source = Batches(vec![Vector::from_values(vec![document.clone().into()])]);
        Ok(projection
            .clone()
            .open(&source, context)?
            .next()?
            .and_then(|row| row.get(0).as_document().cloned()))
    }

    fn change(&self, edit: &mut Edit, record: u64, old: &[u8], effect: &mut Effect) -> Result<()> {
        let returns = |image| self.returns(image);
        let before = (self.update.is_some() || returns(Image::Before))
            .then(|| Document::from_bytes(old))
            .transpose()?;
        let after = self
            .update
            .as_ref()
            .zip(before.as_ref())
            .map(|(update, before)| update.apply(before))
            .transpose()?;
        let new = after.as_ref().map(Document::to_bytes);
        // Before the change, which must not be made if its document cannot be returned.
        effect.document = self.project(
            if returns(Image::After) { after } else { before.filter(|_| returns(Image::Before)) },
            edit.context,
        )?;
        if new.as_deref() != Some(old) {
            edit.set(record, Some(old), new)?;
            effect.modified += 1;
        }
        effect.matched += 1;

        Ok(())
    }

    /// Changes the first document, or upserts if there is none.
    fn change_one(&self, edit: &mut Edit, effect: &mut Effect) -> Result<()> {
        match (self.search.first(edit)?, &self.update) {
            (Some((record, old)), _) => self.change(edit, record, &old, effect),
            (None, Some(update)) if self.upserts => {
                let stored = edit.insert(&update.inserted()?.to_bytes())?;
                effect.upserted = RawValue::document(stored).field("_id")?.to_value()?;
                let document =
                    self.returns(Image::After).then(|| Document::from_bytes(stored)).transpose()?;
                effect.document = self.project(document, edit.context)?;
                Ok(())
            }
            _ => Ok(()),
        }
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
        let mut walk = Walk::new(reading.plan(filter, None, choice)?, &reading, 256)?;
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

/// Runs one statement on `collection`, which is a table or does not exist, and records its effect.
/// It records none if the collection has changed and has to be looked up again.
pub fn modify(
    database: &Database,
    collection: Option<&Arc<Collection>>,
    statement: &Modify,
    batch: &mut Batch,
) -> Result<()> {
    let parsed = Parsed::new(database, collection.map(|collection| &**collection), statement, batch)?;
    let (Some(collection), mut effect) = (collection, Effect::default()) else {
        batch.finish(Effect::default());
        return Ok(());
    };
    if statement.many {
        parsed.change_many(database, collection, batch, &mut effect)?;
        if effect.matched > 0 || !parsed.upserts {
            batch.finish(effect);
            return Ok(());
        }
    }
    let Some(mut edit) = batch.edit(database, collection)? else { return Ok(()) };
    parsed.change_one(&mut edit, &mut effect)?;
    batch.finish(effect);
    let lsn = edit.commit(batch.retry_record());
    batch.commit_ended(lsn)
}
