//! A database in a temporary folder, with one collection.

use std::sync::Arc;

use balde_engine::{Config, Database, Hint, Namespace, Report, Snapshots, Statement, Write};
use balde_query::{Collator, Context, Parser, Result, Source};
use balde_value::{Document, Value, doc};
use tempfile::TempDir;

pub struct Harness {
    database: Option<Arc<Database>>,
    pub folder: TempDir,
    pub name: Namespace,
    config: Config,
}

impl Harness {
    /// With a time series whose fields are `t` and `m`.
    pub fn new(config: Config) -> Harness {
        Harness::with_options(config, &doc! {"timeseries": doc! {"timeField": "t", "metaField": "m"}})
    }

    pub fn with_options(config: Config, options: &Document) -> Harness {
        let (folder, name) = (TempDir::new().unwrap(), Namespace::new("test", "rows").unwrap());
        let database = Database::open(folder.path(), config.clone()).unwrap();
        database.create(&name, options).unwrap();
        Harness { database: Some(database), folder, name, config }
    }

    pub fn database(&self) -> &Arc<Database> {
        self.database.as_ref().unwrap()
    }

    /// Opens the folder afresh. Unless `cleanly`, whatever was in the head is redone from the log.
    pub fn restart(&mut self, cleanly: bool) {
        if cleanly {
            self.database().close().unwrap();
        }
        self.database = None;
        self.database = Some(Database::open(self.folder.path(), self.config.clone()).unwrap());
    }

    pub fn into_folder(self) -> TempDir {
        self.folder
    }

    pub fn insert(&self, documents: &[Document]) {
        let bytes: Vec<Vec<u8>> = documents.iter().map(Document::to_bytes).collect();
        let slices: Vec<&[u8]> = bytes.iter().map(Vec::as_slice).collect();
        let report = self.write(Statement::Insert(&slices));
        assert_eq!((report.done, report.first_error().ok()), (documents.len(), Some(())), "{report:?}");
    }

    pub fn write(&self, statement: Statement) -> Report {
        let write = Write { durable: false, ..Write::new(Arc::new(self.database().context())) };
        self.database().write(&write, &[(self.name.clone(), statement)]).unwrap()
    }

    pub fn create_index(&self, specification: &Document) -> Result<()> {
        let context = Arc::new(self.database().context());
        self.database().create_indexes(&self.name, &[specification.clone().into()], &context).map(drop)
    }

    pub fn source(&self, hint: &Hint) -> Arc<dyn Source> {
        Snapshots::new(self.database(), &self.name.database).open(&self.name.collection, hint).unwrap().source
    }

    pub fn run_on(&self, source: &dyn Source, pipeline: &[Value]) -> Result<(Vec<Value>, Arc<Context>)> {
        self.run_collated(source, pipeline, &Document::new())
    }

    pub fn run_collated(
        &self,
        source: &dyn Source,
        pipeline: &[Value],
        collation: &Document,
    ) -> Result<(Vec<Value>, Arc<Context>)> {
        let context = Arc::new(self.database().context());
        let mut parser = Parser::new(context.clone());
        parser.collator = Collator::parse(collation)?;
        let mut stream = parser.pipeline(pipeline)?.open(source, &context)?;
        let mut results = Vec::new();
        while let Some(batch) = stream.next()? {
            results.extend(batch.to_values().into_vec());
        }
        Ok((results, context))
    }

    pub fn run(&self, pipeline: &[Value]) -> Result<(Vec<Value>, Arc<Context>)> {
        self.run_on(&*self.source(&Hint::default()), pipeline)
    }
}

/// The documents as BSON, in an order that does not depend on how they were stored.
pub fn as_sorted_bytes<'a>(documents: impl IntoIterator<Item = &'a Document>) -> Vec<Vec<u8>> {
    let mut bytes: Vec<Vec<u8>> = documents.into_iter().map(Document::to_bytes).collect();
    bytes.sort();
    bytes
}
