//! MongoDB's query language: parsing, optimising, and executing over batches from a [`Source`].
//!
//! A batch of documents is one [`Vector`](balde_value::Vector). Each operator's meaning is
//! written once, over values. Typed kernels apply it in tight loops where a vector's form allows,
//! and decline whatever they cannot do exactly.

mod collation;
mod context;
mod datetime;
mod error;
mod exec;
mod expr;
pub mod filter;
mod geo;
mod group;
mod numbers;
mod options;
mod parser;
mod pipeline;
mod projection;
mod regex;
mod sort;
mod source;
mod stages;
mod update;
mod view;
mod window;

pub use collation::Collator;
pub use context::{Context, MemoryPool, ScanCounts};
pub use error::{Code, Error, Result};
pub use exec::{STACK_BYTES, Stream};
pub use expr::Comparison;
pub use filter::Filter;
pub use geo::check_locations;
pub use group::Rollup;
pub use options::Options;
pub use parser::Parser;
pub use pipeline::{Explained, Find, Pipeline};
pub use sort::{Sort, SortKeys, for_each_key};
pub use source::{
    Batches, Collections, Direction, Outline, Piece, Resolved, Scan, ScanRequest, SeriesFields, SeriesOrder,
    Source, scan_stream,
};
pub use update::{Update, UpdateKind, new_timestamp};
pub use view::View;
