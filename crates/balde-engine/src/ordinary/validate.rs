//! Checking that a table's documents, index entries and counts agree.

use balde_query::{Context, Filter, Result};
use balde_store::after_prefix;
use balde_value::Fields;
use balde_value::bson::{MAX_STORED_DEPTH, RawValue};

use super::access::Access;
use super::edit::entry_key;
use super::walk::Walk;
use super::{TableSource, go_on_if, record_in};
use crate::Stored;

impl TableSource {
    /// The number of documents, and what is wrong.
    pub fn validate(&self, context: &Context) -> Result<(u64, Vec<String>)> {
        let (reading, schema, kv) = (self.reading(), &*self.schema, &*self.snapshot);
        let indexes: Vec<_> = schema.indexes.iter().filter(|index| index.is_ready).collect();
        // For each index: the keys that documents have, and how many of those it lacks.
        let (mut documents, mut bytes, mut keys) = (0, 0, vec![(0, 0); indexes.len()]);
        let mut walk = Walk::new(Access::Records { backwards: false }, &reading, usize::MAX)?;
        while let Some(step) = walk.next(kv, context)? {
            context.check()?;
            for (record, document) in
                step.read(schema.keyspace, kv, (&Filter::ALWAYS, &Fields::NONE), context)?.iter()
            {
                RawValue::document(document).validate(MAX_STORED_DEPTH)?;
                (documents, bytes) = (documents + 1, bytes + document.len() as u64);
                for (index, (expected, lacking)) in indexes.iter().zip(&mut keys) {
                    for key in index.keys(schema, document, context)?.keys {
                        *expected += 1;
                        *lacking += u64::from(
                            kv.get(&entry_key(index, key, record)).stored()?.map(|value| record_in(&value))
                                != Some(record),
                        );
                    }
                }
            }
        }

        let (counts, mut problems) = (reading.counts()?, Vec::new());
        if (counts.documents, counts.bytes) != (documents, bytes) {
            problems.push(format!(
                "{documents} documents of {bytes} bytes are counted as {} of {}",
                counts.documents, counts.bytes
            ));
        }
        for (index, (expected, lacking)) in indexes.iter().zip(keys) {
            let (prefix, mut entries) = (schema.keyspace.index(index.id), 0u64);
            let mut count = |_: &[u8], _: &[u8]| {
                entries += 1;
                go_on_if(true)
            };
            kv.range(&prefix..&after_prefix(&prefix), false, &mut count).stored()?;
            if lacking > 0 || entries != expected {
                problems.push(format!(
                    "the index {} has {entries} entries for {expected} keys, and lacks {lacking}",
                    index.name()
                ));
            }
        }
        Ok((documents, problems))
    }
}
