//! Cases that write: a list of commands on an ordinary collection of their own, which starts empty.
//!
//! The answer has a document for each command's reply, and then the collection as it was left.

use anyhow::{Context, Result};
use balde_testkit::{Client, CommandError, answer};
use bson::oid::ObjectId;
use bson::{Bson, Document, doc};

const COLLECTION: &str = "w";
const PARALLEL_ARRAYS: i32 = 171;
const DUPLICATE_KEY: i32 = 11000;

/// Words, and details that depend on which of several faults a server meets first.
const UNCOMPARED: [&str; 8] =
    ["errmsg", "collation", "hexEncoded", "codeName", "keyPattern", "keyValue", "note", "ns"];

pub fn run(client: &mut Client, database: &str, steps: &[Bson]) -> Result<Vec<Document>> {
    // Much faster than making the collection again.
    client.run(database, doc! { "insert": COLLECTION, "documents": [{}] })?;
    client.run(database, doc! { "dropIndexes": COLLECTION, "index": "*" })?;
    client.run(database, doc! { "delete": COLLECTION, "deletes": [{ "q": {}, "limit": 0 }] })?;

    let mut answers = Vec::new();
    for step in steps {
        let command = step.as_document().context("a step must be a command")?;
        let code = |error: CommandError| match error.code {
            // Documents can have both faults, and MongoDB's build meets duplicates last.
            PARALLEL_ARRAYS if command.contains_key("createIndexes") => doc! { "code": DUPLICATE_KEY },
            code => doc! { "code": code },
        };
        answers.push(reply(client, database, command.clone()).or_else(|error| error.downcast().map(code))?);
    }
    answers.extend(client.query(database, doc! { "find": COLLECTION, "sort": { "_id": 1 } })?);
    Ok(answers.into_iter().map(comparable).collect())
}

fn reply(client: &mut Client, database: &str, mut command: Document) -> Result<Document> {
    if command.contains_key("bulkWrite") {
        command.insert("nsInfo", vec![doc! { "ns": format!("{database}.{COLLECTION}") }]);
        return client.run("admin", command);
    }
    if !command.contains_key("find") {
        return client.run(database, command);
    }
    let is_sorted = command.contains_key("sort");
    let mut documents: Vec<_> = client.query(database, command)?.into_iter().map(comparable).collect();
    if !is_sorted {
        documents.sort_by_cached_key(|document| answer::sort_key(&document.into()));
    }
    Ok(doc! { "documents": documents })
}

fn comparable(document: Document) -> Document {
    let compared = document.into_iter().filter(|(name, _)| !UNCOMPARED.contains(&name.as_str()));
    let field = |(name, value): (String, Bson)| match value {
        // Where any error will do, so will one without a code.
        Bson::Int32(code) if name == "code" && answer::same_error(code, 0) => (name, Bson::Null),
        _ => (name, comparable_value(value)),
    };
    let mut fields: Vec<_> = compared.map(field).collect();
    // The order of a reply's fields means nothing.
    if fields.iter().any(|(name, _)| ["ok", "code", "firstBatch", "updatedExisting"].contains(&name.as_str()))
    {
        fields.sort_by(|(left, _), (right, _)| left.cmp(right));
    }
    fields.into_iter().collect()
}

fn comparable_value(value: Bson) -> Bson {
    match value {
        Bson::Document(document) => comparable(document).into(),
        Bson::Array(items) => items.into_iter().map(comparable_value).collect(),
        Bson::ObjectId(_) => ObjectId::from_bytes([0; 12]).into(),
        _ => value,
    }
}

/// The answers without their counts of modified documents, and the sum of those.
pub fn without_modified(answers: &[Document]) -> (Vec<Document>, i64) {
    let (mut answers, mut sum) = (answers.to_vec(), 0);
    for answer in &mut answers {
        sum += answer.remove("nModified").and_then(|count| count.as_i32()).map_or(0, i64::from);
        let results = answer.get_document_mut("cursor").and_then(|cursor| cursor.get_array_mut("firstBatch"));
        for result in results.into_iter().flatten().filter_map(Bson::as_document_mut) {
            result.remove("nModified");
        }
    }
    (answers, sum)
}
