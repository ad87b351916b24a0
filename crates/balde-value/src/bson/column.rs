//! Reads BSONColumn, the binary subtype in which MongoDB's buckets hold a field's values.
//!
//! A column is a row of parts, each led by a control byte:
//!
//! ```text
//! a BSON type     a value in full, with an empty name
//! 0x80 to 0xDF    1 to 16 words of differences from the value before; the high bits scale doubles
//! 0xF0 to 0xF2    a template object, and then parts for each of its leaves as each runs out
//! 0               the end of the column, or of a template's parts
//! ```

use super::simple8b::Slots;
use super::{MAX_STORED_DEPTH, RawValue, split_document, value_size};
use crate::codec::{Malformed, Reader, Result, TRUNCATED, require, utf8};
use crate::{Decimal, Document, ObjectId, Str, Type, Value};

pub const SUBTYPE: u8 = 7;

const END: u8 = 0;
/// Under the first of these, an array is a leaf.
const OLD_OBJECTS: u8 = 0xF0;
const ARRAYS: u8 = 0xF2;
/// What doubles are multiplied by, from control byte 0x90 on. Under 0x80 their bits are used.
const SCALES: [f64; 5] = [1.0, 10.0, 100.0, 1e4, 1e8];
/// The bytes of an ObjectId that make its number, lowest first: its counter and its time, mixed.
const OBJECT_ID_BYTES: [usize; 7] = [11, 3, 10, 2, 9, 1, 0];

/// Values that follow from one another.
#[derive(Default)]
struct Run {
    last: Value,
    /// `last` as the number that differences are added to.
    number: i128,
    /// Times and ids are stored as differences of differences.
    step: i128,
    scale: Option<f64>,
    slots: Slots,
}

/// Zero if there are too many bytes, for then the value can only be repeated.
fn little_endian<'a>(bytes: impl ExactSizeIterator<Item = &'a u8>) -> i128 {
    let mut number = [0; 16];
    if bytes.len() <= number.len() {
        number.iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
    }
    i128::from_le_bytes(number)
}

impl Run {
    fn starting_at(last: Value) -> Run {
        let number = match &last {
            Value::String(text) | Value::JavaScript(text) if !text.starts_with('\0') => {
                little_endian(text.as_bytes().iter().rev())
            }
            Value::Binary(_, bytes) => little_endian(bytes.iter()),
            Value::Decimal(decimal) => i128::from_le_bytes(decimal.to_bytes()),
            Value::ObjectId(id) => little_endian(OBJECT_ID_BYTES.map(|place| id.0[place]).iter()),
            Value::Timestamp(time) => (*time).into(),
            Value::Bool(flag) => (*flag).into(),
            other => other.as_integer_like().unwrap_or_default().into(),
        };
        Run { last, number, ..Run::default() }
    }

    fn add(&mut self, mut difference: i128) -> Result<()> {
        if matches!(self.last, Value::Date(_) | Value::Timestamp(_) | Value::ObjectId(_)) {
            self.step = self.step.wrapping_add(difference);
            difference = self.step;
        }
        if difference == 0 {
            return Ok(());
        }
        self.number = self.number.wrapping_add(difference);
        let (number, bytes) = (self.number as i64, self.number.to_le_bytes());
        let text =
            || utf8(&self.number.to_be_bytes()[self.number.leading_zeros() as usize / 8..]).map(Str::from);
        self.last = match &self.last {
            Value::Int32(_) => Value::Int32(number as i32),
            Value::Int64(_) => Value::Int64(number),
            Value::Date(_) => Value::Date(number),
            Value::Timestamp(_) => Value::Timestamp(number as u64),
            Value::Bool(_) => Value::Bool(number != 0),
            Value::Double(_) => {
                self.scale.map_or(f64::from_bits(number as u64), |scale| number as f64 / scale).into()
            }
            Value::Decimal(_) => Value::Decimal(Decimal::from_bytes(bytes)),
            Value::String(_) => Value::String(text()?),
            Value::JavaScript(_) => Value::JavaScript(text()?),
            Value::Binary(subtype, old) if old.len() <= bytes.len() => {
                Value::Binary(*subtype, bytes[..old.len()].into())
            }
            Value::ObjectId(ObjectId(old)) => {
                let mut id = *old;
                OBJECT_ID_BYTES.into_iter().zip(bytes).for_each(|(place, byte)| id[place] = byte);
                Value::ObjectId(ObjectId(id))
            }
            _ => return Err(Malformed::Invalid("a column has a difference from a value that takes none")),
        };
        Ok(())
    }

    /// The next value, which is missing for a gap. Nothing if the next part is not this run's.
    fn next(&mut self, reader: &mut Reader) -> Result<Option<Value>> {
        loop {
            match self.slots.take() {
                Some(Some(difference)) => return self.add(difference).map(|()| Some(self.last.clone())),
                Some(None) => return Ok(Some(Value::Missing)),
                None => {}
            }
            match *reader.0.first().ok_or(TRUNCATED)? {
                END | OLD_OBJECTS..=ARRAYS => return Ok(None),
                control @ 0x80..=0xDF => {
                    self.scale = usize::from(control >> 4).checked_sub(9).map(|index| SCALES[index]);
                    if let Value::Double(last) = self.last {
                        let scaled =
                            self.scale.map_or(last.to_bits() as i64, |scale| (last * scale).round() as i64);
                        self.number = scaled.into();
                    }
                    (0..=reader.u8()? & 15).try_for_each(|_| self.slots.unpack(reader.u64()?))?;
                }
                _ => {
                    let ty = reader.ty()?;
                    require(reader.u8()? == 0, "a value in a column has a name")?;
                    let value = RawValue { ty, bytes: reader.take(value_size(ty, reader.0)?)? };
                    *self = Run::starting_at(value.read(MAX_STORED_DEPTH)?);
                    return Ok(Some(self.last.clone()));
                }
            }
        }
    }
}

/// Objects or arrays that have some of the same leaves, each of which is a run.
enum Template {
    Leaf(Run),
    /// The items of an array have no names.
    Parts(Type, Vec<(Str, Template)>),
}

impl Template {
    fn of(value: &Value, enters_arrays: bool) -> Template {
        let part = |name: &Str, value| (name.clone(), Template::of(value, enters_arrays));
        let parts = match value {
            Value::Document(fields) => fields.iter().map(|(name, field)| part(name, field)).collect(),
            Value::Array(items) if enters_arrays => {
                items.iter().map(|item| part(&Str::new(), item)).collect()
            }
            _ => return Template::Leaf(Run::starting_at(value.clone())),
        };
        Template::Parts(value.ty(), parts)
    }

    fn has_leaves(&self) -> bool {
        match self {
            Template::Leaf(_) => true,
            Template::Parts(_, parts) => parts.iter().any(|(_, part)| part.has_leaves()),
        }
    }

    /// Like [`Run::next`]. An object or an array is a gap if all its parts are, unless it has none.
    fn next(&mut self, reader: &mut Reader, budget: &mut usize) -> Result<Option<Value>> {
        *budget = budget.checked_sub(1).ok_or(Malformed::Invalid("a bucket holds too many values"))?;
        let (ty, parts) = match self {
            Template::Leaf(run) => return run.next(reader),
            Template::Parts(ty, parts) => (*ty, parts),
        };
        let mut present = Document::new();
        for place in 0..parts.len() {
            let Some(value) = parts[place].1.next(reader, budget)? else {
                let is_first = !parts[..place].iter().any(|(_, part)| part.has_leaves());
                return require(is_first, "the fields of a column's objects end apart").map(|()| None);
            };
            present.push(parts[place].0.clone(), value);
        }
        Ok(Some(match ty {
            _ if present.is_empty() && !parts.is_empty() => Value::Missing,
            Type::Array => present.into_iter().map(|(_, item)| item).collect(),
            _ => present.into(),
        }))
    }
}

/// A column's values, with a missing one for each gap. A few bytes can stand for millions, so each
/// that is read is taken from `budget`.
pub fn read(bytes: &[u8], budget: &mut usize) -> Result<Vec<Value>> {
    let (reader, mut values) = (&mut Reader(bytes), Vec::<Value>::new());
    loop {
        let mut run = Template::Leaf(Run::starting_at(values.last().cloned().unwrap_or_default()));
        while let Some(value) = run.next(reader, budget)? {
            values.push(value);
        }
        let control = reader.u8()?;
        if control == END {
            return require(reader.is_empty(), "a column goes on past its end").map(|()| values);
        }
        let ty = if control == ARRAYS { Type::Array } else { Type::Document };
        let first = RawValue { ty, bytes: split_document(reader)? }.read(MAX_STORED_DEPTH)?;
        let mut template = Template::of(&first, control != OLD_OBJECTS);
        while let Some(value) = template.next(reader, budget)? {
            values.push(value);
        }
        require(reader.u8()? == END, "a column's objects have no end")?;
    }
}
