//! Checks balde against MongoDB's drivers and on random queries, and the test scripts and the corpus against MongoDB.
//!
//! A driver's job takes a URI and prints what it saw, one line of Extended JSON for each step. It runs once
//! on each server, and both transcripts must be the same.

use anyhow::{Context, Result, ensure};
use balde_testkit::script::{Layout, Script};
use balde_testkit::{Server, answer, corpus, json};
use bson::{Bson, Document};
use xshell::{Cmd, cmd};

use crate::differential;
use crate::tools::{self, Servers};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    servers: Servers,
    /// Only write MongoDB's answers into the test scripts
    #[arg(long)]
    record: bool,
}

struct Step {
    name: String,
    documents: Vec<Document>,
}

pub fn run(options: &Options) -> Result<()> {
    let scripts = tools::workspace().join("crates/balde/tests/scripts");
    let mut mongod = Server::start(&options.servers.mongod()?, &[])?;
    let mut client = mongod.connect()?;
    if options.record {
        return Script::read_all(&scripts)?.iter().try_for_each(|script| script.record(&mut client));
    }
    Script::replay_all(&scripts, &mut client, Layout::AsInserted)?;
    println!("Scripts: MongoDB gives the recorded answers");
    let failures = corpus::replay(&scripts.with_file_name("corpus"), &mongod, Layout::AsInserted)?;
    ensure!(failures.is_empty(), "MongoDB fails cases of the corpus: {failures:#?}");
    println!("Corpus: MongoDB gives the recorded answers");

    let mut balde = Server::start(&options.servers.balde()?, &[])?;
    let weather = tools::nycflights_table("weather")?;
    let shell = tools::shell_in(tools::workspace())?;
    let drivers = [
        ("PyMongo", tools::python()?, tools::python_sources().join("job.py")),
        ("Node driver", "node".into(), tools::node_project()?.join("job.js")),
    ];
    for (driver, interpreter, job) in drivers {
        let steps_on = |server: &Server| {
            let uri = format!("mongodb://{}", server.address());
            transcript(cmd!(shell, "{interpreter} {job} {uri} {weather}"))
        };
        let expected = steps_on(&mongod).with_context(|| format!("{driver} failed on MongoDB"))?;
        let actual = steps_on(&balde).with_context(|| format!("{driver} failed on balde"))?;
        ensure!(!expected.is_empty() && expected.len() == actual.len(), "{driver} left out steps");
        for (expected, actual) in expected.iter().zip(&actual) {
            answer::ensure_same(&expected.documents, &actual.documents)
                .with_context(|| format!("{driver}: balde differs from MongoDB at \"{}\"", expected.name))?;
        }
        println!("{driver}: balde and MongoDB agree at all {} steps", expected.len());
    }
    differential::compare(&differential::Plan::default(), &mut mongod, &balde)?;
    balde.stop()
}

fn transcript(job: Cmd) -> Result<Vec<Step>> {
    let step = |line| {
        let line = json::parse(line)?;
        let documents = line.get_array("documents")?.iter().filter_map(Bson::as_document).cloned();
        Ok(Step {
            name: line.get_str("step")?.into(),
            documents: documents.map(answer::sort_fields).collect(),
        })
    };
    job.read()?.lines().map(step).collect()
}

pub fn lint() -> Result<()> {
    let python = tools::python()?;
    let shell = tools::shell_in(&tools::python_sources())?;
    cmd!(shell, "{python} -m ruff check").run()?;
    cmd!(shell, "{python} -m ruff format --check").run()?;
    cmd!(shell, "{python} -m mypy --strict job.py").run()?;

    shell.change_dir(tools::node_project()?);
    Ok(cmd!(shell, "npm run lint").run()?)
}
