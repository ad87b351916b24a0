//! `cargo xtask`: the benchmark and the checks that need other programs.

mod bench;
mod differential;
mod interop;
mod lint;
mod tools;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Measure balde beside MongoDB, and check that their answers agree
    Bench(bench::Options),
    /// Run random queries over random documents on balde and MongoDB, and show where they differ
    Differential(differential::Options),
    /// Run real clients, dumps and the differential test on balde and MongoDB, and the test scripts on MongoDB
    Interop(interop::Options),
    /// Lint and type-check the Python and JavaScript that `interop` runs
    Lint,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::Differential(options) => differential::run(&options),
        Task::Interop(options) => interop::run(&options),
        Task::Lint => lint::run(),
    }
}
