//! A batch of measurements in columns, in the order they arrived.

use balde_value::bson::{MAX_STORED_DEPTH, RawValue};
use balde_value::codec::{Reader, Result, Writer};
use balde_value::vector::serial::{Decoder, Encoder, Role, read_indices, write_indices};
use balde_value::vector::{ByteList, Ints, Lanes};
use balde_value::{ByteInterner, Document, Malformed, Type, Value, Vector};

use crate::footprint::Footprint;

/// The meta value sits one level down in its measurement.
pub(crate) const MAX_META_DEPTH: usize = MAX_STORED_DEPTH - 1;

pub struct Rows {
    /// The distinct meta values as they were sent, each a type byte and then BSON.
    pub(crate) metas: ByteList,
    /// Each row's index into `metas`.
    pub(crate) series: Lanes,
    pub(crate) times: Ints,
    /// The documents. Where they are columns, the time and meta fields only mark their places.
    pub(crate) body: Vector,
    pub(crate) footprint: Footprint,
}

fn check_metas(metas: &ByteList) -> Result<()> {
    metas.iter().try_for_each(|tagged| RawValue::from_tagged(tagged)?.validate(MAX_META_DEPTH))
}

impl Rows {
    /// `metas` has each document's meta value, unchecked, or is empty if there is no meta field.
    pub fn new(documents: &Vector, time_field: &str, times: Ints, metas: &[RawValue]) -> Result<Rows> {
        let mut distinct = ByteInterner::default();
        let mut series: Vec<u32> =
            metas.iter().map(|meta| distinct.intern_joined(&[meta.ty as u8], meta.bytes)).collect();
        if metas.is_empty() {
            series = vec![distinct.intern(&[Type::Missing as u8]); times.len()];
        }
        let metas = distinct.into_entries();
        check_metas(&metas)?;
        let body = documents.map_flat(&|flat| match flat {
            Vector::Docs(docs) => Vector::Docs(docs.filter_map(|name, values| {
                Some(if name == time_field { Vector::Const(Value::Null, docs.len()) } else { values.clone() })
            })),
            raw => raw.clone(),
        });
        Ok(Rows {
            series: Lanes::from_codes(&series, metas.len()),
            metas,
            times,
            footprint: Footprint::of(&body),
            body,
        })
    }

    /// The distinct meta values, each a type byte and then BSON.
    pub fn metas(&self) -> &ByteList {
        &self.metas
    }

    /// A row's index into [`Rows::metas`], and its time.
    #[inline]
    pub fn meta_and_time(&self, row: usize) -> (usize, i64) {
        (self.series.get(row) as usize, self.times.get(row))
    }

    /// The measurements as they are read back.
    pub fn documents(&self, time_field: &str, meta_field: Option<&str>) -> Result<Vec<Document>> {
        let meta = |tagged| Ok(RawValue::from_tagged(tagged)?.to_value()?.with_sorted_keys());
        let metas = self.metas.iter().map(meta).collect::<Result<Vec<Value>>>()?;
        let whole = |(row, body): (usize, Value)| {
            let Value::Document(mut document) = body else {
                return Err(Malformed::Invalid("a row is no document"));
            };
            let (meta, ms) = self.meta_and_time(row);
            document.set(time_field, Value::Date(ms));
            meta_field
                .into_iter()
                .filter(|_| !metas[meta].is_missing())
                .for_each(|name| document.set(name, metas[meta].clone()));
            Ok(document)
        };
        self.body.to_values().into_vec().into_iter().enumerate().map(whole).collect()
    }

    pub fn times(&self) -> &Ints {
        &self.times
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.metas.size_bytes()
            + self.series.size_bytes()
            + self.times.lanes.size_bytes()
            + self.body.size_bytes()
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.len());
        out.put_count(self.metas.len());
        self.metas.write(out);
        write_indices(out, Role::Codes, self.series.clone());
        out.ints(Role::Dates, &self.times);
        self.body.write(out);
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Rows> {
        let (len, meta_count) = (reader.count()?, reader.count()?);
        let metas = ByteList::read(reader, meta_count)?;
        check_metas(&metas)?;
        let series = read_indices(reader, Role::Codes, len, meta_count)?;
        let times = Ints { ty: Type::Date, ..reader.ints(Role::Dates, len)? };
        let body = Vector::read(reader, len)?;
        Ok(Rows { metas, series, times, footprint: Footprint::of(&body), body })
    }
}
