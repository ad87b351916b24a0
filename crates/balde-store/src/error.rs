//! What can go wrong in storage, told apart by what the caller can do about it.

use std::path::{Path, PathBuf};
use std::{fmt, io};

#[derive(Clone, Debug)]
pub enum Error {
    /// The operating system refused. Trying again may work.
    Io {
        file: PathBuf,
        kind: io::ErrorKind,
        reason: String,
    },
    /// Stored bytes are not what was written.
    Corrupt {
        file: PathBuf,
        offset: u64,
        reason: String,
    },
    /// The folder or a file in it is not one that this version may use.
    Refused(String),
    /// The log could not be synced, so what is on disk is unknown until a restart.
    Poisoned(String),
    /// The generation was dropped while the operation ran.
    Dropped,
    /// A write waited for room past its deadline, and was not made.
    TimedOut,
    /// Records that a follower of the log needs have been trimmed.
    HistoryLost,
    Closed,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn corrupt(file: impl Into<PathBuf>, offset: u64, reason: impl fmt::Display) -> Error {
        Error::Corrupt { file: file.into(), offset, reason: reason.to_string() }
    }

    pub(crate) fn check_version(file: &Path, found: u32, supported: u32) -> Result<()> {
        if found == supported {
            return Ok(());
        }
        let file = file.display();
        Err(Error::Refused(format!(
            "{file} has format version {found}, and this balde reads version {supported}"
        )))
    }
}

pub(crate) trait AtFile<T> {
    fn at(self, file: &Path) -> Result<T>;
}

impl<T> AtFile<T> for io::Result<T> {
    fn at(self, file: &Path) -> Result<T> {
        self.map_err(|error| Error::Io { file: file.into(), kind: error.kind(), reason: error.to_string() })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Io { file, reason, .. } => write!(f, "{}: {reason}", file.display()),
            Error::Corrupt { file, offset, reason } => {
                write!(f, "{} is corrupt at byte {offset}: {reason}", file.display())
            }
            Error::Refused(reason) => f.write_str(reason),
            Error::Poisoned(cause) => {
                write!(f, "writes are stopped until a restart, because the log failed: {cause}")
            }
            Error::Dropped => f.write_str("the collection was dropped"),
            Error::HistoryLost => {
                f.write_str("the changes from that point on are no longer kept; see --historySize")
            }
            Error::TimedOut => f.write_str("the write waited for memory past its maxTimeMS"),
            Error::Closed => f.write_str("the database is shutting down"),
        }
    }
}

impl std::error::Error for Error {}
