//! The tests that a filter makes of one value.

use std::sync::Arc;

use balde_value::vector::{Bitmap, TypeSummary};
use balde_value::{Type, Value, Vector};
use hashbrown::HashSet;

use super::operands::{Bits, Modulo, Pattern, Types};
use super::path::Hit;
use super::schema::Schema;
use super::{ElementCondition, Trial, Verdict};
use crate::Collator;
use crate::expr::Comparison;
use crate::geo::Region;

/// Up to this many values, `$in` is quicker as a typed comparison with each than as a lookup.
const MAX_COMPARED_MEMBERS: usize = 16;

#[derive(Clone)]
pub enum Predicate {
    /// Never "not equal", which is the negation of a whole path's test.
    Compare(Comparison, Value),
    In(Arc<HashSet<Value>>),
    /// A comparison or an `In` whose operands are collation keys, to be made with the value's key.
    /// Operands that hold no string are never wrapped in this.
    Collated(Collator, Box<Predicate>),
    /// An `$in` with regular expressions.
    AnyOf(Arc<[Predicate]>),
    Exists,
    Type(Types),
    Regex(Arc<Pattern>),
    Mod(Modulo),
    Bits(Arc<Bits>),
    Size(usize),
    ElemMatch(Arc<ElementCondition>),
    Schema(Arc<Schema>),
    Geo(Arc<Region>),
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

fn compare(comparison: Comparison, value: &Value, operand: &Value) -> bool {
    // NaN is equal to itself, but neither above nor below any number.
    is_comparable(value.ty(), operand)
        && (value.is_nan() == operand.is_nan() || !operand.is_number())
        && comparison.holds(as_operand(value).cmp(operand))
}

fn integer_rows(flat: &Vector, test: impl Fn(i64) -> bool) -> Option<Bitmap> {
    let Vector::Ints(ints) = flat else { return None };
    Some(Bitmap::from_slice(&ints.map(test), |&passes| passes))
}

impl Predicate {
    /// Whether an array also passes if one of its items does.
    pub(super) fn opens_arrays(&self) -> bool {
        !matches!(self, Predicate::Size(_) | Predicate::ElemMatch(_) | Predicate::Schema(_))
    }

    /// Whether testing a row costs more than picking it out from among those that already failed.
    pub(super) fn is_costly(&self) -> bool {
        matches!(
            self,
            Predicate::Regex(_) | Predicate::ElemMatch(_) | Predicate::Schema(_) | Predicate::Geo(_)
        )
    }

    /// False if no value of this type passes.
    fn admits(&self, ty: Type) -> bool {
        match self {
            Predicate::Exists => ty != Type::Missing,
            Predicate::Type(types) => types.contains(ty),
            Predicate::Regex(_) => matches!(ty, Type::String | Type::Symbol | Type::Regex),
            Predicate::Mod(_) => ty.is_number(),
            Predicate::Bits(_) => ty.is_number() || ty == Type::Binary,
            Predicate::Size(_) | Predicate::ElemMatch(_) => ty == Type::Array,
            Predicate::Geo(_) => matches!(ty, Type::Array | Type::Document),
            _ => true,
        }
    }

    pub(super) fn hit(&self, value: &Value, trial: &Trial) -> Option<Hit> {
        Hit::when(match self {
            _ if !trial.allows(1) => false,
            Predicate::Compare(comparison, operand) => compare(*comparison, value, operand),
            Predicate::In(members) => members.contains(as_operand(value)),
            Predicate::Collated(collator, inner) => return inner.hit(&collator.key(value), trial),
            Predicate::AnyOf(each) => return each.iter().find_map(|inner| inner.hit(value, trial)),
            Predicate::Exists | Predicate::Type(_) => self.admits(value.ty()),
            Predicate::Regex(pattern) => pattern.test(value, trial),
            Predicate::Mod(modulo) => modulo.test(value),
            Predicate::Bits(bits) => bits.test(value),
            Predicate::Size(size) => value.as_array()?.len() == *size,
            Predicate::ElemMatch(condition) => {
                return Hit::among(value.as_array()?, |item| condition.test(item, trial));
            }
            Predicate::Schema(schema) => schema.test(value, trial),
            Predicate::Geo(region) => region.test(value, trial),
        })
    }

    /// The rows of a flat vector that pass, if a typed loop can tell. It holds no arrays.
    pub(super) fn typed_rows(&self, flat: &Vector, trial: &Trial) -> Option<Bitmap> {
        let ty = flat.uniform_type()?;
        let or = |mut rows: Bitmap, more: Option<Bitmap>| {
            rows |= &more?;
            Some(rows)
        };
        let none = || Bitmap::zeros(flat.len());
        match (self, flat) {
            (_, Vector::Const(..)) => None,
            _ if !self.admits(ty) => Some(none()),
            (Predicate::Compare(comparison, operand), _) => compare_rows(*comparison, flat, operand),
            (Predicate::In(members), _) if members.len() <= MAX_COMPARED_MEMBERS => members
                .iter()
                .try_fold(none(), |rows, member| or(rows, compare_rows(Comparison::EQUAL, flat, member))),
            (Predicate::Collated(_, inner), _) if ty.fixed_size().is_some() => inner.typed_rows(flat, trial),
            (Predicate::AnyOf(each), _) => {
                each.iter().try_fold(none(), |rows, inner| or(rows, inner.typed_rows(flat, trial)))
            }
            (Predicate::Exists | Predicate::Type(_), _) => Some(Bitmap::filled(flat.len(), true)),
            (Predicate::Regex(pattern), Vector::Raw(raw)) if ty == Type::String => {
                let test = |row| pattern.test_text(&String::from_utf8_lossy(raw.get(row)), trial);
                Some(Bitmap::from_fn(raw.len(), test))
            }
            (Predicate::Mod(modulo), _) => integer_rows(flat, |integer| modulo.test_integer(integer)),
            (Predicate::Bits(bits), _) => integer_rows(flat, |integer| bits.test_integer(integer)),
            (Predicate::Geo(region), _) => region.typed_rows(flat, trial),
            _ => None,
        }
    }

    /// Like [`Predicate::typed_rows`], for a vector of arrays.
    pub(super) fn typed_arrays(&self, flat: &Vector, trial: &Trial) -> Option<Bitmap> {
        if let Predicate::Geo(region) = self { region.typed_rows(flat, trial) } else { None }
    }

    /// What can be said of the values of one type in a page.
    pub(super) fn verdict(&self, summary: &TypeSummary) -> Verdict {
        let ty = summary.ty;
        let only = summary.bounds.as_ref().and_then(|(min, max)| (min == max).then_some(min));
        match (self, only) {
            (Predicate::Exists | Predicate::Type(_), _) if self.admits(ty) => Verdict::Always,
            _ if ty == Type::Array => Verdict::Maybe,
            _ if !self.admits(ty) => Verdict::Never,
            (Predicate::Compare(comparison, operand), Some(only)) => {
                compare(*comparison, only, operand).into()
            }
            (Predicate::Compare(comparison, operand), None) => compare_verdict(*comparison, summary, operand),
            (Predicate::In(members), Some(only)) => members.contains(as_operand(only)).into(),
            (Predicate::In(members), None) => {
                let mut verdicts =
                    members.iter().map(|member| compare_verdict(Comparison::EQUAL, summary, member));
                verdicts.find(|&verdict| verdict != Verdict::Never).unwrap_or(Verdict::Never)
            }
            // The bounds of strings are in the order of their bytes.
            (Predicate::Collated(_, inner), _) if ty.fixed_size().is_some() => inner.verdict(summary),
            (Predicate::AnyOf(each), _) => {
                each.iter().map(|inner| inner.verdict(summary)).max().unwrap_or(Verdict::Never)
            }
            (Predicate::Mod(modulo), Some(only)) => modulo.test(only).into(),
            (Predicate::Bits(bits), Some(only)) if ty.is_number() => bits.test(only).into(),
            _ => Verdict::Maybe,
        }
    }

    /// The values that alone pass, if the predicate is a test of equality without a collation.
    pub fn equal_values(&self) -> Option<Vec<&Value>> {
        match self {
            Predicate::Compare(Comparison::EQUAL, operand) => Some(vec![operand]),
            Predicate::In(members) => Some(members.iter().collect()),
            _ => None,
        }
    }

    /// The predicate with sorted keys in the values that equality is tested against.
    pub(super) fn with_sorted_keys(&self) -> Predicate {
        match self {
            Predicate::Compare(Comparison::EQUAL, operand) => {
                Predicate::Compare(Comparison::EQUAL, operand.with_sorted_keys())
            }
            Predicate::In(members) => {
                Predicate::In(Arc::new(members.iter().map(Value::with_sorted_keys).collect()))
            }
            Predicate::Collated(collator, inner) => {
                Predicate::Collated(collator.clone(), inner.with_sorted_keys().into())
            }
            Predicate::AnyOf(each) => {
                Predicate::AnyOf(each.iter().map(Predicate::with_sorted_keys).collect())
            }
            Predicate::ElemMatch(condition) => Predicate::ElemMatch(condition.with_sorted_keys().into()),
            _ => self.clone(),
        }
    }
}
