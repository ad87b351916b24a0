//! Which rows of a stored segment have been deleted.
//!
//! Marks are kept by block, so that deleting a row costs the same however many went before it.

use std::collections::BTreeMap;
use std::sync::Arc;

use balde_value::Malformed;
use balde_value::codec::{self, Reader, Writer};
use balde_value::vector::Bitmap;

use crate::Segment;

/// Far more than any block has.
const MAX_BLOCK_ROWS: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Marks {
    blocks: BTreeMap<usize, Arc<Bitmap>>,
    rows: usize,
}

/// Rows of one block of a stored segment that are to be deleted.
pub struct Removal {
    pub segment: Arc<Segment>,
    pub block: usize,
    /// Counted within the block.
    pub rows: Vec<u32>,
}

impl Marks {
    /// How many rows are deleted.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// A bit for each row of the block, if any of them is deleted.
    pub fn in_block(&self, block: usize) -> Option<&Bitmap> {
        self.blocks.get(&block).map(|deleted| &**deleted)
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = usize> {
        self.blocks.keys().copied()
    }

    pub(crate) fn set(&mut self, block: usize, deleted: Bitmap) {
        self.rows += deleted.count();
        self.rows -= self.blocks.insert(block, Arc::new(deleted)).map_or(0, |old| old.count());
    }
}

/// The lengths of the stretches of kept and of deleted rows, in turn.
pub(crate) fn encode(deleted: &Bitmap) -> Vec<u8> {
    let (mut bytes, mut start, mut is_deleted) = (Vec::new(), 0, false);
    while start < deleted.len() {
        let end = (start..deleted.len()).find(|&row| deleted.get(row) != is_deleted).unwrap_or(deleted.len());
        bytes.put_count(end - start);
        (start, is_deleted) = (end, !is_deleted);
    }
    bytes
}

pub(crate) fn decode(bytes: &[u8]) -> codec::Result<Bitmap> {
    let (mut reader, mut deleted, mut is_deleted) = (Reader(bytes), Bitmap::default(), false);
    while !reader.is_empty() {
        let (start, rows) = (deleted.len(), reader.count()?);
        if rows > MAX_BLOCK_ROWS - start {
            return Err(Malformed::Invalid("marks cover more rows than a block has"));
        }
        deleted.grow(start + rows);
        if is_deleted {
            deleted.set_range(start..start + rows);
        }
        is_deleted = !is_deleted;
    }
    Ok(deleted)
}
