//! A piece of a scan: the wanted rows of one block, read into a batch of documents.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_query::filter::Verdict;
use balde_query::{Outline, Piece, Result};
use balde_store::{Removal, SERIES_PER_BLOCK, Table, TimeRange};
use balde_value::vector::{Bitmap, Buffer, Docs, Ints, Runs, Selection, Sum, Summary, TypeSummary};
use balde_value::{Fields, Str, Type, Value, Vector};

use super::Plan;
use super::ends::leading;
use super::series::Matched;
use crate::Stored;

/// Its spans all have their meta values in one block too.
pub struct BlockPiece {
    plan: Arc<Plan>,
    matched: Arc<Matched>,
    block: usize,
    spans: Range<usize>,
    times: TimeRange,
    /// How many rows of the block the spans have, at any time.
    rows: usize,
}

/// Adds the pieces of a segment that may have rows within `times`.
pub fn cut(matched: &Arc<Matched>, times: TimeRange, plan: &Arc<Plan>, mut add: impl FnMut(BlockPiece)) {
    let layout = &matched.layout;
    let (mut row, mut first) = (0, 0);
    while first < matched.len() {
        let span = matched.span(first);
        row = row.max(span.rows.start as usize);
        let block = row / layout.block_rows;
        let last_series = (span.series as usize | (SERIES_PER_BLOCK - 1)).min(layout.series_ends.len() - 1);
        let end_row = layout.rows_of_block(block).end.min(layout.series_ends[last_series] as usize);
        let next = matched.span_from(end_row);
        let goes_on = next < matched.len() && (matched.span(next).rows.start as usize) < end_row;
        let spans = first..next + usize::from(goes_on);
        if layout.block_times[block].overlaps(times) {
            let inside = |index| {
                let rows = matched.span(index).rows;
                (rows.end as usize).min(end_row) - (rows.start as usize).max(row)
            };
            let rows = if matched.has_every_row() { end_row - row } else { spans.clone().map(inside).sum() };
            add(BlockPiece { plan: plan.clone(), matched: matched.clone(), block, spans, times, rows });
        } else {
            plan.context.counts.blocks_skipped.fetch_add(1, Relaxed);
        }
        (row, first) = (end_row, next);
    }
}

/// Rows of a block, and their series.
#[derive(Default)]
pub struct Chosen {
    ranges: Vec<Range<u32>>,
    /// In place of `ranges`, once a filter has scattered the rows.
    indices: Option<Vec<u32>>,
    /// Where each series' rows end among the chosen, and its place in its block of meta values.
    series_ends: Vec<u32>,
    series: Vec<u32>,
}

impl Chosen {
    pub fn len(&self) -> usize {
        self.series_ends.last().map_or(0, |&end| end as usize)
    }

    fn selection(&self) -> Selection<'_> {
        match (&self.indices, &self.ranges[..]) {
            (Some(indices), _) => Selection::Indices(indices),
            (None, [range]) => Selection::Range(range.start as usize..range.end as usize),
            (None, ranges) => Selection::Ranges(ranges),
        }
    }

    #[inline]
    fn push(&mut self, series: u32, rows: Range<u32>) {
        let end = (self.len() + rows.len()) as u32;
        match self.series_ends.last_mut() {
            Some(last) if self.series.last() == Some(&series) => *last = end,
            _ => {
                self.series_ends.push(end);
                self.series.push(series);
            }
        }
        match self.ranges.last_mut() {
            Some(last) if last.end == rows.start => last.end = rows.end,
            _ => self.ranges.push(rows),
        }
    }

    /// The rows that `passing` marks. `trim` picks among those of each series.
    fn filter(self, passing: &Bitmap, trim: impl Fn(Range<u32>) -> Range<u32>) -> Chosen {
        let positions = passing.to_indices();
        let mut kept = Chosen::default();
        let (mut indices, mut next) = (Vec::with_capacity(positions.len()), 0);
        for (rows, &series) in Runs::ranges(&self.series_ends).zip(&self.series) {
            let start = next;
            next += positions[start..(start + rows.len()).min(positions.len())]
                .partition_point(|&at| (at as usize) < rows.end);
            if start < next {
                let wanted = trim(start as u32..next as u32);
                indices.extend_from_slice(&positions[wanted.start as usize..wanted.end as usize]);
                kept.series_ends.push(indices.len() as u32);
                kept.series.push(series);
            }
        }
        let (mut range, mut rows_before) = (0, 0);
        for index in &mut indices {
            while *index - rows_before >= self.ranges[range].len() as u32 {
                rows_before += self.ranges[range].len() as u32;
                range += 1;
            }
            *index = self.ranges[range].start + (*index - rows_before);
        }
        Chosen { indices: Some(indices), ..kept }
    }
}

impl BlockPiece {
    fn block_times(&self) -> TimeRange {
        self.matched.layout.block_times[self.block]
    }

    fn verdict(&self) -> Result<Verdict> {
        self.plan.row_filter.verdict(&|path| self.summary(path))
    }

    /// The rows of the spans that are within the times, and not `deleted`.
    fn choose(&self, deleted: Option<&Bitmap>) -> Result<Chosen> {
        let block = self.matched.layout.rows_of_block(self.block);
        let is_cut = !self.times.covers(self.block_times());
        let times = is_cut.then(|| self.matched.segment.times(self.block)).transpose().stored()?;
        let mut chosen = Chosen::default();
        chosen.series.reserve(self.spans.len());
        chosen.series_ends.reserve(self.spans.len());
        for span in self.spans.clone().map(|index| self.matched.span(index)) {
            let mut rows = (span.rows.start as usize).max(block.start) - block.start
                ..(span.rows.end as usize).min(block.end) - block.start;
            if let Some(times) = &times {
                if times.get(rows.start) < self.times.min {
                    rows.start = times.first_above(rows.clone(), self.times.min - 1);
                }
                if times.get(rows.end - 1) > self.times.max {
                    rows.end = times.first_above(rows.clone(), self.times.max);
                }
            }
            let series = span.series % SERIES_PER_BLOCK as u32;
            match deleted {
                Some(deleted) => rows
                    .filter(|&row| !deleted.get(row))
                    .for_each(|row| chosen.push(series, row as u32..row as u32 + 1)),
                None if rows.is_empty() => {}
                None => chosen.push(series, rows.start as u32..rows.end as u32),
            }
        }
        Ok(chosen)
    }

    fn deleted(&self) -> Option<&Bitmap> {
        self.matched.marks.as_ref()?.in_block(self.block)
    }

    /// The rows that pass the whole filter and are not deleted.
    pub fn passing(&self) -> Result<Chosen> {
        let plan = &*self.plan;
        let verdict = self.verdict()?;
        if verdict == Verdict::Never {
            plan.context.counts.blocks_skipped.fetch_add(1, Relaxed);
            return Ok(Chosen::default());
        }
        let mut chosen = self.choose(self.deleted())?;
        plan.context.counts.rows_decoded.fetch_add(chosen.len(), Relaxed);
        if chosen.len() > 0 && !plan.row_filter.is_always() {
            let passing = match verdict {
                Verdict::Always => Bitmap::filled(chosen.len(), true),
                _ => plan
                    .row_filter
                    .select(&self.documents(&chosen, &plan.row_filter_fields)?, &plan.context)?,
            };
            if plan.per_series.is_some() || !passing.all() {
                let trim = |rows: Range<u32>| {
                    plan.per_series.map_or(rows.clone(), |(end, count)| leading(rows, end, count))
                };
                chosen = chosen.filter(&passing, trim);
            }
        }
        Ok(chosen)
    }

    pub fn removal(&self, chosen: &Chosen) -> Removal {
        let rows =
            chosen.indices.clone().unwrap_or_else(|| chosen.ranges.iter().cloned().flatten().collect());
        Removal { segment: self.matched.segment.clone(), block: self.block, rows }
    }

    /// The meta values of some of the piece's series, which must ascend.
    fn metas(&self, series: &[u32], needed: &Fields) -> Result<Vector> {
        let block = self.matched.span(self.spans.start).series as usize / SERIES_PER_BLOCK;
        self.matched.segment.read(Table::Metas, block, &Selection::ascending(series), needed).stored()
    }

    /// The chosen rows as documents, with their times and meta values in place.
    pub fn documents(&self, chosen: &Chosen, needed: &Fields) -> Result<Vector> {
        let (segment, names, selection) = (&self.matched.segment, &self.plan.names, chosen.selection());
        let mut filled: Vec<(&Str, Vector)> = Vec::new();
        if needed.get(&names.time).is_some() {
            filled.push((&names.time, Vector::Ints(segment.times(self.block).stored()?.select(&selection))));
        }
        if let Some((meta, inner)) = names.meta.as_ref().and_then(|meta| Some((meta, needed.get(meta)?))) {
            filled.push((
                meta,
                Vector::runs(Buffer::from(chosen.series_ends.clone()), self.metas(&chosen.series, inner)?),
            ));
        }
        let body = segment.read(Table::Body, self.block, &selection, needed).stored()?;
        Ok(if filled.is_empty() { body } else { fill(&body, &filled) })
    }
}

/// Puts values in the places that the documents keep for them.
fn fill(body: &Vector, filled: &[(&Str, Vector)]) -> Vector {
    match body {
        Vector::Docs(docs) => Vector::Docs(docs.filter_map(|name, values| {
            Some(filled.iter().find(|(field, _)| *field == name).map_or(values, |(_, values)| values).clone())
        })),
        Vector::Union(union) => union.map(|part| {
            fill(
                &part.values,
                &filled.iter().map(|(name, values)| (*name, values.filter(&part.rows))).collect::<Vec<_>>(),
            )
        }),
        _ => {
            let fill_row = |(row, value): (usize, &Value)| {
                let mut document = value.as_document().cloned().unwrap_or_default();
                filled.iter().for_each(|(name, values)| document.set(name, values.get(row)));
                Value::Document(document)
            };
            Vector::Values(body.to_values().iter().enumerate().map(fill_row).collect())
        }
    }
}

impl Piece for BlockPiece {
    fn estimated_rows(&self) -> usize {
        let block = self.block_times();
        (self.rows as f64 * block.intersection(self.times).width() / block.width()) as usize
    }

    fn read(&self) -> Result<Vector> {
        let chosen = self.passing()?;
        if chosen.len() == 0 { Ok(Vector::missing(0)) } else { self.documents(&chosen, &self.plan.fields) }
    }

    fn outline(&self, one_series: bool) -> Result<Option<Outline>> {
        let (plan, times) = (&*self.plan, self.block_times());
        let is_whole =
            self.rows == self.matched.layout.rows_of_block(self.block).len() && self.times.covers(times);
        if !is_whole
            || self.deleted().is_some()
            || one_series && self.spans.len() > 1
            || self.verdict()? != Verdict::Always
        {
            return Ok(None);
        }
        let mut fields =
            vec![(plan.names.time.clone(), Vector::Ints(Ints::new(Type::Date, &[times.min, times.max])))];
        if let Some((meta, inner)) =
            plan.names.meta.as_ref().filter(|_| one_series).and_then(|m| Some((m, plan.fields.get(m)?)))
        {
            let series = self.matched.span(self.spans.start).series % SERIES_PER_BLOCK as u32;
            fields.push((meta.clone(), self.metas(&[series], inner)?.take(&[0, 0])));
        }
        Ok(Some(Outline { rows: self.rows, corners: Vector::Docs(Docs::new(2, fields)) }))
    }

    fn summary(&self, path: &[Str]) -> Result<Option<Summary>> {
        let names = &self.plan.names;
        match path {
            [name] if *name == names.time => {
                let (times, count) =
                    (self.block_times(), self.matched.layout.rows_of_block(self.block).len());
                let bounds = Some((Value::Date(times.min), Value::Date(times.max)));
                Ok(Some(Summary(vec![TypeSummary { ty: Type::Date, count, bounds, sum: Sum::Unknown }])))
            }
            [name, ..] if *name != names.time && Some(name) != names.meta.as_ref() => {
                self.matched.segment.summary(self.block, path).stored()
            }
            _ => Ok(None),
        }
    }
}
