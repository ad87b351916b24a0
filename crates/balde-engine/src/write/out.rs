//! The last stage of a pipeline that writes. `$out` fills a temporary collection and renames it,
//! so readers see the old contents or the new, and a failure changes nothing.

use std::sync::Arc;

use balde_query::{Code, Collator, Options, Result, Stream, ensure, error};
use balde_value::bson::MAX_DOCUMENT_BYTES;
use balde_value::{Document, Str, Value};

use super::merge::Merge;
use super::{STEP_BYTES, Statement, Write};
use crate::definition::Kind;
use crate::{Collection, Database, Definition, Namespace, TimeSeries, index_spec};

pub enum Output {
    Out(Namespace, Option<TimeSeries>),
    Merge(Merge),
}

/// A collection named by a string, or by the `db` and `coll` among `options`.
pub(super) fn target(database: &Str, stage: &str, value: &Value) -> Result<(Namespace, Options)> {
    if let Value::String(name) = value {
        return Ok((Namespace::new(database, name)?, Options::new(stage, &Document::new())));
    }
    let mut options = Options::of(stage, value, 16990)?;
    let database = options.string("db")?.unwrap_or_else(|| database.clone());
    Ok((Namespace::new(&database, &options.required("coll", Options::string)?)?, options))
}

impl Output {
    /// Takes a final `$out` or `$merge` off a pipeline that runs in `database`.
    pub fn split_from(stages: &mut Vec<Value>, database: &Str) -> Result<Option<Output>> {
        let last = stages
            .last()
            .and_then(Value::as_document)
            .filter(|stage| stage.len() == 1)
            .and_then(Document::first);
        let output = match last.map(|(name, argument)| (name.as_str(), argument)) {
            Some(("$out", argument)) => {
                let (name, mut options) = target(database, "$out", argument)?;
                let time_series =
                    options.document("timeseries")?.as_ref().map(TimeSeries::parse).transpose()?;
                options.finish().map(|()| Output::Out(name, time_series))?
            }
            Some(("$merge", argument)) => Output::Merge(Merge::parse(database, argument)?),
            _ => return Ok(None),
        };
        stages.pop();
        Ok(Some(output))
    }

    pub fn target(&self) -> &Namespace {
        match self {
            Output::Out(name, _) => name,
            Output::Merge(merge) => &merge.into,
        }
    }

    /// Gives it the collation of its pipeline.
    pub fn compare_by(&mut self, collator: &Collator) {
        if let Output::Merge(merge) = self {
            merge.collator = collator.clone();
        }
    }
}

impl Database {
    pub fn write_output(&self, output: &Output, stream: &mut dyn Stream, write: &Write) -> Result<()> {
        match output {
            Output::Out(name, time_series) => {
                self.replace_contents(name, time_series.as_ref(), stream, write)
            }
            Output::Merge(merge) => merge.run(self, stream, write).and_then(|()| self.sync()),
        }
    }

    fn replace_contents(
        &self,
        name: &Namespace,
        time_series: Option<&TimeSeries>,
        stream: &mut dyn Stream,
        write: &Write,
    ) -> Result<()> {
        name.check_creatable()?;
        let (definition, indexes) = match self.collection(name) {
            Some(old) => {
                old.check_not_view()?;
                let definition = old.entry.definition.clone();
                ensure!(
                    !matches!(definition.kind, Kind::Capped(_)),
                    17152,
                    "$out cannot replace the capped collection {name}"
                );
                ensure!(
                    time_series.is_none() || time_series == definition.time_series(),
                    7268700,
                    "{name} exists with other time series options"
                );
                (definition, old.entry.index_specifications())
            }
            None => {
                let kind =
                    time_series.map_or(Kind::Ordinary, |options| Kind::TimeSeries(options.clone().into()));
                let definition = Definition { kind, ..Definition::default() };
                let indexes = Vec::from_iter(index_spec::automatic(&definition));
                (definition, indexes)
            }
        };
        let (temporary, write) =
            (Namespace::temporary(&name.database), Write { durable: false, attempt: None, ..write.clone() });
        self.try_create(&temporary, definition.clone(), indexes.clone())?;
        let mut fill = || {
            while let Some(mut batch) = stream.next()? {
                while !batch.is_empty() {
                    let rows = batch.first_within(STEP_BYTES);
                    ensure!(
                        rows.expanded_bytes() / 12 <= MAX_DOCUMENT_BYTES,
                        Code::DOCUMENT_TOO_LARGE,
                        "a document is over 16 MB"
                    );
                    batch = batch.slice(rows.len()..batch.len());
                    let packed = rows.pack();
                    let documents: Vec<&[u8]> = packed.iter().map(|tagged| &tagged[1..]).collect();
                    self.write(&write, &[(temporary.clone(), Statement::Insert(&documents))])?
                        .first_error()?;
                }
            }
            // What was given to the target meanwhile would vanish with it.
            let is_as_before = |target: Arc<Collection>| {
                target.entry.definition == definition && target.entry.index_specifications() == indexes
            };
            ensure!(
                self.collection(name).is_none_or(is_as_before),
                Code::COMMAND_FAILED,
                "the options or indexes of {name} changed meanwhile"
            );
            self.rename(&temporary, name, true)
        };
        fill().map_err(|cause| {
            // If this fails too, the next start drops it.
            _ = self.drop_collection(&temporary);
            let message = cause.message.replace(temporary.collection.as_str(), &name.collection);
            error!(cause.code, "$out failed: {message}").with_details(cause.details)
        })
    }
}
