//! Documents in memory, with indexes that are built as lookups ask for them.

use std::borrow::Borrow;
use std::sync::Arc;

use balde_value::{Path, Value, Vector};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::search::{IndexPaths, Search, for_each_key, order_key};
use crate::context::Reservation;
use crate::{Batches, Collator, Context, Result, Scan, ScanRequest, Source};

pub struct Table {
    pub documents: Vec<Value>,
    collator: Collator,
    indexes: Mutex<HashMap<IndexPaths, Arc<Index>>>,
    _reservation: Option<Reservation>,
}

/// Rows by the value that they are equal to at one path, each list in the order of another.
struct Index {
    rows: HashMap<Value, Vec<u32>>,
    /// Each row's value at the ordering path, unless there is none or it goes through arrays.
    order_keys: Option<Vec<Value>>,
}

impl Table {
    pub fn new(documents: Vec<Value>, collator: &Collator, reservation: Option<Reservation>) -> Table {
        Table { documents, collator: collator.clone(), indexes: Mutex::default(), _reservation: reservation }
    }

    fn index(&self, paths: IndexPaths) -> Arc<Index> {
        let build = |(equal, order): &IndexPaths| {
            let mut rows: HashMap<Value, Vec<u32>> = HashMap::new();
            for (row, document) in (0..).zip(&self.documents) {
                for_each_key(document, equal.as_ref(), &self.collator, |key| {
                    let listed = rows.entry(key).or_default();
                    listed.extend((listed.last() != Some(&row)).then_some(row));
                });
            }
            let order_keys: Option<Vec<Value>> = order.as_ref().and_then(|path| {
                self.documents.iter().map(|document| order_key(document, path, &self.collator)).collect()
            });
            if let Some(keys) = &order_keys {
                rows.values_mut().for_each(|listed| listed.sort_by_key(|&row| &keys[row as usize]));
            }
            Arc::new(Index { rows, order_keys })
        };
        self.indexes.lock().entry(paths).or_insert_with_key(build).clone()
    }

    /// The rows, in order, that a filter would find equal to any of `values` at `path`.
    pub fn rows_equal<'a>(&self, path: &Path, values: impl IntoIterator<Item = &'a Value>) -> Vec<u32> {
        self.index((Some(path.clone()), None))
            .rows_with(values.into_iter().map(|value| self.collator.key(value)))
    }

    pub fn pick(&self, rows: &[u32]) -> impl Iterator<Item = Value> {
        rows.iter().map(|&row| self.documents[row as usize].clone())
    }
}

impl Index {
    fn rows_with(&self, keys: impl Iterator<Item = impl Borrow<Value>>) -> Vec<u32> {
        let mut rows: Vec<u32> =
            keys.filter_map(|key| self.rows.get(key.borrow())).flatten().copied().collect();
        rows.sort_unstable();
        rows.dedup();
        rows
    }
}

impl Source for Table {
    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let search = Search::of(&request);
        let (index, batch) =
            (self.index(search.paths()), |rows: &[u32]| Vector::Values(self.pick(rows).collect()));
        let batches = match &index.order_keys {
            Some(keys) => {
                let rows = index.rows.get(search.keys()[0]).map_or(&[][..], Vec::as_slice);
                let near = search.narrow(rows, |&row| [&keys[row as usize]; 2]);
                search.read_first(near, |range| Ok(batch(&rows[range])), context)?
            }
            None => vec![batch(&index.rows_with(search.keys().iter().copied()))],
        };
        Batches(batches).scan(request, context)
    }
}
