//! `system.buckets.<name>`: a time series as MongoDB would have stored it.
//!
//! No bucket is stored. They are cut from the measurements, in the order of series and time,
//! whenever somebody asks, and so they follow the collection's present span.

mod unpack;

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use balde_query::{Collator, Context, Parser, Result, Scan, ScanRequest, Source, scan_stream};
use balde_store::{FieldBytes, TimeRange};
use balde_value::{Document, ObjectId, Str, Value, Vector, doc};
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

pub use self::unpack::unpack;
use crate::scan::SeriesSource;
use crate::{Stored, TimeSeries};

const MAX_ROWS: usize = 1000;
/// Counted in memory. It keeps a bucket of several rows well under the size of a document.
const MAX_BYTES: usize = 4 << 20;
const BYTES_PER_BATCH: usize = 1 << 20;

#[derive(Clone)]
pub struct Buckets {
    pub measurements: SeriesSource,
    pub options: TimeSeries,
    pub collator: Collator,
}

/// Series that sort as equal, such as `1` and `1.0`, come mixed. So many can have a bucket open.
const MAX_OPEN: usize = 16;

#[derive(Default)]
struct Bucket {
    /// A hash of the meta value as BSON.
    series: i64,
    start_ms: i64,
    count: usize,
    /// Empty unless whole rows were asked for.
    rows: Vec<Document>,
    /// A value at every path that the rows have.
    sample: Value,
    bytes: usize,
}

/// Whether the two have one class of type wherever both have a value, as a column must.
fn are_alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Missing, _) | (_, Value::Missing) => true,
        (Value::Document(a), Value::Document(b)) => {
            b.iter().all(|(name, value)| are_alike(a.get(name), value))
        }
        (Value::Array(a), Value::Array(b)) => a.iter().zip(b.iter()).all(|(a, b)| are_alike(a, b)),
        _ => a.ty().rank() == b.ty().rank(),
    }
}

/// Whether `b` has a value where `a` has none.
fn adds_paths(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Document(a), Value::Document(b)) => {
            b.iter().any(|(name, value)| adds_paths(a.get(name), value))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() < b.len() || a.iter().zip(b.iter()).any(|(a, b)| adds_paths(a, b))
        }
        _ => a.is_missing(),
    }
}

impl Bucket {
    /// `row` is missing if it is only counted.
    fn takes(&self, ms: i64, row: &Value, span_ms: i64) -> bool {
        self.count < MAX_ROWS
            && (0..span_ms).contains(&ms.saturating_sub(self.start_ms))
            && (row.is_missing()
                || self.bytes + row.size_bytes() <= MAX_BYTES && are_alike(&self.sample, row))
    }

    fn push(&mut self, row: &Value) {
        self.count += 1;
        let Value::Document(fields) = row else { return };
        if adds_paths(&self.sample, row) {
            self.sample = bound(&self.sample, row, Ordering::Less, &Collator::default());
        }
        self.bytes += row.size_bytes();
        self.rows.push(fields.clone());
    }
}

/// The lesser or the greater of two values. Objects and arrays are taken apart, so that the
/// result is a bound at every path in them.
fn bound(a: &Value, b: &Value, wanted: Ordering, collator: &Collator) -> Value {
    match (a, b) {
        (Value::Missing, only) | (only, Value::Missing) => only.clone(),
        (Value::Document(a), Value::Document(b)) => {
            let mut both = a.clone();
            b.iter().for_each(|(name, value)| both.set(name, bound(a.get(name), value, wanted, collator)));
            both.into()
        }
        (Value::Array(a), Value::Array(b)) => {
            let at = |index| [a, b].map(|items| items.get(index).unwrap_or(&Value::Missing));
            (0..a.len().max(b.len())).map(at).map(|[a, b]| bound(a, b, wanted, collator)).collect()
        }
        _ => if collator.compare(b, a) == wanted { b } else { a }.clone(),
    }
}

impl Buckets {
    /// Each call gives the next bucket. Without `whole_rows` their rows are only counted.
    fn cut(
        &self,
        whole_rows: bool,
        context: &Arc<Context>,
    ) -> Result<impl FnMut() -> Result<Option<Bucket>> + Send + use<>> {
        let (names, span_ms, rounding_ms) = (
            self.options.fields.clone(),
            self.options.bucket_span_seconds * 1000,
            self.options.rounding_seconds() * 1000,
        );
        let field = |name: &Str| format!("${name}");
        // In an object, an array sorts as one value.
        let series = doc! {"meta": names.meta.as_ref().map(field)};
        let keyed =
            doc! {"series": series, "time": field(&names.time), "row": whole_rows.then_some("$$ROOT")};
        let stages =
            [doc! {"$replaceWith": keyed}.into(), doc! {"$sort": doc! {"series": 1, "time": 1}}.into()];
        let mut sorted = Parser::new(context.clone()).pipeline(&stages)?.open(&self.measurements, context)?;
        let (mut open, mut full) = (VecDeque::<Bucket>::new(), VecDeque::new());
        Ok(move || {
            while full.is_empty() {
                let Some(batch) = sorted.next()? else { return Ok(open.pop_front()) };
                let hash = |meta: &Value| Value::Int64(xxh3_64(&doc! {"": meta.clone()}.to_bytes()) as i64);
                let series =
                    batch.field("series").field("meta").map_flat(&|flat| flat.map_values(&hash)).to_values();
                let (times, rows) = (batch.field("time").to_values(), batch.field("row").to_values());
                for ((series, time), row) in series.iter().zip(times.iter()).zip(rows.iter()) {
                    let [series, ms] =
                        [series, time].map(|value| value.as_integer_like().unwrap_or_default());
                    let own = open.iter().rposition(|bucket| bucket.series == series);
                    if let Some(own) = own.filter(|&own| open[own].takes(ms, row, span_ms)) {
                        open[own].push(row);
                        continue;
                    }
                    full.extend(
                        own.or((open.len() == MAX_OPEN).then_some(0)).and_then(|ended| open.remove(ended)),
                    );
                    let start_ms = ms.saturating_sub(ms.rem_euclid(rounding_ms));
                    open.push_back_mut(Bucket { series, start_ms, ..Bucket::default() }).push(row);
                }
            }
            Ok(full.pop_front())
        })
    }

    /// What `collStats` shows. Buckets are counted as if none were cut short by its size or a change of type.
    pub fn statistics(&self, context: &Arc<Context>) -> Result<Document> {
        let (mut next, mut series) = (self.cut(false, context)?, HashSet::new());
        let (mut buckets, mut rows) = (0, 0);
        while let Some(bucket) = next()? {
            series.insert(bucket.series);
            (buckets, rows) = (buckets + 1, rows + bucket.count);
        }
        let (names, mut fields) = (&self.options.fields, BTreeMap::<Str, u64>::new());
        for segment in self.measurements.snapshot.stored_segments(TimeRange::ALL) {
            context.check()?;
            let FieldBytes { time, meta, others } = segment.field_bytes().stored()?;
            let own =
                [(names.time.clone(), time)].into_iter().chain(names.meta.clone().map(|name| (name, meta)));
            own.chain(others).for_each(|(name, bytes)| *fields.entry(name).or_default() += bytes);
        }
        let number = |count: usize| Value::narrowest(count as i64);
        Ok(doc! {
            "bucketCount": number(buckets),
            "numMeasurements": number(rows),
            "numSeries": number(series.len()),
            "fieldBytes": fields.into_iter().map(|(name, bytes)| (name, number(bytes as usize))).collect::<Document>(),
        })
    }

    /// In MongoDB's version 1, where a column is a document keyed by the numbers of its rows.
    fn to_document(&self, bucket: &Bucket, number: u64) -> Document {
        let (names, mut places) = (&self.options.fields, HashMap::new());
        let mut columns: Vec<(&Str, Document)> = Vec::new();
        for (index, row) in bucket.rows.iter().enumerate() {
            for (name, value) in row.iter().filter(|(name, _)| Some(*name) != names.meta.as_ref()) {
                let place = *places.entry(name).or_insert(columns.len());
                columns.extend((place == columns.len()).then(|| (name, Document::new())));
                columns[place].1.push(index.to_string(), value.clone());
            }
        }
        let bounds = |wanted| -> Document {
            let of = |column: &Document| {
                column
                    .iter()
                    .fold(Value::Missing, |so_far, (_, value)| bound(&so_far, value, wanted, &self.collator))
            };
            // With its bounds, a measurement that is larger than MongoDB takes would not fit in a document.
            let is_bounded =
                |(name, _): &&(&Str, Document)| bucket.bytes <= MAX_BYTES || **name == names.time;
            columns.iter().filter(is_bounded).map(|(name, column)| ((*name).clone(), of(column))).collect()
        };
        let (mut min, mut id) = (bounds(Ordering::Less), [0; 12]);
        min.set(&names.time, Value::Date(bucket.start_ms));
        id[..4].copy_from_slice(&(bucket.start_ms.div_euclid(1000) as u32).to_be_bytes());
        id[4..].copy_from_slice(&number.to_be_bytes());
        doc! {
            "_id": ObjectId(id),
            "control": doc! {"version": 1, "min": min, "max": bounds(Ordering::Greater), "count": bucket.rows.len() as i32},
            "meta": names.meta.as_ref().map(|meta| bucket.rows[0].get(meta).clone()),
            "data": columns.iter().map(|(name, column)| ((*name).clone(), column.clone().into())).collect::<Document>(),
        }
    }
}

impl Source for Buckets {
    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let (mut next, buckets, mut number) = (self.cut(true, context)?, self.clone(), 0);
        let batches = move || {
            let (mut documents, mut bytes) = (Vec::new(), 0);
            while bytes < BYTES_PER_BATCH
                && let Some(bucket) = next()?
            {
                documents.push(buckets.to_document(&bucket, number).into());
                (bytes, number) = (bytes + bucket.bytes, number + 1);
            }
            Ok((!documents.is_empty()).then(|| Vector::Values(documents.into())))
        };
        Ok(scan_stream(Box::new(batches), request.filter, context))
    }

    fn describe(&self, _: ScanRequest, _: &Arc<Context>) -> Result<Document> {
        Ok(doc! {"stage": "BUCKETS_FROM_SERIES"})
    }
}
