//! Parsing filters.

use std::sync::Arc;

use balde_value::bson::MAX_MESSAGE_DEPTH;
use balde_value::{Document, Path, Value, doc};

use super::operands::{Bits, Modulo, Pattern, Types};
use super::schema::Schema;
use super::{ElementCondition, Filter, Predicate};
use crate::expr::Comparison;
use crate::geo::{self, Region};
use crate::{Code, Parser, Result, ensure, fail};

const BAD: Code = Code::BAD_VALUE;

/// The operators that stand in place of a field's name.
const TOP_LEVEL: &[&str] = &[
    "$and",
    "$or",
    "$nor",
    "$expr",
    "$jsonSchema",
    "$sampleRate",
    "$alwaysTrue",
    "$alwaysFalse",
    "$comment",
    "$where",
    "$text",
];

/// The operators that follow a field's name.
const ON_FIELDS: &[&str] = &[
    "$eq",
    "$ne",
    "$lt",
    "$lte",
    "$gt",
    "$gte",
    "$in",
    "$nin",
    "$exists",
    "$type",
    "$not",
    "$regex",
    "$options",
    "$mod",
    "$bitsAllSet",
    "$bitsAllClear",
    "$bitsAnySet",
    "$bitsAnyClear",
    "$size",
    "$all",
    "$elemMatch",
    "$geoWithin",
    "$within",
    "$geoIntersects",
    "$near",
    "$nearSphere",
    "$geoNear",
];

/// Whether a name is an operator's, and not that of a field or of a part of a DBRef.
fn is_operator(name: &str) -> bool {
    name.starts_with('$') && !matches!(name, "$ref" | "$id" | "$db")
}

fn first_name(value: &Value) -> Option<&str> {
    Some(value.as_document()?.first()?.0)
}

/// Whether a value in a filter is a set of operators, and not a value to be equal to.
pub(crate) fn as_operators(value: &Value) -> Option<&Document> {
    let is_reference = |document: &Document| document.contains("$ref") && document.contains("$id");
    first_name(value).filter(|name| name.starts_with('$'))?;
    value.as_document().filter(|document| !is_reference(document))
}

fn holds_strings(value: &Value) -> bool {
    match value {
        Value::String(_) | Value::Symbol(_) => true,
        Value::Array(items) => items.iter().any(holds_strings),
        Value::Document(fields) => fields.iter().any(|(_, field)| holds_strings(field)),
        _ => false,
    }
}

fn not(filter: Filter) -> Filter {
    Filter::Not(filter.into())
}

fn regex(operand: &Value, options: &Value) -> Result<Predicate> {
    let given = options.as_str();
    ensure!(given.is_some() || options.is_missing(), BAD, "$options takes a string, not {}", options.ty());
    Ok(Predicate::Regex(match operand {
        Value::String(pattern) => Pattern::new(pattern, given.unwrap_or_default())?,
        Value::Regex(regex) => {
            let is_given_once = regex.options.is_empty() || given.is_none();
            ensure!(is_given_once, 51075, "options cannot be given both in $regex and in $options");
            Pattern::new(&regex.pattern, given.unwrap_or(&regex.options))?
        }
        _ => fail!(BAD, "$regex takes a string or a regular expression, not {}", operand.ty()),
    }))
}

pub(crate) fn filter_path(name: &str) -> Result<Path> {
    let path = Path::parse(name);
    ensure!(
        path.len() <= MAX_MESSAGE_DEPTH,
        Code::OVERFLOW,
        "a path cannot have over {MAX_MESSAGE_DEPTH} parts"
    );
    Ok(path)
}

impl ElementCondition {
    /// Whether a condition is on the item itself, and not on its fields.
    pub(crate) fn is_on_value(specification: &Document) -> bool {
        specification.first().is_some_and(|(name, _)| is_operator(name) && !TOP_LEVEL.contains(&&**name))
    }
}

impl Parser {
    pub fn filter(&mut self, specification: &Document) -> Result<Filter> {
        let conjuncts = specification.iter().map(|(name, value)| match as_operators(value) {
            _ if is_operator(name) => self.top_level_operator(name, value),
            Some(operators) => self.operators(&filter_path(name)?, operators),
            None => self.literal(&filter_path(name)?, value),
        });
        Ok(Filter::all(conjuncts.collect::<Result<Vec<_>>>()?))
    }

    /// The operand of an `$elemMatch`.
    pub fn element_condition(&mut self, specification: &Document) -> Result<ElementCondition> {
        if ElementCondition::is_on_value(specification) {
            return self.operators(&Path::default(), specification).map(ElementCondition::Value);
        }
        fn has_expression(filter: &Document) -> bool {
            filter.iter().any(|(name, operand)| match name.as_str() {
                "$and" | "$or" | "$nor" => operand
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_document)
                    .any(has_expression),
                name => matches!(name, "$expr" | "$sampleRate" | "$where" | "$text"),
            })
        }
        ensure!(
            !has_expression(specification),
            BAD,
            "$elemMatch cannot hold an operator on the whole document"
        );
        self.filter(specification).map(ElementCondition::Fields)
    }

    fn top_level_operator(&mut self, name: &str, operand: &Value) -> Result<Filter> {
        Ok(match name {
            "$and" => Filter::all(self.filters(name, operand)?),
            "$or" => match <[Filter; 1]>::try_from(self.filters(name, operand)?) {
                Ok([only]) => only,
                Err(alternatives) => Filter::Or(alternatives),
            },
            "$nor" => not(Filter::Or(self.filters(name, operand)?)),
            "$expr" => Filter::from_expr(self.expression(operand)?),
            "$jsonSchema" => Filter::Path(Path::default(), Predicate::Schema(Schema::parse(operand)?.into())),
            "$sampleRate" => {
                let is_rate = operand.as_f64().is_some_and(|rate| (0.0..=1.0).contains(&rate));
                ensure!(is_rate, BAD, "$sampleRate takes a number from 0 to 1, not {operand}");
                let draw = doc! {"$lt": vec![doc! {"$rand": Document::new()}.into(), operand.clone()]};
                Filter::from_expr(self.expression(&draw.into())?)
            }
            "$alwaysTrue" | "$alwaysFalse" => {
                ensure!(
                    operand.as_exact_i64() == Some(1),
                    Code::FAILED_TO_PARSE,
                    "{name} takes 1, not {operand}"
                );
                if name == "$alwaysTrue" { Filter::ALWAYS } else { Filter::NEVER }
            }
            "$comment" => Filter::ALWAYS,
            "$where" => fail!(Code::NOT_SUPPORTED, "balde runs no JavaScript, so no $where: use $expr"),
            "$text" => fail!(Code::NOT_SUPPORTED, "balde has no text indexes, so no $text: use $regex"),
            _ => fail!(BAD, "{name} is not a top-level operator that balde knows"),
        })
    }

    fn filters(&mut self, name: &str, value: &Value) -> Result<Vec<Filter>> {
        let items = value.as_array().unwrap_or_default();
        ensure!(!items.is_empty(), BAD, "{name} takes an array of at least one filter");
        let parse = |item: &Value| match item {
            Value::Document(document) => self.filter(document),
            _ => fail!(BAD, "the filters of {name} must be objects, not {}", item.ty()),
        };
        items.iter().map(parse).collect()
    }

    /// A value without an operator: a regular expression to match, or a value to be equal to.
    fn literal(&mut self, path: &Path, value: &Value) -> Result<Filter> {
        match value {
            Value::Regex(_) => Ok(Filter::Path(path.clone(), regex(value, &Value::Missing)?)),
            _ => self.operator(path, "$eq", value),
        }
    }

    fn operators(&mut self, path: &Path, operators: &Document) -> Result<Filter> {
        ensure!(
            !geo::is_near(operators),
            BAD,
            "$near and $nearSphere sort, so they can stand only at the top of a query's filter; a pipeline has $geoNear"
        );
        let conjuncts = operators.iter().map(|(name, operand)| match name.as_str() {
            "$regex" => Ok(Filter::Path(path.clone(), regex(operand, operators.get("$options"))?)),
            "$options" if operators.contains("$regex") => Ok(Filter::ALWAYS),
            "$options" => fail!(BAD, "$options needs a $regex"),
            _ => self.operator(path, name, operand),
        });
        Ok(Filter::all(conjuncts.collect::<Result<Vec<_>>>()?))
    }

    fn operator(&mut self, path: &Path, name: &str, operand: &Value) -> Result<Filter> {
        let predicate = match (name, operand) {
            ("$ne" | "$lt" | "$lte" | "$gt" | "$gte", Value::Regex(_)) => {
                fail!(BAD, "{name} cannot take a regular expression")
            }
            ("$ne", _) => return self.operator(path, "$eq", operand).map(not),
            _ if let Some(comparison) = Comparison::named(name) => {
                self.collated(&[operand], |mut keys| Predicate::Compare(comparison, keys.remove(0)))?
            }
            ("$in", Value::Array(members)) => self.membership(members)?,
            ("$nin", Value::Array(_)) => return self.operator(path, "$in", operand).map(not),
            ("$all", Value::Array(members)) => return self.all_of(path, members),
            ("$in" | "$nin" | "$all", _) => fail!(BAD, "{name} takes an array, not {}", operand.ty()),
            ("$exists", _) if operand.is_truthy() => Predicate::Exists,
            ("$exists", _) => return Ok(not(Filter::Path(path.clone(), Predicate::Exists))),
            ("$not", Value::Regex(_)) => return self.literal(path, operand).map(not),
            ("$not", Value::Document(operators)) if !operators.is_empty() => {
                return self.operators(path, operators).map(not);
            }
            ("$not", _) => fail!(BAD, "$not takes a regular expression or an object of operators"),
            ("$type", _) => Predicate::Type(Types::parse(operand)?),
            ("$mod", _) => Predicate::Mod(Modulo::parse(operand)?),
            ("$bitsAllSet" | "$bitsAllClear" | "$bitsAnySet" | "$bitsAnyClear", _) => {
                Predicate::Bits(Bits::parse(name, operand)?.into())
            }
            ("$size", _) => match operand.as_exact_i64().map(i32::try_from) {
                Some(Ok(size @ 0..)) => Predicate::Size(size as usize),
                _ => fail!(BAD, "$size takes a whole number that is not negative, not {operand}"),
            },
            ("$elemMatch", Value::Document(condition)) => {
                Predicate::ElemMatch(self.element_condition(condition)?.into())
            }
            ("$elemMatch", _) => fail!(BAD, "$elemMatch takes an object, not {}", operand.ty()),
            ("$geoWithin" | "$within" | "$geoIntersects", _) => {
                Predicate::Geo(Region::parse(name, operand, &self.context)?.into())
            }
            _ => fail!(BAD, "{name} is not an operator that balde knows"),
        };
        Ok(Filter::Path(path.clone(), predicate))
    }

    /// The predicate that `compare` makes of the operands, under the query's collation.
    fn collated(
        &self,
        operands: &[&Value],
        compare: impl FnOnce(Vec<Value>) -> Predicate,
    ) -> Result<Predicate> {
        let is_defined = operands.iter().all(|operand| !matches!(operand, Value::Undefined));
        ensure!(is_defined, BAD, "a filter cannot compare with undefined");
        let predicate =
            compare(operands.iter().map(|operand| self.collator.key(operand).into_owned()).collect());
        if self.collator.is_simple() || !operands.iter().copied().any(holds_strings) {
            return Ok(predicate);
        }
        Ok(Predicate::Collated(self.collator.clone(), predicate.into()))
    }

    fn membership(&self, members: &[Value]) -> Result<Predicate> {
        ensure!(
            members.iter().all(|member| as_operators(member).is_none()),
            BAD,
            "$in cannot hold operators"
        );
        let (patterns, values): (Vec<_>, Vec<_>) =
            members.iter().partition(|member| matches!(member, Value::Regex(_)));
        let equality = self.collated(&values, |keys| Predicate::In(Arc::new(keys.into_iter().collect())));
        if patterns.is_empty() {
            return equality;
        }
        let patterns = patterns.into_iter().map(|pattern| regex(pattern, &Value::Missing));
        [equality].into_iter().chain(patterns).collect::<Result<_>>().map(Predicate::AnyOf)
    }

    fn all_of(&mut self, path: &Path, members: &[Value]) -> Result<Filter> {
        let Some(first) = members.first() else { return Ok(Filter::NEVER) };
        let has_conditions = first_name(first) == Some("$elemMatch");
        let conjuncts = members.iter().map(|member| match (has_conditions, first_name(member)) {
            (true, Some(name @ "$elemMatch")) => self.operator(path, name, member.field(name)),
            (false, name) if name.is_none_or(|name| !ON_FIELDS.contains(&name)) => self.literal(path, member),
            _ => fail!(BAD, "$all takes either values alone or $elemMatch conditions alone"),
        });
        Ok(Filter::all(conjuncts.collect::<Result<Vec<_>>>()?))
    }
}
