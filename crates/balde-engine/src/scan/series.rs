//! Finding the series of a segment that a filter wants.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_query::Result;
use balde_store::{Layout, Marks, SERIES_PER_BLOCK, Segment, Table};
use balde_value::vector::{Docs, Selection};
use balde_value::{Fields, Str, Vector};

use super::{Plan, postings};
use crate::Stored;

/// Consecutive rows of one series, counted within their segment.
#[derive(Clone)]
pub struct Span {
    pub series: u32,
    pub rows: Range<u32>,
}

/// The rows of a segment that a scan has to look at.
pub struct Matched {
    pub segment: Arc<Segment>,
    pub layout: Arc<Layout>,
    /// Rows that the spans include, but that are deleted.
    pub marks: Option<Arc<Marks>>,
    /// In the order of their rows. Absent if they would be every series, whole.
    spans: Option<Vec<Span>>,
    pub rows: usize,
}

fn whole_series(layout: &Layout, series: usize) -> Span {
    let rows = layout.rows_of_series(series);
    Span { series: series as u32, rows: rows.start as u32..rows.end as u32 }
}

/// Each block of a segment's meta values, with its first series.
pub fn meta_blocks<'a>(
    segment: &'a Segment,
    needed: &'a Fields,
) -> impl Iterator<Item = Result<(usize, Vector)>> {
    let count = segment.info().series;
    (0..count).step_by(SERIES_PER_BLOCK).map(move |first| {
        let all = Selection::Range(0..SERIES_PER_BLOCK.min(count - first));
        Ok((first, segment.read(Table::Metas, first / SERIES_PER_BLOCK, &all, needed).stored()?))
    })
}

impl Matched {
    pub fn find(segment: Arc<Segment>, marks: Option<Arc<Marks>>, plan: &Plan) -> Result<Matched> {
        let layout = segment.layout().stored()?;
        let all = Matched { rows: layout.rows(), segment, layout, marks, spans: None };
        let matched = match &plan.names.meta {
            Some(meta) if !plan.series_filter.is_always() => {
                let spans = passing_series(&all.segment, meta, plan)?
                    .into_iter()
                    .map(|series| whole_series(&all.layout, series));
                all.with_spans(spans.collect())
            }
            _ => all,
        };
        plan.context.counts.series_matched.fetch_add(matched.len(), Relaxed);
        Ok(matched)
    }

    pub fn with_spans(&self, spans: Vec<Span>) -> Matched {
        let rows = spans.iter().map(|span| span.rows.len()).sum();
        Matched {
            segment: self.segment.clone(),
            layout: self.layout.clone(),
            marks: self.marks.clone(),
            spans: Some(spans),
            rows,
        }
    }

    /// The number of spans.
    pub fn len(&self) -> usize {
        self.spans.as_ref().map_or(self.layout.series_ends.len(), Vec::len)
    }

    #[inline]
    pub fn span(&self, index: usize) -> Span {
        self.spans.as_ref().map_or_else(|| whole_series(&self.layout, index), |spans| spans[index].clone())
    }

    /// The first span that has rows from `row` on.
    pub fn span_from(&self, row: usize) -> usize {
        match &self.spans {
            Some(spans) => spans.partition_point(|span| span.rows.end as usize <= row),
            None => self.layout.series_of_row(row),
        }
    }

    pub fn has_every_row(&self) -> bool {
        self.rows == self.layout.rows()
    }
}

fn passing_series(segment: &Segment, meta: &Str, plan: &Plan) -> Result<Vec<usize>> {
    let needed = plan.series_filter.fields().get(meta).cloned().unwrap_or(Fields::NONE);
    let passing = |metas: Vector| {
        let documents = Vector::Docs(Docs::new(metas.len(), [(meta.clone(), metas)]));
        plan.series_filter.select(&documents, &plan.context)
    };
    let mut series = Vec::new();
    if let Some(candidates) = postings::candidates(segment, &plan.series_filter)? {
        let block_of = |series: &u32| *series as usize / SERIES_PER_BLOCK;
        for in_block in candidates.chunk_by(|a, b| block_of(a) == block_of(b)) {
            let rows: Vec<u32> = in_block.iter().map(|series| series % SERIES_PER_BLOCK as u32).collect();
            let metas = segment
                .read(Table::Metas, block_of(&in_block[0]), &Selection::Indices(&rows), &needed)
                .stored()?;
            series.extend(passing(metas)?.ones().map(|index| in_block[index] as usize));
        }
    } else {
        for block in meta_blocks(segment, &needed) {
            let (first, metas) = block?;
            plan.context.check()?;
            series.extend(passing(metas)?.ones().map(|index| first + index));
        }
    }
    Ok(series)
}
