//! Work that nobody asks for: expiry, and clearing up after a crash.

use std::sync::Arc;

use balde_query::Result;
use balde_value::{Document, Value, doc};

use super::Database;
use crate::catalog::IndexState;
use crate::write::{Action, Modify, Statement, Write};

impl Database {
    pub(super) fn undo_unfinished_work(&self) -> Result<()> {
        for temporary in self.collections_where(|collection| collection.name.is_temporary()) {
            self.drop_collection(&temporary.name)?;
        }
        let unfinished = self.collections_where(|each| {
            each.entry.indexes.iter().any(|index| index.state != IndexState::Ready)
        });
        unfinished.iter().try_for_each(|collection| self.remove_unfinished_indexes(collection))
    }

    /// Deletes the documents that TTL indexes have expired, and retry records that are too old to
    /// be needed. Call it every minute or so.
    pub fn expire(&self) -> Result<()> {
        let seconds_of = |index: &Document| index.get("expireAfterSeconds").as_exact_i64();
        let mut result = self.retries.expire();
        let expiring = self.collections_where(|each| {
            each.entry.ready_indexes().any(|index| seconds_of(&index.specification).is_some())
        });
        // A round can take long, and by its turn a name may have other indexes or be another collection's.
        for collection in expiring.iter().filter_map(|listed| self.collection(&listed.name)) {
            let deletes =
                collection.entry.ready_indexes().map(|index| &index.specification).filter_map(|index| {
                    let cutoff = Value::Date(self.now_ms() - seconds_of(index)? * 1000);
                    let field = index.get("key").as_document()?.first()?.0.clone();
                    let expired = Document::from_iter([(field, doc! {"$lte": cutoff}.into())]);
                    let covered =
                        index.get("partialFilterExpression").as_document().cloned().unwrap_or_default();
                    let collation = Some(
                        index
                            .get("collation")
                            .as_document()
                            .cloned()
                            .unwrap_or_else(|| doc! {"locale": "simple"}),
                    );
                    let filter = doc! {"$and": Value::from_iter([expired, covered])};
                    Some((
                        collection.name.clone(),
                        Statement::Modify(Modify {
                            many: true,
                            collation,
                            ..Modify::new(filter, Action::Delete)
                        }),
                    ))
                });
            let write = Write { ordered: false, durable: false, ..Write::new(Arc::new(self.context())) };
            // One collection's failure must not keep the others from expiring.
            result = result.and(
                self.write(&write, &deletes.collect::<Vec<_>>()).and_then(|report| report.first_error()),
            );
        }
        result
    }
}
