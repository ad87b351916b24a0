//! balde as a library: a [`Database`] of collections that can be written and queried.
//!
//! ```
//! use balde_engine::{Config, Database, Hint, Namespace, Snapshots};
//! use balde_query::{Find, Parser};
//! use balde_value::{Value, doc};
//!
//! let folder = tempfile::tempdir()?;
//! let database = Database::open(folder.path(), Config::for_memory(256 << 20))?;
//! let name = Namespace::new("home", "readings")?;
//! database.create(&name, &doc! {"timeseries": doc! {"timeField": "at"}})?;
//!
//! let reading = doc! {"at": Value::Date(0), "celsius": 21.5}.to_bytes();
//! database.insert(&name, &[&reading])?;
//!
//! let context = std::sync::Arc::new(database.context());
//! let mut parser = Parser::new(context.clone());
//! let source = parser.read_from(Snapshots::new(&database, "home").open("readings", &Hint::default())?)?;
//! let batch = parser.find(&Find::default())?.open(&*source, &context)?.next()?;
//! assert_eq!(batch.unwrap().field("celsius").get(0), 21.5.into());
//! database.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod buckets;
mod catalog;
mod changes;
mod database;
mod definition;
mod gate;
mod index_spec;
mod measurements;
mod namespace;
mod ordinary;
mod rollup;
mod scan;
mod snapshots;
mod time_series;
mod write;

use balde_query::{Code, Error};

pub use self::catalog::{Entry, IndexEntry};
pub use self::changes::{ChangeStream, Watched};
pub use self::database::{Collection, Config, Database, Fault, IndexCounts, Loss, Statistics};
pub use self::definition::Definition;
pub use self::namespace::Namespace;
pub use self::ordinary::Hint;
pub use self::snapshots::Snapshots;
pub use self::time_series::TimeSeries;
pub use self::write::{Action, Attempt, Effect, Image, Modify, Output, Report, Statement, Write};

/// Gives storage errors the codes that clients know.
trait Stored<T> {
    fn stored(self) -> balde_query::Result<T>;
}

impl<T> Stored<T> for balde_store::Result<T> {
    #[inline]
    fn stored(self) -> balde_query::Result<T> {
        use balde_store::Error::*;
        self.map_err(|error| {
            let code = match error {
                Io { kind: std::io::ErrorKind::StorageFull, .. } => Code::OUT_OF_DISK_SPACE,
                Io { .. } | Poisoned(_) => Code::OPERATION_FAILED,
                Corrupt { .. } => Code::DATA_CORRUPTION,
                Refused(_) => Code::ILLEGAL_OPERATION,
                HistoryLost => Code::HISTORY_LOST,
                Dropped => Code::NAMESPACE_NOT_FOUND,
                TimedOut => Code::MAX_TIME_EXPIRED,
                Closed => Code::SHUTDOWN_IN_PROGRESS,
            };
            Error::new(code, error.to_string())
        })
    }
}
