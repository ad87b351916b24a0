//! Making, changing, renaming and dropping collections.

use std::sync::Arc;

use balde_query::{Code, Options, Result, ensure, fail};
use balde_value::Document;

use super::{Collection, Database, Storage};
use crate::catalog::Entry;
use crate::changes::{Event, Note};
use crate::{Definition, Namespace, Snapshots, Stored};

impl Database {
    /// Makes a collection from the options of the `create` command. Making it again with the
    /// same options does nothing.
    pub fn create(self: &Arc<Self>, name: &Namespace, options: &Document) -> Result<()> {
        let definition = Definition::parse(options)?;
        name.check_creatable()?;
        Snapshots::check_view(self, name, &definition)?;
        loop {
            if let Some(existing) = self.collection(name) {
                ensure!(
                    existing.entry.definition == definition,
                    Code::NAMESPACE_EXISTS,
                    "{name} exists with other options"
                );
                break;
            }
            self.try_create(name, definition.clone(), Vec::new())?;
        }
        self.sync()
    }

    /// The collection, which is made as an ordinary one if it does not exist.
    pub(crate) fn existing_or_new(&self, name: &Namespace) -> Result<Arc<Collection>> {
        loop {
            if let Some(collection) = self.collection(name) {
                return Ok(collection);
            }
            name.check_creatable()?;
            self.try_create(name, Definition::default(), Vec::new())?;
        }
    }

    /// Does nothing if the name is taken.
    pub(crate) fn try_create(
        &self,
        name: &Namespace,
        definition: Definition,
        indexes: Vec<Document>,
    ) -> Result<()> {
        self.check_case(&name.database)?;
        let entry = Entry::new(definition, indexes);
        let generation = entry.generation;
        let collection = Collection::new(name.clone(), entry, || self.store.new_generation(generation));
        self.check(&collection)?;
        if let Storage::Rollup(rollup) = &collection.storage {
            rollup.start(self)?;
        }
        self.replace(&[(name, None, Some(collection))], Note::default()).map(drop)
    }

    /// Fails if the collection's validator or rules cannot be used.
    pub(super) fn check(&self, collection: &Collection) -> Result<()> {
        crate::index_spec::check_rules(&collection.entry)?;
        collection.entry.definition.validation.as_ref().map_or(Ok(()), |_| self.schema(collection).map(drop))
    }

    fn check_case(&self, database: &str) -> Result<()> {
        let databases = self.collections.read();
        if !databases.contains_key(database)
            && let Some(other) = databases.keys().find(|other| other.eq_ignore_ascii_case(database))
        {
            fail!(
                Code::DATABASE_DIFFERS_IN_CASE,
                "the database {database} differs only in case from {other}, which exists"
            );
        }
        Ok(())
    }

    /// Applies the options of `collMod`, and returns the old and new values that it reports.
    pub fn modify(self: &Arc<Self>, name: &Namespace, options: &Document) -> Result<Document> {
        let mut reply = Document::new();
        let change = |entry: &mut Entry| {
            let mut options = Options::new("collMod", options);
            entry.definition.modify(&mut options)?;
            let index = options.document("index")?;
            options.finish()?;
            reply =
                index.map_or(Ok(Document::new()), |index| super::indexing::modify_index(entry, &index))?;
            Snapshots::check_view(self, name, &entry.definition)
        };
        self.settle_old_cutoffs(&*self.alter(|| self.existing(name), change)?)?;
        self.sync().map(|()| reply)
    }

    /// Only the catalog changes, whatever the collection's size and even across databases.
    pub fn rename(&self, from: &Namespace, to: &Namespace, replaces_target: bool) -> Result<()> {
        ensure!(from != to, Code::ILLEGAL_OPERATION, "a collection cannot be renamed to its own name");
        to.check_creatable()?;
        loop {
            let (source, target) = (self.existing(from)?, self.collection(to));
            source.check_not_view()?;
            ensure!(
                self.rollups_of(from).is_empty(),
                Code::ILLEGAL_OPERATION,
                "{from} cannot be renamed while it has a rollup"
            );
            let may_replace = |target: &Arc<Collection>| replaces_target && target.check_not_view().is_ok();
            ensure!(target.as_ref().is_none_or(may_replace), Code::NAMESPACE_EXISTS, "{to} exists already");
            self.check_case(&to.database)?;
            let renamed = source.changed(to, source.entry.clone());
            if self.replace(
                &[(to, target.as_deref(), Some(renamed)), (from, Some(&source), None)],
                Note::of_rename(from, to),
            )? {
                return self.sync();
            }
        }
    }

    /// Returns the collection that was dropped, if there was one. It is durable after a [`Database::sync`].
    pub fn drop_collection(&self, name: &Namespace) -> Result<Option<Arc<Collection>>> {
        while let Some(collection) = self.collection_or_buckets(name) {
            let note = collection
                .check_not_view()
                .map_or_else(|_| Note::default(), |()| Note::new(&collection.name));
            if self.replace(&[(&collection.name, Some(&collection), None)], note.with(Event::Drop))? {
                return Ok(Some(collection));
            }
        }
        Ok(None)
    }

    /// Writes a time series' fresh rows to a segment.
    pub fn flush(&self, name: &Namespace) -> Result<()> {
        match &self.existing(name)?.storage {
            Storage::Series(series) => self.store.flush(&series.generation).stored(),
            _ => Ok(()),
        }
    }

    /// Puts the collection in its smallest form, and returns how many bytes that saved.
    pub fn compact(&self, name: &Namespace) -> Result<u64> {
        let collection = self.existing(name)?;
        collection.check_not_view()?;
        let before = self.statistics(&collection)?.stored_bytes;
        match &collection.storage {
            Storage::Series(series) => self.store.compact(&series.generation).stored()?,
            _ => self.store.compact_keys().stored()?,
        }
        Ok(before.saturating_sub(self.statistics(&collection)?.stored_bytes))
    }
}
