//! A segment's pages in memory, and how sorted rows are cut into them.

use std::sync::Arc;

use balde_value::vector::{Ints, Runs};
use balde_value::{Str, Type, Value, Vector, with_lanes};
use hashbrown::HashMap;

use super::{Layout, SERIES_PER_BLOCK, SERIES_ROWS_COLUMN, SegmentInfo, TIMES_COLUMN, Table, TimeRange};

/// Enough rows to spread a page's overhead thinly, and few enough to decode for one lookup.
const MAX_BLOCK_ROWS: usize = 8192;
const MAX_BLOCK_BYTES: usize = 4 << 20;

pub struct Pages {
    layout: Arc<Layout>,
    /// By column, then block. A field that a block lacks has no page in it.
    columns: Vec<Vec<Option<Arc<Vector>>>>,
    column_ids: HashMap<(u32, Str), u32>,
    flat_bytes: usize,
    meta_bytes: usize,
}

impl Pages {
    pub fn new(series_ends: Vec<u32>, flat_bytes: usize, meta_bytes: usize) -> Pages {
        let rows = series_ends.last().map_or(0, |&end| end as usize);
        let block_rows = (MAX_BLOCK_BYTES * rows / flat_bytes.max(1)).clamp(1, MAX_BLOCK_ROWS);
        let series_rows: Vec<i64> = Runs::ranges(&series_ends).map(|rows| rows.len() as i64).collect();
        let layout = Arc::new(Layout { series_ends, block_rows, block_times: Vec::new() });
        let columns = vec![Vec::new(); Table::Body as usize + 1];
        let mut pages = Pages { layout, columns, column_ids: HashMap::new(), flat_bytes, meta_bytes };
        for (block, counts) in series_rows.chunks(SERIES_PER_BLOCK).enumerate() {
            pages.add(SERIES_ROWS_COLUMN, block, &Vector::Ints(Ints::new(Type::Int64, counts)));
        }
        pages
    }

    pub fn block_rows(&self) -> usize {
        self.layout.block_rows
    }

    pub fn add_metas(&mut self, metas: &Vector) {
        for (block, start) in (0..metas.len()).step_by(SERIES_PER_BLOCK).enumerate() {
            self.add(
                Table::Metas as u32,
                block,
                &metas.slice(start..metas.len().min(start + SERIES_PER_BLOCK)),
            );
        }
    }

    pub fn add_block(&mut self, times: &Ints, body: &Vector) {
        let block = self.layout.block_times.len();
        let (min, max) = times.bounds(0..times.len());
        Arc::get_mut(&mut self.layout)
            .expect("the pages are not shared yet")
            .block_times
            .push(TimeRange { min, max });
        self.add(TIMES_COLUMN, block, &Vector::Ints(times.clone()));
        self.add(Table::Body as u32, block, body);
    }

    fn add(&mut self, column: u32, block: usize, values: &Vector) {
        let page = match values.normalized() {
            Vector::Union(union) => union.map(|part| self.tighten(column, block, &part.values)),
            flat => self.tighten(column, block, &flat),
        };
        let pages = &mut self.columns[column as usize];
        pages.resize(block, None);
        pages.push(Some(Arc::new(page)));
    }

    /// Puts values of one type in their smallest form, holding on to no larger buffer. The
    /// fields of documents go to columns of their own.
    fn tighten(&mut self, column: u32, block: usize, flat: &Vector) -> Vector {
        match flat {
            Vector::Ints(ints) => {
                let narrowed =
                    with_lanes!(&ints.lanes, lanes => Ints::from_offsets(ints.ty, ints.base, lanes));
                Vector::Ints(narrowed.expect("the values fitted before"))
            }
            Vector::Doubles(doubles) if !doubles.is_whole() => Vector::Doubles(doubles.to_vec().into()),
            Vector::Raw(raw) if raw.ty().fixed_size().is_none() => raw.deduplicated(),
            Vector::Raw(raw) => Vector::Raw(raw.detached()),
            Vector::Docs(docs) => Vector::Docs(docs.filter_map(|name, values| match values {
                Vector::Const(Value::Missing, _) => None,
                Vector::Const(Value::Null, _) => Some(values.clone()),
                _ => {
                    let child = *self.column_ids.entry((column, name.clone())).or_insert_with(|| {
                        self.columns.push(Vec::new());
                        self.columns.len() as u32 - 1
                    });
                    self.add(child, block, values);
                    Some(Vector::Const(Value::Int32(child as i32), docs.len()))
                }
            })),
            _ => flat.clone(),
        }
    }

    pub(super) fn info(&self) -> SegmentInfo {
        SegmentInfo {
            rows: self.layout.rows(),
            series: self.layout.series_ends.len(),
            times: self.layout.block_times.iter().copied().fold(TimeRange::default(), TimeRange::union),
            flat_bytes: self.flat_bytes,
            meta_bytes: self.meta_bytes,
        }
    }

    pub(super) fn layout(&self) -> Arc<Layout> {
        self.layout.clone()
    }

    pub(super) fn columns(&self) -> &[Vec<Option<Arc<Vector>>>] {
        &self.columns
    }

    pub(super) fn get(&self, column: u32, block: usize) -> &Arc<Vector> {
        self.columns[column as usize][block].as_ref().expect("a page refers only to pages that exist")
    }

    /// Each page, after its column and its block.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, usize, &Arc<Vector>)> {
        self.columns.iter().enumerate().flat_map(|(column, pages)| {
            pages
                .iter()
                .enumerate()
                .filter_map(move |(block, page)| Some((column as u32, block, page.as_ref()?)))
        })
    }
}
