//! Making one collection's documents the same on the target as on the source.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Result, ensure};
use balde_value::bson::RawValue;
use balde_value::{Document, Value, doc};
use indicatif::ProgressBar;

use crate::client::{Listed, Server};
use crate::ranges::{Chosen, Cutting, Digests, Range};
use crate::writer::{Batch, Writer};

const IDS_PER_DELETE: usize = 1000;

pub struct Copy<'a> {
    pub source: &'a Server,
    pub target: &'a Server,
    pub listed: &'a Listed,
    pub cutting: Cutting,
    /// Whether documents that are on the target may be deleted.
    pub may_replace: bool,
    pub progress: &'a ProgressBar,
}

#[derive(Default)]
pub struct Copied {
    pub documents: u64,
    pub written: u64,
    pub ranges: usize,
    pub ranges_copied: usize,
    pub has_unverified_expiring: bool,
}

impl Copy<'_> {
    fn digests(&self, server: &Server) -> Result<Digests> {
        let mut digests = Digests::default();
        server.scan(&self.listed.name, Document::new(), |document| {
            self.progress.tick();
            digests.add(&self.cutting, document)
        })?;
        Ok(digests)
    }

    fn is_capped(&self) -> bool {
        self.listed.options.get("capped").is_truthy()
    }

    /// Copies the `chosen` ranges, or all, and returns what it read of them.
    fn copy(&self, writer: &Writer, chosen: Option<&Chosen>) -> Result<Digests> {
        let filters = chosen
            .zip(self.cutting.time_field.as_ref())
            .map(|(chosen, time)| chosen.filters(&self.cutting, time));
        writer.run(|send| {
            let (mut batch, mut digests) = (Batch::default(), Digests::default());
            for filter in filters.unwrap_or_else(|| vec![Document::new()]) {
                self.source.scan(&self.listed.name, filter, |document| {
                    if chosen.map_or(Ok(true), |chosen| chosen.holds(&self.cutting, document))? {
                        batch.add(document, send)?;
                        digests.add(&self.cutting, document)?;
                        self.progress.tick();
                    }
                    Ok(())
                })?;
            }
            send(batch).map(|()| digests)
        })
    }

    fn delete(&self, chosen: &Chosen) -> Result<()> {
        let name = &self.listed.name;
        let delete = |filter| self.target.delete(name, filter);
        let delete_ids = |ids: Vec<Value>| delete(doc! {"_id": doc! {"$in": ids}});
        if let Some(time) = &self.cutting.time_field {
            return chosen.filters(&self.cutting, time).into_iter().try_for_each(delete);
        }
        let mut ids = Vec::new();
        self.target.scan(name, Document::new(), |document| {
            if chosen.holds(&self.cutting, document)? {
                ids.push(RawValue::document(document).field("_id")?.to_value()?);
            }
            if ids.len() == IDS_PER_DELETE { delete_ids(std::mem::take(&mut ids)) } else { Ok(()) }
        })?;
        delete_ids(ids)
    }

    pub fn run(&self) -> Result<Copied> {
        let name = &self.listed.name;
        let mut writer = Writer::new(self.target, name);
        // A validator may have come after the documents, and an empty timestamp is data too.
        writer.options =
            doc! {"bypassDocumentValidation": self.listed.options.contains("validator").then_some(true)};
        if self.target.is_at_least(8) {
            writer.options.push("bypassEmptyTsReplacement", true);
        }
        writer.connections = if self.cutting.time_field.is_some() { 2 } else { 1 };
        writer.wait_for_earlier_run()?;

        let mut copied = Copied::default();
        let mut expected = if self.target.first(name, 1)?.is_empty() {
            self.copy(&writer, None).inspect(|all| copied.ranges_copied = all.range_count())?
        } else {
            let (expected, found) = thread::scope(|scope| {
                let found = scope.spawn(|| self.digests(self.target));
                (self.digests(self.source), found.join().expect("reading does not panic"))
            });
            let (mut expected, mut found) = (expected?, found?);
            let chosen = expected.differences(&mut found);
            if chosen.ranges.is_empty() {
                return Ok(Copied { documents: expected.count(), ranges: expected.range_count(), ..copied });
            }
            ensure!(
                self.may_replace,
                "the target has other documents there, which no migration put in; --overwrite would replace them"
            );
            copied.ranges_copied = chosen.ranges.len();
            if self.is_capped() {
                // The order of its documents is the order in which they go.
                self.target.drop_collection(name)?;
                self.target.create(name, super::definition::portable(&self.listed.options))?;
                expected = self.copy(&writer, None)?;
            } else {
                if found.has_any(&chosen) {
                    self.delete(&chosen)?;
                }
                expected.renew(&chosen, self.copy(&writer, Some(&chosen))?);
            }
            expected
        };
        let mut found = self.digests(self.target)?;
        let mut wrong = expected.differences(&mut found).ranges;
        copied.has_unverified_expiring = wrong.remove(&Range::Expiring);
        ensure!(
            wrong.is_empty(),
            "{} ranges differ after the copy: the source gave {} documents and the target has {}. Is something else writing to the target?",
            wrong.len(),
            expected.count(),
            found.count()
        );
        Ok(Copied {
            documents: expected.count(),
            ranges: expected.range_count(),
            written: writer.written.load(Relaxed),
            ..copied
        })
    }
}
