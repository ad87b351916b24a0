//! What a client asks before it starts work.
//!
//! balde answers as a router of MongoDB 8.0. Drivers then retry writes, which they never do for
//! a standalone server, and keep to the address that they were given.

use balde_query::{Code, Result, ensure};
use balde_value::bson::MAX_DOCUMENT_BYTES;
use balde_value::{Document, Value, doc};

use super::sessions::SESSION_TIMEOUT_MINUTES;
use crate::command::Command;
use crate::wire::{MAX_MESSAGE_BYTES, MAX_WRITE_BATCH};

const VERSION: [i32; 3] = [8, 0, 0];
pub const VERSION_TEXT: &str = "8.0.0";
const MAX_WIRE_VERSION: i32 = 25;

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

pub fn get_parameter(command: &mut Command) -> Result<Document> {
    const NAME: &str = "featureCompatibilityVersion";
    ensure!(
        command.database_name == "admin",
        Code::UNAUTHORIZED,
        "getParameter runs only on the admin database"
    );
    let is_asked = command.target.as_str() == Some("*") || !command.options.take(NAME).is_missing();
    ensure!(is_asked, Code::INVALID_OPTIONS, "the only parameter that balde has is {NAME}");
    let version = doc! {"version": format!("{}.{}", VERSION[0], VERSION[1])};
    Ok(Document::from_iter([(NAME.into(), version.into())]))
}
