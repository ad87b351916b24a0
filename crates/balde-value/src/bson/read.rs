//! Reading BSON in place. Nothing here trusts its input or recurses without a bound.

use std::sync::Arc;

use super::MAX_MESSAGE_DEPTH;
use crate::codec::{Malformed, Reader, Result, TRUNCATED, require, utf8};
use crate::{Decimal, Document, ObjectId, Regex, Str, Type, Value};

/// A value still in its BSON encoding. Its contents have not necessarily been checked.
#[derive(Clone, Copy)]
pub struct RawValue<'a> {
    pub ty: Type,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub name: &'a [u8],
    pub value: RawValue<'a>,
}

/// The elements of a document or an array, in order.
pub struct Elements<'a>(Reader<'a>);

#[inline]
fn length_prefix(bytes: &[u8]) -> Result<usize> {
    Reader(bytes).u32().map(|len| len as usize)
}

/// The size of the value of type `ty` at the start of `bytes`. It may exceed `bytes`.
#[inline]
pub(crate) fn value_size(ty: Type, bytes: &[u8]) -> Result<usize> {
    match ty {
        Type::String | Type::Symbol | Type::JavaScript => Ok(4 + length_prefix(bytes)?),
        Type::Document | Type::Array | Type::JavaScriptWithScope => length_prefix(bytes),
        Type::Binary => Ok(5 + length_prefix(bytes)?),
        Type::DbPointer => Ok(16 + length_prefix(bytes)?),
        Type::Regex => {
            let mut reader = Reader(bytes);
            Ok(reader.until_nul()?.len() + reader.until_nul()?.len() + 2)
        }
        Type::Missing => Err(Malformed::Invalid("a document ends before its stated size")),
        _ => Ok(ty.fixed_size().unwrap_or_default()),
    }
}

/// The elements of a document, between its size and its final NUL.
#[inline]
pub(crate) fn document_body(bytes: &[u8]) -> Result<&[u8]> {
    match bytes {
        [_, _, _, _, body @ .., 0] if length_prefix(bytes)? == bytes.len() => Ok(body),
        _ => Err(Malformed::Invalid("a document's size does not match its contents")),
    }
}

/// The text of a string, between its size and its final NUL.
#[inline]
pub(crate) fn string_body(bytes: &[u8]) -> Result<&[u8]> {
    match bytes {
        [_, _, _, _, body @ .., 0] if length_prefix(bytes)? == body.len() + 1 => Ok(body),
        _ => Err(Malformed::Invalid("a string's size does not match its contents")),
    }
}

/// Takes one document off the front of `reader`, without checking what it holds.
#[inline]
pub fn split_document<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    let document = reader.take(length_prefix(reader.0)?)?;
    document_body(document).map(|_| document)
}

impl<'a> Elements<'a> {
    #[inline]
    pub fn new(document: &'a [u8]) -> Result<Elements<'a>> {
        document_body(document).map(|body| Elements(Reader(body)))
    }

    #[inline]
    fn read(&mut self) -> Result<Element<'a>> {
        let ty = self.0.ty()?;
        let name = self.0.until_nul()?;
        let bytes = self.0.take(value_size(ty, self.0.0)?)?;
        Ok(Element { name, value: RawValue { ty, bytes } })
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Result<Element<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        Some(self.read().inspect_err(|_| self.0 = Reader(&[])))
    }
}

#[inline]
fn check_text(bytes: &[u8]) -> Result<()> {
    if bytes.is_ascii() { Ok(()) } else { utf8(bytes).map(drop) }
}

fn text(bytes: &[u8]) -> Result<Str> {
    utf8(string_body(bytes)?).map(Str::from)
}

fn deeper(depth: usize) -> Result<usize> {
    depth.checked_sub(1).ok_or(Malformed::TooDeep)
}

impl<'a> RawValue<'a> {
    pub const MISSING: RawValue<'static> = RawValue { ty: Type::Missing, bytes: &[] };

    pub fn document(bytes: &'a [u8]) -> RawValue<'a> {
        RawValue { ty: Type::Document, bytes }
    }

    /// Reads a value that is stored as its type byte followed by its bytes.
    #[inline]
    pub fn from_tagged(tagged: &'a [u8]) -> Result<RawValue<'a>> {
        let mut reader = Reader(tagged);
        Ok(RawValue { ty: reader.ty()?, bytes: reader.0 })
    }

    /// The first field of this name. Only a document has fields.
    pub fn field(self, name: &str) -> Result<RawValue<'a>> {
        if self.ty == Type::Document {
            for element in Elements::new(self.bytes)? {
                let element = element?;
                if element.name == name.as_bytes() {
                    return Ok(element.value);
                }
            }
        }
        Ok(RawValue::MISSING)
    }

    /// Checks the whole value, which may hold `depth` levels of documents and arrays.
    pub fn validate(self, depth: usize) -> Result<()> {
        match self.ty {
            Type::Document | Type::Array => {
                let depth = deeper(depth)?;
                Elements::new(self.bytes)?.try_for_each(|element| {
                    let element = element?;
                    check_text(element.name)?;
                    element.value.validate(depth)
                })
            }
            Type::String => check_text(string_body(self.bytes)?),
            Type::Double | Type::Int32 | Type::Int64 | Type::Date | Type::ObjectId => {
                require(self.ty.fixed_size() == Some(self.bytes.len()), "a value has the wrong size")
            }
            _ => self.read(depth).map(drop),
        }
    }

    pub fn to_value(self) -> Result<Value> {
        self.read(MAX_MESSAGE_DEPTH)
    }

    /// Like [`RawValue::to_value`], for a value that may hold `depth` levels.
    pub fn read(self, depth: usize) -> Result<Value> {
        let mut reader = Reader(self.bytes);
        Ok(match self.ty {
            Type::Missing => Value::Missing,
            Type::MinKey => Value::MinKey,
            Type::Undefined => Value::Undefined,
            Type::Null => Value::Null,
            Type::MaxKey => Value::MaxKey,
            Type::Int32 => Value::Int32(reader.u32()? as i32),
            Type::Int64 => Value::Int64(reader.u64()? as i64),
            Type::Date => Value::Date(reader.u64()? as i64),
            Type::Timestamp => Value::Timestamp(reader.u64()?),
            Type::Double => Value::Double(f64::from_bits(reader.u64()?)),
            Type::Decimal => Value::Decimal(Decimal::from_bytes(reader.array()?)),
            Type::ObjectId => Value::ObjectId(ObjectId(reader.array()?)),
            Type::Bool => match reader.u8()? {
                byte @ (0 | 1) => Value::Bool(byte == 1),
                _ => return Err(Malformed::Invalid("a boolean is neither 0 nor 1")),
            },
            Type::String => Value::String(text(self.bytes)?),
            Type::Symbol => Value::Symbol(text(self.bytes)?),
            Type::JavaScript => Value::JavaScript(text(self.bytes)?),
            Type::Document => Value::Document(read_document(self.bytes, depth)?),
            Type::Array => {
                let depth = deeper(depth)?;
                let items = Elements::new(self.bytes)?.map(|element| {
                    let element = element?;
                    check_text(element.name)?;
                    element.value.read(depth)
                });
                Value::Array(items.collect::<Result<_>>()?)
            }
            Type::Binary => {
                reader.u32()?;
                Value::Binary(reader.u8()?, reader.0.into())
            }
            Type::Regex => Value::Regex(Arc::new(Regex {
                pattern: utf8(reader.until_nul()?)?.into(),
                options: utf8(reader.until_nul()?)?.into(),
            })),
            Type::DbPointer => {
                let (namespace, id) = self.bytes.split_last_chunk().ok_or(TRUNCATED)?;
                Value::DbPointer(Arc::new((text(namespace)?, ObjectId(*id))))
            }
            Type::JavaScriptWithScope => {
                reader.u32()?;
                let code = text(reader.take(value_size(Type::String, reader.0)?)?)?;
                Value::JavaScriptWithScope(Arc::new((code, read_document(reader.0, depth)?)))
            }
        })
    }
}

fn read_document(bytes: &[u8], depth: usize) -> Result<Document> {
    let depth = deeper(depth)?;
    let mut document = Document::new();
    for element in Elements::new(bytes)? {
        let element = element?;
        document.push(utf8(element.name)?, element.value.read(depth)?);
    }
    Ok(document)
}

impl Document {
    pub fn from_bytes(bytes: &[u8]) -> Result<Document> {
        read_document(bytes, MAX_MESSAGE_DEPTH)
    }
}
