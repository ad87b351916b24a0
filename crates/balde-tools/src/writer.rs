//! Sending batches of documents to a collection while the next ones are being made.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use balde_value::bson::{Element, Elements, RawValue, write_element, write_framed};
use balde_value::vector::ByteList;
use balde_value::{Document, Str, Type, Value, doc};
use hashbrown::HashMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::client::{Name, Server, field, first_failure, unless_refused};

const BATCH_BYTES: usize = 2 << 20;
const BATCH_DOCUMENTS: usize = 16_384;

#[derive(Default)]
pub struct Batch {
    pub documents: ByteList,
    /// If an earlier run may have stored some of them: a filter that finds at least those.
    pub earlier: Option<Document>,
}

impl Batch {
    /// Adds a document, after sending the batch off if it is full.
    pub fn add(&mut self, document: &[u8], send: impl FnOnce(Batch) -> Result<()>) -> Result<()> {
        let is_full = self.documents.size_bytes() + document.len() > BATCH_BYTES
            || self.documents.len() >= BATCH_DOCUMENTS;
        if is_full && !self.documents.is_empty() {
            send(std::mem::take(self))?;
        }
        self.documents.push(document);
        Ok(())
    }

    /// Has the batch looked for by its ids and, if it has them, by its times.
    pub fn may_be_stored(&mut self, time_field: Option<&Str>) -> Result<()> {
        let values = |name: &str| -> Result<Vec<Value>> {
            self.documents
                .iter()
                .map(|document| Ok(RawValue::document(document).field(name)?.to_value()?))
                .collect()
        };
        let between = |values: &[Value]| doc! {"$gte": values.iter().min().cloned(), "$lte": values.iter().max().cloned()};
        let (ids, mut filter) = (values("_id")?, Document::new());
        if ids.iter().all(|id| id.ty() == Type::ObjectId) && time_field.is_some() {
            filter.push("_id", between(&ids));
        } else if !ids.iter().any(Value::is_missing) {
            filter.push("_id", doc! {"$in": ids});
        }
        if let Some(time) = time_field {
            filter.extend(field(time, between(&values(time)?)));
        }
        self.earlier = Some(filter);
        Ok(())
    }
}

/// A hash of a document that does not depend on the order of its fields, which a time series does not keep.
pub fn checksum(document: &[u8]) -> Result<u128> {
    let mut sum = 0_u128;
    for element in Elements::new(document)? {
        let element = element?;
        let seed = xxh3_128(element.name) as u64 ^ element.value.ty as u64;
        sum = sum.wrapping_add(xxh3_128_with_seed(element.value.bytes, seed));
    }
    // Hashed again, so that fields cannot move from one document to another unnoticed.
    Ok(xxh3_128(&sum.to_le_bytes()))
}

/// Documents that are stored, by their checksums. Each can stand for one that is to be stored.
#[derive(Default)]
pub struct Stock(HashMap<u128, u32>);

impl Stock {
    pub fn add(&mut self, document: &[u8]) -> Result<()> {
        checksum(document).map(|sum| *self.0.entry(sum).or_default() += 1)
    }

    pub fn take(&mut self, document: &[u8]) -> bool {
        let left = (!self.0.is_empty()).then(|| self.0.get_mut(&checksum(document).ok()?)).flatten();
        left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}

pub struct Writer<'a> {
    server: &'a Server,
    name: &'a Name,
    /// More options of `insert`.
    pub options: Document,
    /// One keeps the documents in their order.
    pub connections: usize,
    pub written: AtomicU64,
    pub found: AtomicU64,
}

impl<'a> Writer<'a> {
    pub fn new(server: &'a Server, name: &'a Name) -> Writer<'a> {
        Writer { server, name, options: Document::new(), connections: 2, written: 0.into(), found: 0.into() }
    }

    fn comment(&self) -> String {
        format!("balde writes to {}", self.name)
    }

    /// A run that was killed can have left inserts that the server is still working on.
    pub fn wait_for_earlier_run(&self) -> Result<()> {
        let stages =
            [doc! {"$currentOp": doc! {}}, doc! {"$match": doc! {"command.comment": self.comment()}}];
        let command = doc! {"aggregate": 1, "pipeline": Value::from_iter(stages), "cursor": doc! {}};
        while unless_refused(self.server.all("admin", &command))?.is_ok_and(|running| !running.is_empty()) {
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Calls `produce` with a function that takes batches, and returns once all are stored.
    pub fn run<T>(&self, produce: impl FnOnce(&dyn Fn(Batch) -> Result<()>) -> Result<T>) -> Result<T> {
        let (sender, receiver): (SyncSender<Batch>, _) = sync_channel(1);
        let (receiver, failure) = (Mutex::new(receiver), Mutex::new(None));
        let (next, has_failed) = (|| receiver.lock().recv().ok(), || failure.lock().is_some());
        let work = || {
            while let Some(batch) = next() {
                if !has_failed()
                    && let Err(error) = self.store(&batch)
                {
                    failure.lock().get_or_insert(error);
                }
            }
        };
        let produced = thread::scope(|scope| {
            for _ in 0..self.connections {
                scope.spawn(work);
            }

            produce(&move |batch| {
                ensure!(
                    !has_failed() && (batch.documents.is_empty() || sender.send(batch).is_ok()),
                    "writing has stopped"
                );
                Ok(())
            })
        });
        failure
            .into_inner()
            .map_or(produced, |error| Err(error).with_context(|| format!("cannot write to {}", self.name)))
    }

    fn store(&self, batch: &Batch) -> Result<()> {
        let mut documents: Vec<&[u8]> = batch.documents.iter().collect();
        if let Some(filter) = &batch.earlier {
            let mut stored = Stock::default();
            self.server.scan(self.name, filter.clone(), |document| stored.add(document))?;
            documents.retain(|document| !stored.take(document));
            self.found.fetch_add((batch.documents.len() - documents.len()) as u64, Relaxed);
        }
        if documents.is_empty() {
            return Ok(());
        }
        let mut options = doc! {
            "insert": self.name.collection.clone(),
            "ordered": self.connections == 1,
            "comment": self.comment(),
            "writeConcern": self.server.write_concern.clone(),
        };
        options.extend(self.options.clone());
        let (mut command, mut index) = (
            Vec::with_capacity(batch.documents.size_bytes() + 8 * documents.len() + 512),
            itoa::Buffer::new(),
        );
        write_framed(&mut command, |out| {
            options.iter().for_each(|(name, value)| write_element(out, name, value));
            out.extend(b"\x04documents\0");
            write_framed(out, |out| {
                for (place, document) in documents.iter().enumerate() {
                    Element { name: index.format(place).as_bytes(), value: RawValue::document(document) }
                        .write(out);
                }
            });
        });
        let reply = self.server.run_encoded(&self.name.database, command)?;
        self.written.fetch_add(reply.get("n").as_exact_i64().unwrap_or_default() as u64, Relaxed);
        first_failure(&reply).map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}
