//! What one commit holds: changes to the key-value store, and rows for a collection.
//!
//! A record can be understood alone. It names its collection and that collection's time and
//! meta fields, and holds its own meta values and field names.

use balde_value::Str;
use balde_value::codec::{self, Malformed, Reader, Writer};
use uuid::Uuid;

use crate::Rows;
use crate::log::Frame;

#[derive(Clone, Debug)]
pub enum Change {
    Put(Vec<u8>, Vec<u8>),
    Delete(Vec<u8>),
    /// Changes no key. It tells those who follow the log what the commit means.
    Note(Vec<u8>),
}

/// Where inserted rows go.
#[derive(Clone, Debug)]
pub struct Destination {
    pub collection: Uuid,
    pub generation: Uuid,
    pub time_field: Str,
    pub meta_field: Option<Str>,
}

const PUT: u8 = 0;
const DELETE: u8 = 1;
const INSERT: u8 = 2;
const NOTE: u8 = 3;

/// A commit, encoded and ready for the log.
pub struct Record {
    pub(crate) changes: Vec<Change>,
    pub(crate) frame: Frame,
}

impl Record {
    pub fn new(changes: Vec<Change>) -> Record {
        Record::with_rows(changes, None)
    }

    pub(crate) fn with_rows(changes: Vec<Change>, insert: Option<(&Destination, &Rows)>) -> Record {
        let frame = Frame::new(256 + insert.map_or(0, |(_, rows)| rows.size_bytes()), |out| {
            for change in &changes {
                match change {
                    Change::Put(key, value) => {
                        out.push(PUT);
                        out.put_bytes(key);
                        out.put_bytes(value);
                    }
                    Change::Delete(key) => {
                        out.push(DELETE);
                        out.put_bytes(key);
                    }
                    Change::Note(note) => {
                        out.push(NOTE);
                        out.put_bytes(note);
                    }
                }
            }
            if let Some((destination, rows)) = insert {
                out.push(INSERT);
                out.extend(destination.collection.as_bytes());
                out.extend(destination.generation.as_bytes());
                out.put_bytes(destination.time_field.as_bytes());
                out.put_bytes(destination.meta_field.as_deref().unwrap_or_default().as_bytes());
                rows.write(out);
            }
        });
        Record { changes, frame }
    }
}

/// A record read back. Its rows are decoded only if they are wanted.
pub(crate) struct Parsed<'a> {
    pub changes: Vec<Change>,
    pub insert: Option<(Destination, Reader<'a>)>,
}

pub(crate) fn parse(payload: &[u8]) -> codec::Result<Parsed<'_>> {
    let mut reader = Reader(payload);
    let mut changes = Vec::new();
    while !reader.is_empty() {
        match reader.u8()? {
            PUT => changes.push(Change::Put(reader.bytes()?.to_vec(), reader.bytes()?.to_vec())),
            DELETE => changes.push(Change::Delete(reader.bytes()?.to_vec())),
            NOTE => changes.push(Change::Note(reader.bytes()?.to_vec())),
            INSERT => {
                let destination = Destination {
                    collection: Uuid::from_bytes(reader.array()?),
                    generation: Uuid::from_bytes(reader.array()?),
                    time_field: reader.str()?.into(),
                    meta_field: Some(reader.str()?).filter(|name| !name.is_empty()).map(Str::from),
                };
                return Ok(Parsed { changes, insert: Some((destination, reader)) });
            }
            _ => return Err(Malformed::Invalid("a record holds an unknown operation")),
        }
    }
    Ok(Parsed { changes, insert: None })
}
