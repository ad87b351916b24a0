//! Windows that move over a buffer of arguments.
//!
//! Each time the buffer has doubled, the windows that are complete are evaluated, and the rows
//! that no later window reaches are dropped. So a row is copied a constant number of times, and a
//! function chooses its typed or general path once per buffer.

use std::ops::Range;

use balde_value::Vector;
use balde_value::vector::Bitmap;

use super::frames::{Frame, Framing};
use super::pass::Evaluator;
use super::rows::Rows;
use crate::exec::BATCH_ROWS;
use crate::{Context, Result};

/// What frames and a function's working state take for each row in the buffer.
const WORKING_BYTES_PER_ROW: usize = 48;

/// Gives the results of the next frames, in order: of all, or of the first few if they are large.
pub type Kernel = Box<dyn FnMut(&[Frame]) -> Result<Vector> + Send>;

pub trait WindowFunction: Send {
    fn prepare(&self, rows: &Rows, context: &Context) -> Result<Kernel>;

    /// Says that all later windows start with the `settled` rows, and returns those that it still
    /// needs to see, in order. It may remember the others instead. Unless they begin at row 0,
    /// they are of a new partition, and what it remembered before is void.
    fn settle(&mut self, _rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        Ok(settled.map(|row| row as u32).collect())
    }
}

pub struct Sliding {
    function: Box<dyn WindowFunction>,
    framing: Framing,
    /// The rows that were kept, if any, and then the batches that came since.
    buffer: Vec<Rows>,
    kept_rows: usize,
    kept_bytes: usize,
    new_rows: usize,
    /// The first row that has no frame yet, and the edges of the last frame.
    next: Frame,
    ready: Option<(Kernel, Vec<Frame>)>,
    answered: usize,
}

impl Sliding {
    pub fn new(function: Box<dyn WindowFunction>, framing: Framing) -> Sliding {
        let (buffer, kept_rows, kept_bytes, new_rows, next, ready, answered) = Default::default();
        Sliding { function, framing, buffer, kept_rows, kept_bytes, new_rows, next, ready, answered }
    }

    fn advance(&mut self, is_ended: bool, context: &Context) -> Result<()> {
        let rows = Rows::concat(&std::mem::take(&mut self.buffer));
        context.check()?;
        let frames = self.framing.frames(&rows, self.next, is_ended)?;
        context.check()?;
        let kept = match frames.last() {
            Some(&last) => {
                (self.ready, self.answered) = (Some((self.function.prepare(&rows, context)?, frames)), 0);
                if is_ended {
                    return Ok(());
                }
                self.keep(&rows, last, context)?
            }
            None => rows,
        };
        (self.kept_rows, self.new_rows) = (kept.len(), 0);
        self.kept_bytes = kept.size_bytes() + kept.len() * WORKING_BYTES_PER_ROW;
        self.buffer.push(kept);
        Ok(())
    }

    /// The rows that matter after the frame `last`. Its partition keeps at least one, so a window
    /// that starts at row 0 is of that partition.
    fn keep(&mut self, rows: &Rows, last: Frame, context: &Context) -> Result<Rows> {
        let Frame { row, start, end } = last;
        let (mut kept, first) = match self.framing {
            Framing::Bounds(bounds) if bounds.is_growing() => {
                let first = row.min(end.saturating_sub(1)).max(start);
                (self.function.settle(rows, start as usize..first as usize, context)?, first)
            }
            _ => (Vec::new(), start.min(row)),
        };
        let moved = |row: u32| row - first + kept.len() as u32;
        self.next = Frame {
            row: moved(row + 1),
            start: if start < first { 0 } else { moved(start) },
            end: moved(end),
        };
        let mut starts = Bitmap::zeros(kept.len());
        starts.extend_from(&rows.starts, first as usize..rows.len());
        kept.extend(first..rows.len() as u32);
        Ok(Rows {
            arguments: rows.arguments.take_ascending(&kept),
            positions: rows.positions.take_ascending(&kept),
            starts,
        })
    }
}

impl Evaluator for Sliding {
    fn push(&mut self, rows: Option<Rows>, context: &Context) -> Result<()> {
        let is_ended = rows.is_none();
        self.new_rows += rows.as_ref().map_or(0, Rows::len);
        self.buffer.extend(rows);
        if self.buffer.is_empty() || self.new_rows < self.kept_rows && !is_ended {
            return Ok(());
        }
        self.advance(is_ended, context)
    }

    fn next(&mut self) -> Result<Option<Vector>> {
        let Some((kernel, frames)) = &mut self.ready else { return Ok(None) };
        let results = kernel(&frames[self.answered..frames.len().min(self.answered + BATCH_ROWS)])?;
        self.answered += results.len();
        if self.answered == frames.len() {
            self.ready = None;
        }
        Ok(Some(results))
    }

    fn size_bytes(&self) -> usize {
        // The rows that came since are about as large as those that were kept.
        self.kept_bytes + self.kept_bytes / self.kept_rows.max(1) * self.new_rows
    }
}
