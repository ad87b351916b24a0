//! A client's job: a script that takes a URI and prints what it saw, one line of Extended JSON for each step.
//! It runs once on each server, and both transcripts must be the same.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use balde_testkit::{Server, answer, json};
use bson::{Bson, Document};
use xshell::{Cmd, cmd};

use super::Pair;
use crate::tools;

pub struct Job {
    interpreter: PathBuf,
    script: PathBuf,
    paths: Vec<PathBuf>,
}

pub struct Step {
    name: String,
    documents: Vec<Document>,
}

impl Step {
    pub fn new(name: &str, documents: impl IntoIterator<Item = Document>) -> Self {
        Self { name: name.into(), documents: documents.into_iter().map(answer::sort_fields).collect() }
    }

    fn parse(line: &str) -> Result<Self> {
        let line = json::parse(line)?;
        let documents = line.get_array("documents")?.iter().filter_map(Bson::as_document).cloned();
        Ok(Self::new(line.get_str("step")?, documents))
    }
}

impl Job {
    pub fn python(script: &str) -> Result<Self> {
        let script = tools::python_sources().join(script);
        Ok(Self { interpreter: tools::python()?, script, paths: Vec::new() })
    }

    pub fn node(script: &str) -> Result<Self> {
        Ok(Self {
            interpreter: "node".into(),
            script: tools::node_project()?.join(script),
            paths: Vec::new(),
        })
    }

    /// Adds an argument.
    pub fn with(mut self, path: PathBuf) -> Self {
        self.paths.push(path);
        self
    }

    pub fn compare(&self, pair: &Pair) -> Result<()> {
        compare(pair.on_both(|server| self.output(&[server])?.lines().map(Step::parse).collect())?)
    }

    /// For a script that takes the URIs of both servers, and judges for itself.
    pub fn run_between(&self, pair: &Pair) -> Result<()> {
        print!("{}", self.output(&[&pair.mongod, &pair.balde])?);
        Ok(())
    }

    fn output(&self, servers: &[&Server]) -> Result<String> {
        let Self { interpreter, script, paths } = self;
        let uris = servers.iter().map(|server| format!("mongodb://{}", server.address()));
        let shell = tools::shell_in(tools::workspace())?;
        output_of(cmd!(shell, "{interpreter} {script} {uris...} {paths...}"))
    }
}

/// Two scripts run at a time, so their standard error is shown only with a failure.
pub fn output_of(script: Cmd) -> Result<String> {
    let output = script.ignore_status().output()?;
    ensure!(output.status.success(), "{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn compare([expected, actual]: [Vec<Step>; 2]) -> Result<()> {
    ensure!(!expected.is_empty() && expected.len() == actual.len(), "steps were left out");
    expected.iter().zip(&actual).try_for_each(|(expected, actual)| {
        answer::ensure_same(&expected.documents, &actual.documents)
            .with_context(|| format!("balde differs from MongoDB at \"{}\"", expected.name))
    })
}
