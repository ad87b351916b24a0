//! The table of commands.

mod bulk_write;
mod collections;
mod explain;
mod handshake;
mod indexes;
mod read;
mod sessions;
mod statistics;
mod write;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_query::{Code, Result, ensure, fail};
use balde_value::Document;

use crate::command::Command;
use crate::connection::Connection;
use crate::wire::Request;

/// Returns the fields of the reply, without `ok`.
type Handler = fn(&mut Command) -> Result<Document>;

fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "hello" | "isMaster" | "ismaster" => handshake::hello,
        "ping" => handshake::ping,
        "buildInfo" | "buildinfo" => handshake::build_info,
        "getParameter" => handshake::get_parameter,

        "startSession" => sessions::start,
        "refreshSessions" => sessions::refresh,
        "endSessions" | "killSessions" => sessions::end,
        "commitTransaction" | "abortTransaction" => sessions::refuse_transaction,

        "insert" => write::insert,
        "update" => write::update,
        "delete" => write::delete,
        "findAndModify" | "findandmodify" => write::find_and_modify,
        "bulkWrite" => bulk_write::bulk_write,

        "find" => read::find,
        "aggregate" => read::aggregate,
        "count" => read::count,
        "distinct" => read::distinct,
        "explain" => explain::explain,
        "getMore" => read::get_more,
        "killCursors" => read::kill_cursors,

        "create" => collections::create,
        "drop" => collections::drop_collection,
        "dropDatabase" => collections::drop_database,
        "compact" => collections::compact,
        "collMod" => collections::modify,
        "renameCollection" => collections::rename,
        "listCollections" => collections::list_collections,
        "listDatabases" => collections::list_databases,

        "createIndexes" => indexes::create,
        "dropIndexes" | "deleteIndexes" => indexes::drop_indexes,
        "listIndexes" => indexes::list,

        "dbStats" | "dbstats" => statistics::of_database,
        "collStats" | "collstats" => statistics::of_collection,
        "validate" => statistics::validate,
        _ => return None,
    })
}

pub fn run(connection: &Arc<Connection>, request: Request, reply: &mut Vec<u8>) -> Result<Document> {
    ensure!(
        !connection.server.is_stopping.load(Relaxed),
        Code::SHUTDOWN_IN_PROGRESS,
        "the server is shutting down"
    );
    let mut command = Command::new(connection, request, reply)?;
    let name = &command.name;
    let Some(handler) = handler(name) else { fail!(Code::COMMAND_NOT_FOUND, "no such command: '{name}'") };
    ensure!(
        name == "insert" || command.documents.is_none(),
        Code::UNKNOWN_FIELD,
        "'documents' is not an option of {name}"
    );
    handler(&mut command)
}
