//! One client's connection: a request in, a reply out.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use balde_query::{Code, Error, error};
use balde_value::bson::{write_element, write_framed};
use balde_value::{Document, Value, doc};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::admission::Permit;
use crate::auth::{Conversation, Rights, User};
use crate::commands::{self, Answer};
use crate::compression::{Compressed, Compressor};
use crate::operation::Operation;
use crate::transport::{self, Stream};
use crate::wire::{Header, Request};
use crate::{Server, http};

/// Buffers up to this size stay with the connection. Larger messages wait for admission.
const SMALL_MESSAGE_BYTES: usize = 64 << 10;
/// A large message holds memory that others may wait for. One that takes longer than this to
/// arrive gives up its place, and queues again once it is complete.
const ARRIVAL_TIME: Duration = Duration::from_secs(1);

/// Whoever has not logged in can send no more than this, so as to hold no memory that users need.
const STRANGER_MESSAGE_BYTES: usize = SMALL_MESSAGE_BYTES;

/// Waking a thread takes as long as a small query. So if a client's last request came within this
/// time of the reply before it, its thread looks out for the next one instead of sleeping.
const POLL_TIME: Duration = Duration::from_micros(60);

const READ_AHEAD_BYTES: usize = 256 << 10;

#[cfg(target_os = "linux")]
const PEER_LEFT: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const PEER_LEFT: PollFlags = PollFlags::HUP;

pub struct Connection {
    pub server: Arc<Server>,
    pub id: u64,
    pub peer: SocketAddr,
    /// What the client said of itself in its first handshake.
    pub client: OnceLock<Document>,
    pub login: Mutex<Login>,
    pub operation: Mutex<Option<Arc<Operation>>>,
    /// The memory of a large reply, held until it has been sent.
    pub reply_permit: Mutex<Option<Permit>>,
    socket: TcpStream,
}

#[derive(Default)]
pub struct Login {
    /// As it was at the login.
    pub user: Option<Arc<User>>,
    pub attempt: Option<Attempt>,
}

pub struct Attempt {
    pub user: Arc<User>,
    /// Absent once the proof has passed, if the client has one empty message left to send.
    pub conversation: Option<Conversation>,
    pub skips_empty_exchange: bool,
}

impl Connection {
    pub fn new(server: Arc<Server>, id: u64, socket: TcpStream, peer: SocketAddr) -> Connection {
        let (client, login, operation, reply_permit) = Default::default();
        Connection { server, id, peer, client, login, operation, reply_permit, socket }
    }

    /// The user as it is now, unless it has been dropped since it logged in.
    pub fn user(&self) -> Option<Arc<User>> {
        let then = self.login.lock().user.clone()?;
        self.server.users.get(&then.name).filter(|now| now.id == then.id)
    }

    pub fn is_local(&self) -> bool {
        self.peer.ip().to_canonical().is_loopback()
    }

    pub fn rights(&self) -> Rights {
        if !self.server.settings.requires_login {
            return Rights::Everything;
        }
        let is_first = self.is_local() && !self.server.users.has_had_any();
        self.user().map_or(if is_first { Rights::FirstUser } else { Rights::Nobody }, Rights::Of)
    }

    pub fn application(&self) -> Option<&str> {
        self.client.get()?.get("application").field("name").as_str()
    }

    /// Returns when the client leaves, or sends something that is not a message.
    pub fn serve(self: &Arc<Connection>) -> io::Result<()> {
        self.socket.set_nodelay(true)?;
        let (mut stream, mut header_bytes) =
            transport::open(&self.socket, self.server.settings.tls.as_ref())?;
        if Header::parse(&header_bytes).is_none() && http::starts(&header_bytes) {
            self.socket.set_read_timeout(Some(transport::PATIENCE))?;
            return http::serve(&self.server, &mut stream, &header_bytes);
        }
        let (mut message, mut reply, mut reply_id, mut is_brisk) = (Vec::new(), Vec::new(), 0, false);
        loop {
            let invalid = || io::Error::other("a message's size or kind is invalid");
            let mut header = Header::parse(&header_bytes).ok_or_else(invalid)?;
            self.check_size(&header)?;
            message.extend(header_bytes);
            let mut permit = self.read_rest(&mut stream, &mut message, header.message_bytes)?;
            let mut compressor = None;
            if header.is_compressed() {
                let compressed = Compressed::parse(&message).ok_or_else(invalid)?;
                self.check_size(&compressed.header)?;
                if !self.server.settings.compressors.contains(&compressed.compressor)
                    && compressed.compressor != Compressor::Noop
                {
                    return Err(io::Error::other("a message is compressed in a way that was not offered"));
                }
                // Two that each waited with a permit in hand could wait for each other.
                drop(permit);
                permit = self.admit(compressed.header.message_bytes);
                (header, compressor, message) =
                    (compressed.header, Some(compressed.compressor), compressed.expand()?);
            }
            self.server.metrics.received_bytes.inc_by(message.len() as u64);

            while !message.is_empty() {
                reply_id = reply_id % i32::MAX as u32 + 1;
                let has_more = header.write_reply(&mut reply, reply_id, |out| {
                    write_framed(out, |out| self.answer(&header, &message, out))
                });
                let wants_reply = header.wants_reply(&message);
                if has_more && wants_reply && header.allows_exhaust(&message) {
                    header.promise_more(&mut reply, reply_id);
                } else {
                    recycle(&mut message);
                    drop(permit.take());
                }
                if wants_reply {
                    self.server.metrics.sent_bytes.inc_by(reply.len() as u64);
                    let compressed = compressor.map(|compressor| compressor.compress(&reply)).transpose()?;
                    stream.get_mut().write_all(compressed.as_ref().unwrap_or(&reply))?;
                    stream.get_mut().flush()?;
                }
                recycle(&mut reply);
                self.reply_permit.lock().take();
            }

            let idle_since = Instant::now();
            while is_brisk
                && stream.buffer().is_empty()
                && idle_since.elapsed() < POLL_TIME
                && !self.has(PollFlags::IN)
            {
                std::thread::yield_now();
            }
            stream.read_exact(&mut header_bytes)?;
            is_brisk = idle_since.elapsed() < POLL_TIME;
        }
    }

    fn check_size(&self, header: &Header) -> io::Result<()> {
        if header.message_bytes > STRANGER_MESSAGE_BYTES && matches!(self.rights(), Rights::Nobody) {
            return Err(io::Error::other("a large message came before a login"));
        }
        Ok(())
    }

    fn admit(&self, message_bytes: usize) -> Option<Permit> {
        (message_bytes > SMALL_MESSAGE_BYTES).then(|| self.server.requests.admit(message_bytes))
    }

    /// Reads until `message` has `size` bytes, and returns the permit that a large one needs.
    fn read_rest(
        &self,
        input: &mut Stream,
        message: &mut Vec<u8>,
        size: usize,
    ) -> io::Result<Option<Permit>> {
        if let Some(permit) = self.admit(size) {
            let started = Instant::now();
            self.socket.set_read_timeout(Some(ARRIVAL_TIME))?;
            let mut filled = message.len();
            message.reserve_exact(size - filled);
            while filled < size && started.elapsed() < ARRIVAL_TIME {
                // Zeroed a little ahead of the bytes, so that it is in the CPU's cache when they come.
                message.resize(size.min(filled + READ_AHEAD_BYTES).max(message.len()), 0);
                match input.read(&mut message[filled..]) {
                    Ok(count) if count > 0 => filled += count,
                    // Whatever went wrong, the plain read below will find it too, or get past it.
                    _ => break,
                }
            }
            message.truncate(filled);
            self.socket.set_read_timeout(None)?;
            if filled == size {
                return Ok(Some(permit));
            }
        }
        input.take((size - message.len()) as u64).read_to_end(message)?;
        if message.len() == size { Ok(self.admit(size)) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// Writes the fields of the reply to a message. Returns whether it is a later batch of a cursor that has more.
    fn answer(self: &Arc<Connection>, header: &Header, message: &[u8], out: &mut Vec<u8>) -> bool {
        let (start, mut answer) = (out.len(), Answer::default());
        let run = || commands::run(self, Request::parse(header, message)?, out, &mut answer);
        let result = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| {
            Err(error!(Code::INTERNAL, "balde hit a bug; the server's log has the details"))
        });
        *self.operation.lock() = None;
        let mut fields = match result {
            Ok(mut fields) => {
                fields.push("ok", 1.0);
                fields
            }
            Err(error) => {
                self.server.metrics.errors.inc();
                out.truncate(start);
                describe_failure(error)
            }
        };
        if let Some(time) = answer.cluster_time.map(Value::Timestamp) {
            // Nothing here goes by a time that a client sends back, so it is not signed.
            let signature = doc! {"hash": Value::Binary(0, [0; 20].into()), "keyId": 0_i64};
            fields.push("$clusterTime", doc! {"clusterTime": time.clone(), "signature": signature});
            fields.push("operationTime", answer.operation_time.map_or(time, Value::Timestamp));
        }
        fields.iter().for_each(|(name, value)| write_element(out, name, value));
        answer.has_more
    }

    /// Whether one of `events` has come to the socket, or it has failed.
    fn has(&self, events: PollFlags) -> bool {
        rustix::event::poll(&mut [PollFd::new(&self.socket, events)], Some(&Timespec::default())) == Ok(1)
    }

    /// Whether nobody will read the reply that is being worked on.
    pub fn is_abandoned(&self) -> bool {
        self.has(PEER_LEFT) || self.server.is_stopping.load(Relaxed)
    }
}

fn recycle(buffer: &mut Vec<u8>) {
    if buffer.capacity() > SMALL_MESSAGE_BYTES { *buffer = Vec::new() } else { buffer.clear() }
}

fn describe_failure(Error { code, message, details }: Error) -> Document {
    if matches!(
        code,
        Code::INTERNAL | Code::DATA_CORRUPTION | Code::OPERATION_FAILED | Code::OUT_OF_DISK_SPACE
    ) {
        tracing::error!("a command failed: {message}");
    }
    let labels: &[&str] = match code {
        Code::SHUTDOWN_IN_PROGRESS => &["RetryableWriteError", "ResumableChangeStreamError"],
        Code::HISTORY_LOST | Code::CHANGE_STREAM_FATAL => &["NonResumableChangeStreamError"],
        _ => &[],
    };
    let labels = (!labels.is_empty()).then(|| Value::from_iter(labels.iter().copied()));
    let mut fields =
        doc! {"ok": 0.0, "errmsg": message, "code": code.0, "codeName": code.name(), "errorLabels": labels};
    fields.extend(details);
    fields
}
