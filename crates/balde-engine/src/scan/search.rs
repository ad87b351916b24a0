//! Finding where the rows of a filter lie, so that they can be changed.

use std::ops::ControlFlow;
use std::sync::Arc;

use balde_query::{Context, Filter, Result, ScanRequest};
use balde_store::Removal;
use balde_value::{Fields, Vector};

use super::piece::{self, BlockPiece, Chosen};
use super::series::Matched;
use super::{Plan, SeriesSource};
use crate::Stored;

/// The rows of one block that pass. There is at least one.
pub struct Found {
    piece: BlockPiece,
    chosen: Chosen,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Head,
    Stored,
}

impl Found {
    pub fn documents(&self, needed: &Fields) -> Result<Vector> {
        self.piece.documents(&self.chosen, needed)
    }

    /// All of the rows, in the order of their documents.
    pub fn removal(&self) -> Removal {
        self.piece.removal(&self.chosen)
    }
}

impl SeriesSource {
    /// Visits the blocks in one `place` that have rows which pass, and returns whether it was stopped.
    pub fn search(
        &self,
        place: Place,
        filter: &Filter,
        context: &Arc<Context>,
        mut visit: impl FnMut(Found) -> Result<ControlFlow<()>>,
    ) -> Result<bool> {
        let request = ScanRequest::new(filter.clone().for_series(&self.fields), Fields::All);
        let plan = Arc::new(Plan::new(request, self, context));
        let segments = match place {
            Place::Head => self.snapshot.head_segments(plan.times).stored()?,
            Place::Stored => self.snapshot.stored_segments(plan.times),
        };
        for segment in segments {
            let (marks, mut pieces) = (self.snapshot.marks(&segment), Vec::new());
            piece::cut(&Arc::new(Matched::find(segment, marks, &plan)?), plan.times, &plan, |piece| {
                pieces.push(piece)
            });
            for piece in pieces {
                context.check()?;
                let chosen = piece.passing()?;
                if chosen.len() > 0 && visit(Found { piece, chosen })?.is_break() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
