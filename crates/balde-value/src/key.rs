//! Values as bytes that sort as the values do, for indexes.
//!
//! Equal values, such as `2` and `2.0`, get equal bytes, so a key cannot be turned back into its
//! value. No key is a prefix of another: keys can be joined, and inverted to sort backwards.

use crate::{Decimal, Document, Value};

/// Ends a document or an array. It is below every value's first byte.
const END: u8 = 0;

/// The first byte of the keys of all values of this rank. The next byte value is above them all.
pub fn rank_byte(rank: u8) -> u8 {
    rank + 1
}

pub fn write_key(out: &mut Vec<u8>, value: &Value) {
    out.push(rank_byte(value.ty().rank()));
    write_contents(out, value);
}

fn write_contents(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Missing | Value::MinKey | Value::Undefined | Value::Null | Value::MaxKey => {}
        Value::Int32(_) | Value::Int64(_) | Value::Double(_) | Value::Decimal(_) => write_number(out, value),
        Value::String(text) | Value::Symbol(text) | Value::JavaScript(text) => write_text(out, text),
        Value::Document(document) => write_document(out, document),
        Value::Array(items) => {
            items.iter().for_each(|item| write_key(out, item));
            out.push(END);
        }
        Value::Binary(subtype, bytes) => {
            out.extend((bytes.len() as u32).to_be_bytes());
            out.push(*subtype);
            out.extend_from_slice(bytes);
        }
        Value::ObjectId(id) => out.extend(id.0),
        Value::Bool(flag) => out.push((*flag).into()),
        Value::Date(ms) => out.extend((ms ^ i64::MIN).to_be_bytes()),
        Value::Timestamp(stamp) => out.extend(stamp.to_be_bytes()),
        Value::Regex(regex) => {
            [&regex.pattern, &regex.options].into_iter().for_each(|text| write_text(out, text))
        }
        Value::DbPointer(pointer) => {
            out.extend((pointer.0.len() as u32).to_be_bytes());
            out.extend(pointer.0.bytes().chain(pointer.1.0));
        }
        Value::JavaScriptWithScope(code) => {
            write_text(out, &code.0);
            write_document(out, &code.1);
        }
    }
}

fn write_document(out: &mut Vec<u8>, document: &Document) {
    for (name, value) in document.iter() {
        out.push(rank_byte(value.ty().rank()));
        write_text(out, name);
        write_contents(out, value);
    }
    out.push(END);
}

/// No byte of UTF-8 is `0xFF`, so adding one to each leaves zero free to end the text.
fn write_text(out: &mut Vec<u8>, text: &str) {
    out.extend(text.bytes().map(|byte| byte + 1));
    out.push(0);
}

/// A number that orders as the double does, with NaN lowest and the two zeros equal. It is never 0.
#[inline]
pub fn double_code(double: f64) -> u64 {
    let bits = (double + 0.0).to_bits();
    let code = if bits >> 63 == 1 { !bits } else { bits | 1 << 63 };
    if double.is_nan() { 1 } else { code }
}

/// The nearest double and which side of it the number is on; then, if it is not that double,
/// its decimal digits.
fn write_number(out: &mut Vec<u8>, number: &Value) {
    let nearest = number.as_f64().unwrap_or_default();
    let side = number.cmp(&Value::Double(nearest));
    out.extend(double_code(nearest).to_be_bytes());
    out.push((side as i8 + 1) as u8);
    if side.is_ne() {
        let decimal: Decimal = number.as_decimal().unwrap_or_default();
        let (coefficient, exponent) = decimal.parts().unwrap_or_default();
        let padding = 33 - coefficient.max(1).ilog10();
        let magnitude = ((exponent - padding as i32) as i16 ^ i16::MIN).to_be_bytes();
        let digits = (coefficient * 10u128.pow(padding)).to_be_bytes();
        out.extend(
            magnitude.into_iter().chain(digits).map(|byte| if decimal.is_negative() { !byte } else { byte }),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Generator;

    #[test]
    fn keys_order_as_their_values_do_and_none_is_a_prefix_of_another() {
        let mut generator = Generator::new(8);
        let decimals =
            ["1E-6000", "-1E-6000", "1E+6000", "-1E+6000", "0.1", "9007199254740993", "9007199254740993.5"];
        let decimals = decimals.map(|text| Value::Decimal(Decimal::parse(text).unwrap()));
        let values: Vec<Value> = (0..500).map(|_| generator.value(2)).chain(decimals).collect();
        let key = |value| {
            let mut key = Vec::new();
            write_key(&mut key, value);
            key
        };
        let keys: Vec<Vec<u8>> = values.iter().map(key).collect();
        for (a, a_key) in values.iter().zip(&keys) {
            for (b, b_key) in values.iter().zip(&keys) {
                assert_eq!(a_key.cmp(b_key), a.cmp(b), "{a} against {b}");
                assert!(a == b || !a_key.starts_with(b_key), "{a} against {b}");
            }
        }
    }
}
