//! Room that is set aside, so that data can still be dropped when the disk is full.

use std::io::ErrorKind::StorageFull;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::disk::Disk;
use crate::error::{Error, Result};

const RESERVED_BYTES: usize = 1 << 20;
/// With less, writes would only fill the disk again at once.
const RESUMING_BYTES: u64 = 8 << 20;

pub struct Reserve {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    path: PathBuf,
    is_spent: AtomicBool,
}

impl Reserve {
    /// It starts spent, and leaves its room to recovery.
    pub fn new(disk: Arc<dyn Disk>, dir: &Path) -> Reserve {
        let reserve = Reserve { disk, dir: dir.into(), path: dir.join("reserve"), is_spent: true.into() };
        reserve.release();
        reserve
    }

    pub fn release(&self) {
        // It may be gone already.
        _ = self.disk.remove(&self.path);
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent.load(Relaxed)
    }

    /// Gives up the room if `result` says that the disk is full. Returns whether it did so just now.
    pub fn spend_on<T>(&self, result: &Result<T>) -> bool {
        let is_due =
            matches!(result, Err(Error::Io { kind: StorageFull, .. })) && !self.is_spent.swap(true, Relaxed);
        if is_due {
            tracing::error!(
                "the disk is full, so only reads, deletes and drops are served until there is room"
            );
            self.release();
        }
        is_due
    }

    /// Fails while the disk is full. Otherwise it sets the room aside again if need be.
    pub fn check(&self) -> Result<()> {
        if !self.is_spent() {
            return Ok(());
        }
        if self.disk.free_bytes(&self.dir).is_ok_and(|free| free < RESUMING_BYTES) {
            let reason = format!("the disk is full; writes resume once {} MB are free", RESUMING_BYTES >> 20);
            return Err(Error::Io { file: self.dir.clone(), kind: StorageFull, reason });
        }
        if self.is_spent.swap(false, Relaxed) {
            // Writing is better without a reserve than not at all.
            _ = self.disk.create(&self.path).and_then(|file| file.write_at(0, &vec![0; RESERVED_BYTES]));
        }
        Ok(())
    }
}
