//! Text scripts of commands, with the answers that MongoDB gave to them.
//!
//! ```text
//! # A comment.
//! > {"find": "readings", "filter": {"v": {"$gt": 1}},
//!    "sort": {"t": 1}}
//! | _id v
//! {"_id": 2, "v": 1.5}
//! {"_id": 3, "v": 7}
//! ```
//!
//! A command starts with `>` and goes on over indented lines. An optional `|` line lists the dotted paths to
//! compare. The answer is `error` with a code, `none` for an empty cursor, a line for each document of a
//! cursor, `ok` for a reply with nothing to compare, or one line for any other reply. Each script runs in a
//! database named after its file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bson::{Bson, Document, doc};

use crate::{Client, CommandError, answer, json};

const CURSOR_COMMANDS: [&str; 4] = ["find", "aggregate", "listCollections", "listIndexes"];
/// What is compared of a reply without a cursor, unless the case says otherwise.
const REPLY_PATHS: [&str; 4] = ["n", "values", "writeErrors.index", "writeErrors.code"];

/// Where the measurements lie when the queries run.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    AsInserted,
    /// `compact` follows each insert.
    Compacted,
}

pub struct Script {
    path: PathBuf,
    cases: Vec<Case>,
}

#[derive(Default)]
struct Case {
    line_number: usize,
    /// The case as written, with the comments before it and without its answer.
    source: String,
    command: String,
    paths: Vec<String>,
    answer: Vec<String>,
}

enum Answer {
    Cursor(Vec<Document>),
    Reply(Document),
    Error(CommandError),
}

impl Script {
    /// Reads all scripts in a folder.
    pub fn read_all(folder: &Path) -> Result<Vec<Self>> {
        let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        ensure!(!paths.is_empty(), "no scripts in {}", folder.display());
        paths.sort();
        paths.into_iter().map(Self::read).collect()
    }

    fn read(path: PathBuf) -> Result<Self> {
        let mut cases: Vec<Case> = Vec::new();
        let mut comments = String::new();
        for (index, line) in fs::read_to_string(&path)?.lines().enumerate() {
            let line_number = index + 1;
            let whole_line = format!("{line}\n");
            match (line.chars().next(), cases.last_mut()) {
                (None | Some('#'), _) => comments += &whole_line,
                (Some('>'), _) => {
                    let source = std::mem::take(&mut comments) + &whole_line;
                    cases.push(Case { line_number, source, command: line[1..].into(), ..Case::default() });
                }
                (Some(' '), Some(case)) => {
                    case.source += &whole_line;
                    case.command += line;
                }
                (Some('|'), Some(case)) => {
                    case.source += &whole_line;
                    case.paths = line[1..].split_whitespace().map(String::from).collect();
                }
                (Some(_), Some(case)) => case.answer.push(line.into()),
                (Some(_), None) => bail!("{}:{line_number}: expected a command", path.display()),
            }
        }
        Ok(Self { path, cases })
    }

    /// Runs every case of every script, and fails with all the answers that differ from the recorded ones.
    pub fn replay_all(folder: &Path, client: &mut Client, layout: Layout) -> Result<()> {
        let mut failures = Vec::new();
        for script in Self::read_all(folder)? {
            for case in &script.cases {
                let answer = script.run(case, client, layout)?;
                if let Err(difference) = case.check(&answer) {
                    failures.push(format!("{}\n{difference:#}", script.describe(case)));
                }
            }
        }
        ensure!(failures.is_empty(), "{}\n\n{} cases failed", failures.join("\n\n"), failures.len());
        Ok(())
    }

    /// Rewrites the file with this server's answers.
    pub fn record(&self, client: &mut Client) -> Result<()> {
        let mut text = String::new();
        for case in &self.cases {
            text += &format!("{}{}\n", case.source, self.run(case, client, Layout::AsInserted)?.print());
        }
        Ok(fs::write(&self.path, text)?)
    }

    fn run(&self, case: &Case, client: &mut Client, layout: Layout) -> Result<Answer> {
        let database = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let answer = case.run(client, &database, layout).or_else(|error| error.downcast().map(Answer::Error));
        answer.with_context(|| self.describe(case))
    }

    fn describe(&self, case: &Case) -> String {
        format!("{}:{}:{}", self.path.display(), case.line_number, case.command)
    }
}

impl Case {
    fn run(&self, client: &mut Client, database: &str, layout: Layout) -> Result<Answer> {
        let mut command = json::parse(&self.command)?;
        let named_database = command.remove("$db");
        let database = named_database.as_ref().and_then(Bson::as_str).unwrap_or(database);
        let paths: Vec<&str> = self.paths.iter().map(String::as_str).collect();

        if CURSOR_COMMANDS.iter().any(|name| command.contains_key(name)) {
            let mut documents = client.query(database, command.clone())?;
            if !paths.is_empty() {
                documents = documents.iter().map(|document| select(document, &paths)).collect();
            }
            return Ok(Answer::Cursor(answer::normalize(&command, documents)));
        }

        let mut reply = client.run(database, command.clone())?;
        if let (Layout::Compacted, Some(collection)) = (layout, command.get("insert")) {
            client.run(database, doc! { "compact": collection, "force": true })?;
        }
        if let Ok(distinct_values) = reply.get_array_mut("values") {
            distinct_values.sort_by_cached_key(answer::sort_key);
        }
        Ok(Answer::Reply(select(&reply, if paths.is_empty() { &REPLY_PATHS } else { &paths })))
    }

    fn check(&self, actual: &Answer) -> Result<()> {
        let first_line = self.answer.first().context("no answer is recorded")?;
        let expected = || {
            let documents = self.answer.iter().filter(|line| line.starts_with('{'));
            documents.map(|line| json::parse(line)).collect::<Result<Vec<_>>>()
        };
        match (first_line.strip_prefix("error ").map(str::parse::<i32>).transpose()?, actual) {
            (Some(code), Answer::Error(error)) if answer::same_error(code, error.code) => Ok(()),
            (_, Answer::Error(error)) => bail!("expected {first_line}\n     got {error}"),
            (Some(_), _) => bail!("expected {first_line}\n     got {}", actual.print()),
            (None, Answer::Cursor(documents)) => answer::ensure_same(&expected()?, documents),
            (None, Answer::Reply(reply)) if reply.is_empty() => answer::ensure_same(&expected()?, &[]),
            (None, Answer::Reply(reply)) => answer::ensure_same(&expected()?, std::slice::from_ref(reply)),
        }
    }
}

impl Answer {
    fn print(&self) -> String {
        match self {
            Self::Error(error) => format!("error {}", error.code),
            Self::Reply(reply) if reply.is_empty() => "ok".into(),
            Self::Reply(reply) => json::print(reply),
            Self::Cursor(documents) if documents.is_empty() => "none".into(),
            Self::Cursor(documents) => documents.iter().map(json::print).collect::<Vec<_>>().join("\n"),
        }
    }
}

/// Keeps the dotted `paths` of a document, in their order. A path reaches through arrays.
fn select(document: &Document, paths: &[&str]) -> Document {
    let field = |path: &&str| {
        let name = path.split('.').next()?;
        let below: Vec<&str> = paths.iter().filter_map(|p| p.strip_prefix(name)?.strip_prefix('.')).collect();
        Some((name.to_owned(), select_below(document.get(name)?, &below)))
    };
    paths.iter().filter_map(field).collect()
}

fn select_below(value: &Bson, paths: &[&str]) -> Bson {
    match value {
        Bson::Document(document) if !paths.is_empty() => select(document, paths).into(),
        Bson::Array(items) => items.iter().map(|item| select_below(item, paths)).collect(),
        _ => value.clone(),
    }
}
