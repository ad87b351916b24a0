//! How many documents a target holds that are not those of the sources: from before, or from sources that
//! were dropped. Without that number, the old copy of an edited document could not be told from them.

use anyhow::Result;
use balde_value::{Document, doc};

use crate::client::{Name, Server, unless_refused};

pub struct Ledger<'a> {
    server: &'a Server,
    name: Name,
    key: Document,
}

impl<'a> Ledger<'a> {
    pub fn new(server: &'a Server, target: &Name, pattern: &str) -> Ledger<'a> {
        let name = Name { database: "admin".into(), collection: "balde.consolidated".into() };
        Ledger { server, name, key: doc! {"_id": doc! {"into": target.to_string(), "match": pattern}} }
    }

    /// Nothing if these sources have not been merged into it before.
    pub fn others(&self) -> Result<Option<u64>> {
        let mut others = None;
        let read = |entry: &[u8]| {
            Ok(Document::from_bytes(entry).map(|entry| others = entry.get("others").as_exact_i64())?)
        };
        _ = unless_refused(self.server.scan(&self.name, self.key.clone(), read))?;
        Ok(others.map(|count| count as u64))
    }

    /// Returns a note if it is refused.
    pub fn set_others(&self, count: u64) -> Result<Option<String>> {
        let mut entry = self.key.clone();
        entry.push("others", count as i64);
        let refusal = unless_refused(self.server.put(&self.name, entry))?.err();
        Ok(refusal.map(|refusal| {
            format!(
                "another run will need --allow-others, because {} cannot be written: {refusal}",
                self.name
            )
        }))
    }
}
