//! Damaged files give errors that name them, and never wrong rows.

use std::fs;

use balde_engine::{Config, Database};
use balde_query::Code;
use balde_value::{Value, doc};

use crate::harness::Harness;

fn loaded() -> Harness {
    let (mut harness, mut rng) = (Harness::new(Config::for_memory(128 << 20)), fastrand::Rng::with_seed(1));
    let row = |row: i64| doc! {"t": Value::Date(row), "m": row % 7, "v": rng.f64(), "s": format!("{}", rng.u16(..))};
    harness.insert(&(0..3000).map(row).collect::<Vec<_>>());
    harness.restart(true);
    harness
}

#[test]
fn any_flipped_byte_or_cut_in_a_segment_is_reported() {
    let mut harness = loaded();
    let path = fs::read_dir(harness.folder.path().join("segments")).unwrap().next().unwrap().unwrap().path();
    let intact = fs::read(&path).unwrap();
    let places = (0..intact.len()).step_by(997).chain((intact.len() - 400..intact.len()).step_by(13));
    for (round, place) in places.enumerate() {
        let mut damaged = intact.clone();
        if round % 5 == 0 {
            damaged.truncate(place)
        } else {
            damaged[place] ^= 0x10
        }
        fs::write(&path, damaged).unwrap();
        harness.restart(false);
        let error = harness.run(&[]).err().unwrap_or_else(|| panic!("damage at {place} went unnoticed"));
        assert_eq!(error.code, Code::DATA_CORRUPTION);
        assert!(error.message.contains(path.to_str().unwrap()), "{error}");
    }
}

#[test]
fn a_folder_without_its_log_or_its_catalog_or_from_a_later_version_is_refused() {
    let damages: [fn(&std::path::Path) -> std::io::Result<()>; 3] = [
        |folder| fs::remove_dir_all(folder.join("log")),
        |folder| fs::remove_dir_all(folder.join("kv")),
        |folder| fs::write(folder.join("BALDE"), "balde data folder, format 2\n"),
    ];
    for damage in damages {
        let folder = loaded().into_folder();
        damage(folder.path()).unwrap();
        assert!(Database::open(folder.path(), Config::for_memory(128 << 20)).is_err());
        assert_eq!(fs::read_dir(folder.path().join("segments")).unwrap().count(), 1);
    }
}
