//! Batches set aside on disk, in files that have no name and so vanish with the query.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use balde_value::Vector;
use balde_value::codec::Reader;
use xxhash_rust::xxh3::xxh3_64;

use super::{Stream, rows_in};
use crate::{Code, Context, Error, Result, ensure, error};

/// Readers hold one batch each, and many are open while they are merged.
const SPILLED_BATCH_BYTES: usize = 128 << 10;

fn failed(cause: io::Error) -> Error {
    let code =
        if cause.kind() == io::ErrorKind::StorageFull { Code::OUT_OF_DISK_SPACE } else { Code::INTERNAL };
    error!(code, "the query could not use its temporary file: {cause}")
}

pub struct SpillWriter(SpillReader);

impl SpillWriter {
    pub fn new(context: &Context) -> Result<SpillWriter> {
        let file = tempfile::tempfile_in(context.spill_dir()?).map_err(failed)?;
        Ok(SpillWriter(SpillReader { file, batches: Vec::new(), next: 0 }))
    }

    pub fn write(&mut self, rows: &Vector) -> Result<()> {
        let step = rows_in(SPILLED_BATCH_BYTES, rows);
        (0..rows.len())
            .step_by(step)
            .try_for_each(|start| self.write_batch(&rows.slice(start..rows.len().min(start + step))))
    }

    /// Writes rows that will be read back together.
    pub fn write_batch(&mut self, batch: &Vector) -> Result<()> {
        let (SpillReader { file, batches, .. }, mut bytes) = (&mut self.0, Vec::new());
        batch.write(&mut bytes);
        file.write_all(&bytes).map_err(failed)?;
        let offset = batches.last().map_or(0, |last| last.offset + last.size_bytes as u64);
        batches.push(Stored {
            offset,
            size_bytes: bytes.len(),
            rows: batch.len(),
            checksum: xxh3_64(&bytes),
        });
        Ok(())
    }

    pub fn finish(self) -> SpillReader {
        self.0
    }
}

struct Stored {
    offset: u64,
    size_bytes: usize,
    rows: usize,
    checksum: u64,
}

pub struct SpillReader {
    file: File,
    batches: Vec<Stored>,
    next: usize,
}

impl SpillReader {
    pub fn rewind(&mut self) {
        self.next = 0;
    }

    pub fn batch(&self, index: usize) -> Result<Vector> {
        let Stored { offset, size_bytes, rows, checksum } = self.batches[index];
        let mut bytes = vec![0; size_bytes];
        self.file.read_exact_at(&mut bytes, offset).map_err(failed)?;
        ensure!(xxh3_64(&bytes) == checksum, Code::DATA_CORRUPTION, "the query's temporary file is corrupt");
        Ok(Vector::read(&mut Reader(&bytes), rows)?)
    }
}

impl Stream for SpillReader {
    fn next(&mut self) -> Result<Option<Vector>> {
        let batch = (self.next < self.batches.len()).then(|| self.batch(self.next));
        self.next += 1;
        batch.transpose()
    }
}
