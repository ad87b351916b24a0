//! The primitives of balde's own binary formats. Reading never trusts its input.

use std::fmt;

use crate::Type;

/// Bytes that are not what their format requires.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Malformed {
    Invalid(&'static str),
    /// Documents and arrays are nested deeper than the reader allows.
    TooDeep,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Malformed::Invalid(reason) => f.write_str(reason),
            Malformed::TooDeep => f.write_str("documents and arrays are nested too deeply"),
        }
    }
}

impl std::error::Error for Malformed {}

pub type Result<T> = std::result::Result<T, Malformed>;

pub const TRUNCATED: Malformed = Malformed::Invalid("the data ends too early");

#[inline]
pub fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Malformed::Invalid(otherwise)) }
}

#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|_| Malformed::Invalid("text is not valid UTF-8"))
}

pub trait Writer {
    /// LEB128.
    fn put_varint(&mut self, number: u64);
    /// Zigzag, then LEB128.
    fn put_signed(&mut self, number: i64) {
        self.put_varint(((number << 1) ^ (number >> 63)) as u64);
    }
    fn put_count(&mut self, count: usize) {
        self.put_varint(count as u64);
    }
    /// The length, then the bytes.
    fn put_bytes(&mut self, bytes: &[u8]);
}

impl Writer for Vec<u8> {
    fn put_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_count(bytes.len());
        self.extend_from_slice(bytes);
    }
}

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or(TRUNCATED)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn ty(&mut self) -> Result<Type> {
        Type::from_byte(self.u8()?).ok_or(Malformed::Invalid("unknown BSON type"))
    }

    pub fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed::Invalid("a number is too long"))
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn count(&mut self) -> Result<usize> {
        let count = self.varint()?;
        require(count <= u32::MAX.into(), "a count is out of range")?;
        Ok(count as usize)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.count()?;
        self.take(len)
    }

    pub fn str(&mut self) -> Result<&'a str> {
        utf8(self.bytes()?)
    }

    /// The bytes up to a NUL, which is consumed.
    #[inline]
    pub fn until_nul(&mut self) -> Result<&'a [u8]> {
        let len = self.0.iter().position(|&byte| byte == 0).ok_or(TRUNCATED)?;
        Ok(&self.take(len + 1)?[..len])
    }

    /// A count, then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }
}
