//! The wire protocol: OP_MSG, and OP_QUERY for the first handshake.

use balde_query::{Code, Result, ensure, fail};
use balde_value::bson::{Elements, MAX_DOCUMENT_BYTES, MAX_MESSAGE_DEPTH, RawValue, split_document};
use balde_value::codec::{Reader, TRUNCATED, utf8};
use balde_value::{Document, Type};

pub const HEADER_BYTES: usize = 16;
pub const MAX_MESSAGE_BYTES: usize = 48_000_000;
pub const MAX_WRITE_BATCH: usize = 100_000;
/// A command may hold one document of the largest size, and its own fields.
const MAX_COMMAND_BYTES: usize = MAX_DOCUMENT_BYTES + (16 << 10);

const OP_REPLY: u32 = 1;
const OP_QUERY: u32 = 2004;
pub const OP_COMPRESSED: u32 = 2012;
const OP_MSG: u32 = 2013;

const CHECKSUM_PRESENT: u32 = 1;
const MORE_TO_COME: u32 = 2;
const EXHAUST_ALLOWED: u32 = 1 << 16;
/// A receiver must understand each of the low 16 flags that is set.
const UNKNOWN_REQUIRED_FLAGS: u32 = 0xFFFF & !(CHECKSUM_PRESENT | MORE_TO_COME);

/// The field whose documents go to storage as they are, without being parsed here.
const RAW_FIELD: &str = "documents";

#[derive(Clone, Copy)]
pub struct Header {
    pub message_bytes: usize,
    request_id: u32,
    op_code: u32,
}

impl Header {
    /// Nothing if no message that balde reads can start so. The connection is then beyond use.
    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Option<Header> {
        let words = bytes.as_chunks().0;
        let [size, request_id, _, op_code] = std::array::from_fn(|index| u32::from_le_bytes(words[index]));
        let is_valid = (HEADER_BYTES + 4..=MAX_MESSAGE_BYTES).contains(&(size as usize))
            && matches!(op_code, OP_MSG | OP_QUERY | OP_COMPRESSED);
        is_valid.then_some(Header { message_bytes: size as usize, request_id, op_code })
    }

    pub fn is_legacy(&self) -> bool {
        self.op_code == OP_QUERY
    }

    pub fn is_compressed(&self) -> bool {
        self.op_code == OP_COMPRESSED
    }

    /// Whether the client takes the rest of a cursor without asking for each batch.
    pub fn allows_exhaust(&self, message: &[u8]) -> bool {
        self.flags(message) & EXHAUST_ALLOWED != 0
    }

    /// Marks `reply` as one that another follows, and becomes the header that the next one answers.
    pub fn promise_more(&mut self, reply: &mut [u8], reply_id: u32) {
        reply[HEADER_BYTES] = MORE_TO_COME as u8;
        self.request_id = reply_id;
    }

    fn flags(&self, message: &[u8]) -> u32 {
        if self.is_legacy() { 0 } else { Reader(&message[HEADER_BYTES..]).u32().unwrap_or(0) }
    }

    pub fn wants_reply(&self, message: &[u8]) -> bool {
        self.flags(message) & MORE_TO_COME == 0
    }

    /// Writes a reply around the document that `write_body` appends.
    pub fn write_reply<T>(
        &self,
        out: &mut Vec<u8>,
        reply_id: u32,
        write_body: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        let op_code = if self.is_legacy() { OP_REPLY } else { OP_MSG };
        out.extend([0, reply_id, self.request_id, op_code].map(u32::to_le_bytes).as_flattened());
        if self.is_legacy() {
            // No flags, no cursor, from the start, one document.
            out.extend([0, 0, 0, 0, 1].map(u32::to_le_bytes).as_flattened());
        } else {
            // No flags, and a body section.
            out.extend([0; 5]);
        }
        let result = write_body(out);
        let size = out.len() as u32;
        out[..4].copy_from_slice(&size.to_le_bytes());
        result
    }
}

#[derive(Default)]
pub struct Request<'a> {
    pub body: Document,
    /// The documents of an insert. What they hold has not been checked.
    pub documents: Option<Vec<&'a [u8]>>,
}

impl<'a> Request<'a> {
    /// `message` includes its header.
    pub fn parse(header: &Header, message: &'a [u8]) -> Result<Request<'a>> {
        if header.is_legacy() {
            Request::parse_query(message)
        } else {
            Request::parse_msg(header.flags(message), message)
        }
    }

    fn parse_msg(flags: u32, mut message: &'a [u8]) -> Result<Request<'a>> {
        ensure!(
            flags & UNKNOWN_REQUIRED_FLAGS == 0,
            40429,
            "the message has flags that balde does not know: {flags:#x}"
        );
        if flags & CHECKSUM_PRESENT != 0 {
            let (covered, checksum) = message.split_last_chunk().ok_or(TRUNCATED)?;
            ensure!(
                crc32c::crc32c(covered) == u32::from_le_bytes(*checksum),
                288,
                "the message's checksum does not match"
            );
            message = covered;
        }
        let mut sections = Reader(message.get(HEADER_BYTES + 4..).ok_or(TRUNCATED)?);
        let (mut body, mut sequences) = (None, Vec::new());
        while !sections.is_empty() {
            match sections.u8()? {
                0 => {
                    ensure!(
                        body.replace(split_document(&mut sections)?).is_none(),
                        40430,
                        "the message has two bodies"
                    );
                }
                1 => {
                    let size = (sections.u32()? as usize).checked_sub(4).ok_or(TRUNCATED)?;
                    sequences.push(Reader(sections.take(size)?));
                    ensure!(
                        sequences.len() <= 8,
                        Code::BAD_VALUE,
                        "the message has too many sequences of documents"
                    );
                }
                kind => fail!(40432, "the message has a section of the unknown kind {kind}"),
            }
        }
        let Some(body) = body else { fail!(40587, "the message has no body") };
        let mut request = Request::parse_body(body)?;
        for mut sequence in sequences {
            let name = utf8(sequence.until_nul()?)?;
            let documents =
                std::iter::from_fn(|| (!sequence.is_empty()).then(|| Ok(split_document(&mut sequence)?)));
            request.add_sequence(name, documents)?;
        }
        Ok(request)
    }

    fn parse_body(body: &'a [u8]) -> Result<Request<'a>> {
        ensure!(
            body.len() <= MAX_COMMAND_BYTES,
            Code::DOCUMENT_TOO_LARGE,
            "a command can have at most {MAX_COMMAND_BYTES} bytes"
        );
        let mut request = Request::default();
        for element in Elements::new(body)? {
            let element = element?;
            let name = utf8(element.name)?;
            if name == RAW_FIELD && element.value.ty == Type::Array {
                let documents = Elements::new(element.value.bytes)?.map(|item| {
                    let RawValue { ty, bytes } = item?.value;
                    ensure!(
                        ty == Type::Document,
                        Code::TYPE_MISMATCH,
                        "'{RAW_FIELD}' must hold objects, not {ty}"
                    );
                    Ok(bytes)
                });
                request.add_sequence(name, documents)?;
            } else {
                request.body.push(name, element.value.read(MAX_MESSAGE_DEPTH - 1)?);
            }
        }
        Ok(request)
    }

    fn add_sequence(&mut self, name: &str, documents: impl Iterator<Item = Result<&'a [u8]>>) -> Result<()> {
        let is_taken = self.body.contains(name) || name == RAW_FIELD && self.documents.is_some();
        ensure!(!is_taken, 40431, "the message gives '{name}' twice");
        let documents = documents.take(MAX_WRITE_BATCH + 1).collect::<Result<Vec<_>>>()?;
        ensure!(
            documents.len() <= MAX_WRITE_BATCH,
            Code::INVALID_LENGTH,
            "'{name}' can hold at most {MAX_WRITE_BATCH} documents"
        );
        if name == RAW_FIELD {
            self.documents = Some(documents);
        } else {
            let parsed =
                documents.into_iter().map(|bytes| Ok(RawValue::document(bytes).read(MAX_MESSAGE_DEPTH - 2)?));
            self.body.push(name, parsed.collect::<Result<Vec<_>>>()?);
        }
        Ok(())
    }

    fn parse_query(message: &'a [u8]) -> Result<Request<'a>> {
        let mut reader = Reader(&message[HEADER_BYTES + 4..]);
        let namespace = utf8(reader.until_nul()?)?;
        // How many documents to skip and to return.
        reader.take(8)?;
        let mut body = Request::parse_body(split_document(&mut reader)?)?.body;
        if let Some(wrapped) =
            body.first().filter(|(name, _)| matches!(name.as_str(), "$query" | "query")).map(|first| first.1)
        {
            body = wrapped.as_document().cloned().unwrap_or_default();
        }
        let is_handshake =
            body.first().is_some_and(|(name, _)| matches!(name.as_str(), "hello" | "isMaster" | "ismaster"));
        let Some(database) = namespace.strip_suffix(".$cmd").filter(|_| is_handshake) else {
            fail!(
                Code::UNSUPPORTED_OP_QUERY,
                "OP_QUERY serves only the handshake; a driver that uses OP_MSG is needed"
            );
        };
        body.set("$db", database);
        Ok(Request { body, documents: None })
    }
}
