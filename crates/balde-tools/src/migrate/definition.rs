//! Making a collection's options and indexes the same on the target as on the source.

use anyhow::{Result, bail};
use balde_value::{Document, Value, doc};

use crate::client::{Listed, Server, unless_refused};

/// Options about how MongoDB stores a collection, which do not change what it holds.
const PHYSICAL: [&str; 6] = [
    "clusteredIndex",
    "storageEngine",
    "indexOptionDefaults",
    "changeStreamPreAndPostImages",
    "recordIdsReplicated",
    "autoIndexId",
];

pub fn portable(options: &Document) -> Document {
    let is_clustered = options.contains("clusteredIndex") && !options.contains("timeseries");
    let is_kept = |name: &str| !(PHYSICAL.contains(&name) || is_clustered && name == "expireAfterSeconds");
    options.clone().into_iter().filter(|(name, _)| is_kept(name)).collect()
}

/// Makes the collection or the view, or brings its options up to date. Returns what it had to leave out.
pub fn copy_options(
    target: &Server,
    wanted: &Listed,
    present: Option<&Listed>,
    may_replace: bool,
) -> Result<Vec<String>> {
    let (name, options) = (&wanted.name, portable(&wanted.options));
    let left_out = |kept: &Document| {
        let lacking =
            wanted.options.iter().filter(|(option, _)| !options.contains(option) && !kept.contains(option));
        lacking.map(|(option, _)| format!("the option {option} of {name}")).collect()
    };
    let Some(present) = present else {
        if unless_refused(target.create(name, wanted.options.clone()))?.is_ok() {
            return Ok(Vec::new());
        }
        return target.create(name, options.clone()).map(|()| left_out(&options));
    };
    let left_out = left_out(&present.options);
    let (old, mut changes) = (portable(&present.options), Document::new());
    let is_changed =
        |option: &str| old.get(option).with_sorted_keys() != options.get(option).with_sorted_keys();
    let is_other_kind = wanted.series() != present.series()
        || wanted.is_view() != present.is_view()
        || ["capped", "collation"].into_iter().any(is_changed);
    for (option, command_option, unset) in [
        ("validator", "validator", Value::from(doc! {})),
        ("validationLevel", "validationLevel", "strict".into()),
        ("validationAction", "validationAction", "error".into()),
        ("expireAfterSeconds", "expireAfterSeconds", "off".into()),
        ("size", "cappedSize", Value::Missing),
        ("max", "cappedMax", 0.into()),
    ] {
        let or_unset = |value: &Value| if value.is_missing() { unset.clone() } else { value.clone() };
        if or_unset(old.get(option)) != or_unset(options.get(option)) {
            changes.push(command_option, or_unset(options.get(option)));
        }
    }
    if wanted.is_view() && ["viewOn", "pipeline"].into_iter().any(is_changed) {
        changes.extend(
            doc! {"viewOn": options.get("viewOn").clone(), "pipeline": options.get("pipeline").clone()},
        );
    }
    let (span, old_span) = (options.part("timeseries"), old.part("timeseries"));
    if span.get("bucketMaxSpanSeconds") != old_span.get("bucketMaxSpanSeconds") {
        let is_span = |option: &str| {
            if span.contains("granularity") { option == "granularity" } else { option.starts_with("bucket") }
        };
        changes.push(
            "timeseries",
            span.clone().into_iter().filter(|(option, _)| is_span(option)).collect::<Document>(),
        );
    }
    match (is_other_kind, changes.is_empty(), may_replace) {
        (false, true, _) => {}
        (_, _, false) => bail!("the target has it with other options; --overwrite would replace it"),
        (true, ..) => {
            return target.drop_collection(name).and_then(|()| copy_options(target, wanted, None, true));
        }
        (false, ..) => {
            let mut command = doc! {"collMod": name.collection.clone()};
            command.extend(changes);
            target.change(&name.database, command)?;
        }
    }
    Ok(left_out)
}

/// What makes an index the one that it is.
fn essence(index: &Document) -> Value {
    let is_essential = |name: &str, value: &Value| {
        !matches!(name, "v" | "ns" | "background" | "key" | "2dsphereIndexVersion") && *value != false.into()
    };
    let options: Document =
        index.clone().into_iter().filter(|(name, value)| is_essential(name, value)).collect();
    Value::from_iter([index.get("key").clone(), Value::from(options).with_sorted_keys()])
}

/// Drops the target's indexes that the source has changed.
pub fn drop_outdated_indexes(target: &Server, listed: &Listed, wanted: &[Document]) -> Result<()> {
    let name = &listed.name;
    for old in target.indexes(name)? {
        let is_changed =
            wanted.iter().any(|new| new.get("name") == old.get("name") && essence(new) != essence(&old));
        // One that the source no longer has could refuse the source's documents, or delete them.
        let is_in_the_way = ["unique", "expireAfterSeconds"].iter().any(|option| old.contains(option))
            && wanted.iter().all(|new| new.get("name") != old.get("name"));
        if (is_changed || is_in_the_way) && old.get("name").as_str() != Some("_id_") {
            target.change(
                &name.database,
                doc! {"dropIndexes": name.collection.clone(), "index": old.get("name").clone()},
            )?;
        }
    }
    Ok(())
}

/// Returns those that the target refuses.
pub fn copy_indexes(target: &Server, listed: &Listed, wanted: &[Document]) -> Result<Vec<String>> {
    let (name, mut refused) = (&listed.name, Vec::new());
    let present: Vec<Value> = target.indexes(name)?.iter().map(essence).collect();
    let is_needed = |index: &&Document| {
        !present.contains(&essence(index))
            && (listed.series().is_some() || *index.get("key") != doc! {"_id": 1}.into())
    };
    for mut index in wanted.iter().filter(is_needed).cloned() {
        index.remove("ns");
        // A listed index without a collation has the simple one, but a new one would take the collection's.
        if listed.options.contains("collation") && !index.contains("collation") {
            index.push("collation", doc! {"locale": "simple"});
        }
        let label = index.get("name").clone();
        let command = doc! {"createIndexes": name.collection.clone(), "indexes": Value::from_iter([index])};
        if let Err(refusal) = unless_refused(target.change(&name.database, command))? {
            refused.push(format!("the index {label} of {name}, since {refusal}"));
        }
    }
    Ok(refused)
}
