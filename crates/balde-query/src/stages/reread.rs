//! Input that a stage reads more than once.
//!
//! A time series is simply scanned again, so that each reading is planned on its own, with its
//! own pruning and statistics. Anything else is held, on disk if it is large.

use std::sync::Arc;

use balde_value::{Fields, Vector};
use parking_lot::Mutex;

use super::Stage;
use crate::context::Reservation;
use crate::exec::{Input, SpillReader, SpillWriter, Stream};
use crate::{Batches, Context, Filter, Pipeline, Result, Source};

/// A stage whose output comes from several pipelines over its input.
pub trait Reread: Send + Sync {
    /// What `explain` calls it.
    fn name(&self) -> &'static str;

    fn run(&self, input: &Recording) -> Result<Box<dyn Stream>>;

    /// What those pipelines read.
    fn needs(&self) -> Fields;
}

pub struct Recording {
    pub context: Arc<Context>,
    rows: Rows,
}

enum Rows {
    Scan(Arc<dyn Source>, Filter),
    Held(Batches, Arc<Reservation>),
    Spilled(Arc<Mutex<SpillReader>>),
}

impl Recording {
    pub fn of_scan(source: Arc<dyn Source>, filter: Filter, context: &Arc<Context>) -> Recording {
        Recording { context: context.clone(), rows: Rows::Scan(source, filter) }
    }

    pub fn of_input(mut input: Input) -> Result<Recording> {
        let context = input.context().clone();
        let (mut batches, mut reservation, mut bytes) = (Vec::<Vector>::new(), Reservation::new(&context), 0);
        while let Some(batch) = input.next()? {
            bytes += batch.size_bytes();
            batches.push(batch);
            // Half is left for the pipelines that will read it.
            if !reservation.resize(2 * bytes) {
                let mut file = SpillWriter::new(&context)?;
                batches.into_iter().try_for_each(|batch| file.write(&batch))?;
                drop(reservation);
                while let Some(batch) = input.next()? {
                    file.write(&batch)?;
                }
                return Ok(Recording { context, rows: Rows::Spilled(Arc::new(Mutex::new(file.finish()))) });
            }
        }
        reservation.resize(bytes);
        Ok(Recording { context, rows: Rows::Held(Batches(batches), Arc::new(reservation)) })
    }

    /// Runs `stages` on the input. One reading must end before the next is started.
    pub fn read(&self, stages: Vec<Stage>) -> Result<Box<dyn Stream>> {
        match &self.rows {
            Rows::Scan(source, filter) => {
                Pipeline::new([Stage::Match(filter.clone())].into_iter().chain(stages).collect())
                    .open(&**source, &self.context)
            }
            Rows::Held(batches, reservation) => {
                let (mut stream, reservation) =
                    (Pipeline::new(stages).open(batches, &self.context)?, reservation.clone());
                Ok(Box::new(move || {
                    let _held = &reservation;
                    stream.next()
                }))
            }
            Rows::Spilled(file) => {
                let file = file.clone();
                file.lock().rewind();
                Pipeline::new(stages)
                    .open_on(Input::from_stream(Box::new(move || file.lock().next()), &self.context))
            }
        }
    }
}
