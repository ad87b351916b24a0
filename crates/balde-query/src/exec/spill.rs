//! Batches set aside on disk, in files that have no name and so vanish with the query.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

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

pub struct SpillWriter {
    file: File,
    batches: usize,
}

impl SpillWriter {
    pub fn new(context: &Context) -> Result<SpillWriter> {
        Ok(SpillWriter { file: tempfile::tempfile_in(context.spill_dir()?).map_err(failed)?, batches: 0 })
    }

    pub fn write(&mut self, rows: &Vector) -> Result<()> {
        let step = rows_in(SPILLED_BATCH_BYTES, rows);
        for start in (0..rows.len()).step_by(step) {
            let batch = rows.slice(start..rows.len().min(start + step));
            let mut bytes = Vec::new();
            batch.write(&mut bytes);
            let header = [batch.len() as u64, bytes.len() as u64, xxh3_64(&bytes)].map(u64::to_le_bytes);
            self.file
                .write_all(header.as_flattened())
                .and_then(|()| self.file.write_all(&bytes))
                .map_err(failed)?;
            self.batches += 1;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<SpillReader> {
        self.file.rewind().map_err(failed)?;
        Ok(SpillReader { file: self.file, batches: self.batches, batches_left: self.batches })
    }
}

pub struct SpillReader {
    file: File,
    batches: usize,
    batches_left: usize,
}

impl SpillReader {
    pub fn rewind(&mut self) -> Result<()> {
        self.batches_left = self.batches;
        self.file.rewind().map_err(failed)
    }
}

impl Stream for SpillReader {
    fn next(&mut self) -> Result<Option<Vector>> {
        let Some(batches_left) = self.batches_left.checked_sub(1) else { return Ok(None) };
        self.batches_left = batches_left;
        let mut header = [[0; 8]; 3];
        self.file.read_exact(header.as_flattened_mut()).map_err(failed)?;
        let [rows, len, checksum] = header.map(u64::from_le_bytes);
        let mut bytes = Vec::new();
        (&self.file).take(len).read_to_end(&mut bytes).map_err(failed)?;
        ensure!(xxh3_64(&bytes) == checksum, Code::DATA_CORRUPTION, "the query's temporary file is corrupt");
        Ok(Some(Vector::read(&mut Reader(&bytes), rows as usize)?))
    }
}
