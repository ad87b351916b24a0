//! Binary data to and from text and numbers.

use balde_value::{Type, Value};
use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::{Result, error, fail};

pub const UUID_SUBTYPE: u8 = 4;

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
const BASE64: GeneralPurpose = GeneralPurpose::new(&STANDARD, LENIENT);
const BASE64_URL: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    LENIENT.with_encode_padding(false).with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// One that BSON defines, or one of those that it leaves to users.
pub fn parse_subtype(subtype: &Value) -> Result<u8> {
    match subtype.as_exact_i64() {
        _ if subtype.is_missing() => Ok(0),
        Some(number @ (0..=9 | 128..=255)) => Ok(number as u8),
        _ => fail!(4341107, "{subtype} is not a subtype of binary data"),
    }
}

/// How text stands for bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// For writing only: a UUID as such, and all else in base64.
    Auto,
    Base64,
    Base64Url,
    Hex,
    Utf8,
    Uuid,
}

impl Format {
    pub fn parse(name: &Value) -> Result<Option<Format>> {
        Ok(Some(match name.as_str() {
            _ if name.is_nullish() => return Ok(None),
            Some("auto") => Format::Auto,
            Some("base64") => Format::Base64,
            Some("base64url") => Format::Base64Url,
            Some("hex") => Format::Hex,
            Some("utf8") => Format::Utf8,
            Some("uuid") => Format::Uuid,
            _ => fail!(4341125, "'format' of $convert is base64, base64url, hex, utf8 or uuid, not {name}"),
        }))
    }

    pub fn encode(self, subtype: u8, bytes: &[u8]) -> Option<String> {
        let uuid =
            || Uuid::from_slice(bytes).ok().filter(|_| subtype == UUID_SUBTYPE).map(|uuid| uuid.to_string());
        match self {
            Format::Auto => uuid().or_else(|| Some(BASE64.encode(bytes))),
            Format::Base64 => Some(BASE64.encode(bytes)),
            Format::Base64Url => Some(BASE64_URL.encode(bytes)),
            Format::Hex => Some(hex::encode_upper(bytes)),
            Format::Utf8 => String::from_utf8(bytes.to_vec()).ok(),
            Format::Uuid => uuid(),
        }
    }

    pub fn decode(self, text: &str, subtype: u8) -> Option<Value> {
        let bytes = match self {
            _ if (self == Format::Uuid) != (subtype == UUID_SUBTYPE) => return None,
            Format::Auto => return None,
            Format::Base64 => BASE64.decode(text).ok()?,
            Format::Base64Url => BASE64_URL.decode(text).ok()?,
            Format::Hex => hex::decode(text).ok()?,
            Format::Utf8 => text.into(),
            Format::Uuid => text.parse::<Hyphenated>().ok()?.into_uuid().into_bytes().into(),
        };
        Some(Value::Binary(subtype, bytes.into()))
    }
}

/// How bytes stand for a number.
#[derive(Clone, Copy, PartialEq)]
pub enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub fn parse(name: &Value) -> Result<ByteOrder> {
        match name.as_str() {
            _ if name.is_nullish() => Ok(ByteOrder::Little),
            Some("little") => Ok(ByteOrder::Little),
            Some("big") => Ok(ByteOrder::Big),
            _ => Err(error!(9130002, "'byteOrder' of $convert is little or big, not {name}")),
        }
    }

    /// Turns little-endian bytes into this order, or back.
    fn arrange(self, bytes: &[u8]) -> Vec<u8> {
        if self == ByteOrder::Big { bytes.iter().rev().copied().collect() } else { bytes.to_vec() }
    }

    pub fn write(self, number: &Value) -> Option<Vec<u8>> {
        match number {
            Value::Int32(int) => Some(self.arrange(&int.to_le_bytes())),
            Value::Int64(int) => Some(self.arrange(&int.to_le_bytes())),
            Value::Double(double) => Some(self.arrange(&double.to_le_bytes())),
            _ => None,
        }
    }

    pub fn read(self, bytes: &[u8], ty: Type) -> Option<Value> {
        let bytes = self.arrange(bytes);
        let int = match (ty, &bytes[..]) {
            (Type::Double, &[a, b, c, d]) => return Some(f64::from(f32::from_le_bytes([a, b, c, d])).into()),
            (Type::Double, bytes) => return Some(f64::from_le_bytes(bytes.try_into().ok()?).into()),
            (Type::Int32 | Type::Int64, &[a]) => i8::from_le_bytes([a]).into(),
            (Type::Int32 | Type::Int64, &[a, b]) => i16::from_le_bytes([a, b]).into(),
            (Type::Int32 | Type::Int64, &[a, b, c, d]) => i32::from_le_bytes([a, b, c, d]).into(),
            (Type::Int64, bytes) => i64::from_le_bytes(bytes.try_into().ok()?),
            _ => return None,
        };
        Some(Value::from_integer(ty, int))
    }
}
