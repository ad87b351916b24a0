//! Regrouping a time series by other fields, and converting an ordinary collection to one.
//!
//! A snapshot is copied to a temporary collection while writers report their changes to a feed.
//! They are held up only while the last of those are applied and the catalog is switched. A
//! failure or a crash before that leaves the collection as it was.

use std::sync::Arc;

use balde_query::{Code, Context, Find, Parser, Result, Source, ensure, error};
use balde_value::bson::RawValue;
use balde_value::{Document, Value};

use super::indexing::Turn;
use super::{Collection, Database, Storage};
use crate::definition::Kind;
use crate::gate::{Changes, Feed, Gate};
use crate::ordinary::TableSource;
use crate::write::{STEP_BYTES, Statement, Write};
use crate::{Definition, Entry, Namespace, TimeSeries, index_spec};

/// Writers are held up once a round of catching up had less than this to do.
const LAST_ROUND_BYTES: usize = 256 << 10;
const MAX_ROUNDS: usize = 16;

impl Storage {
    /// Calls `act` while no write is under way.
    fn with_gate<T>(&self, act: impl FnOnce(&mut Gate) -> T) -> T {
        match self {
            Storage::Series(series) => series.with_gate(act),
            Storage::Table(table) => table.with_gate(act),
            Storage::View | Storage::Rollup(_) => unreachable!("a view is not rebuilt"),
        }
    }

    /// Lets every statement that has begun come to its end, and admits no other.
    fn close_gate(&self) {
        let _none_running =
            if let Storage::Table(table) = self { Some(table.long_statements.write()) } else { None };
        self.with_gate(|gate| *gate = Gate { min_version: i64::MAX, feed: None });
    }
}

struct Rebuild<'a> {
    database: &'a Database,
    old: &'a Collection,
    new: Arc<Collection>,
    write: Write,
}

impl Database {
    /// The definition and the indexes that `old` has with these options of a time series.
    fn plan_rebuild(&self, old: &Entry, given: &Document) -> Result<(Definition, Vec<Document>)> {
        ensure!(
            !matches!(old.definition.kind, Kind::Capped(_)),
            Code::INVALID_OPTIONS,
            "a capped collection cannot become a time series"
        );
        let options = TimeSeries::with(old.definition.time_series(), given)?;
        let automatic = index_spec::automatic(&old.definition);
        let kept = old.index_specifications().into_iter().filter(|index| Some(index) != automatic.as_ref());
        let kept: Vec<Value> = kept.map(Value::from).collect();
        let has_rule = |options: &TimeSeries| options.on_duplicate.is_some();
        ensure!(
            !has_rule(&options)
                && !old.definition.time_series().is_some_and(has_rule)
                && kept.iter().all(|index| index.field("unique").is_missing()),
            Code::INVALID_OPTIONS,
            "first drop the unique index or set onDuplicate to \"off\", and put it back for the new fields afterwards"
        );
        let definition = Definition { kind: Kind::TimeSeries(options.into()), ..old.definition.clone() };
        let bare = Entry { indexes: Vec::new(), ..Entry::new(definition.clone(), Vec::new()) };
        let mut indexes =
            if kept.is_empty() { Vec::new() } else { index_spec::new_among(&bare, &kept, &self.parser())? };
        let is_absent = |automatic: &Document| {
            indexes.iter().all(|own| ["key", "name"].iter().all(|part| own.get(part) != automatic.get(part)))
        };
        let automatic = index_spec::automatic(&definition).filter(is_absent);
        indexes.splice(0..0, automatic);
        Ok((definition, indexes))
    }

    /// Makes the collection a time series with the `given` options in place of those that it has.
    pub fn rebuild(&self, name: &Namespace, given: &Document, context: &Arc<Context>) -> Result<()> {
        let turn = Turn::take(self, &*self.existing(name)?)?;
        let (old, temporary) = (turn.collection()?, Namespace::temporary(&name.database));
        let (definition, indexes) = self.plan_rebuild(&old.entry, given)?;
        if definition == old.entry.definition {
            return Ok(());
        }
        self.try_create(&temporary, definition, indexes)?;
        let write = Write { durable: false, validates: false, ..Write::new(context.clone()) };
        let outcome = Rebuild { database: self, old: &old, new: self.existing(&temporary)?, write }.run();
        if outcome.is_err() {
            let current =
                turn.collection().ok().filter(|current| current.entry.generation == old.entry.generation);
            old.storage.with_gate(|gate| {
                *gate = Gate {
                    min_version: current.map_or(i64::MAX, |current| current.entry.version),
                    feed: None,
                }
            });
            // If this fails too, the next start drops it.
            _ = self.drop_collection(&temporary);
        }
        outcome.and_then(|()| self.sync())
    }
}

impl Rebuild<'_> {
    fn run(&self) -> Result<()> {
        let (Rebuild { database, old, new, write }, feed) = (self, Arc::new(Feed::default()));
        let changed =
            || error!(Code::COMMAND_FAILED, "{} was changed by another command meanwhile", old.name);
        let source: Arc<dyn Source> = old.storage.with_gate(|gate| -> Result<Arc<dyn Source>> {
            gate.feed = Some(feed.clone());
            Ok(match &old.storage {
                Storage::Series(series) => Arc::new(series.source(database.unexpired(old)?)),
                _ => Arc::new(TableSource::open(database, &old.name)?.ok_or_else(changed)?),
            })
        })?;
        let mut rows =
            Parser::new(write.context.clone()).find(&Find::default())?.open(&*source, &write.context)?;
        while let Some(mut batch) = rows.next()? {
            while !batch.is_empty() {
                let packed = batch.first_within(STEP_BYTES).pack();
                batch = batch.slice(packed.len()..batch.len());
                self.add(packed.iter().map(|tagged| &tagged[1..]))?;
                // What was removed has to wait: it may not have been copied yet.
                self.add(feed.take_added()?.iter().map(Vec::as_slice))?;
            }
        }
        for _ in 0..MAX_ROUNDS {
            if self.apply(old.storage.with_gate(|_| feed.take())?)? < LAST_ROUND_BYTES {
                break;
            }
        }
        old.storage.close_gate();
        self.apply(feed.take()?)?;

        let entry = Entry { uuid: old.entry.uuid, version: old.entry.version + 1, ..new.entry.clone() };
        let rebuilt = Collection {
            name: old.name.clone(),
            entry,
            storage: new.storage.clone(),
            schema: Default::default(),
        };
        let is_switched = database.replace(
            &[(&old.name, Some(old), Some(rebuilt.into())), (&new.name, Some(new), None)],
            Default::default(),
        )?;
        is_switched.then_some(()).ok_or_else(changed)
    }

    fn add<'d>(&self, documents: impl Iterator<Item = &'d [u8]>) -> Result<()> {
        let documents: Vec<&[u8]> = documents.collect();
        let report =
            self.database.write(&self.write, &[(self.new.name.clone(), Statement::Insert(&documents))])?;
        let Some((place, cause)) = report.errors().next() else { return Ok(()) };
        let id = RawValue::document(documents[place]).field("_id")?.to_value()?;
        Err(error!(
            cause.code,
            "nothing was changed, because the document with _id {id} does not fit: {}", cause.message
        ))
    }

    /// Returns how many bytes there were.
    fn apply(&self, changes: Changes) -> Result<usize> {
        let Storage::Series(series) = &self.new.storage else {
            unreachable!("what is built is a time series")
        };
        self.write.context.check()?;
        self.add(changes.added.iter().map(Vec::as_slice))?;
        series
            .remove_each(&self.database.store, &changes.removed, &self.write.context)
            .map(|()| changes.bytes)
    }
}
