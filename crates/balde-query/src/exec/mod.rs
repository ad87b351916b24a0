//! Running a plan: pulling batches through stages, on as many cores as a scan is worth.

mod input;
pub mod parallel;
mod spill;

use balde_value::Vector;

pub use self::input::{Input, Sink};
pub use self::parallel::STACK_BYTES;
pub use self::spill::{SpillReader, SpillWriter};
use crate::Result;

/// The rows of a batch, unless they are large.
pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 4 << 20;

/// A stage's output.
pub trait Stream: Send {
    /// The next batch of documents, which may be empty.
    fn next(&mut self) -> Result<Option<Vector>>;
}

impl<F: FnMut() -> Result<Option<Vector>> + Send> Stream for F {
    fn next(&mut self) -> Result<Option<Vector>> {
        self()
    }
}

/// How many of these rows fit in `bytes`, at least one and at most a batch.
pub fn rows_in(bytes: usize, rows: &Vector) -> usize {
    (bytes * rows.len() / rows.size_bytes()).clamp(1, BATCH_ROWS)
}

/// Rows that are all at hand, cut into batches. With `order`, those rows in that order.
pub fn in_batches(rows: Vector, order: Option<Vec<u32>>) -> impl Iterator<Item = Vector> + Send + use<> {
    let len = order.as_ref().map_or(rows.len(), Vec::len);
    let step = if len > 256 { rows_in(BATCH_BYTES, &rows) } else { BATCH_ROWS };
    (0..len).step_by(step).map(move |start| match (&order, start..len.min(start + step)) {
        (Some(order), range) => rows.take(&order[range]),
        (None, range) => rows.slice(range),
    })
}

/// Joins streams that are each made only once the one before has ended.
pub fn flatten(mut next_stream: impl FnMut() -> Result<Option<Box<dyn Stream>>> + Send) -> impl Stream {
    let mut current: Option<Box<dyn Stream>> = None;
    move || loop {
        if let Some(batch) = current.as_mut().map(|stream| stream.next()).transpose()?.flatten() {
            return Ok(Some(batch));
        }
        current = None;
        let Some(next) = next_stream()? else { return Ok(None) };
        current = Some(next);
    }
}

/// A stream that is made when its first batch is asked for.
pub fn deferred(make: impl FnOnce() -> Result<Box<dyn Stream>> + Send + 'static) -> Box<dyn Stream> {
    let mut make = Some(make);
    Box::new(flatten(move || make.take().map(|make| make()).transpose()))
}

/// Batches that are ready, and whatever must live until they have been read.
pub fn ready(
    mut batches: impl Iterator<Item = Vector> + Send + 'static,
    held: impl Send + 'static,
) -> Box<dyn Stream> {
    Box::new(move || {
        let _held = &held;
        Ok(batches.next())
    })
}
