//! The server: MongoDB's wire protocol, logins, cursors, and a module per family of commands.
//!
//! Each connection has a thread and blocks on its socket, which gives the shortest path from a
//! request to its reply.

mod admission;
mod auth;
mod command;
mod commands;
mod compression;
mod connection;
mod cursors;
mod http;
mod metrics;
mod operation;
mod server;
mod transport;
mod wire;

pub use compression::Compressor;
pub use server::{Server, Settings};
pub use transport::{Tls, TlsFiles};
