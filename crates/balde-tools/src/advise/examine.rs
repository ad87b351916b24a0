//! Reading what the rules go by. Every read here is bounded, and none writes.

use std::sync::Mutex;

use anyhow::Result;
use balde_value::{Document, Value, doc};

use crate::client::{Listed, Name, Refusal, Server, unless_refused};

pub const SAMPLED_DOCUMENTS: usize = 20_000;
const SAMPLED_BYTES: u64 = 8 << 20;
const PROFILE_ENTRIES: i32 = 2000;
/// No read may take longer.
const TIME_LIMIT_MS: i32 = 5000;

pub struct Collection {
    pub listed: Listed,
    /// MongoDB does not give it for a time series.
    pub documents: Option<u64>,
    /// On disk with its indexes, without what is free in its files.
    pub bytes: u64,
    pub id_index_bytes: u64,
    /// The part `timeseries` of its statistics.
    pub series: Document,
    pub first: Option<Document>,
}

pub struct Examiner<'a> {
    pub server: &'a Server,
    /// What the server would not tell, and why.
    pub refusals: Mutex<Vec<String>>,
}

impl Examiner<'_> {
    /// Nothing if the server refuses, or takes too long.
    pub fn run(&self, name: &Name, mut command: Document) -> Result<Option<Document>> {
        command.push("maxTimeMS", TIME_LIMIT_MS);
        let note = |refusal: &Refusal| {
            let note = format!("{name} was not examined in full: {refusal}");
            self.refusals.lock().into_iter().for_each(|mut all| all.push(note.clone()));
        };
        Ok(unless_refused(self.server.run(&name.database, &command))?.inspect_err(note).ok())
    }

    /// The first batch alone, so that a sample is bounded in bytes too.
    pub fn find(&self, name: &Name, filter: Document, sort: Document, limit: usize) -> Result<Vec<Document>> {
        let limit = limit as i64;
        let command = doc! {"find": name.collection.clone(), "filter": filter, "sort": sort, "limit": limit, "batchSize": limit};
        let reply = self.run(name, command)?.unwrap_or_default();
        // MongoDB refuses `singleBatch` on a time series.
        let open = reply.get("cursor").field("id");
        if open.is_truthy() {
            self.run(
                name,
                doc! {"killCursors": name.collection.clone(), "cursors": Value::from_iter([open.clone()])},
            )?;
        }
        Ok(reply
            .get("cursor")
            .field("firstBatch")
            .as_array()
            .unwrap_or_default()
            .iter()
            .filter_map(Value::as_document)
            .cloned()
            .collect())
    }

    pub fn count(&self, name: &Name, filter: Document) -> Result<Option<u64>> {
        let reply = self.run(name, doc! {"count": name.collection.clone(), "query": filter})?;
        Ok(reply.and_then(|reply| reply.get("n").as_exact_i64()).map(|count| count as u64))
    }

    /// Nothing if its statistics cannot be had.
    pub fn collection(&self, listed: &Listed) -> Result<Option<Collection>> {
        let name = &listed.name;
        // MongoDB's storage engine has hundreds of statistics, for the collection and for each index.
        let wanted = [
            "count",
            "size",
            "nindexes",
            "storageSize",
            "freeStorageSize",
            "totalIndexSize",
            "indexSizes",
            "timeseries",
        ];
        let wanted: Document =
            wanted.into_iter().map(|name| (format!("storageStats.{name}").into(), 1.into())).collect();
        let stages = Value::from_iter([
            doc! {"$collStats": doc! {"storageStats": doc! {}}},
            doc! {"$project": wanted},
        ]);
        let Some(reply) = self
            .run(name, doc! {"aggregate": name.collection.clone(), "pipeline": stages, "cursor": doc! {}})?
        else {
            return Ok(None);
        };
        // There is one for each shard.
        let parts = reply.get("cursor").field("firstBatch").as_array().unwrap_or_default();
        let total = |path: &[&str]| {
            let of_part = |part: &Value| {
                path.iter().fold(part.field("storageStats"), |value, name| value.field(name)).as_f64()
            };
            parts.iter().filter_map(of_part).reduce(|a, b| a + b).map(|sum| sum as u64)
        };
        let bytes = |name| total(&[name]).unwrap_or(0);
        let mut series = parts
            .first()
            .and_then(|part| part.field("storageStats").field("timeseries").as_document())
            .cloned()
            .unwrap_or_default();
        series.set("bucketCount", total(&["timeseries", "bucketCount"]).map(|count| count as i64));
        // Until its first checkpoint, MongoDB shows each file as one block, whatever it holds.
        let is_unwritten = !self.server.is_balde() && bytes("storageSize") <= 4096 && bytes("size") > 0;
        let unwritten_bytes =
            if is_unwritten { bytes("size") / 2 + (1 + bytes("nindexes")) * (16 << 10) } else { 0 };
        Ok(Some(Collection {
            listed: listed.clone(),
            documents: total(&["count"]),
            bytes: bytes("storageSize").saturating_sub(bytes("freeStorageSize"))
                + bytes("totalIndexSize")
                + unwritten_bytes,
            id_index_bytes: total(&["indexSizes", "_id_"]).unwrap_or(0),
            first: self.find(name, Document::new(), Document::new(), 1)?.pop(),
            series,
        }))
    }

    /// The first documents of the collection, as a part of so many.
    pub fn sample(&self, collection: &Collection, parts: usize) -> Result<Vec<Document>> {
        let document_bytes = collection.first.as_ref().map_or(1, |first| first.to_bytes().len() as u64);
        let limit = SAMPLED_DOCUMENTS.min((SAMPLED_BYTES / document_bytes) as usize).div_ceil(parts).max(1);
        self.find(&collection.listed.name, Document::new(), Document::new(), limit)
    }

    /// The latest queries that the profiler has seen, other than those of these tools.
    pub fn profile(&self, database: &str) -> Result<Vec<Document>> {
        let name = Name { database: database.into(), collection: "system.profile".into() };
        let filter = doc! {"op": doc! {"$in": Value::from_iter(["query", "command", "update", "remove"])}, "appName": doc! {"$ne": "balde"}};
        self.find(&name, filter, doc! {"$natural": -1}, PROFILE_ENTRIES as usize)
    }
}
