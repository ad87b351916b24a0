//! `balde check`.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use balde_engine::{Config, Database, Fault};
use balde_tools::time_to_text;
use serde::Serialize;

pub const MEMORY_BYTES: usize = 1 << 30;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  balde check --dbpath /var/lib/balde --repair")]
pub struct Options {
    /// The folder that holds the data. No server may be using it
    #[arg(long, env = "BALDE_DBPATH", default_value = "./balde-data")]
    pub dbpath: PathBuf,

    /// Move damaged segments to the folder "damaged", and go on without their rows
    #[arg(long)]
    pub repair: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    namespace: Option<String>,
    cause: String,
    rows: Option<usize>,
    first: Option<String>,
    last: Option<String>,
    moved_to: Option<PathBuf>,
    repaired: bool,
}

#[derive(Serialize)]
pub struct Report {
    collections: usize,
    faults: Vec<Finding>,
}

pub fn run(Options { dbpath, repair }: &Options) -> Result<Report> {
    ensure!(dbpath.join("BALDE").exists(), "{} is not a data folder of balde", dbpath.display());
    let mut config = Config::for_memory(MEMORY_BYTES);
    // Nothing is to be merged or trimmed meanwhile.
    config.limits.has_threads = false;
    let database = Database::open(dbpath, config).map_err(|error| anyhow!(error.message))?;
    let describe = |Fault { collection, cause, loss }| Finding {
        namespace: collection.map(|name| name.to_string()),
        rows: loss.as_ref().map(|loss| loss.rows),
        first: loss.as_ref().map(|loss| time_to_text(loss.times.min)),
        last: loss.as_ref().map(|loss| time_to_text(loss.times.max)),
        repaired: *repair && loss.is_some(),
        moved_to: loss.and_then(|loss| loss.moved_to),
        cause,
    };
    let faults = database.verify(*repair).map_err(|error| anyhow!(error.message))?;
    Ok(Report {
        collections: database.collection_count(),
        faults: faults.into_iter().map(describe).collect(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Finding { namespace, cause, rows, first, last, moved_to, repaired } in &self.faults {
            writeln!(f, "{}: {cause}", namespace.as_deref().unwrap_or("the folder").escape_debug())?;
            if let (Some(rows), Some(first), Some(last)) = (rows, first, last) {
                writeln!(
                    f,
                    "  {} {rows} rows from {first} to {last}",
                    if *repaired { "Lost" } else { "It holds" }
                )?;
            }
            moved_to.iter().try_for_each(|path| writeln!(f, "  The file is now {}", path.display()))?;
        }
        writeln!(f, "{} faults in {} collections.", self.faults.len(), self.collections)
    }
}

impl balde_tools::Report for Report {
    fn failure(&self) -> Option<String> {
        let left: Vec<_> = self.faults.iter().filter(|fault| !fault.repaired).collect();
        let can_be_repaired = left.iter().all(|fault| fault.rows.is_some());
        let advice = if can_be_repaired {
            "restore it from a copy, or give up those rows with --repair"
        } else {
            "restore it from a copy"
        };
        (!left.is_empty()).then(|| format!("the folder is damaged; {advice}"))
    }
}
