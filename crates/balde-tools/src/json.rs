//! Extended JSON that is as plain as it can be while it keeps every BSON type.

use anyhow::{Context, Result, ensure};
use balde_value::{Decimal, Document, Value, doc};
use bson::Bson;
use serde::ser::{Error, Serialize, SerializeMap, Serializer};
use serde_json::Value as Json;

use crate::time;

pub fn to_value(json: Json) -> Result<Value> {
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => flag.into(),
        Json::String(text) => text.into(),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(integer), _) => Value::narrowest(integer),
            (_, Some(large)) => Decimal::from_parts(false, large.into(), 0).into(),
            _ => number.as_f64().into(),
        },
        Json::Array(items) => items.into_iter().map(to_value).collect::<Result<Value>>()?,
        Json::Object(fields) if fields.keys().next().is_some_and(|first| first.starts_with('$')) => {
            let typed = Bson::try_from(Json::Object(fields)).context("it is not valid Extended JSON")?;
            Document::from_bytes(&bson::doc! {"": typed}.to_vec()?)?.remove("")
        }
        Json::Object(fields) => {
            ensure!(fields.keys().all(|name| !name.contains('\0')), "a name holds a NUL");
            let fields = fields.into_iter().map(|(name, field)| Ok((name.into(), to_value(field)?)));
            Value::Document(fields.collect::<Result<_>>()?)
        }
    })
}

pub fn parse(text: &str) -> Result<Value> {
    to_value(serde_json::from_str(text)?)
}

pub fn to_text(value: &Value) -> String {
    serde_json::to_string(&Extended(value)).expect("any value can be written")
}

pub struct Extended<'a>(pub &'a Value);

impl Serialize for Extended<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        fn wrapped<S: Serializer>(out: S, name: &str, text: &str) -> Result<S::Ok, S::Error> {
            let mut map = out.serialize_map(Some(1))?;
            map.serialize_entry(name, text).and_then(|()| map.end())
        }
        const YEAR_10000_MS: i64 = 253_402_300_800_000;
        match self.0 {
            Value::Missing | Value::Null => out.serialize_unit(),
            Value::Bool(flag) => out.serialize_bool(*flag),
            Value::Int32(number) => out.serialize_i32(*number),
            // A small one would be read back as an int32.
            Value::Int64(number) if i32::try_from(*number).is_ok() => {
                wrapped(out, "$numberLong", itoa::Buffer::new().format(*number))
            }
            Value::Int64(number) => out.serialize_i64(*number),
            Value::Double(number) if number.is_finite() => out.serialize_f64(*number),
            Value::String(text) => out.serialize_str(text),
            Value::ObjectId(id) => wrapped(out, "$oid", &id.to_string()),
            Value::Date(ms @ 0..YEAR_10000_MS) => wrapped(out, "$date", &time::to_text(*ms)),
            Value::Array(items) => out.collect_seq(items.iter().map(Extended)),
            Value::Document(fields) => {
                out.collect_map(fields.iter().map(|(name, field)| (name.as_str(), Extended(field))))
            }
            rare => {
                let holder = bson::Document::from_reader(&doc! {"": rare.clone()}.to_bytes()[..])
                    .map_err(S::Error::custom)?;
                Bson::from(holder).into_canonical_extjson()[""].serialize(out)
            }
        }
    }
}
