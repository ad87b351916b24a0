//! Turns a vector back into BSON, a column at a time.
//!
//! The size of every row is worked out first. Then each column is written to its place in all
//! rows in one tight loop, and a value that rows share is encoded once.

use std::ops::Range;

use super::{ByteList, Docs, Raw, Vector};
use crate::Type;
use crate::bson::write_payload;

/// Rows are written this many at a time, so that they stay in the CPU's cache between columns.
const ROWS_PER_PASS: usize = 128;

/// A vector made ready for writing.
enum Column {
    /// Numbers as little-endian words, of which the type's size is written.
    Words(Type, Vec<i64>),
    Raw(Raw),
    /// Packed values, and which of them each row has if not its own.
    Packed(ByteList, Option<Vec<u32>>),
}

/// Copies without a call to `memcpy`, which costs more than a short copy itself.
#[inline(always)]
fn put(out: &mut [u8], at: &mut usize, bytes: &[u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(out: &mut [u8], bytes: &[u8]) {
        let tail = bytes.len() - N;
        out[..N].copy_from_slice(&bytes[..N]);
        out[tail..][..N].copy_from_slice(&bytes[tail..][..N]);
    }
    let out = &mut out[*at..*at + bytes.len()];
    *at += bytes.len();
    match bytes.len() {
        2..4 => both_ends::<2>(out, bytes),
        4..8 => both_ends::<4>(out, bytes),
        8..16 => both_ends::<8>(out, bytes),
        16..=32 => both_ends::<16>(out, bytes),
        _ => out.copy_from_slice(bytes),
    }
}

impl Column {
    fn new(vector: &Vector) -> Column {
        match vector {
            Vector::Ints(ints) => Column::Words(ints.ty, ints.to_vec()),
            Vector::Doubles(doubles) => {
                Column::Words(Type::Double, doubles.iter().map(|d| d.to_bits() as i64).collect())
            }
            Vector::Raw(raw) => Column::Raw(raw.clone()),
            Vector::Const(_, len) => {
                Column::Packed(pack_values(&vector.slice(0..1.min(*len))), Some(vec![0; *len]))
            }
            Vector::Runs(runs) => Column::Packed(runs.values.pack(), Some(runs.codes())),
            Vector::Dict(dict) if dict.is_sparse() => Column::new(&dict.used_entries()),
            Vector::Dict(dict) => Column::Packed(dict.entries.pack(), Some(dict.codes.to_indices())),
            Vector::Docs(docs) if docs.orders().is_none() => Column::Packed(pack_docs(docs), None),
            Vector::Docs(_) | Vector::Values(_) => Column::Packed(pack_values(vector), None),
            Vector::Union(union) => {
                let (mut entries, mut codes) = (ByteList::default(), vec![0; vector.len()]);
                for part in union.parts() {
                    for (row, tagged) in part.rows.ones().zip(part.values.pack().iter()) {
                        codes[row] = entries.len() as u32;
                        entries.push(tagged);
                    }
                }
                Column::Packed(entries, Some(codes))
            }
        }
    }

    /// Adds to `sizes` what [`Column::write`] will write for each row.
    fn measure(&self, name: &[u8], sizes: &mut [usize]) {
        let header = 1 + name.len();
        match self {
            Column::Words(ty, _) => {
                sizes.iter_mut().for_each(|size| *size += header + ty.fixed_size().unwrap_or(0))
            }
            Column::Raw(raw) => {
                let framing = if raw.ty() == Type::String { 5 } else { 0 };
                sizes
                    .iter_mut()
                    .zip(raw.iter())
                    .for_each(|(size, bytes)| *size += header + framing + bytes.len());
            }
            Column::Packed(entries, codes) => {
                for (row, size) in sizes.iter_mut().enumerate() {
                    let tagged = entries.get(codes.as_ref().map_or(row, |codes| codes[row] as usize));
                    if name.is_empty() || tagged[0] != Type::Missing as u8 {
                        *size += name.len() + tagged.len();
                    }
                }
            }
        }
    }

    /// Writes the type, `name` and value of each of `rows` at its cursor. `name` ends in its NUL,
    /// or is empty outside a document. Inside one, a gap writes nothing.
    fn write(&self, name: &[u8], rows: Range<usize>, cursors: &mut [usize], out: &mut [u8]) {
        let header = |ty: Type| [&[ty as u8], name].concat();
        match self {
            Column::Words(ty, words) => {
                let (header, size) = (header(*ty), ty.fixed_size().unwrap_or(0));
                for (at, word) in cursors.iter_mut().zip(&words[rows]) {
                    put(out, at, &header);
                    put(out, at, &word.to_le_bytes()[..size]);
                }
            }
            Column::Raw(raw) => {
                let header = header(raw.ty());
                for (at, row) in cursors.iter_mut().zip(rows) {
                    let bytes = raw.get(row);
                    put(out, at, &header);
                    if raw.ty() == Type::String {
                        put(out, at, &(bytes.len() as u32 + 1).to_le_bytes());
                        put(out, at, bytes);
                        *at += 1;
                    } else {
                        put(out, at, bytes);
                    }
                }
            }
            Column::Packed(entries, codes) => {
                for (at, row) in cursors.iter_mut().zip(rows) {
                    let tagged = entries.get(codes.as_ref().map_or(row, |codes| codes[row] as usize));
                    if name.is_empty() || tagged[0] != Type::Missing as u8 {
                        put(out, at, &tagged[..1]);
                        put(out, at, name);
                        put(out, at, &tagged[1..]);
                    }
                }
            }
        }
    }
}

/// Zeroed space for entries of these sizes.
fn allocate(sizes: &[usize]) -> ByteList {
    let mut offsets = Vec::with_capacity(sizes.len() + 1);
    let mut end = 0;
    offsets.push(0);
    offsets.extend(sizes.iter().map(|size| {
        end += size;
        end
    }));
    ByteList { bytes: vec![0; end], offsets }
}

fn pack_values(vector: &Vector) -> ByteList {
    let mut packed = ByteList::default();
    for value in vector.to_values().iter() {
        packed.push_with(|out| {
            out.push(value.ty() as u8);
            write_payload(out, value);
        });
    }
    packed
}

fn pack_docs(docs: &Docs) -> ByteList {
    let columns: Vec<(Vec<u8>, Column)> = docs
        .fields()
        .iter()
        .map(|(name, values)| ([name.as_bytes(), &[0]].concat(), Column::new(values)))
        .collect();
    // The type byte, the document's size, and its final NUL.
    let mut sizes = vec![6; docs.len()];
    columns.iter().for_each(|(name, column)| column.measure(name, &mut sizes));
    let mut packed = allocate(&sizes);
    let out = &mut packed.bytes[..];
    for start in (0..docs.len()).step_by(ROWS_PER_PASS) {
        let rows = start..docs.len().min(start + ROWS_PER_PASS);
        let mut cursors = packed.offsets[rows.clone()].to_vec();
        for (at, size) in cursors.iter_mut().zip(&sizes[rows.clone()]) {
            put(out, at, &[Type::Document as u8]);
            put(out, at, &(*size as u32 - 1).to_le_bytes());
        }
        columns.iter().for_each(|(name, column)| column.write(name, rows.clone(), &mut cursors, out));
    }
    packed
}

impl Vector {
    /// The first rows, as many as hold about `bytes` once their shared values are written out, or one.
    pub fn first_within(&self, bytes: usize) -> Vector {
        let mut rows = self.clone();
        while rows.len() > 1 && rows.expanded_bytes() > bytes {
            rows = rows.slice(0..rows.len() / 2);
        }
        rows
    }

    /// Each row as its type byte followed by its BSON encoding.
    pub fn pack(&self) -> ByteList {
        match Column::new(self) {
            Column::Packed(entries, None) => entries,
            column => {
                let mut sizes = vec![0; self.len()];
                column.measure(&[], &mut sizes);
                let mut packed = allocate(&sizes);
                column.write(&[], 0..self.len(), &mut packed.offsets.clone(), &mut packed.bytes);
                packed
            }
        }
    }
}
