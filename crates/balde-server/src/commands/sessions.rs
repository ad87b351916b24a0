//! Logical sessions. The server keeps nothing for one but its cursors and its retry record, and
//! each of those expires by itself.

use std::collections::HashSet;

use balde_query::{Code, Result, error, fail};
use balde_value::{Document, Value, doc};

use crate::auth::{Action, Owner, Resource};
use crate::command::{Command, SessionId, parse_session};

pub const SESSION_TIMEOUT_MINUTES: i32 = 30;

fn named_sessions(command: &Command) -> Result<HashSet<SessionId>> {
    command.options.finish()?;
    let mismatch = || error!(Code::TYPE_MISMATCH, "{} takes an array of session ids", command.name);
    let parse = |id: &Value| {
        let (id, own) = (id.as_document().ok_or_else(mismatch)?, command.rights.owner());
        let owner = match id.get("uid") {
            Value::Binary(_, uid) => (**uid).try_into().ok(),
            _ => own,
        };
        if owner != own {
            command.rights.require(Action::KillAnySession, Resource::Server)?;
        }
        parse_session(id, owner)
    };
    command.target.as_array().ok_or_else(mismatch)?.iter().map(parse).collect()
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

/// Ends the cursors of the sessions that pass, and with `interrupts` their operations too.
fn end_where(
    command: &Command,
    interrupts: bool,
    test: impl Fn(SessionId, Owner) -> bool,
) -> Result<Document> {
    let server = command.server();
    server.cursors.kill_where(|cursor| cursor.session.is_some_and(|session| test(session, cursor.owner)));
    let others = server.operations().filter(|operation| interrupts && operation.id != command.operation.id);
    others
        .filter(|operation| operation.session.is_some_and(|session| test(session, operation.rights.owner())))
        .for_each(|operation| operation.kill());
    Ok(Document::new())
}

pub fn end(command: &mut Command) -> Result<Document> {
    let (sessions, kills) = (named_sessions(command)?, command.name == "killSessions");
    end_where(command, kills, |session, owner| {
        sessions.contains(&session) || kills && sessions.is_empty() && owner == command.rights.owner()
    })
}

/// Those of the users that it names, or of all if it names none.
pub fn kill_all(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    let names = command
        .target
        .as_array()
        .ok_or_else(|| error!(Code::TYPE_MISMATCH, "killAllSessions takes an array of users"))?;
    let users =
        names.iter().map(|name| Ok(command.server().users.get(&super::users::parse_name(command, name)?)));
    let users: Vec<_> = users.collect::<Result<_>>()?;
    end_where(command, true, |_, owner| {
        users.is_empty() || users.iter().flatten().any(|user| Some(user.id) == owner)
    })
}

pub fn refuse_transaction(_: &mut Command) -> Result<Document> {
    fail!(Code::ILLEGAL_OPERATION, "balde does not support multi-document transactions")
}
