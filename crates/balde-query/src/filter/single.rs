//! Testing one value at a time: for `$elemMatch`, the positional `$`, and updates.

use balde_value::{Document, Str, Value, Vector};

use super::path::{Hit, hit_at};
use super::{Filter, Trial};
use crate::{Context, Result};

/// What `$elemMatch` asks of an item of an array.
pub enum ElementCondition {
    /// Operators on the item itself, which all have the empty path.
    Value(Filter),
    /// A filter on the item's fields.
    Fields(Filter),
}

impl ElementCondition {
    pub fn matches(&self, item: &Value, context: &Context) -> Result<bool> {
        Trial::run(context, |trial| self.test(item, trial))
    }

    /// The position of the first item that passes.
    pub fn position(&self, items: &[Value], context: &Context) -> Result<Option<usize>> {
        Trial::run(context, |trial| items.iter().position(|item| self.test(item, trial)))
    }

    pub(super) fn test(&self, item: &Value, trial: &Trial) -> bool {
        match (self, item) {
            (ElementCondition::Value(filter), _) | (ElementCondition::Fields(filter), Value::Document(_)) => {
                filter.hit(item, trial).is_some()
            }
            // An array in an array counts as the document that it is in BSON.
            (ElementCondition::Fields(filter), Value::Array(items)) => {
                let fields =
                    items.iter().enumerate().map(|(i, item)| (Str::from(i.to_string()), item.clone()));
                filter.hit(&fields.collect::<Document>().into(), trial).is_some()
            }
            _ => false,
        }
    }

    pub(super) fn with_sorted_keys(&self) -> ElementCondition {
        match self {
            ElementCondition::Value(filter) => ElementCondition::Value(filter.with_sorted_keys()),
            ElementCondition::Fields(filter) => ElementCondition::Fields(filter.with_sorted_keys()),
        }
    }
}

impl Filter {
    pub fn matches(&self, document: &Value, context: &Context) -> Result<bool> {
        Trial::run(context, |trial| self.hit(document, trial).is_some())
    }

    /// What the positional `$` stands for: the position in an array at which `document` passed.
    /// If several conditions searched arrays, the last counts. Those under `$or` or `$not` do not.
    pub fn matched_position(&self, document: &Value, context: &Context) -> Result<Option<usize>> {
        Trial::run(context, |trial| self.hit(document, trial)?.0)
    }

    fn hit(&self, value: &Value, trial: &Trial) -> Option<Hit> {
        match self {
            Filter::And(conjuncts) => conjuncts.iter().try_fold(Hit(None), |earlier, conjunct| {
                Some(Hit(conjunct.hit(value, trial)?.0.or(earlier.0)))
            }),
            Filter::Or(alternatives) => {
                Hit::when(alternatives.iter().any(|alternative| alternative.hit(value, trial).is_some()))
            }
            Filter::Not(inner) => Hit::when(inner.hit(value, trial).is_none()),
            Filter::Path(path, predicate) if path.is_empty() => predicate.hit(value, trial),
            Filter::Path(path, predicate) => hit_at(value, path, predicate, trial),
            Filter::Expr(_) => {
                let rows = self.select(&Vector::Const(value.clone(), 1), trial.context);
                Hit::when(trial.settle(rows.map(|rows| rows.any())))
            }
        }
    }

    fn with_sorted_keys(&self) -> Filter {
        let each = |filters: &[Filter]| filters.iter().map(Filter::with_sorted_keys).collect();
        match self {
            Filter::And(conjuncts) => Filter::And(each(conjuncts)),
            Filter::Or(alternatives) => Filter::Or(each(alternatives)),
            Filter::Not(inner) => Filter::Not(inner.with_sorted_keys().into()),
            Filter::Path(path, predicate) => Filter::Path(path.clone(), predicate.with_sorted_keys()),
            Filter::Expr(_) => self.clone(),
        }
    }
}
