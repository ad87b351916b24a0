//! Replays `tests/corpus`. Exactly the cases in its `pending.txt` fail.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use balde_testkit::script::Layout;
use balde_testkit::{Server, corpus};

use crate::support::balde;

#[test]
fn all_but_the_pending_cases_pass() -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let pending = fs::read_to_string(folder.join("pending.txt"))?;
    let pending: BTreeSet<_> =
        pending.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();

    let mut problems = Vec::new();
    let mut failed = BTreeSet::new();
    for (layout, place) in [(Layout::AsInserted, "as inserted"), (Layout::Compacted, "after compact")] {
        for (name, why) in corpus::replay(&folder, &Server::start(&balde(), &[])?, layout)? {
            if failed.insert(name.clone()) && !pending.contains(&*name) {
                problems.push(format!("{name} fails {place}: {why}"));
            }
        }
    }
    let passed = pending.iter().filter(|&&name| !failed.contains(name));
    problems.extend(passed.map(|name| format!("{name} does not fail: take it out of pending.txt")));
    ensure!(problems.is_empty(), "{}\n\n{} cases are not as expected", problems.join("\n\n"), problems.len());
    Ok(())
}
