//! All that can be known of a document without the table's lock: that it may be stored, and its keys.

use std::borrow::Cow;
use std::sync::Arc;

use balde_query::{Code, Context, Result, ensure, new_timestamp};
use balde_value::bson::{Element, Elements, MAX_DOCUMENT_BYTES, RawValue, write_element, write_framed};
use balde_value::{ObjectId, Type, Value};

use super::Schema;
use super::index::Keys;
use crate::write::check_document;

pub struct Rules<'a> {
    pub schema: &'a Schema,
    pub context: &'a Arc<Context>,
    pub validates: bool,
}

pub struct Checked {
    pub(super) document: Vec<u8>,
    /// For each index of the schema.
    /// An index's refusal waits its turn, since a duplicate in an earlier index outranks it.
    pub(super) keys: Vec<Result<Keys>>,
}

impl Checked {
    /// For inserting a `document` that has passed [`check_document`].
    pub fn new(document: &[u8], fills_timestamps: bool, rules: &Rules) -> Result<Checked> {
        let document = if fills_timestamps { stamped(document, rules.context)? } else { document.into() };
        match with_id_first(&document)? {
            grown if grown.len() > MAX_DOCUMENT_BYTES => Checked::replacing(None, grown, rules),
            document => Checked::against(None, document, rules),
        }
    }

    pub(super) fn replacing(old: Option<&[u8]>, document: Vec<u8>, rules: &Rules) -> Result<Checked> {
        check_document(&document)?.map_or_else(|| Checked::against(old, document, rules), Err)
    }

    fn against(old: Option<&[u8]>, document: Vec<u8>, rules: &Rules) -> Result<Checked> {
        let Rules { schema, context, validates } = *rules;
        schema.check_locations(&document, context)?;
        if validates {
            schema.validate(&document, old, context)?;
        }
        let keys = schema.indexes.iter().map(|index| index.keys(schema, &document, context));
        Ok(Checked { keys: keys.collect(), document })
    }
}

/// The document with the current time in place of each empty timestamp at its top level.
fn stamped<'a>(document: &'a [u8], context: &Context) -> Result<Cow<'a, [u8]>> {
    let is_empty = |field: &Element| {
        field.value.ty == Type::Timestamp && field.value.bytes == [0; 8] && field.name != b"_id"
    };
    if !Elements::new(document)?.flatten().any(|field| is_empty(&field)) {
        return Ok(document.into());
    }
    let (mut stamped, fields) = (Vec::with_capacity(document.len()), Elements::new(document)?.flatten());
    write_framed(&mut stamped, |out| {
        fields.for_each(|field| match is_empty(&field) {
            true => write_element(out, &String::from_utf8_lossy(field.name), &new_timestamp(context)),
            false => field.write(out),
        })
    });
    Ok(stamped.into())
}

/// The document with an `_id` as its first field.
fn with_id_first(document: &[u8]) -> Result<Vec<u8>> {
    let is_id = |name: &[u8]| name == b"_id";
    let id = RawValue::document(document).field("_id")?;
    let is_valid = !matches!(id.ty, Type::Array | Type::Regex | Type::Undefined);
    ensure!(is_valid, Code::INVALID_ID_FIELD, "_id cannot be of type {}", id.ty);
    if id.ty == Type::Document {
        let is_operator = |name: &[u8]| name.starts_with(b"$") && !matches!(name, b"$ref" | b"$id" | b"$db");
        ensure!(
            !Elements::new(id.bytes)?.flatten().any(|field| is_operator(field.name)),
            52,
            "_id cannot hold a field that starts with '$'"
        );
    }
    ensure!(
        Elements::new(document)?.flatten().filter(|field| is_id(field.name)).count() <= 1,
        Code::BAD_VALUE,
        "a document cannot have two _ids"
    );
    if Elements::new(document)?.flatten().next().is_some_and(|first| is_id(first.name)) {
        return Ok(document.to_vec());
    }
    let id = if id.ty == Type::Missing { Value::ObjectId(ObjectId::generate()) } else { id.to_value()? };
    let (mut bytes, others) = (Vec::with_capacity(document.len() + 17), Elements::new(document)?.flatten());
    write_framed(&mut bytes, |out| {
        write_element(out, "_id", &id);
        others.filter(|field| !is_id(field.name)).for_each(|field| field.write(out));
    });
    Ok(bytes)
}
