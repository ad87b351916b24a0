//! Building and removing indexes while the collection stays in use.
//!
//! An index is first entered as building, from when writes keep it up. The documents that were
//! already there are then added a few at a time, between other writes.

use std::ops::Range;
use std::sync::Arc;

use balde_query::{Code, Context, Options, Result, ensure, error, fail};
use balde_value::{Document, Value, doc};
use uuid::Uuid;

use super::{Collection, Database, Storage};
use crate::catalog::{Entry, IndexState};
use crate::index_spec::{self, ID_INDEX_NAME};
use crate::measurements::Writer;
use crate::ordinary::Edit;
use crate::write::Write;
use crate::{Definition, Namespace};

pub struct IndexCounts {
    pub before: usize,
    pub after: usize,
    pub made_collection: bool,
}

/// The sole right to add and remove the indexes of one collection, or to rebuild it.
pub(super) struct Turn<'a> {
    database: &'a Database,
    name: Namespace,
    uuid: Uuid,
}

impl<'a> Turn<'a> {
    pub(super) fn take(database: &'a Database, collection: &Collection) -> Result<Turn<'a>> {
        collection.check_not_view()?;
        let (busy, became_free) = &database.indexing;
        became_free.wait_while(&mut busy.lock(), |busy| !busy.insert(collection.entry.uuid));
        Ok(Turn { database, name: collection.name.clone(), uuid: collection.entry.uuid })
    }

    /// The collection as it is now, which may be under another name.
    pub(super) fn collection(&self) -> Result<Arc<Collection>> {
        let is_ours = |collection: &Collection| collection.entry.uuid == self.uuid;
        let found = self.database.collection(&self.name).filter(|named| is_ours(named));
        let found = found.or_else(|| self.database.collections_where(is_ours).pop());
        found.ok_or_else(|| error!(Code::NAMESPACE_NOT_FOUND, "{} was dropped", self.name))
    }

    fn alter(&self, mut change: impl FnMut(&mut Entry)) -> Result<Arc<Collection>> {
        let change = |entry: &mut Entry| {
            change(entry);
            Ok(())
        };
        self.database.alter(|| self.collection(), change)
    }

    fn build(&self, specifications: &[Document], context: &Arc<Context>) -> Result<()> {
        self.alter(|entry| {
            specifications.iter().for_each(|index| entry.add_index(index.clone(), IndexState::Building))
        })?;
        let mut remaining = None;
        while remaining.as_ref().is_none_or(|records: &Range<u64>| !records.is_empty()) {
            context.check()?;
            let collection = self.collection()?;
            if let Storage::Series(series) = &collection.storage {
                if specifications.iter().any(|index| index.contains("unique")) {
                    Writer::new(self.database, &collection, series, &Write::new(context.clone()))?
                        .check_existing()?;
                }
                break;
            }
            if let Some(mut edit) = Edit::begin(self.database, &collection, context)? {
                let records = remaining.get_or_insert_with(|| edit.counts().records());
                edit.index_existing(records)?;
                edit.commit(None)?;
            }
        }
        let is_renewed = |old: &Document| specifications.iter().any(|new| new.get("name") == old.get("name"));
        self.alter(|entry| {
            entry
                .indexes
                .retain(|index| index.state != IndexState::Ready || !is_renewed(&index.specification));
            let built = entry.indexes.iter_mut().filter(|index| index.state == IndexState::Building);
            built.for_each(|index| index.state = IndexState::Ready);
        })
        .map(drop)
    }

    /// Removes the indexes in `ids`, and any that are unfinished.
    fn remove(&self, ids: &[u32]) -> Result<()> {
        let collection = self.alter(|entry| {
            let unwanted = entry
                .indexes
                .iter_mut()
                .filter(|index| ids.contains(&index.id) || index.state != IndexState::Ready);
            unwanted.for_each(|index| index.state = IndexState::Removing)
        })?;
        if let Storage::Table(table) = &collection.storage {
            for index in collection.entry.indexes.iter().filter(|index| index.state == IndexState::Removing) {
                table.keyspace.purge_index(&self.database.store, index.id)?;
            }
        }
        self.alter(|entry| entry.indexes.retain(|index| index.state != IndexState::Removing)).map(drop)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.database.indexing.0.lock().remove(&self.uuid);
        self.database.indexing.1.notify_all();
    }
}

impl Database {
    /// Builds all of the indexes that are new or, if one fails, none.
    pub fn create_indexes(
        &self,
        name: &Namespace,
        specifications: &[Value],
        context: &Arc<Context>,
    ) -> Result<IndexCounts> {
        let made_collection = self.collection(name).is_none();
        if made_collection {
            // A mistake in an index should not leave an empty collection behind.
            index_spec::new_among(
                &Entry::new(Definition::default(), Vec::new()),
                specifications,
                &self.parser(),
            )?;
        }
        let turn = Turn::take(self, &*self.existing_or_new(name)?)?;
        let entry = &turn.collection()?.entry;
        let (before, new) =
            (entry.ready_indexes().count(), index_spec::new_among(entry, specifications, &self.parser())?);
        if !new.is_empty() {
            // If even that fails, the next start removes what is left.
            turn.build(&new, context).inspect_err(|_| _ = turn.remove(&[]))?;
        }
        let after = turn.collection()?.entry.ready_indexes().count();
        self.sync().map(|()| IndexCounts { before, after, made_collection })
    }

    /// `which` is a name, a key, an array of names, or `"*"`. Returns how many indexes there were.
    pub fn drop_indexes(&self, name: &Namespace, which: &Value) -> Result<usize> {
        let turn = Turn::take(self, &*self.existing(name)?)?;
        let entry = &turn.collection()?.entry;
        let is_id = |index: &Document| {
            entry.definition.is_table() && index.get("name").as_str() == Some(ID_INDEX_NAME)
        };
        let mut ids = Vec::new();
        for one in which.as_array().unwrap_or(std::slice::from_ref(which)) {
            if one.as_str() == Some("*") {
                ids.extend(
                    entry.ready_indexes().filter(|index| !is_id(&index.specification)).map(|index| index.id),
                );
                continue;
            }
            ensure!(
                matches!(one, Value::String(_) | Value::Document(_)),
                Code::TYPE_MISMATCH,
                "an index is named by a string or a key"
            );
            match index_spec::named_by(entry, one).collect::<Vec<_>>()[..] {
                [] => {}
                [index] if is_id(&index.specification) => {
                    fail!(Code::INVALID_OPTIONS, "the _id index cannot be dropped")
                }
                [index] => ids.push(index.id),
                _ => fail!(181, "several indexes have the key {one}; give a name"),
            }
        }
        turn.remove(&ids)?;
        self.settle_old_cutoffs(&*turn.collection()?)?;
        self.sync().map(|()| entry.ready_indexes().count())
    }

    pub(super) fn remove_unfinished_indexes(&self, collection: &Collection) -> Result<()> {
        Turn::take(self, collection)?.remove(&[])
    }
}

/// Applies the `index` option of `collMod`.
pub fn modify_index(entry: &mut Entry, change: &Document) -> Result<Document> {
    let invalid = Code::INVALID_OPTIONS;
    let mut options = Options::new("the index of collMod", change);
    let which = match (options.string("name")?, options.document("keyPattern")?) {
        (Some(name), None) => Value::String(name),
        (None, Some(key)) => key.into(),
        _ => fail!(invalid, "the index of collMod needs either a name or a keyPattern"),
    };
    let (hidden, expiry) = (options.bool("hidden")?, options.take("expireAfterSeconds"));
    options.refuse(&["unique", "prepareUnique", "forceNonUnique"])?;
    options.finish()?;
    ensure!(
        hidden.is_some() || !expiry.is_missing(),
        invalid,
        "the index of collMod needs 'hidden' or 'expireAfterSeconds'"
    );

    let id = index_spec::named_by(entry, &which).next().map(|index| index.id);
    let index = entry.indexes.iter_mut().find(|index| Some(index.id) == id);
    let index =
        &mut index.ok_or_else(|| error!(Code::INDEX_NOT_FOUND, "there is no index {which}"))?.specification;
    let (mut reply, is_id) = (Document::new(), index.get("name").as_str() == Some(ID_INDEX_NAME));
    if !expiry.is_missing() {
        ensure!(!is_id, invalid, "the _id index cannot expire documents");
        let seconds = index_spec::parse_expiry(&expiry, &index.part("key"), &entry.definition, invalid)?;
        let long = |seconds: &Value| seconds.as_exact_i64();
        reply.extend(doc! {"expireAfterSeconds_old": long(index.get("expireAfterSeconds")), "expireAfterSeconds_new": long(&seconds)});
        index.set("expireAfterSeconds", seconds);
    }
    if let Some(hidden) = hidden.filter(|&hidden| hidden != index.contains("hidden")) {
        ensure!(!is_id, Code::BAD_VALUE, "the _id index cannot be hidden");
        reply.extend(doc! {"hidden_old": !hidden, "hidden_new": hidden});
        index.set("hidden", hidden.then_some(true));
    }
    Ok(reply)
}
