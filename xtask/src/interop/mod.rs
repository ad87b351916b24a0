//! Checks balde against real clients and on random queries, and the test scripts and the corpus against MongoDB.

mod jobs;
mod pymongo_suite;
mod rust_driver;

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use balde_testkit::script::{Layout, Script};
use balde_testkit::{Program, Server, corpus};
use clap::ValueEnum;

use self::jobs::Job;
use crate::differential;
use crate::tools::{self, Servers};

const SCRIPTS: &str = "crates/balde/tests/scripts";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    servers: Servers,
    /// Run only these parts
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// Only write MongoDB's answers into the test scripts
    #[arg(long, conflicts_with = "only")]
    record: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Scripts,
    Pymongo,
    PymongoAsync,
    Beanie,
    Mongoengine,
    Pymongoarrow,
    Node,
    Mongoose,
    Mongosh,
    Rust,
    Tools,
    Dashboards,
    Dumps,
    Transfers,
    Advice,
    FullDisk,
    PymongoSuite,
    Differential,
}

/// Each part gets new servers, so none depends on what another left behind.
struct Pair {
    mongod: Server,
    balde: Server,
}

impl Pair {
    fn start([mongod, balde]: &[Program; 2], flags: &[&str]) -> Result<Self> {
        // By default, each write with `w: "majority"` waits up to 100 ms for the journal.
        let mongod_flags = [flags, &["--journalCommitInterval", "2"]].concat();
        Ok(Self { mongod: Server::start(mongod, &mongod_flags)?, balde: Server::start(balde, flags)? })
    }

    /// Does the work on both servers at once. MongoDB's result comes first.
    fn on_both<T: Send>(&self, work: impl Fn(&Server) -> Result<T> + Sync) -> Result<[T; 2]> {
        thread::scope(|scope| {
            let on_mongod = scope.spawn(|| work(&self.mongod));
            let on_balde = work(&self.balde);
            let on_mongod = on_mongod.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok([on_mongod.context("on MongoDB")?, on_balde.context("on balde")?])
        })
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mongod = options.servers.mongod()?;
    if options.record {
        let server = Server::start(&mongod, &[])?;
        let mut client = server.connect()?;
        let scripts = Script::read_all(&tools::workspace().join(SCRIPTS))?;
        return scripts.iter().try_for_each(|script| script.record(&mut client));
    }
    let programs = [mongod, options.servers.balde()?];
    let parts = if options.only.is_empty() { Part::value_variants() } else { &options.only };
    let mut failed = Vec::new();
    for &part in parts {
        let (name, start) = (part.to_possible_value().context("a hidden part")?, Instant::now());
        let flags: &[&str] = if matches!(part, Part::Mongosh | Part::Dumps) { &["--auth"] } else { &[] };
        let mut pair = Pair::start(&programs, flags)?;
        match run_part(part, &mut pair, &options.servers).and_then(|()| pair.balde.stop()) {
            Ok(()) => println!("{}: passed in {:.0?}", name.get_name(), start.elapsed()),
            Err(error) => {
                eprintln!("{}: FAILED: {error:#}", name.get_name());
                failed.push(name.get_name().to_owned());
            }
        }
    }
    ensure!(failed.is_empty(), "to repeat the parts that failed, pass --only {}", failed.join(","));
    Ok(())
}

fn run_part(part: Part, pair: &mut Pair, servers: &Servers) -> Result<()> {
    let weather = || tools::nycflights_table("weather");
    match part {
        Part::Scripts => replay_scripts(&pair.mongod),
        Part::Pymongo => Job::python("pymongo_sync.py")?.with(weather()?).compare(pair),
        Part::PymongoAsync => Job::python("pymongo_async.py")?.compare(pair),
        Part::Beanie => Job::python("with_beanie.py")?.compare(pair),
        Part::Mongoengine => Job::python("with_mongoengine.py")?.compare(pair),
        Part::Pymongoarrow => Job::python("with_arrow.py")?.compare(pair),
        Part::Node => Job::node("driver.js")?.with(weather()?).compare(pair),
        Part::Mongoose => Job::node("with_mongoose.js")?.compare(pair),
        Part::Mongosh => Job::node("with_mongosh.js")?.with(tools::mongosh()?).compare(pair),
        Part::Rust => jobs::compare(pair.on_both(rust_driver::run)?),
        Part::Tools => {
            Job::python("with_tools.py")?.with(servers.database_tools()?).with(weather()?).compare(pair)
        }
        Part::Dashboards => Job::python("dashboards.py")?.compare(pair),
        Part::Dumps => Job::python("dumps.py")?.with(servers.database_tools()?).run_between(pair),
        Part::Transfers => Job::python("transfers.py")?.with(pair.balde.program().into()).run_between(pair),
        Part::Advice => Job::python("advice.py")?
            .with(pair.balde.program().into())
            .with(tools::mongosh()?)
            .run_between(pair),
        Part::FullDisk => {
            let (python, script, balde) =
                (tools::python()?, tools::python_sources().join("full_disk.py"), pair.balde.program());
            let shell = tools::shell_in(tools::workspace())?;
            jobs::output_of(xshell::cmd!(shell, "unshare --map-root-user --mount {python} {script} {balde}"))
                .map(drop)
        }
        Part::PymongoSuite => pymongo_suite::compare(pair),
        Part::Differential => {
            differential::compare(&differential::Plan::default(), &mut pair.mongod, &pair.balde)
        }
    }
}

/// Shows that the answers which `cargo test` expects are MongoDB's.
fn replay_scripts(mongod: &Server) -> Result<()> {
    let scripts = tools::workspace().join(SCRIPTS);
    Script::replay_all(&scripts, &mut mongod.connect()?, Layout::AsInserted)?;
    let failures = corpus::replay(&scripts.with_file_name("corpus"), mongod, Layout::AsInserted)?;
    ensure!(failures.is_empty(), "MongoDB fails cases of the corpus: {failures:#?}");
    Ok(())
}
