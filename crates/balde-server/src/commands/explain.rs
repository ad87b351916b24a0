//! `explain`: MongoDB's outer shape around balde's own plan.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use balde_engine::Modify;
use balde_query::{Code, Explained, Find, Options, Result, ensure, error, fail};
use balde_value::{Document, Value, doc};

use super::handshake::VERSION_TEXT;
use super::read::{self, Query};
use super::{table, write};
use crate::command::Command;

pub fn explain(command: &mut Command) -> Result<Document> {
    let verbosity = command.options.string("verbosity")?.unwrap_or_else(|| "allPlansExecution".into());
    let is_known = matches!(verbosity.as_str(), "queryPlanner" | "executionStats" | "allPlansExecution");
    ensure!(is_known, Code::BAD_VALUE, "{verbosity:?} is not a verbosity of explain");
    command.options.finish()?;
    let Some((inner, (name, target))) =
        command.target.as_document().and_then(|inner| Some((inner.clone(), inner.first()?)))
    else {
        fail!(Code::TYPE_MISMATCH, "explain takes a command, not {}", command.target.ty());
    };
    (command.name, command.target) = (name.clone(), target.clone());
    command.options = Options::new(&command.name, &inner);
    for outer in
        [command.name.as_str(), "$db", "lsid", "comment", "maxTimeMS", "readConcern", "$readPreference"]
    {
        command.options.take(outer);
    }
    table::find(&command.name).map_or(Ok(()), |entry| entry.needs.check(command))?;
    let query = match command.name.as_str() {
        "find" => read::parse_find(command)?.0,
        "aggregate" => read::parse_aggregate(command)?.query,
        "count" => read::parse_count(command)?,
        "distinct" => read::parse_distinct(command)?,
        "update" | "delete" => {
            let statements = write::parse_statements(command)?.try_into();
            let [statement] = statements
                .map_err(|_| error!(Code::INVALID_LENGTH, "only one statement can be explained"))?;
            search_of(command, statement)?
        }
        "findAndModify" => write::parse_find_and_modify(&mut command.options)
            .and_then(|statement| search_of(command, statement))?,
        other => fail!(Code::NOT_SUPPORTED, "balde cannot explain the command {other}"),
    };
    let mut reply = describe(command, query, verbosity != "queryPlanner")?;
    reply.push("command", inner);
    Ok(reply)
}

/// The query for the documents that a statement would change.
fn search_of(command: &mut Command, statement: Modify) -> Result<Query> {
    let Modify { filter, sort, many, hint, collation, .. } = statement;
    command.options = Options::new(
        "explain",
        &doc! {"collation": collation, "let": write::parse_write(command)?.variables},
    );
    let find = Find { filter, sort, limit: usize::from(!many), ..Find::default() };
    Query::new(command, command.namespace()?, hint, |parser| parser.find(&find))
}

/// With `execute`, the query is run and its results are counted.
pub fn describe(command: &Command, query: Query, execute: bool) -> Result<Document> {
    let (started, counts) = (Instant::now(), &query.context.counts);
    let Explained { scan, stages, mut stream } = query.pipeline.explain(&*query.source, &query.context)?;
    let planner =
        doc! {"namespace": query.namespace, "winningPlan": scan.clone(), "rejectedPlans": Vec::new()};
    let mut cursor = doc! {"queryPlanner": planner};
    if execute {
        let mut returned = 0;
        while let Some(batch) = stream.next()? {
            returned += batch.len() as i64;
        }
        let count = |counter: &AtomicUsize| Value::narrowest(counter.load(Relaxed) as i64);
        let mut scan = scan;
        if query.source.series_fields().is_some() {
            scan.push("seriesMatched", count(&counts.series_matched));
            scan.push("pagesSkipped", count(&counts.blocks_skipped));
            scan.push("pagesFromStatistics", count(&counts.blocks_from_statistics));
        }
        scan.push("rowsDecoded", count(&counts.rows_decoded));
        let statistics = doc! {
            "executionSuccess": true,
            "nReturned": Value::narrowest(returned),
            "executionTimeMillis": Value::narrowest(started.elapsed().as_millis() as i64),
            "totalKeysExamined": count(&counts.keys_examined),
            "totalDocsExamined": count(&counts.rows_decoded),
            "executionStages": scan,
        };
        cursor.push("executionStats", statistics);
    }

    let mut reply = doc! {"explainVersion": "1"};
    let stages = stages.into_iter();
    if query.source.series_fields().is_some() || command.name == "aggregate" && stages.len() > 0 {
        reply.push("stages", Value::from_iter([doc! {"$cursor": cursor}].into_iter().chain(stages)));
    } else {
        reply.extend(cursor);
        reply.push("laterStages", Value::from_iter(stages));
    }
    reply.push("serverInfo", doc! {"version": VERSION_TEXT});
    Ok(reply)
}
