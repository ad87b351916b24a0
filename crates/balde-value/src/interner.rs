//! Numbers byte strings in the order in which they are first seen.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::vector::ByteList;

#[derive(Clone, Default)]
pub struct ByteInterner {
    /// Half of each entry's hash beside its id, so that growing the table reads no entry again.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
    entries: ByteList,
}

impl ByteInterner {
    /// The id of `bytes`. A new entry gets the number of entries before it.
    #[inline]
    pub fn intern(&mut self, bytes: &[u8]) -> u32 {
        self.intern_joined(&[], bytes)
    }

    /// The id of `prefix` followed by `bytes`. One interner must use one length of prefix.
    #[inline]
    pub fn intern_joined(&mut self, prefix: &[u8], bytes: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        prefix.iter().for_each(|&byte| hasher.write_u8(byte));
        hasher.write(bytes);
        let hash = hasher.finish() as u32;
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let entries = &mut self.entries;
        let is_same = |&(other, id): &(u32, u32)| {
            other == hash && entries.get(id as usize).split_at(prefix.len()) == (prefix, bytes)
        };
        let entry = self.table.entry(spread(hash), is_same, |&(hash, _)| spread(hash)).or_insert_with(|| {
            entries.push_with(|out| {
                out.extend_from_slice(prefix);
                out.extend_from_slice(bytes);
            });
            (hash, entries.len() as u32 - 1)
        });
        entry.get().1
    }

    pub fn entries(&self) -> &ByteList {
        &self.entries
    }

    pub fn into_entries(self) -> ByteList {
        self.entries
    }

    pub fn size_bytes(&self) -> usize {
        self.table.allocation_size() + self.entries.size_bytes()
    }
}
