//! Storage: the log, the head, segments, compaction, and the key-value store.
//!
//! ```text
//! Rows ──> log ──> head ──flush──> segment ──compaction──> larger segment
//!           └────> key-value store: segment lists, small segments, the caller's own entries
//! ```
//!
//! The log is the only commit point. Everything else is either redone from it after a crash, or
//! was synced before the log record that refers to it.

mod background;
mod backup;
mod blobs;
mod cache;
mod clock;
mod compaction;
pub mod disk;
mod error;
mod flush;
mod folder;
mod footprint;
mod generation;
mod head;
mod kv;
mod log;
mod manifest;
mod marks;
mod pile;
mod record;
mod repair;
mod reserve;
mod rows;
mod segment;
mod shard_store;
mod store;

pub use backup::{Backup, Object, restore};
pub use blobs::{Blobs, LocalBlobs};
pub use cache::Weigh;
pub use clock::{Clock, SystemClock};
pub use error::{Error, Result};
pub use folder::Folder;
pub use generation::{Generation, Sizes, Snapshot};
pub use kv::{KvRead, MAX_KEY_BYTES, after_prefix};
pub use log::Position;
pub use marks::{Marks, Removal};
pub use record::{Change, Destination, Record};
pub use repair::Damage;
pub use rows::Rows;
pub use segment::{FieldBytes, Layout, SERIES_PER_BLOCK, Segment, SegmentInfo, Table, TimeRange};
pub use shard_store::{LocalShardStore, Noted, ShardStore};
pub use store::{Limits, Store};

/// A position in the log. The first record is 1.
pub type Lsn = u64;
