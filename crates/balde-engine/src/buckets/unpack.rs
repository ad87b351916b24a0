//! The measurements in one of MongoDB's buckets, as `mongorestore` sends them.

use balde_query::{Code, Result, SeriesFields, ensure, error, fail};
use balde_value::bson::{column, write_element, write_framed};
use balde_value::vector::ByteList;
use balde_value::{Document, Value};

use crate::write::check_document;

/// MongoDB's own buckets stay far below these.
const MAX_VALUES: usize = 4 << 20;
const MAX_ROWS: usize = 100_000;
const MAX_BYTES: usize = 64 << 20;

const BAD: Code = Code::BAD_VALUE;

/// A column's values, each after the number of its row, in the order of those.
fn read_column(name: &str, column: &Value, budget: &mut usize) -> Result<Vec<(usize, Value)>> {
    match column {
        Value::Binary(column::SUBTYPE, bytes) => {
            let values = column::read(bytes, budget)
                .map_err(|cause| error!(BAD, "the column '{name}' of a bucket is invalid: {cause}"))?;
            Ok(values.into_iter().enumerate().filter(|(_, value)| !value.is_missing()).collect())
        }
        Value::Document(rows) => {
            let numbered = rows.iter().map(|(row, value)| Some((row.parse().ok()?, value.clone())));
            let mut values: Vec<(usize, Value)> = numbered.collect::<Option<_>>().ok_or_else(|| {
                error!(BAD, "the column '{name}' of a bucket has a key that is no number of a row")
            })?;
            values.sort_by_key(|(row, _)| *row);
            Ok(values)
        }
        other => fail!(BAD, "the column '{name}' of a bucket cannot be of type {}", other.ty()),
    }
}

/// Each is fit to be stored, and has its fields in the order in which MongoDB gives them.
pub fn unpack(bucket: &[u8], names: &SeriesFields) -> Result<ByteList> {
    let bucket = Document::from_bytes(bucket).map_err(|cause| error!(BAD, "a bucket is invalid: {cause}"))?;
    let (control, meta, data) = (bucket.get("control"), bucket.get("meta"), bucket.part("data"));
    let version = control.field("version");
    ensure!(
        matches!(version.as_exact_i64(), Some(1..=3)),
        BAD,
        "balde reads buckets of versions 1 to 3, not {version}"
    );
    ensure!(
        names.meta.is_some() || meta.is_missing(),
        BAD,
        "a bucket has 'meta', but the collection has no metaField"
    );
    ensure!(
        names.meta.iter().all(|meta| !data.contains(meta)),
        BAD,
        "a bucket has a column for the metaField"
    );

    let times = read_column(&names.time, data.get(&names.time), &mut { MAX_ROWS })?;
    let budget = &mut { MAX_VALUES };
    let is_whole =
        |(place, (row, time)): (usize, &(usize, Value))| place == *row && matches!(time, Value::Date(_));
    ensure!(
        !times.is_empty() && times.iter().enumerate().all(is_whole),
        BAD,
        "each row of a bucket needs a date in '{}'",
        names.time
    );
    let count = control.field("count");
    ensure!(
        count.is_missing() || *count == (times.len() as i64).into(),
        BAD,
        "a bucket has {} rows, not {count}",
        times.len()
    );

    // By row, so that many sparse columns cost no more than their values.
    let mut rows = vec![Vec::new(); times.len()];
    for (name, column) in data.iter().filter(|(name, _)| **name != names.time) {
        for (row, value) in read_column(name, column, budget)? {
            let row = rows
                .get_mut(row)
                .ok_or_else(|| error!(BAD, "the column '{name}' of a bucket has too many rows"))?;
            row.push((name, value));
        }
    }
    let (mut measurements, mut bytes) = (ByteList::default(), Vec::new());
    for ((_, time), fields) in times.iter().zip(rows) {
        bytes.clear();
        write_framed(&mut bytes, |out| {
            write_element(out, &names.time, time);
            names.meta.iter().for_each(|name| write_element(out, name, meta));
            fields.iter().for_each(|(name, value)| write_element(out, name, value));
        });
        check_document(&bytes).map_err(|cause| error!(BAD, "{}", cause.message))?.map_or(Ok(()), Err)?;
        measurements.push(&bytes);
        ensure!(
            measurements.size_bytes() <= MAX_BYTES,
            BAD,
            "a bucket holds over {} MB of measurements",
            MAX_BYTES >> 20
        );
    }
    Ok(measurements)
}
