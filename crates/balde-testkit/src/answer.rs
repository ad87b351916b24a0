//! Decides whether two servers gave the same answer.
//!
//! The comparison is strict about BSON types, a decimal's digits and the sign of zero. Doubles may differ in
//! their last digits, because a sum depends on the order of its terms. What a command leaves open, the order
//! of unsorted documents and of a measurement's fields, is first put in a standard order.

use std::collections::VecDeque;

use anyhow::{Result, bail};
use bson::{Bson, Document};

use crate::json;

const RELATIVE_TOLERANCE: f64 = 1e-12;
/// Higher codes are the ids of assertions in MongoDB's source, but for [`DUPLICATE_KEY`].
const FIRST_UNNAMED_CODE: i32 = 1000;
const DUPLICATE_KEY: i32 = 11000;

/// Puts the documents that `command` returned in a form that does not depend on how they were stored.
pub fn normalize(command: &Document, mut documents: Vec<Document>) -> Vec<Document> {
    let stages = command.get_array("pipeline").map_or(&[][..], Vec::as_slice);
    let last =
        |name| stages.iter().rposition(|stage| stage.as_document().is_some_and(|s| s.contains_key(name)));
    // MongoDB returns a measurement's fields in an order of its own. A group's fields have a defined one.
    if last("$group").is_none() {
        documents = documents.into_iter().map(sort_fields).collect();
    }
    if !command.contains_key("sort") && last("$sort") <= last("$group") {
        documents.sort_by_cached_key(identity);
    }
    documents
}

/// An arbitrary but fixed order of values, in which small whole numbers ascend.
pub fn sort_key(value: &Bson) -> (Option<i32>, String) {
    (value.as_i32(), json::print_value(value))
}

/// Sorts the top-level fields by name.
pub fn sort_fields(document: Document) -> Document {
    let mut fields: Vec<_> = document.into_iter().collect();
    fields.sort_by(|(left, _), (right, _)| left.cmp(right));
    fields.into_iter().collect()
}

/// Whether an error with code `actual` will do where MongoDB gave `expected`.
pub fn same_error(expected: i32, actual: i32) -> bool {
    expected == actual || (expected >= FIRST_UNNAMED_CODE && expected != DUPLICATE_KEY)
}

/// Fails with the first difference.
pub fn ensure_same(expected: &[Document], actual: &[Document]) -> Result<()> {
    Leeway::default().ensure_same(expected, actual)
}

/// What a comparison forgives beyond rounding.
#[derive(Clone, Default)]
pub struct Leeway {
    /// The documents may come in any order.
    pub unordered: bool,
    /// Rules by dotted path, where `""` is the document. `fields` ignores the order of fields and an ObjectId
    /// `_id`, `deep` the order of fields at every depth, and `items` the order of an array.
    pub relax: Document,
    /// How far apart two doubles or decimals may be, where cancellation leaves no relative precision.
    pub margin: Option<f64>,
}

/// Where in a document a comparison has got to.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    path: &'a str,
    below_deep: bool,
    in_array: bool,
}

impl Leeway {
    /// Fails with the first difference.
    pub fn ensure_same(&self, expected: &[Document], actual: &[Document]) -> Result<()> {
        let same = |left: &&Document, right: &&Document| self.same_document(left, right, Place::default());
        let [mut left, mut right] = [expected, actual].map(Vec::from_iter);
        if self.unordered {
            // Partners are then found at the first try, as a rule.
            left.sort_by_cached_key(|document| identity(document));
            right.sort_by_cached_key(|document| identity(document));
        }
        let Some((index, left, right)) = first_unmatched(&left, &right, self.unordered, same) else {
            return Ok(());
        };
        let print = |document: Option<&&Document>| document.map_or("none".into(), |d| json::print(d));
        bail!(
            "document {index} differs\nexpected (of {}): {}\n  actual (of {}): {}",
            expected.len(),
            print(left),
            actual.len(),
            print(right)
        )
    }

    fn rule(&self, place: Place) -> Option<&str> {
        self.relax.get(place.path).and_then(Bson::as_str)
    }

    fn same_document(&self, left: &Document, right: &Document, place: Place) -> bool {
        let below_deep = place.below_deep || self.rule(place) == Some("deep");
        let is_measurement = self.rule(place) == Some("fields");
        let counts = |(name, value): &(&String, &Bson)| {
            !(is_measurement && *name == "_id" && value.as_object_id().is_some())
        };
        let same_field = |(name, value): (&String, &Bson)| {
            let path = match (self.relax.is_empty(), place.path) {
                (true, _) => String::new(),
                (_, "") => name.clone(),
                (_, parent) => format!("{parent}.{name}"),
            };
            let place = Place { path: &path, below_deep, in_array: false };
            right.get(name).is_some_and(|other| self.same_value(value, other, place))
        };
        let same_names = match below_deep || is_measurement {
            true => left.iter().filter(counts).count() == right.iter().filter(counts).count(),
            false => left.keys().eq(right.keys()),
        };
        same_names && left.iter().filter(counts).all(same_field)
    }

    fn same_value(&self, left: &Bson, right: &Bson, place: Place) -> bool {
        match (left, right) {
            (Bson::Document(left), Bson::Document(right)) => self.same_document(left, right, place),
            (Bson::Array(left), Bson::Array(right)) => {
                let unordered = !place.in_array && self.rule(place) == Some("items");
                let same =
                    |left: &_, right: &_| self.same_value(left, right, Place { in_array: true, ..place });
                first_unmatched(left, right, unordered, same).is_none()
            }
            (&Bson::Double(left), &Bson::Double(right)) => self.same_double(left, right),
            (Bson::Decimal128(left), Bson::Decimal128(right)) => {
                // As text, which tells 1.0 from 1.00 but not one NaN from another.
                let (left, right) = (left.to_string(), right.to_string());
                let rounded = self.margin.and(left.parse().ok().zip(right.parse().ok()));
                left == right || rounded.is_some_and(|(left, right)| self.same_double(left, right))
            }
            (Bson::ObjectId(any), Bson::ObjectId(_)) if any.bytes() == [0; 12] => true,
            _ => left == right,
        }
    }

    fn same_double(&self, left: f64, right: f64) -> bool {
        left.to_bits() == right.to_bits()
            || (left.is_nan() && right.is_nan())
            || ((left - right) / left).abs() <= RELATIVE_TOLERANCE
            || self.margin.is_some_and(|margin| (left - right).abs() <= margin)
    }
}

/// `_id` identifies a group or a measurement, and unlike a sum it is exact.
fn identity(document: &Document) -> (Option<i32>, String) {
    document.get("_id").map_or_else(|| sort_key(&document.into()), sort_key)
}

/// The first position at which either side has an item without a partner, and each side's item there.
fn first_unmatched<'a, T>(
    left: &'a [T],
    right: &'a [T],
    unordered: bool,
    same: impl Fn(&T, &T) -> bool,
) -> Option<(usize, Option<&'a T>, Option<&'a T>)> {
    let mut rest: VecDeque<&T> = right.iter().collect();
    for (index, item) in left.iter().enumerate() {
        let reach = if unordered { rest.len() } else { 1 };
        match rest.iter().take(reach).position(|other| same(item, other)) {
            Some(partner) => rest.remove(partner),
            None => return Some((index, Some(item), rest.pop_front())),
        };
    }
    rest.pop_front().map(|extra| (left.len(), None, Some(extra)))
}

#[cfg(test)]
mod tests {
    use bson::{bson, doc};

    use super::*;

    #[test]
    fn only_rounding_is_forgiven() {
        let same =
            |left: Bson, right: Bson| ensure_same(&[doc! { "v": left }], &[doc! { "v": right }]).is_ok();
        assert!(same(bson!(0.3), bson!(0.1 + 0.2)));
        assert!(same(bson!([f64::NAN]), bson!([-f64::NAN])));
        assert!(!same(bson!(1.0), bson!(1.000_000_001)));
        assert!(!same(bson!(0.0), bson!(-0.0)));
        assert!(!same(bson!(f64::INFINITY), bson!(f64::MAX)));
        assert!(!same(bson!(1), bson!(1_i64)));
        assert!(!same(bson!([1]), bson!([1, 2])));
        assert!(!same(bson!({ "a": 1, "b": 1 }), bson!({ "b": 1, "a": 1 })));
    }

    #[test]
    fn a_rule_relaxes_only_its_own_path() {
        let leeway = Leeway { relax: doc! { "set": "items", "m": "deep" }, ..Leeway::default() };
        let same = |left, right| leeway.ensure_same(&[left], &[right]).is_ok();
        assert!(same(doc! { "set": [1, 2] }, doc! { "set": [2, 1] }));
        assert!(!same(doc! { "set": [1, 1] }, doc! { "set": [2, 1] }));
        assert!(!same(doc! { "set": [[1, 2]] }, doc! { "set": [[2, 1]] }));
        assert!(!same(doc! { "list": [1, 2] }, doc! { "list": [2, 1] }));
        assert!(same(doc! { "m": { "x": { "a": 1, "b": 2 } } }, doc! { "m": { "x": { "b": 2, "a": 1 } } }));
        assert!(!same(doc! { "m": { "a": 1 } }, doc! { "m": { "a": 1, "b": 2 } }));
        assert!(!same(doc! { "a": 1, "m": 2 }, doc! { "m": 2, "a": 1 }));
    }

    #[test]
    fn order_counts_only_where_the_command_sorts() {
        let keeps_order = |command| {
            let documents = vec![doc! { "_id": 2 }, doc! { "_id": 1 }];
            normalize(&command, documents.clone()) == documents
        };
        assert!(keeps_order(doc! { "find": "c", "sort": {} }));
        assert!(keeps_order(doc! { "pipeline": [{ "$group": {} }, { "$sort": {} }] }));
        assert!(!keeps_order(doc! { "pipeline": [{ "$sort": {} }, { "$group": {} }] }));
        assert!(!keeps_order(doc! { "find": "c" }));
    }
}
