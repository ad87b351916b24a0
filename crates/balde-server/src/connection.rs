//! One client's connection: a request in, a reply out.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use balde_query::{Code, Error, error};
use balde_value::bson::{write_element, write_framed};
use balde_value::{Document, Value, doc};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::admission::Permit;
use crate::wire::{HEADER_BYTES, Header, Request};
use crate::{Server, commands};

/// Buffers up to this size stay with the connection. Larger messages wait for admission.
const SMALL_MESSAGE_BYTES: usize = 64 << 10;
/// A large message holds memory that others may wait for. One that takes longer than this to
/// arrive gives up its place, and queues again once it is complete.
const ARRIVAL_TIME: Duration = Duration::from_secs(1);

/// Waking a thread takes as long as a small query. So if a client's last request came within this
/// time of the reply before it, its thread looks out for the next one instead of sleeping.
const POLL_TIME: Duration = Duration::from_micros(60);

const READ_AHEAD_BYTES: usize = 256 << 10;

pub struct Connection {
    pub server: Arc<Server>,
    pub id: usize,
    /// The memory of a large reply, held until it has been sent.
    pub reply_permit: Mutex<Option<Permit>>,
    socket: TcpStream,
}

impl Connection {
    /// Returns when the client leaves, or sends something that is not a message.
    pub fn serve(server: &Arc<Server>, socket: TcpStream, id: usize) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let connection =
            Arc::new(Connection { server: server.clone(), id, reply_permit: Mutex::new(None), socket });
        let mut input = BufReader::new(&connection.socket);
        let (mut message, mut reply) = (Vec::new(), Vec::new());
        let mut is_brisk = false;
        for reply_id in (1..=i32::MAX as u32).cycle() {
            let (mut header_bytes, idle_since) = ([0; HEADER_BYTES], Instant::now());
            while is_brisk
                && input.buffer().is_empty()
                && idle_since.elapsed() < POLL_TIME
                && connection.peek().is_none()
            {
                std::thread::yield_now();
            }
            input.read_exact(&mut header_bytes)?;
            is_brisk = idle_since.elapsed() < POLL_TIME;
            let header = Header::parse(&header_bytes)
                .ok_or_else(|| io::Error::other("a message's size or kind is invalid"))?;
            message.extend(header_bytes);
            let permit = connection.read_rest(&mut input, &mut message, header.message_bytes)?;

            header.write_reply(&mut reply, reply_id, |out| {
                write_framed(out, |out| connection.answer(&header, &message, out))
            });
            let wants_reply = header.wants_reply(&message);
            recycle(&mut message);
            drop(permit);
            if wants_reply {
                (&connection.socket).write_all(&reply)?;
            }
            recycle(&mut reply);
            connection.reply_permit.lock().take();
        }
        Ok(())
    }

    /// Reads until `message` has `size` bytes, and returns the permit that a large one needs.
    fn read_rest(
        &self,
        input: &mut BufReader<&TcpStream>,
        message: &mut Vec<u8>,
        size: usize,
    ) -> io::Result<Option<Permit>> {
        let admit = || (size > SMALL_MESSAGE_BYTES).then(|| self.server.requests.admit(size));
        if let Some(permit) = admit() {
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
        if message.len() == size { Ok(admit()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// Writes the fields of the reply to a message.
    fn answer(self: &Arc<Connection>, header: &Header, message: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        let result =
            catch_unwind(AssertUnwindSafe(|| commands::run(self, Request::parse(header, message)?, out)));
        let fields = match result.unwrap_or_else(|_| {
            Err(error!(Code::INTERNAL, "balde hit a bug; the server's log has the details"))
        }) {
            Ok(mut fields) => {
                fields.push("ok", 1.0);
                fields
            }
            Err(error) => {
                out.truncate(start);
                describe_failure(error)
            }
        };
        fields.iter().for_each(|(name, value)| write_element(out, name, value));
    }

    /// Nothing if a read would wait, and otherwise whether the client has sent more or is gone.
    fn peek(&self) -> Option<bool> {
        match rustix::net::recv(&self.socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => None,
            peeked => Some(peeked.is_ok_and(|(bytes, _)| bytes > 0)),
        }
    }

    /// Whether nobody will read the reply that is being worked on.
    pub fn is_abandoned(&self) -> bool {
        self.peek() == Some(false) || self.server.is_stopping.load(Relaxed)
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
    let labels = (code == Code::SHUTDOWN_IN_PROGRESS).then(|| Value::from_iter(["RetryableWriteError"]));
    let mut fields =
        doc! {"ok": 0.0, "errmsg": message, "code": code.0, "codeName": code.name(), "errorLabels": labels};
    fields.extend(details);
    fields
}
