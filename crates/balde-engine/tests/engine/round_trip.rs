//! Whatever goes in comes back exactly, from the head, the log, segments and merged segments.

use balde_engine::Config;
use balde_value::testing::Generator;
use balde_value::{Document, Value};

use crate::harness::{Harness, as_sorted_bytes};

fn measurements(generator: &mut Generator, metas: &[Value]) -> Vec<Document> {
    let count = generator.pick(&[1, 1, 7, 300]);
    let (time_at, meta_at) = (generator.rng.usize(..4), generator.rng.usize(..4));
    let documents = generator.table(count);
    let measurement = |document: Document| {
        let mut fields: Vec<_> = document.into_iter().collect();
        let ms = if generator.one_in(50) {
            generator.pick(&[i64::MIN, i64::MAX])
        } else {
            generator.rng.i64(-50..5000)
        };
        fields.insert(time_at.min(fields.len()), ("t".into(), Value::Date(ms)));
        fields.insert(meta_at.min(fields.len()), ("m".into(), generator.pick(metas)));
        if generator.one_in(400) {
            fields.extend((0..1100).map(|index| (format!("extra{index}").into(), index.into())));
        }
        fields.into_iter().collect()
    };
    documents.into_iter().map(measurement).collect()
}

#[test]
fn random_documents_survive_flushes_compactions_and_restarts() {
    for seed in 0..12 {
        let mut generator = Generator::new(seed);
        let mut config = Config::for_memory(128 << 20);
        if seed % 2 == 0 {
            // So small that flushes, merges, evictions and trims also happen in the background.
            let limits = &mut config.limits;
            (limits.head_bytes, limits.cache_bytes, limits.kv_bytes) = (256 << 10, 64 << 10, 16 << 10);
            (limits.log_file_bytes, limits.log_bytes) = (8 << 10, 64 << 10);
        }
        let mut harness = Harness::new(config);
        let metas: Vec<Value> = (0..generator.pick(&[1, 6, 200])).map(|_| generator.value(2)).collect();
        let mut model: Vec<Document> = Vec::new();
        for step in 0..70 {
            match generator.rng.u8(..16) {
                0 | 1 => harness.database().flush(&harness.name).unwrap(),
                2 => _ = harness.database().compact(&harness.name).unwrap(),
                3 => harness.restart(generator.rng.bool()),
                _ => {
                    let mut documents = measurements(&mut generator, &metas);
                    harness.insert(&documents);
                    documents
                        .iter_mut()
                        .for_each(|document| document.set("m", document.get("m").with_sorted_keys()));
                    model.extend(documents);
                }
            }
            if generator.one_in(4) || step == 69 {
                let found = harness.run(&[]).unwrap().0;
                let found = as_sorted_bytes(found.iter().filter_map(Value::as_document));
                assert!(
                    found == as_sorted_bytes(&model),
                    "seed {seed}, step {step}: {} of {}",
                    found.len(),
                    model.len()
                );
            }
        }
    }
}
