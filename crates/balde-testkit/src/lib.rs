//! What the black-box tests, the benchmark and the interop checks share.
//!
//! Nothing here depends on balde's own crates, so a mistake in the server cannot hide behind the same
//! mistake in its client, and everything runs against mongod unchanged.

pub mod answer;
mod client;
pub mod corpus;
pub mod json;
pub mod message;
pub mod script;
mod server;

pub use client::{Batches, Client, CommandError, Frame};
pub use message::Message;
pub use server::{Program, Server, status_bytes};
