//! Cursors: queries whose results are being read a batch at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use balde_query::{Code, Context, Result, Stream, ensure, error, fail};
use balde_value::bson::{MAX_DOCUMENT_BYTES, write_element, write_framed};
use balde_value::vector::ByteList;
use balde_value::{Type, Value, Vector};
use parking_lot::Mutex;

use crate::auth::Owner;
use crate::command::{Command, SessionId};
use crate::connection::Connection;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// A cursor that asked for no timeout still ends with its session.
const SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Documents are turned into BSON about this much at a time, so that it stays in the CPU's cache.
const PACK_BYTES: usize = 256 << 10;

/// What a cursor is known by, also while a command is using it.
pub struct Identity {
    pub id: i64,
    pub namespace: String,
    pub session: Option<SessionId>,
    pub owner: Owner,
    is_killed: AtomicBool,
}

pub struct Cursor {
    identity: Arc<Identity>,
    context: Arc<Context>,
    stream: Box<dyn Stream>,
    /// Rows taken from the stream, and how many of them have been packed.
    batch: (Vector, usize),
    /// Packed documents, and how many of them have been sent.
    packed: (ByteList, usize),
    rows_per_pack: usize,
    time_left: Option<Duration>,
    timeout: Duration,
    last_used: Instant,
}

/// How much of the result a reply should hold.
pub struct Wanted {
    pub field: &'static str,
    pub rows: usize,
    pub is_last: bool,
}

/// Makes `context` stop its query when the command's time is up, or its client has left.
pub fn watch(
    context: &Context,
    command: &Command,
    time_left: Option<Duration>,
    cursor: Option<Arc<Identity>>,
) {
    let (connection, operation) = (Arc::downgrade(command.connection), Arc::downgrade(&command.operation));
    let is_abandoned = move || {
        cursor.as_ref().is_some_and(|cursor| cursor.is_killed.load(Relaxed))
            || operation.upgrade().is_none_or(|operation| operation.is_killed.load(Relaxed))
            || connection.upgrade().is_none_or(|connection| connection.is_abandoned())
    };
    context.watch(time_left.map(|left| Instant::now() + left), Some(Arc::new(is_abandoned)));
}

impl Cursor {
    pub fn new(
        command: &Command,
        namespace: String,
        stream: Box<dyn Stream>,
        context: Arc<Context>,
    ) -> Cursor {
        let identity = Identity {
            id: fastrand::i64(1..),
            namespace,
            session: command.session,
            owner: command.rights.owner(),
            is_killed: false.into(),
        };
        Cursor {
            identity: Arc::new(identity),
            context,
            stream,
            batch: (Vector::missing(0), 0),
            packed: (ByteList::default(), 0),
            rows_per_pack: 16,
            time_left: command.time_limit,
            timeout: IDLE_TIMEOUT,
            last_used: command.operation.started,
        }
    }

    pub fn without_idle_timeout(self) -> Cursor {
        Cursor { timeout: SESSION_TIMEOUT, ..self }
    }

    /// Whether there is another document. It may have to be computed to find out.
    fn has_more(&mut self) -> Result<bool> {
        while self.packed.1 == self.packed.0.len() && self.batch.1 == self.batch.0.len() {
            let Some(batch) = self.stream.next()? else { return Ok(false) };
            self.batch = (batch, 0);
        }
        Ok(true)
    }

    /// The next document, after its type byte. At most `wanted_rows` more will be read for now.
    fn peek(&mut self, wanted_rows: usize) -> Result<Option<&[u8]>> {
        if self.packed.1 == self.packed.0.len() {
            if !self.has_more()? {
                return Ok(None);
            }
            let (batch, start) = &mut self.batch;
            let rows = batch.slice(*start..batch.len().min(*start + self.rows_per_pack.min(wanted_rows)));
            // These rows may be far larger than the last, or share a value that is.
            let rows = rows.first_within(4 * PACK_BYTES);
            // A small value takes up to a dozen times its BSON in memory.
            check_size(if rows.len() == 1 { rows.expanded_bytes() / 12 } else { 0 })?;
            *start += rows.len();
            let packed = rows.pack();
            self.rows_per_pack = (PACK_BYTES * packed.len() / packed.size_bytes()).max(1);
            self.packed = (packed, 0);
        }
        Ok(Some(self.packed.0.get(self.packed.1)))
    }

    /// Writes the items of a batch's array, and returns how many.
    fn write_documents(
        &mut self,
        wanted_rows: usize,
        connection: &Connection,
        out: &mut Vec<u8>,
    ) -> Result<usize> {
        let (replies, mut permit) = (&connection.server.replies, connection.reply_permit.lock());
        let (start, mut index) = (out.len(), itoa::Buffer::new());
        let mut rows = 0;
        for row in 0..wanted_rows {
            let Some(tagged) = self.peek(wanted_rows - row)? else { break };
            let document = &tagged[1..];
            let size = document.len();
            check_size(size)?;
            if row > 0 && out.len() - start + size > PACK_BYTES {
                // Only the batch's size is at stake, so a large reply takes what memory there is.
                let room = PACK_BYTES
                    + permit
                        .get_or_insert_with(|| replies.admit_up_to(MAX_DOCUMENT_BYTES - PACK_BYTES))
                        .bytes;
                if out.len() - start + size > room {
                    break;
                }
                // Growing by doubling would copy the reply several times over.
                out.reserve((start + room + 1024).saturating_sub(out.len()));
            }
            out.push(Type::Document as u8);
            out.extend_from_slice(index.format(row).as_bytes());
            out.push(0);
            out.extend_from_slice(document);
            self.packed.1 += 1;
            rows += 1;
        }
        connection.server.metrics.returned_documents.inc_by(rows as u64);
        Ok(rows)
    }

    /// Writes the reply's `cursor` field, and keeps the cursor if it has more.
    pub fn reply(mut self, command: &mut Command, wanted: Wanted) -> Result<()> {
        let (cursors, identity) = (&command.connection.server.cursors, self.identity.clone());
        let spent = |cursor: &Cursor| {
            cursor.time_left.map(|left| left.saturating_sub(command.operation.started.elapsed()))
        };
        watch(&self.context, command, spent(&self), Some(identity.clone()));

        command.context = Some(self.context.clone());
        let mut is_open = Ok(false);
        command.reply.extend(b"\x03cursor\0");
        write_framed(command.reply, |out| {
            out.push(Type::Array as u8);
            out.extend(wanted.field.bytes().chain([0]));
            write_framed(out, |out| {
                let written = self.write_documents(wanted.rows, command.connection, out);
                is_open = written.and_then(|rows| {
                    // Like MongoDB, a getMore that has filled its batch does not look for the end.
                    let stops_looking = rows == wanted.rows && (rows == 0 || wanted.field != FIRST_BATCH);
                    Ok(!wanted.is_last && (stops_looking || self.has_more()?))
                });
            });
            write_element(
                out,
                "id",
                &Value::Int64(if matches!(is_open, Ok(true)) { identity.id } else { 0 }),
            );
            write_element(out, "ns", &identity.namespace.as_str().into());
        });
        if matches!(is_open, Ok(true)) {
            (self.time_left, self.last_used) = (spent(&self), Instant::now());
            cursors.park(self);
            command.has_open_cursor = true;
        } else if wanted.field != FIRST_BATCH {
            cursors.0.lock().remove(&identity.id);
        }
        is_open.map(drop)
    }
}

fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_DOCUMENT_BYTES,
        Code::DOCUMENT_TOO_LARGE,
        "a result is larger than the limit of {MAX_DOCUMENT_BYTES} bytes"
    );
    Ok(())
}

pub const FIRST_BATCH: &str = "firstBatch";

/// While a command is using a cursor, its entry is without the cursor itself.
type Entry = (Arc<Identity>, Option<Cursor>);

#[derive(Default)]
pub struct Cursors(Mutex<HashMap<i64, Entry>>);

impl Cursors {
    fn park(&self, cursor: Cursor) {
        let mut cursors = self.0.lock();
        if !cursor.identity.is_killed.load(Relaxed) {
            cursors.insert(cursor.identity.id, (cursor.identity.clone(), Some(cursor)));
        }
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn take(&self, id: i64, namespace: &str, command: &Command) -> Result<Cursor> {
        let mut cursors = self.0.lock();
        let Some((identity, cursor)) = cursors.get_mut(&id) else {
            fail!(Code::CURSOR_NOT_FOUND, "cursor {id} was not found")
        };
        ensure!(
            identity.owner == command.rights.owner(),
            Code::UNAUTHORIZED,
            "not authorized: cursor {id} belongs to another user"
        );
        ensure!(
            identity.namespace == namespace,
            Code::UNAUTHORIZED,
            "cursor {id} does not belong to {namespace}"
        );
        ensure!(
            identity.session.is_none_or(|own| Some(own) == command.session),
            50738,
            "cursor {id} belongs to another session"
        );
        cursor.take().ok_or_else(|| error!(Code::CURSOR_IN_USE, "cursor {id} is in use"))
    }

    /// Ends the cursors that pass `test`, and returns their ids.
    pub fn kill_where(&self, test: impl Fn(&Identity) -> bool) -> Vec<i64> {
        let mut cursors = self.0.lock();
        let killed: Vec<_> = cursors.extract_if(|_, (identity, _)| test(identity)).collect();
        killed.iter().for_each(|(_, (identity, _))| identity.is_killed.store(true, Relaxed));
        drop(cursors);
        killed.into_iter().map(|(id, _)| id).collect()
    }

    /// Counts the cursors that pass `test` as just used.
    pub fn refresh(&self, test: impl Fn(&Identity) -> bool) {
        let mut cursors = self.0.lock();
        let idle = cursors.values_mut().filter_map(|(_, cursor)| cursor.as_mut());
        idle.filter(|cursor| test(&cursor.identity)).for_each(|cursor| cursor.last_used = Instant::now());
    }

    pub fn expire(&self) {
        self.0.lock().retain(|_, (_, cursor)| {
            cursor.as_ref().is_none_or(|cursor| cursor.last_used.elapsed() < cursor.timeout)
        });
    }
}
