//! One measurement for each series and time: a unique index, or `onDuplicate`.
//!
//! No index is stored. A row that is newer than any before it in its series cannot be a duplicate,
//! and the others are looked for in the collection itself.

use std::ops::ControlFlow;
use std::sync::Arc;

use balde_query::{Collator, Context, Error, Filter, Parser, Result, SeriesFields};
use balde_store::{Removal, Rows};
use balde_value::bson::RawValue;
use balde_value::key::write_key;
use balde_value::{Document, Fields, ObjectId, Path, Value, Vector, doc};
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128;

use crate::catalog::IndexState;
use crate::scan::{Place, SeriesSource};
use crate::time_series::OnDuplicate;
use crate::{Entry, Namespace, index_spec};

/// Past this many series the latest times are forgotten, and one time stands for them all.
const MAX_REMEMBERED: usize = 1 << 18;
/// A search for more series than this goes by time alone.
const MAX_NAMED_SERIES: usize = 16;

/// A hash of what a rule reads of the meta value.
type SeriesKey = [u8; 12];
pub type Key = (SeriesKey, i64);

pub enum Policy {
    /// With the unique index.
    Refuse(Document),
    Keep(OnDuplicate),
}

pub struct Rule {
    pub policy: Policy,
    names: SeriesFields,
    /// Those in the meta field.
    paths: Vec<Path>,
    collator: Collator,
}

/// Times that no row of a series is later than.
pub struct Latest {
    /// Of the entry whose rule the keys are by.
    pub version: i64,
    /// For the series that have no time of their own.
    floor_ms: i64,
    /// By the hash of a meta value as it was sent.
    keys: HashMap<u128, SeriesKey>,
    times: HashMap<SeriesKey, i64>,
}

/// The value at the rest of a path, or the array that is in the way.
fn value_at<'a>(meta: &'a Value, path: &Path) -> &'a Value {
    path[1..]
        .iter()
        .fold(meta, |value, name| if value.as_array().is_some() { value } else { value.field(name) })
}

impl Rule {
    pub fn of(entry: &Entry) -> Result<Option<Rule>> {
        let Some(options) = entry.definition.time_series() else { return Ok(None) };
        let names = options.fields.clone();
        if let Some(kept) = options.on_duplicate {
            let paths = names.meta.iter().map(|meta| Path::parse(meta)).collect();
            return Ok(Some(Rule {
                policy: Policy::Keep(kept),
                names,
                paths,
                collator: Collator::default(),
            }));
        }
        let mut kept_up = entry
            .indexes
            .iter()
            .filter(|index| index.state != IndexState::Removing)
            .map(|index| &index.specification);
        let Some(index) = kept_up.find(|index| index.contains("unique")) else { return Ok(None) };
        let paths = index
            .part("key")
            .iter()
            .filter(|(path, _)| **path != names.time)
            .map(|(path, _)| Path::parse(path))
            .collect();
        Ok(Some(Rule {
            policy: Policy::Refuse(index.clone()),
            names,
            paths,
            collator: Collator::parse(&index.part("collation"))?,
        }))
    }

    fn series_key(&self, meta: &Value) -> SeriesKey {
        let (meta, mut bytes) = (meta.with_sorted_keys(), Vec::new());
        match self.policy {
            // Rows are dropped without a word, so only for the very same series.
            Policy::Keep(_) => bytes = doc! {"": meta}.to_bytes(),
            Policy::Refuse(_) => self.paths.iter().for_each(|path| {
                write_key(&mut bytes, &self.collator.key(&value_at(&meta, path).clone().or_null()))
            }),
        }
        let hash = xxh3_128(&bytes).to_le_bytes();
        std::array::from_fn(|index| hash[index])
    }

    pub fn meta_of<'a>(&self, document: &'a Document) -> &'a Value {
        self.names.meta.as_ref().map_or(&Value::Missing, |meta| document.get(meta))
    }

    pub fn key(&self, document: &Document) -> Key {
        (
            self.series_key(self.meta_of(document)),
            document.get(&self.names.time).as_integer_like().unwrap_or_default(),
        )
    }

    fn fields(&self) -> Fields {
        let mut fields = Fields::NONE;
        self.names.meta.iter().chain([&self.names.time]).for_each(|name| fields.add(&Path::parse(name)));
        fields
    }

    /// The keys of stored rows. Each meta value is hashed once for a run of them.
    fn keys(&self, documents: &Vector) -> Vec<Key> {
        let metas =
            self.names.meta.as_ref().map_or(Vector::missing(documents.len()), |meta| documents.field(meta));
        let series = metas.map_flat(&|flat| flat.map_values(&|meta| ObjectId(self.series_key(meta)).into()));
        let key = |(series, time): (&Value, &Value)| {
            let series = if let Value::ObjectId(hash) = series {
                hash.0
            } else {
                unreachable!("hashes were just made")
            };
            (series, time.as_integer_like().unwrap_or_default())
        };
        series.to_values().iter().zip(documents.field(&self.names.time).to_values().iter()).map(key).collect()
    }

    pub fn refusal(&self, name: &Namespace, document: &Document) -> Error {
        let series = self
            .paths
            .iter()
            .map(|path| (path.to_string().into(), value_at(self.meta_of(document), path).clone().or_null()));
        let values: Document =
            series.chain([(self.names.time.clone(), document.get(&self.names.time).clone())]).collect();
        let implied = || doc! {"name": "onDuplicate", "key": values.iter().map(|(path, _)| (path.clone(), 1.into())).collect::<Document>()};
        let index = if let Policy::Refuse(index) = &self.policy { index.clone() } else { implied() };
        let in_order = index
            .get("key")
            .as_document()
            .into_iter()
            .flat_map(Document::iter)
            .map(|(path, _)| (path.clone(), values.get(path).clone()));
        index_spec::duplicate_key(name, &index, in_order.collect())
    }

    /// A filter that passes at least the rows with these keys. `metas` has a value for each series.
    pub fn filter(&self, keys: &HashSet<Key>, metas: &[Value], context: &Arc<Context>) -> Result<Filter> {
        let mut times: Vec<i64> = keys.iter().map(|key| key.1).collect();
        times.sort_unstable();
        times.dedup();
        let (first, last) = (times.first().copied().map(Value::Date), times.last().copied().map(Value::Date));
        let among =
            doc! {"$gte": first, "$lte": last, "$in": Value::from_iter(times.into_iter().map(Value::Date))};
        let mut filter = Document::from_iter([(self.names.time.clone(), among.into())]);
        if metas.len() <= MAX_NAMED_SERIES {
            let equal = |meta: &Value| -> Document {
                let values = self
                    .paths
                    .iter()
                    .map(|path| (path, value_at(meta, path)))
                    .filter(|(_, value)| !value.is_nullish() && value.as_array().is_none());
                values
                    .map(|(path, value)| {
                        (path.to_string().into(), doc! {"$eq": value.with_sorted_keys()}.into())
                    })
                    .collect()
            };
            filter.push("$or", Value::from_iter(metas.iter().map(equal)));
        }
        let mut parser = Parser::new(context.clone());
        parser.collator = self.collator.clone();
        parser.filter(&filter)
    }

    /// Those of `keys` that rows in one `place` have, and where the rows are.
    pub fn find(
        &self,
        source: &SeriesSource,
        place: Place,
        (keys, filter): (&HashSet<Key>, &Filter),
        context: &Arc<Context>,
    ) -> Result<(Vec<Key>, Vec<Removal>)> {
        let (mut taken, mut removals) = (Vec::new(), Vec::new());
        source.search(place, filter, context, |found| {
            let (mut own, mut removal) =
                (self.keys(&found.documents(&self.fields())?).into_iter(), found.removal());
            removal
                .rows
                .retain(|_| own.next().filter(|key| keys.contains(key)).map(|key| taken.push(key)).is_some());
            removals.extend((!removal.rows.is_empty()).then_some(removal));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((taken, removals))
    }

    /// Fails if two of the collection's rows have one key.
    pub fn check_all(&self, name: &Namespace, source: &SeriesSource, context: &Arc<Context>) -> Result<()> {
        let by_time = Document::from_iter([(self.names.time.clone(), 1.into())]);
        let kept: Document =
            by_time.clone().into_iter().chain(self.names.meta.clone().map(|meta| (meta, 1.into()))).collect();
        let stages = [doc! {"$sort": by_time}.into(), doc! {"$project": kept}.into()];
        let mut sorted = Parser::new(context.clone()).pipeline(&stages)?.open(source, context)?;
        let (mut present_ms, mut seen) = (i64::MIN, HashSet::new());
        while let Some(batch) = sorted.next()? {
            for (row, (series, ms)) in self.keys(&batch).into_iter().enumerate() {
                if std::mem::replace(&mut present_ms, ms) != ms {
                    seen = HashSet::new();
                }
                if !seen.insert(series) {
                    return Err(
                        self.refusal(name, &batch.get(row).as_document().cloned().unwrap_or_default())
                    );
                }
            }
        }
        Ok(())
    }
}

impl Latest {
    pub fn new(version: i64, floor_ms: i64) -> Latest {
        Latest { version, floor_ms, keys: HashMap::new(), times: HashMap::new() }
    }

    pub fn note(&mut self, (series, ms): Key) {
        self.times
            .entry(series)
            .and_modify(|latest| *latest = ms.max(*latest))
            .or_insert(ms.max(self.floor_ms));
    }

    /// Notes the rows, and returns the key of each of their meta values and the rows that may be duplicates.
    pub fn note_all(&mut self, rule: &Rule, rows: &Rows) -> Result<(Vec<SeriesKey>, Vec<usize>)> {
        if self.keys.len().max(self.times.len()) > MAX_REMEMBERED {
            *self = Latest::new(
                self.version,
                self.times.values().fold(self.floor_ms, |floor, &ms| floor.max(ms)),
            );
        }
        // Several meta values of a batch can have one key, and then they share a time.
        let (mut keys, mut slots, mut times, mut slot_of) =
            (Vec::new(), Vec::new(), Vec::new(), HashMap::new());
        for tagged in rows.metas().iter() {
            let key = match self.keys.entry(xxh3_128(tagged)) {
                hashbrown::hash_map::Entry::Occupied(known) => *known.get(),
                hashbrown::hash_map::Entry::Vacant(new) => {
                    *new.insert(rule.series_key(&RawValue::from_tagged(tagged)?.to_value()?))
                }
            };
            let slot = *slot_of.entry(key).or_insert(times.len());
            times.extend(
                (slot == times.len()).then(|| self.times.get(&key).copied().unwrap_or(self.floor_ms)),
            );
            keys.push(key);
            slots.push(slot);
        }
        let is_suspect = |&row: &usize| {
            let (meta, ms) = rows.meta_and_time(row);
            let latest = &mut times[slots[meta]];
            std::mem::replace(latest, ms.max(*latest)) >= ms
        };
        let suspects = (0..rows.len()).filter(is_suspect).collect();
        self.times.extend(slot_of.into_iter().map(|(key, slot)| (key, times[slot])));
        Ok((keys, suspects))
    }
}
