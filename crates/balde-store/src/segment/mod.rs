//! Segments: immutable rows, sorted by series and then time, in blocks with a page per column.
//!
//! A segment has two tables. The body has a row per measurement and the metas a row per series,
//! and both are trees of columns. Where a page holds documents, it holds only their field names
//! and orders, and for each field the number of the column that has its values.
//!
//! A segment in the head has its pages in memory, and a stored one reads them through the
//! cache. Readers cannot tell them apart.

mod codec;
mod file;
mod pages;
mod sizes;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use balde_value::vector::{Ints, Selection, Summary};
use balde_value::{Fields, Str, Value, Vector};
use parking_lot::Mutex;

use self::file::{ColumnIndex, Directory};
pub use self::file::{Home, encode};
pub use self::pages::Pages;
pub use self::sizes::FieldBytes;
use crate::Weigh;
use crate::cache::{Cache, Slot};
use crate::error::{Error, Result};

pub const SERIES_PER_BLOCK: usize = 8192;

const TIMES_COLUMN: u32 = 0;
const SERIES_ROWS_COLUMN: u32 = 1;

/// A table, numbered as its root column.
#[derive(Clone, Copy)]
pub enum Table {
    Metas = 2,
    Body = 3,
}

/// The times from `min` to `max`, both included. The default is empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeRange {
    pub min: i64,
    pub max: i64,
}

impl Default for TimeRange {
    fn default() -> TimeRange {
        TimeRange { min: i64::MAX, max: i64::MIN }
    }
}

impl TimeRange {
    pub const ALL: TimeRange = TimeRange { min: i64::MIN, max: i64::MAX };

    pub fn is_empty(self) -> bool {
        self.min > self.max
    }

    pub fn union(self, other: TimeRange) -> TimeRange {
        TimeRange { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn intersection(self, other: TimeRange) -> TimeRange {
        TimeRange { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    pub fn overlaps(self, other: TimeRange) -> bool {
        !self.intersection(other).is_empty()
    }

    pub fn covers(self, other: TimeRange) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    /// The number of milliseconds in the range.
    pub fn width(self) -> f64 {
        if self.is_empty() { 0.0 } else { self.max.abs_diff(self.min) as f64 + 1.0 }
    }
}

/// What is known of a segment without reading it.
#[derive(Clone, Debug, PartialEq)]
pub struct SegmentInfo {
    pub rows: usize,
    pub series: usize,
    pub times: TimeRange,
    /// The memory that merging the rows takes, and that merging the meta values takes.
    pub flat_bytes: usize,
    pub meta_bytes: usize,
}

/// Where series and blocks lie among a segment's rows.
pub struct Layout {
    /// The row after each series' last.
    pub series_ends: Vec<u32>,
    pub block_rows: usize,
    pub block_times: Vec<TimeRange>,
}

impl Layout {
    pub fn rows(&self) -> usize {
        self.series_ends.last().map_or(0, |&end| end as usize)
    }

    #[inline]
    pub fn rows_of_series(&self, series: usize) -> Range<usize> {
        series.checked_sub(1).map_or(0, |before| self.series_ends[before] as usize)
            ..self.series_ends[series] as usize
    }

    pub fn rows_of_block(&self, block: usize) -> Range<usize> {
        block * self.block_rows..self.rows().min((block + 1) * self.block_rows)
    }

    pub fn series_of_row(&self, row: usize) -> usize {
        self.series_ends.partition_point(|&end| end as usize <= row)
    }
}

enum Backing {
    Memory(Pages),
    Stored(Home),
}

pub struct Segment {
    info: SegmentInfo,
    backing: Backing,
    cache: Arc<Cache>,
    /// Names the segment in the cache.
    id: u64,
    was_read: AtomicBool,
    /// Set once compaction has found its fields too unlike its neighbour's to merge the two.
    pub(crate) stands_alone: AtomicBool,
    cached: Mutex<Cached>,
}

/// What the segment may have in the cache, so that it can be taken out again.
#[derive(Default)]
struct Cached {
    columns: u32,
    blocks: u32,
    derived: Vec<Str>,
}

impl Segment {
    fn new(info: SegmentInfo, backing: Backing, cache: Arc<Cache>) -> Segment {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Segment {
            info,
            backing,
            cache,
            id,
            was_read: false.into(),
            stands_alone: false.into(),
            cached: Mutex::default(),
        }
    }

    pub(crate) fn in_memory(pages: Pages, cache: Arc<Cache>) -> Segment {
        Segment::new(pages.info(), Backing::Memory(pages), cache)
    }

    pub(crate) fn stored(info: SegmentInfo, home: Home, cache: Arc<Cache>) -> Segment {
        Segment::new(info, Backing::Stored(home), cache)
    }

    pub fn info(&self) -> &SegmentInfo {
        &self.info
    }

    pub(crate) fn pages(&self) -> Option<&Pages> {
        if let Backing::Memory(pages) = &self.backing { Some(pages) } else { None }
    }

    pub(crate) fn home(&self) -> Option<&Home> {
        if let Backing::Stored(home) = &self.backing { Some(home) } else { None }
    }

    pub fn layout(&self) -> Result<Arc<Layout>> {
        self.was_read.store(true, Ordering::Relaxed);
        match &self.backing {
            Backing::Memory(pages) => Ok(pages.layout()),
            Backing::Stored(home) => Ok(self.directory(home)?.layout.clone()),
        }
    }

    pub fn times(&self, block: usize) -> Result<Ints> {
        match &*self.page(TIMES_COLUMN, block)? {
            Vector::Ints(times) => Ok(times.clone()),
            _ => Err(self.corrupt("the time column does not hold dates")),
        }
    }

    /// The selected rows of a block, reading only the pages that `needed` calls for. In the body
    /// the time and meta fields only mark their places.
    pub fn read(&self, table: Table, block: usize, selection: &Selection, needed: &Fields) -> Result<Vector> {
        self.read_column(table as u32, block, selection, needed)
    }

    fn read_column(
        &self,
        column: u32,
        block: usize,
        selection: &Selection,
        needed: &Fields,
    ) -> Result<Vector> {
        let assemble = |part: &Vector, selection: &Selection| {
            let Vector::Docs(docs) = part else { return Ok(part.select(selection)) };
            let docs = docs.rebuild(selection, |_, name, values| {
                let read = |inner| match column_of(values) {
                    // Children come later than their parents, so a damaged file cannot loop.
                    Some(child) if child > column => self.read_column(child, block, selection, inner),
                    Some(_) => Err(self.corrupt("a column holds itself")),
                    None => Ok(values.select(selection)),
                };
                needed.get(name).map(read).transpose()
            });
            docs.map(Vector::Docs)
        };
        match &*self.page(column, block)? {
            Vector::Union(union)
                if union.parts().iter().any(|part| matches!(part.values, Vector::Docs(_))) =>
            {
                let parts = union.parts().iter().map(|part| {
                    selection.within(part, |rows, inner| Ok((rows, assemble(&part.values, inner)?)))
                });
                Ok(Vector::union(parts.collect::<Result<Vec<_>>>()?))
            }
            page => assemble(page, selection),
        }
    }

    /// The statistics of `path` in a whole block of the body, if every row reaches it through
    /// documents alone. Segments in the head keep none: reading them is as quick.
    pub fn summary(&self, block: usize, path: &[Str]) -> Result<Option<Summary>> {
        let Backing::Stored(home) = &self.backing else { return Ok(None) };
        let mut column = Table::Body as u32;
        for name in path {
            let Vector::Docs(docs) = &*self.page(column, block)? else { return Ok(None) };
            let Some(values) = docs.get(name) else {
                return Ok(Some(Summary::constant(&Value::Missing, docs.len())));
            };
            let Some(child) = column_of(values) else { return Ok(None) };
            column = child;
        }
        Ok(self.column_index(home, column)?.summary(block))
    }

    /// Something worked out from this segment alone, such as an index, kept in the cache.
    pub fn derived<T: Weigh, E>(
        &self,
        name: &str,
        build: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<Arc<T>, E> {
        self.cached(Slot::Derived(name.into()), build)
    }

    fn cached<T: Weigh, E>(
        &self,
        slot: Slot,
        load: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<Arc<T>, E> {
        if let Some(value) = self.cache.get(self.id, &slot) {
            return Ok(value);
        }
        let value = Arc::new(load()?);
        self.keep(slot, value.clone());
        Ok(value)
    }

    fn keep<T: Weigh>(&self, slot: Slot, value: Arc<T>) {
        // Past this many, derived items are left for the cache to evict when the segment goes.
        const MAX_DERIVED: usize = 32;
        let Cached { columns, blocks, derived } = &mut *self.cached.lock();
        match &slot {
            Slot::ColumnIndex(column) => *columns = (column + 1).max(*columns),
            Slot::Page { column, block } => {
                (*columns, *blocks) = ((column + 1).max(*columns), (block + 1).max(*blocks))
            }
            Slot::Derived(name) if derived.len() < MAX_DERIVED && !derived.contains(name) => {
                derived.push(name.clone())
            }
            _ => {}
        }
        self.cache.insert(self.id, slot, value);
    }

    fn directory(&self, home: &Home) -> Result<Arc<Directory>> {
        self.cached(Slot::Directory, || Directory::load(home, &self.info))
    }

    fn column_index(&self, home: &Home, column: u32) -> Result<Arc<ColumnIndex>> {
        self.cached(Slot::ColumnIndex(column), || self.directory(home)?.load_index(home, column))
    }

    fn page(&self, column: u32, block: usize) -> Result<Arc<Vector>> {
        match &self.backing {
            Backing::Memory(pages) => Ok(pages.get(column, block).clone()),
            Backing::Stored(home) => {
                let load = || self.column_index(home, column)?.load_page(home, block);
                self.cached(Slot::Page { column, block: block as u32 }, load)
            }
        }
    }

    fn corrupt(&self, reason: &str) -> Error {
        Error::corrupt(self.home().map(Home::path).unwrap_or_default(), 0, reason)
    }

    /// Caches the pages that this segment was just written from.
    pub(crate) fn warm(&self, pages: &Pages) {
        for (column, block, page) in pages.iter() {
            self.keep(Slot::Page { column, block: block as u32 }, page.clone());
        }
    }

    /// Undoes [`Segment::warm`] if no query has come since.
    pub(crate) fn cool_if_unread(&self) {
        if !self.was_read.load(Ordering::Relaxed) {
            self.evict();
        }
    }

    /// Takes everything of this segment out of the cache.
    pub(crate) fn evict(&self) {
        let Cached { columns, blocks, derived } = std::mem::take(&mut *self.cached.lock());
        let pages =
            (0..columns).flat_map(|column| (0..blocks).map(move |block| Slot::Page { column, block }));
        let others = (0..columns).map(Slot::ColumnIndex).chain(derived.into_iter().map(Slot::Derived));
        pages.chain(others).chain([Slot::Directory]).for_each(|slot| self.cache.remove(self.id, slot));
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.evict();
    }
}

/// The column that a field of a page refers to. A field that is all null needs none.
fn column_of(field: &Vector) -> Option<u32> {
    if let Vector::Const(Value::Int32(column), _) = field { Some(*column as u32) } else { None }
}
