//! From a value in the meta field to the series that have it, so that nobody has to design an
//! index. The postings of a path are built when it is first searched, and live in the cache.

use std::hash::BuildHasher;

use balde_query::filter::any_at;
use balde_query::{Filter, Result};
use balde_store::{Segment, Weigh};
use balde_value::{Fields, Path, Type, Value};
use hashbrown::DefaultHashBuilder;

use super::series::meta_blocks;

/// In a smaller segment, which is probably short-lived too, testing every series is as quick.
const MIN_SERIES: usize = 32;
const MIN_ROWS: usize = 1 << 15;

struct Postings {
    hasher: DefaultHashBuilder,
    /// The hash of a value and a series that has it, in order.
    entries: Vec<(u32, u32)>,
}

impl Weigh for Postings {
    fn size_bytes(&self) -> usize {
        size_of_val(&self.entries[..])
    }
}

impl Postings {
    fn hash(&self, value: &Value) -> u32 {
        self.hasher.hash_one(if value.is_missing() { &Value::Null } else { value }) as u32
    }

    /// `path` starts with the meta field's own name.
    fn build(segment: &Segment, path: &Path) -> Result<Postings> {
        let mut postings = Postings { hasher: DefaultHashBuilder::default(), entries: Vec::new() };
        for block in meta_blocks(segment, &Fields::of(&path[1..])) {
            let ((first, mut values), mut rest) = (block?, &path[1..]);
            while let ([name, deeper @ ..], Some(Type::Document)) = (rest, values.uniform_type()) {
                (values, rest) = (values.field(name), deeper);
            }
            for (series, value) in (first as u32..).zip(values.to_values().iter()) {
                any_at(value, rest, &mut |found| {
                    postings.entries.push((postings.hash(found), series));
                    false
                });
            }
        }
        postings.entries.sort_unstable();
        postings.entries.shrink_to_fit();
        Ok(postings)
    }

    fn series_with(&self, value: &Value) -> impl Iterator<Item = u32> {
        let hash = self.hash(value);
        let from_first = &self.entries[self.entries.partition_point(|entry| entry.0 < hash)..];
        from_first.iter().take_while(move |entry| entry.0 == hash).map(|entry| entry.1)
    }
}

/// Ascending series among which are all that pass, if the filter's equalities narrow them down.
pub fn candidates(segment: &Segment, filter: &Filter) -> Result<Option<Vec<u32>>> {
    if segment.info().series < MIN_SERIES || segment.info().rows < MIN_ROWS {
        return Ok(None);
    }
    let each = |filters: &[Filter]| {
        filters.iter().map(|filter| candidates(segment, filter)).collect::<Result<Vec<_>>>()
    };
    let mut found = match filter {
        Filter::And(conjuncts) => each(conjuncts)?.into_iter().flatten().min_by_key(Vec::len),
        Filter::Or(alternatives) => {
            each(alternatives)?.into_iter().collect::<Option<Vec<_>>>().map(|all| all.concat())
        }
        Filter::Path(path, predicate) if let Some(values) = predicate.equal_values() => {
            let postings =
                segment.derived(&format!("postings of {path}"), || Postings::build(segment, path))?;
            Some(values.into_iter().flat_map(|value| postings.series_with(value)).collect())
        }
        _ => None,
    };
    if let Some(series) = &mut found {
        series.sort_unstable();
        series.dedup();
    }
    Ok(found)
}
