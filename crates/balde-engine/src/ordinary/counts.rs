//! What is kept count of in a table. It is committed with each write, so a snapshot has its own.

use std::ops::Range;

use balde_query::{Code, Result, error};
use balde_value::codec::{self, Reader, Writer};

const LARGE_BYTES: u64 = 16 << 10;

#[derive(Clone, Default)]
pub struct Counts {
    /// No record before this one exists any more.
    pub first_record: u64,
    pub next_record: u64,
    pub documents: u64,
    pub bytes: u64,
    /// The part of `documents` and of `bytes` that is in documents of over [`LARGE_BYTES`].
    large_documents: u64,
    large_bytes: u64,
    pub indexes: Vec<IndexCounts>,
}

#[derive(Clone, Copy, Default)]
pub struct IndexCounts {
    pub id: u32,
    pub bytes: u64,
    /// A bit for each of its fields whose path has ever met an array.
    pub array_fields: u32,
    /// Whether a key has ever been cut short, which loses its exact place in the order.
    pub has_long_keys: bool,
}

impl Counts {
    pub fn records(&self) -> Range<u64> {
        self.first_record..self.next_record
    }

    /// Counts the document `new`, if any, in place of `old`.
    pub fn replace(&mut self, old: Option<&[u8]>, new: Option<&[u8]>) {
        for (document, sign) in [(new, 1), (old, -1)] {
            let Some(size) = document.map(|document| document.len() as u64) else { continue };
            let add =
                |count: &mut u64, amount: u64| *count = count.saturating_add_signed(sign * amount as i64);
            add(&mut self.documents, 1);
            add(&mut self.bytes, size);
            if size > LARGE_BYTES {
                add(&mut self.large_documents, 1);
                add(&mut self.large_bytes, size);
            }
        }
    }

    /// How many documents to read at a time.
    pub fn documents_per_step(&self) -> usize {
        const MIB: u64 = 1 << 20;
        let usual = MIB * self.documents / self.bytes.max(1);
        // A few large documents hardly move the average, but they may all lie together. The floor
        // keeps the small ones beside them from being read one by one.
        let is_risky = self.large_bytes > 64 * MIB;
        let safe = if is_risky { (8 * MIB * self.large_documents / self.large_bytes).max(8) } else { usual };
        usual.min(safe).clamp(1, 4096) as usize
    }

    pub fn index(&self, id: u32) -> IndexCounts {
        self.indexes.iter().find(|index| index.id == id).copied().unwrap_or_default()
    }

    pub fn index_mut(&mut self, id: u32) -> &mut IndexCounts {
        let place = self.indexes.iter().position(|index| index.id == id).unwrap_or_else(|| {
            self.indexes.reserve_exact(1);
            self.indexes.push(IndexCounts { id, ..IndexCounts::default() });
            self.indexes.len() - 1
        });
        &mut self.indexes[place]
    }

    pub fn parse(bytes: &[u8]) -> Result<Counts> {
        let index = |reader: &mut Reader| {
            let (id, bytes, array_fields) =
                (reader.count()? as u32, reader.varint()?, reader.count()? as u32);
            Ok(IndexCounts { id, bytes, array_fields, has_long_keys: reader.varint()? == 1 })
        };
        let parse = |reader: &mut Reader| -> codec::Result<Counts> {
            let (first_record, next_record, documents, bytes) =
                (reader.varint()?, reader.varint()?, reader.varint()?, reader.varint()?);
            let (large_documents, large_bytes, indexes) =
                (reader.varint()?, reader.varint()?, reader.list(index)?);
            Ok(Counts { first_record, next_record, documents, bytes, large_documents, large_bytes, indexes })
        };
        parse(&mut Reader(bytes))
            .map_err(|cause| error!(Code::DATA_CORRUPTION, "a collection's counts cannot be read: {cause}"))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let own = [
            self.first_record,
            self.next_record,
            self.documents,
            self.bytes,
            self.large_documents,
            self.large_bytes,
            self.indexes.len() as u64,
        ];
        let indexes = self.indexes.iter().flat_map(|index| {
            [index.id.into(), index.bytes, index.array_fields.into(), index.has_long_keys.into()]
        });
        let mut bytes = Vec::with_capacity(32);
        own.into_iter().chain(indexes).for_each(|number| bytes.put_varint(number));
        bytes
    }
}
