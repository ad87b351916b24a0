//! What a client asks before it starts work.
//!
//! balde answers as a router of MongoDB 8.0. Drivers then retry writes, which they never do for
//! a standalone server, and keep to the address that they were given.

use balde_query::{Result, ensure};
use balde_value::bson::MAX_DOCUMENT_BYTES;
use balde_value::{Document, Value, doc};

use super::sessions::SESSION_TIMEOUT_MINUTES;
use super::table::{COMMANDS, Entry, Needs};
use crate::auth::UserName;
use crate::command::Command;
use crate::wire::{MAX_MESSAGE_BYTES, MAX_WRITE_BATCH};

const VERSION: [i32; 3] = [8, 0, 0];
pub const VERSION_TEXT: &str = "8.0.0";
pub const FEATURE_VERSION: &str = "8.0";
const MAX_WIRE_VERSION: i32 = 25;
const MAX_CLIENT_BYTES: usize = 1024;

/// Clients send fields here that they do not expect every server to know, so none is refused.
pub fn hello(command: &mut Command) -> Result<Document> {
    let mut reply = Document::new();
    reply.push("helloOk", command.options.flag("helloOk")?.then_some(true));
    reply.push(if command.name == "hello" { "isWritablePrimary" } else { "ismaster" }, true);
    reply.extend(doc! {
        "msg": "isdbgrid",
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES as i32,
        "maxMessageSizeBytes": MAX_MESSAGE_BYTES as i32,
        "maxWriteBatchSize": MAX_WRITE_BATCH as i32,
        "localTime": Value::Date(command.database().now_ms()),
        "logicalSessionTimeoutMinutes": SESSION_TIMEOUT_MINUTES,
        "connectionId": command.connection.id as i32,
        "minWireVersion": 0,
        "maxWireVersion": MAX_WIRE_VERSION,
        "readOnly": false,
    });
    let (server, options) = (command.server(), &mut command.options);
    if let Some(client) = options.document("client")? {
        ensure!(
            client.to_bytes().len() <= MAX_CLIENT_BYTES,
            185,
            "'client' can have at most {MAX_CLIENT_BYTES} bytes"
        );
        command.connection.client.get_or_init(|| client);
    }
    let is_shared =
        |name: &Value| server.settings.compressors.iter().any(|own| name.as_str() == Some(own.name()));
    let compressors: Vec<Value> =
        options.array("compression")?.into_iter().flatten().filter(is_shared).collect();
    reply.push("compression", (!compressors.is_empty()).then_some(compressors));
    let user = options.take("saslSupportedMechs").as_str().and_then(UserName::parse);
    reply.push(
        "saslSupportedMechs",
        user.and_then(|name| server.users.get(&name)).map(|user| user.mechanisms()),
    );
    let attempt = options.document("speculativeAuthenticate")?;
    reply.push("speculativeAuthenticate", attempt.and_then(|start| super::login::speculate(command, &start)));
    Ok(reply)
}

pub fn ping(_: &mut Command) -> Result<Document> {
    Ok(Document::new())
}

pub fn build_info(_: &mut Command) -> Result<Document> {
    let [major, minor, patch] = VERSION;
    Ok(doc! {
        "version": VERSION_TEXT,
        "versionArray": Value::from_iter([major, minor, patch, 0]),
        "balde": env!("CARGO_PKG_VERSION"),
        "modules": Vec::new(),

        "bits": usize::BITS as i32,
        "debug": cfg!(debug_assertions),
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES as i32,
    })
}

pub fn whats_my_uri(command: &mut Command) -> Result<Document> {
    Ok(doc! {"you": command.connection.peer.to_string()})
}

pub fn list_commands(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    let describe = |entry: &'static Entry| {
        let versions = Value::from_iter(entry.is_stable.then_some("1"));
        let fields = doc! {"requiresAuth": !matches!(entry.needs, Needs::Nothing), "apiVersions": versions};
        entry.names.iter().map(move |&name| (name.into(), fields.clone().into()))
    };
    Ok(doc! {"commands": COMMANDS.iter().flat_map(describe).collect::<Document>()})
}
