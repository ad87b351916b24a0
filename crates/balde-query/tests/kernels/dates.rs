//! Date operators on columns of times that cross changes of the clocks, and `$densify` across batches.

use balde_value::vector::Ints;

use super::*;

/// Each zone, and an instant at which its clocks changed or a year began.
const ZONES: [(&str, i64); 6] = [
    ("UTC", 0),
    ("+05:45", 1_609_459_200_000),
    ("America/New_York", 1_636_264_800_000),
    ("America/New_York", -2_717_650_800_000),
    ("America/Sao_Paulo", 1_508_036_400_000),
    ("Australia/Lord_Howe", 1_617_462_000_000),
];

fn operator(generator: &mut Generator, zone: Value) -> Value {
    let unit = generator.pick(&[
        "millisecond",
        "second",
        "minute",
        "hour",
        "day",
        "week",
        "month",
        "quarter",
        "year",
    ]);
    let parts = [
        "$year",
        "$month",
        "$dayOfYear",
        "$week",
        "$isoWeekYear",
        "$hour",
        "$minute",
        "$second",
        "$dateToParts",
    ];
    let formats = ["%Y-%m-%d", "%B %d %H%z", "%H:%M", "%G-%V %H:%M:%S.%L é %Z", "%S"];
    let amount = generator.pick(&[Value::from("$n"), 1.into(), (-3.0).into()]);
    let (name, mut arguments) = match generator.rng.u8(..5) {
        0 => (generator.pick(&parts), doc! {"date": "$t"}),
        1 => ("$dateToString", doc! {"date": "$t", "format": generator.pick(&formats), "onNull": "$n"}),
        2 => (
            generator.pick(&["$dateAdd", "$dateSubtract"]),
            doc! {"startDate": "$t", "unit": unit, "amount": amount},
        ),
        3 => (
            "$dateDiff",
            doc! {"startDate": generator.pick(&["$u".into(), Value::Date(5)]), "endDate": "$t", "unit": unit},
        ),
        _ => ("$dateTrunc", doc! {"date": "$t", "unit": unit}),
    };
    arguments.push("timezone", zone);
    one_field(name, arguments)
}

#[test]
fn operators_in_zones() {
    const ROWS: usize = 200;
    let mut generator = Generator::new(21);
    for _ in 0..600 {
        let (zone, change) = generator.pick(&ZONES);
        let gap = generator.pick(&[700, 45_000, 1_800_000, 50_000_000]);
        let mut times = || {
            let mut times: Vec<i64> = (0..ROWS as i64).map(|row| change + (row - 100) * gap).collect();
            if generator.one_in(3) {
                generator.rng.shuffle(&mut times);
            }
            Vector::Ints(Ints::new(Type::Date, &times))
        };
        let zones = Vector::from_values(vec![zone.into(), Value::Null, "Europe/Berlin".into()]);
        let fields = [
            ("t", times()),
            ("u", times()),
            ("n", Vector::from_values((0..ROWS).map(|_| generator.rng.i32(-40..40).into()).collect())),
            ("zone", Vector::runs(vec![150, 170, ROWS as u32].into(), zones)),
        ];
        let batch = Vector::Docs(Docs::new(ROWS, fields.map(|(name, values)| (name.into(), values))));
        let singly = batch.to_values().iter().map(|document| Vector::Const(document.clone(), 1)).collect();
        let zone = generator.pick(&[zone, zone, "$zone"]).into();
        let pipeline = [one_field("$project", doc! {"r": operator(&mut generator, zone)})];
        let [typed, general] =
            [vec![batch], singly].map(|batches| run(&pipeline, batches, usize::MAX).unwrap());
        for (typed, general) in typed.iter().zip(&general) {
            assert!(typed.is_identical(general), "{pipeline:?} gave {typed}, not {general}");
        }
    }
}

#[test]
fn densify_fills_gaps_wider_than_a_batch_and_streams() {
    let rows = [(1, 0), (2, 9000), (1, 20_000), (2, 20_001)];
    let batches = || rows.iter().map(|&(p, a)| Vector::Const(doc! {"p": p, "a": a}.into(), 1)).collect();
    let densify = |bounds: Value| {
        let range = doc! {"step": 1, "bounds": bounds};
        one_field(
            "$densify",
            doc! {"field": "a", "partitionByFields": vec![Value::from("p")], "range": range},
        )
    };
    let pipeline = [densify("full".into()), one_field("$sort", doc! {"p": 1, "a": 1})];
    let expected = (1..=2).flat_map(|p| (0..=20_001).map(move |a| Value::from(doc! {"p": p, "a": a})));
    assert!(run(&pipeline, batches(), usize::MAX).unwrap().into_iter().eq(expected));

    let endless = || densify([0, i32::MAX].into_iter().collect());
    assert!(run(&[endless()], batches(), usize::MAX).is_err());
    assert_eq!(run(&[endless(), one_field("$limit", 30_000)], batches(), usize::MAX).unwrap().len(), 30_000);
}
