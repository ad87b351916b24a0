//! Tests of the `balde` binary, through its command line and its socket.
//!
//! They share one test binary to keep link time low.

mod backup;
mod bad_input;
mod change_streams;
mod consolidate;
mod corpus;
mod crash;
mod cursors;
mod export;
mod folder;
mod import;
mod logins;
mod memory;
mod migrate;
mod operations;
mod ordinary;
mod plans;
mod retry;
mod sample_folder;
mod scripts;
mod settings;
mod stopping;
mod support;
mod time_series;
mod tools;
mod unsupported;
mod wire;
