//! Vectors as bytes.
//!
//! A vector is written as a description of its form, and sequences of numbers and bytes. How
//! those sequences are stored is left to an [`Encoder`]: plainly for the log and for spilled
//! queries, compressed in segments. Reading checks every invariant of every form.

use super::{Bitmap, Buffer, ByteList, Dict, Docs, Ints, Lane, Lanes, Orders, Raw, Runs, Vector, tuples};
use crate::bson::{MAX_MESSAGE_DEPTH, RawValue};
use crate::codec::{Malformed, Reader, Result, Writer, require};
use crate::{ObjectId, Type, Value, with_lane_for, with_lanes};

/// Forms nest twice per level of documents at most, and queries can build deep documents.
const MAX_FORM_DEPTH: usize = 20 * MAX_MESSAGE_DEPTH;

/// What a sequence of integers means. Sequences with one role compress well together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    Numbers,
    Dates,
    Bools,
    IdSeconds,
    IdRest,
    Lengths,
    Codes,
    RunEnds,
    PartOfRow,
    OrderOfRow,
}

pub trait Encoder {
    /// Where the description goes.
    fn form(&mut self) -> &mut Vec<u8>;
    fn ints(&mut self, role: Role, ints: &Ints);
    fn doubles(&mut self, doubles: &Buffer<f64>);
    fn bytes(&mut self, bytes: &[u8]);
}

pub trait Decoder<'a> {
    fn form(&mut self) -> &mut Reader<'a>;
    fn ints(&mut self, role: Role, len: usize) -> Result<Ints>;
    fn doubles(&mut self, len: usize) -> Result<Vec<f64>>;
    fn bytes(&mut self, len: usize) -> Result<Vec<u8>>;
}

/// The plain encoding: everything in one stream, uncompressed.
impl Encoder for Vec<u8> {
    fn form(&mut self) -> &mut Vec<u8> {
        self
    }

    fn ints(&mut self, _: Role, ints: &Ints) {
        fn put<L: Lane>(out: &mut Vec<u8>, lanes: &[L]) {
            out.push(size_of::<L>() as u8);
            out.extend_from_slice(bytemuck::cast_slice(lanes));
        }
        self.put_signed(ints.base);
        with_lanes!(&ints.lanes, lanes => put(self, lanes));
    }

    fn doubles(&mut self, doubles: &Buffer<f64>) {
        self.extend_from_slice(bytemuck::cast_slice(doubles));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

fn unaligned<T: bytemuck::Pod>(reader: &mut Reader, len: usize) -> Result<Vec<T>> {
    let bytes = reader.take(len.saturating_mul(size_of::<T>()))?;
    Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

impl<'a> Decoder<'a> for Reader<'a> {
    fn form(&mut self) -> &mut Reader<'a> {
        self
    }

    fn ints(&mut self, _: Role, len: usize) -> Result<Ints> {
        let (base, width) = (self.signed()?, self.u8()?);
        require(matches!(width, 1 | 2 | 4 | 8), "integers have an unknown width")?;
        with_lane_for!(u64::MAX >> (64 - 8 * width), L => Ints::from_offsets(Type::Int64, base, &unaligned::<L>(self, len)?))
            .ok_or(Malformed::Invalid("an integer is out of range"))
    }

    fn doubles(&mut self, len: usize) -> Result<Vec<f64>> {
        unaligned(self, len)
    }

    fn bytes(&mut self, len: usize) -> Result<Vec<u8>> {
        self.take(len).map(<[u8]>::to_vec)
    }
}

const CONST: u8 = 0;
const INTS: u8 = 1;
const DOUBLES: u8 = 2;
const RAW: u8 = 3;
const DOCS: u8 = 4;
const VALUES: u8 = 5;
const RUNS: u8 = 6;
const DICT: u8 = 7;
const UNION: u8 = 8;
const TUPLES: u8 = 9;

fn role_of(ty: Type) -> Role {
    match ty {
        Type::Date => Role::Dates,
        Type::Bool => Role::Bools,
        _ => Role::Numbers,
    }
}

pub fn write_indices(out: &mut impl Encoder, role: Role, lanes: Lanes) {
    out.ints(role, &Ints { ty: Type::Int64, base: 0, lanes });
}

/// Reads `len` numbers that must each be below `limit`.
pub fn read_indices<'a>(input: &mut impl Decoder<'a>, role: Role, len: usize, limit: usize) -> Result<Lanes> {
    let ints = input.ints(role, len)?;
    let (min, max) = if len == 0 { (0, -1) } else { ints.bounds(0..len) };
    require(min >= 0 && max < limit as i64, "an index is out of range")?;
    Ok(if ints.base == 0 {
        ints.lanes
    } else {
        Lanes::narrow(&ints.to_vec(), max.max(0) as u64, |index| index as u64)
    })
}

pub fn write_byte_list<'a>(out: &mut impl Encoder, entries: impl Iterator<Item = &'a [u8]>, joined: &[u8]) {
    let lengths: Vec<i64> = entries.map(|bytes| bytes.len() as i64).collect();
    out.ints(Role::Lengths, &Ints::new(Type::Int64, &lengths));
    out.bytes(joined);
}

impl ByteList {
    pub fn write(&self, out: &mut impl Encoder) {
        write_byte_list(out, self.iter(), &self.bytes);
    }

    pub fn read<'a>(input: &mut impl Decoder<'a>, len: usize) -> Result<ByteList> {
        let lengths = read_indices(input, Role::Lengths, len, u32::MAX as usize)?;
        let mut offsets = vec![0; len + 1];
        (0..len).for_each(|row| offsets[row + 1] = offsets[row] + lengths.get(row) as usize);
        Ok(ByteList { bytes: input.bytes(offsets[len])?, offsets })
    }
}

impl Vector {
    /// Writes everything but the number of rows.
    pub fn write(&self, out: &mut impl Encoder) {
        match self {
            Vector::Const(value, _) => {
                out.form().push(CONST);
                out.form().put_bytes(Vector::Const(value.clone(), 1).pack().get(0));
            }
            Vector::Ints(ints) => {
                out.form().extend([INTS, ints.ty as u8]);
                out.ints(role_of(ints.ty), ints);
            }
            Vector::Doubles(doubles) => {
                out.form().push(DOUBLES);
                out.doubles(doubles);
            }
            Vector::Raw(raw) => match tuples::split(raw) {
                Some((items, numbers)) => {
                    out.form().extend([TUPLES, items as u8]);
                    out.doubles(&numbers.into());
                }
                None => {
                    out.form().extend([RAW, raw.ty() as u8]);
                    write_raw(raw, out);
                }
            },
            Vector::Docs(docs) => {
                out.form().push(DOCS);
                write_docs(docs, out);
            }
            Vector::Values(_) => {
                out.form().push(VALUES);
                self.pack().write(out);
            }
            Vector::Runs(runs) => {
                out.form().push(RUNS);
                out.form().put_count(runs.ends.len());
                write_indices(out, Role::RunEnds, Lanes::U32(runs.ends.clone()));
                runs.values.write(out);
            }
            Vector::Dict(dict) if dict.is_sparse() => dict.used_entries().write(out),
            Vector::Dict(dict) => {
                out.form().push(DICT);
                out.form().put_count(dict.entries.len());
                write_indices(out, Role::Codes, dict.codes.clone());
                dict.entries.write(out);
            }
            Vector::Union(union) if union.parts().len() > usize::from(u8::MAX) => {
                self.normalized().write(out)
            }
            Vector::Union(union) => {
                out.form().extend([UNION, union.parts().len() as u8]);
                let mut part_of_row = vec![0; self.len()];
                for (index, part) in union.parts().iter().enumerate().skip(1) {
                    part.rows.ones().for_each(|row| part_of_row[row] = index as u8);
                }
                write_indices(out, Role::PartOfRow, Lanes::U8(part_of_row.into()));
                union.parts().iter().for_each(|part| part.values.write(out));
            }
        }
    }

    pub fn read<'a>(input: &mut impl Decoder<'a>, len: usize) -> Result<Vector> {
        read_vector(input, len, MAX_FORM_DEPTH)
    }
}

fn write_raw(raw: &Raw, out: &mut impl Encoder) {
    let joined = raw.span(0..raw.len());
    match raw.ty() {
        // Apart, the seconds and the rest each change by small steps.
        Type::ObjectId => {
            let parts = joined.as_chunks().0.iter().map(|id| ObjectId(*id).parts());
            let (seconds, rest): (Vec<i64>, Vec<i64>) =
                parts.map(|(s, rest)| (i64::from(s), rest as i64)).unzip();
            out.ints(Role::IdSeconds, &Ints::new(Type::Int64, &seconds));
            out.ints(Role::IdRest, &Ints::new(Type::Int64, &rest));
        }
        ty if ty.fixed_size().is_some() => out.bytes(joined),
        _ => write_byte_list(out, raw.iter(), joined),
    }
}

fn read_raw<'a>(input: &mut impl Decoder<'a>, len: usize) -> Result<Raw> {
    let ty = input.form().ty()?;
    match ty {
        Type::ObjectId => {
            let (seconds, rest) =
                (input.ints(Role::IdSeconds, len)?.to_vec(), input.ints(Role::IdRest, len)?.to_vec());
            let ids = seconds
                .iter()
                .zip(rest)
                .map(|(&seconds, rest)| ObjectId::from_parts(seconds as u32, rest as u64).0);
            Ok(Raw::fixed(ty, ids.collect::<Vec<_>>().into_flattened()))
        }
        Type::Decimal | Type::Timestamp => {
            Ok(Raw::fixed(ty, input.bytes(len * ty.fixed_size().unwrap_or(0))?))
        }
        _ => {
            require(ty.fixed_size().is_none(), "a type is in the wrong form")?;
            Raw::checked_at_any_depth(ty, ByteList::read(input, len)?)
        }
    }
}

fn write_docs(docs: &Docs, out: &mut impl Encoder) {
    out.form().put_count(docs.fields().len());
    for (name, values) in docs.fields() {
        out.form().put_bytes(name.as_bytes());
        values.write(out);
    }
    out.form().put_count(docs.orders().map_or(0, |orders| orders.lists.len()));
    if let Some(orders) = docs.orders().filter(|orders| !orders.lists.is_empty()) {
        for list in orders.lists.iter() {
            out.form().put_count(list.len());
            list.iter().for_each(|&field| out.form().put_varint(field.into()));
        }
        write_indices(out, Role::OrderOfRow, orders.of_row.clone());
    }
}

fn read_docs<'a>(input: &mut impl Decoder<'a>, len: usize, depth: usize) -> Result<Docs> {
    let mut fields = Vec::new();
    for _ in 0..input.form().count()? {
        fields.push((input.form().str()?.into(), read_vector(input, len, depth)?));
    }
    let lists = input.form().list(|form| {
        form.list(|form| {
            let field = form.count()?;
            require(field < fields.len(), "an order names an unknown field").map(|()| field as u32)
        })
    })?;
    if lists.is_empty() {
        return Ok(Docs::new(len, fields));
    }
    let of_row = read_indices(input, Role::OrderOfRow, len, lists.len())?;
    Ok(Docs::with_orders(len, fields, Some(Orders { of_row, lists: lists.into() })))
}

fn read_vector<'a>(input: &mut impl Decoder<'a>, len: usize, depth: usize) -> Result<Vector> {
    let depth = depth.checked_sub(1).ok_or(Malformed::TooDeep)?;
    let value = |tagged: &[u8]| -> Result<Value> { RawValue::from_tagged(tagged)?.read(MAX_FORM_DEPTH) };
    Ok(match input.form().u8()? {
        CONST => Vector::Const(value(input.form().bytes()?)?, len),
        INTS => {
            let ty = input.form().ty()?;
            require(ty.is_integer_like(), "a type is in the wrong form")?;
            Vector::Ints(Ints { ty, ..input.ints(role_of(ty), len)? })
        }
        DOUBLES => Vector::Doubles(input.doubles(len)?.into()),
        RAW => Vector::Raw(read_raw(input, len)?),
        TUPLES => Vector::Raw(tuples::join(input.form().u8()?.into(), len, |count| input.doubles(count))?),
        DOCS => Vector::Docs(read_docs(input, len, depth)?),
        VALUES => Vector::Values(ByteList::read(input, len)?.iter().map(value).collect::<Result<_>>()?),
        RUNS => {
            let count = input.form().count()?;
            require(count <= len, "there are more runs than rows")?;
            let ends = read_indices(input, Role::RunEnds, count, len + 1)?.to_indices();
            let is_whole = ends.first() != Some(&0) && ends.last().map_or(0, |&end| end as usize) == len;
            require(is_whole && ends.is_sorted_by(|a, b| a < b), "runs do not cover their rows")?;
            Vector::Runs(Runs { ends: ends.into(), values: read_vector(input, count, depth)?.into() })
        }
        DICT => {
            let count = input.form().count()?;
            require(count <= len, "there are more dictionary entries than rows")?;
            let codes = read_indices(input, Role::Codes, len, count)?;
            Vector::Dict(Dict { codes, entries: read_vector(input, count, depth)?.into() })
        }
        UNION => {
            let count = input.form().u8()?;
            let part_of_row = read_indices(input, Role::PartOfRow, len, count.into())?;
            let mut parts: Vec<(Bitmap, Vector)> = Vec::new();
            for index in 0..count.into() {
                let rows = part_of_row.between(index, index);
                let values = read_vector(input, rows.count(), depth)?;
                parts.push((rows, values));
            }
            Vector::union(parts)
        }
        _ => return Err(Malformed::Invalid("a vector has an unknown form")),
    })
}
