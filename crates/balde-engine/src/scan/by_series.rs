//! Cutting a scan into slices of whole series, in the order of a sort's leading keys. The sort,
//! and any window after it, then holds one slice at a time.

use std::sync::Arc;

use balde_query::{Result, SeriesOrder};
use balde_store::{SERIES_PER_BLOCK, Table};
use balde_value::Vector;
use balde_value::vector::{Docs, Selection};

use super::series::{Matched, Span};
use super::{Candidate, Plan};
use crate::Stored;

/// Sorting a slice of this size stays within the CPU's caches.
const SLICE_ROWS: usize = 1 << 16;
/// With shorter series, gathering each from its block costs more than one large sort.
const MIN_ROWS_PER_SPAN: usize = 16;

pub struct SeriesSlices {
    matched: Vec<Arc<Matched>>,
    /// The spans not given yet, last first: the rank of its key, its candidate, and the span.
    spans: Vec<(u32, usize, Span)>,
}

impl SeriesSlices {
    /// Nothing if the scan is better done as one slice.
    pub fn new(
        order: &SeriesOrder,
        candidates: &mut [Candidate],
        plan: &Plan,
    ) -> Result<Option<SeriesSlices>> {
        let matched = candidates
            .iter_mut()
            .map(|candidate| candidate.matched(plan).cloned())
            .collect::<Result<Vec<_>>>()?;
        let (rows, span_count) =
            matched.iter().fold((0, 0), |sum, each| (sum.0 + each.rows, sum.1 + each.len()));
        let is_worth = rows > SLICE_ROWS && rows >= span_count * MIN_ROWS_PER_SPAN;
        let Some((meta, needed)) = plan
            .names
            .meta
            .as_ref()
            .and_then(|meta| Some((meta, order.fields.get(meta)?)))
            .filter(|_| is_worth)
        else {
            return Ok(None);
        };
        let (mut spans, mut metas) = (Vec::new(), Vec::new());
        for (index, each) in matched.iter().enumerate() {
            let own: Vec<Span> = (0..each.len()).map(|span| each.span(span)).collect();
            let block_of = |span: &Span| span.series as usize / SERIES_PER_BLOCK;
            for in_block in own.chunk_by(|a, b| block_of(a) == block_of(b)) {
                let series: Vec<u32> =
                    in_block.iter().map(|span| span.series % SERIES_PER_BLOCK as u32).collect();
                metas.push(
                    each.segment
                        .read(Table::Metas, block_of(&in_block[0]), &Selection::ascending(&series), needed)
                        .stored()?,
                );
            }
            spans.extend(own.into_iter().map(|span| (0, index, span)));
        }
        let documents = Vector::Docs(Docs::new(span_count, [(meta.clone(), Vector::concat(&metas))]));
        // A key that fails may be of a series that has no row in the scan. The rows will tell.
        let Ok(ranks) = order.ranks(&documents, &plan.context) else { return Ok(None) };
        spans.iter_mut().zip(ranks).for_each(|(span, rank)| span.0 = rank);
        spans.sort_by_key(|span| std::cmp::Reverse(span.0));
        Ok(Some(SeriesSlices { matched, spans }))
    }

    /// Leaves each candidate with the spans of the next slice. Returns false if there is none.
    pub fn advance(&mut self, candidates: &mut [Candidate]) -> bool {
        let mut kept: Vec<Vec<Span>> = vec![Vec::new(); candidates.len()];
        let (mut rows, mut last_rank) = (0, 0);
        while let Some((rank, candidate, span)) =
            self.spans.pop_if(|next| rows < SLICE_ROWS || next.0 == last_rank)
        {
            (rows, last_rank) = (rows + span.rows.len(), rank);
            kept[candidate].push(span);
        }
        for ((candidate, matched), mut spans) in candidates.iter_mut().zip(&self.matched).zip(kept) {
            spans.sort_unstable_by_key(|span| span.series);
            candidate.matched = Some(Arc::new(matched.with_spans(spans)));
        }
        rows > 0
    }
}
