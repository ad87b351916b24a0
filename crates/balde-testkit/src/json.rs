//! Relaxed Extended JSON that keeps BSON's types: an int64 is always written as `$numberLong`.

use anyhow::{Context, Result};
use bson::{Bson, Document};
use serde_json::{Map, Value};

pub fn parse(text: &str) -> Result<Document> {
    let parse = || anyhow::Ok(serde_json::from_str::<Map<String, Value>>(text)?.try_into()?);
    parse().with_context(|| format!("not a document in Extended JSON: {text}"))
}

pub fn print(document: &Document) -> String {
    let field = |(name, value): (&String, _)| format!("{}: {}", Value::from(&**name), print_value(value));
    format!("{{{}}}", document.iter().map(field).collect::<Vec<_>>().join(", "))
}

pub fn print_value(value: &Bson) -> String {
    match value {
        Bson::Document(document) => print(document),
        Bson::Array(items) => format!("[{}]", items.iter().map(print_value).collect::<Vec<_>>().join(", ")),
        // The sign of a NaN depends on the CPU that made it.
        Bson::Double(number) if number.is_nan() => Bson::Double(f64::NAN).into_relaxed_extjson().to_string(),
        Bson::Int64(_) => value.clone().into_canonical_extjson().to_string(),
        _ => value.clone().into_relaxed_extjson().to_string(),
    }
}
