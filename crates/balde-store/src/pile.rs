//! Rows heaped up in any order, and the sort that makes a segment of them.
//!
//! A query over fresh rows, a flush and a compaction are all this one operation. Series keep
//! the order in which they were first seen. That needs no comparison of meta values, and keeps
//! the times and ids of short-lived series nearly ascending, which compresses well.

use std::sync::Arc;

use balde_value::bson::{Element, Elements, RawValue, write_framed};
use balde_value::vector::{Bitmap, Buffer, ByteList, Ints, Lane, Runs, Selection, shred_values};
use balde_value::{ByteInterner, Fields, Type, Vector, codec, with_lanes};

use crate::cache::Cache;
use crate::error::Result;
use crate::footprint::Footprint;
use crate::rows::MAX_META_DEPTH;
use crate::segment::{Pages, SERIES_PER_BLOCK};
use crate::{Marks, Rows, Segment, Table, TimeRange};

/// Batches under these sizes are joined once there are enough of them, because a column of a few
/// rows is nearly all overhead.
const SMALL_BATCH_ROWS: [usize; 2] = [32, 1024];
const SMALL_BATCHES_TO_JOIN: usize = 32;

#[derive(Clone)]
struct Batch {
    series: Buffer<u32>,
    times: Ints,
    body: Vector,
}

impl Batch {
    fn join(batches: Vec<Batch>) -> Batch {
        let series = batches.iter().map(|batch| &batch.series[..]).collect::<Vec<_>>().concat().into();
        let times = Ints::concat(Type::Date, &batches.iter().map(|batch| &batch.times).collect::<Vec<_>>());
        Batch {
            series,
            times,
            body: Vector::concat(&batches.into_iter().map(|batch| batch.body).collect::<Vec<_>>()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Pile {
    metas: ByteInterner,
    batches: Vec<Batch>,
    footprint: Footprint,
    times: TimeRange,
}

impl Pile {
    /// The rows of `segment` that are not marked as deleted.
    pub fn of_segment(segment: &Segment, marks: Option<&Marks>) -> Result<Pile> {
        let (layout, mut pile) = (segment.layout()?, Pile::default());
        let deleted_in = |block| marks.and_then(|marks| marks.in_block(block));
        let is_kept = |row: usize| {
            deleted_in(row / layout.block_rows).is_none_or(|deleted| !deleted.get(row % layout.block_rows))
        };
        let mut ids = Vec::with_capacity(layout.series_ends.len());
        for (block, ends) in layout.series_ends.chunks(SERIES_PER_BLOCK).enumerate() {
            let metas = segment.read(Table::Metas, block, &Selection::Range(0..ends.len()), &Fields::All)?;
            for tagged in metas.pack().iter() {
                // A series must have a row, and nothing refers to the id of one that has none.
                let has_rows = layout.rows_of_series(ids.len()).any(is_kept);
                ids.push(if has_rows { pile.metas.intern_joined(&tagged[..1], &tagged[1..]) } else { 0 });
            }
        }
        let series = Runs::expand_by(&layout.series_ends, &ids);
        for block in 0..layout.block_times.len() {
            let rows = layout.rows_of_block(block);
            let kept = deleted_in(block)
                .map(|_| Bitmap::from_fn(rows.len(), |row| is_kept(rows.start + row)).to_indices());
            let selection = kept.as_deref().map_or(Selection::Range(0..rows.len()), Selection::Indices);
            let times = segment.times(block)?.select(&selection);
            if times.is_empty() {
                continue;
            }
            let (body, (min, max)) =
                (segment.read(Table::Body, block, &selection, &Fields::All)?, times.bounds(0..times.len()));
            pile.times = pile.times.union(TimeRange { min, max });
            pile.footprint.add(&Footprint::of(&body));
            pile.batches.push(Batch { times, body, series: selection.gather(&series[rows]).into() });
        }
        Ok(pile)
    }

    pub fn footprint(&self) -> &Footprint {
        &self.footprint
    }

    pub fn times(&self) -> TimeRange {
        self.times
    }

    pub fn size_bytes(&self) -> usize {
        if self.batches.is_empty() { 0 } else { self.footprint.bytes() + self.metas.size_bytes() }
    }

    /// Whether rows like these belong in one segment with those that are here.
    pub fn suits(&self, other: &Footprint) -> bool {
        self.footprint.joined(other).is_some()
    }

    fn intern(&mut self, metas: &ByteList) -> Vec<u32> {
        metas.iter().map(|tagged| self.metas.intern_joined(&tagged[..1], &tagged[1..])).collect()
    }

    /// `rows` must not be empty.
    pub fn push(&mut self, rows: Rows) {
        let series = rows.series.gather(&self.intern(&rows.metas)).into();
        let (min, max) = rows.times.bounds(0..rows.len());
        self.times = self.times.union(TimeRange { min, max });
        self.footprint.add(&rows.footprint);
        self.batches.push(Batch { series, times: rows.times, body: rows.body });
        for small in SMALL_BATCH_ROWS {
            let Some(start) = self.batches.len().checked_sub(SMALL_BATCHES_TO_JOIN) else { break };
            if self.batches[start..].iter().all(|batch| batch.times.len() < small) {
                let apart = self.batches[start..].iter().map(|batch| batch.body.size_bytes()).sum();
                let joined = Batch::join(self.batches.split_off(start));
                self.footprint.resize(apart, joined.body.size_bytes());
                self.batches.push(joined);
            }
        }
    }

    pub fn push_pile(&mut self, other: &Pile) {
        let ids = self.intern(other.metas.entries());
        self.times = self.times.union(other.times);
        self.footprint.add(&other.footprint);
        let renumbered = |batch: &Batch| Batch {
            series: Selection::Indices(&batch.series).gather(&ids).into(),
            ..batch.clone()
        };
        self.batches.extend(other.batches.iter().map(renumbered));
    }

    /// Sorts by series and then time. Rows that tie keep their order. The pile must not be empty.
    pub fn sort(self, cache: &Arc<Cache>) -> Segment {
        const CHECKED: &str = "meta values are checked before they reach a pile";
        let (metas, ids) = normalize(self.metas.into_entries()).expect(CHECKED);
        let Batch { mut series, times, body } = Batch::join(self.batches);
        if let Some(ids) = ids {
            series = Selection::Indices(&series).gather(&ids).into();
        }

        let mut ends = vec![0u32; metas.len()];
        series.iter().for_each(|&id| ends[id as usize] += 1);
        let mut start = 0;
        for slot in &mut ends {
            start += std::mem::replace(slot, start);
        }
        let mut order = vec![0; series.len()];
        for (row, &id) in series.iter().enumerate() {
            order[ends[id as usize] as usize] = row as u32;
            ends[id as usize] += 1;
        }
        drop(series);
        with_lanes!(&times.lanes, lanes => sort_each_series(&mut order, &ends, lanes));

        let mut pages = Pages::new(ends, self.footprint.bytes(), metas.size_bytes());
        let metas = shred_values(
            metas.iter().map(|tagged| RawValue::from_tagged(tagged).expect(CHECKED)),
            MAX_META_DEPTH,
        );
        pages.add_metas(&metas.expect(CHECKED));
        for rows in order.chunks(pages.block_rows()) {
            pages.add_block(&times.select(&Selection::Indices(rows)), &body.take(rows));
        }
        Segment::in_memory(pages, cache.clone())
    }
}

fn sort_each_series<L: Lane>(order: &mut [u32], ends: &[u32], times: &[L]) {
    for rows in Runs::ranges(ends) {
        // A stable sort is linear on rows that arrived in order, or nearly.
        order[rows].sort_by_key(|&row| times[row as usize]);
    }
}

/// Sorts the keys of each meta value. Values may then turn out equal, in which case each old
/// index's new one is returned as well.
fn normalize(metas: ByteList) -> codec::Result<(ByteList, Option<Vec<u32>>)> {
    let mut distinct = ByteInterner::default();
    let (mut ids, mut sorted, mut scratch) = (Vec::with_capacity(metas.len()), Vec::new(), Vec::new());
    for tagged in metas.iter() {
        sorted.clear();
        write_sorted(RawValue::from_tagged(tagged)?, &mut sorted, &mut scratch)?;
        ids.push(distinct.intern_joined(&tagged[..1], &sorted));
    }
    let has_merged = distinct.entries().len() < metas.len();
    Ok((distinct.into_entries(), has_merged.then_some(ids)))
}

fn write_sorted<'a>(
    value: RawValue<'a>,
    out: &mut Vec<u8>,
    scratch: &mut Vec<Element<'a>>,
) -> codec::Result<()> {
    if !matches!(value.ty, Type::Document | Type::Array) {
        out.extend_from_slice(value.bytes);
        return Ok(());
    }
    let start = scratch.len();
    for element in Elements::new(value.bytes)? {
        scratch.push(element?);
    }
    if value.ty == Type::Document {
        scratch[start..].sort_by_key(|element| element.name);
    }
    let result = write_framed(out, |out| {
        (start..scratch.len()).try_for_each(|index| {
            let Element { name, value } = scratch[index];
            out.push(value.ty as u8);
            out.extend_from_slice(name);
            out.push(0);
            write_sorted(value, out, scratch)
        })
    });
    scratch.truncate(start);
    result
}
