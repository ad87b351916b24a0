//! The update operators on arrays: `$push`, `$addToSet`, `$pop`, `$pull` and `$pullAll`.

use balde_value::{Document, Value, doc};
use hashbrown::HashSet;

use crate::filter::ElementCondition;
use crate::sort::ItemOrder;
use crate::{Code, Collator, Context, Options, Parser, Result, ensure, error, fail};

const BAD: Code = Code::BAD_VALUE;

pub enum ArrayChange {
    Push(Push),
    AddToSet(Vec<Value>, Collator),
    PopFirst,
    PopLast,
    Pull(Pulled),
}

#[derive(Default)]
pub struct Push {
    items: Vec<Value>,
    position: Option<i64>,
    order: Option<ItemOrder>,
    slice: Option<i64>,
}

/// Which items are removed.
pub enum Pulled {
    /// Those with one of these collation keys.
    Equal(HashSet<Value>, Collator),
    /// Those that pass as the only field of a document, whose name is empty.
    Values(crate::Filter),
    Documents(ElementCondition),
}

fn items_of(name: &str, operand: &Value, code: Code) -> Result<Vec<Value>> {
    let items = operand.as_array().map(<[Value]>::to_vec);
    items.ok_or_else(|| error!(code, "{name} takes an array, not {}", operand.ty()))
}

/// The index that is `offset` from the start, or from the end if it is negative.
fn index_at(offset: i64, len: usize) -> usize {
    let distance = (offset.unsigned_abs() as usize).min(len);
    if offset < 0 { len - distance } else { distance }
}

impl Push {
    fn parse(clauses: &Document, collator: &Collator) -> Result<Push> {
        let mut options = Options::new("$push", clauses);
        let [each, position, order, slice] =
            ["$each", "$position", "$sort", "$slice"].map(|name| options.take(name));
        options.finish_with(BAD)?;
        let whole = |name: &str, number: Value| match number.as_exact_i64() {
            None if !number.is_missing() => fail!(BAD, "{name} takes a whole number, not {number}"),
            whole => Ok(whole),
        };
        let order = (!order.is_missing()).then(|| ItemOrder::parse(&order, collator));
        Ok(Push {
            items: items_of("$each", &each, BAD)?,
            position: whole("$position", position)?,
            order: order.transpose().map_err(|error| error!(BAD, "{}", error.message))?,
            slice: whole("$slice", slice)?,
        })
    }

    fn apply(&self, old: &[Value]) -> Vec<Value> {
        let (before, after) = old.split_at(index_at(self.position.unwrap_or(i64::MAX), old.len()));
        let mut items = [before, &self.items, after].concat();
        if let Some(order) = &self.order {
            items = order.sorted(&items);
        }
        match self.slice {
            Some(count @ ..0) => drop(items.drain(..index_at(count, items.len()))),
            Some(count) => items.truncate(count as usize),
            None => {}
        }
        items
    }
}

impl Pulled {
    fn equal_to(values: &[Value], collator: &Collator) -> Pulled {
        Pulled::Equal(values.iter().map(|value| collator.key(value).into_owned()).collect(), collator.clone())
    }

    fn contains(&self, item: &Value, context: &Context) -> Result<bool> {
        match self {
            Pulled::Equal(keys, collator) => Ok(keys.contains(&*collator.key(item))),
            Pulled::Values(filter) => filter.matches(&doc! {"": item.clone()}.into(), context),
            Pulled::Documents(condition) => {
                Ok(item.as_document().is_some() && condition.matches(item, context)?)
            }
        }
    }
}

impl ArrayChange {
    pub fn push(parser: &Parser, operand: &Value) -> Result<ArrayChange> {
        Ok(ArrayChange::Push(match operand {
            Value::Document(clauses) if clauses.contains("$each") => Push::parse(clauses, &parser.collator)?,
            _ => Push { items: vec![operand.clone()], ..Push::default() },
        }))
    }

    pub fn add_to_set(parser: &Parser, operand: &Value) -> Result<ArrayChange> {
        let items = match operand {
            Value::Document(clauses) if clauses.first().is_some_and(|(name, _)| name == "$each") => {
                let items = items_of("$each", clauses.get("$each"), Code::TYPE_MISMATCH)?;
                ensure!(clauses.len() == 1, BAD, "$addToSet takes nothing beside $each");
                items
            }
            _ => vec![operand.clone()],
        };
        Ok(ArrayChange::AddToSet(items, parser.collator.clone()))
    }

    pub fn pop(operand: &Value) -> Result<ArrayChange> {
        match operand.as_exact_i64() {
            Some(-1) => Ok(ArrayChange::PopFirst),
            Some(1) => Ok(ArrayChange::PopLast),
            _ => fail!(Code::FAILED_TO_PARSE, "$pop takes 1 or -1, not {operand}"),
        }
    }

    pub fn pull(parser: &mut Parser, operand: &Value) -> Result<ArrayChange> {
        let first = operand.as_document().and_then(Document::first);
        ensure!(
            first.is_none_or(|(name, _)| name != "$not"),
            BAD,
            "the condition of $pull cannot start with $not"
        );
        Ok(ArrayChange::Pull(match operand {
            Value::Document(filter) if !ElementCondition::is_on_value(filter) => {
                super::parse::add_top_level_names(filter, &mut Vec::new())?;
                Pulled::Documents(ElementCondition::Fields(parser.filter(filter)?))
            }
            Value::Document(_) | Value::Regex(_) => {
                Pulled::Values(parser.filter(&doc! {"": operand.clone()})?)
            }
            _ => Pulled::equal_to(std::slice::from_ref(operand), &parser.collator),
        }))
    }

    pub fn pull_all(parser: &Parser, operand: &Value) -> Result<ArrayChange> {
        Ok(ArrayChange::Pull(Pulled::equal_to(&items_of("$pullAll", operand, BAD)?, &parser.collator)))
    }

    /// The new value of `field`, or nothing to leave it.
    pub fn apply(&self, old: &Value, field: &str, context: &Context) -> Result<Option<Value>> {
        let pops = matches!(self, ArrayChange::PopFirst | ArrayChange::PopLast);
        let items = match old {
            Value::Array(items) => &items[..],
            Value::Missing if pops || matches!(self, ArrayChange::Pull(_)) => return Ok(None),
            Value::Missing => &[],
            _ => {
                let code = if pops { Code::TYPE_MISMATCH } else { BAD };
                fail!(code, "the update needs an array, but '{field}' is {}", old.ty())
            }
        };
        let new = match self {
            ArrayChange::Push(push) => push.apply(items),
            ArrayChange::AddToSet(added, collator) => with_added(items, added, collator),
            ArrayChange::PopFirst => items[items.len().min(1)..].to_vec(),
            ArrayChange::PopLast => items[..items.len().saturating_sub(1)].to_vec(),
            ArrayChange::Pull(pulled) => {
                let mut kept = Vec::with_capacity(items.len());
                for item in items {
                    context.check()?;
                    kept.extend((!pulled.contains(item, context)?).then(|| item.clone()));
                }
                kept
            }
        };
        Ok(Some(new.into()))
    }
}

fn with_added(items: &[Value], added: &[Value], collator: &Collator) -> Vec<Value> {
    let mut absent: HashSet<_> = added.iter().map(|item| collator.key(item)).collect();
    for item in items {
        absent.remove(&collator.key(item));
    }
    items.iter().chain(added.iter().filter(|item| absent.remove(&collator.key(item)))).cloned().collect()
}
