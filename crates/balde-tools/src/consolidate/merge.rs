//! Making the target hold every document of the sources, each as a document of its own.
//!
//! Nothing is ever deleted from the target. Ranges whose checksums agree are done. In the others,
//! each stored document stands for one that is equal to it, and the rest are written.

use anyhow::Result;
use balde_value::Document;

use super::{Job, Merged};
use crate::client::{expiry_rules, field};
use crate::ranges::{Chosen, Cutting, Digests, Range};
use crate::time;
use crate::writer::{Batch, Stock, Writer};

/// The checksums of so many stored documents are held at a time.
const STOCK_DOCUMENTS: u64 = 4 << 20;

pub struct Merge<'a> {
    job: &'a Job<'a>,
    cutting: Cutting,
    expected: Digests,
}

impl<'a> Merge<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Merge<'a>> {
        let time_field = job.plan.reshape.time.as_ref().map(|(name, ..)| name.clone());
        let rules =
            job.existing.iter().map(|listed| Ok(expiry_rules(listed, &job.server.indexes(&listed.name)?)));
        let cutoffs = rules
            .collect::<Result<Vec<_>>>()?
            .concat()
            .into_iter()
            .map(|(path, ms)| (path, time::now_ms() + 60_000 - ms));
        Ok(Merge {
            job,
            cutting: Cutting { time_field, cutoffs: cutoffs.collect() },
            expected: Digests::default(),
        })
    }

    pub fn expect(&mut self, document: &Document) -> Result<()> {
        self.expected.add(&self.cutting, &document.to_bytes())
    }

    /// Visits the documents that the target lacks, and returns how many it has.
    fn each_missing(&mut self, is_check: bool, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<u64> {
        let (Job { server, target, sources, .. }, mut found) = (self.job, Digests::default());
        server.scan(target, Document::new(), |document| found.add(&self.cutting, document))?;
        let mut lacking = self.expected.shortfalls(&mut found);
        lacking.ranges.retain(|range| !is_check || *range != Range::Expiring);
        for part in found.parts_of(lacking, STOCK_DOCUMENTS) {
            let (mut stock, holds) =
                (Stock::default(), |part: &Chosen, document: &[u8]| part.holds(&self.cutting, document));
            if found.has_any(&part) {
                server.scan(target, Document::new(), |document| {
                    if holds(&part, document)? { stock.add(document) } else { Ok(()) }
                })?;
            }
            self.job.start_pass(if is_check { "Verifying" } else { "Copying" });
            for source in sources {
                // MongoDB fills its buckets only if times come in order.
                let order = self.cutting.time_field.as_ref().filter(|_| !is_check).map(|time| field(time, 1));
                self.job.read(source, order, |_, document, _| {
                    let bytes = document.to_bytes();
                    if holds(&part, &bytes)? && !stock.take(&bytes) { visit(&bytes) } else { Ok(()) }
                })?;
            }
        }
        Ok(found.count())
    }

    pub fn run(mut self) -> Result<Merged> {
        let mut writer = Writer::new(self.job.server, self.job.target);
        writer.connections = 1;
        writer.wait_for_earlier_run()?;
        writer.run(|send| {
            let mut batch = Batch::default();
            self.each_missing(false, |document| batch.add(document, send)).and_then(|_| send(batch))
        })?;
        Ok(Merged { written: writer.written.into_inner(), ..self.compare_all()? })
    }

    pub fn compare_all(&mut self) -> Result<Merged> {
        let mut missing = 0;
        let stored = self.each_missing(true, |_| {
            missing += 1;
            Ok(())
        })?;
        Ok(Merged { written: 0, missing, stored })
    }
}
