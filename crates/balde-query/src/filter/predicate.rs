//! The tests that a filter makes of one value.

use std::sync::Arc;

use balde_value::vector::{Bitmap, TypeSummary};
use balde_value::{Type, Value, Vector};
use hashbrown::HashSet;

use super::Verdict;
use crate::expr::Comparison;

/// Up to this many values, `$in` is quicker as a typed comparison with each than as a lookup.
const MAX_COMPARED_MEMBERS: usize = 16;

#[derive(Clone)]
pub enum Predicate {
    /// Never "not equal", which is the negation of a whole path's test.
    Compare(Comparison, Value),
    In(Arc<HashSet<Value>>),
    Exists,
}

/// To a filter, what is missing is null.
fn as_operand(value: &Value) -> &Value {
    if value.is_missing() { &Value::Null } else { value }
}

/// Values of other ranks never pass, except against the two ends of the order.
fn is_comparable(ty: Type, operand: &Value) -> bool {
    let ty = if ty == Type::Missing { Type::Null } else { ty };
    ty.rank() == operand.ty().rank() || matches!(operand, Value::MinKey | Value::MaxKey)
}

fn compare_rows(comparison: Comparison, flat: &Vector, operand: &Value) -> Option<Bitmap> {
    if !is_comparable(flat.uniform_type()?, operand) {
        return Some(Bitmap::zeros(flat.len()));
    }
    let mut rows = comparison.typed_rows(flat, operand)?;
    if let (Vector::Doubles(doubles), true) = (flat, comparison.less && operand.is_number()) {
        rows &= &Bitmap::from_slice(doubles, |double| !double.is_nan());
    }
    Some(rows)
}

fn compare_verdict(comparison: Comparison, summary: &TypeSummary, operand: &Value) -> Verdict {
    match &summary.bounds {
        _ if !is_comparable(summary.ty, operand) => Verdict::Never,
        Some((min, max)) if !min.is_nan() && !operand.is_nan() => {
            let (lowest, highest) = (min.cmp(operand), max.cmp(operand));
            let outcomes =
                [-1, 0, 1].map(|sign| sign.cmp(&0)).into_iter().filter(|o| (lowest..=highest).contains(o));
            outcomes
                .map(|outcome| Verdict::from(comparison.holds(outcome)))
                .reduce(Verdict::across)
                .unwrap_or(Verdict::Maybe)
        }
        _ => Verdict::Maybe,
    }
}

impl Predicate {
    pub fn test(&self, value: &Value) -> bool {
        match self {
            // NaN is equal to itself, but neither above nor below any number.
            Predicate::Compare(comparison, operand) => {
                is_comparable(value.ty(), operand)
                    && (value.is_nan() == operand.is_nan() || !operand.is_number())
                    && comparison.holds(as_operand(value).cmp(operand))
            }
            Predicate::In(members) => members.contains(as_operand(value)),
            Predicate::Exists => !value.is_missing(),
        }
    }

    /// The rows of a flat vector that pass, if a typed loop can tell. It holds no arrays.
    pub(super) fn typed_rows(&self, flat: &Vector) -> Option<Bitmap> {
        match self {
            _ if matches!(flat, Vector::Const(..)) => None,
            Predicate::Compare(comparison, operand) => compare_rows(*comparison, flat, operand),
            Predicate::In(members) if members.len() <= MAX_COMPARED_MEMBERS => {
                members.iter().try_fold(Bitmap::zeros(flat.len()), |mut rows, member| {
                    rows |= &compare_rows(Comparison::EQUAL, flat, member)?;
                    Some(rows)
                })
            }
            Predicate::In(_) => None,
            Predicate::Exists => Some(Bitmap::filled(flat.len(), true)),
        }
    }

    /// What can be said of the values of one type in a page.
    pub(super) fn verdict(&self, summary: &TypeSummary) -> Verdict {
        match (self, &summary.bounds) {
            (Predicate::Exists, _) => (summary.ty != Type::Missing).into(),
            _ if summary.ty == Type::Array => Verdict::Maybe,
            (_, Some((min, max))) if min == max => self.test(min).into(),
            (Predicate::Compare(comparison, operand), _) => compare_verdict(*comparison, summary, operand),
            (Predicate::In(members), _) => {
                let verdicts =
                    members.iter().map(|member| compare_verdict(Comparison::EQUAL, summary, member));
                verdicts.max().unwrap_or(Verdict::Never)
            }
        }
    }

    /// The values that alone pass, if the predicate is a test of equality.
    pub fn equal_values(&self) -> Option<Vec<&Value>> {
        match self {
            Predicate::Compare(Comparison::EQUAL, operand) => Some(vec![operand]),
            Predicate::In(members) => Some(members.iter().collect()),
            _ => None,
        }
    }

    /// Sorts the keys in the values that equality is tested against.
    pub(super) fn sort_keys(&mut self) {
        match self {
            Predicate::Compare(Comparison::EQUAL, operand) => *operand = operand.with_sorted_keys(),
            Predicate::In(members) => {
                *members = Arc::new(members.iter().map(Value::with_sorted_keys).collect())
            }
            _ => {}
        }
    }
}
