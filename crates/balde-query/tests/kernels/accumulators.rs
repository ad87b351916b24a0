//! Accumulators with a state per group: in runs, row by row, spilled, and against plain models.

use super::*;

const MUCH_MEMORY: usize = 1 << 40;

fn doubles(name: &str, numbers: &[f64]) -> (balde_value::Str, Vector) {
    (name.into(), Vector::Doubles(numbers.to_vec().into()))
}

/// `accumulator` over the field `a`, which holds `numbers`, for each of `groups` equal shares.
fn accumulate(accumulator: Document, numbers: &[f64], groups: usize, memory_bytes: usize) -> Vec<Value> {
    let batch = |(index, numbers): (usize, &[f64])| {
        let key = ("k".into(), Vector::Const(Value::Int32((index % groups) as i32), numbers.len()));
        Vector::Docs(Docs::new(numbers.len(), [key, doubles("a", numbers)]))
    };
    let pipeline =
        [one_field("$group", doc! {"_id": "$k", "r": accumulator}), one_field("$sort", doc! {"_id": 1})];
    let results = run(&pipeline, numbers.chunks(5000).enumerate().map(batch).collect(), memory_bytes);
    results.unwrap().iter().map(|result| result.field("r").clone()).collect()
}

fn percentile(method: &str, fractions: &[f64]) -> Document {
    let fractions: Value = fractions.iter().copied().collect();
    doc! {"$percentile": doc! {"input": "$a", "p": fractions, "method": method}}
}

fn gathering_group(cases: &mut Cases) -> Document {
    let n = cases.0.pick(&[1, 2, 7, 1000]);
    let order = match cases.0.pick(&[(1, None), (-1, None), (1, Some(-1))]) {
        (direction, None) => doc! {"b": direction},
        (direction, Some(second)) => doc! {"b": direction, "a": second},
    };
    let mut group = doc! {"_id": cases.0.pick(&[Value::Null, "$c".into()])};
    for name in ["push", "addToSet"] {
        group.push(name, one_field(&format!("${name}"), "$a"));
    }
    for name in ["firstN", "lastN", "minN", "maxN"] {
        group.push(name, one_field(&format!("${name}"), doc! {"input": "$a", "n": n}));
    }
    for name in ["top", "bottom"] {
        group.push(name, one_field(&format!("${name}"), doc! {"output": "$a", "sortBy": order.clone()}));
        let arguments = doc! {"output": vec![Value::from("$a")], "sortBy": order.clone(), "n": n};
        group.push(format!("{name}N"), one_field(&format!("${name}N"), arguments));
    }
    group.push("merged", doc! {"$mergeObjects": doc! {"a": "$a", "b": "$b"}});
    group.push("median", doc! {"$median": doc! {"input": "$a", "method": "discrete"}});
    group
}

#[test]
fn gathering_and_ranking() {
    let group = |cases: &mut Cases| vec![one_field("$group", gathering_group(cases))];
    assert!(Cases(Generator::new(11)).check(150, usize::MAX, group) > 120);
}

#[test]
fn states_survive_spilling() {
    let mut cases = Cases(Generator::new(12));
    for _ in 0..6 {
        let batch = |_| {
            let Vector::Docs(docs) = cases.batch(Some(&[Type::Int32, Type::String, Type::Missing])) else {
                unreachable!()
            };
            let keys = (0..docs.len()).map(|_| cases.0.rng.i32(0..400).into()).collect();
            Vector::Docs(docs.set(&"c".into(), Vector::from_values(keys)))
        };
        let batches: Vec<Vector> = (0..20).map(batch).collect();
        let mut group = gathering_group(&mut cases);
        group.set("_id", doc! {"c": "$c"});
        group.push(
            "byKey",
            doc! {"$lastN": doc! {"input": "$a", "n": doc! {"$add": vec![Value::from("$c"), 1.into()]}}},
        );
        let pipeline = [one_field("$group", group), one_field("$sort", doc! {"_id": 1})];
        let [spilled, whole] =
            [1 << 20, MUCH_MEMORY].map(|bytes| Value::from(run(&pipeline, batches.clone(), bytes).unwrap()));
        assert!(agrees(&spilled, &whole), "{pipeline:?}");
    }
}

#[test]
fn one_group_that_outgrows_memory_fails() {
    let batch = Vector::Docs(Docs::new(5000, [doubles("a", &[1.0; 5000])]));
    let pipeline = [one_field("$group", doc! {"_id": 1, "r": doc! {"$push": "$a"}})];
    let error = run(&pipeline, vec![batch; 20], 1 << 20).unwrap_err();
    assert_eq!(error.code, balde_query::Code::EXCEEDED_MEMORY_LIMIT);
}

#[test]
fn deviations_are_accurate_far_from_zero() {
    let numbers: Vec<f64> = (0..40_000).map(|index| 1e9 + f64::from(index % 2) * 4.0).collect();
    let deviation = accumulate(doc! {"$stdDevPop": "$a"}, &numbers, 1, MUCH_MEMORY)[0].as_f64().unwrap();
    assert!((deviation - 2.0).abs() < 1e-12, "{deviation}");
    assert_eq!(accumulate(doc! {"$stdDevSamp": "$a"}, &[0.1; 12_345], 1, MUCH_MEMORY), [Value::Double(0.0)]);
}

#[test]
fn exact_percentiles() {
    let (numbers, fractions) = ([40.0, f64::NAN, 10.0, 30.0, 20.0], [0.5, 1.0, 0.0, 0.75, 0.25]);
    let result = |method| accumulate(percentile(method, &fractions), &numbers, 1, MUCH_MEMORY).remove(0);
    assert_eq!(result("discrete"), [20.0, 40.0, 10.0, 30.0, 10.0].into_iter().collect());
    assert_eq!(result("continuous"), [25.0, 40.0, 10.0, 32.5, 17.5].into_iter().collect());
}

#[test]
fn approximate_percentiles_are_close_in_rank_even_when_spilled() {
    const GROUPS: usize = 3;
    let mut rng = fastrand::Rng::with_seed(13);
    let fractions = [0.0, 0.001, 0.1, 0.5, 0.9, 0.999, 1.0];
    let shapes: [fn(f64, usize) -> f64; 3] =
        [|unit, _| (20.0 * unit).exp(), |unit, _| (unit * 7.0).floor(), |unit, row| row as f64 + unit];
    for (shape, memory_bytes) in shapes.into_iter().zip([3 << 20, 3 << 20, MUCH_MEMORY]) {
        let numbers: Vec<f64> = (0..600_000).map(|row| shape(rng.f64(), row)).collect();
        let results = accumulate(percentile("approximate", &fractions), &numbers, GROUPS, memory_bytes);
        let mut sorted: Vec<f64> = numbers.chunks(5000).step_by(GROUPS).flatten().copied().collect();
        sorted.sort_by(f64::total_cmp);
        for (fraction, result) in fractions.iter().zip(results[0].as_array().unwrap()) {
            let slack = 0.002 * (fraction * (1.0 - fraction)).sqrt();
            let at = |fraction: f64| sorted[(fraction * (sorted.len() - 1) as f64) as usize];
            let allowed = at(fraction - slack)..=at(fraction + slack);
            assert!(
                allowed.contains(&result.as_f64().unwrap()),
                "{fraction}: {result} is not in {allowed:?}"
            );
        }
    }
}
