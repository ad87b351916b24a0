//! The `timeseries` options of a collection.
//!
//! The span of a bucket is recorded and reported. It has no bearing on how rows are stored.

use balde_query::{Code, Options, Result, SeriesFields, ensure, error, fail};
use balde_value::{Document, Str, doc};

/// Each granularity's longest bucket, and what its start is rounded down to, in seconds.
const GRANULARITIES: [(&str, i64, i64); 3] =
    [("seconds", 3600, 60), ("minutes", 86_400, 3600), ("hours", 2_592_000, 86_400)];
const MAX_SPAN_SECONDS: i64 = 31_536_000;

#[derive(Clone, Debug, PartialEq)]
pub struct TimeSeries {
    pub fields: SeriesFields,
    /// Absent if the span was given in seconds.
    pub granularity: Option<Str>,
    pub bucket_span_seconds: i64,
    pub on_duplicate: Option<OnDuplicate>,
}

/// Which is kept of two measurements with one series and time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnDuplicate {
    KeepFirst,
    KeepLast,
}

impl TimeSeries {
    pub fn parse(specification: &Document) -> Result<TimeSeries> {
        let invalid = Code::INVALID_OPTIONS;
        let mut options = Options::new("timeseries", specification);
        let fields = SeriesFields {
            time: options.required("timeField", Options::string)?,
            meta: options.string("metaField")?,
        };
        let granularity = options.string("granularity")?;
        let (span, rounding) =
            (options.integer("bucketMaxSpanSeconds")?, options.integer("bucketRoundingSeconds")?);
        let on_duplicate = match options.string("onDuplicate")?.as_deref() {
            None | Some("off") => None,
            Some("keepFirst") => Some(OnDuplicate::KeepFirst),
            Some("keepLast") => Some(OnDuplicate::KeepLast),
            Some(other) => {
                fail!(
                    Code::BAD_VALUE,
                    "onDuplicate must be \"keepFirst\", \"keepLast\" or \"off\", not {other:?}"
                )
            }
        };
        options.finish()?;

        for name in [Some(&fields.time), fields.meta.as_ref()].into_iter().flatten() {
            let is_plain = !name.is_empty() && !name.contains(['.', '\0']);
            ensure!(
                is_plain,
                invalid,
                "the time and meta fields must be top-level fields, and {name:?} is not"
            );
            ensure!(
                !name.starts_with('$'),
                Code::BAD_VALUE,
                "the time and meta fields cannot start with '$', as {name:?} does"
            );
        }
        ensure!(fields.meta.as_deref() != Some("_id"), invalid, "the metaField cannot be _id");
        ensure!(
            fields.meta.as_ref() != Some(&fields.time),
            invalid,
            "the metaField cannot also be the timeField"
        );
        let in_range =
            [span, rounding].into_iter().flatten().all(|seconds| (1..=MAX_SPAN_SECONDS).contains(&seconds));
        ensure!(
            in_range,
            Code::BAD_VALUE,
            "a bucket's span and rounding must be from 1 to {MAX_SPAN_SECONDS} seconds"
        );

        if let (None, Some(seconds)) = (&granularity, span.or(rounding)) {
            ensure!(
                span == rounding,
                invalid,
                "bucketMaxSpanSeconds and bucketRoundingSeconds must both be given, and equal"
            );
            return Ok(TimeSeries { fields, granularity, bucket_span_seconds: seconds, on_duplicate });
        }
        let name = granularity.unwrap_or_else(|| "seconds".into());
        let &(_, own_span, own_rounding) =
            GRANULARITIES.iter().find(|known| name == known.0).ok_or_else(|| {
                error!(
                    Code::BAD_VALUE,
                    "granularity must be \"seconds\", \"minutes\" or \"hours\", not {name:?}"
                )
            })?;
        let agrees = span.is_none_or(|span| span == own_span)
            && rounding.is_none_or(|rounding| rounding == own_rounding);
        ensure!(
            agrees,
            invalid,
            "give either a granularity, or bucketMaxSpanSeconds and bucketRoundingSeconds"
        );
        Ok(TimeSeries { fields, granularity: Some(name), bucket_span_seconds: own_span, on_duplicate })
    }

    /// The same options, but for those that `collMod` gives.
    pub fn with(old: Option<&TimeSeries>, given: &Document) -> Result<TimeSeries> {
        const SPAN: [&str; 3] = ["granularity", "bucketMaxSpanSeconds", "bucketRoundingSeconds"];
        let mut options = old.map(TimeSeries::to_document).unwrap_or_default();
        if SPAN.iter().any(|name| given.contains(name)) {
            SPAN.into_iter().for_each(|name| drop(options.remove(name)));
        }
        given.iter().for_each(|(name, value)| options.set(name, value.clone()));
        TimeSeries::parse(&options)
    }

    /// What a bucket's start is a multiple of.
    pub fn rounding_seconds(&self) -> i64 {
        let named = GRANULARITIES.iter().find(|known| self.granularity.as_deref() == Some(known.0));
        named.map_or(self.bucket_span_seconds, |known| known.2)
    }

    pub fn to_document(&self) -> Document {
        let span = self.bucket_span_seconds as i32;
        doc! {
            "timeField": self.fields.time.clone(),
            "metaField": self.fields.meta.clone(),
            "granularity": self.granularity.clone(),
            "bucketRoundingSeconds": self.granularity.is_none().then_some(span),
            "bucketMaxSpanSeconds": span,
            "onDuplicate": self.on_duplicate.map(|kept| if kept == OnDuplicate::KeepFirst { "keepFirst" } else { "keepLast" }),
        }
    }
}
