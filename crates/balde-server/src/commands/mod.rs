//! Running a command: the checks and the counting that all share.

mod bulk_write;
mod collections;
mod explain;
mod handshake;
mod indexes;
mod login;
mod operations;
mod read;
mod sessions;
mod statistics;
mod status;
mod table;
mod users;
mod watch;
mod write;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use balde_query::{Code, Error, Result, ensure, fail};
use balde_value::Document;

use crate::auth::Rights;
use crate::command::Command;
use crate::connection::Connection;
use crate::metrics::Kind;
use crate::wire::Request;

/// What goes with a reply, whether or not the command succeeds.
#[derive(Default)]
pub struct Answer {
    /// For a command that is in a session.
    pub cluster_time: Option<u64>,
    /// That of its last commit, if it is a write.
    pub operation_time: Option<u64>,
    /// Whether the same request would give another batch.
    pub has_more: bool,
}

pub fn run(
    connection: &Arc<Connection>,
    request: Request,
    reply: &mut Vec<u8>,
    answer: &mut Answer,
) -> Result<Document> {
    let server = &connection.server;
    ensure!(!server.is_stopping.load(Relaxed), Code::SHUTDOWN_IN_PROGRESS, "the server is shutting down");
    let entry = request.body.first().and_then(|(name, _)| table::find(name));
    let mut command =
        Command::new(connection, entry.map_or(Kind::Command, |entry| entry.kind), request, reply)?;
    *connection.operation.lock() = Some(command.operation.clone());
    let result = check(entry, &command).and_then(|entry| (entry.handler)(&mut command));

    let (kind, took) = (command.operation.kind, command.operation.started.elapsed());
    // A write counts its own statements.
    if matches!(kind, Kind::Query | Kind::GetMore | Kind::Command) {
        server.metrics.operations.of(kind).inc();
    }
    server.metrics.seconds.of(kind).observe(took.as_secs_f64());
    if took.as_millis() >= server.slow_ms.load(Relaxed).into() {
        log_slow(&command, took, result.as_ref().err());
    }
    answer.cluster_time = command.session.map(|_| server.cluster_time());
    answer.operation_time = command.operation_time.get();
    answer.has_more = kind == Kind::GetMore && command.has_open_cursor;
    result
}

fn check(entry: Option<&'static table::Entry>, command: &Command) -> Result<&'static table::Entry> {
    let name = &command.name;
    let Some(entry) = entry else { fail!(Code::COMMAND_NOT_FOUND, "no such command: '{name}'") };
    entry.needs.check(command)?;
    ensure!(
        entry.is_stable || !command.is_strict,
        Code::API_STRICT_ERROR,
        "apiStrict is set, and {name} is not in API version 1"
    );
    ensure!(
        name == "insert" || command.documents.is_none(),
        Code::UNKNOWN_FIELD,
        "'documents' is not an option of {name}"
    );
    Ok(entry)
}

fn log_slow(command: &Command, took: Duration, error: Option<&Error>) {
    let Command { connection, operation, context, rights, .. } = command;
    let counts = context.as_ref().map(|context| &context.counts);
    let user = if let Rights::Of(user) = rights { Some(user.name.to_string()) } else { None };
    connection.server.metrics.slow.inc();
    tracing::info!(
        ns = operation.namespace(),
        durationMillis = took.as_millis() as u64,
        command = operation.shown_command().to_string(),
        keysExamined = counts.map(|counts| counts.keys_examined.load(Relaxed)),
        docsExamined = counts.map(|counts| counts.rows_decoded.load(Relaxed)),
        replyBytes = command.reply.len(),
        errorCode = error.map(|error| error.code.0),
        client = %connection.peer,
        appName = connection.application(),
        user,
        "slow query"
    );
}
