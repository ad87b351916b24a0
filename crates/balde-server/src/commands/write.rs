//! Commands that write documents to one collection.

use balde_engine::{Action, Attempt, Effect, Hint, Image, Modify, Namespace, Report, Statement, Write};
use balde_query::{Code, Error, Options, Result, ensure, error};
use balde_value::{Document, Value, doc};

use crate::command::Command;
use crate::metrics::Kind;
use crate::wire::MAX_WRITE_BATCH;

/// Reads the options that all writes share, which must be all that are left.
pub fn parse_write(command: &mut Command) -> Result<Write> {
    let (context, deadline, options) = (command.write_context(), command.deadline(), &mut command.options);
    let write = Write {
        ordered: options.bool("ordered")?.unwrap_or(true),
        validates: !options.flag("bypassDocumentValidation")?,
        fills_timestamps: !options.flag("bypassEmptyTsReplacement")?,
        variables: options.document("let")?.unwrap_or_default(),
        durable: command.is_durable,
        attempt: command.session.zip(command.txn_number).map(|(session, number)| Attempt { session, number }),
        context,
        deadline,
    };
    options.finish().map(|()| write)
}

/// Reads the options that say which documents a statement changes.
fn parse_search(options: &mut Options, filter: Document, action: Action) -> Result<Modify> {
    let hint = Hint { index: options.take("hint"), ..Hint::default() };
    let collation = options.document("collation")?.filter(|given| !given.is_empty());
    Ok(Modify { hint, collation, ..Modify::new(filter, action) })
}

/// `names` are what the command calls the filter, the change and its constants.
pub fn parse_update(options: &mut Options, [filter, change, constants]: [&str; 3]) -> Result<Modify> {
    let (filter, specification) = (options.document(filter)?.unwrap_or_default(), options.take(change));
    ensure!(!specification.is_missing(), Code::MISSING_FIELD, "an update needs '{change}'");
    let (array_filters, constants) = (options.documents("arrayFilters")?, options.document(constants)?);
    let action = Action::update(
        specification,
        array_filters.unwrap_or_default(),
        constants.unwrap_or_default(),
        options.flag("upsert")?,
    )?;
    let (many, sort) = (options.flag("multi")?, options.document("sort")?.unwrap_or_default());
    ensure!(
        !many || sort.is_empty(),
        Code::FAILED_TO_PARSE,
        "an update of many documents cannot have a sort"
    );
    Ok(Modify { many, sort, ..parse_search(options, filter, action)? })
}

pub fn parse_delete(options: &mut Options, filter: &str, many: bool) -> Result<Modify> {
    let filter = options.required(filter, Options::document)?;
    Ok(Modify { many, ..parse_search(options, filter, Action::Delete)? })
}

/// The statements of `update` or `delete`.
pub fn parse_statements(command: &mut Command) -> Result<Vec<Modify>> {
    let is_update = command.name == "update";
    let statements =
        command.options.required(if is_update { "updates" } else { "deletes" }, Options::documents)?;
    check_batch_size(command, statements.len())?;
    let parse = |statement: &Document| {
        ensure!(statement.contains("q"), Code::MISSING_FIELD, "each statement of {} needs 'q'", command.name);
        let mut options = Options::new(&command.name, statement);
        let parsed = if is_update {
            parse_update(&mut options, ["q", "u", "c"])?
        } else {
            let limit = options.required("limit", Options::integer)?;
            ensure!(
                matches!(limit, 0 | 1),
                Code::FAILED_TO_PARSE,
                "the limit of a delete is 0 or 1, not {limit}"
            );
            parse_delete(&mut options, "q", limit == 0)?
        };
        options.finish().map(|()| parsed)
    };
    statements.iter().map(parse).collect()
}

pub fn check_batch_size(command: &Command, statements: usize) -> Result<()> {
    let is_apt = (1..=MAX_WRITE_BATCH).contains(&statements);
    ensure!(
        is_apt,
        Code::INVALID_LENGTH,
        "{} takes from 1 to {MAX_WRITE_BATCH} statements, not {statements}",
        command.name
    );
    Ok(())
}

/// The fields that tell of one statement's failure.
pub fn describe_error(error: &Error) -> Document {
    let mut fields = doc! {"code": error.code.0, "errmsg": error.message.as_str()};
    fields.extend(error.details.clone());
    fields
}

fn write_errors(report: &Report) -> Option<Value> {
    let describe = |(index, error)| {
        let mut fields = doc! {"index": index as i32};
        fields.extend(describe_error(error));
        fields
    };
    report.errors().next().map(|_| report.errors().map(describe).collect())
}

pub fn total(report: &Report, count: impl Fn(&Effect) -> usize) -> Value {
    Value::narrowest(report.effects.iter().map(|(_, effect)| count(effect) as i64).sum())
}

/// What replies call `n`.
pub fn touched(effect: &Effect) -> usize {
    effect.matched + usize::from(!effect.upserted.is_missing())
}

/// Runs statements if the client may run them all, and counts them.
pub fn execute(command: &Command, write: &Write, statements: &[(Namespace, Statement)]) -> Result<Report> {
    use crate::auth::Action::{BypassDocumentValidation, Insert, Remove, Update};
    for (name, statement) in statements {
        let (actions, kind, count): (&[_], _, _) = match statement {
            Statement::Insert(documents) => (&[Insert], Kind::Insert, documents.len()),
            Statement::Modify(Modify { action: Action::Delete, .. }) => (&[Remove], Kind::Delete, 1),
            Statement::Modify(update) if update.upserts() => (&[Update, Insert], Kind::Update, 1),
            Statement::Modify(_) => (&[Update], Kind::Update, 1),
        };
        command.require(actions, name)?;
        command.require((!write.validates).then_some(BypassDocumentValidation).as_slice(), name)?;
        command.server().metrics.operations.of(kind).inc_by(count as u64);
    }
    command
        .database()
        .write(write, statements)
        .inspect(|report| command.operation_time.set(Some(report.cluster_time)))
}

pub fn insert(command: &mut Command) -> Result<Document> {
    command.options.array("documents")?;
    let (name, write) = (command.namespace()?, parse_write(command)?);
    let documents = command
        .documents
        .as_deref()
        .ok_or_else(|| error!(Code::MISSING_FIELD, "insert needs 'documents'"))?;
    check_batch_size(command, documents.len())?;
    let report = execute(command, &write, &[(name, Statement::Insert(documents))])?;
    Ok(doc! {"n": (report.done - report.errors().count()) as i32, "writeErrors": write_errors(&report)})
}

fn run(command: &mut Command, statements: Vec<Modify>) -> Result<Report> {
    let (name, write) = (command.namespace()?, parse_write(command)?);
    let statements: Vec<_> =
        statements.into_iter().map(|statement| (name.clone(), Statement::Modify(statement))).collect();
    execute(command, &write, &statements)
}

pub fn update(command: &mut Command) -> Result<Document> {
    let report = parse_statements(command).and_then(|statements| run(command, statements))?;
    let upserts = report.effects.iter().filter(|(_, effect)| !effect.upserted.is_missing());
    let upserts: Vec<Value> = upserts
        .map(|(index, effect)| doc! {"index": *index as i32, "_id": effect.upserted.clone()}.into())
        .collect();
    Ok(doc! {
        "n": total(&report, touched),
        "upserted": Some(upserts).filter(|upserts| !upserts.is_empty()),
        "writeErrors": write_errors(&report),
        "nModified": total(&report, |effect| effect.modified),
    })
}

pub fn delete(command: &mut Command) -> Result<Document> {
    let report = parse_statements(command).and_then(|statements| run(command, statements))?;
    Ok(doc! {"n": total(&report, touched), "writeErrors": write_errors(&report)})
}

pub fn parse_find_and_modify(options: &mut Options) -> Result<Modify> {
    let (removes, is_new, bad) = (options.flag("remove")?, options.flag("new")?, Code::FAILED_TO_PARSE);
    let (change, projection) = (options.take("update"), options.document("fields")?.unwrap_or_default());
    ensure!(removes == change.is_missing(), bad, "findAndModify needs either 'update' or 'remove'");
    let (filter, sort) =
        (options.document("query")?.unwrap_or_default(), options.document("sort")?.unwrap_or_default());
    let (upsert, array_filters) = (options.flag("upsert")?, options.documents("arrayFilters")?);
    let action = if removes {
        ensure!(
            !is_new && !upsert && array_filters.is_none(),
            bad,
            "'remove' does not go with 'new', 'upsert' or 'arrayFilters'"
        );
        Action::Delete
    } else {
        Action::update(change, array_filters.unwrap_or_default(), Document::new(), upsert)?
    };
    let is_positional = projection.iter().any(|(path, _)| path.ends_with(".$"));
    ensure!(!is_new || !is_positional, Code::BAD_VALUE, "a positional projection does not go with 'new'");
    let returns = Some((if is_new { Image::After } else { Image::Before }, projection));
    Ok(Modify { sort, returns, ..parse_search(options, filter, action)? })
}

pub fn find_and_modify(command: &mut Command) -> Result<Document> {
    let statement = parse_find_and_modify(&mut command.options)?;
    let is_update = matches!(statement.action, Action::Update { .. });
    let mut report = run(command, vec![statement])?;
    report.first_error()?;
    let (_, effect) = report.effects.pop().unwrap_or_default();
    let outcome = doc! {
        "n": touched(&effect) as i32,
        "updatedExisting": is_update.then_some(effect.matched > 0),
        "upserted": effect.upserted,
    };
    Ok(doc! {"lastErrorObject": outcome, "value": effect.document.map_or(Value::Null, Value::from)})
}
