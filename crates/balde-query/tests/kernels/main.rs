//! Typed kernels must agree with the general path. Each pipeline runs on random documents in
//! columns of random forms, and again on one plain document at a time, which no kernel takes.

mod accumulators;
mod dates;
mod stages;

use std::sync::Arc;

use balde_query::{Batches, Context, MemoryPool, Parser, Result};
use balde_value::testing::Generator;
use balde_value::vector::Docs;
use balde_value::{Document, Type, Value, Vector, doc};

const FIELDS: [&str; 3] = ["a", "b", "c"];

fn run(pipeline: &[Value], batches: Vec<Vector>, memory_bytes: usize) -> Result<Vec<Value>> {
    let context = Arc::new(Context::new(MemoryPool::new(memory_bytes, std::env::temp_dir()), 0));
    let mut stream = Parser::new(context.clone()).pipeline(pipeline)?.open(&Batches(batches), &context)?;
    let mut results = Vec::new();
    while let Some(batch) = stream.next()? {
        results.extend(batch.to_values().into_vec());
    }
    Ok(results)
}

/// Like `is_identical`, but a NaN's bits and a decimal's last digits depend on the order of a sum.
fn agrees(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agrees(a, b))
        }
        (Value::Document(a), Value::Document(b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.0 == b.0 && agrees(a.1, b.1))
        }
        (Value::Decimal(a), Value::Decimal(b)) if a.parts().is_some() => {
            a.to_f64() == b.to_f64() || (a.to_f64() / b.to_f64() - 1.0).abs() < 1e-12
        }
        _ => a.is_identical(b) || a.ty() == b.ty() && a.is_nan() && b.is_nan(),
    }
}

struct Cases(Generator);

impl Cases {
    fn batch(&mut self, types: Option<&[Type]>) -> Vector {
        let len = self.0.pick(&[3, 40, 600]);
        let fields = FIELDS.map(|name| {
            let values = match types {
                Some(types) => self.0.column_of(len, types),
                None => self.0.column(len),
            };
            (name.into(), self.0.vector(&values))
        });
        Vector::Docs(Docs::new(len, fields))
    }

    fn path(&mut self) -> String {
        let field = self.0.pick(&FIELDS);
        if self.0.one_in(5) { format!("{field}.{}", self.0.pick(&["a", "b", "0"])) } else { field.into() }
    }

    fn constant(&mut self) -> Value {
        let ty = self.0.pick(&[Type::Int32, Type::Int64, Type::Double, Type::Double, Type::Date, Type::Null]);
        let value = if self.0.one_in(3) { self.0.value(1).or_null() } else { self.0.value_of(ty, 0) };
        if matches!(value, Value::Undefined | Value::Regex(_)) { Value::MinKey } else { value }
    }

    fn expression(&mut self, depth: usize) -> Value {
        if depth == 0 || self.0.one_in(5) {
            return if self.0.one_in(3) {
                doc! {"$literal": self.constant()}.into()
            } else {
                format!("${}", self.path()).into()
            };
        }
        let (name, count) = match self.0.rng.u8(..8) {
            0 => (
                self.0.pick(&["$abs", "$ceil", "$floor", "$sqrt", "$ln", "$exp", "$round", "$trunc", "$not"]),
                1,
            ),
            1 | 2 => (self.0.pick(&["$subtract", "$divide", "$mod", "$add", "$multiply", "$ifNull"]), 2),
            3 | 4 => (self.0.pick(&["$eq", "$ne", "$lt", "$lte", "$gt", "$gte"]), 2),
            5 => (self.0.pick(&["$add", "$multiply", "$cond", "$cond", "$and", "$or"]), 3),
            6 => {
                let operator = self.0.pick(&["$round", "$trunc"]);
                return one_field(operator, vec![self.expression(depth - 1), self.0.rng.i32(-1..3).into()]);
            }
            _ => {
                let unit = self.0.pick(&["millisecond", "second", "hour", "day", "week", "month"]);
                let zone = self.0.pick(&["UTC", "+05:30", "America/Sao_Paulo"]);
                let (date, size) = (self.expression(depth - 1), self.0.rng.i32(1..4));
                return one_field(
                    "$dateTrunc",
                    doc! {"date": date, "unit": unit, "binSize": size, "timezone": zone},
                );
            }
        };
        one_field(name, (0..count).map(|_| self.expression(depth - 1)).collect::<Value>())
    }

    fn filter(&mut self, depth: usize) -> Value {
        if depth > 0 && self.0.one_in(3) {
            let name = self.0.pick(&["$and", "$or", "$nor"]);
            return one_field(name, vec![self.filter(depth - 1), self.filter(depth - 1)]);
        }
        let name = self.0.pick(&["$eq", "$ne", "$lt", "$lte", "$gt", "$gte", "$in", "$nin", "$exists"]);
        let operand = match name {
            "$in" | "$nin" => (0..self.0.pick(&[0, 2, 30])).map(|_| self.constant()).collect(),
            _ => self.constant(),
        };
        one_field(&self.path(), one_field(name, operand))
    }

    /// Checks `count` pipelines, and returns how many of them did not fail.
    fn check(
        &mut self,
        count: usize,
        memory_bytes: usize,
        mut pipeline: impl FnMut(&mut Cases) -> Vec<Value>,
    ) -> usize {
        use Type::*;
        let mut succeeded = 0;
        for _ in 0..count {
            let types = self.0.pick(&[
                None,
                Some(&[Int32, Int64, Double, Null, Missing][..]),
                Some(&[Date, Date, Int32, Missing][..]),
            ]);
            let batches: Vec<Vector> = (0..self.0.rng.usize(1..4)).map(|_| self.batch(types)).collect();
            let documents: Vec<Value> =
                batches.iter().flat_map(|batch| batch.to_values().into_vec()).collect();
            let singly = documents.iter().map(|document| Vector::Const(document.clone(), 1)).collect();
            let pipeline = pipeline(self);
            match (run(&pipeline, batches, memory_bytes), run(&pipeline, singly, usize::MAX)) {
                (Ok(typed), Ok(general)) => {
                    assert_eq!(typed.len(), general.len(), "{pipeline:?}");
                    for (row, (typed, general)) in typed.iter().zip(&general).enumerate() {
                        assert!(
                            agrees(typed, general),
                            "{pipeline:?} gave {typed}, not {general}; row {row} was {:?}",
                            documents.get(row)
                        );
                    }
                    succeeded += 1;
                }
                (typed, general) => assert_eq!(
                    typed.is_ok(),
                    general.is_ok(),
                    "{pipeline:?}: {:?}",
                    typed.err().or(general.err())
                ),
            }
        }
        succeeded
    }
}

fn one_field(name: &str, value: impl Into<Value>) -> Value {
    Document::from_iter([(name.into(), value.into())]).into()
}

fn group(cases: &mut Cases) -> Value {
    let mut field = || Value::from(format!("${}", cases.path()));
    let (first, second, argument) = (field(), field(), field());
    let mut group =
        doc! {"_id": cases.0.pick(&[Value::Null, first.clone(), doc! {"x": first, "y": second}.into()])};
    for accumulator in ["sum", "avg", "min", "max", "first", "last"] {
        group.push(accumulator, one_field(&format!("${accumulator}"), argument.clone()));
    }
    group.push("n", doc! {"$sum": 1});
    one_field("$group", group)
}

#[test]
fn expressions() {
    let project = |cases: &mut Cases| vec![one_field("$project", doc! {"r": vec![cases.expression(2)]})];
    assert!(Cases(Generator::new(1)).check(2500, usize::MAX, project) > 800);
}

fn call(name: &str, arguments: &[Value]) -> Value {
    one_field(name, arguments.to_vec())
}

#[test]
fn conversions_bits_and_lookups() {
    let project = |cases: &mut Cases| {
        let (a, b) = (cases.expression(1), cases.expression(0));
        let expr = match cases.0.rng.u8(..8) {
            0 | 1 => {
                let names =
                    ["$toInt", "$toLong", "$toDouble", "$toDate", "$toBool", "$type", "$atan", "$acos"];
                call(cases.0.pick(&names), &[a])
            }
            2 => {
                let to = cases.0.pick(&["int", "long", "double", "date", "bool", "string"]);
                one_field("$convert", doc! {"input": a, "to": to, "onError": b, "onNull": "none"})
            }
            3 => {
                let int =
                    |input, to: &str| one_field("$convert", doc! {"input": input, "to": to, "onError": 5});
                call(cases.0.pick(&["$bitAnd", "$bitOr", "$bitXor"]), &[int(a, "int"), int(b, "long")])
            }
            4 => {
                call("$in", &[a, one_field("$literal", (0..3).map(|_| cases.constant()).collect::<Value>())])
            }
            5 => call("$mergeObjects", &["$$ROOT".into(), doc! {"z": a, "b": b}.into()]),
            6 => one_field("$getField", doc! {"field": "a", "input": b}),
            _ => {
                let index = cases.0.rng.i32(-3..3).into();
                let both = vec![call("$size", &["$a".into()]), call("$arrayElemAt", &["$a".into(), index])];
                call("$cond", &[call("$isArray", &["$a".into()]), both.into(), b])
            }
        };
        vec![one_field("$project", doc! {"r": vec![expr]})]
    };
    assert!(Cases(Generator::new(11)).check(1200, usize::MAX, project) > 600);
}

#[test]
fn loops_over_arrays() {
    let project = |cases: &mut Cases| {
        let (this, so_far) = (Value::from("$$this"), Value::from("$$value"));
        let items = Value::from(vec![Value::from("$a"), "$b".into(), "$c".into()]);
        let other = call("$cond", &["$b".into(), items, Value::Null]);
        let input = call("$cond", &[call("$isArray", &["$a".into()]), "$a".into(), other]);
        let body = call(cases.0.pick(&["$lt", "$add", "$ifNull"]), &[this.clone(), cases.expression(1)]);
        let expr = match cases.0.rng.u8(..3) {
            0 => one_field("$map", doc! {"input": input, "in": body}),
            1 => one_field("$filter", doc! {"input": input, "cond": body, "limit": cases.0.rng.i32(1..4)}),
            _ => {
                let step = call("$cond", &[body, doc! {"item": this, "rest": so_far.clone()}.into(), so_far]);
                one_field("$reduce", doc! {"input": input, "initialValue": "$c", "in": step})
            }
        };
        vec![one_field("$project", doc! {"r": vec![expr]})]
    };
    assert!(Cases(Generator::new(12)).check(400, usize::MAX, project) > 150);
}

#[test]
fn only_what_one_row_makes_is_bounded() {
    let project = |expr: Value, rows: usize| {
        let batch = Vector::Docs(Docs::new(rows, [("a".into(), Vector::Doubles(vec![1.0; rows].into()))]));
        run(&[one_field("$project", doc! {"r": expr})], vec![batch], usize::MAX).map_err(|error| error.code.0)
    };
    let so_far = Value::from("$$value");
    let twice = [so_far.clone(), so_far.clone()];
    let repeat = |initial: Value, step: Value| {
        let input = call("$range", &[0.into(), 300.into()]);
        project(one_field("$reduce", doc! {"input": input, "initialValue": initial, "in": step}), 1)
    };
    assert_eq!(repeat("ab".into(), call("$concat", &twice)), Err(146));
    assert_eq!(repeat("$a".into(), twice.to_vec().into()), Err(146));
    assert_eq!(repeat("$a".into(), doc! {"x": so_far.clone(), "y": so_far.clone()}.into()), Err(146));
    assert_eq!(repeat("$a".into(), doc! {"x": so_far}.into()), Err(15));

    let long = call("$concat", &[call("$toString", &["$a".into()]), "x".repeat(1 << 20).into()]);
    let lengths = project(call("$strLenBytes", &[long]), 300);
    assert_eq!(lengths, Ok(vec![doc! {"r": (1 << 20) + 1}.into(); 300]));
}

#[test]
fn filters() {
    assert_eq!(
        Cases(Generator::new(2)).check(1500, usize::MAX, |cases| vec![one_field("$match", cases.filter(2))]),
        1500
    );
}

#[test]
fn projections() {
    let project = |cases: &mut Cases| {
        let (stage, value) = cases.0.pick(&[
            ("$project", Value::Int32(0)),
            ("$project", 1.into()),
            ("$addFields", "$b".into()),
        ]);
        let last: Value = if value == 0.into() { value.clone() } else { format!("${}", cases.path()).into() };
        vec![one_field(
            stage,
            Document::from_iter([(cases.path().into(), value), (cases.path().into(), last)]),
        )]
    };
    assert!(Cases(Generator::new(3)).check(400, usize::MAX, project) > 200);
}

#[test]
fn groups() {
    assert_eq!(Cases(Generator::new(4)).check(500, usize::MAX, |cases| vec![group(cases)]), 500);
}

#[test]
fn groups_and_sorts_that_spill() {
    let sorted_groups = |cases: &mut Cases| {
        let by_key = [
            doc! {"$addFields": doc! {"key": doc! {"of": "$_id"}}},
            doc! {"$sort": doc! {"key": 1, "n": 1, "first": 1}},
        ];
        [group(cases)].into_iter().chain(by_key.map(Value::from)).collect()
    };
    assert!(Cases(Generator::new(5)).check(60, 24 << 10, sorted_groups) > 50);
}

#[test]
fn sorts_agree_with_a_stable_sort_of_values() {
    let mut cases = Cases(Generator::new(6));
    let not_arrays: Vec<Type> = Type::ALL.iter().copied().filter(|&ty| ty != Type::Array).collect();
    for round in 0..400 {
        let types =
            [&not_arrays[..], &[Type::Int32, Type::Double, Type::Int64, Type::Null, Type::String]][round % 2];
        let batches: Vec<Vector> = (0..cases.0.pick(&[1, 3, 40])).map(|_| cases.batch(Some(types))).collect();
        let keys: Vec<(&str, i32)> =
            FIELDS[..cases.0.rng.usize(1..4)].iter().map(|&name| (name, cases.0.pick(&[1, -1]))).collect();
        let (limit, memory_bytes) = (cases.0.pick(&[1, 50, 1 << 30]), cases.0.pick(&[usize::MAX, 64 << 10]));

        let mut expected: Vec<Value> =
            batches.iter().flat_map(|batch| batch.to_values().into_vec()).collect();
        for &(name, direction) in keys.iter().rev() {
            let key = |document: &Value| document.field(name).clone().or_null();
            expected.sort_by(|a, b| if direction > 0 { key(a).cmp(&key(b)) } else { key(b).cmp(&key(a)) });
        }
        expected.truncate(limit as usize);
        let sort: Document = keys.iter().map(|&(name, direction)| (name.into(), direction.into())).collect();
        let sorted =
            run(&[one_field("$sort", sort), one_field("$limit", limit)], batches, memory_bytes).unwrap();
        assert!(Value::from(sorted).is_identical(&expected.into()), "round {round}: {keys:?}, limit {limit}");
    }
}
