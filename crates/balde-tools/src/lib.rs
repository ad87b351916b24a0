//! The commands that are clients of a server, be it balde or MongoDB.
//!
//! Each takes its options and gives a [`Report`], which can be printed for people or as JSON.

pub mod advise;
pub mod backup;
mod client;
pub mod consolidate;
mod design;
pub mod export;
mod family;
pub mod import;
mod json;
pub mod migrate;
mod parallel;
mod progress;
mod ranges;
mod time;
mod writer;

pub use self::time::to_text as time_to_text;

pub trait Report: std::fmt::Display + serde::Serialize {
    /// Why the command has failed, though there is something to report.
    fn failure(&self) -> Option<String> {
        None
    }
}
