//! What collections, buckets and measurements cost on the server that is examined.

use std::collections::BTreeMap;

use balde_value::bson::write_payload;
use balde_value::codec::Writer;
use balde_value::{Document, Value};

use crate::design::Groups;

pub struct Costs {
    pub has_buckets: bool,
    pub collection_memory_bytes: u64,
    /// What an empty time series takes.
    pub least_bytes: f64,
    /// What a bucket takes beyond its measurements, for each field.
    pub bucket_field_bytes: f64,
    /// Its columns' size, against that of [`row_bytes`].
    pub compression: f64,
    /// From here on, the number of collections is itself a burden.
    pub many_collections: usize,
}

/// Measured on version 8.3.
pub const MONGODB: Costs = Costs {
    has_buckets: true,
    collection_memory_bytes: 200 << 10,
    least_bytes: 40_000.0,
    bucket_field_bytes: 20.0,
    compression: 1.3,
    many_collections: 1000,
};

pub const BALDE: Costs = Costs {
    has_buckets: false,
    collection_memory_bytes: 1700,
    least_bytes: 500.0,
    bucket_field_bytes: 0.0,
    compression: 0.9,
    many_collections: 1_000_000,
};

/// A column in which each number is the difference from the one before.
#[derive(Default)]
struct Column {
    bytes: Vec<u8>,
    last: i64,
}

fn add<'a>(columns: &mut BTreeMap<Vec<&'a str>, Column>, path: &mut Vec<&'a str>, fields: &'a Document) {
    for (name, value) in fields.iter() {
        path.push(name);
        let hundredths = |number: f64| {
            Some((number * 100.0).round())
                .filter(|scaled| scaled / 100.0 == number)
                .map(|scaled| scaled as i64)
        };
        let number = match value {
            Value::Double(number) => hundredths(*number),
            Value::ObjectId(id) => Some(id.parts().1 as i64),
            _ => value.as_integer_like(),
        };
        match (value, number) {
            (Value::Document(inner), _) => add(columns, path, inner),
            (_, Some(number)) => {
                let column = columns.entry(path.clone()).or_default();
                column.bytes.put_signed(number.wrapping_sub(std::mem::replace(&mut column.last, number)));
            }
            _ => write_payload(&mut columns.entry(path.clone()).or_default().bytes, value),
        }
        path.pop();
    }
}

/// About what each of `rows` takes once they are sorted by series and time, and compressed by column.
pub fn row_bytes(rows: &[Document], times: &[i64], series: &Groups) -> f64 {
    let (mut order, mut columns) = (Vec::from_iter(0..rows.len()), BTreeMap::new());
    order.sort_by_key(|&row| (series.of_row[row], times[row]));
    order.into_iter().for_each(|row| add(&mut columns, &mut Vec::new(), &rows[row]));
    let compressed = |column: &Column| {
        zstd::bulk::compress(&column.bytes, 3).map_or(column.bytes.len(), |bytes| bytes.len())
    };
    columns.values().map(compressed).sum::<usize>() as f64 / rows.len().max(1) as f64
}

/// How many buckets MongoDB makes of `total_rows`, of which `times` are a sample, if they come in order.
pub fn buckets(total_rows: f64, times: &[i64], series: &Groups, span_ms: i64, document_bytes: f64) -> f64 {
    const MOST_ROWS: f64 = 1000.0;
    const MOST_BYTES: f64 = 128_000.0;
    let intervals = series.intervals(times);
    let steps = (times.len() - series.count).max(1) as f64;
    let mean_interval =
        (intervals.iter().map(|&interval| interval.min(span_ms) as f64).sum::<f64>() / steps).max(1.0);
    let rows = (span_ms as f64 / mean_interval).min(MOST_ROWS).min((MOST_BYTES / document_bytes).max(10.0));
    // If the sample's series are short, there are as many more as there are more rows.
    let is_churning = series.count > times.len() / 20;
    let all_series = series.count as f64 * if is_churning { total_rows / times.len() as f64 } else { 1.0 };
    (total_rows / rows).max(all_series)
}

impl Costs {
    /// The size of a time series of `total_rows` like these.
    pub fn series_bytes(
        &self,
        total_rows: f64,
        rows: &[Document],
        times: &[i64],
        series: &Groups,
        span_ms: i64,
    ) -> f64 {
        let fields = rows.first().map_or(0, Document::len) as f64;
        let buckets = buckets(total_rows, times, series, span_ms, 0.0);
        self.least_bytes
            + total_rows * row_bytes(rows, times, series) * self.compression
            + buckets * fields * self.bucket_field_bytes
    }
}
