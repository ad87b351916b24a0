//! Turns BSON documents into columns, checking them on the way.
//!
//! Documents that arrive together are mostly alike, so each element is expected to be the one
//! that followed its predecessor last time. Then one comparison stands for parsing the type,
//! finding the end of the name, and looking it up. Nested documents are gathered first and
//! shredded afterwards, a level at a time.
//!
//! What does not suit columns stays raw: a document that repeats a name, documents used as
//! maps, and deep nesting.

use hashbrown::{HashMap, HashSet};

use super::field_order::{arrange, common_order};
use super::{Bitmap, ByteList, Docs, Ints, Lanes, Orders, Raw, Vector};
use crate::bson::{
    Element, Elements, MAX_STORED_DEPTH, RawValue, document_body, string_body, value_size, write_framed,
};
use crate::codec::{Malformed, Reader, Result, TRUNCATED, require, utf8};
use crate::{Fields, Type, Value};

/// The most fields, at all levels together, that get a column.
pub const MAX_COLUMNS: usize = 1024;

/// If rows have fewer than one in this many of the fields, the gaps outweigh the values.
const MAX_SPARSENESS: usize = 64;

/// Documents nested deeper than this stay raw.
const MAX_COLUMN_DEPTH: usize = 8;

pub struct Shredded<'a> {
    pub documents: Vector,
    /// Each document's value of the field that was set aside. These have not been checked.
    pub set_aside: Vec<RawValue<'a>>,
}

/// Shreds documents that may hold `depth` levels. The top-level field `set_aside` keeps only its
/// place in the order of fields, and is null there.
pub fn shred<'a>(documents: &[&'a [u8]], set_aside: Option<&str>, depth: usize) -> Result<Shredded<'a>> {
    shred_level(documents, set_aside, Room { depth, column_depth: MAX_COLUMN_DEPTH }, &mut { MAX_COLUMNS })
}

/// Stored documents as a vector that has at least the `needed` fields. Those are made columns.
/// Whole documents are most likely on their way to a client, and stay raw.
pub fn documents_with(documents: &[&[u8]], needed: &Fields) -> Result<Vector> {
    match needed {
        Fields::All => raw_vector(Type::Document, documents, MAX_STORED_DEPTH),
        _ if needed.is_empty() => Ok(Vector::Docs(Docs::new(documents.len(), []))),
        Fields::Only(fields) => {
            let mut trimmed = ByteList::default();
            for document in documents {
                let is_needed =
                    |element: &Element| fields.iter().any(|(name, _)| name.as_bytes() == element.name);
                let mut elements =
                    Elements::new(document)?.filter(|element| element.as_ref().map_or(true, is_needed));
                trimmed.push_with(|out| {
                    write_framed(out, |out| {
                        elements.try_for_each(|element| element.map(|element| element.write(out)))
                    })
                })?;
            }
            Ok(shred(&trimmed.iter().collect::<Vec<_>>(), None, MAX_STORED_DEPTH)?.documents)
        }
    }
}

/// Shreds values of any types.
pub fn shred_values<'a>(values: impl ExactSizeIterator<Item = RawValue<'a>>, depth: usize) -> Result<Vector> {
    let len = values.len();
    let mut leaves: Vec<Leaf> = Vec::new();
    for (row, value) in values.enumerate() {
        let index = leaves.iter().position(|leaf| leaf.ty == value.ty).unwrap_or_else(|| {
            leaves.push(Leaf::new(&[], value.ty, 0, false, len - row));
            leaves.len() - 1
        });
        leaves[index].push(row, value.bytes)?;
    }
    join_leaves(leaves.iter(), len, Room { depth, column_depth: MAX_COLUMN_DEPTH }, &mut { MAX_COLUMNS })
}

/// The levels of nesting that are left.
#[derive(Clone, Copy)]
struct Room {
    depth: usize,
    column_depth: usize,
}

/// The values of one field that have one type.
struct Leaf<'a> {
    /// The type byte, the name and its NUL.
    header: &'a [u8],
    /// The first 16 bytes of the header, and the mask of those that it has.
    prefix: (u128, u128),
    ty: Type,
    /// The size of values that go into `words`, or zero if they go into `spans`.
    word_size: u8,
    field: u32,
    /// The leaf that followed this one last time.
    next: u32,
    count: usize,
    words: Vec<i64>,
    spans: Vec<&'a [u8]>,
    /// The rows of the last values. Those before them are on rows 0, 1, 2 and so on.
    scattered_rows: Vec<u32>,
}

impl<'a> Leaf<'a> {
    fn new(header: &'a [u8], ty: Type, field: u32, set_aside: bool, expected: usize) -> Leaf<'a> {
        let known = header.len().min(16);
        let (mut prefix, mut mask) = ([0; 16], [0; 16]);
        prefix[..known].copy_from_slice(&header[..known]);
        mask[..known].fill(0xFF);
        let is_word = !set_aside && (ty.is_integer_like() || ty == Type::Double);
        Leaf {
            header,
            prefix: (u128::from_le_bytes(prefix), u128::from_le_bytes(mask)),
            ty,
            word_size: if is_word { ty.fixed_size().unwrap_or_default() as u8 } else { 0 },
            field,
            next: u32::MAX,
            count: 0,
            words: Vec::with_capacity(if is_word { expected } else { 0 }),
            spans: Vec::with_capacity(if is_word { 0 } else { expected }),
            scattered_rows: Vec::new(),
        }
    }

    #[inline(always)]
    fn starts(&self, bytes: &[u8]) -> bool {
        match bytes.first_chunk() {
            Some(first) if self.header.len() <= 16 => {
                u128::from_le_bytes(*first) & self.prefix.1 == self.prefix.0
            }
            _ => bytes.starts_with(self.header),
        }
    }

    /// Takes the value at the start of `bytes`, and returns its size.
    #[inline(always)]
    fn push(&mut self, row: usize, bytes: &'a [u8]) -> Result<usize> {
        if self.count != row {
            self.scattered_rows.push(row as u32);
        }
        self.count += 1;
        let mut reader = Reader(bytes);
        let word = match self.word_size {
            8 => reader.u64()? as i64,
            4 => (reader.u32()? as i32).into(),
            1 => reader.u8()?.into(),
            _ => {
                let size = if self.ty == Type::Missing { 0 } else { value_size(self.ty, bytes)? };
                self.spans.push(reader.take(size)?);
                return Ok(size);
            }
        };
        self.words.push(word);
        Ok(self.word_size.into())
    }

    fn rows(&self, len: usize) -> Bitmap {
        let mut rows = Bitmap::zeros(len);
        rows.set_range(0..self.count - self.scattered_rows.len());
        self.scattered_rows.iter().for_each(|&row| rows.set(row as usize));
        rows
    }

    fn to_vector(&self, room: Room, columns_left: &mut usize) -> Result<Vector> {
        let ty = self.ty;
        if let Some(unit) = Value::unit(ty) {
            return Ok(Vector::Const(unit, self.count));
        }
        Ok(match ty {
            Type::Double => {
                Vector::Doubles(self.words.iter().map(|&bits| f64::from_bits(bits as u64)).collect())
            }
            _ if ty.is_integer_like() => {
                let is_valid = ty != Type::Bool || self.words.iter().all(|&word| word <= 1);
                require(is_valid, "a boolean is neither 0 nor 1")?;
                Vector::Ints(Ints::new(ty, &self.words))
            }
            Type::ObjectId => {
                let ids: Vec<[u8; 12]> =
                    self.spans.iter().filter_map(|id| id.first_chunk().copied()).collect();
                Vector::Raw(Raw::fixed(ty, ids.into_flattened()))
            }
            Type::Document if room.column_depth > 0 => {
                shred_level(&self.spans, None, room, columns_left)?.documents
            }
            _ => raw_vector(ty, &self.spans, room.depth)?,
        })
    }
}

fn raw_vector(ty: Type, spans: &[&[u8]], depth: usize) -> Result<Vector> {
    let mut values = ByteList::default();
    for span in spans {
        values.push(if ty == Type::String { string_body(span)? } else { span });
    }
    Raw::checked(ty, values, depth).map(Vector::Raw)
}

/// One field's vector, from its leaves.
fn join_leaves<'a: 'b, 'b>(
    leaves: impl Iterator<Item = &'b Leaf<'a>>,
    len: usize,
    room: Room,
    columns_left: &mut usize,
) -> Result<Vector> {
    let mut parts = Vec::new();
    for leaf in leaves {
        let values = leaf.to_vector(room, columns_left)?;
        if leaf.count == len {
            return Ok(values);
        }
        parts.push((leaf.rows(len), values));
    }
    let mut present = Bitmap::zeros(len);
    parts.iter().for_each(|(rows, _)| present |= rows);
    let gaps = Vector::missing(len - present.count());
    parts.push((!present, gaps));
    Ok(Vector::union(parts))
}

/// The fields of one level of nesting, as they fill up.
struct Level<'a, 'b> {
    leaves: Vec<Leaf<'a>>,
    leaf_ids: HashMap<&'a [u8], u32>,
    names: Vec<&'a str>,
    field_ids: HashMap<&'a [u8], u32>,
    /// Pairs of fields that were seen one right after the other.
    neighbours: HashSet<(u32, u32)>,
    first_leaf: u32,
    set_aside: Option<&'b str>,
    max_fields: usize,
    len: usize,
}

impl<'a> Level<'a, '_> {
    /// Returns false if the document needs more columns than are left.
    #[inline]
    fn push(&mut self, row: usize, document: &'a [u8]) -> Result<bool> {
        let mut rest = document_body(document)?;
        let (mut previous, mut expected) = (None, self.first_leaf);
        while !rest.is_empty() {
            if !self.leaves.get(expected as usize).is_some_and(|leaf| leaf.starts(rest)) {
                let Some(found) = self.find_leaf(row, rest, previous)? else { return Ok(false) };
                expected = found;
            }
            let leaf = &mut self.leaves[expected as usize];
            rest = rest.get(leaf.header.len()..).ok_or(TRUNCATED)?;
            rest = rest.get(leaf.push(row, rest)?..).ok_or(TRUNCATED)?;
            (previous, expected) = (Some(expected), leaf.next);
        }
        Ok(true)
    }

    #[inline(never)]
    fn find_leaf(&mut self, row: usize, bytes: &'a [u8], previous: Option<u32>) -> Result<Option<u32>> {
        let mut reader = Reader(bytes);
        let (ty, name) = (reader.ty()?, reader.until_nul()?);
        require(ty != Type::Missing, "a document ends before its stated size")?;
        let header = &bytes[..name.len() + 2];
        let id = match self.leaf_ids.get(header) {
            Some(&id) => id,
            None => {
                let field = match self.field_ids.get(name) {
                    Some(&field) => field,
                    None if self.names.len() == self.max_fields => return Ok(None),
                    None => {
                        self.field_ids.insert(name, self.names.len() as u32);
                        self.names.push(utf8(name)?);
                        self.names.len() as u32 - 1
                    }
                };
                let set_aside = self.set_aside.is_some_and(|field| field.as_bytes() == name);
                // The fields of the first row are probably in every row. Later ones may be rare.
                let expected = if row == 0 && self.leaves.len() < 32 { self.len } else { 0 };
                self.leaf_ids.insert(header, self.leaves.len() as u32);
                self.leaves.push(Leaf::new(header, ty, field, set_aside, expected));
                self.leaves.len() as u32 - 1
            }
        };
        match previous {
            None => self.first_leaf = id,
            Some(previous) => {
                self.leaves[previous as usize].next = id;
                self.neighbours
                    .insert((self.leaves[previous as usize].field, self.leaves[id as usize].field));
            }
        }
        Ok(Some(id))
    }

    /// Gives back the columns that a document took before it ran out of them.
    fn forget_fields_after(&mut self, leaves: usize, fields: usize) {
        self.leaves.drain(leaves..).for_each(|leaf| _ = self.leaf_ids.remove(leaf.header));
        self.names.drain(fields..).for_each(|name| _ = self.field_ids.remove(name.as_bytes()));
    }

    /// Each document's own order of fields. Marks in `raw_rows` those that repeat a name.
    fn orders(&self, documents: &[&[u8]], raw_rows: &mut Bitmap) -> Result<Orders> {
        let mut ids: HashMap<Vec<u32>, u32> = HashMap::new();
        let (mut lists, mut of_row, mut list) = (Vec::new(), Vec::new(), Vec::new());
        let mut last_rows = vec![usize::MAX; self.names.len()];
        for (row, document) in documents.iter().enumerate() {
            list.clear();
            for element in Elements::new(document)? {
                let field = self.field_ids[element?.name];
                if std::mem::replace(&mut last_rows[field as usize], row) == row {
                    raw_rows.set(row);
                }
                list.push(field);
            }
            of_row.push(*ids.entry_ref(&list[..]).or_insert_with(|| {
                lists.push(list.clone());
                lists.len() as u32 - 1
            }));
        }
        Ok(Orders { of_row: Lanes::from_codes(&of_row, lists.len()), lists: lists.into() })
    }
}

fn shred_level<'a>(
    documents: &[&'a [u8]],
    set_aside: Option<&str>,
    room: Room,
    columns_left: &mut usize,
) -> Result<Shredded<'a>> {
    let len = documents.len();
    let inner = Room {
        depth: room.depth.checked_sub(1).ok_or(Malformed::TooDeep)?,
        column_depth: room.column_depth - 1,
    };
    let mut level = Level {
        leaves: Vec::new(),
        leaf_ids: HashMap::new(),
        names: Vec::new(),
        field_ids: HashMap::new(),
        neighbours: HashSet::new(),
        first_leaf: u32::MAX,
        set_aside,
        max_fields: *columns_left,
        len,
    };
    let mut raw_rows = Bitmap::zeros(len);
    for (row, document) in documents.iter().enumerate() {
        let (leaves, fields) = (level.leaves.len(), level.names.len());
        if !level.push(row, document)? {
            level.forget_fields_after(leaves, fields);
            raw_rows.set(row);
        }
    }
    let values: usize = level.leaves.iter().map(|leaf| leaf.count).sum();
    if level.names.len() > MAX_SPARSENESS && level.names.len() * len > values * MAX_SPARSENESS {
        raw_rows = Bitmap::filled(len, true);
    }
    let (mut order, mut orders) = (None, None);
    if !raw_rows.any() {
        order = common_order(level.names.len(), level.neighbours.iter().copied());
        if order.is_none() {
            orders = Some(level.orders(documents, &mut raw_rows)?);
        }
    }
    if raw_rows.any() {
        drop(level);
        return shred_around(raw_rows, documents, set_aside, room, columns_left);
    }

    *columns_left -= level.names.len();
    level.leaves.sort_by_key(|leaf| leaf.field);
    let mut values_set_aside = vec![RawValue::MISSING; if set_aside.is_some() { len } else { 0 }];
    let mut fields = Vec::with_capacity(level.names.len());
    for (name, leaves) in level.names.iter().zip(level.leaves.chunk_by(|a, b| a.field == b.field)) {
        let values = if set_aside == Some(name) {
            for leaf in leaves {
                for (row, bytes) in leaf.rows(len).ones().zip(&leaf.spans) {
                    values_set_aside[row] = RawValue { ty: leaf.ty, bytes };
                }
            }
            Vector::Const(Value::Null, len)
        } else {
            join_leaves(leaves.iter(), len, inner, columns_left)?
        };
        fields.push(((*name).into(), values));
    }
    if let Some(order) = order.filter(|order| !order.is_sorted()) {
        fields = arrange(&fields, &order);
    }
    Ok(Shredded {
        documents: Vector::Docs(Docs::with_orders(len, fields, orders)),
        set_aside: values_set_aside,
    })
}

/// Keeps `raw_rows` raw and shreds the others, unless those are too few to be worth columns.
fn shred_around<'a>(
    mut raw_rows: Bitmap,
    documents: &[&'a [u8]],
    set_aside: Option<&str>,
    room: Room,
    columns_left: &mut usize,
) -> Result<Shredded<'a>> {
    if raw_rows.count() * 2 > documents.len() {
        raw_rows = Bitmap::filled(documents.len(), true);
    }
    let pick = |rows: &Bitmap| rows.ones().map(|row| documents[row]).collect::<Vec<_>>();
    let other_rows = !raw_rows.clone();
    let raw = raw_vector(Type::Document, &pick(&raw_rows), room.depth)?;
    let shredded = shred_level(&pick(&other_rows), set_aside, room, columns_left)?.documents;
    let set_aside = match set_aside {
        Some(name) => {
            documents.iter().map(|bytes| RawValue::document(bytes).field(name)).collect::<Result<_>>()?
        }
        None => Vec::new(),
    };
    Ok(Shredded { documents: Vector::union([(other_rows, shredded), (raw_rows, raw)]), set_aside })
}
