//! The collections of one database as one query sees them, with views looked through.

use std::sync::Arc;

use balde_query::{Code, Collator, Collections, Parser, Resolved, Result, Source, ensure};
use balde_value::{Document, Str, Value};
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::database::Storage;
use crate::ordinary::{Hint, TableSource};

use crate::{Database, Definition, Namespace};

const MAX_VIEW_DEPTH: usize = 20;

/// Each collection is fixed when the query first names it.
pub struct Snapshots {
    database: Arc<Database>,
    name: Str,
    resolved: Mutex<HashMap<Str, Resolved>>,
    /// A view that is about to be defined, as if it were.
    proposed: Option<(Str, Definition)>,
    guard: Option<Guard>,
}

type Guard = Box<dyn Fn(&Namespace) -> Result<()> + Send + Sync>;

impl Snapshots {
    pub fn new(database: &Arc<Database>, name: &str) -> Snapshots {
        Snapshots {
            database: database.clone(),
            name: name.into(),
            resolved: Mutex::default(),
            proposed: None,
            guard: None,
        }
    }

    /// Asks `guard` before any collection or view is read, however the query comes to it.
    pub fn guarded_by(self, guard: impl Fn(&Namespace) -> Result<()> + Send + Sync + 'static) -> Snapshots {
        Snapshots { guard: Some(Box::new(guard)), ..self }
    }

    /// The collection that a command names, to be read as its hint says. One that does not exist is empty.
    pub fn open(&self, name: &str, hint: &Hint) -> Result<Resolved> {
        let (mut name, mut stages, mut collation) =
            (Namespace::new(&self.name, name)?, Vec::new(), None::<Document>);
        let mut views = Vec::new();
        loop {
            self.guard.iter().try_for_each(|guard| guard(&name))?;
            if let Some(buckets) = self.database.buckets(&name)? {
                let (is_view, collation) = (!views.is_empty(), collation.unwrap_or_default());
                return Ok(Resolved {
                    source: Arc::new(buckets),
                    is_view,
                    view_stages: stages,
                    collation,
                    ..Resolved::default()
                });
            }
            let collection = self.database.collection(&name);
            let proposed = self
                .proposed
                .as_ref()
                .filter(|(proposed, _)| *proposed == name.collection)
                .map(|(_, definition)| definition);
            let Some(definition) =
                proposed.or(collection.as_ref().map(|collection| &collection.entry.definition))
            else {
                return Ok(Resolved {
                    is_view: !views.is_empty(),
                    view_stages: stages,
                    collation: collation.unwrap_or_default(),
                    ..Resolved::default()
                });
            };
            let collation = collation.get_or_insert_with(|| definition.collation.clone()).clone();
            if let Some(view) = definition.view() {
                ensure!(
                    collation == definition.collation,
                    Code::OPTION_NOT_ON_VIEW,
                    "a view cannot read a view with another collation"
                );
                if let Some((Storage::Rollup(rollup), entry)) =
                    collection.as_ref().map(|own| (&own.storage, &own.entry))
                {
                    stages.splice(
                        0..0,
                        view.pipeline[balde_query::Rollup::stage_count(&view.pipeline)?..].iter().cloned(),
                    );
                    let source = Arc::new(rollup.open(&self.database, entry)?);
                    return Ok(Resolved {
                        source,
                        is_view: true,
                        view_stages: stages,
                        collation,
                        ..Resolved::default()
                    });
                }
                stages.splice(0..0, view.pipeline.iter().cloned());
                ensure!(!views.contains(&name), Code::GRAPH_CONTAINS_CYCLE, "the view {name} reads itself");
                ensure!(
                    views.len() < MAX_VIEW_DEPTH,
                    Code::VIEWS_TOO_DEEP,
                    "views can nest at most {MAX_VIEW_DEPTH} deep"
                );
                views.push(std::mem::replace(&mut name, Namespace::new(&self.name, &view.on)?));
                continue;
            }
            let Some(collection) = &collection else { continue };
            let source: Arc<dyn Source> = match &collection.storage {
                Storage::Series(series) => {
                    hint.check_for_time_series(&collection.entry)?;
                    let source = series.source(self.database.unexpired(collection)?);
                    // If another has just taken its place, its rows may be gone already.
                    if self
                        .database
                        .collection(&name)
                        .is_none_or(|current| !Arc::ptr_eq(&current, collection))
                    {
                        continue;
                    }
                    Arc::new(source)
                }
                _ => match TableSource::open(&self.database, &name)? {
                    Some(table) => Arc::new(table.hinted(hint, &collection.entry)?),
                    None => continue,
                },
            };
            return Ok(Resolved {
                source,
                indexes: collection.entry.index_specifications(),
                is_view: !views.is_empty(),
                view_stages: stages,
                collation,
            });
        }
    }

    /// Fails if `definition` is of a view that could not be read under this name.
    pub(crate) fn check_view(
        database: &Arc<Database>,
        name: &Namespace,
        definition: &Definition,
    ) -> Result<()> {
        let Some(view) = definition.view() else { return Ok(()) };
        let writes = |stage: &Value| ["$out", "$merge"].iter().any(|name| !stage.field(name).is_missing());
        ensure!(
            !view.pipeline.iter().any(writes),
            Code::OPTION_NOT_ON_VIEW,
            "a view's pipeline cannot write"
        );
        let proposed = Some((name.collection.clone(), definition.clone()));
        let snapshots = Arc::new(Snapshots { proposed, ..Snapshots::new(database, &name.database) });
        let resolved = snapshots.resolve(&name.collection)?;
        let mut parser = Parser::new(Arc::new(database.context())).with_collections(snapshots);
        parser.collator = Collator::parse(&resolved.collation)?;
        parser.read_from(resolved).map(drop).map_err(|mut error| {
            // Only a view that looks itself up nests without end.
            if error.code == Code::PIPELINES_TOO_DEEP {
                error.code = Code::GRAPH_CONTAINS_CYCLE;
            }
            error
        })
    }
}

impl Database {
    /// All documents of a small collection.
    pub fn documents(self: &Arc<Self>, name: &Namespace) -> Result<Vec<Document>> {
        let (context, snapshots) = (Arc::new(self.context()), Snapshots::new(self, &name.database));
        let mut parser = Parser::new(context.clone());
        let source = parser.read_from(snapshots.resolve(&name.collection)?)?;
        let (mut stream, mut documents) = (parser.pipeline(&[])?.open(&*source, &context)?, Vec::new());
        while let Some(batch) = stream.next()? {
            documents.extend(batch.to_values().iter().filter_map(Value::as_document).cloned());
        }
        Ok(documents)
    }
}

impl Collections for Snapshots {
    fn resolve(&self, name: &str) -> Result<Resolved> {
        let mut resolved = self.resolved.lock();
        if let Some(known) = resolved.get(name) {
            return Ok(known.clone());
        }
        Ok(resolved.entry(name.into()).or_insert(self.open(name, &Hint::default())?).clone())
    }
}
