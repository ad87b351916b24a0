//! The data folder: whose it is, and that only one process uses it.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use crate::disk::{Disk, OsDisk};
use crate::error::{AtFile, Error, Result};

pub const MARKER_FILE: &str = "BALDE";
pub const RESTORING_FILE: &str = "RESTORING";
const MARKER_PREFIX: &str = "balde data folder, format ";
const VERSION: u32 = 1;

const MONGODB_FILES: [&str; 4] = ["WiredTiger", "WiredTiger.wt", "mongod.lock", "storage.bson"];

/// A folder that is balde's, locked until this is dropped.
pub struct Folder {
    path: PathBuf,
    _marker: File,
}

impl Folder {
    /// Claims an empty or missing folder, or opens one that balde made.
    pub fn lock(path: &Path) -> Result<Folder> {
        OsDisk.create_dir(path).at(path)?;
        let refuse = |reason: String| Err(Error::Refused(format!("{} {reason}", path.display())));
        let mut names = OsDisk.list(path).at(path)?;
        if names.iter().any(|name| MONGODB_FILES.contains(&name.as_str())) {
            return refuse(
                "is a MongoDB data folder, which balde cannot read; choose an empty folder".into(),
            );
        }
        if names.iter().any(|name| name == RESTORING_FILE) {
            return refuse("holds a restore that did not finish; empty it, and restore again".into());
        }
        let is_marked = names.iter().any(|name| name == MARKER_FILE);
        // File systems and desktops leave these in folders that are otherwise empty.
        names.retain(|name| ![MARKER_FILE, "lost+found", ".DS_Store"].contains(&name.as_str()));
        if let (false, Some(name)) = (is_marked, names.first()) {
            return refuse(format!(
                "holds files that are not balde's, such as {name:?}; choose an empty folder"
            ));
        }

        let marker_path = path.join(MARKER_FILE);
        let mut marker =
            File::options().read(true).append(true).create(true).open(&marker_path).at(&marker_path)?;
        match marker.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return refuse("is in use by another balde process".into()),
            Err(TryLockError::Error(error)) => return Err(error).at(&marker_path),
        }
        let mut text = String::new();
        marker.read_to_string(&mut text).at(&marker_path)?;
        if text.is_empty() && names.is_empty() {
            text = format!("{MARKER_PREFIX}{VERSION}\n");
            marker.write_all(text.as_bytes()).and_then(|()| marker.sync_all()).at(&marker_path)?;
            OsDisk.sync_dir(path).at(path)?;
        }
        let version = text.strip_prefix(MARKER_PREFIX).and_then(|rest| rest.strip_suffix('\n')?.parse().ok());
        let version = version.ok_or_else(|| Error::corrupt(&marker_path, 0, "it does not name a format"))?;
        Error::check_version(path, version, VERSION)?;
        Ok(Folder { path: path.into(), _marker: marker })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
