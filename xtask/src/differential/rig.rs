//! Holds one data set on both servers, and compares their answers to a case.

use anyhow::{Context, Result};
use balde_testkit::{Client, CommandError, Message, Server, answer, json};
use bson::{Document, doc};

use super::case::Case;
use super::data::Data;
use super::{history, tolerated};

const REFERENCE_TIME_LIMIT_MS: i32 = 5_000;
/// Generous, since the binary may be a debug build.
const BALDE_TIME_LIMIT_MS: i32 = 60_000;
/// Stands for a broken connection, so that a panic is shrunk like any other error.
pub const CRASHED: i32 = 0;

/// How balde holds the documents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Ordinary,
    Head,
    Segments,
}

impl Layout {
    pub const ALL: [Self; 3] = [Self::Ordinary, Self::Head, Self::Segments];
}

pub type Answer = Result<Vec<Document>, CommandError>;

pub struct Verdict {
    /// How many MongoDB returned, unless it failed.
    pub documents: Option<usize>,
    /// Why a difference was let pass.
    pub tolerated: Option<&'static str>,
    pub difference: Option<Difference>,
}

pub struct Difference {
    /// Those that differ. The other fields describe the first.
    pub layouts: Vec<Layout>,
    pub kind: Kind,
    pub description: String,
}

/// Shrinking keeps this, so that it does not slip from one fault to another.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Documents,
    /// balde alone failed, with this code.
    Refused(i32),
    /// MongoDB failed with this code, and balde did not.
    Accepted(i32),
}

pub struct Rig<'a> {
    /// The database on MongoDB, and the start of each layout's on balde.
    name: &'static str,
    mongod_server: &'a mut Server,
    balde_server: &'a Server,
    mongod: Client,
    balde: Client,
}

impl<'a> Rig<'a> {
    pub fn connect(mongod_server: &'a mut Server, balde_server: &'a Server) -> Result<Self> {
        let (mongod, balde) = (mongod_server.connect()?, balde_server.connect()?);
        Ok(Self { name: "differential", mongod_server, balde_server, mongod, balde })
    }

    /// Does some work in other databases, which leaves the loaded documents as they are.
    pub fn aside<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let name = std::mem::replace(&mut self.name, "aside");
        let outcome = work(self);
        self.name = name;
        outcome
    }

    fn database(&self, layout: Layout) -> String {
        format!("{}_{layout:?}", self.name)
    }

    /// Replaces the documents.
    pub fn load(&mut self, data: &Data, layouts: &[Layout]) -> Result<()> {
        for (collection, documents) in &data.collections {
            // Much faster than making the collection again.
            let delete = doc! { "delete": collection, "deletes": [{ "q": {}, "limit": 0 }] };
            self.mongod.run(self.name, delete)?;
            insert(&mut self.mongod, self.name, collection, documents)?;
            for &layout in layouts {
                self.load_balde(layout, collection, documents)
                    .with_context(|| format!("loading {layout:?}"))?;
            }
        }
        Ok(())
    }

    fn load_balde(&mut self, layout: Layout, collection: &str, documents: &[Document]) -> Result<()> {
        let database = &self.database(layout);
        let mut create = doc! { "create": collection };
        if layout != Layout::Ordinary {
            create.insert("timeseries", doc! { "timeField": "t", "metaField": "m" });
        }
        self.balde.run(database, doc! { "drop": collection })?;
        self.balde.run(database, create)?;
        // Two inserts, so that there is something to merge.
        for part in documents.chunks(documents.len().div_ceil(2).max(1)) {
            insert(&mut self.balde, database, collection, part)?;
        }
        if layout == Layout::Segments {
            self.balde.run(database, doc! { "compact": collection, "force": true })?;
        }
        Ok(())
    }

    pub fn judge(&mut self, case: &Case, layouts: &[Layout]) -> Result<Verdict> {
        let expected = self.ask_mongod(case)?;
        let documents = expected.as_ref().ok().map(Vec::len);
        let mut verdict =
            Verdict { documents, tolerated: tolerated::unanswered(&expected), difference: None };
        if verdict.tolerated.is_some() {
            return Ok(verdict);
        }
        // Steps bring their own documents, so one layout is as good as another.
        let layouts = if case.command.contains_key("steps") { &layouts[..1] } else { layouts };
        for &layout in layouts {
            let actual = self.ask_balde(layout, case)?;
            let Some((kind, description)) = contrast(case, &expected, &actual) else { continue };
            if let Some(reason) = tolerated::difference(case, &expected, &actual) {
                verdict.tolerated = Some(reason);
            } else {
                let first = Difference { layouts: Vec::new(), kind, description };
                verdict.difference.get_or_insert(first).layouts.push(layout);
            }
        }
        Ok(verdict)
    }

    fn ask_mongod(&mut self, case: &Case) -> Result<Answer> {
        ask(&mut self.mongod, self.name, case, REFERENCE_TIME_LIMIT_MS).or_else(|error| {
            // Fails if the process is gone already.
            let _ = self.mongod_server.kill();
            self.mongod_server.restart()?;
            self.mongod = self.mongod_server.connect()?;
            // A crash leaves MongoDB's stored counts wrong, and `count` and `$sample` rely on them.
            let collections = doc! { "listCollections": 1 };
            for collection in self.mongod.query(self.name, collections)? {
                self.mongod.run(self.name, doc! { "validate": collection.get_str("name")? })?;
            }
            Ok(crashed(&error))
        })
    }

    fn ask_balde(&mut self, layout: Layout, case: &Case) -> Result<Answer> {
        let database = self.database(layout);
        ask(&mut self.balde, &database, case, BALDE_TIME_LIMIT_MS).or_else(|error| {
            let died = || format!("balde died of {}", json::print(&case.command));
            self.balde = self.balde_server.connect().with_context(died)?;
            Ok(crashed(&error))
        })
    }
}

fn crashed(error: &anyhow::Error) -> Answer {
    Err(CommandError { code: CRASHED, message: format!("the connection broke: {error}") })
}

fn insert(client: &mut Client, database: &str, collection: &str, documents: &[Document]) -> Result<()> {
    if !documents.is_empty() {
        let encoded = documents.iter().map(Document::to_vec).collect::<Result<Vec<_>, _>>()?;
        // Durable, so that the documents outlive a crash of MongoDB.
        let message = Message::new(database, doc! { "insert": collection, "writeConcern": { "j": true } })
            .sequence("documents", encoded);
        client.insert(&message.encode())?;
    }
    Ok(())
}

fn ask(client: &mut Client, database: &str, case: &Case, time_limit_ms: i32) -> Result<Answer> {
    if let Ok(steps) = case.command.get_array("steps") {
        return history::run(client, database, steps).map(Ok);
    }
    if let Some(command) = &case.prepare {
        client
            .run(database, command.clone())
            .map(drop)
            .or_else(|e| e.downcast::<CommandError>().map(drop))?;
    }
    let mut command = case.command.clone();
    command.insert("maxTimeMS", time_limit_ms);
    let documents = if command.contains_key("find") || command.contains_key("aggregate") {
        client.query(database, command)
    } else {
        let results = |(name, _): &(String, _)| name == "n" || name == "values";
        client.run(database, command).map(|reply| vec![reply.into_iter().filter(results).collect()])
    };
    documents.map(Ok).or_else(|error| error.downcast().map(Err))
}

fn contrast(case: &Case, expected: &Answer, actual: &Answer) -> Option<(Kind, String)> {
    match (expected, actual) {
        (Ok(expected), Ok(actual)) => {
            case.leeway.ensure_same(expected, actual).err().map(|error| (Kind::Documents, error.to_string()))
        }
        (Err(expected), Err(actual))
            if actual.code != CRASHED && answer::same_error(expected.code, actual.code) =>
        {
            None
        }
        (Err(error), _) => Some((Kind::Accepted(error.code), describe(expected, actual))),
        (_, Err(error)) => Some((Kind::Refused(error.code), describe(expected, actual))),
    }
}

fn describe(expected: &Answer, actual: &Answer) -> String {
    let [expected, actual] = [expected, actual].map(|answer| match answer.as_deref() {
        Ok([]) => "no documents".into(),
        Ok([first, rest @ ..]) => format!("{} and {} more", json::print(first), rest.len()),
        Err(error) => error.to_string(),
    });
    format!("expected: {expected}\n  actual: {actual}")
}
