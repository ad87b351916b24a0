//! The differences from MongoDB that are let pass, each with its reason. The report counts them.

use balde_testkit::answer::Leeway;
use bson::{Bson, Document, bson, doc};

use super::case::Case;
use super::history;
use super::rig::{Answer, CRASHED};

/// MaxTimeMSExpired, ExceededMemoryLimit, QueryExceededMemoryLimitNoDiskUseAllowed and BSONObjectTooLarge.
const OUT_OF_RESOURCES: [i32; 4] = [50, 146, 292, 10334];

/// Why MongoDB's reply is no reference, if it is none.
pub fn unanswered(expected: &Answer) -> Option<&'static str> {
    match expected.as_ref().err()?.code {
        CRASHED => Some("MongoDB crashed"),
        code => OUT_OF_RESOURCES.contains(&code).then_some("MongoDB ran out of time or memory"),
    }
}

/// Why these two answers may differ, if they may.
pub fn difference(case: &Case, expected: &Answer, actual: &Answer) -> Option<&'static str> {
    let (expected, actual) = (expected.as_ref().ok()?, actual.as_ref().ok()?);
    let operators = case.operators();
    let uses = |name| operators.contains(name);
    let expects = |wanted: Bson| expected.iter().flat_map(Document::values).any(|v| holds(v, &wanted));
    let agree_with = |leeway: Leeway| leeway.ensure_same(expected, actual).is_ok();

    if uses("$percentile") && expects(f64::MIN_POSITIVE.into()) {
        Some("MongoDB gives the smallest positive double as the 100th percentile of negative numbers")
    } else if uses("$group") && (expects(bson!({ "": Bson::MinKey })) || expects(bson!({ "": Bson::MaxKey })))
    {
        Some("MongoDB's $group can wrap MinKey and MaxKey in an object")
    } else if uses("$densify") && only_adds_repeats(expected, actual) {
        Some("MongoDB's $densify can repeat a partition's first value, if that is one step into full bounds")
    } else if uses("$pow") && agree_with(Leeway { margin: Some(0.0), ..case.leeway.clone() }) {
        Some("MongoDB's powers of decimals are off in the last digit: 8 squared is 63.99...9")
    } else if uses("$pow") && "0E-6176".parse().is_ok_and(|zero| expects(Bson::Decimal128(zero))) {
        Some("MongoDB gives 0 for the decimal 10 to the power of 0")
    } else if uses("$setField")
        && uses("$unsetField")
        && agree_with(Leeway { relax: doc! { "": "deep" }, ..case.leeway.clone() })
    {
        Some("MongoDB puts a field that is unset and set again in its old place")
    } else if uses("$setWindowFields") && case.command.to_string().contains(r#""sortBy": { "o.y.z""#) {
        Some(
            "MongoDB's $top in a window sorts a path into an empty array before null, unlike its $sort and $group",
        )
    } else if projects_after_writing(case)
        && agree_with(Leeway { relax: doc! { "": "deep" }, ..case.leeway.clone() })
    {
        Some(
            "MongoDB does not read a field that a stage overwrites before a $project, so the field moves to the end",
        )
    } else if uses("steps") && counts_more_modified(case, expected, actual) {
        Some("MongoDB counts some documents as modified that keep their bytes, as when $push sorts")
    } else {
        None
    }
}

/// Whether `expected` is `actual` and some generated documents whose values a stored one has too.
fn only_adds_repeats(expected: &[Document], actual: &[Document]) -> bool {
    fn is_within(value: &Bson, stored: Option<&Bson>) -> bool {
        match (value, stored) {
            (Bson::Document(fields), _) => fields.iter().all(|(name, field)| {
                is_within(field, stored.and_then(|stored| stored.as_document()?.get(name)))
            }),
            (Bson::Double(double), Some(Bson::Int32(int))) => *double == f64::from(*int),
            _ => Some(value) == stored,
        }
    }
    let stored: Vec<Bson> =
        actual.iter().filter(|document| document.contains_key("_id")).map(Bson::from).collect();
    let mut extra = expected.to_vec();
    let has_all = actual.iter().all(|document| {
        extra.iter().position(|other| other == document).map(|index| extra.swap_remove(index)).is_some()
    });
    has_all
        && !extra.is_empty()
        && extra
            .iter()
            .map(Bson::from)
            .all(|extra| stored.iter().any(|stored| is_within(&extra, Some(stored))))
}

fn projects_after_writing(case: &Case) -> bool {
    const WRITERS: [&str; 6] = ["$set", "$addFields", "$unwind", "$lookup", "$setWindowFields", "$fill"];
    let stages = case.command.get_array("pipeline").into_iter().flatten().filter_map(Bson::as_document);
    let mut names = stages.flat_map(Document::keys);
    names.any(|name| WRITERS.contains(&&**name)) && names.any(|name| name == "$project")
}

fn counts_more_modified(case: &Case, expected: &[Document], actual: &[Document]) -> bool {
    let [(expected, more), (actual, fewer)] = [expected, actual].map(history::without_modified);
    more > fewer && case.leeway.ensure_same(&expected, &actual).is_ok()
}

fn holds(value: &Bson, wanted: &Bson) -> bool {
    value == wanted
        || match value {
            Bson::Document(document) => document.values().any(|value| holds(value, wanted)),
            Bson::Array(items) => items.iter().any(|value| holds(value, wanted)),
            _ => false,
        }
}
