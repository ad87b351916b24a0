//! A backup as the documents of a cursor.

use balde_query::{Result, Stream};
use balde_store::Object;
use balde_value::{Value, Vector, doc};
use hashbrown::HashSet;
use uuid::Uuid;

use super::Database;
use crate::Stored;

/// An object may be larger than a document.
const PART_BYTES: usize = 1 << 20;

impl Database {
    /// Each object is some documents with its `bytes`, and one that `ends` it and names it if it is a
    /// `segment`. One that the receiver `has` comes without bytes.
    pub fn backup(&self, has: impl Iterator<Item = [u8; 16]>) -> Result<Box<dyn Stream>> {
        let (mut backup, has) =
            (self.store.backup().stored()?, HashSet::<_>::from_iter(has.map(Uuid::from_bytes)));
        Ok(Box::new(move || {
            let (segment, bytes) = match backup.next(|name| has.contains(&name)).stored()? {
                None => return Ok(None),
                Some(Object::Keys(bytes)) => (None, Some(bytes)),
                Some(Object::Segment(name, bytes)) => (Some(Value::uuid(name.into_bytes())), bytes),
            };
            let parts = bytes
                .iter()
                .flat_map(|bytes| bytes.chunks(PART_BYTES))
                .map(|part| doc! {"bytes": Value::Binary(0, part.into())});
            Ok(Some(Vector::Values(
                parts.chain([doc! {"segment": segment, "ends": true}]).map(Value::from).collect(),
            )))
        }))
    }
}
