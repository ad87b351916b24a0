//! Where segments live: objects that are written whole, once, and read in ranges.
//!
//! The interface is that of an object store, so nothing above it appends, renames or maps.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use uuid::Uuid;

use crate::disk::Disk;
use crate::error::{AtFile, Error, Result};

pub trait Blobs: Send + Sync {
    /// Returns once the object is durable. A name is never used twice.
    fn put(&self, name: Uuid, bytes: &[u8]) -> Result<()>;
    fn read(&self, name: Uuid, offset: u64, len: usize) -> Result<Vec<u8>>;
    fn list(&self) -> Result<Vec<Uuid>>;
    fn delete(&self, name: Uuid) -> Result<()>;
    /// What to call the object in a message.
    fn path(&self, name: Uuid) -> PathBuf;
}

const EXTENSION: &str = ".segment";

/// A file per object. None is kept open: opening costs little beside decoding a page.
pub struct LocalBlobs {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
}

impl LocalBlobs {
    pub fn open(disk: Arc<dyn Disk>, dir: PathBuf) -> Result<LocalBlobs> {
        disk.create_dir(&dir).at(&dir)?;
        Ok(LocalBlobs { disk, dir })
    }
}

impl Blobs for LocalBlobs {
    fn put(&self, name: Uuid, bytes: &[u8]) -> Result<()> {
        let path = self.path(name);
        let file = self.disk.create(&path).at(&path)?;
        let written =
            file.write_at(0, bytes).and_then(|()| file.sync()).and_then(|()| self.disk.sync_dir(&self.dir));
        // A partial file would take room from the next attempt. Start-up removes it if this fails.
        written.inspect_err(|_| _ = self.disk.remove(&path)).at(&path)
    }

    fn read(&self, name: Uuid, offset: u64, len: usize) -> Result<Vec<u8>> {
        let path = self.path(name);
        match self.disk.open(&path).and_then(|file| file.read_at(offset, len)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(Error::corrupt(path, offset, "the file is cut short"))
            }
            result => result.at(&path),
        }
    }

    fn list(&self) -> Result<Vec<Uuid>> {
        let names = self.disk.list(&self.dir).at(&self.dir)?;
        Ok(names.iter().filter_map(|name| name.strip_suffix(EXTENSION)?.parse().ok()).collect())
    }

    fn delete(&self, name: Uuid) -> Result<()> {
        let path = self.path(name);
        self.disk
            .remove(&path)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
            .at(&path)
    }

    fn path(&self, name: Uuid) -> PathBuf {
        self.dir.join(format!("{}{EXTENSION}", name.simple()))
    }
}
