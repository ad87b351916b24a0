//! A collection that is too large for a table, copied to a temporary file in the order in which a
//! lookup searches it. Memory holds only the first and last key of each block.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use balde_value::{Path, Value, Vector};
use foldhash::fast::FixedState;

use super::search::{IndexPaths, Search, for_each_key, order_key};
use crate::exec::{self, Input, SpillReader, SpillWriter, Stream};
use crate::expr::Comparison;
use crate::sort::{Sort, SortKeys};
use crate::{Batches, Collator, Context, Direction, Result, Scan, ScanRequest, Source, scan_stream};

/// Each search decodes at least one block.
const BLOCK_BYTES: usize = 32 << 10;

/// The fields of an entry. A document has one for each hash of its keys.
const HASH: &str = "hash";
const ORDER: &str = "order";
const NUMBER: &str = "number";
const DOCUMENT: &str = "document";

pub struct SortedCopy {
    file: SpillReader,
    /// The hash and the order key of each block's first and last entry.
    blocks: Vec<[(i64, Value); 2]>,
    /// Whether there is an ordering path, and it meets no array.
    is_ordered: bool,
}

/// Rows are tested after they are found, so keys that share a hash cost only time.
fn hash(key: &Value) -> i64 {
    FixedState::default().hash_one(key) as i64
}

impl SortedCopy {
    pub fn build(
        mut documents: Box<dyn Stream>,
        (equal, order): IndexPaths,
        collator: Collator,
        context: &Arc<Context>,
    ) -> Result<SortedCopy> {
        let is_ordered = Arc::new(AtomicBool::new(order.is_some()));
        let (stays_ordered, mut number) = (is_ordered.clone(), 0_i64);
        let entries = move || {
            let Some(batch) = documents.next()? else { return Ok(None) };
            let mut entries = Vec::with_capacity(batch.len());
            for document in batch.to_values().iter() {
                let mut hashes = Vec::new();
                for_each_key(document, equal.as_ref(), &collator, |key| hashes.push(hash(&key)));
                hashes.sort_unstable();
                hashes.dedup();
                let order = order.as_ref().and_then(|path| order_key(document, path, &collator));
                stays_ordered.fetch_and(order.is_some(), Relaxed);
                entries.extend(hashes.into_iter().map(|hash| {
                    let fields = [HASH, ORDER, NUMBER, DOCUMENT].map(Into::into).into_iter();
                    let values =
                        [hash.into(), order.clone().unwrap_or(Value::Null), number.into(), document.clone()];
                    Value::Document(fields.zip(values).collect())
                }));
                number += 1;
            }
            Ok(Some(Vector::from_values(entries)))
        };
        let paths = [HASH, ORDER].map(|name| (Path::parse(name), Direction::Ascending));
        let sort =
            Sort { keys: SortKeys { paths: paths.into(), collator: Collator::default() }, limit: None };
        let mut sorted = sort.open(Input::from_stream(Box::new(entries), context));

        let (mut file, mut blocks) = (SpillWriter::new(context)?, Vec::new());
        while let Some(entries) = sorted.next()? {
            let step = exec::rows_in(BLOCK_BYTES, &entries);
            for start in (0..entries.len()).step_by(step) {
                let block = entries.slice(start..entries.len().min(start + step));
                let key = |row| {
                    (block.field(HASH).get(row).as_exact_i64().unwrap_or(0), block.field(ORDER).get(row))
                };
                blocks.push([key(0), key(block.len() - 1)]);
                file.write_batch(&block)?;
            }
        }
        Ok(SortedCopy { file: file.finish(), blocks, is_ordered: is_ordered.load(Relaxed) })
    }

    fn blocks_with(&self, hash: i64) -> Range<usize> {
        self.blocks.partition_point(|[_, last]| last.0 < hash)
            ..self.blocks.partition_point(|[first, _]| first.0 <= hash)
    }

    fn entries(&self, blocks: Range<usize>, hash: i64) -> Result<Vector> {
        let read = |block| {
            let entries = self.file.batch(block)?;
            Ok(entries.filter(&Comparison::EQUAL.rows(&entries.field(HASH), &hash.into())))
        };
        Ok(Vector::concat(&blocks.map(read).collect::<Result<Vec<_>>>()?))
    }

    pub fn scan(self: Arc<Self>, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let search = Search::of(&request);
        let mut hashes: Vec<i64> = search.keys().iter().map(|key| hash(key)).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let documents: Box<dyn Stream> = match hashes[..] {
            [hash] if self.is_ordered => {
                let own = self.blocks_with(hash);
                // A block at either end can begin or end with the entries of another hash.
                let near = search.narrow(&self.blocks[own.clone()], |[first, last]| {
                    [
                        if first.0 == hash { &first.1 } else { &Value::MinKey },
                        if last.0 == hash { &last.1 } else { &Value::MaxKey },
                    ]
                });
                let read = |blocks| Ok(self.entries(blocks, hash)?.field(DOCUMENT));
                let batches =
                    search.read_first(own.start + near.start..own.start + near.end, read, context)?;
                return Batches(batches).scan(request, context);
            }
            [hash] => {
                let mut blocks = self.blocks_with(hash);
                Box::new(move || {
                    blocks
                        .next()
                        .map(|block| Ok(self.entries(block..block + 1, hash)?.field(DOCUMENT)))
                        .transpose()
                })
            }
            _ => {
                let each = hashes.iter().map(|&hash| self.entries(self.blocks_with(hash), hash));
                let entries = Vector::concat(&each.collect::<Result<Vec<_>>>()?);
                let (numbers, mut rows) =
                    (entries.field(NUMBER).to_values(), Vec::from_iter(0..entries.len() as u32));
                rows.sort_unstable_by_key(|&row| &numbers[row as usize]);
                rows.dedup_by_key(|row| &numbers[*row as usize]);
                exec::ready(exec::in_batches(entries.field(DOCUMENT), Some(rows)), ())
            }
        };
        Ok(scan_stream(documents, request.filter, context))
    }
}
