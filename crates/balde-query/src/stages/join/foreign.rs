//! The other collection of a lookup, and how it is searched.
//!
//! A collection that can find the keys quickly by itself is asked for them. Otherwise it is read
//! into memory, at once if it is small and else when it is first searched twice. One that does
//! not fit is scanned once for each batch of keys or, for a sub-pipeline, sorted into a file.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use balde_value::{Document, Path, Value, doc};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::collect;
use super::search::{IndexPaths, Search};
use super::sorted_copy::SortedCopy;
use super::table::Table;
use crate::context::Reservation;
use crate::stages::Stage;
use crate::{Context, Filter, Parser, Pipeline, Result, Scan, ScanRequest, SeriesFields, Source};

const SMALL_BYTES: usize = 1 << 20;
/// Documents take about this many times their BSON once they are values in a table.
const EXPANSION: usize = 6;

/// Sorting a collection into a file costs about as much as scanning it so many times.
const SCANS_PER_COPY: usize = 8;

pub struct Foreign {
    source: Arc<dyn Source>,
    /// For the collection's own stages and filters.
    pub parser: Parser,
    searches: AtomicUsize,
    table: OnceLock<Result<Option<Arc<Table>>>>,
    copies: Mutex<HashMap<IndexPaths, Result<Arc<SortedCopy>>>>,
}

impl Foreign {
    pub fn open(parser: &Parser, name: Option<&str>) -> Result<Foreign> {
        let (source, parser) = parser.enter(name)?;
        Ok(Foreign { source, parser, searches: 0.into(), table: OnceLock::new(), copies: Mutex::default() })
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.parser.context
    }

    pub fn is_small(&self) -> bool {
        self.source.size_bytes().is_some_and(|bytes| bytes <= SMALL_BYTES)
    }

    fn read(&self, filter: Filter) -> Result<Vec<Value>> {
        let stream = Pipeline::new(vec![Stage::Match(filter)]).open(&*self.source, self.context())?;
        collect(stream, self.context())
    }

    /// The whole collection in memory, if that is the way to search it by these paths.
    fn whole<'a>(&self, mut paths: impl Iterator<Item = &'a Path>) -> Result<Option<Arc<Table>>> {
        let source = &self.source;
        if !self.is_small()
            && (paths.any(|path| source.finds_quickly(path)) || self.searches.fetch_add(1, Relaxed) == 0)
        {
            return Ok(None);
        }
        let load = || {
            let mut reservation = Reservation::new(self.context());
            if !source.size_bytes().is_some_and(|bytes| reservation.resize(2 * EXPANSION * bytes)) {
                return Ok(None);
            }
            let documents = self.read(Filter::ALWAYS)?;
            reservation.resize(documents.iter().map(Value::size_bytes).sum());
            Ok(Some(Arc::new(Table::new(documents, &self.parser.collator, Some(reservation)))))
        };
        self.table.get_or_init(load).clone()
    }

    /// A sorted copy that serves `request`, once it is known that no table does and scans add up.
    fn copy_for(&self, request: &ScanRequest) -> Result<Option<Arc<SortedCopy>>> {
        let paths = Search::of(request).paths();
        let is_worthwhile = paths != (None, None)
            && self.context().allow_disk_use
            && self.searches.load(Relaxed) > SCANS_PER_COPY
            && !request.filter.equalities().any(|(path, _)| self.finds_quickly(path))
            && !matches!(&paths, (None, Some(order)) if self.finds_quickly(order));
        let build = |paths: &IndexPaths| {
            let documents = Pipeline::new(Vec::new()).open(&*self.source, self.context())?;
            SortedCopy::build(documents, paths.clone(), self.parser.collator.clone(), self.context())
                .map(Arc::new)
        };
        is_worthwhile.then(|| self.copies.lock().entry(paths).or_insert_with_key(build).clone()).transpose()
    }

    /// A filter for the documents that equal any of `values` at `path`.
    pub fn equal_to(&self, path: &Path, values: &[Value]) -> Result<Filter> {
        // `$in` would read these as patterns or operators.
        let (special, plain): (Vec<_>, Vec<_>) =
            values.iter().cloned().partition(|value| matches!(value, Value::Regex(_) | Value::Document(_)));
        let tests = special.into_iter().map(|value| doc! {"$eq": value}).chain([doc! {"$in": plain}]);
        let mut parser = self.parser.clone();
        let filters =
            tests.map(|test| parser.filter(&Document::from_iter([(path.to_string().into(), test.into())])));
        let mut filters = filters.collect::<Result<Vec<_>>>()?;
        Ok(if filters.len() == 1 { filters.remove(0) } else { Filter::Or(filters) })
    }

    /// A table with at least the documents that equal any of `values` at `path`.
    pub fn table_with(&self, path: &Path, values: impl FnOnce() -> Vec<Value>) -> Result<Arc<Table>> {
        match self.whole([path].into_iter())? {
            Some(table) => Ok(table),
            None => Ok(Arc::new(Table::new(
                self.read(self.equal_to(path, &values())?)?,
                &self.parser.collator,
                None,
            ))),
        }
    }

    /// Whether a scan of the collection itself finds a value at `path` about as fast as a table.
    pub fn finds_quickly(&self, path: &Path) -> bool {
        self.source.finds_quickly(path)
    }
}

impl Source for Foreign {
    fn series_fields(&self) -> Option<&SeriesFields> {
        self.source.series_fields()
    }

    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        // A time series answers by time as well, and promises orders that a table does not keep.
        if self.series_fields().is_some() {
            self.source.scan(request, context)
        } else if let Some(table) = self.whole(request.filter.equalities().map(|(path, _)| path))? {
            table.scan(request, context)
        } else if let Some(copy) = self.copy_for(&request)? {
            copy.scan(request, context)
        } else {
            self.source.scan(request, context)
        }
    }
}
