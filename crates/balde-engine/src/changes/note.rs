//! What a commit tells change streams. It refers to the documents that the commit holds anyway.

use balde_query::UpdateKind;
use balde_store::Change;
use balde_value::Malformed;
use balde_value::codec::{Reader, Result, Writer};

use crate::Namespace;

/// A `place` counts among the commit's rows if it has any, and otherwise among its changes.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Of `count` places in a row.
    Insert {
        place: usize,
        count: usize,
    },
    /// With the old document, so that only those who watch have to compare the two.
    Update {
        place: usize,
        old: &'a [u8],
        by_pipeline: bool,
    },
    Replace {
        place: usize,
    },
    /// With the `_id`, as a type byte and BSON.
    Delete {
        id: &'a [u8],
    },
    Drop,
    Rename {
        to: &'a str,
    },
    DropDatabase,
}

impl<'a> Event<'a> {
    pub fn of_change(kind: UpdateKind, place: usize, old: &'a [u8]) -> Event<'a> {
        match kind {
            UpdateKind::Replacement => Event::Replace { place },
            _ => Event::Update { place, old, by_pipeline: kind == UpdateKind::Pipeline },
        }
    }
}

/// The events of one commit, in one collection. It stays empty for the server's own collections.
#[derive(Default)]
pub struct Note {
    bytes: Vec<u8>,
    name_bytes: usize,
}

impl Note {
    pub fn new(name: &Namespace) -> Note {
        if name.is_internal() { Note::default() } else { Note::about(name) }
    }

    /// `$out` ends by renaming a collection of the server's own, and that is told.
    pub fn of_rename(from: &Namespace, to: &Namespace) -> Note {
        let note = if to.is_internal() { Note::new(from) } else { Note::about(from) };
        note.with(Event::Rename { to: &to.to_string() })
    }

    fn about(name: &Namespace) -> Note {
        let mut bytes = Vec::with_capacity(128);
        bytes.put_bytes(name.database.as_bytes());
        bytes.put_bytes(name.collection.as_bytes());
        Note { name_bytes: bytes.len(), bytes }
    }

    pub fn add(&mut self, event: Event) {
        let (kind, number, extra): (u8, usize, &[u8]) = match event {
            _ if self.name_bytes == 0 => return,
            Event::Insert { place, count: 1 } => (0, place, &[]),
            Event::Insert { place, count } => (1, place, &(count as u32).to_le_bytes()),
            Event::Update { place, old, by_pipeline } => (if by_pipeline { 8 } else { 2 }, place, old),
            Event::Replace { place } => (3, place, &[]),
            Event::Delete { id } => (4, 0, id),
            Event::Drop => (5, 0, &[]),
            Event::Rename { to } => (6, 0, to.as_bytes()),
            Event::DropDatabase => (7, 0, &[]),
        };
        self.bytes.push(kind);
        self.bytes.put_count(number);
        self.bytes.put_bytes(extra);
    }

    pub fn with(mut self, event: Event) -> Note {
        self.add(event);
        self
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The events so far, if there are any.
    pub fn take(&mut self) -> Option<Change> {
        (self.bytes.len() > self.name_bytes).then(|| {
            let name = self.bytes[..self.name_bytes].to_vec();
            Change::Note(std::mem::replace(&mut self.bytes, name))
        })
    }
}

/// Reads the name that a note starts with.
pub fn read_name(reader: &mut Reader) -> Result<Namespace> {
    Ok(Namespace { database: reader.str()?.into(), collection: reader.str()?.into() })
}

pub fn read_event<'a>(reader: &mut Reader<'a>) -> Result<Event<'a>> {
    let (kind, place, extra) = (reader.u8()?, reader.count()?, reader.bytes()?);
    Ok(match kind {
        0 => Event::Insert { place, count: 1 },
        1 => Event::Insert { place, count: Reader(extra).u32()? as usize },
        2 | 8 => Event::Update { place, old: extra, by_pipeline: kind == 8 },
        3 => Event::Replace { place },
        4 => Event::Delete { id: extra },
        5 => Event::Drop,
        6 => Event::Rename { to: balde_value::codec::utf8(extra)? },
        7 => Event::DropDatabase,
        _ => return Err(Malformed::Invalid("a note holds an unknown event")),
    })
}
