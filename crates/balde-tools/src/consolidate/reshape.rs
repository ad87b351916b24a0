//! What becomes of one document of a source.

use anyhow::{Context, Result, bail, ensure};
use balde_value::{Document, Str, Value, doc};
use jiff::tz::TimeZone;

use super::Source;
use crate::import::text::{Mark, is_missing, number};
use crate::json;
use crate::time::Format;

/// How the meta value is put together.
pub struct Meta {
    pub field: Str,
    /// Fields of the document that move into it.
    pub moved_in: Vec<Str>,
    /// If only some of its own fields stay: those. The others become measurements.
    pub kept: Option<Vec<Str>>,
    pub sorts_arrays: bool,
}

pub struct Reshape {
    /// Absent if the documents are merged as they are.
    pub time: Option<(Str, Format, TimeZone)>,
    pub meta: Option<Meta>,
    /// The field for what a source's name says.
    pub label_field: Option<Str>,
    pub drops_nulls: bool,
    pub to_number: Vec<Str>,
}

pub fn with_sorted_arrays(value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<Value> = items.iter().map(with_sorted_arrays).collect();
            items.sort();
            items.into()
        }
        Value::Document(fields) => Value::Document(
            fields.iter().map(|(name, field)| (name.clone(), with_sorted_arrays(field))).collect(),
        ),
        _ => value.clone(),
    }
}

fn without_nulls(fields: &Document) -> Document {
    let inner = |value: &Value| {
        value.as_document().map_or_else(|| value.clone(), |fields| without_nulls(fields).into())
    };
    fields
        .iter()
        .filter(|(_, value)| !value.is_nullish())
        .map(|(name, value)| (name.clone(), inner(value)))
        .collect()
}

fn add(fields: &mut Document, name: &Str, value: Value) -> Result<()> {
    ensure!(value.is_missing() || !fields.contains(name), "two fields would be named {name:?}");
    fields.push(name.clone(), value);
    Ok(())
}

impl Meta {
    fn apply(&self, document: &mut Document, label: Option<(&Str, &str)>) -> Result<()> {
        let mut meta = document.remove(&self.field);
        if !self.moved_in.is_empty() || self.kept.is_some() || label.is_some() {
            let mut fields = Document::new();
            let own = meta
                .as_document()
                .cloned()
                .unwrap_or_else(|| crate::client::field(&self.field, meta.clone()));
            for (name, value) in own {
                let stays = self.kept.as_ref().is_none_or(|kept| kept.contains(&name));
                let name = if !stays && name == self.field { format!("{name}_value").into() } else { name };
                add(if stays { &mut fields } else { document }, &name, value)?;
            }
            self.moved_in.iter().try_for_each(|name| add(&mut fields, name, document.remove(name)))?;
            label.iter().try_for_each(|(name, label)| add(&mut fields, name, (*label).into()))?;
            meta = (!fields.is_empty()).then_some(fields).into();
        }
        document.push(
            self.field.clone(),
            if self.sorts_arrays { with_sorted_arrays(&meta) } else { meta }.with_sorted_keys(),
        );
        Ok(())
    }
}

impl Reshape {
    /// Also returns the document's time.
    pub fn apply(&self, source: &Source, bytes: &[u8]) -> Result<(Document, i64)> {
        let document = Document::from_bytes(bytes)?;
        let id = document.get("_id").clone();
        self.change(source, document).with_context(|| {
            format!("in {}, the document with _id {}", source.listed.name, json::to_text(&id))
        })
    }

    fn change(&self, source: &Source, mut document: Document) -> Result<(Document, i64)> {
        if self.drops_nulls {
            let meta = self.meta.as_ref().map(|meta| (&meta.field, document.remove(&meta.field)));
            document = without_nulls(&document);
            meta.into_iter().for_each(|(name, value)| document.push(name.clone(), value));
        }
        for name in &self.to_number {
            if document.get(name).as_str().is_some_and(|text| is_missing(text.trim())) {
                document.remove(name);
            } else if let Some(text) = document.get(name).as_str() {
                document.set(
                    name,
                    number(text.trim(), Mark::Point)
                        .with_context(|| format!("{text:?} in {name} is no number"))?,
                );
            }
        }
        let label = self.label_field.as_ref().map(|name| (name, source.label.as_str()));
        match &self.meta {
            Some(meta) => meta.apply(&mut document, label)?,
            None => label.iter().try_for_each(|(name, label)| add(&mut document, name, (*label).into()))?,
        }
        let Some((name, format, zone)) = &self.time else {
            // Only a time series lets an _id repeat.
            document.set(
                "_id",
                doc! {"source": source.listed.name.collection.clone(), "id": document.get("_id").clone()},
            );
            return Ok((document, 0));
        };
        let value = document.get(name);
        let ms = match format.read(value).map(|written| written.in_zone(zone)) {
            Some(Some([earlier, later])) if earlier == later => earlier,
            Some(_) => bail!("the clocks skipped or repeated {value} in this --timezone"),
            None if value.is_missing() => bail!("there is no time in {name:?}; --time names the field"),
            None => bail!(
                "the time {} is not {format}; give --time-format, such as \"%Y-%m-%dT%H:%M:%SZ\"",
                json::to_text(value)
            ),
        };
        document.set(name, Value::Date(ms));
        Ok((document, ms))
    }
}
