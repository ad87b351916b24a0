//! What a collection holds, and whether it is whole.

use std::sync::Arc;

use balde_query::{Collator, Context, Filter, Find, Parser, Result};
use balde_store::Sizes;
use balde_value::{Document, Str};

use super::{Collection, Database, Storage};
use crate::Namespace;
use crate::buckets::Buckets;
use crate::measurements::Measurements;
use crate::ordinary::TableSource;

#[derive(Default)]
pub struct Statistics {
    pub documents: u64,
    /// The documents as BSON, or for a time series as columns in memory.
    pub data_bytes: u64,
    /// An ordinary collection shares its files with all others, and counts as its BSON here too.
    pub stored_bytes: u64,
    /// Each index's name, and the size of its entries before compression.
    pub index_bytes: Vec<(Str, u64)>,
}

impl Statistics {
    pub fn total_bytes(&self) -> u64 {
        self.stored_bytes + self.index_bytes.iter().map(|(_, bytes)| bytes).sum::<u64>()
    }
}

impl Database {
    pub fn statistics(&self, collection: &Collection) -> Result<Statistics> {
        let sizes = |bytes_of: &dyn Fn(u32) -> u64| {
            let name = |index: &crate::IndexEntry| {
                index.specification.get("name").as_str().unwrap_or_default().into()
            };
            collection.entry.ready_indexes().map(|index| (name(index), bytes_of(index.id))).collect()
        };
        let of_series = |series: &Measurements| {
            let Sizes { rows, flat_bytes, stored_bytes, .. } = series.generation.sizes();
            Statistics { documents: rows, data_bytes: flat_bytes, stored_bytes, index_bytes: sizes(&|_| 0) }
        };
        Ok(match &collection.storage {
            Storage::Series(series) => of_series(series),
            Storage::Rollup(rollup) => of_series(&rollup.states),
            Storage::Table(table) => {
                let counts = table.keyspace.counts(self.store.shard().latest())?;
                let index_bytes = sizes(&|id| counts.index(id).bytes);
                Statistics {
                    documents: counts.documents,
                    data_bytes: counts.bytes,
                    stored_bytes: counts.bytes,
                    index_bytes,
                }
            }
            Storage::View => Statistics::default(),
        })
    }

    fn buckets_of(&self, collection: &Collection) -> Result<Option<Buckets>> {
        let definition = &collection.entry.definition;
        let (Storage::Series(series), Some(options)) = (&collection.storage, definition.time_series()) else {
            return Ok(None);
        };
        let (measurements, collator) =
            (series.source(self.unexpired(collection)?), Collator::parse(&definition.collation)?);
        Ok(Some(Buckets { measurements, options: options.clone(), collator }))
    }

    /// The buckets that `name` stands for, if it is `system.buckets.` and the name of a time series.
    pub(crate) fn buckets(&self, name: &Namespace) -> Result<Option<Buckets>> {
        name.without_buckets_prefix()
            .and_then(|name| self.collection(&name))
            .map_or(Ok(None), |collection| self.buckets_of(&collection))
    }

    /// Nothing unless the collection is a time series.
    pub fn series_statistics(
        &self,
        collection: &Collection,
        context: &Arc<Context>,
    ) -> Result<Option<Document>> {
        let Some(buckets) = self.buckets_of(collection)? else { return Ok(None) };
        let (mut statistics, source) = (buckets.statistics(context)?, &buckets.measurements);
        statistics.push("queries", source.usage.lock().describe(source.fields.meta.as_deref()));
        Ok(Some(statistics))
    }

    /// Nothing unless the collection is a rollup.
    pub fn rollup_statistics(&self, collection: &Collection) -> Result<Option<Document>> {
        let Storage::Rollup(rollup) = &collection.storage else { return Ok(None) };
        Ok(Some(rollup.open(self, &collection.entry)?.statistics()))
    }

    /// Reads every document and index entry. Returns how many documents there are, and what is wrong.
    pub fn validate(
        &self,
        collection: &Arc<Collection>,
        context: &Arc<Context>,
    ) -> Result<(u64, Vec<String>)> {
        collection.check_not_view()?;
        let Storage::Series(series) = &collection.storage else {
            return TableSource::open(self, &collection.name)?
                .map_or(Ok((0, Vec::new())), |table| table.validate(context));
        };
        let source = series.source(Filter::ALWAYS);
        let (mut stream, mut rows) =
            (Parser::new(context.clone()).find(&Find::default())?.open(&source, context)?, 0);
        while let Some(batch) = stream.next()? {
            rows += batch.len();
        }
        let listed = source.snapshot.rows();
        Ok((
            rows as u64,
            (rows != listed)
                .then(|| format!("{listed} measurements are listed, and {rows} were read"))
                .into_iter()
                .collect(),
        ))
    }
}
