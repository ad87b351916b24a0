//! The entries in the key-value store that say which segments exist.
//!
//! Values are BSON. A field that this version does not know makes an entry unreadable, so a
//! later version can add one without its being silently passed over.

use balde_value::{Document, Value, doc};
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::segment::Home;
use crate::{Change, Lsn, Marks, SegmentInfo, TimeRange, marks};
use balde_value::vector::Bitmap;

/// Followed by a generation: the last log position whose rows are all in its segments.
pub const FLUSHED_PREFIX: &[u8] = b"f";
/// Followed by a generation and a segment's name: what is known of that segment.
pub const SEGMENT_PREFIX: &[u8] = b"s";
/// Followed by a segment's name: the bytes of a small segment.
pub const INLINE_PREFIX: &[u8] = b"i";

/// Followed by a generation, a segment's name and a block: which of its rows are deleted.
pub const MARKS_PREFIX: &[u8] = b"m";

pub fn marks_key(generation: Uuid, name: Uuid, block: usize) -> Vec<u8> {
    [MARKS_PREFIX, generation.as_bytes(), name.as_bytes(), &(block as u32).to_be_bytes()].concat()
}

/// The block that some marks are of, and the marks.
pub fn parse_marks(key: &[u8], value: &[u8]) -> Result<(usize, Bitmap)> {
    let block = key.last_chunk().map(|block| u32::from_be_bytes(*block) as usize);
    block.zip(marks::decode(value).ok()).ok_or_else(|| unreadable(key))
}

/// Takes a segment off the list, with its marks.
pub fn unlist_segment(generation: Uuid, name: Uuid, marks: Option<&Marks>) -> impl Iterator<Item = Change> {
    let blocks =
        marks.into_iter().flat_map(Marks::blocks).map(move |block| marks_key(generation, name, block));
    blocks.chain([segment_key(generation, name)]).map(Change::Delete)
}

pub fn flushed_key(generation: Uuid) -> Vec<u8> {
    [FLUSHED_PREFIX, generation.as_bytes()].concat()
}

pub fn segment_key(generation: Uuid, name: Uuid) -> Vec<u8> {
    [SEGMENT_PREFIX, generation.as_bytes(), name.as_bytes()].concat()
}

pub fn inline_key(name: Uuid) -> Vec<u8> {
    [INLINE_PREFIX, name.as_bytes()].concat()
}

fn unreadable(key: &[u8]) -> Error {
    Error::corrupt("kv", 0, format!("the entry {} cannot be read", key.escape_ascii()))
}

/// The `index`-th name after a key's prefix.
pub fn name_in_key(key: &[u8], index: usize) -> Result<Uuid> {
    key[1..].as_chunks().0.get(index).map(|name| Uuid::from_bytes(*name)).ok_or_else(|| unreadable(key))
}

pub fn set_flushed(generation: Uuid, lsn: Lsn) -> Change {
    Change::Put(flushed_key(generation), lsn.to_le_bytes().to_vec())
}

pub fn parse_flushed(key: &[u8], value: &[u8]) -> Result<Lsn> {
    value.try_into().map(Lsn::from_le_bytes).map_err(|_| unreadable(key))
}

pub fn list_segment(generation: Uuid, home: &Home, info: &SegmentInfo) -> Change {
    let entry = doc! {
        "rows": info.rows as i64,
        "series": info.series as i64,
        "minTime": Value::Date(info.times.min),
        "maxTime": Value::Date(info.times.max),
        "flatBytes": info.flat_bytes as i64,
        "metaBytes": info.meta_bytes as i64,
        "bytes": home.size_bytes as i64,
        "inline": home.is_inline,
    };
    Change::Put(segment_key(generation, home.name), entry.to_bytes())
}

/// A listed segment's statistics, its size, and whether it is inline.
pub fn parse_segment(key: &[u8], value: &[u8]) -> Result<(SegmentInfo, u64, bool)> {
    let parse = || {
        let mut entry = Document::from_bytes(value).ok()?;
        let mut take = |name| entry.remove(name).as_integer_like();
        let info = SegmentInfo {
            rows: take("rows")? as usize,
            series: take("series")? as usize,
            times: TimeRange { min: take("minTime")?, max: take("maxTime")? },
            flat_bytes: take("flatBytes")? as usize,
            meta_bytes: take("metaBytes")? as usize,
        };
        let parsed = (info, take("bytes")? as u64, take("inline")? == 1);
        entry.is_empty().then_some(parsed)
    };
    parse().ok_or_else(|| unreadable(key))
}
