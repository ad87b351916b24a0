//! The collections of one database as one query sees them.

use std::sync::Arc;

use balde_query::{Collections, Resolved, Result};
use balde_value::Str;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::{Database, Namespace};

/// Each collection is fixed when the query first names it.
pub struct Snapshots {
    database: Arc<Database>,
    name: Str,
    resolved: Mutex<HashMap<Str, Resolved>>,
}

impl Snapshots {
    pub fn new(database: &Arc<Database>, name: &str) -> Snapshots {
        Snapshots { database: database.clone(), name: name.into(), resolved: Mutex::default() }
    }
}

impl Collections for Snapshots {
    fn resolve(&self, name: &str) -> Result<Resolved> {
        let name = Namespace::new(&self.name, name)?;
        let resolve = || {
            let indexes = self.database.collection(&name).map(|collection| collection.entry.indexes.clone());
            Resolved { source: self.database.source(&name), indexes: indexes.unwrap_or_default() }
        };
        Ok(self.resolved.lock().entry(name.collection.clone()).or_insert_with(resolve).clone())
    }
}
