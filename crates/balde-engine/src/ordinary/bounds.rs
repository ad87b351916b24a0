//! Which keys of an index a filter can match. The answer may hold more than it needs to, because
//! the filter is applied again to each document.

use std::borrow::Cow;
use std::ops::Range;

use balde_query::filter::{ElementCondition, Predicate};
use balde_query::{Comparison, Filter};
use balde_store::after_prefix;
use balde_value::key::rank_byte;
use balde_value::{Path, Regex, Type, Value};

use super::index::{Index, MAX_KEY_BYTES, Order, shorten};

/// Beyond this many combinations of `$in`s, the later fields are left to the filter.
const MAX_RANGES: usize = 1 << 16;

/// Tests that every document passes that passes a filter.
pub struct Conditions<'a>(Vec<(Cow<'a, Path>, &'a Predicate)>);

impl<'a> Conditions<'a> {
    pub fn of(filters: impl IntoIterator<Item = &'a Filter>) -> Conditions<'a> {
        let mut conditions = Conditions(Vec::new());
        filters.into_iter().for_each(|filter| conditions.add(&Path::default(), filter));
        conditions
    }

    fn add(&mut self, prefix: &Path, filter: &'a Filter) {
        match filter {
            Filter::And(conjuncts) => conjuncts.iter().for_each(|conjunct| self.add(prefix, conjunct)),
            // An array in an array is one key, whatever its items are.
            Filter::Path(path, Predicate::ElemMatch(_)) if path.is_empty() => {}
            Filter::Path(path, predicate) => {
                let path = if prefix.is_empty() {
                    Cow::Borrowed(path)
                } else {
                    Cow::Owned(prefix.iter().chain(path.iter()).cloned().collect())
                };
                match predicate {
                    Predicate::ElemMatch(condition) => {
                        let (ElementCondition::Value(inner) | ElementCondition::Fields(inner)) = &**condition;
                        self.add(&path, inner);
                    }
                    _ => self.0.push((path, predicate)),
                }
            }
            _ => {}
        }
    }

    pub fn mention(&self, path: &Path) -> bool {
        self.0.iter().any(|(own, _)| **own == *path)
    }

    /// The conditions on `path`, in terms of the values that `index` holds.
    fn tests(&self, path: &Path, index: &Index) -> impl Iterator<Item = Test<'a>> {
        self.0
            .iter()
            .filter(move |(own, _)| **own == *path)
            .filter_map(|(_, predicate)| Test::of(predicate, index))
    }

    /// The keys that a regular expression on `path` can match, if one fixes how strings start.
    fn starts(&self, path: &Path, index: &Index, order: Order) -> Option<Span> {
        let of_path = self.0.iter().filter(|(own, _)| **own == *path);
        of_path.filter(|_| index.collator.is_simple() && order != Order::Hashed).find_map(|(_, predicate)| {
            let Predicate::Regex(pattern) = predicate else { return None };
            let (mut strings, mut itself) = (Vec::new(), Vec::new());
            order.write(&mut strings, &literal_start(&pattern.source)?.into());
            // Without the byte that ends the string.
            strings.pop();
            order.write(&mut itself, &Value::Regex(pattern.source.clone().into()));
            let mut starts = vec![strings, itself];
            starts.sort_unstable();
            Some(Span::Starts(starts))
        })
    }

    /// Whether a document that meets these conditions is sure to pass the filter of a partial index.
    fn imply(&self, filter: &Filter, index: &Index) -> bool {
        match filter {
            Filter::And(conjuncts) => conjuncts.iter().all(|conjunct| self.imply(conjunct, index)),
            Filter::Or(alternatives) => alternatives.iter().any(|alternative| self.imply(alternative, index)),
            Filter::Path(path, Predicate::Exists) => {
                let is_exists = |(own, predicate): &(Cow<Path>, &Predicate)| {
                    **own == *path && matches!(predicate, Predicate::Exists)
                };
                self.0.iter().any(is_exists)
                    || self
                        .tests(path, index)
                        .any(|test| test.operands().iter().all(|value| !value.is_nullish()))
            }
            Filter::Path(path, Predicate::Type(types)) => {
                // Types of one rank pass each other's tests, so all of them must be allowed. As in
                // MongoDB, the deprecated symbol is not counted beside strings.
                let allows = |ty: &Type, value: &Value| {
                    ty.rank() != value.ty().rank() || types.contains(*ty) || *ty == Type::Symbol
                };
                let is_allowed =
                    |value: &&Value| !value.is_nullish() && Type::ALL.iter().all(|ty| allows(ty, value));
                self.tests(path, index).any(|test| test.operands().iter().all(is_allowed))
            }
            Filter::Path(path, predicate) => Test::of(predicate, index)
                .is_some_and(|wider| self.tests(path, index).any(|test| test.is_within(&wider))),
            _ => false,
        }
    }
}

/// Text that every match of `regex` starts with. It errs on the short side.
fn literal_start(regex: &Regex) -> Option<&str> {
    let is_simple = !regex.options.contains(['i', 'm', 'x']) && !regex.pattern.contains('|');
    let pattern = regex.pattern.strip_prefix('^').filter(|_| is_simple)?;
    let end = pattern.find(|each| r"\^$.[]()?*+{}".contains(each)).unwrap_or(pattern.len());
    let mut literal = pattern[..end].chars();
    // A quantifier may make the last character optional, even from behind a comment or an escape.
    if pattern[end..].starts_with(['?', '*', '{', '(', '\\']) {
        literal.next_back();
    }
    Some(literal.as_str()).filter(|literal| !literal.is_empty())
}

enum Test<'a> {
    Equal(Vec<&'a Value>),
    /// Less or greater, among values of the operand's rank.
    Beyond(Comparison, &'a Value),
}

fn holds_string(value: &Value) -> bool {
    match value {
        Value::String(_) | Value::Symbol(_) => true,
        Value::Array(items) => items.iter().any(holds_string),
        Value::Document(fields) => fields.iter().any(|(_, field)| holds_string(field)),
        _ => false,
    }
}

impl<'a> Test<'a> {
    fn of(predicate: &'a Predicate, index: &Index) -> Option<Test<'a>> {
        let (predicate, is_collated_alike) = match predicate {
            Predicate::Collated(collator, inner) => (&**inner, *collator == index.collator),
            _ => (predicate, index.collator.is_simple()),
        };
        let test = match predicate {
            _ if let Some(values) = predicate.equal_values() => Test::Equal(values),
            Predicate::Compare(_, Value::MinKey | Value::MaxKey) => return None,
            Predicate::Compare(comparison, operand) => Test::Beyond(*comparison, operand),
            _ => return None,
        };
        (is_collated_alike || !test.operands().iter().any(|operand| holds_string(operand))).then_some(test)
    }

    fn operands(&self) -> &[&'a Value] {
        match self {
            Test::Equal(values) => values,
            Test::Beyond(_, operand) => std::slice::from_ref(operand),
        }
    }

    fn passes(&self, value: &Value) -> bool {
        match self {
            Test::Equal(values) => values.contains(&value),
            Test::Beyond(comparison, operand) => {
                value.ty().rank() == operand.ty().rank()
                    && !value.is_nan()
                    && !operand.is_nan()
                    && comparison.holds(value.cmp(operand))
            }
        }
    }

    /// Whether every value that passes this also passes `wider`.
    fn is_within(&self, wider: &Test) -> bool {
        match (self, wider) {
            (Test::Equal(values), _) => values.iter().all(|value| wider.passes(value)),
            (Test::Beyond(own, operand), Test::Beyond(other, bound)) => {
                own.less == other.less && (wider.passes(operand) || !own.equal && operand == bound)
            }
            _ => false,
        }
    }
}

/// The encoded values that one field of a key may have.
enum Span {
    Points(Vec<Vec<u8>>),
    Range(Range<Vec<u8>>),
    /// All that start with one of these, which ascend.
    Starts(Vec<Vec<u8>>),
}

impl Span {
    fn of(test: &Test, order: Order) -> Option<Span> {
        let encode = |value: &&Value| {
            let mut bytes = Vec::new();
            order.write(&mut bytes, value);
            bytes
        };
        match test {
            Test::Equal(values) => {
                let mut points: Vec<_> = values.iter().map(encode).collect();
                points.sort_unstable();
                points.dedup();
                Some(Span::Points(points))
            }
            Test::Beyond(..) if order == Order::Hashed => None,
            Test::Beyond(comparison, operand) => {
                let (key, rank) = (encode(operand), rank_byte(operand.ty().rank()));
                let rank = [if order == Order::Descending { !rank } else { rank }];
                Some(Span::Range(match (comparison.less == (order == Order::Ascending), comparison.equal) {
                    (true, true) => rank.to_vec()..after_prefix(&key),
                    (true, false) => rank.to_vec()..key,
                    (false, true) => key..after_prefix(&rank),
                    (false, false) => after_prefix(&key)..after_prefix(&rank),
                }))
            }
        }
    }

    fn intersection(self, other: Span) -> Span {
        match (self, other) {
            (Span::Starts(_), span) | (span, Span::Starts(_)) => span,
            (Span::Range(a), Span::Range(b)) => Span::Range(a.start.max(b.start)..a.end.min(b.end)),
            (Span::Points(mut points), other) | (other, Span::Points(mut points)) => {
                points.retain(|point| match &other {
                    Span::Points(others) => others.binary_search(point).is_ok(),
                    Span::Range(range) => range.contains(point),
                    Span::Starts(_) => true,
                });
                Span::Points(points)
            }
        }
    }
}

pub struct Bounds {
    /// Ascending and apart.
    pub ranges: Vec<Range<Vec<u8>>>,
    /// Whether each range is the one whole key that it starts with.
    pub are_keys: bool,
    /// How many leading fields are narrowed, and how many of those to a single value.
    pub narrowed_fields: usize,
    pub fixed_fields: usize,
    /// Whether every document that meets the conditions is in the index at all.
    pub is_complete: bool,
}

impl Bounds {
    /// `prefix` starts the index's keys. `array_fields` has a bit for each field that has met an array.
    pub fn of(index: &Index, prefix: Vec<u8>, array_fields: u32, conditions: &Conditions) -> Bounds {
        let (mut prefixes, mut last, mut narrowed_fields, mut fixed_fields) = (vec![prefix], None, 0, 0);
        let (mut is_array_used, mut is_cut) = (false, false);
        for (field, (path, &order)) in index.paths.iter().zip(&index.orders).enumerate() {
            let (tests, starts) = (conditions.tests(path, index), || conditions.starts(path, index, order));
            let span = match array_fields >> field & 1 == 1 {
                false => {
                    tests.filter_map(|test| Span::of(&test, order)).reduce(Span::intersection).or_else(starts)
                }
                // Different items of an array may meet different conditions, so only one can narrow
                // the keys. Nulls, whole arrays and positions match in ways that keys do not show.
                true if std::mem::replace(&mut is_array_used, true)
                    || path.iter().any(|name| name.parse::<usize>().is_ok()) =>
                {
                    None
                }
                true => {
                    let is_plain = |test: &Test| {
                        test.operands().iter().all(|value| !value.is_nullish() && value.as_array().is_none())
                    };
                    tests
                        .filter(is_plain)
                        .min_by_key(|test| matches!(test, Test::Beyond(..)))
                        .and_then(|test| Span::of(&test, order))
                        .or_else(starts)
                }
            };
            match span {
                Some(Span::Points(points)) if field == 0 || points.len() * prefixes.len() <= MAX_RANGES => {
                    fixed_fields += usize::from(fixed_fields == field && points.len() == 1);
                    narrowed_fields += 1;
                    prefixes = combinations(&prefixes, &points);
                }
                Some(Span::Starts(starts)) => {
                    (prefixes, is_cut) = (combinations(&prefixes, &starts), true);
                    narrowed_fields += 1;
                    break;
                }
                Some(Span::Range(range)) => {
                    (last, narrowed_fields) = (Some(range), narrowed_fields + 1);
                    break;
                }
                _ => break,
            }
        }
        let are_keys = last.is_none() && !is_cut && narrowed_fields == index.paths.len();
        let range_of = |mut prefix: Vec<u8>| match &last {
            Some(range) => widened([&prefix[..], &range.start].concat()..[&prefix[..], &range.end].concat()),
            None if are_keys => {
                shorten(&mut prefix);
                prefix.clone()..after_prefix(&prefix)
            }
            None => widened(prefix.clone()..after_prefix(&prefix)),
        };
        let mut ranges: Vec<_> =
            prefixes.into_iter().map(range_of).filter(|range| !range.is_empty()).collect();
        ranges.dedup();

        let is_present =
            |path: &Path| conditions.imply(&Filter::Path(path.clone(), Predicate::Exists), index);
        let is_complete = (!index.is_sparse || index.paths.iter().any(is_present))
            && index.partial.as_ref().is_none_or(|partial| conditions.imply(partial, index));
        Bounds { ranges, are_keys, narrowed_fields, fixed_fields, is_complete }
    }
}

fn combinations(prefixes: &[Vec<u8>], ends: &[Vec<u8>]) -> Vec<Vec<u8>> {
    prefixes.iter().flat_map(|prefix| ends.iter().map(move |end| [&prefix[..], end].concat())).collect()
}

/// Long keys are cut short, so a bound among them has to take in all that start alike.
pub fn widened(Range { mut start, end }: Range<Vec<u8>>) -> Range<Vec<u8>> {
    start.truncate(MAX_KEY_BYTES);
    start..if end.len() > MAX_KEY_BYTES { after_prefix(&end[..MAX_KEY_BYTES]) } else { end }
}
