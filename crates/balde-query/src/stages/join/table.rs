//! Documents in memory, with indexes that are built as lookups ask for them.

use std::sync::Arc;

use balde_value::{Path, Value, Vector};
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::context::Reservation;
use crate::expr::Comparison;
use crate::filter::{Predicate, any_at};
use crate::sort::SortKeys;
use crate::{Batches, Collator, Context, Direction, Filter, Result, Scan, ScanRequest, Source};

/// The path that an index finds by, and the one that it orders by.
type IndexPaths = (Option<Path>, Option<Path>);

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

    /// Without an `equal` path, all rows are listed under null.
    fn index(&self, equal: Option<&Path>, order: Option<&Path>) -> Arc<Index> {
        let build = || {
            let mut rows: HashMap<Value, Vec<u32>> = HashMap::new();
            for (row, document) in (0..).zip(&self.documents) {
                let mut add = |value: &Value| {
                    let listed = rows.entry(self.collator.key(value).into_owned().or_null()).or_default();
                    listed.extend((listed.last() != Some(&row)).then_some(row));
                    false
                };
                _ = equal.map(|path| any_at(document, path, &mut add)).unwrap_or_else(|| add(&Value::Null));
            }
            let key_at = |path: &Path, document: &Value| {
                let value = path.iter().try_fold(document, |value, name| {
                    Some(value.field(name)).filter(|v| v.as_array().is_none())
                });
                value.map(|value| value.clone().or_null())
            };
            let order_keys: Option<Vec<Value>> =
                order.and_then(|path| self.documents.iter().map(|d| key_at(path, d)).collect());
            if let Some(keys) = &order_keys {
                rows.values_mut().for_each(|listed| listed.sort_by_key(|&row| &keys[row as usize]));
            }
            Arc::new(Index { rows, order_keys })
        };
        self.indexes.lock().entry((equal.cloned(), order.cloned())).or_insert_with(build).clone()
    }

    /// The rows, in order, that a filter would find equal to any of `values` at `path`.
    pub fn rows_equal<'a>(&self, path: &Path, values: impl IntoIterator<Item = &'a Value>) -> Vec<u32> {
        let index = self.index(Some(path), None);
        let mut rows: Vec<u32> = values
            .into_iter()
            .filter_map(|value| index.rows.get(&*self.collator.key(value)))
            .flatten()
            .copied()
            .collect();
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    pub fn pick(&self, rows: &[u32]) -> impl Iterator<Item = Value> {
        rows.iter().map(|&row| self.documents[row as usize].clone())
    }

    /// The first `limit` rows that pass, by one sort key, found by searching.
    fn first_sorted(
        &self,
        request: &ScanRequest,
        sort: &SortKeys,
        limit: usize,
        context: &Context,
    ) -> Result<Option<Vec<Vector>>> {
        let ([(path, direction)], true) = (&sort.paths[..], self.collator.is_simple()) else {
            return Ok(None);
        };
        let equality = request.filter.equalities().find(|(_, values)| values.len() == 1);
        let index = self.index(equality.as_ref().map(|(path, _)| *path), Some(path));
        let Some(keys) = &index.order_keys else { return Ok(None) };
        let mut rows = index
            .rows
            .get(equality.map_or(&Value::Null, |(_, values)| values[0]))
            .map_or(&[][..], Vec::as_slice);
        for (comparison, bound) in
            request.filter.comparisons_at(path).filter(|(_, bound)| **bound > Value::Null)
        {
            if !comparison.greater {
                rows = &rows[..rows.partition_point(|&row| keys[row as usize] <= *bound)];
            }
            if !comparison.less {
                rows = &rows[rows.partition_point(|&row| keys[row as usize] < *bound)..];
            }
        }
        let (mut batches, mut found, mut step) = (Vec::new(), 0, limit.saturating_add(1));
        while found < limit && !rows.is_empty() {
            let count = step.min(rows.len());
            let next = match direction {
                Direction::Ascending => rows.split_off(..count),
                Direction::Descending => rows.split_off(rows.len() - count..),
            };
            let batch = Vector::Values(self.pick(next.unwrap_or_default()).collect());
            found += request.filter.select(&batch, context)?.count();
            batches.push(batch);
            step = step.saturating_mul(4);
        }
        Ok(Some(batches))
    }
}

impl Source for Table {
    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let sorted = request
            .sort
            .as_ref()
            .and_then(|sort| Some(self.first_sorted(&request, &sort.keys, sort.limit?, context)));
        let batches = match sorted.transpose()?.flatten() {
            Some(batches) => batches,
            None => vec![Vector::Values(
                match request.filter.equalities().next().filter(|_| self.collator.is_simple()) {
                    Some((path, values)) => self.pick(&self.rows_equal(path, values)).collect(),
                    None => self.documents.clone().into(),
                },
            )],
        };
        Batches(batches).scan(request, context)
    }
}

impl Filter {
    pub fn conjuncts(&self) -> &[Filter] {
        if let Filter::And(conjuncts) = self { conjuncts } else { std::slice::from_ref(self) }
    }

    /// Paths at which every row that passes equals one of some values.
    pub fn equalities(&self) -> impl Iterator<Item = (&Path, Vec<&Value>)> {
        self.conjuncts().iter().filter_map(|conjunct| match conjunct {
            Filter::Path(path, predicate) => Some((path, predicate.equal_values()?)),
            _ => None,
        })
    }

    /// Comparisons that the value at `path` passes in every row that does, if it is no array.
    fn comparisons_at(&self, path: &Path) -> impl Iterator<Item = (Comparison, &Value)> {
        self.conjuncts().iter().filter_map(move |conjunct| match conjunct {
            Filter::Path(own, Predicate::Compare(comparison, bound)) if own == path => {
                Some((*comparison, bound))
            }
            Filter::Expr(condition) => {
                condition.0.as_comparison().filter(|found| found.0 == path).map(|found| (found.1, found.2))
            }
            _ => None,
        })
    }
}
