//! Updates, as functions from one document to the next: operators, replacements and pipelines.
//!
//! Nothing here knows of storage. The caller finds the document, and checks the result's size.

mod arrays;
mod modifier;
mod parse;
mod tree;
mod upsert;
mod walk;

use std::sync::Arc;

use balde_value::bson::MAX_STORED_DEPTH;
use balde_value::{Document, Value, Vector};

pub use self::modifier::new_timestamp;
use self::tree::Node;
use self::walk::Walk;
use crate::stages::{NestingGuard, Stage};
use crate::{Code, Context, Filter, Result, ensure, fail};

pub struct Update {
    form: Form,
    /// The statement's filter as it was written, which an upsert starts from.
    query: Document,
    context: Arc<Context>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum UpdateKind {
    #[default]
    Operators,
    Replacement,
    Pipeline,
}

enum Form {
    /// With the statement's filter, if a path holds the positional `$`.
    Operators(Node, Option<Filter>),
    Replacement(Document),
    Pipeline(Vec<Stage>),
}

impl Update {
    /// The document after the update, with the same `_id`, which comes first.
    pub fn apply(&self, document: &Document) -> Result<Document> {
        self.run(document, false)
    }

    /// What an upsert inserts. It has no `_id` unless the query or the update gives one.
    pub fn inserted(&self) -> Result<Document> {
        self.run(&upsert::seed(&self.query, self.is_replacement(), &self.context)?, true)
    }

    pub fn kind(&self) -> UpdateKind {
        match self.form {
            Form::Operators(..) => UpdateKind::Operators,
            Form::Replacement(_) => UpdateKind::Replacement,
            Form::Pipeline(_) => UpdateKind::Pipeline,
        }
    }

    pub fn is_replacement(&self) -> bool {
        matches!(self.form, Form::Replacement(_))
    }

    fn run(&self, document: &Document, is_insert: bool) -> Result<Document> {
        let (old, id) = (Value::from(document.clone()), document.get("_id"));
        let new = match &self.form {
            Form::Operators(root, filter) => {
                let position = match filter {
                    Some(filter) if !is_insert => filter.matched_position(&old, &self.context)?,
                    _ => None,
                };
                Walk::new(&old, position, is_insert, &self.context).run(root)?
            }
            Form::Replacement(replacement) => self.replacing(id, replacement, is_insert)?,
            Form::Pipeline(stages) => self.replacing(id, &self.transformed(stages, old)?, is_insert)?,
        };
        Ok(with_id_first(new))
    }

    fn transformed(&self, stages: &[Stage], document: Value) -> Result<Document> {
        let mut transforms = stages.iter().filter_map(Stage::as_transform);
        let documents = Vector::Values(vec![document].into());
        let documents = transforms.try_fold(documents, |documents, transform| {
            self.context.check()?;
            transform.apply(documents, &self.context)
        })?;
        NestingGuard::check(&documents)?;
        Ok(into_document(documents.get(0)))
    }

    /// `replacement` as it is stored in place of the document that has this `_id`.
    fn replacing(&self, id: &Value, replacement: &Document, is_insert: bool) -> Result<Document> {
        let mut new = Document::with_capacity(replacement.len() + 1);
        match replacement.get("_id") {
            Value::Missing => new.push("_id", id.clone()),
            Value::Array(_) => {
                let is_from_query = is_insert && !id.is_missing();
                let code = if is_from_query { Code::NOT_SINGLE_VALUE_FIELD } else { Code::INVALID_ID_FIELD };
                fail!(code, "_id cannot be an array")
            }
            _ => {}
        }
        for (name, value) in replacement.iter() {
            if self.is_replacement() && !is_insert {
                check_top_level_name(name)?;
            }
            check_depth(value, 1)?;
            let is_placeholder =
                self.is_replacement() && matches!(value, Value::Timestamp(0)) && name != "_id";
            new.push(name.clone(), if is_placeholder { new_timestamp(&self.context) } else { value.clone() });
        }
        // Unlike an operator, a replacement may give an equal number of another type.
        check_id_is_kept(id, id == new.get("_id"))?;
        Ok(new)
    }
}

fn into_document(value: Value) -> Document {
    let Value::Document(document) = value else { unreachable!("an update turned a document into {value}") };
    document
}

fn with_id_first(mut document: Document) -> Document {
    if document.first().is_some_and(|(name, _)| name == "_id") {
        return document;
    }
    [("_id".into(), document.remove("_id"))].into_iter().chain(document).collect()
}

fn check_id_is_kept(id: &Value, is_same: bool) -> Result<()> {
    ensure!(
        is_same || id.is_missing(),
        Code::IMMUTABLE_FIELD,
        "an update cannot change or remove _id, which is {id}"
    );
    Ok(())
}

fn check_top_level_name(name: &str) -> Result<()> {
    if name.starts_with('$') && !matches!(name, "$ref" | "$id" | "$db") {
        fail!(Code::DOLLAR_PREFIXED_FIELD, "only a pipeline with $replaceWith can write the field '{name}'");
    }
    Ok(())
}

/// Checks a value that is to lie inside `depth` documents and arrays.
fn check_depth(value: &Value, depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_STORED_DEPTH,
        Code::OVERFLOW,
        "the update nests the document over {MAX_STORED_DEPTH} levels deep"
    );
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| check_depth(item, depth + 1)),
        Value::Document(fields) => fields.iter().try_for_each(|(_, field)| check_depth(field, depth + 1)),
        _ => Ok(()),
    }
}
