//! Logical sessions. The server keeps nothing for one but its cursors and its retry record, and
//! each of those expires by itself.

use std::collections::HashSet;

use balde_query::{Code, Result, error, fail};
use balde_value::{Document, Value, doc};

use crate::command::{Command, SessionId, parse_session};

pub const SESSION_TIMEOUT_MINUTES: i32 = 30;

fn named_sessions(command: &Command) -> Result<HashSet<SessionId>> {
    command.options.finish()?;
    let mismatch = || error!(Code::TYPE_MISMATCH, "{} takes an array of session ids", command.name);
    command
        .target
        .as_array()
        .ok_or_else(mismatch)?
        .iter()
        .map(|id| parse_session(id.as_document().ok_or_else(mismatch)?))
        .collect()
}

pub fn start(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    let id = Value::uuid(uuid::Uuid::new_v4().into_bytes());
    Ok(doc! {"id": doc! {"id": id}, "timeoutMinutes": SESSION_TIMEOUT_MINUTES})
}

pub fn refresh(command: &mut Command) -> Result<Document> {
    let sessions = named_sessions(command)?;
    command
        .connection
        .server
        .cursors
        .refresh(|cursor| cursor.session.is_some_and(|own| sessions.contains(&own)));
    Ok(Document::new())
}

pub fn end(command: &mut Command) -> Result<Document> {
    let sessions = named_sessions(command)?;
    let ends_all = sessions.is_empty() && command.name == "killSessions";
    command
        .connection
        .server
        .cursors
        .kill_where(|cursor| cursor.session.is_some_and(|own| ends_all || sessions.contains(&own)));
    Ok(Document::new())
}

pub fn refuse_transaction(_: &mut Command) -> Result<Document> {
    fail!(Code::ILLEGAL_OPERATION, "balde does not support multi-document transactions")
}
