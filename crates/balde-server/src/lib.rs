//! The server: MongoDB's wire protocol, cursors, and a module per family of commands.
//!
//! Each connection has a thread and blocks on its socket, which gives the shortest path from a
//! request to its reply.

mod admission;
mod command;
mod commands;
mod connection;
mod cursors;
mod server;
mod wire;

pub use server::Server;
