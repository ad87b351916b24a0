//! Collated indexes store sort keys, so the keys are part of the format. Unlike other expected
//! answers, these are recorded from balde itself. If a new version of ICU changes them, existing
//! collated indexes have to be rebuilt: recording the keys again is not enough.

use balde_query::Collator;
use balde_value::key::write_key;
use balde_value::{Value, doc};

#[test]
fn the_stored_keys_of_collated_strings_do_not_change() {
    let cases = [
        (doc! {"locale": "en"}, "Résumé 7", "054e345054443405210245c38943c3890702c49d0e00"),
        (doc! {"locale": "en", "strength": 1}, "Straße", "0550524e2c50503400"),
        (doc! {"locale": "en", "strength": 2}, "Ωж한😀", "056257c4c0632dc4c07d2b68c3ba040e4d5d020b00"),
        (doc! {"locale": "en", "numericOrdering": true}, "v1024", "05561150c3bf0207020700"),
        (doc! {"locale": "en", "alternate": "shifted", "strength": 4}, "a-b", "052c2e02070207021d060f1d00"),
        (doc! {"locale": "en", "caseFirst": "upper", "caseLevel": true}, "aB", "052c2e0207023202c486c49d00"),
        (doc! {"locale": "sv"}, "åäö", "055f80035f80045f80050208020800"),
        (doc! {"locale": "de@collation=phonebook"}, "Müller", "054454344242344e0245470902c49dc49d0a00"),
        (doc! {"locale": "zh"}, "中文", "05c39d4dc38b680207020700"),
    ];
    let stored = cases.each_ref().map(|(collation, text, _)| {
        let mut key = Vec::new();
        write_key(&mut key, &Collator::parse(collation).unwrap().key(&Value::from(*text)));
        key.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
    });
    assert_eq!(stored, cases.map(|(_, _, key)| key));
}
