//! A disk in memory that fails at a chosen step, for once or for good, and at a power loss drops,
//! tears and reorders whatever was not synced.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Disk, File};

type Names = BTreeMap<PathBuf, Arc<SimFile>>;

/// Each write, sync, and change of a name is a step.
#[derive(Clone, Copy)]
pub struct Faults {
    /// From this step on, all fail.
    pub crash: i64,
    /// This step alone fails.
    pub hiccup: i64,
    /// Picks the files and folders whose syncs do nothing, to show that a test needs them.
    pub is_never_synced: fn(&Path) -> bool,
}

pub struct SimDisk {
    steps: Arc<Steps>,
    names: Mutex<Names>,
    synced_names: Mutex<Names>,
}

struct Steps {
    faults: Faults,
    taken: AtomicI64,
}

struct SimFile {
    steps: Arc<Steps>,
    is_ever_synced: bool,
    bytes: Mutex<Vec<u8>>,
    synced_bytes: Mutex<Vec<u8>>,
}

impl Faults {
    pub const NONE: Faults = Faults { crash: i64::MAX, hiccup: -1, is_never_synced: |_| false };
}

impl Steps {
    fn take(&self) -> io::Result<()> {
        match self.taken.fetch_add(1, Relaxed) {
            step if step >= self.faults.crash => Err(io::Error::other("the power is off")),
            step if step == self.faults.hiccup => Err(io::Error::other("the disk failed once")),
            _ => Ok(()),
        }
    }
}

impl SimDisk {
    pub fn new(faults: Faults) -> Arc<SimDisk> {
        Arc::new(SimDisk {
            steps: Steps { faults, taken: 0.into() }.into(),
            names: Mutex::default(),
            synced_names: Mutex::default(),
        })
    }

    pub fn has_crashed(&self) -> bool {
        self.steps.taken.load(Relaxed) > self.steps.faults.crash
    }

    fn file(&self, path: &Path, bytes: Vec<u8>) -> Arc<SimFile> {
        let (steps, is_ever_synced) = (self.steps.clone(), !(self.steps.faults.is_never_synced)(path));
        Arc::new(SimFile { steps, is_ever_synced, synced_bytes: bytes.clone().into(), bytes: bytes.into() })
    }

    /// The disk after a power loss: each unsynced sector and name is there or not, as `seed` decides.
    pub fn reboot(&self, seed: u64, faults: Faults) -> Arc<SimDisk> {
        const SECTOR_BYTES: usize = 64;
        let disk = SimDisk::new(faults);
        let (names, synced_names) = (self.names.lock(), self.synced_names.lock());
        for path in synced_names.keys().chain(names.keys().filter(|path| !synced_names.contains_key(*path))) {
            // A segment's name is random, so it is a file's size that decides its fate under a seed.
            let size = names.get(path).unwrap_or_else(|| &synced_names[path]).bytes.lock().len();
            let mut rng = fastrand::Rng::with_seed(seed ^ size as u64);
            let Some(file) = if rng.bool() { &names } else { &synced_names }.get(path) else { continue };
            let (mut bytes, kept_share) =
                (file.synced_bytes.lock().clone(), [0.0, 0.5, 0.98, 1.0][rng.usize(..4)]);
            for (index, sector) in
                file.bytes.lock().chunks(SECTOR_BYTES).enumerate().filter(|_| rng.f64() < kept_share)
            {
                let start = index * SECTOR_BYTES;
                bytes.resize(bytes.len().max(start + sector.len()), 0);
                bytes[start..][..sector.len()].copy_from_slice(sector);
            }
            disk.names.lock().insert(path.clone(), disk.file(path, bytes));
        }
        *disk.synced_names.lock() = disk.names.lock().clone();
        disk
    }
}

impl Disk for SimDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.steps.take()?;
        let file = self.file(path, Vec::new());
        self.names.lock().insert(path.into(), file.clone());
        Ok(file)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.names.lock().get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.steps.take()?;
        let mut names = self.names.lock();
        let file = names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        names.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.steps.take()?;
        self.names.lock().remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = self.names.lock();
        Ok(names.keys().filter_map(|path| path.strip_prefix(dir).ok()?.to_str().map(String::from)).collect())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.steps.take()?;
        if (self.steps.faults.is_never_synced)(dir) {
            return Ok(());
        }
        let mut synced = self.synced_names.lock();
        synced.retain(|path, _| !path.starts_with(dir));
        synced.extend(self.names.lock().clone().into_iter().filter(|(path, _)| path.starts_with(dir)));
        Ok(())
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(u64::MAX)
    }

    fn cross_boundary(&self) -> io::Result<()> {
        self.steps.take()
    }
}

impl File for SimFile {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.bytes.lock().len() as u64)
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let bytes = self.bytes.lock();
        Ok(bytes.get(offset as usize..offset as usize + len).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let (outcome, mut bytes) = (self.steps.take(), self.bytes.lock());
        let data = if outcome.is_ok() { data } else { &data[..data.len() / 2] };
        let len = bytes.len().max(offset as usize + data.len());
        bytes.resize(len, 0);
        bytes[offset as usize..][..data.len()].copy_from_slice(data);
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        self.steps.take()?;
        if self.is_ever_synced {
            self.synced_bytes.lock().clone_from(&self.bytes.lock());
        }
        Ok(())
    }
}
