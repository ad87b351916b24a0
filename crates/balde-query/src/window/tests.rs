//! Results must not depend on how rows are cut into batches, on their form, or on memory. These
//! tests feed the stage directly, because the sort before it would choose the batches itself.

use std::sync::Arc;

use balde_value::testing::Generator;
use balde_value::vector::Docs;
use balde_value::{Document, Type, Value, Vector, doc};

use crate::exec::{self, Input, Stream};
use crate::stages::Stage;
use crate::{Batches, Code, Context, MemoryPool, Parser, Result};

const AMPLE_BYTES: usize = 1 << 30;

fn context(memory_bytes: usize) -> Context {
    Context::new(MemoryPool::new(memory_bytes, std::env::temp_dir()), 0)
}

/// The output for each row of `batches`, which are sorted by `p` and `t`.
fn run(output: &Document, batches: Vec<Vector>, context: Context) -> Result<Vec<Value>> {
    let context = Arc::new(context);
    let stage = doc! {"partitionBy": "$p", "sortBy": doc! {"t": 1}, "output": doc! {"o": output.clone()}};
    let stages = Parser::new(context.clone()).window_fields(&stage.into())?;
    let [Stage::Sort(_), Stage::Operator(operator)] = &stages[..] else {
        panic!("expected a sort and an operator")
    };
    let mut stream =
        operator.clone().open(Input::from_stream(exec::ready(batches.into_iter(), ()), &context))?;
    collect(&mut stream, |batch| batch.field("o"))
}

fn collect(stream: &mut dyn Stream, part: impl Fn(&Vector) -> Vector) -> Result<Vec<Value>> {
    let mut results = Vec::new();
    while let Some(batch) = stream.next()? {
        results.extend(part(&batch).to_values().into_vec());
    }
    Ok(results)
}

fn over(mut function: Document, kind: &str, lower: impl Into<Value>, upper: impl Into<Value>) -> Document {
    let bounds = Document::from_iter([(kind.into(), Value::from_iter([lower.into(), upper.into()]))]);
    function.push("window", bounds);
    function
}

fn accumulators() -> Vec<Document> {
    let names = [
        "$sum",
        "$avg",
        "$min",
        "$max",
        "$first",
        "$last",
        "$push",
        "$addToSet",
        "$stdDevPop",
        "$stdDevSamp",
    ];
    let call = |name: &str, argument: Value| Document::from_iter([(name.into(), argument)]);
    let mut calls = names.map(|name| call(name, "$x".into())).to_vec();
    calls.push(doc! {"$count": doc! {}});
    calls.push(doc! {"$covarianceSamp": Value::from_iter(["$t", "$x"])});
    calls.extend(
        ["$derivative", "$integral", "$minMaxScaler"].map(|name| call(name, doc! {"input": "$x"}.into())),
    );
    calls.extend(
        ["$firstN", "$lastN", "$minN", "$maxN"].map(|name| call(name, doc! {"input": "$x", "n": 3}.into())),
    );
    let ranked = doc! {"output": "$t", "sortBy": doc! {"x": -1, "t": 1}, "n": 2};
    calls.extend(["$topN", "$bottomN"].map(|name| call(name, ranked.clone().into())));
    calls.push(doc! {"$top": doc! {"output": "$t", "sortBy": doc! {"x": 1}}});
    calls.push(doc! {"$median": doc! {"input": "$x", "method": "discrete"}});
    calls.push(doc! {"$percentile": doc! {"input": "$x", "p": Value::from_iter([0.0, 0.3, 1.0]), "method": "continuous"}});
    calls
}

fn windowless() -> Vec<Document> {
    vec![
        doc! {"$rank": doc! {}},
        doc! {"$denseRank": doc! {}},
        doc! {"$documentNumber": doc! {}},
        doc! {"$locf": "$x"},
        doc! {"$linearFill": "$x"},
        doc! {"$expMovingAvg": doc! {"input": "$x", "N": 3}},
        doc! {"$shift": doc! {"output": "$x", "by": 4}},
        doc! {"$shift": doc! {"output": "$x", "by": -2, "default": 0}},
    ]
}

/// Sums round differently in a different order, and a set has no order.
fn agrees(a: &Value, b: &Value, is_set: bool) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) if is_set => {
            a.len() == b.len() && a.iter().all(|item| b.contains(item))
        }
        _ => {
            a == b || a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1e-9 * (1.0 + a.abs()))
        }
    }
}

struct Table {
    partitions: Vec<i32>,
    times: Vec<i32>,
    values: Vec<Value>,
}

impl Table {
    fn random(random: &mut Generator) -> Table {
        let (len, partition_rows, least_step) =
            (random.pick(&[1, 12, 90]), random.pick(&[2, 10, 1000]), random.pick(&[0, 1]));
        let numbers = [Type::Double, Type::Int32, Type::Int64, Type::Decimal];
        let types = random.pick(&[&numbers[..1], &numbers[1..2], &numbers[..3], &numbers]);
        let has_gaps = random.one_in(2);
        let mut table = Table { partitions: Vec::new(), times: Vec::new(), values: Vec::new() };
        let (mut partition, mut time) = (0, 0);
        for _ in 0..len {
            (partition, time) = if random.one_in(partition_rows) {
                (partition + 1, 0)
            } else {
                (partition, time + random.rng.i32(least_step..3))
            };
            let int = random.rng.i64(-9..9);
            table.partitions.push(partition);
            table.times.push(time);
            table.values.push(match random.pick(types) {
                _ if has_gaps && random.one_in(2) => random.pick(&[Value::Null, Value::Missing]),
                Type::Double => (int as f64 / 4.0).into(),
                Type::Decimal => Value::Decimal(int.into()),
                ty => Value::from_integer(ty, int),
            });
        }
        table
    }

    fn batch(&self, rows: std::ops::Range<usize>, mut form: impl FnMut(&[Value]) -> Vector) -> Vector {
        let ints = |ints: &[i32]| ints.iter().map(|&int| int.into()).collect::<Vec<Value>>();
        let columns = [("p", ints(&self.partitions)), ("t", ints(&self.times)), ("x", self.values.clone())];
        Vector::Docs(Docs::new(
            rows.len(),
            columns.map(|(name, values)| (name.into(), form(&values[rows.clone()]))),
        ))
    }

    fn plain(&self, rows: std::ops::Range<usize>) -> Vec<Vector> {
        vec![self.batch(rows, |values| Vector::Values(values.to_vec().into()))]
    }

    fn random_batches(&self, random: &mut Generator) -> Vec<Vector> {
        let (mut batches, mut start, most) = (Vec::new(), 0, random.pick(&[1, 4, 30]));
        while start < self.values.len() {
            let end = self.values.len().min(start + random.rng.usize(1..=most));
            batches.push(self.batch(start..end, |values| random.vector(values)));
            start = end;
        }
        batches
    }
}

/// Two offsets in order. Nothing is unbounded.
fn random_bounds(random: &mut Generator) -> [Option<i32>; 2] {
    let lower = random.rng.i32(-8..4);
    [lower, lower + random.rng.i32(0..12)].map(|offset| (!random.one_in(3)).then_some(offset))
}

fn bound(offset: Option<i32>) -> Value {
    offset.map_or("unbounded".into(), Value::from)
}

#[test]
fn batches_and_forms_do_not_change_results() {
    for seed in 0..6000 {
        let random = &mut Generator::new(seed);
        let (table, [lower, upper]) = (Table::random(random), random_bounds(random));
        let output = match random.one_in(4) {
            true => random.pick(&windowless()),
            false => over(
                random.pick(&accumulators()),
                random.pick(&["documents", "range"]),
                bound(lower),
                bound(upper),
            ),
        };
        let expected = run(&output, table.plain(0..table.values.len()), context(AMPLE_BYTES));
        let actual = run(&output, table.random_batches(random), context(AMPLE_BYTES));
        let is_same = match (&expected, &actual) {
            (Ok(expected), Ok(actual)) => {
                let agrees =
                    |(a, b): (&Value, &Value)| a.ty() == b.ty() && agrees(a, b, output.contains("$addToSet"));
                expected.len() == actual.len() && expected.iter().zip(actual).all(agrees)
            }
            _ => expected.is_err() && actual.is_err(),
        };
        assert!(is_same, "seed {seed}, {output:?}: expected {expected:?}, got {actual:?}");
    }
}

#[test]
fn a_sliding_window_equals_its_rows_taken_as_a_whole() -> Result<()> {
    for seed in 0..600 {
        let random = &mut Generator::new(seed);
        let (table, [lower, upper]) = (Table::random(random), random_bounds(random));
        let (function, kind) = (random.pick(&accumulators()), random.pick(&["documents", "range"]));
        let output = over(function.clone(), kind, bound(lower), bound(upper));
        // These refuse gaps, or read the current row too.
        let results = run(&output, table.random_batches(random), context(AMPLE_BYTES));
        let Some(results) = results.ok().filter(|_| !function.contains("$minMaxScaler")) else { continue };
        let place = |row: usize| if kind == "range" { table.times[row] } else { row as i32 };
        for (row, actual) in results.iter().enumerate() {
            let reach = lower.unwrap_or(i32::MIN)..=upper.unwrap_or(i32::MAX);
            let is_inside = |&other: &usize| {
                table.partitions[other] == table.partitions[row]
                    && reach.contains(&(place(other) - place(row)))
            };
            let inside: Vec<usize> = (0..results.len()).filter(is_inside).collect();
            let Some(&first) = inside.first() else { continue };
            let whole = over(function.clone(), "documents", "unbounded", "unbounded");
            let expected = &run(&whole, table.plain(first..first + inside.len()), context(AMPLE_BYTES))?[0];
            let is_same = agrees(expected, actual, function.contains("$addToSet"));
            assert!(is_same, "seed {seed}, {output:?}, row {row}: expected {expected}, got {actual}");
        }
    }
    Ok(())
}

/// One partition of 4 MB, which is nearly all padding.
fn large_partition() -> Vec<Vector> {
    let row = |t: i32| doc! {"t": t, "x": t % 17, "padding": format!("{t:1000}")}.into();
    let batch = |start: i32| Vector::Values((start..start + 100).map(row).collect());
    (0..4000).step_by(100).map(batch).collect()
}

#[test]
fn a_partition_larger_than_memory_spills() -> Result<()> {
    let outputs = [
        doc! {"$avg": "$x"},
        over(doc! {"$sum": "$x"}, "documents", "current", "unbounded"),
        over(doc! {"$max": "$x"}, "range", 0, 3000),
    ];
    for output in outputs {
        let expected = run(&output, large_partition(), context(AMPLE_BYTES))?;
        assert_eq!(run(&output, large_partition(), context(1 << 20))?, expected);

        let mut diskless = context(1 << 20);
        diskless.allow_disk_use = false;
        assert_eq!(run(&output, large_partition(), diskless).unwrap_err().code, Code::DISK_USE_NOT_ALLOWED);
    }
    Ok(())
}

#[test]
fn windows_that_do_not_look_far_ahead_stream() -> Result<()> {
    let mut outputs = windowless();
    for function in accumulators() {
        outputs.push(over(function.clone(), "range", -5, 5));
        let keeps_all = ["$push", "$median", "$percentile"].iter().any(|name| function.contains(name));
        outputs.extend((!keeps_all).then(|| over(function, "documents", "unbounded", "current")));
    }
    for output in outputs {
        let mut diskless = context(1 << 20);
        diskless.allow_disk_use = false;
        assert_eq!(run(&output, large_partition(), diskless)?.len(), 4000);
    }
    Ok(())
}

#[test]
fn a_window_whose_own_values_exceed_memory_fails() {
    let output = over(doc! {"$max": "$padding"}, "documents", "current", "unbounded");
    assert_eq!(
        run(&output, large_partition(), context(1 << 20)).unwrap_err().code,
        Code::EXCEEDED_MEMORY_LIMIT
    );
}

#[test]
fn earlier_outputs_survive_a_spill() -> Result<()> {
    let nothing = doc! {"$shift": doc! {"output": "$absent", "by": 1, "default": "$$REMOVE"}};
    let output = doc! {"nothing": nothing, "rank": doc! {"$rank": doc! {}}, "a.mean": doc! {"$avg": "$x"}};
    let key = doc! {"$lt": Value::from_iter([Value::from("$t"), 3000.into()])};
    let stage =
        doc! {"$setWindowFields": doc! {"partitionBy": key, "sortBy": doc! {"x": 1}, "output": output}};
    let [in_memory, spilled] = [AMPLE_BYTES, 1 << 20].map(|memory_bytes| {
        let context = Arc::new(context(memory_bytes));
        let pipeline = Parser::new(context.clone()).pipeline(&[stage.clone().into()])?;
        collect(&mut *pipeline.open(&Batches(large_partition()), &context)?, Vector::clone)
    });
    assert!(in_memory? == spilled?);
    Ok(())
}
