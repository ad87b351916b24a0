//! Index definitions: checking them, and telling whether one exists already.
//!
//! On a time series they are only recorded: every path in the metaField, and time, can be
//! searched without one.

use std::sync::LazyLock;

use balde_query::filter::Predicate;
use balde_query::{
    Code, Collator, Error, Filter, Options, Parser, Result, SeriesFields, ensure, error, fail,
};
use balde_value::{Document, Value, doc};

use crate::definition::Kind;
use crate::{Definition, Entry, IndexEntry, Namespace};

pub const ID_INDEX_NAME: &str = "_id_";
const MAX_INDEXES: usize = 64;
const MAX_KEY_FIELDS: usize = 32;
const CANNOT: Code = Code::CANNOT_CREATE_INDEX;

pub static ID_INDEX: LazyLock<Document> =
    LazyLock::new(|| doc! {"v": 2, "key": doc! {"_id": 1}, "name": ID_INDEX_NAME});

/// The index that a collection has from the start.
pub fn automatic(definition: &Definition) -> Option<Document> {
    let mut index = match &definition.kind {
        Kind::Ordinary | Kind::Capped(_) => ID_INDEX.clone(),
        Kind::View(_) => return None,
        Kind::TimeSeries(time_series) => {
            let (meta, time) = (time_series.fields.meta.as_ref()?, &time_series.fields.time);
            let key = Document::from_iter([(meta.clone(), 1.into()), (time.clone(), 1.into())]);
            doc! {"v": 2, "key": key, "name": format!("{meta}_1_{time}_1")}
        }
    };
    index.push("collation", (!definition.collation.is_empty()).then(|| definition.collation.clone()));
    Some(index)
}

fn is_wildcard(key: &Document) -> bool {
    key.iter().any(|(path, _)| path.ends_with("$**"))
}

/// Whether an index of this key holds entries. Geo and wildcard queries are answered by scanning.
pub fn has_entries(key: &Document) -> bool {
    !is_wildcard(key) && key.iter().all(|(_, kind)| kind.as_str().is_none_or(|kind| kind == "hashed"))
}

fn check_key(key: &Document) -> Result<()> {
    ensure!(
        (1..=MAX_KEY_FIELDS).contains(&key.len()),
        CANNOT,
        "an index needs from 1 to {MAX_KEY_FIELDS} fields"
    );
    for (path, kind) in key.iter() {
        let is_plain = |name: &str| {
            !name.is_empty() && (!name.starts_with('$') || ["$**", "$id", "$ref", "$db"].contains(&name))
        };
        ensure!(
            path.split('.').all(is_plain) && path.split('.').count() <= 200,
            CANNOT,
            "'{path}' is not a path that can be indexed"
        );
        match kind.as_str() {
            Some("2d" | "2dsphere" | "hashed") => {}
            Some("text") => fail!(Code::NOT_SUPPORTED, "balde does not support text indexes"),
            None if kind.is_number() && kind.is_truthy() && !kind.is_nan() => {}
            _ => fail!(CANNOT, "{kind} is not a direction or a kind of index"),
        }
        ensure!(!path.contains("$**."), CANNOT, "'$**' can only end a path, unlike in '{path}'");
    }
    let kinds: Vec<&str> = key.iter().filter_map(|(_, kind)| kind.as_str()).collect();
    ensure!(kinds.iter().all(|kind| *kind == kinds[0]), CANNOT, "an index cannot be of two kinds");
    ensure!(kinds.len() < 2 || kinds[0] != "hashed", 31303, "an index can hash only one field");
    Ok(())
}

fn check_partial(filter: &Filter) -> Result<()> {
    match filter {
        Filter::And(filters) | Filter::Or(filters) => filters.iter().try_for_each(check_partial),
        Filter::Path(
            _,
            Predicate::Compare(..)
            | Predicate::In(_)
            | Predicate::Collated(..)
            | Predicate::Exists
            | Predicate::Type(_)
            | Predicate::Geo(_),
        ) => Ok(()),
        _ => fail!(CANNOT, "a partial index takes only comparisons, $in, $exists: true, $type, $and and $or"),
    }
}

pub fn parse_expiry(seconds: &Value, key: &Document, definition: &Definition, code: Code) -> Result<Value> {
    let whole = seconds.as_f64().filter(|seconds| (0.0..=i32::MAX.into()).contains(seconds));
    let whole = whole.ok_or_else(|| {
        error!(code, "expireAfterSeconds must be a number from 0 to {}, not {seconds}", i32::MAX)
    })?;
    ensure!(key.len() == 1 && has_entries(key), code, "a TTL index must be on one plain field");
    let is_apt = definition.time_series().is_none_or(|series| key.contains(&series.fields.time));
    ensure!(is_apt, Code::INVALID_OPTIONS, "a TTL index of a time series must be on its timeField");
    Ok(Value::Int32(whole as i32))
}

/// The specification with the collection's collation filled in, and nothing that is obsolete.
fn parse(specification: &Value, definition: &Definition, mut parser: Parser) -> Result<Document> {
    let mut options = Options::of("an index", specification, Code::TYPE_MISMATCH)?;
    let key =
        options.document("key")?.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "an index needs a 'key'"))?;
    let name =
        options.string("name")?.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "an index needs a 'name'"))?;
    check_key(&key)?;
    ensure!(!name.is_empty() && name != "*" && !name.contains('\0'), CANNOT, "{name:?} cannot name an index");
    options.refuse(&["storageEngine", "prepareUnique"])?;
    // MongoDB itself has stopped reading these.
    ["v", "ns", "dropDups"].into_iter().for_each(|obsolete| drop(options.take(obsolete)));
    parser.collator =
        Collator::parse(&options.document("collation")?.unwrap_or_else(|| definition.collation.clone()))?;
    let collation = Some(parser.collator.specification()).filter(|collation| !collation.is_empty());
    let mut given_flag = |name| {
        let is_given = !options.peek(name).is_nullish();
        options.flag(name).map(|is_set| is_given.then_some(is_set))
    };
    let background = given_flag("background")?;
    if key == doc! {"_id": 1} && definition.is_table() {
        ensure!(
            collation.unwrap_or_default() == definition.collation,
            Code::BAD_VALUE,
            "the _id index has the collection's collation"
        );
        return options
            .finish_with(Code::INVALID_INDEX_OPTION)
            .map(|()| automatic(definition).unwrap_or_default());
    }

    let mut index = doc! {"v": 2, "key": key.clone(), "name": name};
    let sparse = given_flag("sparse")?;
    // MongoDB lists these two even when false, and mappers compare that list with what they asked for.
    index.extend(
        doc! {"background": background, "unique": options.flag("unique")?.then_some(true), "sparse": sparse},
    );
    index.push("hidden", options.flag("hidden")?.then_some(true));
    let is_sparse = sparse == Some(true);
    if let Some(filter) = options.document("partialFilterExpression")? {
        ensure!(!is_sparse, CANNOT, "an index cannot be both sparse and partial");
        check_partial(&parser.filter(&filter)?)?;
        index.push("partialFilterExpression", filter);
    }
    let expiry = Some(options.take("expireAfterSeconds")).filter(|seconds| !seconds.is_nullish());
    index.push(
        "expireAfterSeconds",
        expiry.map(|seconds| parse_expiry(&seconds, &key, definition, CANNOT)).transpose()?,
    );
    index.push("collation", collation);
    for special in ["2dsphereIndexVersion", "bits", "min", "max", "wildcardProjection"] {
        index.push(special, options.take(special));
    }
    options.finish_with(Code::INVALID_INDEX_OPTION)?;
    if key.iter().any(|(_, kind)| kind.as_str() == Some("2dsphere"))
        && !index.contains("2dsphereIndexVersion")
    {
        // That of MongoDB 8.0. Without one, mongorestore would ask for the oldest.
        index.push("2dsphereIndexVersion", 3);
    }

    ensure!(
        is_wildcard(&key) || !index.contains("wildcardProjection"),
        Code::BAD_VALUE,
        "'wildcardProjection' is an option of wildcard indexes"
    );
    ensure!(!is_wildcard(&key) || !is_sparse, CANNOT, "a wildcard index cannot be sparse");
    let is_unique = index.contains("unique");
    ensure!(
        !is_unique || key.iter().all(|(_, kind)| kind.as_str() != Some("hashed")),
        16764,
        "a hashed index cannot be unique"
    );
    ensure!(!is_unique || has_entries(&key), CANNOT, "a geo or wildcard index cannot be unique in balde");
    if let Some(SeriesFields { time, meta }) =
        definition.time_series().filter(|_| is_unique).map(|series| &series.fields)
    {
        let is_in_meta = |path: &str| path.split('.').next() == meta.as_deref();
        let is_apt = key.contains(time) && key.iter().all(|(path, _)| path == time || is_in_meta(path));
        let is_whole = !is_sparse && !index.contains("partialFilterExpression");
        ensure!(
            is_apt && is_whole,
            Code::INVALID_OPTIONS,
            "a unique index of a time series must be on its timeField and paths in its metaField, and not be sparse or partial"
        );
    }
    Ok(index)
}

/// Fails if a time series would have two rules for duplicates.
pub fn check_rules(entry: &Entry) -> Result<()> {
    let Some(series) = entry.definition.time_series() else { return Ok(()) };
    let rules = series.on_duplicate.iter().count()
        + entry.indexes.iter().filter(|index| index.specification.contains("unique")).count();
    ensure!(
        rules <= 1,
        Code::INVALID_OPTIONS,
        "a time series can have either one unique index or onDuplicate"
    );
    Ok(())
}

/// Drivers and mappers read this message, so it keeps MongoDB's form.
pub fn duplicate_key(name: &Namespace, index: &Document, key_value: Document) -> Error {
    let shown: Vec<String> = key_value.iter().map(|(path, value)| format!("{path}: {value}")).collect();
    let (index_name, shown) = (index.get("name").as_str().unwrap_or_default(), shown.join(", "));
    let error = error!(
        Code::DUPLICATE_KEY,
        "E11000 duplicate key error collection: {name} index: {index_name} dup key: {{ {shown} }}"
    );
    error.with_details(doc! {"keyPattern": index.get("key").clone(), "keyValue": key_value})
}

/// Those of `specifications` that the collection does not have yet.
pub fn new_among(entry: &Entry, specifications: &[Value], parser: &Parser) -> Result<Vec<Document>> {
    ensure!(!specifications.is_empty(), Code::BAD_VALUE, "createIndexes needs at least one index");
    let mut indexes = entry.index_specifications();
    let existing = indexes.len();
    for specification in specifications {
        let index = parse(specification, &entry.definition, parser.clone())?;
        let agree = |other: &Document, fields: &[&str]| {
            fields.iter().all(|field| other.get(field) == index.get(field))
        };
        let is_alike = |other: &Document| {
            agree(other, &["key", "unique", "partialFilterExpression", "collation", "wildcardProjection"])
                && other.get("sparse").is_truthy() == index.get("sparse").is_truthy()
        };
        match (
            indexes.iter().find(|other| agree(other, &["name"])),
            indexes.iter().find(|other| is_alike(other)),
        ) {
            (Some(named), _)
                if is_alike(named)
                    && agree(named, &["expireAfterSeconds", "hidden", "bits", "min", "max"]) => {}
            // A time series' automatic index has the name that drivers give a unique one on its key.
            (Some(named), None)
                if index.contains("unique")
                    && agree(named, &["key"])
                    && Some(named) == automatic(&entry.definition).as_ref() =>
            {
                indexes.push(index)
            }
            (Some(named), _) if !is_alike(named) => {
                fail!(Code::INDEX_KEY_SPECS_CONFLICT, "another index has that name: {named}")
            }
            (_, Some(alike)) => {
                fail!(Code::INDEX_OPTIONS_CONFLICT, "the index exists with another name or options: {alike}")
            }
            _ => indexes.push(index),
        }
        ensure!(indexes.len() <= MAX_INDEXES, CANNOT, "a collection can have at most {MAX_INDEXES} indexes");
    }
    Ok(indexes.split_off(existing))
}

/// The indexes that a name or a key stands for. A key can stand for several.
pub fn named_by<'a>(entry: &'a Entry, name_or_key: &'a Value) -> impl Iterator<Item = &'a IndexEntry> {
    let field = if name_or_key.as_str().is_some() { "name" } else { "key" };
    entry.ready_indexes().filter(move |index| index.specification.get(field) == name_or_key)
}
