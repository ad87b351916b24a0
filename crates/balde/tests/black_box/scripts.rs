//! Replays `tests/scripts`, whose answers `cargo xtask interop --record` takes from MongoDB.

use std::path::Path;

use anyhow::Result;
use balde_testkit::Server;
use balde_testkit::script::{Layout, Script};

use crate::support::balde;

fn replay(layout: Layout) -> Result<()> {
    let server = Server::start(&balde(), &[])?;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scripts");
    Script::replay_all(&folder, &mut server.connect()?, layout)
}

#[test]
fn the_head_gives_mongodbs_answers() -> Result<()> {
    replay(Layout::AsInserted)
}

#[test]
fn segments_give_mongodbs_answers() -> Result<()> {
    replay(Layout::Compacted)
}
