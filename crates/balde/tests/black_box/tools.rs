//! Running the commands that are clients, against a server of the test's own.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use balde_testkit::{Client, Server, json};
use bson::{Bson, Document, doc};
use tempfile::TempDir;

use crate::support::{DATABASE, balde};

pub struct Bench {
    pub server: Server,
    pub client: Client,
    pub folder: TempDir,
}

impl Bench {
    pub fn start() -> Result<Bench> {
        let server = Server::start(&balde(), &[])?;
        Ok(Bench { client: server.connect()?, server, folder: TempDir::new()? })
    }

    pub fn uri(&self) -> String {
        format!("mongodb://{}", self.server.address())
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.folder.path().join(name), contents)?)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join(name))?)
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(self.server.program());
        command.args(line.split(' ')).arg("--json").env("BALDE_URI", self.uri()).current_dir(&self.folder);
        command
    }

    /// The report, or as the error all that was printed.
    pub fn run(&self, line: &str) -> Result<Document> {
        let output = self.command(line).output()?;
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "{printed}");
        json::parse(&printed)
    }

    pub fn failure(&self, line: &str) -> String {
        self.run(line).expect_err("the command should fail").to_string()
    }

    /// Kills the command as soon as it has written to `collection`, which is to hold `total` in the end.
    pub fn interrupt(&mut self, line: &str, collection: &str, total: i64) -> Result<()> {
        let mut child = self.command(line).stdout(Stdio::null()).spawn()?;
        while self.count(collection)? == 0 && child.try_wait()?.is_none() {}
        child.kill()?;
        child.wait()?;
        ensure!((1..total).contains(&self.count(collection)?), "the command was not killed midway");
        Ok(())
    }

    pub fn count(&mut self, collection: &str) -> Result<i64> {
        Ok(self.client.run(DATABASE, doc! { "count": collection })?.get_i32("n")?.into())
    }

    pub fn insert(&mut self, collection: &str, documents: impl IntoIterator<Item = Document>) -> Result<()> {
        let documents: Vec<_> = documents.into_iter().collect();
        self.client.run(DATABASE, doc! { "insert": collection, "documents": documents }).map(drop)
    }

    /// Without their ids.
    pub fn rows(&mut self, collection: &str, sort: Document) -> Result<Vec<Document>> {
        self.client.query(DATABASE, doc! { "find": collection, "sort": sort, "projection": { "_id": 0 } })
    }

    pub fn names(&mut self) -> Result<Vec<String>> {
        let listed = self.client.query(DATABASE, doc! { "listCollections": 1, "nameOnly": true })?;
        let names = listed.iter().filter_map(|entry| entry.get_str("name").ok());
        Ok(names.filter(|name| !name.starts_with("system.")).map(String::from).collect())
    }
}

pub fn date(text: &str) -> Bson {
    bson::DateTime::parse_rfc3339_str(text).expect("a valid date").into()
}
