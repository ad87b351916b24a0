//! Logging in and out.

use balde_query::{Code, Error, Options, Result, error};
use balde_value::{Document, Str, Value, doc};

use crate::auth::{Conversation, Mechanism, Role, UserName};
use crate::command::Command;
use crate::connection::{Attempt, Connection};

/// SCRAM's messages are a name, nonces and a proof.
const MAX_PAYLOAD_BYTES: usize = 16 << 10;

fn take_payload(options: &mut Options) -> Option<String> {
    let Value::Binary(_, bytes) = options.take("payload") else { return None };
    String::from_utf8(bytes.to_vec()).ok().filter(|text| text.len() <= MAX_PAYLOAD_BYTES)
}

fn step(payload: &str, is_done: bool) -> Document {
    doc! {"conversationId": 1, "done": is_done, "payload": Value::Binary(0, payload.as_bytes().into())}
}

fn failed(connection: &Connection, user: Option<&UserName>) -> Error {
    connection.server.metrics.failed_logins.inc();
    tracing::warn!(client = %connection.peer, user = user.map(UserName::to_string), "a login failed");
    // Drivers look for these very words.
    error!(Code::AUTHENTICATION_FAILED, "Authentication failed.")
}

/// The challenge or, if there can be none, who was asked for.
fn challenge(
    connection: &Connection,
    database: &Str,
    options: &mut Options,
) -> Result<Result<Document, Option<UserName>>> {
    let mechanism = Mechanism::parse(&options.required("mechanism", Options::string)?)?;
    let skips_empty_exchange = options.take("options").field("skipEmptyExchange").is_truthy();
    let first = take_payload(options).unwrap_or_default();
    let name =
        Conversation::user_in(&first).map(|user| UserName { database: database.clone(), user: user.into() });
    let started = name.as_ref().and_then(|name| {
        let user = connection.server.users.get(name)?;
        let credential = user.credentials.iter().find(|credential| credential.mechanism == mechanism)?;
        let (conversation, challenge) = Conversation::start(&first, credential.clone())?;
        connection.login.lock().attempt =
            Some(Attempt { user, conversation: Some(conversation), skips_empty_exchange });
        Some(step(&challenge, false))
    });
    Ok(started.ok_or(name))
}

pub fn start(command: &mut Command) -> Result<Document> {
    challenge(command.connection, &command.database_name, &mut command.options)?
        .map_err(|name| failed(command.connection, name.as_ref()))
}

/// A login that begins inside the handshake. If it cannot, the client starts one of its own.
pub fn speculate(command: &Command, start: &Document) -> Option<Document> {
    let mut options = Options::new("speculativeAuthenticate", start);
    challenge(command.connection, &options.string("db").ok()??, &mut options).ok()?.ok()
}

pub fn go_on(command: &mut Command) -> Result<Document> {
    let (connection, payload) = (command.connection, take_payload(&mut command.options).unwrap_or_default());
    let mut login = connection.login.lock();
    let mut attempt =
        login.attempt.take().ok_or_else(|| error!(Code::PROTOCOL_ERROR, "no login has been started"))?;
    // The password may have been changed since the challenge.
    let is_current =
        connection.server.users.get(&attempt.user.name).is_some_and(|now| now.has_keys_of(&attempt.user));
    let proof =
        attempt.conversation.take().map_or(Some(String::new()), |conversation| conversation.finish(&payload));
    let proof = proof.filter(|_| is_current).ok_or_else(|| failed(connection, Some(&attempt.user.name)))?;
    let is_done = proof.is_empty() || attempt.skips_empty_exchange;
    if is_done {
        login.user = Some(attempt.user);
    } else {
        login.attempt = Some(attempt);
    }
    Ok(step(&proof, is_done))
}

pub fn log_out(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    *command.connection.login.lock() = Default::default();
    Ok(Document::new())
}

pub fn status(command: &mut Command) -> Result<Document> {
    let (shows_privileges, user) = (command.options.flag("showPrivileges")?, command.connection.user());
    command.options.finish()?;
    let roles = || user.iter().flat_map(|user| &user.roles);
    let information = doc! {
        "authenticatedUsers": user.iter().map(|user| user.name.to_document()).collect::<Value>(),
        "authenticatedUserRoles": roles().map(Role::to_document).collect::<Value>(),
        "authenticatedUserPrivileges": shows_privileges.then(|| roles().flat_map(Role::privileges).collect::<Value>()),
    };
    Ok(doc! {"authInfo": information})
}
