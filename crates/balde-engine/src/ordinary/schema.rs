//! A table's catalog entry, compiled into what its reads and writes use.

use std::sync::Arc;

use balde_query::{Code, Collator, Context, Filter, Parser, Result, check_locations, error};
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
            let part = |name| index.specification.get(name).as_document().cloned().unwrap_or_default();
            for (path, _) in part("key").iter().filter(|(_, kind)| kind.as_str() == Some("2dsphere")) {
                locations.push((Path::parse(path), parser.filter(&part("partialFilterExpression"))?));
            }
        }
        let mut validator = None;
        if let Some(validation) = &definition.validation {
            let (filter, level) = (parser.filter(&validation.validator)?, validation.level.as_deref());
            let (is_moderate, only_warns) =
                (level == Some("moderate"), validation.action.as_deref() == Some("warn"));
            validator = (level != Some("off") && !filter.is_always())
                .then(|| Box::new(Validator { filter, is_moderate, only_warns }));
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
    pub fn validate(&self, new: &[u8], old: Option<&[u8]>, context: &Context) -> Result<()> {
        let Some(validator) = &self.validator else { return Ok(()) };
        let passes = |document: &Value| validator.filter.matches(document, context).unwrap_or(false);
        let new = Value::Document(Document::from_bytes(new)?);
        if passes(&new)
            || validator.is_moderate
                && old.map(Document::from_bytes).transpose()?.is_some_and(|old| !passes(&old.into()))
        {
            return context.check();
        }
        let id = new.field("_id");
        if validator.only_warns {
            tracing::warn!("the document {id} fails the validator of {}", self.name);
            return Ok(());
        }
        let error =
            error!(Code::VALIDATION_FAILURE, "the document {id} fails the validator of {}", self.name);
        Err(error.with_details(doc! {"errInfo": doc! {"failingDocumentId": id.clone()}}))
    }
}
