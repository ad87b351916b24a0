//! `aggregate` with `$changeStream`.

use std::sync::Arc;

use balde_engine::{ChangeStream, Watched};
use balde_query::{Code, Collator, Options, Parser, Result, ensure, error};
use balde_value::{Document, Value};

use super::read::first_batch;
use crate::auth::{Action, Resource};
use crate::command::Command;
use crate::cursors::Cursor;

fn watched(command: &Command, argument: &Value) -> Result<Watched> {
    let (is_all, has_collection) =
        (argument.field("allChangesForCluster").is_truthy(), command.target != 1.into());
    if is_all {
        let is_apt = command.database_name == "admin" && !has_collection;
        ensure!(
            is_apt,
            Code::INVALID_OPTIONS,
            "allChangesForCluster needs the admin database, and no collection"
        );
        return Ok(Watched::Server);
    }
    let name = if has_collection {
        command.namespace()?
    } else {
        balde_engine::Namespace::new(&command.database_name, "$cmd")?
    };
    ensure!(
        !name.is_internal(),
        Code::INVALID_NAMESPACE,
        "{name} is the server's own, and cannot be watched"
    );
    Ok(if has_collection { Watched::Collection(name) } else { Watched::Database(name.database) })
}

pub fn needs(command: &Command, argument: &Value) -> Result<()> {
    // Only a role on every database covers one that cannot exist.
    let database =
        if argument.field("allChangesForCluster").is_truthy() { "*.*" } else { &command.database_name };
    command.rights.require(Action::ChangeStream, Resource::Database(database))
}

/// `stages` follow `$changeStream`, whose `argument` this is.
pub fn open(command: &mut Command, argument: &Value, stages: &[Value]) -> Result<Document> {
    let mut options = Options::of("$changeStream", argument, 50808)?;
    options.flag("allChangesForCluster")?;
    let (watched, context) = (watched(command, argument)?, Arc::new(command.new_context()));
    let cursor = command.options.document("cursor")?;
    let wanted = first_batch(
        &cursor.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "aggregate needs the 'cursor' option"))?,
    )?;
    let mut parser = Parser::new(context.clone());
    parser.collator = Collator::parse(&command.options.document("collation")?.unwrap_or_default())?;
    parser.bind_constants(&command.options.document("let")?.unwrap_or_default())?;
    let level = command.operation.body.get("readConcern").field("level").as_str();
    ensure!(
        level.is_none_or(|level| level == "majority"),
        Code::INVALID_OPTIONS,
        "a change stream's read concern is \"majority\""
    );
    // Nothing is sorted or grouped.
    command.options.flag("allowDiskUse")?;
    command.options.take("pipeline");
    command.options.finish()?;
    let namespace = match &watched {
        Watched::Collection(name) => name.to_string(),
        _ => format!("{}.$cmd.aggregate", command.database_name),
    };
    let changes =
        ChangeStream::open(command.database(), watched, options, stages, (parser, context.clone()))?;
    let argument = argument.clone();
    let check_rights = Box::new(move |command: &Command| needs(command, &argument));
    Cursor::of_changes(command, namespace, changes, check_rights, context)
        .reply(command, wanted)
        .map(|()| Document::new())
}
