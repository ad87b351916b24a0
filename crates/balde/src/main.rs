//! The `balde` command.

mod check;
mod restore;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use balde_tools::{Report, advise, backup, consolidate, export, import, migrate};
use clap::{Args, CommandFactory, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Flags),
    /// Take a consistent copy of a running server
    Backup(Tool<backup::Options>),
    /// Make a data folder from a backup, and verify it
    Restore(Tool<restore::Options>),
    /// Verify a data folder, and set aside what is damaged
    Check(Tool<check::Options>),
    /// Load files into a time series, which is designed from them
    Import(Tool<import::Options>),
    /// Write a collection to a Parquet, CSV or JSON Lines file
    Export(Tool<export::Options>),
    /// Copy the databases of a running server to another, and verify them
    Migrate(Tool<migrate::Options>),
    /// Find what is costly in the design of a server's collections
    Advise(Tool<advise::Options>),
    /// Merge a family of collections into one, or build a time series anew
    Consolidate(Tool<consolidate::Options>),
}

#[derive(Args)]
struct Tool<T: Args> {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: T,
}

impl<T: Args> Tool<T> {
    fn run<R: Report>(&self, run: fn(&T) -> Result<R>, mut out: impl Write) -> Result<()> {
        let report = run(&self.options);
        let text = match &report {
            Ok(report) if self.json => serde_json::to_string_pretty(report)? + "\n",
            Err(error) if self.json => serde_json::json!({"error": format!("{error:#}")}).to_string() + "\n",
            Ok(report) => report.to_string(),
            Err(_) => String::new(),
        };
        out.write_all(text.as_bytes())?;
        report?.failure().map_or(Ok(()), |failure| Err(anyhow!(failure)))
    }
}

fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Serve(flags) => serve::run(&flags, Arguments::command()),
        Command::Backup(tool) => tool.run(backup::run, io::stdout()),
        Command::Restore(tool) => tool.run(restore::run, io::stdout()),
        Command::Check(tool) => tool.run(check::run, io::stdout()),
        Command::Import(tool) => tool.run(import::run, io::stdout()),
        Command::Export(tool) if tool.options.is_piped() => tool.run(export::run, io::stderr()),
        Command::Export(tool) => tool.run(export::run, io::stdout()),
        Command::Migrate(tool) => tool.run(migrate::run, io::stdout()),
        Command::Advise(tool) => tool.run(advise::run, io::stdout()),
        Command::Consolidate(tool) => tool.run(consolidate::run, io::stdout()),
    };
    result.map_or_else(
        |error| {
            eprintln!("balde: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
