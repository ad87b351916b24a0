//! A filter must say the same of a column in any form, and of its statistics, as of each value alone.

use std::sync::Arc;

use balde_query::filter::Verdict;
use balde_query::{Collator, Context, MemoryPool, Parser};
use balde_value::testing::Generator;
use balde_value::vector::{Docs, Summary};
use balde_value::{Document, Regex, Value, Vector, doc};

fn one_field(name: &str, value: impl Into<Value>) -> Document {
    [(name.into(), value.into())].into_iter().collect()
}

fn operators(random: &mut Generator, values: &[Value]) -> Document {
    let stored = match random.pick(values).or_null() {
        Value::Undefined | Value::Regex(_) => Value::MinKey,
        value => value,
    };
    let pattern = Regex { pattern: random.pick(&["^a", "B", "", "."]).into(), options: "i".into() };
    let pattern = Value::Regex(Arc::new(pattern));
    match random.rng.u8(..9) {
        0 => doc! {"$type": random.pick(&["number", "int", "string", "array", "null", "object", "date"])},
        1 => doc! {"$mod": vec![random.pick(&[-1, 2, 7]).into(), random.rng.i32(-1..2).into()]},
        2 => {
            let name = random.pick(&["$bitsAllSet", "$bitsAllClear", "$bitsAnySet", "$bitsAnyClear"]);
            one_field(name, random.pick(&[&[][..], &[0], &[1, 2], &[70]]).iter().copied().collect::<Value>())
        }
        3 => doc! {"$regex": pattern},
        4 => doc! {"$in": vec![stored, pattern]},
        5 => doc! {"$size": random.rng.i32(0..3)},
        6 => doc! {"$elemMatch": operators(random, values)},
        _ => one_field(random.pick(&["$eq", "$ne", "$lt", "$gte"]), stored),
    }
}

#[test]
fn columns_and_statistics_agree_with_single_values() {
    let context = Arc::new(Context::new(MemoryPool::new(1 << 30, std::env::temp_dir()), 0));
    let caseless = Collator::parse(&doc! {"locale": "en", "strength": 1}).unwrap();
    for seed in 0..3000 {
        let mut random = Generator::new(seed);
        let len = random.pick(&[1, 3, 100]);
        let values = random.column(len);
        let column = random.vector(&values);
        let mut specification = operators(&mut random, &values);
        if random.one_in(3) {
            specification.extend(operators(&mut random, &values));
        }
        let mut parser = Parser::new(context.clone());
        if random.one_in(3) {
            parser.collator = caseless.clone();
        }
        let case = format!("seed {seed}: {}", Value::from(specification.clone()));
        let filter = parser.filter(&doc! {"v": specification}).expect(&case);

        let alone = |value: &Value| filter.matches(&doc! {"v": value.clone()}.into(), &context).unwrap();
        let expected: Vec<usize> = (0..len).filter(|&row| alone(&values[row])).collect();
        let documents = Vector::Docs(Docs::new(len, [("v".into(), column.clone())]));
        let selected: Vec<usize> = filter.select(&documents, &context).unwrap().ones().collect();
        assert_eq!(selected, expected, "{case}");
        match filter.verdict(&|_| Ok(Summary::of(&column))).unwrap() {
            Verdict::Never => assert!(expected.is_empty(), "{case}"),
            Verdict::Always => assert_eq!(expected.len(), len, "{case}"),
            Verdict::Maybe => {}
        }
    }
}
