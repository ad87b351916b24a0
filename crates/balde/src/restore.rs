//! `balde restore`.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use balde_store::{Error, Limits, Object};
use balde_tools::backup;
use serde::Serialize;

use crate::check;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  balde restore --from /mnt/backups/balde --dbpath /var/lib/balde")]
#[group(id = "restore")]
pub struct Options {
    /// A folder of backups, for the latest in it, or the JSON file of one
    #[arg(long, value_name = "PATH")]
    from: PathBuf,

    /// The data folder to make. It must be empty or missing
    #[arg(long, env = "BALDE_DBPATH", default_value = "./balde-data")]
    dbpath: PathBuf,
}

#[derive(Serialize)]
pub struct Report {
    backup: PathBuf,
    #[serde(flatten)]
    check: check::Report,
}

pub fn run(Options { from, dbpath }: &Options) -> Result<Report> {
    let (backup, objects) = backup::read(from)?;
    let objects = objects.map(|object| match object {
        Ok((Some(name), bytes)) => Ok(Object::Segment(uuid::Uuid::from_bytes(name), Some(bytes))),
        Ok((None, bytes)) => Ok(Object::Keys(bytes)),
        Err(error) => Err(Error::Refused(format!("{error:#}"))),
    });
    balde_store::restore(dbpath, Limits::for_memory(check::MEMORY_BYTES), objects)
        .map_err(|error| anyhow!("{error}"))?;
    Ok(Report { backup, check: check::run(&check::Options { dbpath: dbpath.clone(), repair: false })? })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Restored {}.\n{}", self.backup.display(), self.check)
    }
}

impl balde_tools::Report for Report {
    fn failure(&self) -> Option<String> {
        self.check.failure()
    }
}
