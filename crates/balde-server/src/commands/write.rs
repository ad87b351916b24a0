//! Commands that write documents.

use balde_engine::{Attempt, Insert, WriteOutcome};
use balde_query::{Code, Result, ensure, error};
use balde_value::{Document, Value, doc};

use crate::command::Command;

pub fn insert(command: &mut Command) -> Result<Document> {
    let name = command.namespace()?;
    let options = &mut command.options;
    let ordered = options.bool("ordered")?.unwrap_or(true);
    // balde has no validators, and never replaces an empty timestamp in a measurement.
    options.flag("bypassDocumentValidation")?;
    options.flag("bypassEmptyTsReplacement")?;
    options.array("documents")?;
    options.finish()?;
    let documents = command
        .documents
        .as_deref()
        .ok_or_else(|| error!(Code::MISSING_FIELD, "insert needs 'documents'"))?;
    ensure!(!documents.is_empty(), Code::INVALID_LENGTH, "insert needs at least one document");

    let attempt =
        command.session.zip(command.txn_number).map(|(session, number)| Attempt { session, number });
    let insert = Insert {
        documents,
        ordered,
        durable: command.is_durable,
        attempt,
        deadline: command.time_limit.map(|limit| command.started + limit),
    };
    command.database().insert(&name, &insert).map(describe)
}

fn describe(WriteOutcome { written, errors }: WriteOutcome) -> Document {
    let has_errors = !errors.is_empty();
    let errors = errors
        .into_iter()
        .map(|(index, error)| doc! {"index": index as i32, "code": error.code.0, "errmsg": error.message});
    doc! {"n": written as i32, "writeErrors": has_errors.then(|| Value::from_iter(errors))}
}
