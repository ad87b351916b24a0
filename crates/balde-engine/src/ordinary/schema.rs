//! A table's catalog entry, compiled into what its reads and writes use.

use std::sync::Arc;

use balde_query::{Code, Collator, Context, Filter, Parser, Result, SeriesFields, check_locations, error};
use balde_value::{Document, Path, Value, doc};

use super::Keyspace;
use super::index::Index;
use crate::catalog::IndexState;
use crate::definition::{Cap, Kind};
use crate::{Entry, Namespace};

pub struct Schema {
    pub name: Namespace,
    pub keyspace: Keyspace,
    pub collator: Collator,
    /// Those that hold entries and that writes keep up, starting with the one on `_id`.
    pub indexes: Vec<Arc<Index>>,
    pub cap: Option<Cap>,
    /// The paths of 2dsphere indexes, each with the documents that its index covers.
    locations: Box<[(Path, Filter)]>,
    validator: Option<Box<Validator>>,
}

struct Validator {
    filter: Filter,
    /// Whether a document that already fails may be changed freely.
    is_moderate: bool,
    only_warns: bool,
    logs: bool,
    /// The filter as it was given, if it may read `$$NOW`, which parsing turns into a constant.
    timely: Option<Document>,
    series: Option<SeriesFields>,
}

fn mentions_now(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(mentions_now),
        Value::Document(fields) => fields.iter().any(|(_, field)| mentions_now(field)),
        _ => value.as_str() == Some("$$NOW"),
    }
}

impl Schema {
    pub fn compile(name: &Namespace, entry: &Entry, mut parser: Parser) -> Result<Schema> {
        let (definition, keyspace) = (&entry.definition, Keyspace(entry.generation));
        parser.collator = Collator::parse(&definition.collation)?;
        let kept = entry.indexes.iter().filter(|index| index.state != IndexState::Removing);
        let mut indexes: Vec<_> = kept
            .clone()
            .filter_map(|index| Index::compile(index, &parser).transpose())
            .collect::<Result<_>>()?;
        indexes.shrink_to_fit();
        let mut locations = Vec::new();
        for index in kept {
            for (path, _) in
                index.specification.part("key").iter().filter(|(_, kind)| kind.as_str() == Some("2dsphere"))
            {
                locations.push((
                    Path::parse(path),
                    parser.filter(&index.specification.part("partialFilterExpression"))?,
                ));
            }
        }
        let mut validator = None;
        if let Some(validation) = &definition.validation {
            let (filter, level) = (parser.filter(&validation.validator)?, validation.level.as_deref());
            let series = definition.time_series().map(|options| options.fields.clone());
            let filter = series.iter().fold(filter, Filter::for_series);
            let (is_moderate, only_warns) =
                (level == Some("moderate"), validation.action.as_deref() == Some("warn"));
            let logs = only_warns || validation.action.as_deref() == Some("errorAndLog");
            let timely =
                mentions_now(&validation.validator.clone().into()).then(|| validation.validator.clone());
            validator = (level != Some("off") && (timely.is_some() || !filter.is_always()))
                .then(|| Box::new(Validator { filter, is_moderate, only_warns, logs, timely, series }));
        }
        let cap = if let Kind::Capped(cap) = definition.kind { Some(cap) } else { None };
        Ok(Schema {
            name: name.clone(),
            keyspace,
            collator: parser.collator,
            indexes,
            cap,
            locations: locations.into(),
            validator,
        })
    }

    pub fn check_locations(&self, document: &[u8], context: &Context) -> Result<()> {
        if self.locations.is_empty() {
            return Ok(());
        }
        let document = Document::from_bytes(document)?.into();
        for (path, covered) in &self.locations {
            if covered.matches(&document, context)? {
                check_locations(&document, path)?;
            }
        }
        Ok(())
    }

    /// Fails if the validator refuses `new`, which takes the place of `old` if there is one.
    pub fn validate(&self, new: &[u8], old: Option<&[u8]>, context: &Arc<Context>) -> Result<()> {
        let Some(validator) = &self.validator else { return Ok(()) };
        let parse = |timely| {
            let mut parser = Parser::new(context.clone());
            parser.collator = self.collator.clone();
            parser.filter(timely).map(|filter| validator.series.iter().fold(filter, Filter::for_series))
        };
        let current = validator.timely.as_ref().map(parse).transpose()?;
        let filter = current.as_ref().unwrap_or(&validator.filter);
        let passes = |document: &Value| filter.matches(document, context).unwrap_or(false);
        let new = Value::Document(Document::from_bytes(new)?);
        if passes(&new)
            || validator.is_moderate
                && old.map(Document::from_bytes).transpose()?.is_some_and(|old| !passes(&old.into()))
        {
            return context.check();
        }
        let id = new.field("_id");
        if validator.logs {
            tracing::warn!("the document {id} fails the validator of {}", self.name);
        }
        if validator.only_warns {
            return Ok(());
        }
        let error =
            error!(Code::VALIDATION_FAILURE, "the document {id} fails the validator of {}", self.name);
        Err(error.with_details(doc! {"errInfo": doc! {"failingDocumentId": id.clone()}}))
    }
}
