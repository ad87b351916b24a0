//! Index definitions. On a time series they are recorded and nothing is built: every path in
//! the metaField, and time, can be searched without one.

use std::sync::Arc;

use balde_query::{Code, Context, Options, Parser, Result, ensure, error, fail};
use balde_value::{Document, Str, Value, doc};

use crate::TimeSeries;

const MAX_INDEXES: usize = 64;
const MAX_KEY_FIELDS: usize = 32;
const CANNOT: Code = Code::CANNOT_CREATE_INDEX;

/// The index that a collection has from the start.
pub fn automatic(time_series: Option<&TimeSeries>) -> Vec<Document> {
    let Some(TimeSeries { fields, .. }) = time_series else {
        return vec![doc! {"v": 2, "key": doc! {"_id": 1}, "name": "_id_"}];
    };
    let index = |meta: &Str| {
        let key = Document::from_iter([(meta.clone(), 1.into()), (fields.time.clone(), 1.into())]);
        doc! {"v": 2, "key": key, "name": format!("{meta}_1_{}_1", fields.time)}
    };
    fields.meta.iter().map(index).collect()
}

fn check_key(key: &Document) -> Result<()> {
    ensure!(
        (1..=MAX_KEY_FIELDS).contains(&key.len()),
        CANNOT,
        "an index needs from 1 to {MAX_KEY_FIELDS} fields"
    );
    for (path, kind) in key.iter() {
        let is_plain = |name: &str| !name.is_empty() && (!name.starts_with('$') || name == "$**");
        ensure!(path.split('.').all(is_plain), CANNOT, "'{path}' is not a path that can be indexed");
        match kind.as_str() {
            Some("2d" | "2dsphere" | "hashed") => {}
            Some("text") => fail!(Code::INVALID_OPTIONS, "balde does not support text indexes"),
            None if kind.is_number() && kind.is_truthy() && !kind.is_nan() => {}
            _ => fail!(CANNOT, "{kind} is not a direction or a kind of index"),
        }
    }
    Ok(())
}

fn parse(specification: &Value, context: &Arc<Context>) -> Result<Document> {
    let mut options = Options::of("an index", specification, Code::TYPE_MISMATCH)?;
    let key =
        options.document("key")?.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "an index needs a 'key'"))?;
    let name =
        options.string("name")?.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "an index needs a 'name'"))?;
    check_key(&key)?;
    ensure!(!name.is_empty() && name != "*" && !name.contains('\0'), CANNOT, "{name:?} cannot name an index");
    ensure!(!options.flag("unique")?, Code::INVALID_OPTIONS, "balde does not support unique indexes");
    options.refuse(&["expireAfterSeconds", "collation", "storageEngine", "wildcardProjection"])?;
    // MongoDB itself has stopped reading these.
    ["v", "background", "ns"].into_iter().for_each(|obsolete| drop(options.take(obsolete)));

    let mut index = doc! {"v": 2, "key": key, "name": name};
    for flag in ["sparse", "hidden"] {
        index.push(flag, options.flag(flag)?.then_some(true));
    }
    if let Some(filter) = options.document("partialFilterExpression")? {
        Parser::new(context.clone()).filter(&filter)?;
        index.push("partialFilterExpression", filter);
    }
    for geometric in ["2dsphereIndexVersion", "bits", "min", "max"] {
        index.push(geometric, options.take(geometric));
    }
    options.finish_with(Code::INVALID_INDEX_OPTION).map(|()| index)
}

/// `existing` and those of `specifications` that are not among them yet.
pub fn with_added(
    existing: &[Document],
    specifications: &[Value],
    context: Arc<Context>,
) -> Result<Vec<Document>> {
    ensure!(!specifications.is_empty(), Code::BAD_VALUE, "createIndexes needs at least one index");
    let mut indexes = existing.to_vec();
    for specification in specifications {
        let index = parse(specification, &context)?;
        let name = index.get("name");
        let is_alike = |other: &Document| {
            ["key", "sparse", "partialFilterExpression"]
                .iter()
                .all(|field| other.get(field) == index.get(field))
        };
        match (
            indexes.iter().find(|other| other.get("name") == name),
            indexes.iter().find(|other| is_alike(other)),
        ) {
            (Some(same), _) if *same == index => {}
            (Some(named), _) if !is_alike(named) => {
                fail!(Code::INDEX_KEY_SPECS_CONFLICT, "another index is named {name}: {named}");
            }
            (_, Some(alike)) => {
                fail!(Code::INDEX_OPTIONS_CONFLICT, "the index exists with another name or options: {alike}")
            }
            _ => indexes.push(index),
        }
        ensure!(indexes.len() <= MAX_INDEXES, CANNOT, "a collection can have at most {MAX_INDEXES} indexes");
    }
    Ok(indexes)
}
