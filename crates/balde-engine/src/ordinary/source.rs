//! Scanning an ordinary collection, a range of records at a time.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_query::{Context, Filter, Piece, Result, Scan, ScanRequest, Source};
use balde_store::KvRead;
use balde_value::vector::{ByteList, documents_with};
use balde_value::{Document, Fields, Vector, doc};

use super::Keyspace;
use crate::Stored;

/// Pieces start small, in case little is wanted, and grow to about this size.
const FIRST_PIECE_RECORDS: u64 = 128;
const MAX_PIECE_RECORDS: u64 = 4096;
const MAX_PIECE_BYTES: u64 = 1 << 20;
/// Reading a document costs as much as this many rows of a column.
const ROWS_PER_DOCUMENT: usize = 32;

#[derive(Clone)]
pub struct TableSource {
    pub keyspace: Keyspace,
    pub snapshot: Arc<dyn KvRead>,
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
    records: Range<u64>,
    piece_records: u64,
    max_piece_records: u64,
}

struct Records(Arc<Plan>, Range<u64>);

impl Source for TableSource {
    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let counts = self.keyspace.counts(&*self.snapshot)?;
        let max_piece_records =
            (MAX_PIECE_BYTES * counts.documents / counts.bytes.max(1)).clamp(1, MAX_PIECE_RECORDS);
        let ScanRequest { filter, fields, .. } = request;
        let plan = Plan {
            table: self.clone(),
            filter_fields: filter.fields(),
            filter,
            fields,
            context: context.clone(),
        };
        Ok(Box::new(TableScan {
            plan: Arc::new(plan),
            records: 0..counts.next_record,
            piece_records: FIRST_PIECE_RECORDS.min(max_piece_records),
            max_piece_records,
        }))
    }

    fn describe(&self, request: ScanRequest, _: &Arc<Context>) -> Result<Document> {
        let filter_on = (!request.filter.is_always()).then(|| request.filter.fields().describe());
        Ok(
            doc! {"stage": "COLLSCAN", "filterOn": filter_on, "reads": request.fields.describe(), "direction": "forward"},
        )
    }

    fn size_bytes(&self) -> Option<usize> {
        self.keyspace.counts(&*self.snapshot).ok().map(|counts| counts.bytes as usize)
    }
}

impl Scan for TableScan {
    fn next_piece(&mut self) -> Result<Option<Box<dyn Piece>>> {
        let records = self.records.start..self.records.end.min(self.records.start + self.piece_records);
        (self.records.start, self.piece_records) =
            (records.end, (self.piece_records * 4).min(self.max_piece_records));
        Ok((!records.is_empty()).then(|| Box::new(Records(self.plan.clone(), records)) as _))
    }
}

impl Piece for Records {
    fn estimated_rows(&self) -> usize {
        (self.1.end - self.1.start) as usize * ROWS_PER_DOCUMENT
    }

    fn read(&self) -> Result<Vector> {
        let (Records(plan, records), mut stored) = (self, ByteList::default());
        let [first, end] = [records.start, records.end].map(|record| plan.table.keyspace.document(record));
        let mut visit = |_: &[u8], document: &[u8]| {
            stored.push(document);
            ControlFlow::Continue(())
        };
        plan.table.snapshot.range(&first..&end, false, &mut visit).stored()?;
        plan.context.counts.rows_decoded.fetch_add(stored.len(), Relaxed);
        let mut documents: Vec<&[u8]> = stored.iter().collect();
        if !plan.filter.is_always() {
            let passing =
                plan.filter.select(&documents_with(&documents, &plan.filter_fields)?, &plan.context)?;
            documents = passing.ones().map(|row| documents[row]).collect();
        }
        Ok(documents_with(&documents, &plan.fields)?)
    }
}
