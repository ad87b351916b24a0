//! Decides whether two servers gave the same answer.
//!
//! The comparison is strict about BSON types, a decimal's digits and the sign of zero. Doubles may differ in
//! their last digits, because a sum depends on the order of its terms. What a command leaves open, the order
//! of unsorted documents and of a measurement's fields, is first put in a standard order.

use anyhow::{Result, bail, ensure};
use bson::{Bson, Document};

use crate::json;

const RELATIVE_TOLERANCE: f64 = 1e-12;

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
        // `_id` identifies a group or a measurement, and unlike a sum it is exact.
        documents.sort_by_cached_key(|d| d.get("_id").map_or_else(|| sort_key(&d.into()), sort_key));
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

/// Fails with the first difference.
pub fn ensure_same(expected: &[Document], actual: &[Document]) -> Result<()> {
    let mut pairs = expected.iter().zip(actual).enumerate();
    if let Some((index, (left, right))) = pairs.find(|(_, (left, right))| !same_document(left, right)) {
        bail!(
            "document {index} differs\nexpected (of {}): {}\n  actual (of {}): {}",
            expected.len(),
            json::print(left),
            actual.len(),
            json::print(right)
        );
    }
    ensure!(expected.len() == actual.len(), "expected {} documents, got {}", expected.len(), actual.len());
    Ok(())
}

fn same_document(left: &Document, right: &Document) -> bool {
    left.keys().eq(right.keys()) && left.values().zip(right.values()).all(same_value)
}

fn same_value(pair: (&Bson, &Bson)) -> bool {
    match pair {
        (Bson::Document(left), Bson::Document(right)) => same_document(left, right),
        (Bson::Array(left), Bson::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(same_value)
        }
        (&Bson::Double(left), &Bson::Double(right)) => {
            left.to_bits() == right.to_bits()
                || (left.is_nan() && right.is_nan())
                || ((left - right) / left).abs() <= RELATIVE_TOLERANCE
        }
        (left, right) => left == right,
    }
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
