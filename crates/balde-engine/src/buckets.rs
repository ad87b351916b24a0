//! `system.buckets.<name>`: a time series as MongoDB would have stored it.
//!
//! No bucket is stored. They are cut from the measurements, in the order of series and time,
//! whenever somebody asks, and so they follow the collection's present span.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use balde_query::{Collator, Context, Parser, Result, Scan, ScanRequest, Source, scan_stream};
use balde_store::{FieldBytes, TimeRange};
use balde_value::{Document, ObjectId, Str, Value, Vector, doc};
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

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

struct Bucket {
    /// As BSON, so that values which are equal but of different types stay apart.
    series: Vec<u8>,
    start_ms: i64,
    rows: Vec<Document>,
    bytes: usize,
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
    /// Each call gives the next bucket. Without `whole_rows` they hold only times and meta values.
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
        let keys: Document =
            names.meta.iter().chain([&names.time]).map(|name| (name.clone(), 1.into())).collect();
        let mut stages = vec![doc! {"$sort": keys.clone()}.into()];
        if !whole_rows {
            stages.push(
                doc! {"$project": [("_id".into(), 0.into())].into_iter().chain(keys).collect::<Document>()}
                    .into(),
            );
        }
        let mut sorted = Parser::new(context.clone()).pipeline(&stages)?.open(&self.measurements, context)?;
        let (mut batch, mut open) = (Vec::new().into_iter(), None::<Bucket>);
        Ok(move || {
            loop {
                let Some(row) = batch.next() else {
                    let Some(next) = sorted.next()? else { return Ok(open.take()) };
                    batch = next.to_values().into_vec().into_iter();
                    continue;
                };
                let (bytes, row): (usize, Document) =
                    (Value::size_bytes(&row), row.as_document().cloned().unwrap_or_default());
                let Value::Date(ms) = *row.get(&names.time) else { continue };
                let series = doc! {"": names.meta.as_ref().map(|meta| row.get(meta).clone())}.to_bytes();
                let has_room =
                    |bucket: &&mut Bucket| bucket.rows.len() < MAX_ROWS && bucket.bytes + bytes <= MAX_BYTES;
                match open.as_mut().filter(has_room) {
                    Some(bucket)
                        if bucket.series == series
                            && (0..span_ms).contains(&ms.saturating_sub(bucket.start_ms)) =>
                    {
                        bucket.rows.push(row);
                        bucket.bytes += bytes;
                    }
                    _ => {
                        let start_ms = ms.saturating_sub(ms.rem_euclid(rounding_ms));
                        if let Some(full) = open.replace(Bucket { series, start_ms, rows: vec![row], bytes })
                        {
                            return Ok(Some(full));
                        }
                    }
                }
            }
        })
    }

    /// What `collStats` shows. Buckets are counted as if none were cut short by its size.
    pub fn statistics(&self, context: &Arc<Context>) -> Result<Document> {
        let (mut next, mut series) = (self.cut(false, context)?, HashSet::new());
        let (mut buckets, mut rows) = (0, 0);
        while let Some(bucket) = next()? {
            series.insert(xxh3_64(&bucket.series));
            (buckets, rows) = (buckets + 1, rows + bucket.rows.len());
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
            columns.iter().map(|(name, column)| ((*name).clone(), of(column))).collect()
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
