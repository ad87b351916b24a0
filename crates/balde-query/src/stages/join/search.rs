//! What a scan of a lookup's collection is after, in the terms that a table or a sorted copy can
//! search by.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use balde_value::{Path, Value, Vector};

use crate::expr::Comparison;
use crate::filter::{Predicate, any_at};
use crate::{Collator, Context, Direction, Filter, Result, ScanRequest};

/// The path that an index finds by, and the one that it orders by.
pub type IndexPaths = (Option<Path>, Option<Path>);

pub struct Search<'a> {
    filter: &'a Filter,
    /// Every row that is wanted has one of these collation keys at this path.
    pub equality: Option<(&'a Path, Vec<&'a Value>)>,
    /// Only so many rows are wanted: the first in this direction of this path.
    pub first: Option<(&'a Path, Direction, usize)>,
}

impl<'a> Search<'a> {
    pub fn of(request: &'a ScanRequest) -> Search<'a> {
        let equality = request.filter.equalities().min_by_key(|(_, keys)| keys.len());
        let first = request.sort.as_ref().and_then(|sort| match &sort.keys.paths[..] {
            [(path, direction)] => Some((path, *direction, sort.limit?)),
            _ => None,
        });
        // Rows are tested once to count them and once more by the scan, which must agree.
        let is_searchable =
            !request.filter.is_random() && equality.as_ref().is_none_or(|(_, keys)| keys.len() == 1);
        let first = first.filter(|_| is_searchable);
        Search { filter: &request.filter, equality, first }
    }

    pub fn paths(&self) -> IndexPaths {
        (self.equality.as_ref().map(|(path, _)| (*path).clone()), self.first.map(|(path, ..)| path.clone()))
    }

    /// Without an equality, all rows are listed under null.
    pub fn keys(&self) -> &[&'a Value] {
        self.equality.as_ref().map_or(&[&Value::Null], |(_, keys)| keys)
    }

    /// Those of the ordered `items` that can hold a row that passes. `span` gives an item's least
    /// and greatest key at the ordering path.
    pub fn narrow<'k, T>(&self, items: &'k [T], span: impl Fn(&'k T) -> [&'k Value; 2]) -> Range<usize> {
        let mut kept = 0..items.len();
        let comparisons = self.first.into_iter().flat_map(|(path, ..)| self.filter.comparisons_at(path));
        for (comparison, bound) in comparisons.filter(|(_, bound)| **bound > Value::Null) {
            if !comparison.greater {
                kept.end = kept.end.min(leading(items, |item| span(item)[0] <= bound));
            }
            if !comparison.less {
                kept.start = kept.start.max(leading(items, |item| span(item)[1] < bound));
            }
        }
        kept
    }

    /// Reads ordered items from the wanted end, more each time, until enough rows have passed.
    pub fn read_first(
        &self,
        mut items: Range<usize>,
        read: impl Fn(Range<usize>) -> Result<Vector>,
        context: &Context,
    ) -> Result<Vec<Vector>> {
        let (direction, limit) = self.first.map_or((Direction::Ascending, usize::MAX), |(_, d, n)| (d, n));
        let (mut batches, mut found, mut step) = (Vec::new(), 0, 1_usize);
        while found < limit && !items.is_empty() {
            let (Range { start, end }, count) = (items.clone(), step.min(items.len()));
            let next;
            (next, items) = match direction {
                Direction::Ascending => (start..start + count, start + count..end),
                Direction::Descending => (end - count..end, start..end - count),
            };
            let batch = read(next)?;
            let passing = batch.filter(&self.filter.select(&batch, context)?);
            found += passing.len();
            batches.push(passing);
            step = step.saturating_mul(4);
        }
        Ok(batches)
    }
}

/// How many items pass, if all that do come first.
fn leading<'k, T>(items: &'k [T], test: impl Fn(&'k T) -> bool) -> usize {
    items
        .binary_search_by(|item| if test(item) { Ordering::Less } else { Ordering::Greater })
        .unwrap_or_else(|end| end)
}

/// Visits the keys under which a filter for equality at `path` finds `document`.
pub fn for_each_key(
    document: &Value,
    path: Option<&Path>,
    collator: &Collator,
    mut visit: impl FnMut(Value),
) {
    let Some(path) = path else { return visit(Value::Null) };
    any_at(document, path, &mut |value| {
        visit(collator.key(value).into_owned().or_null());
        false
    });
}

/// What `document` sorts by at `path`, unless that goes through an array.
pub fn order_key(document: &Value, path: &Path, collator: &Collator) -> Option<Value> {
    let is_plain = |value: &&Value| value.as_array().is_none();
    let value = path.iter().try_fold(document, |value, name| Some(value.field(name)).filter(is_plain));
    value.map(|value| collator.key(value)).map(Cow::into_owned).map(Value::or_null)
}

impl Predicate {
    fn on_keys(&self) -> &Predicate {
        if let Predicate::Collated(_, inner) = self { inner } else { self }
    }
}

impl Filter {
    pub fn conjuncts(&self) -> &[Filter] {
        if let Filter::And(conjuncts) = self { conjuncts } else { std::slice::from_ref(self) }
    }

    /// Paths at which every row that passes has one of some collation keys.
    pub(super) fn equalities(&self) -> impl Iterator<Item = (&Path, Vec<&Value>)> {
        self.conjuncts().iter().filter_map(|conjunct| match conjunct {
            Filter::Path(path, predicate) => Some((path, predicate.on_keys().equal_values()?)),
            _ => None,
        })
    }

    /// Comparisons that the collation key at `path` passes in every row that does, if it is no array.
    fn comparisons_at(&self, path: &Path) -> impl Iterator<Item = (Comparison, &Value)> {
        self.conjuncts().iter().filter_map(move |conjunct| match conjunct {
            Filter::Path(own, predicate) if own == path => match predicate.on_keys() {
                Predicate::Compare(comparison, bound) => Some((*comparison, bound)),
                _ => None,
            },
            Filter::Expr(condition) => {
                let found = condition.0.as_comparison().filter(|found| found.path == path)?;
                Some((found.comparison, found.operand))
            }
            _ => None,
        })
    }
}
