//! How much of a stored segment each field takes.

use balde_value::{Str, Type, Vector};

use super::{Home, SERIES_PER_BLOCK, Segment, TIMES_COLUMN, Table, column_of};
use crate::error::Result;

/// The bytes of pages. Documents that are stored whole belong to no field.
#[derive(Default)]
pub struct FieldBytes {
    pub time: u64,
    pub meta: u64,
    /// A name may come several times.
    pub others: Vec<(Str, u64)>,
}

impl Segment {
    /// All zero for a segment in the head.
    pub fn field_bytes(&self) -> Result<FieldBytes> {
        let (Some(home), mut bytes) = (self.home(), FieldBytes::default()) else {
            return Ok(FieldBytes::default());
        };
        for block in 0..self.info.series.div_ceil(SERIES_PER_BLOCK) {
            bytes.meta += self.bytes_under(home, Table::Metas as u32, block)?;
        }
        for block in 0..self.directory(home)?.layout.block_times.len() {
            bytes.time += self.bytes_under(home, TIMES_COLUMN, block)?;
            for (name, column) in self.children(Table::Body as u32, block)? {
                bytes.others.push((name, self.bytes_under(home, column, block)?));
            }
        }
        Ok(bytes)
    }

    fn children(&self, column: u32, block: usize) -> Result<Vec<(Str, u32)>> {
        let page = self.page(column, block)?;
        let parts = if let Vector::Union(union) = &*page {
            union.parts().iter().map(|part| &part.values).collect()
        } else {
            vec![&*page]
        };
        let fields = parts
            .into_iter()
            .flat_map(|part| if let Vector::Docs(docs) = part { docs.fields() } else { &[][..] });
        Ok(fields
            .filter_map(|(name, values)| {
                Some((name.clone(), column_of(values).filter(|&child| child > column)?))
            })
            .collect())
    }

    fn bytes_under(&self, home: &Home, column: u32, block: usize) -> Result<u64> {
        let index = self.column_index(home, column)?;
        let may_nest = column != TIMES_COLUMN
            && index
                .summary(block)
                .is_none_or(|summary| summary.0.iter().any(|part| part.ty == Type::Document));
        let children = if may_nest { self.children(column, block)? } else { Vec::new() };
        children
            .into_iter()
            .map(|(_, child)| self.bytes_under(home, child, block))
            .chain([Ok(index.page_bytes(block))])
            .sum()
    }
}
