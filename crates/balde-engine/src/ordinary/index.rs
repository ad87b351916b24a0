//! An index, and the keys that it has for a document.

use std::sync::{Arc, OnceLock};

use balde_query::{Code, Collator, Context, Error, Filter, Parser, Result, ensure, error, for_each_key};
use balde_value::bson::RawValue;
use balde_value::key::write_key;
use balde_value::{Document, Path, Str, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::schema::Schema;
use crate::IndexEntry;
use crate::catalog::IndexState;
use crate::index_spec::{ID_INDEX, ID_INDEX_NAME, duplicate_key, has_entries};

/// A longer key keeps this many bytes, followed by a hash of all of it.
pub const MAX_KEY_BYTES: usize = 1024;
const MAX_KEYS_PER_DOCUMENT: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Ascending,
    Descending,
    Hashed,
}

pub struct Index {
    pub id: u32,
    pub specification: Document,
    pub paths: Vec<Path>,
    pub orders: Vec<Order>,
    pub collator: Collator,
    pub partial: Option<Box<Filter>>,
    pub is_unique: bool,
    pub is_sparse: bool,
    pub is_ready: bool,
}

/// A document's keys in one index: distinct, ascending, and each with the index's prefix.
#[derive(Default)]
pub struct Keys {
    pub keys: Vec<Vec<u8>>,
    pub array_fields: u32,
    pub has_long_keys: bool,
}

/// Cuts a key short if it is too long, and returns whether it was.
pub fn shorten(key: &mut Vec<u8>) -> bool {
    let is_long = key.len() > MAX_KEY_BYTES;
    if is_long {
        let hash = xxh3_128(key);
        key.truncate(MAX_KEY_BYTES);
        key.extend(hash.to_be_bytes());
    }
    is_long
}

impl Order {
    /// Writes a value that has the index's collation applied already.
    pub fn write(self, out: &mut Vec<u8>, value: &Value) {
        let start = out.len();
        write_key(out, if value.is_missing() { &Value::Null } else { value });
        match self {
            Order::Ascending => {}
            Order::Descending => out[start..].iter_mut().for_each(|byte| *byte = !*byte),
            Order::Hashed => {
                let hash = xxh3_64(&out.split_off(start));
                out.push(0);
                out.extend(hash.to_be_bytes());
            }
        }
    }
}

impl Index {
    /// Nothing for an index that holds no entries.
    pub fn compile(entry: &IndexEntry, parser: &Parser) -> Result<Option<Arc<Index>>> {
        // Nearly every collection has this one, so they share it.
        static PLAIN_ID: OnceLock<Result<Option<Arc<Index>>>> = OnceLock::new();
        let compile = || Index::compile_afresh(entry, parser);
        if entry.id == 0 && entry.specification == *ID_INDEX {
            PLAIN_ID.get_or_init(compile).clone()
        } else {
            compile()
        }
    }

    fn compile_afresh(entry: &IndexEntry, parser: &Parser) -> Result<Option<Arc<Index>>> {
        let specification = entry.specification.clone();
        let (key, mut parser) = (specification.part("key"), parser.clone());
        if !has_entries(&key) {
            return Ok(None);
        }
        parser.collator = Collator::parse(&specification.part("collation"))?;
        let order = |(_, kind): (&Str, &Value)| match kind.as_f64() {
            Some(sign) if sign < 0.0 => Order::Descending,
            Some(_) => Order::Ascending,
            None => Order::Hashed,
        };
        Ok(Some(Arc::new(Index {
            id: entry.id,
            paths: key.iter().map(|(path, _)| Path::parse(path)).collect(),
            orders: key.iter().map(order).collect(),
            partial: Some(parser.filter(&specification.part("partialFilterExpression"))?)
                .filter(|filter| !filter.is_always())
                .map(Box::new),
            collator: parser.collator,
            is_unique: specification.contains("unique")
                || specification.get("name").as_str() == Some(ID_INDEX_NAME),
            is_sparse: specification.get("sparse").is_truthy(),
            is_ready: entry.state == IndexState::Ready,
            specification,
        })))
    }

    pub fn name(&self) -> &str {
        self.specification.get("name").as_str().unwrap_or_default()
    }

    /// Whether an entry has to be looked for before it is added.
    pub fn is_checked(&self) -> bool {
        self.is_unique || !self.is_ready
    }

    /// Whether the planner may choose it.
    pub fn is_offered(&self) -> bool {
        self.is_ready && !self.specification.contains("hidden")
    }

    /// Calls `visit` with the bytes and the values of each key, and returns the fields that met an array.
    fn visit_keys(
        &self,
        schema: &Schema,
        document: &[u8],
        mut visit: impl FnMut(Vec<u8>, &[Value]) -> Result<()>,
    ) -> Result<u32> {
        // Only the fields that are indexed are parsed.
        let mut indexed = Document::new();
        for name in self.paths.iter().map(|path| &path[0]) {
            if !indexed.contains(name) {
                indexed.push(name.clone(), RawValue::document(document).field(name)?.to_value()?);
            }
        }
        let parallel = || {
            error!(
                Code::PARALLEL_ARRAYS,
                "the index {} cannot hold a document with arrays in two of its fields",
                self.name()
            )
        };
        for_each_key(&indexed.into(), &self.paths, &parallel, &mut |values| {
            if self.is_sparse && values.iter().all(Value::is_missing) {
                return Ok(());
            }
            let mut key = schema.keyspace.index(self.id);
            self.orders
                .iter()
                .zip(values)
                .for_each(|(order, value)| order.write(&mut key, &self.collator.key(value)));
            visit(key, values)
        })
    }

    pub fn keys(&self, schema: &Schema, document: &[u8], context: &Context) -> Result<Keys> {
        let mut found = Keys::default();
        if let Some(partial) = &self.partial
            && !partial.matches(&Document::from_bytes(document)?.into(), context)?
        {
            return Ok(found);
        }
        found.array_fields = self.visit_keys(schema, document, |mut key, _| {
            ensure!(
                found.keys.len() < MAX_KEYS_PER_DOCUMENT,
                Code::BAD_VALUE,
                "a document has too many keys for the index {}",
                self.name()
            );
            found.has_long_keys |= shorten(&mut key);
            found.keys.push(key);
            Ok(())
        })?;
        let hashes_array = self.orders.contains(&Order::Hashed) && found.array_fields != 0;
        ensure!(!hashes_array, 16766, "the hashed index {} cannot hold an array", self.name());
        found.keys.sort_unstable();
        found.keys.dedup();
        Ok(found)
    }

    /// The error for a `document` whose key `taken` another document has.
    pub fn duplicate(&self, schema: &Schema, document: &[u8], taken: &[u8]) -> Error {
        let mut key_value = Document::new();
        // The keys were made from this document a moment ago, so this cannot fail.
        _ = self.visit_keys(schema, document, |mut key, values| {
            shorten(&mut key);
            if key == taken {
                key_value = self
                    .paths
                    .iter()
                    .zip(values)
                    .map(|(path, value)| (path.to_string().into(), value.clone().or_null()))
                    .collect();
            }
            Ok(())
        });
        duplicate_key(&schema.name, &self.specification, key_value)
    }
}
