//! What a filter implies, so that a scan can avoid reading rows that cannot pass.

use balde_value::vector::Summary;
use balde_value::{Fields, Path, Str, Type, Value, Vector};

use super::{Condition, Filter, Predicate};
use crate::expr::{Comparison, Expr};
use crate::{Collator, Context, Result, SeriesFields};

/// Whether the rows of a page pass, as far as its statistics tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Never,
    Maybe,
    Always,
}

impl From<bool> for Verdict {
    fn from(passes: bool) -> Verdict {
        if passes { Verdict::Always } else { Verdict::Never }
    }
}

impl Verdict {
    /// The verdict on two sets of rows together.
    pub(super) fn across(self, other: Verdict) -> Verdict {
        if self == other { self } else { Verdict::Maybe }
    }
}

impl Filter {
    fn children(&self) -> &[Filter] {
        match self {
            Filter::And(filters) | Filter::Or(filters) => filters,
            Filter::Not(inner) => std::slice::from_ref(inner),
            _ => &[],
        }
    }

    pub(crate) fn any(&self, test: &impl Fn(&Filter) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.any(test))
    }

    pub fn add_fields(&self, fields: &mut Fields) {
        match self {
            Filter::Path(path, _) => fields.add(path),
            Filter::Expr(Condition(expr)) => expr.add_fields(fields),
            _ => self.children().iter().for_each(|child| child.add_fields(fields)),
        }
    }

    /// The parts of a document that the filter reads.
    pub fn fields(&self) -> Fields {
        let mut fields = Fields::NONE;
        self.add_fields(&mut fields);
        fields
    }

    /// Whether it can be tested on the field `name` alone, once for all rows that share its value.
    pub fn depends_only_on(&self, name: &str) -> bool {
        self.fields().is_within(name) && !self.is_random()
    }

    pub(crate) fn is_random(&self) -> bool {
        self.any(&|filter| matches!(filter, Filter::Expr(Condition(expr)) if expr.is_random()))
    }

    pub fn apply_to(&self, rows: &Vector, context: &Context) -> Result<Vector> {
        Ok(rows.filter(&self.select(rows, context)?))
    }

    /// A filter on the field `name` alone that lets through at least what this one does.
    pub fn implied_for(&self, name: &str) -> Filter {
        match self {
            _ if self.depends_only_on(name) => self.clone(),
            Filter::And(conjuncts) => {
                Filter::all(conjuncts.iter().map(|conjunct| conjunct.implied_for(name)))
            }
            Filter::Or(alternatives) => {
                let implied: Vec<Filter> =
                    alternatives.iter().map(|filter| filter.implied_for(name)).collect();
                let is_useless =
                    |filter: &Filter| filter.is_always() || filter.any(&|f| matches!(f, Filter::Expr(_)));
                if implied.iter().any(is_useless) { Filter::ALWAYS } else { Filter::Or(implied) }
            }
            _ => Filter::ALWAYS,
        }
    }

    /// The first and last time at which a row can pass, and whether every row in between does.
    pub fn time_bounds(&self, time_field: &str) -> (i64, i64, bool) {
        self.date_bounds(&[time_field])
    }

    /// Like [`Filter::time_bounds`], for a path at which every row has a date.
    pub(crate) fn date_bounds(&self, dates: &[&str]) -> (i64, i64, bool) {
        const UNKNOWN: (i64, i64, bool) = (i64::MIN, i64::MAX, false);
        let bounds = self.children().iter().map(|child| child.date_bounds(dates));
        match self {
            Filter::And(_) => {
                bounds.fold((i64::MIN, i64::MAX, true), |a, b| (a.0.max(b.0), a.1.min(b.1), a.2 && b.2))
            }
            Filter::Or(_) => {
                bounds.fold((i64::MAX, i64::MIN, false), |a, b| (a.0.min(b.0), a.1.max(b.1), false))
            }
            Filter::Path(path, predicate) if path[..] == *dates => match predicate {
                Predicate::Compare(comparison, operand) => comparison
                    .integer_range(Type::Date, operand)
                    .map_or(UNKNOWN, |(first, last)| (first, last, true)),
                Predicate::In(members) => {
                    let dates = members
                        .iter()
                        .filter(|member| member.ty() == Type::Date)
                        .filter_map(Value::as_integer_like);
                    dates.fold((i64::MAX, i64::MIN, false), |(first, last, _), ms| {
                        (first.min(ms), last.max(ms), false)
                    })
                }
                _ => UNKNOWN,
            },
            _ => UNKNOWN,
        }
    }

    pub fn verdict(&self, summary_of: &impl Fn(&[Str]) -> Result<Option<Summary>>) -> Result<Verdict> {
        let mut verdicts = self.children().iter().map(|child| child.verdict(summary_of));
        match self {
            Filter::And(_) => verdicts.try_fold(Verdict::Always, |all, verdict| Ok(all.min(verdict?))),
            Filter::Or(_) => verdicts.try_fold(Verdict::Never, |any, verdict| Ok(any.max(verdict?))),
            Filter::Not(inner) => Ok(match inner.verdict(summary_of)? {
                Verdict::Maybe => Verdict::Maybe,
                verdict => (verdict == Verdict::Never).into(),
            }),
            Filter::Path(path, _) if path.is_empty() => Ok(Verdict::Maybe),
            Filter::Path(path, predicate) => {
                let types = summary_of(path)?.unwrap_or_default().0;
                Ok(types
                    .iter()
                    .map(|summary| predicate.verdict(summary))
                    .reduce(Verdict::across)
                    .unwrap_or(Verdict::Maybe))
            }
            Filter::Expr(_) => Ok(Verdict::Maybe),
        }
    }

    /// The same filter on documents from which `origin` made these, if each path that it reads
    /// is there under the same or another name.
    pub(crate) fn renamed(&self, origin: &impl Fn(&Path) -> Option<Expr>) -> Option<Filter> {
        let children =
            || self.children().iter().map(|child| child.renamed(origin)).collect::<Option<Vec<_>>>();
        Some(match self {
            Filter::And(_) => Filter::And(children()?),
            Filter::Or(_) => Filter::Or(children()?),
            Filter::Not(inner) => Filter::Not(inner.renamed(origin)?.into()),
            // Filters and expressions follow arrays differently, so only the first name may change.
            Filter::Path(path, predicate) => match origin(path)? {
                Expr::Field(renamed) if renamed.get(1..) == path.get(1..) => {
                    Filter::Path(renamed, predicate.clone())
                }
                _ => return None,
            },
            Filter::Expr(Condition(expr)) => {
                let plain = |path: &Path| {
                    origin(path).filter(|origin| matches!(origin, Expr::Field(_) | Expr::Const(_)))
                };
                Filter::Expr(Condition(expr.substitute(&plain).filter(|expr| !expr.is_random())?))
            }
        })
    }

    /// Uses what is known of a time series. Meta values are stored with sorted keys, so values
    /// compared with them are sorted too. The time is always a date, so an expression that
    /// compares it with one is a plain filter.
    pub fn for_series(self, series: &SeriesFields) -> Filter {
        let each = |filters: Vec<Filter>| filters.into_iter().map(|filter| filter.for_series(series));
        let is_meta = |path: &Path| series.meta.is_some() && path.first() == series.meta.as_ref();
        match self {
            Filter::And(conjuncts) => Filter::all(each(conjuncts)),
            Filter::Or(alternatives) => Filter::Or(each(alternatives).collect()),
            Filter::Not(inner) => Filter::Not(inner.for_series(series).into()),
            Filter::Path(path, predicate) if is_meta(&path) => {
                Filter::Path(path, predicate.with_sorted_keys())
            }
            Filter::Path(..) => self,
            Filter::Expr(Condition(expr)) => match expr.as_comparison() {
                Some(FieldComparison { path, comparison, operand: date @ Value::Date(_), .. })
                    if path[..] == [series.time.clone()] =>
                {
                    Filter::compare(path.clone(), comparison, date.clone())
                }
                Some(FieldComparison { path, collator, comparison, operand })
                    if is_meta(path) && comparison.less == comparison.greater =>
                {
                    let field = collator.key_of(Expr::Field(path.clone()));
                    let operands = vec![field, Expr::Const(operand.with_sorted_keys())];
                    Filter::Expr(Condition(Expr::call(comparison, operands)))
                }
                _ => Filter::Expr(Condition(expr)),
            },
        }
    }

    /// An expression as a filter, with its conjunctions and disjunctions in view of the planner.
    pub(crate) fn from_expr(expr: Expr) -> Filter {
        match expr {
            Expr::Const(value) if value.is_truthy() => Filter::ALWAYS,
            Expr::Const(_) => Filter::NEVER,
            Expr::Form(form, arguments) => match form.as_connective() {
                Some(true) => Filter::all(arguments.into_iter().map(Filter::from_expr)),
                Some(false) => Filter::Or(arguments.into_iter().map(Filter::from_expr).collect()),
                None => Filter::Expr(Condition(Expr::Form(form, arguments))),
            },
            expr => Filter::all(expr.implied_equality().into_iter().chain([Filter::Expr(Condition(expr))])),
        }
    }

    fn compare(path: Path, comparison: Comparison, operand: Value) -> Filter {
        if comparison.less && comparison.greater {
            return Filter::Not(Filter::Path(path, Predicate::Compare(Comparison::EQUAL, operand)).into());
        }
        Filter::Path(path, Predicate::Compare(comparison, operand))
    }
}

/// A comparison of a field, on the left, with a constant.
pub(crate) struct FieldComparison<'a> {
    pub path: &'a Path,
    pub collator: Collator,
    pub comparison: Comparison,
    /// As a key of the collation.
    pub operand: &'a Value,
}

impl Expr {
    /// A plain equality that holds wherever this expression does, for postings and statistics to
    /// prune by. It does not replace the expression, which does not look into arrays.
    fn implied_equality(&self) -> Option<Filter> {
        let FieldComparison { path, collator, comparison, operand } = self.as_comparison()?;
        let is_scalar =
            !matches!(operand.ty(), Type::Array | Type::Document | Type::Missing | Type::Undefined);
        let mut equality = Predicate::Compare(Comparison::EQUAL, operand.clone());
        if !collator.is_simple() && operand.ty() == Type::String {
            equality = Predicate::Collated(collator, equality.into());
        }
        (comparison == Comparison::EQUAL && is_scalar && !path.is_empty())
            .then(|| Filter::Path(path.clone(), equality))
    }

    pub(crate) fn as_comparison(&self) -> Option<FieldComparison<'_>> {
        let Expr::Call(function, arguments) = self else { return None };
        let (comparison, field, operand) = match (function.as_comparison()?, &arguments[..]) {
            (comparison, [field, Expr::Const(operand)]) => (comparison, field, operand),
            (comparison, [Expr::Const(operand), field]) => (comparison.flipped(), field, operand),
            _ => return None,
        };
        let (collator, field) = match field {
            Expr::Form(form, arguments) => (form.as_collator()?.clone(), &arguments[0]),
            _ => (Collator::default(), field),
        };
        let Expr::Field(path) = field else { return None };
        Some(FieldComparison { path, collator, comparison, operand })
    }
}
