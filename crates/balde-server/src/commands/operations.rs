//! Seeing and stopping what the server is doing.

use std::sync::atomic::Ordering::Relaxed;

use balde_query::{Code, Options, Result, ensure};
use balde_value::{Document, Value, doc};

use super::collections::passing;
use crate::auth::{Action, Resource};
use crate::command::Command;
use crate::connection::Connection;
use crate::cursors::Cursor;
use crate::metrics::Kind;
use crate::operation::Operation;

fn describe(connection: &Connection, operation: Option<&Operation>) -> Document {
    let mut fields = doc! {
        "type": "op",
        "host": connection.server.settings.host.as_str(),
        "desc": format!("conn{}", connection.id),
        "connectionId": connection.id as i64,
        "client": connection.peer.to_string(),
        "appName": connection.application(),
        "clientMetadata": connection.client.get().cloned(),
        "active": operation.is_some(),
        "effectiveUsers": connection.user().map(|user| Value::from_iter([user.name.to_document()])),
    };
    if let Some(operation) = operation {
        let running = operation.started.elapsed();
        let session = operation.body.get("lsid").field("id");
        // With this, `killSessions` can name the session of another user.
        let user = operation.rights.owner().map(|id| Value::Binary(0, id.into()));
        fields.extend(doc! {
            "opid": operation.id,
            "killPending": operation.is_killed.load(Relaxed).then_some(true),
            "lsid": (!session.is_missing()).then(|| doc! {"id": session.clone(), "uid": user}),
            "secs_running": running.as_secs() as i64,
            "microsecs_running": running.as_micros() as i64,
            "op": if operation.kind == Kind::Delete { "remove" } else { operation.kind.name() },
            "ns": operation.namespace(),
            "command": operation.shown_command(),
        });
    }
    fields
}

fn list(command: &Command, of_all_users: bool, with_idle: bool) -> Result<Vec<Value>> {
    command.check_admin()?;
    if of_all_users {
        command.rights.require(Action::Inprog, Resource::Server)?;
    }
    let own = command.rights.owner();
    let shown = command.server().connections().into_iter().filter_map(|connection| {
        let operation = connection.operation.lock().clone();
        let owner =
            operation.as_ref().map_or_else(|| connection.rights().owner(), |running| running.rights.owner());
        ((with_idle || operation.is_some()) && (of_all_users || owner == own))
            .then(|| describe(&connection, operation.as_deref()).into())
    });
    Ok(shown.collect())
}

/// The documents of the stage `$currentOp`.
pub fn current_stage(command: &Command, argument: &Value) -> Result<Vec<Value>> {
    let mut options = Options::of("$currentOp", argument, Code::FAILED_TO_PARSE)?;
    let (of_all_users, with_idle) = (options.flag("allUsers")?, options.flag("idleConnections")?);
    // No session holds a transaction, there is one node, and a long command is always cut short.
    for name in ["idleSessions", "localOps", "truncateOps"] {
        options.flag(name)?;
    }
    options.refuse(&["idleCursors", "backtrace"])?;
    options.finish_with(Code::FAILED_TO_PARSE)?;
    list(command, of_all_users, with_idle)
}

/// The other options are a filter.
pub fn current(command: &mut Command) -> Result<Document> {
    let (is_own, with_idle) = (command.options.flag("$ownOps")?, command.options.flag("$all")?);
    command.options.flag("$truncateOps")?;
    let (operations, filter) = (list(command, !is_own, with_idle)?, command.options.take_rest());
    Ok(doc! {"inprog": passing(command, operations, filter)?})
}

pub fn kill(command: &mut Command) -> Result<Document> {
    command.check_admin()?;
    let id = command.options.required("op", Options::integer)?;
    command.options.finish()?;
    let operation = command.server().operations().find(|operation| i64::from(operation.id) == id);
    if operation.as_ref().is_none_or(|operation| operation.rights.owner() != command.rights.owner()) {
        command.rights.require(Action::Killop, Resource::Server)?;
    }
    operation.iter().for_each(|operation| operation.kill());
    Ok(doc! {"info": "attempting to kill op"})
}

/// There is no profiler, only the log of slow commands.
pub fn profile(command: &mut Command) -> Result<Document> {
    let is_off = matches!(command.target.as_exact_i64(), Some(-1 | 0));
    ensure!(
        is_off,
        Code::NOT_SUPPORTED,
        "balde has no profiler; set 'slowms' with level 0, and read the log"
    );
    let (slow_ms, new) = (&command.server().slow_ms, command.options.count("slowms")?);
    command.options.finish()?;
    if new.is_some() {
        // The threshold is the whole server's.
        command.rights.require(Action::EnableProfiler, Resource::Database("admin"))?;
    }
    let old = new.map_or(slow_ms.load(Relaxed), |new| slow_ms.swap(new as u64, Relaxed));
    Ok(doc! {"was": 0, "slowms": Value::narrowest(old as i64), "sampleRate": 1.0})
}

pub fn fsync(command: &mut Command) -> Result<Document> {
    command.check_admin()?;
    command.options.refuse(&["lock"])?;
    command.options.finish()?;
    // The log is the one file that a write has to be in.
    command.database().sync().map(|()| doc! {"numFiles": 1})
}

/// What `balde backup` reads.
pub fn backup(command: &mut Command) -> Result<Document> {
    command.check_admin()?;
    let has = command.options.array("has")?.unwrap_or_default();
    command.options.finish()?;
    let name =
        |name: &Value| if let Value::Binary(_, bytes) = name { (**bytes).try_into().ok() } else { None };
    let (stream, wanted) = (
        command.database().backup(has.iter().filter_map(name))?,
        super::read::first_batch(&Document::new())?,
    );
    let cursor = Cursor::new(command, "admin.$cmd.baldeBackup".into(), stream, command.new_context().into());
    cursor.reply(command, wanted).map(|()| Document::new())
}

pub fn shut_down(command: &mut Command) -> Result<Document> {
    let settings = &command.server().settings;
    command.check_admin()?;
    ensure!(
        settings.requires_login || command.connection.is_local(),
        Code::UNAUTHORIZED,
        "without --auth, shutdown must come from the server's own machine"
    );
    // Both are about waiting for other nodes.
    command.options.flag("force")?;
    command.options.count("timeoutSecs")?;
    command.options.finish()?;
    (settings.on_shutdown)();
    Ok(Document::new())
}
