//! `bulkWrite`: inserts, updates and deletes on any collections, in one command.

use balde_engine::{Effect, Modify, Namespace, Statement};
use balde_query::{Code, Options, Result, error};
use balde_value::{Document, Value, doc};

use super::collections::{list_batch, reply_with_list};
use super::write::{
    check_batch_size, describe_error, execute, parse_delete, parse_update, parse_write, touched,
};
use crate::command::Command;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Insert,
    Update,
    Delete,
}

enum Operation {
    Insert(Vec<u8>),
    Modify(Box<Modify>),
}

fn parse_operation(operation: &Document, names: &[Namespace]) -> Result<(Kind, Namespace, Operation)> {
    let (mut options, name) = (
        Options::new("an operation of bulkWrite", operation),
        operation.first().map_or("", |(name, _)| name),
    );
    let (kind, parsed) = match name {
        "insert" => {
            (Kind::Insert, Operation::Insert(options.required("document", Options::document)?.to_bytes()))
        }
        "update" => {
            operation
                .get("filter")
                .as_document()
                .ok_or_else(|| error!(Code::MISSING_FIELD, "an update needs 'filter'"))?;
            (
                Kind::Update,
                Operation::Modify(parse_update(&mut options, ["filter", "updateMods", "constants"])?.into()),
            )
        }
        "delete" => {
            let many = options.flag("multi")?;
            (Kind::Delete, Operation::Modify(parse_delete(&mut options, "filter", many)?.into()))
        }
        other => return Err(error!(Code::UNKNOWN_FIELD, "{other:?} is not an operation of bulkWrite")),
    };
    let place = options.required(name, Options::count)?;
    let namespace = names.get(place).ok_or_else(|| error!(Code::BAD_VALUE, "nsInfo has no entry {place}"))?;
    options.finish().map(|()| (kind, namespace.clone(), parsed))
}

fn describe(index: usize, kind: Kind, effect: &Effect) -> Document {
    let mut fields = doc! {"ok": f64::from(effect.error.is_none()), "idx": index as i32};
    fields.extend(effect.error.as_ref().map(describe_error).unwrap_or_default());
    fields.extend(doc! {
        "n": Value::narrowest(touched(effect) as i64),
        "nModified": (kind == Kind::Update).then(|| Value::narrowest(effect.modified as i64)),
        "upserted": (!effect.upserted.is_missing()).then(|| doc! {"_id": effect.upserted.clone()}),
    });
    fields
}

pub fn bulk_write(command: &mut Command) -> Result<Document> {
    command.check_admin()?;
    let parse_name = |entry: &Document| {
        let mut options = Options::new("nsInfo", entry);
        let name = Namespace::parse(&options.required("ns", Options::string)?)?;
        options.finish().map(|()| name)
    };
    let names = command
        .options
        .required("nsInfo", Options::documents)?
        .iter()
        .map(parse_name)
        .collect::<Result<Vec<_>>>()?;
    let operations = command.options.required("ops", Options::documents)?;
    check_batch_size(command, operations.len())?;
    let operations = operations
        .into_iter()
        .map(|operation| parse_operation(&operation, &names))
        .collect::<Result<Vec<_>>>()?;
    let (errors_only, cursor) =
        (command.options.flag("errorsOnly")?, command.options.document("cursor")?.unwrap_or_default());
    let (write, wanted) = (parse_write(command)?, list_batch(&cursor)?);

    let (mut kinds, mut documents, mut runs) =
        (Vec::new(), Vec::new(), Vec::<(Namespace, Option<Box<Modify>>, usize)>::new());
    for (kind, name, operation) in operations {
        kinds.push(kind);
        match (operation, runs.last_mut()) {
            // Inserts that follow each other into one collection are one commit.
            (Operation::Insert(document), Some((last, None, count))) if *last == name => {
                documents.push(document);
                *count += 1;
            }
            (Operation::Insert(document), _) => {
                documents.push(document);
                runs.push((name, None, 1));
            }
            (Operation::Modify(statement), _) => runs.push((name, Some(statement), 0)),
        }
    }
    let documents: Vec<&[u8]> = documents.iter().map(Vec::as_slice).collect();
    let mut left = &documents[..];
    let statement = |(name, modify, count): (Namespace, Option<Box<Modify>>, usize)| {
        let inserted = left.split_off(..count).unwrap_or_default();
        (name, modify.map_or(Statement::Insert(inserted), |modify| Statement::Modify(*modify)))
    };
    let report = execute(command, &write, &runs.into_iter().map(statement).collect::<Vec<_>>())?;

    let mut effects = vec![Effect { matched: 1, ..Effect::default() }; report.done];
    report.effects.into_iter().for_each(|(index, effect)| effects[index] = effect);
    let total = |wanted: Option<Kind>, count: fn(&Effect) -> usize| {
        let of_kind =
            kinds.iter().zip(&effects).filter(|(kind, _)| wanted.is_none_or(|wanted| wanted == **kind));
        Value::narrowest(of_kind.map(|(_, effect)| count(effect) as i64).sum())
    };
    let totals = doc! {
        "nErrors": total(None, |effect| effect.error.iter().count()),
        "nInserted": total(Some(Kind::Insert), |effect| effect.matched),
        "nMatched": total(Some(Kind::Update), |effect| effect.matched),
        "nModified": total(Some(Kind::Update), |effect| effect.modified),
        "nUpserted": total(Some(Kind::Update), |effect| touched(effect) - effect.matched),
        "nDeleted": total(Some(Kind::Delete), |effect| effect.matched),
    };
    let shown = effects.iter().enumerate().filter(|(_, effect)| !errors_only || effect.error.is_some());
    let results = shown.map(|(index, effect)| describe(index, kinds[index], effect).into()).collect();
    reply_with_list(command, "admin.$cmd.bulkWrite".into(), results, Document::new(), wanted).map(|()| totals)
}
