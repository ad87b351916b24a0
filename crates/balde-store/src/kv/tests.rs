use std::collections::BTreeMap;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn key(rng: &mut fastrand::Rng) -> Vec<u8> {
    // Around the end of a buffer's inline head, and with zeros that its padding must not hide.
    let tail = Vec::from_iter((0..rng.usize(..5)).map(|_| rng.u8(..4)));
    [&[7; 38][..], &tail].concat()
}

fn assert_agrees(kv: &dyn KvRead, model: &Model, rng: &mut fastrand::Rng) -> Result<()> {
    let (one, mut ends, backwards) = (key(rng), [key(rng), key(rng)], rng.bool());
    assert_eq!(kv.get(&one)?.as_ref(), model.get(&one));
    ends.sort();
    let mut found = Vec::new();
    kv.range(&ends[0]..&ends[1], backwards, &mut |key, value| {
        found.push((key.to_vec(), value.to_vec()));
        ControlFlow::Continue(())
    })?;
    if backwards {
        found.reverse();
    }
    let [start, end] = ends;
    assert!(found.iter().map(|(key, value)| (key, value)).eq(model.range(start..end)));
    Ok(())
}

#[test]
fn the_store_and_its_snapshots_agree_with_a_map() -> Result<()> {
    let (folder, rng) =
        (tempfile::tempdir().expect("a folder can be made"), &mut fastrand::Rng::with_seed(7));
    let mut model = Model::new();
    for _ in 0..3 {
        let (kv, mut snapshots) = (Kv::open(folder.path().into(), 1 << 20)?, Vec::new());
        for step in 0..400_u32 {
            match rng.u32(..40) {
                0 => kv.seal(),
                1 => kv.flush_sealed()?,
                2 if rng.bool() => kv.compact()?,
                3 => snapshots.clear(),
                4..8 => snapshots.push((kv.snapshot(), model.clone())),
                kind => {
                    let change = |_| match (key(rng), rng.u32(..3)) {
                        (key, 0) => (model.remove(&key), Change::Delete(key)).1,
                        (key, _) => {
                            model.insert(key.clone(), step.to_le_bytes().into());
                            Change::Put(key, step.to_le_bytes().into())
                        }
                    };
                    kv.apply(&(0..if kind == 8 { 2500 } else { 9 }).map(change).collect::<Vec<_>>());
                }
            }
            assert_agrees(&kv, &model, rng)?;
            snapshots.iter().try_for_each(|(snapshot, then)| assert_agrees(&**snapshot, then, rng))?;
        }
        kv.seal();
        kv.flush_sealed()?;
    }
    Ok(())
}
