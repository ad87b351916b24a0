//! How much memory a vector holds, and how much it would take written out.

use super::{Dict, Runs, Selection, Vector};
use crate::Value;

impl Vector {
    /// Roughly the memory that the vector holds. A slice counts only its own rows.
    pub fn size_bytes(&self) -> usize {
        const ALLOCATION_OVERHEAD: usize = 64;
        size_of::<Vector>()
            + ALLOCATION_OVERHEAD
            + match self {
                Vector::Const(value, _) => value.size_bytes(),
                Vector::Ints(ints) => ints.lanes.size_bytes(),
                Vector::Doubles(doubles) => size_of_val(&doubles[..]),
                Vector::Raw(raw) => raw.size_bytes(),
                Vector::Docs(docs) => docs.size_bytes(),
                Vector::Values(values) => values.iter().map(Value::size_bytes).sum(),
                Vector::Runs(runs) => size_of_val(&runs.ends[..]) + runs.values.size_bytes(),
                Vector::Dict(dict) => dict.codes.size_bytes() + dict.entries.size_bytes(),
                Vector::Union(union) => {
                    union.parts().iter().map(|part| part.rows.len() / 5 + part.values.size_bytes()).sum()
                }
            }
    }

    /// Roughly the size of the values if every row had its own copy. Names are not counted.
    pub fn expanded_bytes(&self) -> usize {
        match self {
            Vector::Const(value, len) => value.ty().fixed_size().unwrap_or_else(|| value.size_bytes()) * len,
            Vector::Docs(docs) => docs.fields().iter().map(|(_, values)| values.expanded_bytes()).sum(),
            Vector::Union(union) => union.parts().iter().map(|part| part.values.expanded_bytes()).sum(),
            Vector::Runs(runs) => {
                runs.values.expanded_bytes()
                    * Runs::ranges(&runs.ends).map(|rows| rows.len()).max().unwrap_or(0)
            }
            Vector::Dict(dict) => match &*dict.entries {
                Vector::Raw(raw) => (0..self.len())
                    .map(|row| size_of::<usize>() + raw.get(dict.codes.get(row) as usize).len())
                    .sum(),
                _ if dict.is_sparse() => dict.used_entries().expanded_bytes(),
                entries => entries.expanded_bytes() * self.len() / entries.len().max(1),
            },
            flat => flat.size_bytes(),
        }
    }

    /// The same rows, without keeping alive the larger buffers that they may have been cut from.
    pub fn detached(&self) -> Vector {
        let all = || (0..self.len() as u32).collect::<Vec<_>>();
        match self {
            Vector::Const(..) => self.clone(),
            Vector::Raw(raw) => Vector::Raw(raw.detached()),
            Vector::Docs(docs) => Vector::Docs(docs.filter_map(|_, values| Some(values.detached()))),
            Vector::Runs(runs) => Vector::runs(runs.ends.clone(), runs.values.detached()),
            Vector::Dict(dict) if dict.is_sparse() => dict.used_entries().detached(),
            Vector::Dict(Dict { codes, entries }) => {
                Vector::dict(codes.select(&Selection::Indices(&all())), entries.detached())
            }
            Vector::Union(union) => union.map(|part| part.values.detached()),
            Vector::Ints(_) | Vector::Doubles(_) | Vector::Values(_) => self.take(&all()),
        }
    }
}
