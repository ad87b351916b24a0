//! Reading the keywords of a schema.

use std::cmp::Ordering;

use balde_value::{Document, Str, Type, Value};
use hashbrown::HashSet;

use super::{Pattern, Properties, Rule, Schema, Types};
use crate::filter::filter_path;
use crate::{Code, Error, Options, Result, ensure, error, fail};

const INVALID: Code = Code::FAILED_TO_PARSE;

/// The keywords that bound the length of each type, after `min` or `max`.
const LENGTHS: [(&str, Type); 3] =
    [("Length", Type::String), ("Items", Type::Array), ("Properties", Type::Document)];

fn mismatch(keyword: &str, expected: &str, given: &Value) -> Error {
    error!(Code::TYPE_MISMATCH, "'{keyword}' in a schema takes {expected}, not {}", given.ty())
}

fn array<'a>(keyword: &str, value: &'a Value) -> Result<&'a [Value]> {
    value.as_array().ok_or_else(|| mismatch(keyword, "an array", value))
}

fn string<'a>(keyword: &str, value: &'a Value) -> Result<&'a str> {
    value.as_str().ok_or_else(|| mismatch(keyword, "a string", value))
}

fn boolean(keyword: &str, value: &Value) -> Result<bool> {
    if let Value::Bool(flag) = value { Ok(*flag) } else { Err(mismatch(keyword, "a boolean", value)) }
}

fn distinct_values(keyword: &str, value: &Value) -> Result<HashSet<Value>> {
    let items = array(keyword, value)?;
    let members: HashSet<Value> = items.iter().map(Value::with_sorted_keys).collect();
    ensure!(!items.is_empty(), INVALID, "'{keyword}' in a schema cannot be empty");
    ensure!(members.len() == items.len(), INVALID, "'{keyword}' in a schema cannot repeat a value");
    Ok(members)
}

fn distinct_names(keyword: &str, value: &Value) -> Result<Vec<Str>> {
    let names = array(keyword, value)?.iter().map(|name| string(keyword, name).map(Str::from));
    let names = names.collect::<Result<_>>()?;
    distinct_values(keyword, value).and(Ok(names))
}

fn required(keyword: &str, value: &Value) -> Result<Rule> {
    distinct_names(keyword, value)?
        .iter()
        .map(|name| filter_path(name))
        .collect::<Result<_>>()
        .map(Rule::Required)
}

fn types(keyword: &str, value: &Value) -> Result<Types> {
    let names =
        value.as_str().map_or_else(|| distinct_names(keyword, value), |name| Ok(vec![name.into()]))?;
    names.iter().try_fold(Types::default(), |types, name| {
        Ok(types.union(match (keyword, name.as_str()) {
            (_, "integer") => {
                fail!(INVALID, "a schema has no type 'integer': use the bsonType 'int' or 'long'")
            }
            ("type", "boolean") => Types::named("bool")?,
            ("bsonType", _) | (_, "object" | "array" | "number" | "string" | "null") => Types::named(name)?,
            _ => fail!(Code::BAD_VALUE, "{name:?} is not the name of a JSON type"),
        }))
    })
}

fn schemas(keyword: &str, value: &Value) -> Result<Vec<Schema>> {
    array(keyword, value)?.iter().map(Schema::parse).collect()
}

/// The keywords of one schema that are still to be read, and the rules made of the others.
struct Reader {
    keywords: Options,
    rules: Vec<Rule>,
}

impl Schema {
    pub(in crate::filter) fn parse(specification: &Value) -> Result<Schema> {
        let keywords = Options::of("a schema", specification, Code::TYPE_MISMATCH)?;
        let mut reader = Reader { keywords, rules: Vec::new() };
        reader.any_type()?;
        reader.numbers()?;
        reader.lengths()?;
        reader.arrays()?;
        reader.documents()?;
        reader.keywords.refuse(&["encrypt", "encryptMetadata"])?;
        reader.keywords.finish_with(INVALID).map(|()| Schema(reader.rules))
    }
}

impl Reader {
    fn read<T>(&mut self, keyword: &str, parse: impl FnOnce(&str, &Value) -> Result<T>) -> Result<Option<T>> {
        match self.keywords.take(keyword) {
            Value::Missing => Ok(None),
            value => parse(keyword, &value).map(Some),
        }
    }

    fn rule(&mut self, keyword: &str, parse: impl FnOnce(&str, &Value) -> Result<Rule>) -> Result<()> {
        self.read(keyword, parse).map(|rule| self.rules.extend(rule))
    }

    fn object(&mut self, keyword: &str) -> Result<Document> {
        let parse = |keyword: &str, value: &Value| {
            value.as_document().cloned().ok_or_else(|| mismatch(keyword, "an object", value))
        };
        self.read(keyword, parse).map(Option::unwrap_or_default)
    }

    /// The schema of the items or fields that no other keyword is about.
    fn additional(&mut self, keyword: &str) -> Result<Schema> {
        match self.keywords.take(keyword) {
            Value::Missing | Value::Bool(true) => Ok(Schema::ANYTHING),
            Value::Bool(false) => Ok(Schema(vec![Rule::Type(Types::default())])),
            schema => Schema::parse(&schema),
        }
    }

    fn any_type(&mut self) -> Result<()> {
        for keyword in ["title", "description"] {
            self.read(keyword, |keyword, value| string(keyword, value).map(drop))?;
        }
        let (json, bson) = (self.read("type", types)?, self.read("bsonType", types)?);
        ensure!(json.is_none() || bson.is_none(), INVALID, "a schema cannot have both 'type' and 'bsonType'");
        self.rules.extend(json.or(bson).map(Rule::Type));
        self.rule("enum", |keyword, value| distinct_values(keyword, value).map(Rule::Enum))?;
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let Some(schemas) = self.read(keyword, schemas)? else { continue };
            ensure!(!schemas.is_empty(), Code::BAD_VALUE, "'{keyword}' in a schema cannot be empty");
            let least = if keyword == "allOf" { schemas.len() } else { 1 };
            let most = if keyword == "oneOf" { 1 } else { schemas.len() };
            self.rules.push(Rule::Passing(least..=most, schemas));
        }
        self.rule("not", |_, value| Ok(Rule::Passing(0..=0, vec![Schema::parse(value)?])))
    }

    fn numbers(&mut self) -> Result<()> {
        let number = |keyword: &str, value: &Value| {
            if value.is_number() { Ok(value.clone()) } else { Err(mismatch(keyword, "a number", value)) }
        };
        for (keyword, exclusive, side) in [
            ("minimum", "exclusiveMinimum", Ordering::Greater),
            ("maximum", "exclusiveMaximum", Ordering::Less),
        ] {
            if let Some(bound) = self.read(keyword, number)? {
                let is_exclusive = self.read(exclusive, boolean)?.unwrap_or(false);
                self.rules.push(Rule::Bound { bound, side, is_exclusive });
            }
            ensure!(self.keywords.take(exclusive).is_missing(), INVALID, "'{exclusive}' needs '{keyword}'");
        }
        self.rule("multipleOf", |keyword, value| {
            ensure!(number(keyword, value)? > Value::Int32(0), INVALID, "'{keyword}' must be above zero");
            Ok(Rule::MultipleOf(value.as_decimal().unwrap_or_default()))
        })
    }

    fn lengths(&mut self) -> Result<()> {
        let count = |keyword: &str, value: &Value| match value.as_exact_i64() {
            Some(count @ 0..) => Ok(count as usize),
            _ => fail!(INVALID, "'{keyword}' in a schema takes a whole number that is not negative"),
        };
        for (suffix, ty) in LENGTHS {
            let least = self.read(&format!("min{suffix}"), count)?;
            let most = self.read(&format!("max{suffix}"), count)?;
            if least.or(most).is_some() {
                self.rules.push(Rule::Length(ty, least.unwrap_or(0)..=most.unwrap_or(usize::MAX)));
            }
        }
        self.rule("pattern", |keyword, value| Pattern::new(string(keyword, value)?, "").map(Rule::Pattern))
    }

    fn arrays(&mut self) -> Result<()> {
        let is_unique = self.read("uniqueItems", boolean)?.unwrap_or(false);
        self.rules.extend(is_unique.then_some(Rule::UniqueItems));
        let additional = self.additional("additionalItems")?;
        self.rule("items", |keyword, value| match value {
            Value::Array(_) => Ok(Rule::Items(schemas(keyword, value)?, additional)),
            _ => Ok(Rule::Items(Vec::new(), Schema::parse(value)?)),
        })
    }

    fn documents(&mut self) -> Result<()> {
        self.rule("required", required)?;
        let named = self
            .object("properties")?
            .into_iter()
            .map(|(name, schema)| Ok((name.clone(), (filter_path(&name)?, Schema::parse(&schema)?))));
        let by_pattern = self.object("patternProperties")?.into_iter().map(|(pattern, schema)| {
            let schema = Schema::parse(&schema)?;
            Ok((
                Pattern::new(&pattern, "").map_err(|cause| Error::new(Code::BAD_VALUE, cause.message))?,
                schema,
            ))
        });
        let properties = Properties {
            named: named.collect::<Result<_>>()?,
            by_pattern: by_pattern.collect::<Result<_>>()?,
            additional: self.additional("additionalProperties")?,
        };
        self.rules.push(Rule::Properties(properties));
        for (name, needs) in self.object("dependencies")? {
            let schema = match needs {
                Value::Array(_) => Schema(vec![required("dependencies", &needs)?]),
                _ => Schema::parse(&needs)?,
            };
            self.rules.push(Rule::Dependency(filter_path(&name)?, schema));
        }
        Ok(())
    }
}
