//! What is kept count of in a table. It is committed with each write, so a snapshot has its own.

use std::ops::Range;

use balde_query::{Code, Result, error};
use balde_value::codec::{self, Reader, Writer};

#[derive(Clone, Default)]
pub struct Counts {
    /// No record before this one exists any more.
    pub first_record: u64,
    pub next_record: u64,
    pub documents: u64,
    pub bytes: u64,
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
            Ok(Counts { first_record, next_record, documents, bytes, indexes: reader.list(index)? })
        };
        parse(&mut Reader(bytes))
            .map_err(|cause| error!(Code::DATA_CORRUPTION, "a collection's counts cannot be read: {cause}"))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let own =
            [self.first_record, self.next_record, self.documents, self.bytes, self.indexes.len() as u64];
        let indexes = self.indexes.iter().flat_map(|index| {
            [index.id.into(), index.bytes, index.array_fields.into(), index.has_long_keys.into()]
        });
        let mut bytes = Vec::with_capacity(32);
        own.into_iter().chain(indexes).for_each(|number| bytes.put_varint(number));
        bytes
    }
}
