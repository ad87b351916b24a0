//! Reading every stored byte, and giving up the segments that cannot be read.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::{Generation, Segment, Store, TimeRange};

pub struct Damage {
    pub segment: Arc<Segment>,
    /// Absent for a segment in the key-value store.
    pub file: Option<PathBuf>,
    pub rows: usize,
    pub cause: Error,
}

impl Store {
    pub fn check_keys(&self) -> Result<()> {
        self.shard().latest().range(&[0][..]..&[0xFF], false, &mut |_, _| ControlFlow::Continue(()))
    }

    pub fn check_segments(&self, generation: &Generation) -> Result<Vec<Damage>> {
        let (snapshot, mut found) = (generation.snapshot(), Vec::new());
        for segment in snapshot.stored_segments(TimeRange::ALL) {
            let cause = match crate::pile::Pile::of_segment(&segment, None) {
                Ok(_) => continue,
                Err(
                    cause @ (Error::Corrupt { .. } | Error::Io { kind: std::io::ErrorKind::NotFound, .. }),
                ) => cause,
                // Such as a lack of permission, which is no reason to give up the data.
                Err(other) => return Err(other),
            };
            let rows = segment.info().rows - snapshot.marks(&segment).map_or(0, |marks| marks.rows());
            let file = segment.home().filter(|home| !home.is_inline).map(|home| home.path());
            found.push(Damage { segment, file, rows, cause });
        }
        Ok(found)
    }

    /// Takes a segment off the list. Its file is deleted, unless it has been moved.
    pub fn give_up(&self, generation: &Arc<Generation>, damage: &Damage) -> Result<()> {
        let _pinned = generation.pin_segments();
        self.shared.relist(generation, None, std::slice::from_ref(&damage.segment), Vec::new(), |_| {})?;
        self.shard().sync(self.shard().last_lsn())
    }
}
