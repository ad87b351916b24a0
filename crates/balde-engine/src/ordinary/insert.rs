//! Inserting documents into an ordinary collection.

use balde_query::{Code, Result, ensure, error};
use balde_store::{Change, Lsn, MAX_KEY_BYTES, Store};
use balde_value::bson::{Elements, RawValue, write_element, write_framed};
use balde_value::key::write_key;
use balde_value::{ObjectId, Type, Value};
use hashbrown::HashSet;

use super::Table;
use crate::Stored;
use crate::write::{Batch, check_document};

const ID_INDEX: u32 = 0;

/// The document with an `_id` as its first field, and that `_id`.
fn with_id_first(document: &[u8]) -> Result<(Vec<u8>, Value)> {
    let id = match RawValue::document(document).field("_id")?.to_value()? {
        Value::Missing => Value::ObjectId(ObjectId::generate()),
        id => id,
    };
    let is_valid = !matches!(id.ty(), Type::Array | Type::Regex | Type::Undefined);
    ensure!(is_valid, Code::INVALID_ID_FIELD, "_id cannot be of type {}", id.ty());
    let elements = Elements::new(document)?.collect::<std::result::Result<Vec<_>, _>>()?;
    let mut bytes = Vec::with_capacity(document.len() + 17);
    write_framed(&mut bytes, |out| {
        write_element(out, "_id", &id);
        elements.iter().filter(|element| element.name != b"_id").for_each(|element| element.write(out));
    });
    Ok((bytes, id))
}

impl Table {
    pub(crate) fn insert(&self, store: &Store, batch: &mut Batch) -> Result<Lsn> {
        let (is_dropped, kv) = (self.writing.lock(), store.shard().latest());
        ensure!(!*is_dropped, Code::NAMESPACE_NOT_FOUND, "the collection was dropped");
        let (mut counts, mut changes, mut new_keys) = (self.counts(kv)?, Vec::new(), HashSet::new());
        for (index, document) in batch.statements() {
            let prepared = check_document(document)?.map_or_else(|| with_id_first(document), Err).and_then(
                |(bytes, id)| {
                    let mut key = self.keyspace.index(ID_INDEX);
                    write_key(&mut key, &id);
                    ensure!(
                        key.len() <= MAX_KEY_BYTES,
                        Code::BAD_VALUE,
                        "an _id can take at most {MAX_KEY_BYTES} bytes"
                    );
                    if kv.get(&key).stored()?.is_some() || !new_keys.insert(key.clone()) {
                        return Err(error!(
                            Code::DUPLICATE_KEY,
                            "E11000 duplicate key error index: _id_ dup key: {{ _id: {id} }}"
                        ));
                    }
                    Ok((bytes, key))
                },
            );
            match prepared {
                Ok((bytes, key)) => {
                    (counts.documents, counts.bytes) =
                        (counts.documents + 1, counts.bytes + bytes.len() as u64);
                    changes.push(Change::Put(key, counts.next_record.to_be_bytes().to_vec()));
                    changes.push(Change::Put(self.keyspace.document(counts.next_record), bytes));
                    counts.next_record += 1;
                    batch.outcome.written += 1;
                }
                Err(error) if batch.refuse(index, error.clone()) => {}
                Err(_) => break,
            }
        }
        changes.push(counts.to_change(self.keyspace));
        changes.extend(batch.retry_record());
        store.write(changes).stored()
    }
}
