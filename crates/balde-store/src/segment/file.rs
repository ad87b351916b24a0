//! A segment as bytes. `docs/formats.md` has the layout.
//!
//! The footer leads to the directory, the directory to each column's index, and an index to that
//! column's pages. Each of these is a section with its own checksum, which is verified before
//! any decoder sees it.

use std::path::PathBuf;
use std::sync::Arc;

use balde_value::Vector;
use balde_value::codec::{self, Reader, Writer, require};
use balde_value::vector::Summary;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::codec::{Draft, Model, PageDecoder, compress, compress_bytes, decompress_bytes};
use super::{Layout, Pages, SERIES_PER_BLOCK, SERIES_ROWS_COLUMN, SegmentInfo, TimeRange};
use crate::error::{Error, Result};
use crate::{Blobs, ShardStore, Weigh, manifest};

const MAGIC: &[u8; 8] = b"baldeseg";
const VERSION: u32 = 1;
const CHECKSUM_BYTES: usize = 8;
const FOOTER_BYTES: usize = 8 + 4 + 8 + 4 + CHECKSUM_BYTES;

/// The pages that share models: about 250,000 values, past which pco gains nothing.
const BLOCKS_PER_GROUP: usize = 32;

/// Where a stored segment's bytes are.
pub struct Home {
    pub name: Uuid,
    pub size_bytes: u64,
    /// Small segments are values in the key-value store, so that they cost no file.
    pub is_inline: bool,
    pub shard: Arc<dyn ShardStore>,
    pub blobs: Arc<dyn Blobs>,
}

#[derive(Clone, Copy, Default)]
struct Section {
    offset: u64,
    /// Without the checksum. An empty section is not stored.
    len: usize,
}

impl Section {
    fn write(self, out: &mut Vec<u8>) {
        out.put_varint(self.offset);
        out.put_count(self.len);
    }

    fn read(reader: &mut Reader) -> codec::Result<Section> {
        Ok(Section { offset: reader.varint()?, len: reader.count()? })
    }
}

/// Ties a section to its file and its place, so that misdirected bytes are noticed too.
fn checksum(bytes: &[u8], name: Uuid, offset: u64) -> [u8; CHECKSUM_BYTES] {
    xxh3_64_with_seed(bytes, name.as_u64_pair().1 ^ offset).to_le_bytes()
}

impl Home {
    pub fn path(&self) -> PathBuf {
        if self.is_inline {
            format!("kv (segment {})", self.name.simple()).into()
        } else {
            self.blobs.path(self.name)
        }
    }

    /// Reads and verifies a section, and passes it to `parse`.
    fn load<T>(&self, section: Section, parse: impl FnOnce(&[u8]) -> codec::Result<T>) -> Result<T> {
        let Section { offset, len } = section;
        let corrupt = |reason: &dyn std::fmt::Display| Error::corrupt(self.path(), offset, reason);
        if len == 0 {
            return parse(&[]).map_err(|error| corrupt(&error));
        }
        let stored_len = len + CHECKSUM_BYTES;
        if offset.saturating_add(stored_len as u64) > self.size_bytes {
            return Err(corrupt(&"a section lies outside the segment"));
        }
        let bytes = if self.is_inline {
            let value = self.shard.latest().get(&manifest::inline_key(self.name))?.unwrap_or_default();
            value
                .get(offset as usize..offset as usize + stored_len)
                .ok_or_else(|| corrupt(&"it is missing"))?
                .to_vec()
        } else {
            self.blobs.read(self.name, offset, stored_len)?
        };
        let (bytes, expected) = bytes.split_at(len);
        if expected != checksum(bytes, self.name, offset) {
            return Err(corrupt(&"the checksum does not match"));
        }
        parse(bytes).map_err(|error| corrupt(&error))
    }

    fn load_compressed<T>(
        &self,
        section: Section,
        parse: impl FnOnce(&mut Reader) -> codec::Result<T>,
    ) -> Result<T> {
        self.load(section, |bytes| {
            let mut reader = Reader(bytes);
            let len = reader.count()?;
            parse(&mut Reader(&decompress_bytes(reader.0, len)?))
        })
    }
}

struct FileWriter {
    name: Uuid,
    bytes: Vec<u8>,
}

impl FileWriter {
    fn add(&mut self, bytes: &[u8]) -> Section {
        if bytes.is_empty() {
            return Section::default();
        }
        let offset = self.bytes.len() as u64;
        self.bytes.extend_from_slice(bytes);
        self.bytes.extend(checksum(bytes, self.name, offset));
        Section { offset, len: bytes.len() }
    }

    fn add_compressed(&mut self, bytes: &[u8]) -> Section {
        let mut section = Vec::new();
        section.put_count(bytes.len());
        section.extend(compress_bytes(bytes));
        self.add(&section)
    }

    /// Writes a column's pages and then its index, whose place is returned.
    fn add_column(&mut self, pages: &[Option<Arc<Vector>>]) -> Section {
        let mut index = Vec::new();
        index.put_count(pages.len().div_ceil(BLOCKS_PER_GROUP));
        for group in pages.chunks(BLOCKS_PER_GROUP) {
            let mut drafts: Vec<Draft> =
                group.iter().map(|page| page.as_deref().map(Draft::new).unwrap_or_default()).collect();
            let models = compress(&mut drafts);
            index.put_count(models.len());
            models.iter().for_each(|model| model.write(&mut index));
            index.put_count(group.len());
            for (page, draft) in group.iter().zip(drafts) {
                index.put_count(page.as_ref().map_or(0, |page| page.len()));
                index.put_bytes(&draft.form);
                self.add(&draft.data()).write(&mut index);
                page.as_deref().and_then(Summary::of).unwrap_or_default().write(&mut index);
            }
        }
        self.add_compressed(&index)
    }
}

pub fn encode(pages: &Pages, name: Uuid) -> Vec<u8> {
    let mut file = FileWriter { name, bytes: Vec::new() };
    let layout = pages.layout();
    let mut directory = Vec::new();
    directory.put_count(layout.series_ends.len());
    directory.put_count(layout.block_rows);
    directory.put_count(layout.block_times.len());
    for times in &layout.block_times {
        directory.put_signed(times.min);
        directory.put_signed(times.max);
    }
    directory.put_count(pages.columns().len());
    pages.columns().iter().for_each(|column| file.add_column(column).write(&mut directory));
    let Section { offset, len } = file.add_compressed(&directory);
    file.add(
        &[&offset.to_le_bytes()[..], &(len as u32).to_le_bytes(), MAGIC, &VERSION.to_le_bytes()].concat(),
    );
    file.bytes
}

pub struct Directory {
    pub layout: Arc<Layout>,
    indexes: Vec<Section>,
}

impl Directory {
    pub fn load(home: &Home, info: &SegmentInfo) -> Result<Directory> {
        let footer = Section {
            offset: home.size_bytes.saturating_sub(FOOTER_BYTES as u64),
            len: FOOTER_BYTES - CHECKSUM_BYTES,
        };
        let (section, version) = home.load(footer, |bytes| {
            let mut reader = Reader(bytes);
            let section = Section { offset: reader.u64()?, len: reader.u32()? as usize };
            require(&reader.array()? == MAGIC, "it is not a segment")?;
            Ok((section, reader.u32()?))
        })?;
        Error::check_version(&home.path(), version, VERSION)?;
        let (series, mut layout, indexes) = home.load_compressed(section, |reader| {
            let (series, block_rows) = (reader.count()?, reader.count()?);
            let block_times =
                reader.list(|reader| Ok(TimeRange { min: reader.signed()?, max: reader.signed()? }))?;
            let agrees = series == info.series
                && block_rows > 0
                && block_times.len() == info.rows.div_ceil(block_rows);
            require(agrees, "it is not the segment that is listed")?;
            Ok((
                series,
                Layout { series_ends: Vec::new(), block_rows, block_times },
                reader.list(Section::read)?,
            ))
        })?;

        let series_rows = load_index(&indexes, home, SERIES_ROWS_COLUMN)?;
        let mut end = 0u32;
        layout.series_ends.reserve_exact(series);
        for block in 0..series.div_ceil(SERIES_PER_BLOCK) {
            let Vector::Ints(counts) = series_rows.load_page(home, block)? else { break };
            layout.series_ends.extend(counts.to_vec().into_iter().map(|count| {
                end = end.saturating_add(count as u32);
                end
            }));
        }
        if (layout.series_ends.len(), layout.rows()) != (series, info.rows) {
            return Err(Error::corrupt(home.path(), section.offset, "its series do not add up to its rows"));
        }
        Ok(Directory { layout: Arc::new(layout), indexes })
    }

    pub fn load_index(&self, home: &Home, column: u32) -> Result<ColumnIndex> {
        load_index(&self.indexes, home, column)
    }
}

impl Weigh for Directory {
    fn size_bytes(&self) -> usize {
        size_of_val(&self.layout.series_ends[..])
            + size_of_val(&self.layout.block_times[..])
            + size_of_val(&self.indexes[..])
    }
}

struct PageEntry {
    rows: usize,
    form: Vec<u8>,
    data: Section,
    summary: Summary,
}

/// For each group of blocks, its models and its pages.
pub struct ColumnIndex(Vec<(Vec<Model>, Vec<PageEntry>)>);

fn load_index(indexes: &[Section], home: &Home, column: u32) -> Result<ColumnIndex> {
    let entry = |reader: &mut Reader| {
        let (rows, form) = (reader.count()?, reader.bytes()?.to_vec());
        Ok(PageEntry { rows, form, data: Section::read(reader)?, summary: Summary::read(reader)? })
    };
    let section =
        indexes.get(column as usize).ok_or_else(|| Error::corrupt(home.path(), 0, "a column is missing"))?;
    home.load_compressed(*section, |reader| {
        reader.list(|reader| Ok((reader.list(Model::read)?, reader.list(entry)?))).map(ColumnIndex)
    })
}

impl ColumnIndex {
    fn entry(&self, block: usize) -> Option<(&[Model], &PageEntry)> {
        let (models, pages) = self.0.get(block / BLOCKS_PER_GROUP)?;
        Some((models, pages.get(block % BLOCKS_PER_GROUP)?))
    }

    pub fn summary(&self, block: usize) -> Option<Summary> {
        self.entry(block).map(|(_, entry)| &entry.summary).filter(|summary| !summary.0.is_empty()).cloned()
    }

    pub fn page_bytes(&self, block: usize) -> u64 {
        self.entry(block).map_or(0, |(_, entry)| (entry.form.len() + entry.data.len) as u64)
    }

    pub fn load_page(&self, home: &Home, block: usize) -> Result<Vector> {
        let (models, entry) =
            self.entry(block).ok_or_else(|| Error::corrupt(home.path(), 0, "a page is missing"))?;
        home.load(entry.data, |data| {
            Vector::read(
                &mut PageDecoder { form: Reader(&entry.form), data: Reader(data), models },
                entry.rows,
            )
        })
    }
}

impl Weigh for ColumnIndex {
    fn size_bytes(&self) -> usize {
        let page =
            |entry: &PageEntry| size_of::<PageEntry>() + entry.form.len() + size_of_val(&entry.summary.0[..]);
        self.0
            .iter()
            .flat_map(|(models, pages)| models.iter().map(Model::size_bytes).chain(pages.iter().map(page)))
            .sum()
    }
}
