//! Parquet. A file that balde exported also says which of its columns are parts of objects, and
//! which hold a type that Parquet lacks.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use balde_value::{Decimal, Document, ObjectId, Str, Value};
use indicatif::ProgressBar;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use super::{Visit, visit_parsed};
use crate::export::{DESCRIPTION_KEY, Description};
use crate::time::DAY_MS;

fn clock(ms: i64) -> Value {
    format!("{:02}:{:02}:{:02}.{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000).into()
}

/// `column` is the field's type, where it is known.
fn to_value(field: Field, column: Option<&Type>) -> Result<Value> {
    let (logical, converted) =
        column.map(Type::get_basic_info).map(|info| (info.logical_type_ref(), info.converted_type())).unzip();
    Ok(match (field, logical.flatten()) {
        (Field::Null, _) => Value::Null,
        (Field::Bool(flag), _) => flag.into(),
        (Field::Byte(number), _) => i32::from(number).into(),
        (Field::Short(number), _) => i32::from(number).into(),
        (Field::UByte(number), _) => i32::from(number).into(),
        (Field::UShort(number), _) => i32::from(number).into(),
        (Field::Int(number), _) => number.into(),
        (Field::UInt(number), _) => i64::from(number).into(),
        (Field::Long(number), Some(LogicalType::Timestamp(time))) => {
            Value::Date(number.div_euclid(match time.unit {
                TimeUnit::MILLIS => 1,
                TimeUnit::MICROS => 1000,
                TimeUnit::NANOS => 1_000_000,
            }))
        }
        (Field::Long(number), Some(LogicalType::Time(_))) => clock(number / 1_000_000),
        (Field::Long(number), _) => number.into(),
        (Field::ULong(number), _) => crate::json::to_value(number.into())?,
        (Field::Float16(number), _) => number.to_f64().into(),
        // By its shortest digits, so that 0.1 does not become 0.10000000149.
        (Field::Float(number), _) => number.to_string().parse::<f64>()?.into(),
        (Field::Double(number), _) => number.into(),
        (Field::Decimal(number), _) => {
            let bytes = number.data();
            let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
            let unscaled = bytes
                .iter()
                .try_fold(sign, |sum: i128, byte| sum.checked_mul(256)?.checked_add((*byte).into()));
            let unscaled = unscaled
                .filter(|digits| digits.unsigned_abs() < 10_u128.pow(34))
                .context("a decimal has over 34 digits")?;
            Decimal::from_parts(unscaled < 0, unscaled.unsigned_abs(), -number.scale()).into()
        }
        (Field::Str(text), _) if converted == Some(ConvertedType::JSON) => crate::json::parse(&text)?,
        (Field::Str(text), _) => text.into(),
        (Field::Bytes(bytes), logical) => {
            Value::Binary(if logical == Some(&LogicalType::Uuid) { 4 } else { 0 }, bytes.data().into())
        }
        (Field::Date(days), _) => Value::Date(i64::from(days) * DAY_MS),
        (Field::TimeMillis(ms), _) => clock(ms.into()),
        (Field::TimeMicros(us), _) => clock(us / 1000),
        (Field::TimestampMillis(ms), _) => Value::Date(ms),
        (Field::TimestampMicros(us), _) => Value::Date(us.div_euclid(1000)),
        (Field::Group(row), _) => to_document(row, column)?.into(),
        (Field::ListInternal(items), _) => {
            let item = column.and_then(|list| inner(inner(list, 0)?, 0));
            items.elements().iter().map(|each| to_value(each.clone(), item)).collect::<Result<Value>>()?
        }
        (Field::MapInternal(map), _) => {
            let kind = column.and_then(|map| inner(inner(map, 0)?, 1));
            let name = |key: &Field| {
                if let Field::Str(text) = key { text.into() } else { Str::from(key.to_string()) }
            };
            let entries =
                map.entries().iter().map(|(key, value)| Ok((name(key), to_value(value.clone(), kind)?)));
            Value::Document(entries.collect::<Result<_>>()?)
        }
    })
}

fn inner(group: &Type, place: usize) -> Option<&Type> {
    group.is_group().then(|| group.get_fields().get(place).map(|field| &**field))?
}

/// A null is a gap, as Parquet has no other way to leave a value out.
fn to_document(row: parquet::record::Row, group: Option<&Type>) -> Result<Document> {
    let fields = row.into_columns().into_iter().enumerate().filter(|(_, (_, field))| *field != Field::Null);
    fields
        .map(|(place, (name, field))| {
            Ok((name.into(), to_value(field, group.and_then(|group| inner(group, place)))?))
        })
        .collect()
}

fn put(document: &mut Document, path: &[String], value: Value) {
    match path {
        [] => {}
        [name] => document.push(name.as_str(), value),
        [name, rest @ ..] => {
            let mut inner = document.part(name);
            put(&mut inner, rest, value);
            document.set(name, inner);
        }
    }
}

fn restore(flat: Document, description: &Description) -> Document {
    let mut document = Document::new();
    for (name, value) in flat {
        let id = || hex::decode(value.as_str()?).ok()?.try_into().ok().map(ObjectId);
        let value = description
            .object_ids
            .contains(name.as_str())
            .then(id)
            .flatten()
            .map_or(value.clone(), Value::from);
        match description.paths.get(name.as_str()) {
            Some(path) if path.len() <= balde_value::bson::MAX_STORED_DEPTH => {
                put(&mut document, path, value)
            }
            _ => document.push(name, value),
        }
    }
    document
}

pub fn read(path: &Path, progress: &ProgressBar, visit: &mut Visit) -> Result<()> {
    let mut read = || {
        let (reader, size_bytes) = (SerializedFileReader::new(File::open(path)?)?, path.metadata()?.len());
        let metadata = reader.metadata().file_metadata();
        let own =
            metadata.key_value_metadata().into_iter().flatten().find(|entry| entry.key == DESCRIPTION_KEY);
        let description: Option<Description> =
            own.and_then(|entry| entry.value.as_deref()).map(serde_json::from_str).transpose()?;
        let step = (metadata.num_rows() as u64 / 100).max(1);
        for (number, row) in (1..).zip(reader.get_row_iter(None)?) {
            let flat = to_document(row?, Some(metadata.schema()));
            let document = flat.map(|flat| description.iter().fold(flat, restore));
            let bytes = document.as_ref().map(Document::to_bytes).unwrap_or_default();
            if visit_parsed(number, &bytes, document, visit)?.is_break() {
                break;
            }
            if number % step == 0 {
                progress.inc(size_bytes / 100);
            }
        }
        Ok(())
    };
    // The library panics at some damage, and at the types that it does not know.
    catch_unwind(AssertUnwindSafe(&mut read))
        .unwrap_or_else(|_| Err(anyhow!("it is damaged, or has a type of column that cannot be read")))
}
