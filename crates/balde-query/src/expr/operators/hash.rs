//! `$toHashedIndexKey`: the key that MongoDB's hashed indexes give a value.
//!
//! It is the first eight bytes of an MD5 digest of the value in BSON, in which a type is replaced
//! by its place in the order of types, and a number by its whole part.

use balde_value::bson::write_payload;
use balde_value::{Rounding, Type, Value};

use super::Family;
use crate::Result;
use crate::expr::Expr;

pub const OPERATORS: Family =
    &[("$toHashedIndexKey", |parser, _, argument| Ok(Expr::call(hash, vec![parser.expression(argument)?])))];

/// MongoDB's number for each [`Type::rank`].
const TYPE_NUMBERS: [i32; 17] = [-1, 0, 5, 10, 15, 20, 25, 30, 35, 40, 45, 47, 50, 55, 60, 65, 127];

fn hash(arguments: &[Value]) -> Result<Value> {
    const SEED: i32 = 0;
    let mut bytes = SEED.to_le_bytes().to_vec();
    write(&mut bytes, None, &arguments[0].clone().or_null());
    Ok(Value::Int64(u128::from_le_bytes(md5::compute(bytes).0) as i64))
}

fn write_type(out: &mut Vec<u8>, ty: Type) {
    out.extend(TYPE_NUMBERS[usize::from(ty.rank())].to_le_bytes());
}

fn write(out: &mut Vec<u8>, name: Option<&str>, value: &Value) {
    write_type(out, value.ty());
    out.extend(name.iter().flat_map(|name| name.bytes().chain([0])));
    match value {
        Value::Document(fields) => fields.iter().for_each(|(name, field)| write(out, Some(name), field)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| write(out, Some(&index.to_string()), item));
        }
        Value::JavaScriptWithScope(code) => {
            out.extend(code.0.bytes().chain([0]));
            code.1.iter().for_each(|(name, field)| write(out, Some(name), field));
        }
        _ if value.is_number() => return out.extend(whole_part(value).to_le_bytes()),
        _ => return write_payload(out, value),
    }
    write_type(out, Type::Missing);
}

fn whole_part(number: &Value) -> i64 {
    let saturated = number.as_f64().unwrap_or_default() as i64;
    match *number {
        // MongoDB once overflowed here, and keeps the result so that old indexes stay valid.
        Value::Double(double) if double == -(i64::MIN as f64) => i64::MIN,
        Value::Decimal(decimal) => {
            decimal.round_to_integer(Rounding::HalfEven).to_exact_i64().unwrap_or(saturated)
        }
        _ => number.as_integer_like().unwrap_or(saturated),
    }
}
