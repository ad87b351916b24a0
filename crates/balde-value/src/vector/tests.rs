//! Every operation on every form must agree with the same operation on a list of values.

use super::*;
use crate::bson::{MAX_STORED_DEPTH, RawValue};
use crate::codec::Reader;
use crate::testing::Generator;
use crate::{Document, Str, doc};

#[track_caller]
fn assert_holds(vector: &Vector, expected: &[Value]) {
    assert_eq!(vector.len(), expected.len());
    let (values, packed) = (vector.to_values(), vector.pack());
    for (row, expected) in expected.iter().enumerate() {
        let unpacked = RawValue::from_tagged(packed.get(row)).unwrap().to_value().unwrap();
        for actual in [&vector.get(row), &values[row], &unpacked] {
            assert!(actual.is_identical(expected), "row {row}: {actual} is not {expected}");
        }
    }
}

fn shredded(documents: &[Document]) -> Vector {
    let bytes: Vec<Vec<u8>> = documents.iter().map(Document::to_bytes).collect();
    shred(&bytes.iter().map(Vec::as_slice).collect::<Vec<_>>(), None, MAX_STORED_DEPTH).unwrap().documents
}

/// Some values, and a vector of them in a random form.
fn sample(generator: &mut Generator) -> (Vec<Value>, Vector) {
    let len = generator.pick(&[0, 1, 5, 64, 150]);
    let values = match generator.one_in(3) {
        true => generator.table(len).into_iter().map(Value::from).collect(),
        false => generator.column(len),
    };
    let vector = generator.vector(&values);
    (values, vector)
}

#[test]
fn selections_agree_with_lists() {
    let mut generator = Generator::new(3);
    for _ in 0..600 {
        let (values, vector) = sample(&mut generator);
        assert_holds(&vector, &values);
        assert_holds(&vector.normalized(), &values);

        let rng = &mut generator.rng;
        let mut cuts: Vec<u32> = (0..6).map(|_| rng.u32(..=values.len() as u32)).collect();
        cuts.sort();
        let ranges: Vec<_> = cuts.chunks(2).map(|pair| pair[0]..pair[1]).collect();
        let indices: Vec<u32> = (0..values.len()).map(|_| rng.u32(..values.len() as u32)).collect();
        let range = cuts[1] as usize..cuts[4] as usize;
        for selection in [Selection::Range(range), Selection::Ranges(&ranges), Selection::Indices(&indices)] {
            assert_holds(&vector.select(&selection), &selection.gather(&values));
        }
        let rows = Bitmap::from_fn(values.len(), |_| rng.bool());
        assert_holds(&vector.filter(&rows), &rows.ones().map(|row| values[row].clone()).collect::<Vec<_>>());
    }
}

#[test]
fn concatenation_agrees_with_lists() {
    let mut generator = Generator::new(4);
    for _ in 0..400 {
        let (values, vectors): (Vec<_>, Vec<_>) =
            (0..generator.rng.usize(..5)).map(|_| sample(&mut generator)).unzip();
        assert_holds(&Vector::concat(&vectors), &values.concat());
    }
}

#[test]
fn vectors_survive_bytes_and_damaged_bytes_never_panic() {
    let mut generator = Generator::new(5);
    for _ in 0..600 {
        let (values, vector) = sample(&mut generator);
        let mut bytes = Vec::new();
        vector.write(&mut bytes);
        assert_holds(&Vector::read(&mut Reader(&bytes), values.len()).unwrap(), &values);

        let at = generator.rng.usize(..bytes.len());
        bytes[at] = generator.rng.u8(..);
        if let Ok(damaged) = Vector::read(&mut Reader(&bytes), values.len()) {
            assert_eq!(damaged.to_values().len(), values.len());
        }
    }
}

#[test]
fn setting_a_field_agrees_with_documents() {
    let mut generator = Generator::new(6);
    for _ in 0..200 {
        let mut documents = generator.table(40);
        let Vector::Docs(mut docs) = shredded(&documents) else { continue };
        for _ in 0..3 {
            let (name, values) = (Str::from(generator.pick(&["a", "c", "new"])), generator.column(40));
            docs = docs.set(&name, generator.vector(&values));
            documents.iter_mut().zip(values).for_each(|(document, value)| document.set(&name, value));
        }
        assert_holds(&Vector::Docs(docs), &documents.into_iter().map(Value::from).collect::<Vec<_>>());
    }
}

#[test]
fn documents_used_as_maps_do_not_multiply_columns() {
    fn columns(vector: &Vector) -> usize {
        match vector {
            Vector::Docs(docs) => docs.fields().iter().map(|(_, values)| 1 + columns(values)).sum(),
            Vector::Union(union) => union.parts().iter().map(|part| columns(&part.values)).sum(),
            _ => 0,
        }
    }
    let entry = |row: i32| Document::from_iter([(format!("key{row}").into(), row.into())]);
    let documents: Vec<Document> = (0..5000).map(|row| doc! {"v": row, "map": entry(row)}).collect();
    let expected: Vec<Value> = documents.iter().cloned().map(Value::from).collect();
    for batch_size in [10, 5000] {
        let vector = Vector::concat(&documents.chunks(batch_size).map(shredded).collect::<Vec<_>>());
        assert_holds(&vector, &expected);
        assert_eq!(columns(&vector), 2);
    }
}

#[test]
fn shredding_refuses_exactly_what_validation_refuses() {
    let mut generator = Generator::new(7);
    for _ in 0..5000 {
        let good = generator.document(2).to_bytes();
        let mut damaged = good.clone();
        damaged[generator.rng.usize(..good.len())] = generator.rng.u8(..);
        let is_valid = RawValue::document(&damaged).validate(MAX_STORED_DEPTH).is_ok();
        assert_eq!(shred(&[&good, &damaged], None, MAX_STORED_DEPTH).is_ok(), is_valid, "{damaged:?}");
    }
}
