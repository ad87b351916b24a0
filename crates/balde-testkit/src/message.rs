//! Encodes requests ahead of time, so that sending one is a single write.

use bson::Document;

pub const OP_REPLY: i32 = 1;
pub const OP_QUERY: i32 = 2004;
pub const OP_MSG: i32 = 2013;

/// The OP_MSG flag for a CRC-32C at the end of the message.
pub const CHECKSUM_PRESENT: u32 = 1;
/// The OP_MSG flag that asks for no reply.
pub const MORE_TO_COME: u32 = 2;

/// Length, request id, the id responded to, and op code.
pub const HEADER_BYTES: usize = 16;
/// A client has one request in flight, so all requests can share an id.
pub const REQUEST_ID: i32 = 7;

/// An OP_MSG request.
#[derive(Clone)]
pub struct Message {
    flags: u32,
    sections: Vec<u8>,
}

impl Message {
    pub fn new(database: &str, mut command: Document) -> Self {
        command.insert("$db", database);
        Self::with_raw_body(&command.to_vec().expect("field names hold no NUL"))
    }

    /// A message whose body is these bytes, valid BSON or not.
    pub fn with_raw_body(body: &[u8]) -> Self {
        Self { flags: 0, sections: [&[0], body].concat() }
    }

    /// Adds a kind-1 section of encoded documents.
    pub fn sequence(mut self, name: &str, documents: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.sections.push(1);
        let start = self.sections.len();
        self.sections.extend([&[0; 4], name.as_bytes(), &[0]].concat());
        for document in documents {
            self.sections.extend_from_slice(document.as_ref());
        }
        let size = (self.sections.len() - start) as i32;
        self.sections[start..start + 4].copy_from_slice(&size.to_le_bytes());
        self
    }

    pub fn flags(self, flags: u32) -> Self {
        Self { flags, ..self }
    }

    pub fn encode(&self) -> Vec<u8> {
        let flags = self.flags.to_le_bytes();
        if self.flags & CHECKSUM_PRESENT == 0 {
            return frame(OP_MSG, &[&flags, &self.sections]);
        }
        let mut bytes = frame(OP_MSG, &[&flags, &self.sections, &[0; 4]]);
        let (covered, checksum) = bytes.split_last_chunk_mut().expect("room was left for the checksum");
        *checksum = crc32c::crc32c(covered).to_le_bytes();
        bytes
    }
}

/// Puts a header in front of `parts`.
pub fn frame(op_code: i32, parts: &[&[u8]]) -> Vec<u8> {
    let length = HEADER_BYTES + parts.iter().map(|part| part.len()).sum::<usize>();
    let header = [length as i32, REQUEST_ID, 0, op_code].map(i32::to_le_bytes);
    [&[header.as_flattened()], parts].concat().concat()
}
