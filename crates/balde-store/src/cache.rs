//! The page cache: decoded parts of segments, within a budget of bytes. It never holds results.

use std::any::Any;
use std::sync::Arc;

use balde_value::{Str, Vector};
use quick_cache::Weighter;

/// Something that the cache can hold.
pub trait Weigh: Any + Send + Sync {
    fn size_bytes(&self) -> usize;
}

impl Weigh for Vector {
    fn size_bytes(&self) -> usize {
        Vector::size_bytes(self)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Slot {
    Directory,
    ColumnIndex(u32),
    Page {
        column: u32,
        block: u32,
    },
    /// Something that a reader worked out from the segment.
    Derived(Str),
}

/// A segment's number in this process, and a part of it.
type Key = (u64, Slot);

#[derive(Clone)]
struct Item {
    value: Arc<dyn Any + Send + Sync>,
    size_bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Item> for ByBytes {
    fn weight(&self, _: &Key, item: &Item) -> u64 {
        const ENTRY_BYTES: u64 = 128;
        ENTRY_BYTES + item.size_bytes
    }
}

pub struct Cache(quick_cache::sync::Cache<Key, Item, ByBytes>);

impl Cache {
    pub fn new(capacity_bytes: usize) -> Cache {
        const TYPICAL_PAGE_BYTES: usize = 16 << 10;
        Cache(quick_cache::sync::Cache::with_weighter(
            capacity_bytes / TYPICAL_PAGE_BYTES,
            capacity_bytes as u64,
            ByBytes,
        ))
    }

    #[inline]
    pub fn get<T: Weigh>(&self, segment: u64, slot: &Slot) -> Option<Arc<T>> {
        self.0.get(&(segment, slot.clone()))?.value.downcast().ok()
    }

    pub fn insert<T: Weigh>(&self, segment: u64, slot: Slot, value: Arc<T>) {
        self.0.insert((segment, slot), Item { size_bytes: value.size_bytes() as u64, value });
    }

    pub fn size_bytes(&self) -> usize {
        self.0.weight() as usize
    }

    pub fn remove(&self, segment: u64, slot: Slot) {
        self.0.remove(&(segment, slot));
    }
}
