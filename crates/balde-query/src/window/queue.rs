//! Batches that wait their turn: in memory while they fit, and then on disk.

use std::collections::VecDeque;
use std::sync::Arc;

use balde_value::Vector;

use crate::context::Reservation;
use crate::exec::{SpillReader, SpillWriter, Stream};
use crate::{Context, Result};

/// The oldest batches are in `reading`, the next in `held`, and the newest in `writing`.
pub struct Queue {
    reading: Option<SpillReader>,
    held: VecDeque<(Vector, usize)>,
    writing: Option<SpillWriter>,
    held_bytes: usize,
    reservation: Reservation,
    context: Arc<Context>,
}

impl Queue {
    pub fn new(context: &Arc<Context>) -> Queue {
        let (reading, held, writing, held_bytes) = Default::default();
        Queue {
            reading,
            held,
            writing,
            held_bytes,
            reservation: Reservation::new(context),
            context: context.clone(),
        }
    }

    pub fn push(&mut self, batch: Vector) -> Result<()> {
        if let Some(file) = &mut self.writing {
            return file.write(&batch);
        }
        let bytes = batch.size_bytes();
        // A window that looks a little ahead always has one batch waiting.
        if self.reservation.resize(self.held_bytes + bytes) || self.held.is_empty() {
            self.held_bytes += bytes;
            self.held.push_back((batch, bytes));
            return Ok(());
        }
        self.reservation.resize(self.held_bytes);
        self.writing.insert(SpillWriter::new(&self.context)?).write(&batch)
    }

    pub fn pop(&mut self) -> Result<Option<Vector>> {
        loop {
            if let Some(batch) = self.reading.as_mut().map(Stream::next).transpose()?.flatten() {
                return Ok(Some(batch));
            }
            self.reading = None;
            if let Some((batch, bytes)) = self.held.pop_front() {
                self.held_bytes -= bytes;
                self.reservation.resize(self.held_bytes);
                return Ok(Some(batch));
            }
            let Some(file) = self.writing.take() else { return Ok(None) };
            self.reading = Some(file.finish());
        }
    }
}
