//! A blocking client that costs almost nothing in a timing: replies land in one reused buffer, and a
//! cursor is read to its end without looking at its documents.

use std::fmt;
use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bson::{Document, RawBsonRef, RawDocument, doc};

use crate::message::{HEADER_BYTES, Message, OP_MSG, OP_REPLY};

/// Turns a server that hangs into a failure.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(180);

/// A reply with `ok: 0`.
#[derive(Debug)]
pub struct CommandError {
    pub code: i32,
    pub message: String,
}

impl fmt::Display for CommandError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "error {}: {}", self.code, self.message)
    }
}

impl std::error::Error for CommandError {}

/// A message as it came from the server.
pub struct Frame<'a> {
    pub response_to: i32,
    pub op_code: i32,
    /// What follows the header.
    pub payload: &'a [u8],
}

/// The replies that made up one cursor, still encoded.
pub struct Batches<'a> {
    buffer: &'a [u8],
    bodies: Vec<Range<usize>>,
}

impl<'a> Batches<'a> {
    pub fn raw_documents(&self) -> Result<Vec<&'a RawDocument>> {
        let mut documents = Vec::new();
        for (index, body) in self.bodies.iter().enumerate() {
            let cursor = RawDocument::from_bytes(&self.buffer[body.clone()])?.get_document("cursor")?;
            for value in cursor.get_array(if index == 0 { "firstBatch" } else { "nextBatch" })? {
                documents.push(value?.as_document().context("a batch holds something else than documents")?);
            }
        }
        Ok(documents)
    }

    pub fn documents(&self) -> Result<Vec<Document>> {
        self.raw_documents()?.into_iter().map(|raw| Ok(raw.try_into()?)).collect()
    }
}

/// One connection. A command that fails gives a [`CommandError`], a broken connection an `io::Error`.
pub struct Client {
    stream: BufReader<TcpStream>,
    /// Never shrinks, so that it is not zeroed again for each reply.
    buffer: Vec<u8>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SOCKET_TIMEOUT))?;
        stream.set_write_timeout(Some(SOCKET_TIMEOUT))?;
        Ok(Self { stream: BufReader::with_capacity(64 << 10, stream), buffer: Vec::new() })
    }

    /// Moves to a new connection and keeps the buffer, whose growth would otherwise count in the next timing.
    pub fn reconnect(&mut self, address: SocketAddr) -> Result<()> {
        self.stream = Self::connect(address)?.stream;
        // The server may set a connection up only at its first message.
        self.run("admin", doc! { "ping": 1 }).map(drop)
    }

    /// How long to wait for a reply from now on.
    pub fn set_read_timeout(&mut self, timeout: Duration) -> Result<()> {
        Ok(self.stream.get_ref().set_read_timeout(Some(timeout))?)
    }

    /// Runs a command and returns its reply.
    pub fn run(&mut self, database: &str, command: Document) -> Result<Document> {
        self.call(&Message::new(database, command).encode())
    }

    /// Runs a command that opens a cursor and returns all its documents.
    pub fn query(&mut self, database: &str, command: Document) -> Result<Vec<Document>> {
        self.drain(&Message::new(database, command).encode())?.documents()
    }

    /// Sends an encoded command and returns its reply.
    pub fn call(&mut self, message: &[u8]) -> Result<Document> {
        self.send(message)?;
        self.receive()
    }

    /// Sends an encoded insert and returns how many documents it stored. Any write error fails it.
    pub fn insert(&mut self, message: &[u8]) -> Result<usize> {
        let reply = self.call(message)?;
        ensure!(
            !reply.contains_key("writeErrors") && !reply.contains_key("writeConcernError"),
            "an insert failed: {reply}"
        );
        Ok(reply.get_i32("n")?.try_into()?)
    }

    /// Sends an encoded command that opens a cursor, and returns once the last byte of the last batch is in.
    pub fn drain(&mut self, message: &[u8]) -> Result<Batches<'_>> {
        self.send(message)?;
        let mut bodies = Vec::new();
        let mut filled = 0;
        loop {
            let body = self.receive_body_at(filled)?;
            let cursor = RawDocument::from_bytes(&self.buffer[body.clone()])?.get_document("cursor")?;
            filled = body.end;
            bodies.push(body);
            let id = cursor.get_i64("id")?;
            if id == 0 {
                return Ok(Batches { buffer: &self.buffer, bodies });
            }
            let (database, collection) = cursor.get_str("ns")?.split_once('.').context("bad namespace")?;
            let get_more = Message::new(database, doc! { "getMore": id, "collection": collection });
            self.send(&get_more.encode())?;
        }
    }

    /// Writes any bytes.
    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.get_ref().write_all(bytes)?)
    }

    /// Tells the server that no more bytes will come. Replies can still be read.
    pub fn finish_sending(&mut self) -> Result<()> {
        Ok(self.stream.get_ref().shutdown(Shutdown::Write)?)
    }

    /// Reads the reply to a command.
    pub fn receive(&mut self) -> Result<Document> {
        let body = self.receive_body_at(0)?;
        Ok(RawDocument::from_bytes(&self.buffer[body])?.try_into()?)
    }

    /// Reads a message of any kind.
    pub fn receive_frame(&mut self) -> Result<Frame<'_>> {
        self.receive_frame_at(0)
    }

    fn receive_frame_at(&mut self, start: usize) -> Result<Frame<'_>> {
        let mut header = [[0; 4]; 4];
        self.stream.read_exact(header.as_flattened_mut())?;
        let [length, _, response_to, op_code] = header.map(i32::from_le_bytes);
        ensure!(length >= HEADER_BYTES as i32, "a reply claims {length} bytes");
        let end = start + length as usize;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let payload = &mut self.buffer[start + HEADER_BYTES..end];
        self.stream.read_exact(payload)?;
        Ok(Frame { response_to, op_code, payload })
    }

    /// Reads a successful reply into the buffer from `start` on, and returns where its body lies.
    fn receive_body_at(&mut self, start: usize) -> Result<Range<usize>> {
        let Frame { op_code, payload, .. } = self.receive_frame_at(start)?;
        let offset = match op_code {
            // Flags, and the kind of section.
            OP_MSG => 5,
            // Flags, a cursor id, and two counts.
            OP_REPLY => 20,
            _ => bail!("a reply has op code {op_code}"),
        };
        // mongod answers a checksum with a checksum, so the body may end before the message does.
        let body = payload.get(offset..).unwrap_or_default();
        let size = u32::from_le_bytes(*body.first_chunk().context("a reply has no body")?) as usize;
        let reply = RawDocument::from_bytes(body.get(..size).context("a reply's body is cut short")?)?;
        // mongod sends an int32 for a `distinct` on a time series, and a double otherwise.
        if !matches!(reply.get("ok")?, Some(RawBsonRef::Double(1.0) | RawBsonRef::Int32(1))) {
            let message = reply.get_str("$err").or_else(|_| reply.get_str("errmsg"))?.to_owned();
            return Err(CommandError { code: reply.get_i32("code")?, message }.into());
        }
        let body_start = start + HEADER_BYTES + offset;
        Ok(body_start..body_start + size)
    }
}
