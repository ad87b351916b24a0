//! An ordinary collection as a source of batches.

use std::sync::Arc;

use balde_query::{Batches, Context, Filter, Piece, Result, Scan, ScanRequest, Source};
use balde_store::KvRead;
use balde_value::vector::{Docs, documents_with};
use balde_value::{Document, Fields, Path, Vector};

use super::access::{Access, Reading};
use super::hint::Choice;
use super::index::Index;
use super::walk::{Step, Walk};
use super::{Hint, Schema, Table};
use crate::database::Storage;
use crate::{Database, Entry, Namespace};

const FIRST_STEP_RECORDS: usize = 128;
/// Reading a document costs as much as this many rows of a column.
const ROWS_PER_DOCUMENT: usize = 32;

#[derive(Clone)]
pub struct TableSource {
    pub(super) table: Arc<Table>,
    pub(super) schema: Arc<Schema>,
    pub(super) snapshot: Arc<dyn KvRead>,
    choice: Choice,
}

impl TableSource {
    /// Nothing unless there is a table of that name.
    pub fn open(database: &Database, name: &Namespace) -> Result<Option<TableSource>> {
        let mut current = database.collection(name);
        while let Some(collection) = current
            && let Storage::Table(table) = &collection.storage
        {
            let snapshot = database.store.shard().snapshot();
            // If the entry is still the same, none of its keys had been purged by then.
            current = database.collection(name);
            if current.as_ref().is_some_and(|current| Arc::ptr_eq(current, &collection)) {
                return Ok(Some(TableSource {
                    table: table.clone(),
                    schema: database.schema(&collection)?.clone(),
                    snapshot,
                    choice: Choice::Planner,
                }));
            }
        }
        Ok(None)
    }

    pub fn hinted(self, hint: &Hint, entry: &Entry) -> Result<TableSource> {
        Ok(TableSource { choice: hint.choose(&self.schema, entry)?, ..self })
    }

    pub(super) fn reading(&self) -> Reading<'_> {
        Reading { schema: &self.schema, kv: &*self.snapshot, counts: Default::default() }
    }

    fn plan(&self, reading: &Reading, request: &ScanRequest) -> Result<Access> {
        reading.plan(&request.filter, request.sort.as_ref().map(|sort| &sort.keys), &self.choice)
    }
}

struct Plan {
    table: TableSource,
    filter: Filter,
    filter_fields: Fields,
    fields: Fields,
    context: Arc<Context>,
}

struct TableScan {
    plan: Arc<Plan>,
    walk: Walk,
    /// When documents come in the order of the sort that follows, each step is a slice of its own.
    is_sorted: bool,
    next: Option<Step>,
}

struct StepPiece(Arc<Plan>, Step);

impl Source for TableSource {
    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let reading = self.reading();
        if request.filter.is_always() && request.fields.is_empty() && matches!(self.choice, Choice::Planner) {
            // Nothing is wanted of the documents but how many there are.
            const BATCH_ROWS: usize = 1 << 16;
            let count = reading.counts()?.documents as usize;
            let batches = (0..count)
                .step_by(BATCH_ROWS)
                .map(|start| Vector::Docs(Docs::new(BATCH_ROWS.min(count - start), [])));
            return Batches(batches.collect()).scan(request, context);
        }
        let access = self.plan(&reading, &request)?;
        self.table.note_use(&access);
        let is_sorted = access.is_sorted();
        let first_step = request
            .sort
            .as_ref()
            .and_then(|sort| sort.limit)
            .filter(|_| is_sorted)
            .unwrap_or(FIRST_STEP_RECORDS);
        let mut walk = Walk::new(access, &reading, first_step)?;
        let next = walk.next(&*self.snapshot, context)?;
        let ScanRequest { filter, fields, .. } = request;
        let plan = Plan {
            table: self.clone(),
            filter_fields: filter.fields(),
            filter,
            fields,
            context: context.clone(),
        };
        Ok(Box::new(TableScan { plan: Arc::new(plan), walk, is_sorted, next }))
    }

    fn describe(&self, request: ScanRequest, _: &Arc<Context>) -> Result<Document> {
        let mut description = self.plan(&self.reading(), &request)?.describe();
        description
            .push("filterOn", (!request.filter.is_always()).then(|| request.filter.fields().describe()));
        description.push("reads", request.fields.describe());
        Ok(description)
    }

    fn size_bytes(&self) -> Option<usize> {
        self.reading().counts().ok().map(|counts| counts.bytes as usize)
    }

    fn finds_quickly(&self, path: &Path) -> bool {
        let is_whole =
            |index: &&Arc<Index>| index.is_offered() && index.partial.is_none() && index.collator.is_simple();
        self.schema.indexes.iter().filter(is_whole).any(|index| index.paths[0] == *path)
    }
}

impl TableScan {
    fn step(&mut self) -> Result<Option<Step>> {
        self.plan.context.check()?;
        self.walk.next(&*self.plan.table.snapshot, &self.plan.context)
    }
}

impl Scan for TableScan {
    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        let step = match self.next.take() {
            None if !self.is_sorted => self.step()?,
            step => step,
        };
        Ok(step.map(|step| Box::new(StepPiece(self.plan.clone(), step)) as _))
    }

    fn next_slice(&mut self) -> Result<Option<i64>> {
        self.next = if self.is_sorted { self.step()? } else { None };
        Ok(self.next.as_ref().map(|_| 0))
    }
}

impl Piece for StepPiece {
    fn estimated_rows(&self) -> usize {
        self.1.len() * ROWS_PER_DOCUMENT
    }

    fn read(&self) -> Result<Vector> {
        let StepPiece(plan, step) = self;
        let found = step.read(
            plan.table.schema.keyspace,
            &*plan.table.snapshot,
            (&plan.filter, &plan.filter_fields),
            &plan.context,
        )?;
        Ok(documents_with(&found.documents(), &plan.fields)?)
    }
}
