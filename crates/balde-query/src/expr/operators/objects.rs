//! Objects: merging them, turning them into arrays and back, and fields of any name.

use balde_value::vector::Docs;
use balde_value::{Document, Str, Type, Value, Vector, doc};
use hashbrown::HashMap;

use super::arguments::{Arguments, Operator};
use super::{ANY_COUNT, Family};
use crate::expr::Expr;
use crate::{Parser, Result, ensure, fail};

pub const OPERATORS: Family = &[
    ("$mergeObjects", |p, name, a| {
        Operator::new(name, 40400, merge).with_kernel(merge_columns).parse(p, a, ANY_COUNT)
    }),
    ("$objectToArray", |p, name, a| Operator::new(name, 40390, to_pairs).parse(p, a, 1..=1)),
    ("$arrayToObject", |p, name, a| Operator::new(name, 40386, from_pairs).parse(p, a, 1..=1)),
    ("$getField", parse_get),
    ("$setField", |parser, name, argument| parse_set(parser, name, argument, &["field", "input", "value"])),
    ("$unsetField", |parser, name, argument| parse_set(parser, name, argument, &["field", "input"])),
];

/// Setting a column takes time in the number of columns, so very wide objects go row by row.
const MAX_MERGED_COLUMNS: usize = 256;

/// A name that comes again keeps its first place and takes its last value.
fn last_of_each<'a>(fields: impl Iterator<Item = (&'a Str, &'a Value)>) -> Value {
    let (mut places, mut distinct) = (HashMap::new(), Vec::new());
    for (name, value) in fields {
        let place = *places.entry(name).or_insert(distinct.len());
        match distinct.get_mut(place) {
            Some(field) => *field = (name, value),
            None => distinct.push((name, value)),
        }
    }
    Document::from_iter(distinct.into_iter().map(|(name, value)| (name.clone(), value.clone()))).into()
}

fn merge(arguments: Arguments) -> Result<Value> {
    let objects = match arguments.values {
        [Value::Array(items)] => Arguments { values: items, ..arguments },
        _ => arguments,
    };
    let documents = (0..objects.len()).map(|index| objects.nullable(index, Arguments::document));
    Ok(last_of_each(documents.collect::<Result<Vec<_>>>()?.into_iter().flatten().flat_map(Document::iter)))
}

fn merge_columns(arguments: &[Vector]) -> Option<Vector> {
    let [Vector::Docs(first), others @ ..] = arguments else { return None };
    let mut merged = first.clone();
    for other in others {
        let fields = match other {
            Vector::Docs(docs) if docs.orders().is_none() => docs.fields().to_vec(),
            Vector::Const(Value::Document(document), len) => document
                .iter()
                .map(|(name, value)| (name.clone(), Vector::Const(value.clone(), *len)))
                .collect(),
            _ => return None,
        };
        for (name, values) in fields {
            // A gap must leave the earlier value in place.
            let hides = merged.get(&name).is_some() && values.has_type(&|ty| ty == Type::Missing).any();
            if hides || merged.fields().len() > MAX_MERGED_COLUMNS {
                return None;
            }
            merged = Docs::set(&merged, &name, values);
        }
    }
    Some(Vector::Docs(merged))
}

fn to_pairs(arguments: Arguments) -> Result<Value> {
    let Some(document) = arguments.nullable(0, Arguments::document)? else { return Ok(Value::Null) };
    Ok(document.iter().map(|(name, value)| doc! {"k": name.clone(), "v": value.clone()}).collect())
}

fn from_pairs(arguments: Arguments) -> Result<Value> {
    let Some(pairs) = arguments.nullable(0, Arguments::array)? else { return Ok(Value::Null) };
    let fields = pairs.iter().map(|pair| {
        ensure!(
            pair.ty() == pairs[0].ty(),
            40391,
            "$arrayToObject takes pairs that are all arrays or all objects"
        );
        let (name, value) = match pair {
            Value::Array(items) if items.len() == 2 => (&items[0], &items[1]),
            Value::Document(fields) if fields.len() == 2 && fields.contains("v") => {
                (fields.get("k"), fields.get("v"))
            }
            _ => fail!(40398, "$arrayToObject takes pairs like [name, value] or {{k: name, v: value}}"),
        };
        let Value::String(name) = name else {
            fail!(40394, "$arrayToObject takes strings as names, not {}", name.ty())
        };
        ensure!(!name.contains('\0'), 4940400, "$arrayToObject cannot make a field name that holds a NUL");
        Ok((name, value))
    });
    Ok(last_of_each(fields.collect::<Result<Vec<_>>>()?.into_iter()))
}

fn parse_get(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let is_operator = |document: &Document| document.first().is_some_and(|(name, _)| name.starts_with('$'));
    let arguments = match argument.as_document().is_none_or(is_operator) {
        true => parser.expressions(&[argument.clone(), "$$CURRENT".into()])?,
        false => parser.named_arguments(name, argument, 3041702, &[("field", None), ("input", None)])?,
    };
    // A field of the document itself is a column, and no others need to be read.
    if let [Expr::Const(Value::String(field)), Expr::Field(path)] = &arguments[..]
        && path.is_empty()
    {
        return Ok(Expr::Field([field.clone()].into_iter().collect()));
    }
    let meaning = |arguments: Arguments| match (arguments.string(0)?, &arguments[1]) {
        (_, Value::Null | Value::Undefined) => Ok(Value::Null),
        (field, input) => Ok(input.field(field).clone()),
    };
    let kernel = |arguments: &[Vector]| match arguments {
        [Vector::Const(Value::String(field), _), input] if input.uniform_type() == Some(Type::Document) => {
            Some(input.field(field))
        }
        _ => None,
    };
    Ok(Operator::new(name, 3041704, meaning).with_kernel(kernel).on(arguments))
}

/// Without a value, the field is removed.
fn parse_set(parser: &mut Parser, name: &str, argument: &Value, parameters: &[&str]) -> Result<Expr> {
    let field = match argument.field("field") {
        Value::Document(operator) => {
            ["$literal", "$const"].iter().find_map(|name| operator.get(name).as_str())
        }
        field => field.as_str().filter(|field| !field.starts_with('$')),
    };
    let is_name = field.is_some_and(|field| !field.contains('\0'));
    ensure!(is_name, 4161106, "{name} needs 'field', a constant string without a NUL");
    let meaning = |arguments: Arguments| {
        let Some(document) = arguments.nullable(1, Arguments::document)? else { return Ok(Value::Null) };
        let mut changed = document.clone();
        changed.set(arguments.string(0)?, arguments.get(2).cloned());
        Ok(changed.into())
    };
    Operator::new(name, 4161105, meaning).parse_named(parser, argument, parameters)
}
