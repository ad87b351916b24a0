//! Filters: which documents `find` and `$match` keep.

mod analysis;
mod operands;
mod parse;
mod path;
mod predicate;
mod schema;
mod single;
mod trial;

use balde_value::vector::{Bitmap, Selection};
use balde_value::{Fields, Path, Vector};

pub use self::analysis::Verdict;
pub(crate) use self::parse::{as_operators, filter_path};
pub use self::path::any_at;
pub(crate) use self::path::position;
pub use self::predicate::Predicate;
pub use self::single::ElementCondition;
pub(crate) use self::trial::Trial;
use crate::expr::{Expr, Scope};
use crate::{Context, Result};

#[derive(Clone)]
pub enum Filter {
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Not(Box<Filter>),
    /// Some value that the path reaches passes the predicate. The empty path is the document.
    Path(Path, Predicate),
    Expr(Condition),
}

/// An aggregation expression used as a filter.
#[derive(Clone)]
pub struct Condition(pub(crate) Expr);

impl Filter {
    pub const ALWAYS: Filter = Filter::And(Vec::new());
    pub const NEVER: Filter = Filter::Or(Vec::new());

    /// All of `filters`, with nested conjunctions flattened.
    pub fn all(filters: impl IntoIterator<Item = Filter>) -> Filter {
        let mut conjuncts: Vec<Filter> = filters.into_iter().flat_map(Filter::into_conjuncts).collect();
        // Expressions can fail, so they see only the rows that everything else lets through.
        conjuncts.sort_by_key(|conjunct| conjunct.any(&|filter| matches!(filter, Filter::Expr(_))));
        if conjuncts.len() == 1 { conjuncts.remove(0) } else { Filter::And(conjuncts) }
    }

    pub fn into_conjuncts(self) -> Vec<Filter> {
        if let Filter::And(conjuncts) = self { conjuncts } else { vec![self] }
    }

    pub fn is_always(&self) -> bool {
        matches!(self, Filter::And(conjuncts) if conjuncts.is_empty())
    }

    /// The rows of `documents` that pass.
    pub fn select(&self, documents: &Vector, context: &Context) -> Result<Bitmap> {
        self.select_among(Bitmap::filled(documents.len(), true), documents, context)
    }

    fn select_among(&self, mut rows: Bitmap, documents: &Vector, context: &Context) -> Result<Bitmap> {
        if !rows.any() {
            return Ok(rows);
        }
        context.check()?;
        match self {
            Filter::And(conjuncts) => {
                return conjuncts
                    .iter()
                    .try_fold(rows, |rows, conjunct| conjunct.select_among(rows, documents, context));
            }
            Filter::Or(alternatives) => {
                let mut left = rows.clone();
                for alternative in alternatives {
                    left &= &!alternative.select_among(left.clone(), documents, context)?;
                }
                rows &= &!left;
            }
            Filter::Not(inner) => rows &= &!inner.select_among(rows.clone(), documents, context)?,
            Filter::Path(path, predicate) if predicate.is_costly() && rows.count() < rows.len() / 2 => {
                let left =
                    documents.select_fields(&Selection::Indices(&rows.to_indices()), &Fields::of(path));
                rows = rows.deposit(&self.select(&left, context)?);
            }
            Filter::Path(path, predicate) => {
                rows &= &Trial::run(context, |trial| path::rows_at(documents, path, predicate, trial))?;
            }
            Filter::Expr(Condition(expr)) => {
                rows = rows.deposit(&expr.evaluate(&Scope::new(documents, context).filter(&rows))?.truthy());
            }
        }
        Ok(rows)
    }
}
