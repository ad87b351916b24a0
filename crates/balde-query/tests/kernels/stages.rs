//! Stages and filters that have a quicker way for columns.

use balde_value::bson::RawValue;
use balde_value::testing::Generator;
use balde_value::vector::shred_values;
use balde_value::{Value, Vector, doc};

use crate::{Cases, agrees, one_field, run};

#[test]
fn a_listed_array_unwinds_like_any_other() {
    let mut cases = Cases(Generator::new(21));
    for _ in 0..300 {
        let item = |cases: &mut Cases| {
            let field = Value::from(format!("${}", cases.path()));
            let others =
                [doc! {"k": "name", "v": field.clone()}.into(), doc! {"$literal": cases.constant()}.into()];
            if cases.0.one_in(2) { field } else { cases.0.pick(&others) }
        };
        let items: Value = (0..cases.0.rng.usize(..4)).map(|_| item(&mut cases)).collect();
        let name = cases.0.pick(&["a", "list"]);
        let list = one_field(cases.0.pick(&["$set", "$project"]), one_field(name, items));
        let index = cases.0.pick(&[Value::Missing, "place".into(), "b.place".into(), "list".into()]);
        let unwind = one_field("$unwind", doc! {"path": format!("${name}"), "includeArrayIndex": index});
        let (batch, apart) = (cases.batch(None), one_field("$unset", "absent"));
        let [combined, general] = [vec![list.clone(), unwind.clone()], vec![list.clone(), apart, unwind]]
            .map(|pipeline| Value::from(run(&pipeline, vec![batch.clone()], usize::MAX).unwrap()));
        assert!(agrees(&combined, &general), "{list}");
    }
}

#[test]
fn columns_of_points_are_where_each_point_is() {
    let mut random = Generator::new(22);
    let pair = |random: &mut Generator| -> Value {
        let (x, y) = (random.rng.i32(-180..=180), random.rng.i32(-90..=90));
        if random.one_in(9) {
            vec![Value::from(x), y.into()].into()
        } else {
            [x, y].map(f64::from).into_iter().collect()
        }
    };
    for round in 0..300 {
        let [a, b, c] = [(); 3].map(|()| pair(&mut random));
        let size = Value::from(random.pick(&[0.0, 0.1, 0.7, 1.5, 2.0, 4.0, 60.0]));
        let ring = Value::from(vec![a.clone(), b.clone(), c, a.clone()]);
        let region = random.pick(&[
            doc! {"$centerSphere": vec![a.clone(), size.clone()]},
            doc! {"$center": vec![a.clone(), size]},
            doc! {"$box": vec![a.clone(), b]},
            doc! {"$geometry": doc! {"type": "Polygon", "coordinates": vec![ring]}},
        ]);
        let located = |at: Value| match round % 2 {
            0 => doc! {"at": at},
            _ => doc! {"at": doc! {"type": "Point", "coordinates": at}},
        };
        let documents: Vec<Value> =
            (0..200).map(|_| pair(&mut random)).chain([a]).map(|at| located(at).into()).collect();
        let packed = Vector::Values(documents.clone().into()).pack();
        let columns = shred_values(packed.iter().map(|row| RawValue::from_tagged(row).unwrap()), usize::MAX);
        let pipeline = [one_field("$match", doc! {"at": doc! {"$geoWithin": region}})];
        let [typed, general] = [columns.unwrap(), Vector::Values(documents.into())]
            .map(|batch| run(&pipeline, vec![batch], usize::MAX).map_err(|error| error.code));
        assert_eq!(typed, general, "{pipeline:?}");
    }
}
