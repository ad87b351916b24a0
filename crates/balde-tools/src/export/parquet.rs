//! Writing Parquet.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use balde_value::{Document, Type, Value};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::data_type::{
    BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, Int32Type, Int64Type,
};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types;
use serde::{Deserialize, Serialize};

use super::columns::{Column, Kind};
use crate::json;

/// Of the entry in a file's metadata that holds its [`Description`].
pub const DESCRIPTION_KEY: &str = "balde.1";
/// The values of a group of rows are held until it is written.
const GROUP_BYTES: usize = 48 << 20;

/// What an import needs beside the columns' types.
#[derive(Default, Deserialize, Serialize)]
pub struct Description {
    /// The columns that are fields of objects.
    pub paths: BTreeMap<String, Vec<String>>,
    pub object_ids: BTreeSet<String>,
}

fn to_type(column: &Column) -> Result<Arc<types::Type>> {
    let (physical, logical) = match column.kind {
        Kind::Plain(Type::Int32) => (Physical::INT32, None),
        Kind::Plain(Type::Int64) => (Physical::INT64, None),
        Kind::Plain(Type::Double) => (Physical::DOUBLE, None),
        Kind::Plain(Type::Bool) => (Physical::BOOLEAN, None),
        Kind::Plain(Type::Date) => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS))),
        Kind::Plain(Type::Binary) => (Physical::BYTE_ARRAY, None),
        Kind::Plain(_) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Decimal(_, scale) => {
            (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale as i32, 34)))
        }
        _ => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
    };
    let mut builder =
        types::Type::primitive_type_builder(&column.name, physical).with_repetition(Repetition::OPTIONAL);
    if let Kind::Decimal(_, scale) = column.kind {
        builder = builder.with_length(16).with_precision(34).with_scale(scale as i32);
    }
    Ok(builder.with_logical_type(logical).build()?.into())
}

fn write_as<T: DataType>(
    out: &mut SerializedColumnWriter,
    values: &[Value],
    convert: impl Fn(&Value) -> Option<T::T>,
) -> Result<()> {
    let (mut present, mut levels) = (Vec::with_capacity(values.len()), Vec::with_capacity(values.len()));
    for converted in values.iter().map(convert) {
        levels.push(converted.is_some().into());
        present.extend(converted);
    }
    out.typed::<T>().write_batch(&present, Some(&levels), None)?;
    Ok(())
}

fn write_column(out: &mut SerializedColumnWriter, kind: Kind, values: &[Value]) -> Result<()> {
    match kind {
        Kind::Plain(Type::Int32) => {
            write_as::<Int32Type>(out, values, |value| Some(value.as_exact_i64()? as i32))
        }
        Kind::Plain(Type::Int64 | Type::Date) => write_as::<Int64Type>(out, values, Value::as_integer_like),
        Kind::Plain(Type::Double) => write_as::<DoubleType>(out, values, Value::as_f64),
        Kind::Plain(Type::Bool) => {
            write_as::<BoolType>(out, values, |value| (!value.is_nullish()).then(|| value.is_truthy()))
        }
        Kind::Plain(_) => write_as::<ByteArrayType>(out, values, |value| match value {
            Value::Binary(_, bytes) => Some(bytes.to_vec().into()),
            Value::ObjectId(id) => Some(id.to_string().into_bytes().into()),
            _ => value.as_str().map(ByteArray::from),
        }),
        Kind::Decimal(_, scale) => write_as::<FixedLenByteArrayType>(out, values, |value| {
            let number = value.as_decimal()?;
            let (digits, exponent) = number.parts()?;
            let unscaled = digits as i128 * 10_i128.pow(scale.saturating_add_signed(exponent));
            Some(if number.is_negative() { -unscaled } else { unscaled }.to_be_bytes().to_vec().into())
        }),
        _ => write_as::<ByteArrayType>(out, values, |value| {
            (!value.is_missing()).then(|| json::to_text(value).into_bytes().into())
        }),
    }
}

pub fn write(
    out: impl Write + Send,
    columns: &[Column],
    mut next: impl FnMut() -> Result<Option<Document>>,
) -> Result<()> {
    let mut description = Description::default();
    for Column { name, path, kind } in columns {
        description.paths.extend(
            (path[..] != [name.as_str()])
                .then(|| (name.clone(), path.iter().map(ToString::to_string).collect())),
        );
        description.object_ids.extend((*kind == Kind::Plain(Type::ObjectId)).then(|| name.clone()));
    }
    let schema = types::Type::group_type_builder("schema")
        .with_fields(columns.iter().map(to_type).collect::<Result<_>>()?);
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_key_value_metadata(Some(vec![KeyValue::new(
            DESCRIPTION_KEY.into(),
            serde_json::to_string(&description)?,
        )]));
    let mut file = SerializedFileWriter::new(out, schema.build()?.into(), properties.build().into())?;
    loop {
        let (mut held, mut held_bytes) = (vec![Vec::new(); columns.len()], 0);
        while held_bytes < GROUP_BYTES
            && let Some(document) = next()?
        {
            for (column, values) in columns.iter().zip(&mut held) {
                held_bytes += values.push_mut(column.value(&document).clone()).size_bytes();
            }
        }
        if held_bytes == 0 {
            return Ok(file.close().map(drop)?);
        }
        let mut group = file.next_row_group()?;
        for (column, values) in columns.iter().zip(held) {
            let Some(mut out) = group.next_column()? else { break };
            write_column(&mut out, column.kind, &values)?;
            out.close()?;
        }
        group.close()?;
    }
}
