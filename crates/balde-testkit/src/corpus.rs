//! Replays the conformance corpus, whose format `crates/balde/tests/corpus/README.md` describes.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bson::{Bson, Document, doc};

use crate::answer::{self, Leeway};
use crate::script::Layout;
use crate::{Client, CommandError, Server, json};

/// Returns what went wrong in each case that failed, by `area/name`.
pub fn replay(folder: &Path, server: &Server, layout: Layout) -> Result<BTreeMap<String, String>> {
    let mut replay = Replay { client: server.connect()?, layout, databases_made: 0, shared: HashMap::new() };
    let mut failures = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let Some(area) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jsonl")) else {
            continue;
        };
        let lines = fs::read_to_string(&path)?.lines().map(json::parse).collect::<Result<Vec<_>>>()?;
        for case in lines.iter().filter(|line| line.contains_key("steps")) {
            let is_its_fixture =
                |line: &&Document| case.get("fixture").is_some_and(|n| line.get("define") == Some(n));
            if let Err(error) = replay.run_case(case, lines.iter().find(is_its_fixture)) {
                failures.insert(format!("{area}/{}", case.get_str("name")?), format!("{error:#}"));
                // A panic in the server closes the connection.
                replay.client = server.connect()?;
            }
        }
        for database in std::mem::take(&mut replay.shared).into_values() {
            replay.drop_database(&database)?;
        }
    }
    ensure!(replay.databases_made > 0, "no cases in {}", folder.display());
    Ok(failures)
}

struct Replay {
    client: Client,
    layout: Layout,
    databases_made: usize,
    /// The loaded fixtures that no case has written to, by name.
    shared: HashMap<String, Database>,
}

/// What `<db>` and `<cursor>` stand for.
#[derive(Clone)]
struct Database {
    name: String,
    cursor: i64,
}

impl Replay {
    fn run_case(&mut self, case: &Document, fixture: Option<&Document>) -> Result<()> {
        let setup: Vec<_> = fixture.into_iter().chain([case]).flat_map(|line| list(line, "setup")).collect();
        let step_commands = list(case, "steps").filter_map(|step| step.get_document("run").ok());
        let has_time_series =
            setup.iter().copied().chain(step_commands).any(|c| c.contains_key("timeseries"));
        if self.layout == Layout::Compacted && !has_time_series {
            return Ok(());
        }

        let shared_as = case.get_str("fixture").ok().filter(|_| !case.get_bool("writes").unwrap_or(false));
        let mut database = match shared_as.and_then(|name| self.shared.get(name)) {
            Some(database) => database.clone(),
            None => self.load(&setup)?,
        };
        let outcome = list(case, "steps").try_for_each(|step| {
            let command = step.get_document("run")?;
            self.run_step(step, &mut database).with_context(|| format!("{:.600}\n", json::print(command)))
        });
        match shared_as {
            Some(name) => drop(self.shared.insert(name.into(), database)),
            None => return outcome.and(self.drop_database(&database)),
        }
        outcome
    }

    fn load(&mut self, setup: &[&Document]) -> Result<Database> {
        self.databases_made += 1;
        let database = Database { name: format!("corpus_{:05}", self.databases_made), cursor: 0 };
        for command in setup {
            let name = command.keys().next().context("an empty command")?;
            let reply =
                self.send(&database.name, database.bind(command)).context(format!("setup: {name}"))?;
            ensure!(!reply.contains_key("writeErrors"), "setup: {name} answered {reply}");
        }
        Ok(database)
    }

    fn drop_database(&mut self, database: &Database) -> Result<()> {
        self.client.run(&database.name, doc! { "dropDatabase": 1 }).map(drop)
    }

    fn send(&mut self, database: &str, command: Document) -> Result<Document> {
        let inserted_into = command.get("insert").cloned();
        let reply = self.client.run(database, command)?;
        let stored_any = reply.get_i32("n").is_ok_and(|count| count > 0);
        if let (Layout::Compacted, Some(collection), true) = (self.layout, inserted_into, stored_any) {
            self.client.run(database, doc! { "compact": collection, "force": true })?;
        }
        Ok(reply)
    }

    fn run_step(&mut self, step: &Document, database: &mut Database) -> Result<()> {
        let actual = self.ask(step, database);
        let expected = database.bind(step.get_document("expect")?);
        if let Ok(code) = expected.get_i32("error") {
            return match actual {
                Ok(answer) => bail!("expected error {code}, got {:.600}", json::print(&answer)),
                Err(error) => match error.downcast_ref::<CommandError>() {
                    Some(refusal) if answer::same_error(code, refusal.code) => Ok(()),
                    _ => Err(error.context(format!("expected error {code}"))),
                },
            };
        }
        let leeway = Leeway {
            unordered: !step.get_bool("ordered").unwrap_or(false),
            relax: step.get_document("relax").cloned().unwrap_or_default(),
            margin: None,
        };
        let documents = |answer: Document| match answer.contains_key("docs") {
            true => list(&answer, "docs").cloned().collect(),
            false => vec![answer],
        };
        let actual = actual?;
        ensure!(
            expected.contains_key("docs") == actual.contains_key("docs"),
            "expected {expected}, got {actual}"
        );
        leeway.ensure_same(&documents(expected), &documents(actual))
    }

    /// Returns the answer in the shape of the step's `expect`.
    fn ask(&mut self, step: &Document, database: &mut Database) -> Result<Document> {
        let target = step.get_str("db").unwrap_or("<db>").replace("<db>", &database.name);
        let paths =
            step.get_array("fields").ok().map(|paths| Vec::from_iter(paths.iter().filter_map(Bson::as_str)));
        let mut reply = self.send(&target, database.bind(step.get_document("run")?))?;
        let mut documents = Vec::new();
        while let Ok(cursor) = reply.get_document("cursor") {
            let id = cursor.get_i64("id")?;
            if id != 0 {
                database.cursor = id;
            }
            if !step.get_bool("drain").unwrap_or(true) {
                break;
            }
            let batch = list(cursor, "firstBatch").chain(list(cursor, "nextBatch"));
            documents.extend(batch.map(|d| paths.as_ref().map_or_else(|| d.clone(), |paths| pick(d, paths))));
            if id == 0 {
                return Ok(doc! { "docs": documents });
            }
            let (_, collection) = cursor.get_str("ns")?.split_once('.').context("bad namespace")?;
            reply = self.client.run(&target, doc! { "getMore": id, "collection": collection })?;
        }
        Ok(pick(&reply, paths.as_deref().unwrap_or(&["ok"])))
    }
}

impl Database {
    fn bind(&self, document: &Document) -> Document {
        document.iter().map(|(name, value)| (name.clone(), self.bind_value(value))).collect()
    }

    fn bind_value(&self, value: &Bson) -> Bson {
        match value {
            Bson::Document(document) => self.bind(document).into(),
            Bson::Array(items) => items.iter().map(|item| self.bind_value(item)).collect(),
            Bson::String(text) if text == "<cursor>" => self.cursor.into(),
            Bson::String(text) => text.replace("<db>", &self.name).into(),
            _ => value.clone(),
        }
    }
}

/// The documents in an array that may be missing.
fn list<'a>(document: &'a Document, name: &str) -> impl Iterator<Item = &'a Document> + use<'a> {
    document.get(name).and_then(Bson::as_array).into_iter().flatten().filter_map(Bson::as_document)
}

/// The value at each dotted path, under that path as its name.
fn pick(document: &Document, paths: &[&str]) -> Document {
    paths.iter().filter_map(|&path| Some((path.to_owned(), look_up(document, path)?))).collect()
}

fn look_up(document: &Document, path: &str) -> Option<Bson> {
    match path.split_once('.') {
        Some((name, rest)) => look_below(document.get(name)?, rest),
        None => document.get(path).cloned(),
    }
}

fn look_below(value: &Bson, path: &str) -> Option<Bson> {
    match value {
        Bson::Array(items) => Some(items.iter().filter_map(|item| look_below(item, path)).collect()),
        _ => look_up(value.as_document()?, path),
    }
}
