//! Where batches come from, and what the executor may ask of it.

use std::sync::Arc;

use balde_value::vector::Summary;
use balde_value::{Document, Fields, Path, Str, Value, Vector, doc};

use crate::expr::{Expr, Scope};
use crate::sort::{Sort, SortKeys};
use crate::stages::nested::{self, Obstacle};
use crate::view::View;
use crate::{Context, Filter, Result, Stream};

/// The fields that give a time series its structure.
#[derive(Clone, Debug, PartialEq)]
pub struct SeriesFields {
    /// Every row has a date here.
    pub time: Str,
    /// All rows of a series have one value here.
    pub meta: Option<Str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    pub fn reversed(self) -> Direction {
        if self == Direction::Ascending { Direction::Descending } else { Direction::Ascending }
    }
}

pub struct ScanRequest {
    /// The scan gives exactly the rows that pass.
    pub filter: Filter,
    pub fields: Fields,
    /// Asks a time series for slices of time in this direction, the first with about this many
    /// rows. Otherwise the whole scan is one slice.
    pub time_order: Option<(Direction, usize)>,
    /// Says that only this many rows of each series matter: the first in this direction of time.
    /// The scan may give more.
    pub per_series: Option<(Direction, usize)>,
    /// Lets a time series give slices of whole series, in this order.
    pub series_order: Option<SeriesOrder>,
    /// The sort that the rows go straight to. With a limit, the scan need give no row beyond it.
    pub sort: Option<Sort>,
}

impl ScanRequest {
    /// In any order.
    pub fn new(filter: Filter, fields: Fields) -> ScanRequest {
        ScanRequest { filter, fields, time_order: None, per_series: None, series_order: None, sort: None }
    }
}

/// An order of series, by keys that depend only on their meta values.
pub struct SeriesOrder {
    pub fields: Fields,
    /// Sets any keys that are computed.
    pub(crate) computed: Vec<(Str, Expr)>,
    pub(crate) keys: SortKeys,
}

impl SeriesOrder {
    /// Each document's place among the distinct keys.
    pub fn ranks(&self, documents: &Vector, context: &Context) -> Result<Vec<u32>> {
        let (scope, mut keyed) = (Scope::new(documents, context), documents.clone());
        for (name, expr) in &self.computed {
            keyed =
                nested::set(&keyed, std::slice::from_ref(name), expr.evaluate(&scope)?, Obstacle::Replace);
        }
        let values: Vec<_> = self.keys.values(&keyed)?.iter().map(Vector::to_values).collect();
        let mut ranks = vec![0; documents.len()];
        let order = self.keys.order(&keyed, None, context)?;
        for (rank, ties) in
            order.chunk_by(|&a, &b| values.iter().all(|key| key[a as usize] == key[b as usize])).enumerate()
        {
            ties.iter().for_each(|&row| ranks[row as usize] = rank as u32);
        }
        Ok(ranks)
    }
}

/// The collections that a query can name.
pub trait Collections: Send + Sync {
    fn resolve(&self, name: &str) -> Result<Resolved>;
}

#[derive(Clone)]
pub struct Resolved {
    pub source: Arc<dyn Source>,
    /// As `listIndexes` shows them.
    pub indexes: Vec<Document>,
    pub is_view: bool,
    /// For a view, the pipeline that its documents come from. The source is the collection under it.
    pub view_stages: Vec<Value>,
    /// How the collection compares strings, unless a query says otherwise.
    pub collation: Document,
}

impl Default for Resolved {
    fn default() -> Resolved {
        Resolved {
            source: Arc::new(Batches::default()),
            indexes: Vec::new(),
            is_view: false,
            view_stages: Vec::new(),
            collation: Document::new(),
        }
    }
}

/// One snapshot of a collection.
pub trait Source: Send + Sync {
    fn series_fields(&self) -> Option<&SeriesFields> {
        None
    }

    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>>;

    /// How the request would be scanned, for `explain`.
    fn describe(&self, _request: ScanRequest, _context: &Arc<Context>) -> Result<Document> {
        Ok(doc! {"stage": "EOF"})
    }

    /// The size of all documents as BSON, or about that.
    fn size_bytes(&self) -> Option<usize> {
        None
    }

    /// Whether a filter for a value at `path` reads little more than what it finds.
    fn finds_quickly(&self, _path: &Path) -> bool {
        false
    }

    fn as_view(&self) -> Option<&View> {
        None
    }

    /// The same snapshot, if scanning it again is cheaper than keeping what a scan gave.
    fn rescannable(&self) -> Option<Arc<dyn Source>> {
        None
    }
}

/// Pieces of work, which any thread can then read. A scan starts in its first slice.
pub trait Scan: Send {
    /// The next piece of the current slice.
    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>>;

    /// Moves on to the next slice, if there is one. For slices of time it returns the time at
    /// which it starts: every row before that, in the scan's direction, has been given.
    fn next_slice(&mut self) -> Result<Option<i64>> {
        Ok(None)
    }
}

/// Up to one batch of rows, not read yet.
pub trait Piece: Send + Sync {
    /// About how many rows reading it will look at.
    fn estimated_rows(&self) -> usize;

    fn read(&self) -> Result<Vector>;

    /// What is known without reading, if the piece is a whole block whose rows all pass the
    /// filter. With `one_series`, they must also be of one series.
    fn outline(&self, _one_series: bool) -> Result<Option<Outline>> {
        Ok(None)
    }

    /// The statistics of a path, for a piece that has an outline.
    fn summary(&self, _path: &[Str]) -> Result<Option<Summary>> {
        Ok(None)
    }
}

pub struct Outline {
    pub rows: usize,
    /// Two documents, with the earliest and the latest time, and with the meta value if one
    /// series was asked for.
    pub corners: Vector,
}

/// Documents that are already in memory.
#[derive(Clone, Default)]
pub struct Batches(pub Vec<Vector>);

struct BatchScan {
    batches: Box<dyn Stream>,
    filter: Arc<Filter>,
    context: Arc<Context>,
}

struct BatchPiece(Vector, Arc<Filter>, Arc<Context>);

/// A scan of the rows of `batches` that pass `filter`.
pub fn scan_stream(batches: Box<dyn Stream>, filter: Filter, context: &Arc<Context>) -> Box<dyn Scan> {
    Box::new(BatchScan { batches, filter: filter.into(), context: context.clone() })
}

impl Source for Batches {
    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let mut batches = self.0.clone().into_iter();
        Ok(scan_stream(Box::new(move || Ok(batches.next())), request.filter, context))
    }
}

impl Scan for BatchScan {
    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        Ok(self
            .batches
            .next()?
            .map(|batch| Box::new(BatchPiece(batch, self.filter.clone(), self.context.clone())) as _))
    }
}

impl Piece for BatchPiece {
    fn estimated_rows(&self) -> usize {
        self.0.len()
    }

    fn read(&self) -> Result<Vector> {
        let BatchPiece(batch, filter, context) = self;
        filter.apply_to(batch, context)
    }
}
