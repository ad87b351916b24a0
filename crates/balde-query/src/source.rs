//! Where batches come from, and what the executor may ask of it.

use std::sync::Arc;

use balde_value::vector::Summary;
use balde_value::{Fields, Str, Vector};

use crate::{Context, Filter, Result};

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
}

/// One snapshot of a collection.
pub trait Source: Send + Sync {
    fn series_fields(&self) -> Option<&SeriesFields> {
        None
    }

    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>>;
}

/// Pieces of work, which any thread can then read. A scan starts in its first slice.
pub trait Scan: Send {
    /// The next piece of the current slice.
    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>>;

    /// Moves on to the next slice, if there is one, and returns the time at which it starts.
    /// Every row before that time, in the scan's direction, has been given.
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
    batches: std::vec::IntoIter<Vector>,
    filter: Arc<Filter>,
    context: Arc<Context>,
}

struct BatchPiece(Vector, Arc<Filter>, Arc<Context>);

impl Source for Batches {
    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        Ok(Box::new(BatchScan {
            batches: self.0.clone().into_iter(),
            filter: request.filter.into(),
            context: context.clone(),
        }))
    }
}

impl Scan for BatchScan {
    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        Ok(self
            .batches
            .next()
            .map(|batch| Box::new(BatchPiece(batch, self.filter.clone(), self.context.clone())) as _))
    }
}

impl Piece for BatchPiece {
    fn estimated_rows(&self) -> usize {
        self.0.len()
    }

    fn read(&self) -> Result<Vector> {
        let BatchPiece(batch, filter, context) = self;
        Ok(batch.filter(&filter.select(batch, context)?))
    }
}
