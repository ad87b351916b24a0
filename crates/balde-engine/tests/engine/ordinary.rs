//! An ordinary collection against a list of documents, through random writes, index changes and
//! restarts. Queries run on both, and no index may change an answer.
//!
//! Documents have `a` of any shape, `b` that is never an array, the string `s`, and small numbers in `u`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use balde_engine::{Action, Config, Hint, Modify, Statement};
use balde_query::{Batches, Code};
use balde_value::testing::Generator;
use balde_value::{Document, Regex, Value, Vector, doc};

use crate::harness::Harness;

fn one_field(name: &str, value: impl Into<Value>) -> Document {
    Document::from_iter([(name.into(), value.into())])
}

fn ignoring_case() -> Document {
    doc! {"locale": "en", "strength": 2}
}

#[derive(Clone)]
struct Index {
    specification: Document,
    /// A filter for the documents that it holds, where that is simple to say.
    members: Option<Document>,
    /// The keys that no two documents may share.
    unique_keys: fn(&Document) -> Vec<Value>,
    is_hidden: bool,
}

fn all_indexes() -> Vec<Index> {
    let index = |key: Document, options: Document| {
        let members = options.get("partialFilterExpression").as_document().cloned().unwrap_or_default();
        let members = (!options.contains("sparse")).then_some(members);
        let mut specification = doc! {"name": format!("{key} {options}"), "key": key};
        specification.extend(options);
        Index { specification, members, unique_keys: |_| Vec::new(), is_hidden: false }
    };
    let plain = |key| index(key, doc! {});
    let partial = |key, filter: Document| index(key, doc! {"partialFilterExpression": filter});
    let exists = |name| one_field(name, doc! {"$exists": true});
    vec![
        plain(doc! {"a": 1}),
        plain(doc! {"a": -1, "b": 1}),
        plain(doc! {"b": 1, "a": -1}),
        plain(doc! {"b": -1}),
        plain(doc! {"a.x": 1, "a.y": -1}),
        plain(doc! {"a.0": 1}),
        plain(doc! {"s": -1, "b": 1}),
        plain(doc! {"b": 1, "s": 1, "_id": -1}),
        plain(doc! {"b": "hashed"}),
        plain(doc! {"s": "hashed", "b": -1}),
        index(doc! {"s": 1, "b": -1}, doc! {"collation": ignoring_case()}),
        index(doc! {"a": 1}, doc! {"collation": ignoring_case()}),
        index(doc! {"a.x": 1}, doc! {"sparse": true}),
        Index { members: Some(exists("a")), ..index(doc! {"a": -1}, doc! {"sparse": true}) },
        partial(doc! {"a": 1}, doc! {"b": doc! {"$gt": 1}}),
        partial(doc! {"b": 1}, doc! {"a": doc! {"$lte": 2}}),
        partial(doc! {"b": 1}, doc! {"a.x": doc! {"$type": "number"}}),
        partial(doc! {"s": 1}, doc! {"$or": vec![exists("a.y").into(), doc! {"b": Value::Null}.into()]}),
        Index {
            members: Some(exists("u")),
            unique_keys: |document| match document.get("u") {
                Value::Missing => Vec::new(),
                u => u.as_array().map_or_else(|| vec![u.clone()], <[Value]>::to_vec),
            },
            ..index(doc! {"u": 1}, doc! {"unique": true, "sparse": true})
        },
        Index {
            unique_keys: |document| {
                let text = document.get("s").as_str().map(str::to_lowercase);
                Vec::from_iter((*document.get("b") == 1.into()).then(|| Value::from(text).or_null()))
            },
            ..index(
                doc! {"s": -1},
                doc! {"unique": true, "collation": ignoring_case(), "partialFilterExpression": doc! {"b": 1}},
            )
        },
    ]
}

impl Index {
    fn name(&self) -> &Value {
        self.specification.get("name")
    }

    fn clashes(&self, a: &Document, b: &Document) -> bool {
        (self.unique_keys)(a).iter().any(|key| (self.unique_keys)(b).contains(key))
    }
}

struct Model {
    random: Generator,
    harness: Harness,
    /// In the order of insertion.
    documents: Vec<Document>,
    indexes: Vec<Index>,
    /// One long key or one array changes how an index is used for good, so some runs have none.
    has_long_text: bool,
    has_arrays: bool,
    keys_examined: usize,
}

/// Random values and queries.
impl Model {
    fn text(&mut self) -> Value {
        let is_long = self.has_long_text && self.random.one_in(3);
        let start = "a".repeat(if is_long { self.random.pick(&[1000, 1001, 1002, 3000]) } else { 0 });
        (start + self.random.pick(&["", "a", "A", "ab", "aB", "b", "B"])).into()
    }

    fn scalar(&mut self) -> Value {
        match self.random.rng.u8(..10) {
            0 => Value::Null,
            1 => self.text(),
            2 => self.random.pick(&[1.0, 1.5, -0.0, f64::NAN, f64::INFINITY]).into(),
            3 => self.random.pick(&[
                Value::Int64(2),
                true.into(),
                Value::Date(1),
                Value::MinKey,
                Value::MaxKey,
            ]),
            _ => self.random.rng.i32(0..4).into(),
        }
    }

    fn or_missing(&mut self, value: Value) -> Value {
        if self.random.one_in(5) { Value::Missing } else { value }
    }

    fn value(&mut self, depth: usize) -> Value {
        match self.random.rng.u8(..if depth == 0 { 1 } else { 4 }) {
            1 => {
                let (x, y) = (self.value(depth - 1), self.scalar());
                doc! {"x": self.or_missing(x), "y": self.or_missing(y)}.into()
            }
            2 | 3 if self.has_arrays => {
                (0..self.random.rng.usize(..4)).map(|_| self.value(depth - 1)).collect()
            }
            _ => self.scalar(),
        }
    }

    fn value_of(&mut self, field: &str) -> Value {
        match field {
            "_id" => self.random.rng.i32(..).rem_euclid(80).into(),
            "u" if self.random.one_in(4) => vec![self.value_of("_id"), self.value_of("_id")].into(),
            "u" => self.value_of("_id"),
            "s" => self.text(),
            "a" => self.value(3),
            _ => self.scalar(),
        }
    }

    fn document(&mut self, id: Value) -> Document {
        let mut document = doc! {"_id": id};
        for field in ["a", "b", "s", "u"] {
            let value = self.value_of(field);
            document.push(field, self.or_missing(value));
        }
        document
    }

    fn condition(&mut self, path: &str, depth: usize) -> Document {
        let operand = |model: &mut Model| match path.starts_with('a') {
            true => model.value(usize::from(depth % 2 == 1)),
            false => model.value_of(path),
        };
        let bound =
            |model: &mut Model, names: [&str; 2]| one_field(model.random.pick(&names), operand(model));
        match self.random.rng.u8(..if depth > 0 && path.starts_with('a') { 13 } else { 10 }) {
            0 | 1 => doc! {"$eq": operand(self)},
            2 => doc! {"$in": (0..self.random.rng.usize(..4)).map(|_| operand(self)).collect::<Value>()},
            3 => bound(self, ["$gt", "$gte"]),
            4 => bound(self, ["$lt", "$lte"]),
            5 | 6 => bound(self, ["$gt", "$gte"]).into_iter().chain(bound(self, ["$lt", "$lte"])).collect(),
            7 => self.random.pick(&[
                doc! {"$exists": true},
                doc! {"$exists": false},
                doc! {"$eq": Value::Null},
            ]),
            8 => doc! {"$ne": operand(self)},
            9 => {
                let end = self.random.pick(&["", "b", "b?", "b*$", "b{0}", "b|B", "[bB]", "b(?#)?"]);
                let pattern = format!("^{}{end}", self.text().as_str().unwrap()).into();
                doc! {"$regex": Value::Regex(Regex { pattern, options: self.random.pick(&["", "", "i"]).into() }.into())}
            }
            10 => {
                doc! {"$elemMatch": doc! {"x": self.condition(path, depth - 1), "y": self.condition("b", 0)}}
            }
            _ => doc! {"$elemMatch": self.condition(path, depth - 1)},
        }
    }

    fn filter(&mut self, depth: usize) -> Document {
        if depth > 0 && self.random.one_in(2) {
            let name = self.random.pick(&["$and", "$and", "$or"]);
            return one_field(name, Value::from_iter([self.filter(depth - 1), self.filter(depth - 1)]));
        }
        let path =
            self.random.pick(&["a", "a", "a", "a.x", "a.y", "a.0", "b", "b", "b", "s", "s", "u", "_id"]);
        let depth = self.random.rng.usize(1..3);
        one_field(path, self.condition(path, depth))
    }

    /// It ends in `_id`, so there is one right order.
    fn sort(&mut self) -> Document {
        let fields =
            self.random.pick(&[&[][..], &["a"], &["b"], &["s"], &["b", "s"], &["s", "b"], &["a", "b"]]);
        fields
            .iter()
            .chain(&["_id"])
            .map(|&field| (field.into(), self.random.pick(&[1, -1]).into()))
            .collect()
    }

    fn collation(&mut self) -> Document {
        if self.random.one_in(4) { ignoring_case() } else { Document::new() }
    }
}

impl Model {
    /// What a pipeline gives on the list.
    fn scan(&self, pipeline: &[Value], collation: &Document) -> Vec<Value> {
        let list = Batches(vec![Vector::Values(self.documents.iter().cloned().map(Value::from).collect())]);
        self.harness.run_collated(&list, pipeline, collation).unwrap().0
    }

    /// Puts `new` at `place` or at the end, unless that would make a duplicate key.
    fn put(&mut self, place: Option<usize>, new: Document) -> Option<Code> {
        let mut others = self.documents.iter().enumerate().filter(|(at, _)| Some(*at) != place);
        if others.any(|(_, other)| {
            other.get("_id") == new.get("_id") || self.indexes.iter().any(|index| index.clashes(other, &new))
        }) {
            return Some(Code::DUPLICATE_KEY);
        }
        match place {
            Some(place) => self.documents[place] = new,
            None => self.documents.push(new),
        }
        None
    }

    fn insert(&mut self) {
        let (mut bytes, mut error) = (Vec::new(), None);
        for _ in 0..self.random.rng.usize(1..8) {
            let id = self.value_of("_id");
            let document = self.document(id);
            bytes.push(document.to_bytes());
            error = error.or_else(|| self.put(None, document));
        }
        let report =
            self.harness.write(Statement::Insert(&bytes.iter().map(Vec::as_slice).collect::<Vec<_>>()));
        assert_eq!(report.first_error().err().map(|error| error.code), error);
    }

    /// Runs a statement, and checks how many documents it matched or why it failed.
    fn modify(&self, statement: Modify, matched: usize, error: Option<Code>) {
        let filter = statement.filter.clone();
        let (_, effect) = self.harness.write(Statement::Modify(statement)).effects.remove(0);
        let expected = (if error.is_none() { matched } else { 0 }, error);
        assert_eq!((effect.matched, effect.error.map(|error| error.code)), expected, "{filter}");
    }

    /// A random statement, and the places of the documents that it has to change.
    fn search(&mut self, action: Action, many: bool) -> (Modify, Vec<usize>) {
        let (filter, collation) = (self.filter(1), self.collation());
        let (mut pipeline, sort) = (
            vec![doc! {"$match": filter.clone()}],
            if many {
                doc! {}
            } else {
                self.sort()
            },
        );
        if !many {
            pipeline.extend([doc! {"$sort": sort.clone()}, doc! {"$limit": 1}]);
        }
        let found = self.scan(&Vec::from_iter(pipeline.into_iter().map(Value::from)), &collation);
        let is_found =
            |at: &usize| found.iter().any(|each| each.field("_id") == self.documents[*at].get("_id"));
        let places = (0..self.documents.len()).filter(is_found).collect();
        (Modify { many, sort, collation: Some(collation), ..Modify::new(filter, action) }, places)
    }

    fn update(&mut self) {
        // Which of many documents meets a duplicate key first is not fixed, so only one may.
        let field = self.random.pick(&["a", "a", "b", "s", "u"]);
        let (many, value) = (field == "a" && self.random.one_in(2), self.value_of(field));
        let value = self.or_missing(value);
        let change = match value.is_missing() {
            true => doc! {"$unset": one_field(field, 1)},
            false => doc! {"$set": one_field(field, value.clone())},
        };
        let (statement, places) =
            self.search(Action::update(change.into(), Vec::new(), doc! {}, false).unwrap(), many);
        let error = places.iter().find_map(|&place| {
            let mut new = self.documents[place].clone();
            new.set(field, value.clone());
            self.put(Some(place), new)
        });
        self.modify(statement, places.len(), error);
    }

    fn upsert(&mut self) {
        let id = self.value_of("_id");
        let (new, place) =
            (self.document(id.clone()), self.documents.iter().position(|each| *each.get("_id") == id));
        let action = Action::update(new.clone().into(), Vec::new(), doc! {}, true).unwrap();
        let error = self.put(place, new);
        self.modify(Modify::new(doc! {"_id": id}, action), usize::from(place.is_some()), error);
    }

    fn delete(&mut self) {
        let many = self.random.one_in(5);
        let (statement, places) = self.search(Action::Delete, many);
        places.iter().rev().for_each(|&place| drop(self.documents.remove(place)));
        self.modify(statement, places.len(), None);
    }

    fn change_index(&mut self) {
        let (index, database, name) =
            (self.random.pick(&all_indexes()), self.harness.database(), &self.harness.name);
        match self.indexes.iter().position(|own| own.name() == index.name()) {
            Some(place) if self.random.one_in(3) => {
                self.indexes[place].is_hidden ^= true;
                let change = doc! {"name": index.name().clone(), "hidden": self.indexes[place].is_hidden};
                database.modify(name, &doc! {"index": change}).unwrap();
            }
            Some(place) => {
                database.drop_indexes(name, index.name()).unwrap();
                self.indexes.remove(place);
            }
            None => {
                let clashes = |at: usize| {
                    self.documents[..at].iter().any(|other| index.clashes(other, &self.documents[at]))
                };
                let error = (0..self.documents.len()).any(clashes).then_some(Code::DUPLICATE_KEY);
                assert_eq!(
                    self.harness.create_index(&index.specification).err().map(|error| error.code),
                    error
                );
                self.indexes.extend(error.is_none().then_some(index));
            }
        }
    }

    fn check_contents(&self) {
        let stored = Value::from(self.harness.run(&[]).unwrap().0);
        let expected = Value::from_iter(self.documents.iter().cloned());
        assert!(stored.is_identical(&expected), "{stored}\nis not\n{expected}");
        let (database, name) = (self.harness.database(), &self.harness.name);
        let (collection, context) = (database.existing(name).unwrap(), Arc::new(database.context()));
        assert_eq!(
            database.validate(&collection, &context).unwrap(),
            (self.documents.len() as u64, Vec::new())
        );
        assert_eq!(collection.entry.indexes.len(), self.indexes.len() + 1);
    }

    /// Runs a random query as the planner likes, and through each index.
    fn check_query(&mut self) {
        let (filter, collation, mut sort) = (self.filter(2), self.collation(), self.sort());
        let limit = self.random.pick(&[1, 3, 100]);
        let mut pipeline = vec![doc! {"$match": if self.random.one_in(10) { doc! {} } else { filter }}];
        // Few indexes give an order that ends in `_id`. Without it, documents may tie but their keys are fixed.
        if sort.len() > 1 && !sort.contains("a") && collation.is_empty() && self.random.rng.bool() {
            sort.remove("_id");
            let key = |(field, _): (&_, _)| doc! {"$ifNull": vec![format!("${field}").into(), Value::Null]};
            let keys = doc! {"$project": doc! {"_id": sort.iter().map(key).collect::<Value>()}};
            pipeline.extend([doc! {"$sort": sort}, doc! {"$limit": limit}, keys]);
        } else {
            pipeline.extend([
                doc! {"$sort": sort},
                doc! {"$limit": limit},
                doc! {"$project": doc! {"_id": 1}},
            ]);
        }
        let pipeline: Vec<Value> = pipeline.into_iter().map(Value::from).collect();
        let offered = self.indexes.iter().filter(|index| !index.is_hidden);
        let hints = offered.filter_map(|index| Some((index.name().clone(), index.members.clone()?)));
        for (index, members) in
            hints.chain([(Value::Missing, doc! {}), ("_id_".into(), doc! {})]).collect::<Vec<_>>()
        {
            let expected =
                self.scan(&[&[doc! {"$match": members}.into()], &pipeline[..]].concat(), &collation);
            let source = self.harness.source(&Hint { index: index.clone(), ..Hint::default() });
            let (found, context) = self.harness.run_collated(&*source, &pipeline, &collation).unwrap();
            assert_eq!(found, expected, "{pipeline:?} with the hint {index} and the collation {collation}");
            self.keys_examined +=
                usize::from(index.is_missing()) * context.counts.keys_examined.load(Relaxed);
        }
    }
}

#[test]
fn writes_and_indexes_agree_with_a_list() {
    for seed in 0..6 {
        println!("seed {seed}");
        let mut model = Model {
            random: Generator::new(seed),
            harness: Harness::with_options(Config::for_memory(128 << 20), &doc! {}),
            documents: Vec::new(),
            indexes: Vec::new(),
            has_long_text: seed % 2 == 1,
            has_arrays: seed % 3 != 0,
            keys_examined: 0,
        };
        for _ in 0..250 {
            match model.random.rng.u8(..60) {
                0 => model.harness.restart(model.random.rng.bool()),
                1..12 => model.change_index(),
                12..26 => model.insert(),
                26..42 => model.update(),
                42..52 => model.upsert(),
                _ => model.delete(),
            }
            model.check_contents();
            model.check_query();
        }
        assert!(model.keys_examined > 100, "the planner hardly used an index");
    }
}
