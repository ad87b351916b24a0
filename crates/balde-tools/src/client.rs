//! A server, in terms of balde's own values. The official driver does the talking.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use balde_value::{Document, Str, Value, doc};
use bson::RawDocumentBuf;
use mongodb::error::ErrorKind;
use mongodb::options::ClientOptions;

pub const LOCAL_URI: &str = "mongodb://127.0.0.1:27017";

#[derive(clap::Args)]
pub struct Address {
    /// The connection string of balde or MongoDB
    #[arg(long, env = "BALDE_URI", hide_env_values = true, default_value = LOCAL_URI)]
    pub uri: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub database: Str,
    pub collection: Str,
}

impl FromStr for Name {
    type Err = anyhow::Error;

    fn from_str(dotted: &str) -> Result<Name> {
        let parts = dotted
            .split_once('.')
            .filter(|(database, collection)| !database.is_empty() && !collection.is_empty());
        let (database, collection) =
            parts.context("give a database and a collection, as in home.readings")?;
        Ok(Name { database: database.into(), collection: collection.into() })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}

/// The fields that give a time series its structure.
#[derive(Clone, PartialEq)]
pub struct SeriesFields {
    pub time: Str,
    pub meta: Option<Str>,
}

/// What `listCollections` says of a collection or a view.
#[derive(Clone)]
pub struct Listed {
    pub name: Name,
    pub options: Document,
    pub uuid: Value,
}

impl Listed {
    pub fn is_view(&self) -> bool {
        self.options.contains("viewOn")
    }

    pub fn series(&self) -> Option<SeriesFields> {
        let field = |name| self.options.get("timeseries").field(name).as_str().map(Str::from);
        Some(SeriesFields { time: field("timeField")?, meta: field("metaField") })
    }
}

/// The server's answer to a command that it did not run.
#[derive(Debug)]
pub struct Refusal {
    pub code: i32,
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the server says: {} (code {})", self.message, self.code)
    }
}

impl std::error::Error for Refusal {}

/// Turns a refusal into a value, and leaves a broken connection an error.
pub fn unless_refused<T>(result: Result<T>) -> Result<Result<T, Refusal>> {
    result.map(Ok).or_else(|error| error.downcast().map(Err))
}

fn plain(error: mongodb::error::Error) -> anyhow::Error {
    match *error.kind {
        ErrorKind::Command(refusal) => Refusal { code: refusal.code, message: refusal.message }.into(),
        other => anyhow!("{other}"),
    }
}

/// A document of one field, whose name is not known beforehand.
pub fn field(name: &str, value: impl Into<Value>) -> Document {
    Document::from_iter([(name.into(), value.into())])
}

#[derive(Clone)]
pub struct Server {
    client: mongodb::sync::Client,
    /// Without any password.
    pub hosts: String,
    /// That of the connection string, or else one that waits for the disk.
    pub write_concern: Document,
    /// The reply to `buildInfo`.
    build: Document,
}

impl Server {
    pub fn connect(uri: &str) -> Result<Server> {
        let mut options =
            ClientOptions::parse(uri).run().map_err(plain).context("the connection string is invalid")?;
        options.server_selection_timeout.get_or_insert(Duration::from_secs(5));
        options.app_name.get_or_insert_with(|| "balde".into());
        let hosts = options.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let write_concern = match &options.write_concern {
            Some(given) => Document::from_bytes(&bson::serialize_to_vec(given)?)?,
            None => doc! {"w": "majority", "j": true},
        };
        ensure!(
            *write_concern.get("w") != 0.into(),
            "with w=0 no failure would be seen; take it out of the connection string"
        );
        let client = mongodb::sync::Client::with_options(options).map_err(plain)?;
        let server = Server { client, hosts, write_concern, build: Document::new() };
        let build = server
            .run("admin", &doc! {"buildInfo": 1})
            .with_context(|| format!("cannot connect to {}", server.hosts))?;
        Ok(Server { build, ..server })
    }

    pub fn is_balde(&self) -> bool {
        self.build.contains("balde")
    }

    pub fn is_at_least(&self, version: i32) -> bool {
        self.build
            .get("versionArray")
            .as_array()
            .and_then(<[_]>::first)
            .is_some_and(|major| *major >= version.into())
    }

    pub fn run(&self, database: &str, command: &Document) -> Result<Document> {
        self.run_encoded(database, command.to_bytes())
    }

    pub fn run_encoded(&self, database: &str, command: Vec<u8>) -> Result<Document> {
        let reply =
            self.client.database(database).run_raw_command(RawDocumentBuf::from_bytes(command)?).run();
        Ok(Document::from_bytes(&reply.map_err(plain)?.to_vec()?)?)
    }

    /// Runs a command that changes something, and fails if any part of it did.
    pub fn change(&self, database: &str, mut command: Document) -> Result<Document> {
        command.push("writeConcern", self.write_concern.clone());
        let reply = self.run(database, &command)?;
        first_failure(&reply).map_or(Ok(reply), |refusal| Err(refusal.into()))
    }

    /// Visits the documents of a command's cursor, as BSON.
    pub fn each(
        &self,
        database: &str,
        command: &Document,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let command = RawDocumentBuf::from_bytes(command.to_bytes())?;
        let mut cursor =
            self.client.database(database).run_raw_cursor_command(command).run().map_err(plain)?;
        while cursor.advance().map_err(plain)? {
            visit(cursor.current().as_bytes())?;
        }
        Ok(())
    }

    pub fn all(&self, database: &str, command: &Document) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        self.each(database, command, |bytes| {
            documents.push(Document::from_bytes(bytes)?);
            Ok(())
        })?;
        Ok(documents)
    }

    pub fn scan(&self, name: &Name, filter: Document, visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.each(&name.database, &doc! {"find": name.collection.clone(), "filter": filter}, visit)
    }

    pub fn first(&self, name: &Name, limit: usize) -> Result<Vec<Document>> {
        self.all(
            &name.database,
            &doc! {"find": name.collection.clone(), "limit": limit as i64, "batchSize": limit as i64},
        )
    }

    pub fn count(&self, name: &Name, filter: Document) -> Result<u64> {
        let reply = self.run(&name.database, &doc! {"count": name.collection.clone(), "query": filter})?;
        Ok(reply.get("n").as_exact_i64().unwrap_or_default() as u64)
    }

    /// Without those that the server keeps for itself.
    pub fn databases(&self) -> Result<Vec<Str>> {
        let reply = self.run("admin", &doc! {"listDatabases": 1, "nameOnly": true})?;
        let names = reply
            .get("databases")
            .as_array()
            .unwrap_or_default()
            .iter()
            .filter_map(|each| each.field("name").as_str());
        Ok(names.filter(|name| !matches!(*name, "config" | "local")).map(Str::from).collect())
    }

    /// In the order of their names.
    pub fn collections(&self, database: &Str, filter: Document) -> Result<Vec<Listed>> {
        let describe = |listed: Document| Listed {
            name: Name {
                database: database.clone(),
                collection: listed.get("name").as_str().unwrap_or_default().into(),
            },
            options: listed.part("options"),
            uuid: listed.get("info").field("uuid").clone(),
        };
        let all = self.all(database, &doc! {"listCollections": 1, "filter": filter})?;
        let mut all: Vec<_> = all.into_iter().map(describe).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub fn collection(&self, name: &Name) -> Result<Option<Listed>> {
        Ok(self.collections(&name.database, doc! {"name": name.collection.clone()})?.pop())
    }

    pub fn indexes(&self, name: &Name) -> Result<Vec<Document>> {
        self.all(&name.database, &doc! {"listIndexes": name.collection.clone()})
    }

    pub fn create(&self, name: &Name, options: Document) -> Result<()> {
        let mut command = doc! {"create": name.collection.clone()};
        command.extend(options);
        self.change(&name.database, command).map(drop)
    }

    pub fn delete(&self, name: &Name, filter: Document) -> Result<()> {
        let statements = Value::from_iter([doc! {"q": filter, "limit": 0}]);
        self.change(&name.database, doc! {"delete": name.collection.clone(), "deletes": statements}).map(drop)
    }

    /// Sets the document that has this one's `_id`.
    pub fn put(&self, name: &Name, document: Document) -> Result<()> {
        let statements = Value::from_iter([
            doc! {"q": doc! {"_id": document.get("_id").clone()}, "u": document, "upsert": true},
        ]);
        self.change(&name.database, doc! {"update": name.collection.clone(), "updates": statements}).map(drop)
    }

    pub fn drop_collection(&self, name: &Name) -> Result<()> {
        self.change(&name.database, doc! {"drop": name.collection.clone()}).map(drop)
    }
}

pub fn first_failure(reply: &Document) -> Option<Refusal> {
    let failure =
        reply.get("writeErrors").as_array().and_then(<[_]>::first).unwrap_or(reply.get("writeConcernError"));
    Some(Refusal {
        code: failure.field("code").as_exact_i64()? as i32,
        message: failure.field("errmsg").as_str()?.into(),
    })
}

/// For each rule by which documents expire: its field, and after how many milliseconds.
pub fn expiry_rules(listed: &Listed, indexes: &[Document]) -> Vec<(Str, i64)> {
    let after = |options: &Document| {
        options.get("expireAfterSeconds").as_f64().map(|seconds| (seconds * 1000.0) as i64)
    };
    let of_index =
        |index: &Document| Some((index.get("key").as_document()?.first()?.0.clone(), after(index)?));
    let own = listed.series().map(|series| series.time).zip(after(&listed.options));
    own.into_iter().chain(indexes.iter().filter_map(of_index)).collect()
}
