//! An accumulator over the whole partition. Each partition is a group, as in `$group`, and its
//! rows share one result.

use std::sync::Arc;

use balde_value::{Path, Vector};

use super::pass::Evaluator;
use super::rows::{Rows, VALUE_FIELD};
use crate::exec::BATCH_ROWS;
use crate::expr::{Expr, Scope};
use crate::group::{Accumulator, Aggregate, Groups};
use crate::{Context, Result};

/// Its arguments are documents.
pub struct Whole {
    aggregate: Arc<dyn Aggregate>,
    /// Its first group is the partition that has not ended yet.
    accumulator: Box<dyn Accumulator>,
    open_rows: usize,
    /// The result of a partition that ended, and how many rows of earlier batches still need it.
    overdue: Option<(Vector, usize)>,
    /// The results of the rows after those.
    results: Option<Vector>,
    context: Arc<Context>,
}

impl Whole {
    pub fn new(aggregate: Arc<dyn Aggregate>, context: &Arc<Context>) -> Whole {
        Whole {
            accumulator: aggregate.start(context),
            aggregate,
            context: context.clone(),
            open_rows: 0,
            overdue: None,
            results: None,
        }
    }

    /// Takes in rows whose groups end at `ends`.
    fn update(&mut self, documents: &Vector, ends: &[u32]) -> Result<()> {
        let groups = Groups::consecutive(ends, self.open_rows > 0);
        if let Some(n) = self.aggregate.n().and_then(Expr::as_const) {
            self.accumulator.begin(&Vector::Const(n.clone(), groups.new_rows.len()))?;
        }
        self.accumulator.update(
            &groups,
            &Expr::Field(Path::parse(VALUE_FIELD)),
            &Scope::new(documents, &self.context),
        )
    }

    /// Ends all groups. `ends` are those of their rows in the newest batch.
    fn finish(&mut self, ends: Vec<u32>) -> Result<()> {
        let results =
            std::mem::replace(&mut self.accumulator, self.aggregate.start(&self.context)).finish()?;
        self.overdue =
            (self.open_rows > 0).then(|| (results.slice(0..1), std::mem::take(&mut self.open_rows)));
        self.results = (!ends.is_empty()).then(|| Vector::runs(ends.into(), results));
        Ok(())
    }
}

impl Evaluator for Whole {
    fn push(&mut self, rows: Option<Rows>, _context: &Context) -> Result<()> {
        let Some(rows) = rows else { return self.finish(Vec::new()) };
        let mut ends = rows.starts.to_indices();
        if ends.first() == Some(&0) {
            ends.remove(0);
            self.finish(Vec::new())?;
        }
        let open_from = ends.last().map_or(0, |&end| end as usize);
        if open_from > 0 {
            let overdue = self.overdue.take();
            self.update(&rows.arguments.slice(0..open_from), &ends)?;
            self.finish(ends)?;
            self.overdue = self.overdue.take().or(overdue);
        }
        let open_rows = rows.len() - open_from;
        self.update(&rows.arguments.slice(open_from..rows.len()), &[open_rows as u32])?;
        self.open_rows += open_rows;
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Vector>> {
        let Some((result, rows)) = self.overdue.take() else { return Ok(self.results.take()) };
        let len = rows.min(BATCH_ROWS);
        let results = Vector::runs(vec![len as u32].into(), result.clone());
        self.overdue = (len < rows).then_some((result, rows - len));
        Ok(Some(results))
    }

    fn size_bytes(&self) -> usize {
        self.accumulator.size_bytes()
    }
}
