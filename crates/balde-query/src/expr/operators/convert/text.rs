//! Values as text, and numbers from text.

use std::borrow::Cow;

use balde_value::{Decimal, Type, Value};

use super::binary::Format;
use crate::Result;
use crate::datetime::format_iso;
use crate::expr::budget::ensure_bytes;

/// Nothing unless all of `text` is a number that `ty` can hold.
pub fn parse_number(text: &str, ty: Type) -> Option<Value> {
    // What is out of range is read as zero or infinity, which the digits tell from the real ones.
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    let is_in_range =
        |is_zero_or_infinite: bool| !is_zero_or_infinite || !mantissa.contains(|c| ('1'..='9').contains(&c));
    match ty {
        Type::Int32 => text.parse::<i32>().ok().map(Value::from),
        Type::Int64 => text.parse::<i64>().ok().map(Value::from),
        Type::Double => text
            .parse::<f64>()
            .ok()
            .filter(|&double| is_in_range(double == 0.0 || double.is_infinite()))
            .map(Value::from),
        Type::Decimal => Decimal::parse(text)
            .filter(|decimal| is_in_range(decimal.parts().is_none_or(|(coefficient, _)| coefficient == 0)))
            .map(Value::from),
        _ => None,
    }
}

/// A finite double as C's `%g` lays it out. `scientific` has its digits, in Rust's notation.
fn lay_out(scientific: &str, max_whole_digits: i32) -> String {
    let (mantissa, exponent) = scientific.split_once('e').expect("scientific notation has an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    if (-4..max_whole_digits).contains(&exponent) {
        return scientific.parse::<f64>().expect("Rust reads what it writes").to_string();
    }
    let mantissa =
        if mantissa.contains('.') { mantissa.trim_end_matches('0').trim_end_matches('.') } else { mantissa };
    format!("{mantissa}e{exponent:+03}")
}

/// The text that string operators take in place of a string, if the value has one.
pub fn coerce_to_string(value: &Value) -> Result<Option<Cow<'_, str>>> {
    Ok(Some(match value {
        Value::String(text) | Value::Symbol(text) | Value::JavaScript(text) => text.as_str().into(),
        _ if value.is_nullish() => "".into(),
        Value::Double(double) if double.is_finite() => lay_out(&format!("{double:.5e}"), 6).into(),
        Value::Double(double) => double.to_string().to_lowercase().into(),
        Value::Int32(_) | Value::Int64(_) | Value::Decimal(_) | Value::Date(_) => to_string(value)?.into(),
        Value::Timestamp(stamp) => {
            let time =
                jiff::Timestamp::from_second((stamp >> 32) as i64).expect("32 bits of seconds are in range");
            format!("{}:{}", time.strftime("%b %e %H:%M:%S"), *stamp as u32).into()
        }
        _ => return Ok(None),
    }))
}

/// What `$toString` gives.
pub fn to_string(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) | Value::Symbol(text) | Value::JavaScript(text) => text.to_string(),
        Value::Int64(int) => int.to_string(),
        Value::Double(double) if double.is_finite() => lay_out(&format!("{double:e}"), 16),
        Value::Double(double) => Decimal::from_f64(*double).to_string(),
        Value::Decimal(decimal) => decimal.to_string(),
        Value::Date(ms) => format_iso(*ms)?.to_string(),
        Value::ObjectId(id) => id.to_string(),
        Value::Binary(subtype, bytes) => Format::Auto.encode(*subtype, bytes).unwrap_or_default(),
        Value::MinKey => "MinKey".into(),
        Value::MaxKey => "MaxKey".into(),
        Value::Array(_) | Value::Document(_) => {
            let mut json = String::new();
            write_json(&mut json, value)?;
            json
        }
        _ => value.to_string(),
    })
}

/// A type that JSON lacks is written as its string.
fn write_json(out: &mut String, value: &Value) -> Result<()> {
    let comma = |index: usize| if index > 0 { "," } else { "" };
    match value {
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(comma(index));
                write_json(out, item)?;
            }
            out.push(']');
        }
        Value::Document(fields) => {
            out.push('{');
            for (index, (name, field)) in fields.iter().enumerate() {
                out.push_str(comma(index));
                write_quoted(out, name);
                out.push(':');
                write_json(out, field)?;
            }
            out.push('}');
        }
        _ if value.is_nullish() => out.push_str("null"),
        Value::Double(double) if !double.is_finite() => write_quoted(out, &to_string(value)?),
        Value::Decimal(decimal) if decimal.parts().is_none() => write_quoted(out, &to_string(value)?),
        _ if value.is_number() || value.ty() == Type::Bool => out.push_str(&to_string(value)?),
        _ => write_quoted(out, &to_string(value)?),
    }
    ensure_bytes(out.len())
}

fn write_quoted(out: &mut String, text: &str) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\n' | '\r' | '\t' => out.extend(character.escape_default()),
            '\x08' => out.push_str("\\b"),
            '\x0C' => out.push_str("\\f"),
            _ if character.is_ascii_control() => out.push_str(&format!("\\u{:04x}", character as u32)),
            _ => out.push(character),
        }
    }
    out.push('"');
}
