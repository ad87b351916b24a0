//! What kind of collection something is, and its options: what `create` sets and `collMod` changes.

use balde_query::{Code, Collator, Options, Result, ensure, error};
use balde_value::{Document, Str, Value, doc};

use crate::TimeSeries;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub kind: Kind,
    /// With every default spelled out. Empty for the simple collation.
    pub collation: Document,
    /// Boxed, like `kind`'s contents, because most collections have none.
    pub validation: Option<Box<Validation>>,
    /// A time series' or a rollup's `expireAfterSeconds`.
    pub expiry_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Ordinary,
    Capped(Cap),
    TimeSeries(Box<TimeSeries>),
    View(Box<View>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cap {
    pub bytes: u64,
    pub documents: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub on: Str,
    pub pipeline: Vec<Value>,
    pub is_rollup: bool,
}

/// Each is kept as it was given, or not given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Validation {
    pub validator: Document,
    pub level: Option<Str>,
    pub action: Option<Str>,
}

const INVALID: Code = Code::INVALID_OPTIONS;

fn one_of(options: &mut Options, name: &str, choices: &[&str]) -> Result<Option<Str>> {
    let given = options.string(name)?;
    ensure!(
        given.as_deref().is_none_or(|given| choices.contains(&given)),
        Code::BAD_VALUE,
        "{name} must be one of {choices:?}"
    );
    Ok(given)
}

fn parse_expiry(seconds: &Value, if_no_number: Code) -> Result<Option<i64>> {
    if seconds.is_nullish() {
        return Ok(None);
    }
    let number = seconds
        .as_f64()
        .ok_or_else(|| error!(if_no_number, "expireAfterSeconds must be a number, not {seconds}"))?;
    ensure!(number >= 0.0, INVALID, "expireAfterSeconds cannot be {seconds}");
    Ok(Some(seconds.as_exact_i64().unwrap_or(number as i64)))
}

impl Validation {
    /// Takes whichever options are given, and returns whether any was.
    fn update(&mut self, options: &mut Options) -> Result<bool> {
        let validator = options.document("validator")?;
        let level = one_of(options, "validationLevel", &["off", "strict", "moderate"])?;
        let action = one_of(options, "validationAction", &["error", "warn", "errorAndLog"])?;
        let is_given = validator.is_some() || level.is_some() || action.is_some();
        self.validator = validator.unwrap_or_else(|| self.validator.clone());
        (self.level, self.action) = (level.or(self.level.take()), action.or(self.action.take()));
        Ok(is_given)
    }
}

impl Cap {
    fn new(bytes: Option<i64>, documents: Option<i64>) -> Result<Cap> {
        let bytes = bytes.ok_or_else(|| error!(INVALID, "a capped collection needs a 'size'"))?;
        ensure!(
            (1..=1 << 50).contains(&bytes),
            Code::BAD_VALUE,
            "the size of a capped collection must be from 1 byte to 1 PB"
        );
        Ok(Cap { bytes: bytes as u64, documents: documents.filter(|&max| max > 0).map(|max| max as u64) })
    }
}

impl Definition {
    /// Reads the options of `create`.
    pub fn parse(options: &Document) -> Result<Definition> {
        let mut options = Options::new("create", options);
        let time_series = options.document("timeseries")?.as_ref().map(TimeSeries::parse).transpose()?;
        let (view_on, pipeline) = (options.string("viewOn")?, options.array("pipeline")?);
        let (is_capped, bytes, documents) =
            (options.flag("capped")?, options.integer("size")?, options.integer("max")?);
        let collation = Collator::parse(&options.document("collation")?.unwrap_or_default())?.specification();
        let mut validation = Validation::default();
        let validation = validation.update(&mut options)?.then(|| Box::new(validation));
        let expiry_seconds = parse_expiry(&options.take("expireAfterSeconds"), Code::TYPE_MISMATCH)?;
        let is_rollup = options.flag("materialized")?;
        let id_index = options.document("idIndex")?;
        options.refuse(&[
            "clusteredIndex",
            "storageEngine",
            "indexOptionDefaults",
            "changeStreamPreAndPostImages",
            "encryptedFields",
        ])?;
        options.finish()?;

        ensure!(
            expiry_seconds.is_none() || time_series.is_some() || is_rollup,
            INVALID,
            "expireAfterSeconds is an option of time series; use a TTL index"
        );
        ensure!(
            id_index.is_none_or(|index| *index.get("key") == doc! {"_id": 1}.into()),
            Code::BAD_VALUE,
            "idIndex must be on {{_id: 1}}"
        );
        ensure!(view_on.as_deref() != Some(""), Code::BAD_VALUE, "'viewOn' needs the name of a collection");
        ensure!(view_on.is_some() || pipeline.is_none(), INVALID, "'pipeline' needs 'viewOn'");
        ensure!(view_on.is_some() || !is_rollup, INVALID, "'materialized' needs 'viewOn'");
        ensure!(
            is_capped || bytes.is_none() && documents.is_none(),
            INVALID,
            "'size' and 'max' need 'capped'"
        );
        let kind = match (time_series, view_on, is_capped) {
            (None, None, false) => Kind::Ordinary,
            (None, None, true) => Kind::Capped(Cap::new(bytes, documents)?),
            (Some(time_series), None, false) => Kind::TimeSeries(time_series.into()),
            (None, Some(on), false) => {
                Kind::View(View { on, pipeline: pipeline.unwrap_or_default(), is_rollup }.into())
            }
            _ => {
                return Err(error!(
                    INVALID,
                    "a collection can be only one of a time series, a view, and capped"
                ));
            }
        };
        let definition = Definition { kind, collation, validation, expiry_seconds };
        ensure!(
            definition.view().is_none() || definition.validation.is_none(),
            INVALID,
            "a view cannot have a validator"
        );
        Ok(definition)
    }

    /// Takes the options of `collMod` that concern the collection as a whole.
    pub fn modify(&mut self, options: &mut Options) -> Result<()> {
        let mut validation = self.validation.clone().unwrap_or_default();
        if validation.update(options)? {
            ensure!(self.view().is_none(), INVALID, "a view cannot have a validator");
            validation.level.get_or_insert_with(|| "strict".into());
            validation.action.get_or_insert_with(|| "error".into());
            self.validation = Some(validation);
        }
        let (view_on, pipeline) = (options.string("viewOn")?, options.array("pipeline")?);
        let (bytes, documents) = (options.integer("cappedSize")?, options.integer("cappedMax")?);
        let time_series = options.document("timeseries")?;
        let expiry = options.take("expireAfterSeconds");
        if !expiry.is_nullish() {
            ensure!(
                self.has_generation(),
                INVALID,
                "expireAfterSeconds is an option of time series; use a TTL index"
            );
            self.expiry_seconds =
                if expiry.as_str() == Some("off") { None } else { parse_expiry(&expiry, INVALID)? };
        }
        // A field can always hold several types.
        options.flag("timeseriesBucketsMayHaveMixedSchemaData")?;
        options.refuse(&["changeStreamPreAndPostImages", "dryRun"])?;
        let given =
            [view_on.is_some() || pipeline.is_some(), bytes.or(documents).is_some(), time_series.is_some()];
        match (&mut self.kind, given) {
            (_, [false, false, false]) => {}
            (Kind::View(view), [true, false, false]) => {
                ensure!(
                    !view.is_rollup,
                    INVALID,
                    "a rollup's source and pipeline cannot be changed; make another one"
                );
                **view = View {
                    is_rollup: false,
                    on: view_on.unwrap_or_else(|| view.on.clone()),
                    pipeline: pipeline.unwrap_or_else(|| view.pipeline.clone()),
                };
            }
            (Kind::Capped(cap), [false, true, false]) => {
                *cap = Cap::new(
                    bytes.or(Some(cap.bytes as i64)),
                    documents.or(cap.documents.map(|max| max as i64)),
                )?;
            }
            (Kind::TimeSeries(own), [false, false, true]) => {
                let new = TimeSeries::with(Some(own), &time_series.unwrap_or_default())?;
                ensure!(
                    new.fields == own.fields,
                    INVALID,
                    "the time and meta fields are changed by a rebuild"
                );
                **own = new;
            }
            _ => return Err(error!(INVALID, "collMod was given an option of another kind of collection")),
        }
        Ok(())
    }

    /// As `listCollections` shows them, and as [`Definition::parse`] reads them.
    pub fn to_options(&self) -> Document {
        let mut options = match &self.kind {
            Kind::Ordinary => Document::new(),
            Kind::Capped(cap) => {
                let number = |count: u64| Value::narrowest(count as i64);
                doc! {"capped": true, "size": number(cap.bytes), "max": cap.documents.map(number)}
            }
            Kind::TimeSeries(time_series) => {
                doc! {"expireAfterSeconds": self.expiry_seconds, "timeseries": time_series.to_document()}
            }
            Kind::View(view) => doc! {
                "viewOn": view.on.clone(),
                "pipeline": view.pipeline.clone(),
                "materialized": view.is_rollup.then_some(true),
                "expireAfterSeconds": self.expiry_seconds,
            },
        };
        if let Some(Validation { validator, level, action }) = self.validation.as_deref().cloned() {
            let validator = (!validator.is_empty()).then_some(validator);
            options
                .extend(doc! {"validator": validator, "validationLevel": level, "validationAction": action});
        }
        options.push("collation", (!self.collation.is_empty()).then(|| self.collation.clone()));
        options
    }

    /// Whether its documents are values in the key-value store.
    pub fn is_table(&self) -> bool {
        matches!(self.kind, Kind::Ordinary | Kind::Capped(_))
    }

    /// Whether it has rows in segments, as a time series and a rollup do.
    pub(crate) fn has_generation(&self) -> bool {
        self.time_series().is_some() || self.view().is_some_and(|view| view.is_rollup)
    }

    pub fn time_series(&self) -> Option<&TimeSeries> {
        if let Kind::TimeSeries(time_series) = &self.kind { Some(time_series) } else { None }
    }

    pub fn view(&self) -> Option<&View> {
        if let Kind::View(view) = &self.kind { Some(view) } else { None }
    }
}
