//! A stage's input: a scan or an earlier stage, and the per-document stages after it.

use std::collections::VecDeque;
use std::sync::Arc;

use balde_value::Vector;

use super::Stream;
use super::parallel::{self, CORES};
use crate::stages::Transform;
use crate::{Context, Piece, Result, Scan};

/// Below this many rows, waking another thread takes longer than it saves.
const MIN_PARALLEL_ROWS: usize = 100_000;
/// What a piece costs however small it is, in rows.
const PIECE_OVERHEAD_ROWS: usize = 1500;
/// The pieces per core that a stream reads ahead at most.
const READ_AHEAD_PIECES: usize = 16;
const READ_AHEAD_BYTES: usize = 16 << 20;

/// The state of a stage that reads all its input before it gives anything.
pub trait Sink: Send {
    fn push(&mut self, documents: Vector) -> Result<()>;

    /// Takes in a piece of the scan by its statistics, if it can, so that it is never read.
    fn push_unread(&mut self, _piece: &dyn Piece) -> Result<bool> {
        Ok(false)
    }
}

enum Upstream {
    Scan(Box<dyn Scan>),
    Stream(Box<dyn Stream>),
}

pub struct Input {
    upstream: Upstream,
    steps: Steps,
    read_ahead: VecDeque<Result<Vector>>,
    streamed_cost: usize,
    /// The size of the largest batch so far, which bounds how many are read ahead.
    largest_bytes: usize,
    is_ended: bool,
}

struct Steps {
    transforms: Vec<Arc<dyn Transform>>,
    context: Arc<Context>,
}

impl Steps {
    fn run(&self, documents: Vector) -> Result<Vector> {
        self.transforms.iter().try_fold(documents, |documents, transform| {
            self.context.check()?;
            if documents.is_empty() { Ok(documents) } else { transform.apply(documents, &self.context) }
        })
    }

    fn read(&self, piece: &dyn Piece) -> Result<Vector> {
        self.context.check()?;
        self.run(piece.read()?)
    }
}

fn cost(piece: &dyn Piece) -> usize {
    piece.estimated_rows() + PIECE_OVERHEAD_ROWS
}

impl Input {
    fn new(upstream: Upstream, context: &Arc<Context>) -> Input {
        let steps = Steps { transforms: Vec::new(), context: context.clone() };
        Input {
            upstream,
            steps,
            read_ahead: VecDeque::new(),
            streamed_cost: 0,
            largest_bytes: 1,
            is_ended: false,
        }
    }

    pub fn from_scan(scan: Box<dyn Scan>, context: &Arc<Context>) -> Input {
        Input::new(Upstream::Scan(scan), context)
    }

    pub fn from_stream(stream: Box<dyn Stream>, context: &Arc<Context>) -> Input {
        Input::new(Upstream::Stream(stream), context)
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.steps.context
    }

    pub fn then(mut self, transform: Arc<dyn Transform>) -> Input {
        self.steps.transforms.push(transform);
        self
    }

    /// See [`Scan::next_slice`].
    pub fn next_slice(&mut self) -> Result<Option<i64>> {
        self.steps.context.check()?;
        if let Upstream::Scan(scan) = &mut self.upstream { scan.next_slice() } else { Ok(None) }
    }

    /// Pours the current slice into sinks, one per core if it is large. Each sink gets
    /// consecutive rows and they are returned in order, so merging them keeps the scan's order.
    pub fn fold<S: Sink>(&mut self, new_sink: impl Fn() -> S + Sync) -> Result<Vec<S>> {
        let Upstream::Scan(scan) = &mut self.upstream else {
            let mut sink = new_sink();
            while let Some(documents) = self.next()? {
                sink.push(documents)?;
            }
            return Ok(vec![sink]);
        };
        let pieces = std::iter::from_fn(|| scan.next_piece().transpose()).collect::<Result<Vec<_>>>()?;
        let total: usize = pieces.iter().map(|piece| cost(&**piece)).sum();
        let threads = (total * 2 / MIN_PARALLEL_ROWS).clamp(1, *CORES);
        let mut shares: Vec<Vec<_>> = (0..threads).map(|_| Vec::new()).collect();
        let mut done = 0;
        for piece in pieces {
            let share = done * threads / total;
            done += cost(&*piece);
            shares[share].push(piece);
        }
        let steps = &self.steps;
        let pour = |pieces: Vec<Box<dyn Piece>>| {
            let mut sink = new_sink();
            for piece in pieces {
                if sink.push_unread(&*piece)? {
                    continue;
                }
                let documents = steps.read(&*piece)?;
                if !documents.is_empty() {
                    sink.push(documents)?;
                }
            }
            Ok(sink)
        };
        parallel::map(shares, pour).into_iter().collect()
    }

    /// Reads one piece at first, in case little is wanted, and more at a time as more has been.
    fn read_more(&mut self) -> Result<()> {
        let scan = match &mut self.upstream {
            Upstream::Scan(scan) => scan,
            Upstream::Stream(stream) => {
                self.steps.context.check()?;
                match stream.next()? {
                    Some(documents) => self.read_ahead.push_back(self.steps.run(documents)),
                    None => self.is_ended = true,
                }
                return Ok(());
            }
        };
        let wanted_cost = if self.streamed_cost < MIN_PARALLEL_ROWS { 1 } else { self.streamed_cost };
        let room_bytes = (self.steps.context.share_bytes() / 8).min(READ_AHEAD_BYTES);
        let max_pieces = (room_bytes / self.largest_bytes).clamp(1, READ_AHEAD_PIECES * *CORES);
        let (mut pieces, mut wave_cost) = (Vec::new(), 0);
        while wave_cost < wanted_cost && pieces.len() < max_pieces && !self.is_ended {
            match scan.next_piece()? {
                Some(piece) => {
                    wave_cost += cost(&*piece);
                    pieces.push(piece);
                }
                None => self.is_ended = true,
            }
        }
        self.streamed_cost += wave_cost;
        self.read_ahead.extend(parallel::map(pieces, |piece| self.steps.read(&*piece)));
        self.largest_bytes =
            self.read_ahead.iter().flatten().map(Vector::size_bytes).fold(self.largest_bytes, usize::max);
        Ok(())
    }
}

impl Stream for Input {
    /// Never gives an empty batch.
    fn next(&mut self) -> Result<Option<Vector>> {
        loop {
            match self.read_ahead.pop_front().transpose()? {
                Some(documents) if documents.is_empty() => {}
                Some(documents) => return Ok(Some(documents)),
                None if self.is_ended => return Ok(None),
                None => self.read_more()?,
            }
        }
    }
}
