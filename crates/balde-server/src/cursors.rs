//! Cursors: queries whose results are being read a batch at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use balde_engine::ChangeStream;
use balde_query::{Code, Context, Result, Stream, ensure, error, fail};
use balde_value::bson::{MAX_DOCUMENT_BYTES, RawValue, write_element, write_framed};
use balde_value::vector::ByteList;
use balde_value::{Type, Value, Vector};
use parking_lot::Mutex;

use crate::auth::Owner;
use crate::command::{Command, SessionId};
use crate::connection::Connection;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// A cursor that asked for no timeout still ends with its session.
const SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

const MAX_CURSORS: usize = 10_000;

/// How long a `getMore` waits for an event unless it says otherwise, and how often it looks whether it was killed.
const WATCH_TIME: Duration = Duration::from_secs(1);
const WATCH_SLICE: Duration = Duration::from_millis(50);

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

type CheckRights = Box<dyn Fn(&Command) -> Result<()> + Send>;

enum Feed {
    Query(Box<dyn Stream>),
    Changes(Box<Watcher>),
}

/// A change stream has no end, and so no snapshot that its reader's rights were checked for.
struct Watcher {
    changes: ChangeStream,
    check_rights: CheckRights,
    /// When the reply is due, and whether to wait until then for an event.
    deadline: Instant,
    waits: bool,
}

impl Watcher {
    fn next(&mut self, context: &Context) -> Result<Option<Vector>> {
        while !self.changes.is_invalidated() {
            context.check()?;
            match self.changes.next(self.deadline.min(Instant::now() + WATCH_SLICE), self.waits)? {
                Some(events) if !events.is_empty() => {
                    self.waits = false;
                    return Ok(Some(events));
                }
                None if !self.waits => break,
                _ if Instant::now() >= self.deadline => break,
                _ => {}
            }
        }
        Ok(None)
    }
}

pub struct Cursor {
    identity: Arc<Identity>,
    context: Arc<Context>,
    feed: Feed,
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
        Cursor::of(command, namespace, Feed::Query(stream), context)
    }

    pub fn of_changes(
        command: &Command,
        namespace: String,
        changes: ChangeStream,
        check_rights: CheckRights,
        context: Arc<Context>,
    ) -> Cursor {
        let watcher = Watcher { changes, check_rights, deadline: Instant::now(), waits: false };
        Cursor { time_left: None, ..Cursor::of(command, namespace, Feed::Changes(watcher.into()), context) }
    }

    fn of(command: &Command, namespace: String, feed: Feed, context: Arc<Context>) -> Cursor {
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
            feed,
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
            let batch = match &mut self.feed {
                Feed::Query(stream) => stream.next()?,
                Feed::Changes(watcher) => watcher.next(&self.context)?,
            };
            let Some(batch) = batch else { return Ok(false) };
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
        last_id: &mut Value,
        out: &mut Vec<u8>,
    ) -> Result<usize> {
        let (replies, mut permit) = (&connection.server.replies, connection.reply_permit.lock());
        let (start, mut index) = (out.len(), itoa::Buffer::new());
        let (mut rows, is_watching) = (0, matches!(self.feed, Feed::Changes(_)));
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
            if is_watching {
                *last_id = RawValue::document(document).field("_id")?.to_value()?;
            }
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
        if let Feed::Changes(watcher) = &mut self.feed {
            (watcher.check_rights)(command).inspect_err(|_| drop(cursors.0.lock().remove(&identity.id)))?;
            watcher.waits = wanted.field != FIRST_BATCH;
            watcher.deadline = command.operation.started + command.time_limit.unwrap_or(WATCH_TIME);
        }
        let (mut is_open, mut token) = (Ok(false), Value::Missing);
        command.reply.extend(b"\x03cursor\0");
        write_framed(command.reply, |out| {
            out.push(Type::Array as u8);
            out.extend(wanted.field.bytes().chain([0]));
            write_framed(out, |out| {
                let written = self.write_documents(wanted.rows, command.connection, &mut token, out);
                is_open = written.and_then(|rows| {
                    if let Feed::Changes(watcher) = &self.feed {
                        let is_drained =
                            self.packed.1 == self.packed.0.len() && self.batch.1 == self.batch.0.len();
                        if is_drained {
                            token = watcher.changes.token();
                        }
                        return Ok(!(is_drained && watcher.changes.is_invalidated()));
                    }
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
            write_element(out, "postBatchResumeToken", &token);
            write_element(out, "ns", &identity.namespace.as_str().into());
        });
        if matches!(is_open, Ok(true)) {
            let has_room = wanted.field != FIRST_BATCH || cursors.count() < MAX_CURSORS;
            ensure!(
                has_room,
                Code::EXCEEDED_MEMORY_LIMIT,
                "{MAX_CURSORS} cursors are open already; close those that are not read"
            );
            (self.time_left, self.last_used) = (spent(&self), Instant::now());
            cursors.park(self);
            command.has_open_cursor = true;
        } else if wanted.field != FIRST_BATCH {
            cursors.0.lock().remove(&identity.id);
        }
        // A driver resumes after this error, and not after an interruption.
        let is_running = !command.server().is_stopping.load(Relaxed);
        ensure!(is_running || is_open.is_ok(), Code::SHUTDOWN_IN_PROGRESS, "the server is shutting down");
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
