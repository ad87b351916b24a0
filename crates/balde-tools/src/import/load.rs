//! Reading the files for good, and sending their rows.
//!
//! Rows go in batches whose bounds depend only on the file. A row's `_id` is made of its place in
//! its batch and a hash of the file up to the end of that batch. So a second run makes the same
//! documents and can tell which are stored, even after a bad row further on has been mended.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail};
use balde_value::{Str, Value, doc};
use indicatif::ProgressBar;
use xxhash_rust::xxh3::Xxh3;

use super::shape::{self, Fault, ID_PLACE, Shaper};
use super::source::{Content, Row, Source};
use crate::json;
use crate::writer::Batch;

const BATCH_ROWS: u16 = 8192;
/// Of the file's own bytes.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Counts {
    pub rows: u64,
    pub rejected: u64,
    pub expired: u64,
    pub times: Option<[i64; 2]>,
}

pub struct Loader<'a> {
    pub shaper: Shaper,
    pub counts: Counts,
    /// Rows before this time are past the collection's retention.
    pub cutoff_ms: i64,
    /// If the collection had documents: its timeField, where it has one.
    pub has_earlier: Option<Option<Str>>,
    pub rejects: Option<(&'a Path, Option<BufWriter<File>>)>,
}

/// The rows since the last batch.
#[derive(Default)]
struct Pending {
    documents: Vec<u8>,
    /// Where each ends, and its place in the batch if it needs an `_id`.
    ends: Vec<(usize, Option<u16>)>,
    rows: u16,
    read_bytes: usize,
}

fn shorten(text: &str) -> String {
    let end = text.floor_char_boundary(200);
    format!("{:?}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

impl Loader<'_> {
    pub fn load(
        &mut self,
        source: &Source,
        progress: &ProgressBar,
        send: &dyn Fn(Batch) -> Result<()>,
    ) -> Result<()> {
        let (mut hasher, mut pending, mut document) = (Xxh3::new(), Pending::default(), Vec::new());
        source.read(progress, &mut |row| {
            hasher.update(row.bytes);
            match self.shaper.shape(&row, &mut document)? {
                Ok(shaped) => {
                    let [first, last] = self.counts.times.unwrap_or([shaped.ms; 2]);
                    self.counts.times = Some([first.min(shaped.ms), last.max(shaped.ms)]);
                    self.counts.rows += 1;
                    self.counts.expired += u64::from(shaped.ms <= self.cutoff_ms);
                    pending.documents.extend_from_slice(&document);
                    pending
                        .ends
                        .push((pending.documents.len(), (!shaped.has_own_id).then_some(pending.rows)));
                }
                Err(fault) => self.reject(source, &row, fault)?,
            }
            (pending.rows, pending.read_bytes) = (pending.rows + 1, pending.read_bytes + row.bytes.len());
            if pending.rows == BATCH_ROWS || pending.read_bytes >= BATCH_BYTES {
                self.send(&mut pending, hasher.digest128(), send)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.send(&mut pending, hasher.digest128(), send)?;
        self.rejects
            .iter_mut()
            .flat_map(|(_, file)| file)
            .try_for_each(Write::flush)
            .context("cannot write the rejects")
    }

    fn send(&self, pending: &mut Pending, hash: u128, send: &dyn Fn(Batch) -> Result<()>) -> Result<()> {
        let finish = |mut batch: Batch| {
            self.has_earlier.iter().try_for_each(|time_field| batch.may_be_stored(time_field.as_ref()))?;
            send(batch)
        };
        let (mut batch, mut start, mut id) = (Batch::default(), 0, hash.to_be_bytes());
        for (end, place) in pending.ends.drain(..) {
            let document = &mut pending.documents[std::mem::replace(&mut start, end)..end];
            if let Some(place) = place {
                id[10..12].copy_from_slice(&place.to_be_bytes());
                document[ID_PLACE].copy_from_slice(&id[..12]);
            }
            batch.add(document, finish)?;
        }
        pending.documents.clear();
        (pending.rows, pending.read_bytes) = (0, 0);
        finish(batch)
    }

    fn reject(&mut self, source: &Source, row: &Row, Fault { column, value, cause }: Fault) -> Result<()> {
        let Some((path, file)) = &mut self.rejects else {
            let column = column.map(|column| format!(", column {column:?}")).unwrap_or_default();
            bail!(
                "line {}{column}: {}: {cause}. --rejects FILE would collect such rows and go on",
                row.line,
                shorten(&value)
            );
        };
        let file = match file {
            Some(file) => file,
            None => file.insert(BufWriter::new(
                File::create(*path).with_context(|| format!("cannot write {}", path.display()))?,
            )),
        };
        let whole = if let Content::Broken(..) = row.content {
            Value::Missing
        } else {
            shape::to_document(row).into()
        };
        let entry = doc! {
            "file": source.name.as_str(),
            "line": Value::narrowest(row.line as i64),
            "column": column,
            "value": value,
            "cause": cause,
            "row": whole,
        };
        self.counts.rejected += 1;
        writeln!(file, "{}", json::to_text(&entry.into())).context("cannot write the rejects")
    }
}
