//! `$jsonSchema`: draft 4 of JSON Schema, with `bsonType`.
//!
//! A rule about one type lets all other types pass. Unlike other filters a schema does not try
//! the items of an array in its place, and ignores the collation. A name with dots is a path.

mod parse;

use std::cmp::Ordering;
use std::ops::RangeInclusive;
use std::sync::Arc;

use balde_value::{Decimal, Document, Path, Str, Type, Value};
use hashbrown::{HashMap, HashSet};

use super::Trial;
use super::operands::{Pattern, Types};
use super::path::any_whole_at;

pub struct Schema(Vec<Rule>);

enum Rule {
    Type(Types),
    /// The members have sorted keys, since the order of fields does not count.
    Enum(HashSet<Value>),
    /// How many of the schemas must pass.
    Passing(RangeInclusive<usize>, Vec<Schema>),
    /// A number must be on this side of the bound, or on it unless that is exclusive.
    Bound {
        bound: Value,
        side: Ordering,
        is_exclusive: bool,
    },
    MultipleOf(Decimal),
    /// The number of characters, items or fields in a value of this type.
    Length(Type, RangeInclusive<usize>),
    Pattern(Arc<Pattern>),
    /// Schemas for the first items, and one for all others.
    Items(Vec<Schema>, Schema),
    UniqueItems,
    Required(Vec<Path>),
    Properties(Properties),
    /// What a document must pass if it has the field.
    Dependency(Path, Schema),
}

struct Properties {
    named: HashMap<Str, (Path, Schema)>,
    by_pattern: Vec<(Arc<Pattern>, Schema)>,
    /// For the fields that neither of the above is about.
    additional: Schema,
}

fn has(document: &Value, path: &Path) -> bool {
    any_whole_at(document, path, |found| !found.is_missing())
}

impl Schema {
    const ANYTHING: Schema = Schema(Vec::new());

    pub(super) fn test(&self, value: &Value, trial: &Trial) -> bool {
        trial.allows(1) && self.0.iter().all(|rule| rule.test(value, trial))
    }
}

impl Rule {
    fn test(&self, value: &Value, trial: &Trial) -> bool {
        match (self, value) {
            (Rule::Type(types), _) => types.contains(value.ty()),
            (Rule::Enum(members), _) => members.contains(&value.with_sorted_keys()),
            (Rule::Passing(count, schemas), _) => {
                count.contains(&schemas.iter().filter(|schema| schema.test(value, trial)).count())
            }
            (Rule::Bound { bound, side, is_exclusive }, _) if value.is_number() => match value.cmp(bound) {
                Ordering::Equal => !is_exclusive,
                ordering => ordering == *side && !value.is_nan() && !bound.is_nan(),
            },
            (Rule::MultipleOf(divisor), _) => {
                value.as_decimal().is_none_or(|number| (number % *divisor).is_zero())
            }
            (Rule::Length(Type::String, range), Value::String(text)) => range.contains(&text.chars().count()),
            (Rule::Length(Type::Array, range), Value::Array(items)) => range.contains(&items.len()),
            (Rule::Length(Type::Document, range), Value::Document(fields)) => range.contains(&fields.len()),
            (Rule::Pattern(pattern), Value::String(text)) => pattern.test_text(text, trial),
            (Rule::Items(first, others), Value::Array(items)) => {
                let schemas = first.iter().chain(std::iter::repeat(others));
                items.iter().zip(schemas).all(|(item, schema)| schema.test(item, trial))
            }
            (Rule::UniqueItems, Value::Array(items)) => {
                let mut seen = HashSet::new();
                items.iter().all(|item| trial.allows(1) && seen.insert(item.with_sorted_keys()))
            }
            (Rule::Required(paths), Value::Document(_)) => {
                paths.iter().all(|path| trial.allows(1) && has(value, path))
            }
            (Rule::Properties(properties), Value::Document(fields)) => {
                let named_passes = |(path, schema): &(Path, Schema)| {
                    trial.allows(1) && !has(value, path)
                        || any_whole_at(value, path, |field| !field.is_missing() && schema.test(field, trial))
                };
                properties.named.values().all(named_passes) && properties.test_unnamed(fields, trial)
            }
            (Rule::Dependency(path, schema), Value::Document(_)) => {
                !has(value, path) || schema.test(value, trial)
            }
            _ => true,
        }
    }
}

impl Properties {
    fn test_unnamed(&self, fields: &Document, trial: &Trial) -> bool {
        fields.iter().all(|(name, field)| {
            let mut matching =
                self.by_pattern.iter().filter(|(pattern, _)| pattern.test_text(name, trial)).peekable();
            match matching.peek() {
                Some(_) => matching.all(|(_, schema)| schema.test(field, trial)),
                None => self.named.contains_key(name) || self.additional.test(field, trial),
            }
        })
    }
}
