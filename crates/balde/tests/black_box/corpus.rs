//! Replays `tests/corpus`, whose answers are MongoDB's.

use std::path::Path;

use anyhow::{Result, ensure};
use balde_testkit::script::Layout;
use balde_testkit::{Server, corpus};

use crate::support::balde;

#[test]
fn every_case_passes() -> Result<()> {
    let (folder, mut problems) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus"), Vec::new());
    for (layout, place) in [(Layout::AsInserted, "as inserted"), (Layout::Compacted, "after compact")] {
        let failures = corpus::replay(&folder, &Server::start(&balde(), &[])?, layout)?;
        problems.extend(failures.into_iter().map(|(name, why)| format!("{name} fails {place}: {why}")));
    }
    ensure!(problems.is_empty(), "{}\n\n{} failures", problems.join("\n\n"), problems.len());
    Ok(())
}
