//! A disk in memory that stops working at a chosen step, and then loses or tears whatever was
//! not synced.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use super::{Disk, File};

type Names = BTreeMap<PathBuf, Arc<SimFile>>;

pub struct SimDisk {
    steps_left: Arc<AtomicI64>,
    names: Mutex<Names>,
    synced_names: Mutex<Names>,
}

struct SimFile {
    steps_left: Arc<AtomicI64>,
    bytes: Mutex<Vec<u8>>,
    synced_bytes: Mutex<Vec<u8>>,
}

fn step(steps_left: &AtomicI64) -> io::Result<()> {
    if steps_left.fetch_sub(1, Ordering::Relaxed) > 0 {
        Ok(())
    } else {
        Err(io::Error::other("the power is off"))
    }
}

impl SimDisk {
    pub fn new() -> Arc<SimDisk> {
        SimDisk::crashing_at(i64::MAX)
    }

    pub fn crashing_at(step: i64) -> Arc<SimDisk> {
        Arc::new(SimDisk {
            steps_left: Arc::new(step.into()),
            names: Mutex::default(),
            synced_names: Mutex::default(),
        })
    }

    pub fn has_crashed(&self) -> bool {
        self.steps_left.load(Ordering::Relaxed) < 0
    }

    /// The disk after a power loss: each unsynced sector is there or not, as `seed` decides.
    pub fn reboot(&self, seed: u64) -> Arc<SimDisk> {
        const SECTOR_BYTES: usize = 64;
        let (disk, mut rng) = (SimDisk::new(), fastrand::Rng::with_seed(seed));
        for (path, file) in self.synced_names.lock().iter() {
            let mut bytes = file.synced_bytes.lock().clone();
            for (index, sector) in file.bytes.lock().chunks(SECTOR_BYTES).enumerate().filter(|_| rng.bool()) {
                let start = index * SECTOR_BYTES;
                bytes.resize(bytes.len().max(start + sector.len()), 0);
                bytes[start..][..sector.len()].copy_from_slice(sector);
            }
            let copy = disk.create(path).unwrap();
            copy.write_at(0, &bytes).and_then(|()| copy.sync()).unwrap();
        }
        *disk.synced_names.lock() = disk.names.lock().clone();
        disk
    }
}

impl Disk for SimDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        step(&self.steps_left)?;
        let steps_left = self.steps_left.clone();
        let file = Arc::new(SimFile { steps_left, bytes: Mutex::default(), synced_bytes: Mutex::default() });
        self.names.lock().insert(path.into(), file.clone());
        Ok(file)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.names.lock().get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        step(&self.steps_left)?;
        let mut names = self.names.lock();
        let file = names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        names.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        step(&self.steps_left)?;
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
        step(&self.steps_left)?;
        let mut synced = self.synced_names.lock();
        synced.retain(|path, _| !path.starts_with(dir));
        synced.extend(self.names.lock().clone().into_iter().filter(|(path, _)| path.starts_with(dir)));
        Ok(())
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
        step(&self.steps_left)?;
        let mut bytes = self.bytes.lock();
        let len = bytes.len().max(offset as usize + data.len());
        bytes.resize(len, 0);
        bytes[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        step(&self.steps_left)?;
        *self.synced_bytes.lock() = self.bytes.lock().clone();
        Ok(())
    }
}
