//! Values that stay as bytes: strings, ObjectIds, arrays, and whatever else has no typed form.

use std::ops::Range;

use super::{Buffer, Dict, Lanes, Selection, Vector};
use crate::bson::RawValue;
use crate::codec::{Result, require, utf8};
use crate::{ByteInterner, Type, Value};

/// How deeply a value may nest once a query has wrapped it in further documents.
const MAX_DEPTH: usize = 2048;

/// Byte strings laid end to end.
#[derive(Clone)]
pub struct ByteList {
    pub(super) bytes: Vec<u8>,
    /// Where each starts, and where the last ends.
    pub(super) offsets: Vec<usize>,
}

impl Default for ByteList {
    fn default() -> ByteList {
        ByteList { bytes: Vec::new(), offsets: vec![0] }
    }
}

impl ByteList {
    #[inline]
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.push_with(|out| out.extend_from_slice(bytes));
    }

    /// Adds one entry: whatever `write` appends.
    #[inline]
    pub fn push_with<R>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let result = write(&mut self.bytes);
        self.offsets.push(self.bytes.len());
        result
    }

    /// Adds consecutive entries of another list: their bytes, and the offsets that they had there.
    fn extend(&mut self, bytes: &[u8], offsets: &[usize]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.offsets.extend(offsets[1..].iter().map(|offset| offset - offsets[0] + start));
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.capacity() + self.offsets.capacity() * size_of::<usize>()
    }
}

/// Checked values of one type, each in its BSON encoding, except that a string is just its text.
#[derive(Clone)]
pub struct Raw {
    ty: Type,
    bytes: Buffer<u8>,
    /// As in a [`ByteList`]. A type of fixed size needs none.
    offsets: Option<Buffer<usize>>,
}

impl Raw {
    /// The caller has checked the values.
    pub(super) fn from_checked(ty: Type, ByteList { mut bytes, mut offsets }: ByteList) -> Raw {
        bytes.shrink_to_fit();
        offsets.shrink_to_fit();
        Raw { ty, bytes: bytes.into(), offsets: ty.fixed_size().is_none().then(|| offsets.into()) }
    }

    /// Fails unless each is valid UTF-8.
    pub fn strings(texts: ByteList) -> Result<Raw> {
        Raw::checked(Type::String, texts, 0)
    }

    /// Values of a type of fixed size, for which any bytes are valid.
    pub(super) fn fixed(ty: Type, bytes: Vec<u8>) -> Raw {
        Raw { ty, bytes: bytes.into(), offsets: None }
    }

    /// Checks values of variable size, which may hold `depth` levels.
    pub(super) fn checked(ty: Type, values: ByteList, depth: usize) -> Result<Raw> {
        if ty == Type::String {
            let text = utf8(&values.bytes)?;
            require(values.offsets.iter().all(|&at| text.is_char_boundary(at)), "text is not valid UTF-8")?;
        } else {
            values.iter().try_for_each(|bytes| RawValue { ty, bytes }.validate(depth))?;
        }
        Ok(Raw::from_checked(ty, values))
    }

    pub(super) fn checked_at_any_depth(ty: Type, values: ByteList) -> Result<Raw> {
        Raw::checked(ty, values, MAX_DEPTH)
    }

    #[inline]
    pub fn ty(&self) -> Type {
        self.ty
    }

    #[inline]
    fn width(&self) -> usize {
        self.ty.fixed_size().unwrap_or(1)
    }

    pub fn len(&self) -> usize {
        self.offsets.as_ref().map_or_else(|| self.bytes.len() / self.width(), |offsets| offsets.len() - 1)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes of consecutive rows, end to end.
    #[inline]
    pub fn span(&self, rows: Range<usize>) -> &[u8] {
        match &self.offsets {
            Some(offsets) => &self.bytes[offsets[rows.start]..offsets[rows.end]],
            None => &self.bytes[rows.start * self.width()..rows.end * self.width()],
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        self.span(row..row + 1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|row| self.get(row))
    }

    pub fn value(&self, row: usize) -> Value {
        let bytes = self.get(row);
        match self.ty {
            Type::String => utf8(bytes).map(Value::from),
            ty => RawValue { ty, bytes }.read(MAX_DEPTH),
        }
        .expect("raw values are checked when a vector is made")
    }

    /// One field of a row that is a document, without reading the others.
    pub(super) fn field(&self, row: usize, name: &str) -> Value {
        let field = RawValue { ty: self.ty, bytes: self.get(row) }.field(name);
        field.and_then(|value| value.read(MAX_DEPTH)).expect("raw values are checked when a vector is made")
    }

    pub fn size_bytes(&self) -> usize {
        self.span(0..self.len()).len() + self.offsets.as_ref().map_or(0, |offsets| size_of_val(&offsets[..]))
    }

    pub fn select(&self, selection: &Selection) -> Raw {
        fn gather<const WIDTH: usize>(bytes: &[u8], selection: &Selection) -> Vec<u8> {
            selection.gather(bytes.as_chunks::<WIDTH>().0).into_flattened()
        }
        let ty = self.ty;
        match (selection, &self.offsets) {
            (Selection::Range(rows), Some(offsets)) => {
                Raw { ty, bytes: self.bytes.clone(), offsets: Some(offsets.slice(rows.start..rows.end + 1)) }
            }
            (Selection::Range(rows), None) => Raw {
                ty,
                bytes: self.bytes.slice(rows.start * self.width()..rows.end * self.width()),
                offsets: None,
            },
            (_, None) if ty == Type::ObjectId => Raw::fixed(ty, gather::<12>(&self.bytes, selection)),
            (Selection::Ranges(ranges), Some(own)) => {
                let spans = ranges.iter().map(|rows| rows.start as usize..rows.end as usize);
                let bytes = Vec::with_capacity(spans.clone().map(|rows| self.span(rows).len()).sum());
                let mut values = ByteList { bytes, ..ByteList::default() };
                values.offsets.reserve_exact(selection.len());
                spans.for_each(|rows| values.extend(self.span(rows.clone()), &own[rows.start..=rows.end]));
                Raw::from_checked(ty, values)
            }
            _ => {
                let mut values = ByteList::default();
                values.offsets.reserve_exact(selection.len());
                selection.for_each(|row| values.push(self.get(row)));
                Raw::from_checked(ty, values)
            }
        }
    }

    pub fn concat(ty: Type, inputs: &[&Raw]) -> Raw {
        let bytes = inputs.iter().map(|raw| raw.span(0..raw.len())).collect::<Vec<_>>().concat();
        if ty.fixed_size().is_some() {
            return Raw::fixed(ty, bytes);
        }
        let mut offsets = Vec::with_capacity(1 + inputs.iter().map(|raw| raw.len()).sum::<usize>());
        offsets.push(0);
        for own in inputs.iter().filter_map(|raw| raw.offsets.as_deref()) {
            let start = offsets[offsets.len() - 1];
            offsets.extend(own[1..].iter().map(|offset| offset - own[0] + start));
        }
        Raw::from_checked(ty, ByteList { bytes, offsets })
    }

    /// The same values, without keeping alive the larger buffer that they may be a slice of.
    pub fn detached(&self) -> Raw {
        if self.bytes.is_whole() && self.span(0..self.len()).len() == self.bytes.len() {
            return self.clone();
        }
        Raw::concat(self.ty, &[self])
    }

    /// A dictionary, if values repeat. Frequent values get low codes, so the codes of different
    /// pages have alike distributions and compress together.
    pub fn deduplicated(&self) -> Vector {
        let mut interner = ByteInterner::default();
        let codes: Vec<u32> = self.iter().map(|bytes| interner.intern(bytes)).collect();
        let distinct = interner.entries().len();
        if distinct > self.len() / 4 * 3 {
            return Vector::Raw(self.detached());
        }
        let mut counts = vec![0u32; distinct];
        codes.iter().for_each(|&code| counts[code as usize] += 1);
        let mut by_frequency: Vec<u32> = (0..distinct as u32).collect();
        by_frequency.sort_by_key(|&code| std::cmp::Reverse(counts[code as usize]));
        let mut new_codes = counts;
        by_frequency.iter().enumerate().for_each(|(new, &old)| new_codes[old as usize] = new as u32);
        let entries =
            Raw::from_checked(self.ty, interner.into_entries()).select(&Selection::Indices(&by_frequency));
        let codes =
            Lanes::narrow(&codes, distinct.saturating_sub(1) as u64, |code| new_codes[code as usize].into());
        Vector::Dict(Dict { codes, entries: Vector::Raw(entries).into() })
    }
}
