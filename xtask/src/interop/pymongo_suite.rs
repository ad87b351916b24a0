//! Runs PyMongo's own tests on both servers. What passes on MongoDB must pass on balde.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use balde_testkit::{Server, json};
use xshell::cmd;

use super::Pair;
use super::jobs::output_of;
use crate::tools;

const FILES: &str = "bulk causal_consistency change_stream client_bulk_write collation collection collection_management \
    crud_unified crud_v1 cursor database grid_file gridfs gridfs_bucket gridfs_spec session sessions_unified";

/// Why tests cannot pass on balde, and a part of the name of each. The docs give every reason.
const EXCEPTIONS: &[(&str, &[&str])] = &[
    ("JavaScript is refused", &["TestCursor::test_where", "test_to_list_csot_applied"]),
    ("text indexes are refused", &["test_index_text"]),
    ("transactions are refused", &["_raw_transaction", "getMore_within_transaction"]),
    ("snapshot reads are refused", &["_raw_snapshot_reads", "TestSessionsSnapshotSessions::"]),
    ("the profiler is refused", &["TestCursor::test_comment"]),
    (
        "documents from before a change are refused",
        &["changeStreamPreAndPostImages", "test_split_large_change"],
    ),
    ("change streams work on one server", &["against_a_single_server_topology"]),
    ("showExpandedEvents is refused", &["ShowExpandedEvents", "DisambiguatedPaths"]),
    ("tailable cursors are refused", &["test_tailable", "test_max_await_time_ms", "test_concurrent_close"]),
    ("clustered indexes are refused", &["ClusteredIndexes"]),
    (
        "$listLocalSessions is refused",
        &["$listLocalSessions", "TestDatabaseAggregation", "test_implicit_sessions_checkout"],
    ),
    (
        "dropping a missing index succeeds, as in MongoDB 8.3 but not 8.0",
        &["TestCollection::test_drop_index"],
    ),
    (
        "balde has a cluster time, unlike a lone mongod",
        &["test_cluster_time_no_server_support", "test_server_not_causal"],
    ),
];

struct Outcome {
    kind: String,
    detail: String,
}

pub fn compare(pair: &Pair) -> Result<()> {
    let (python, folder) = (tools::python()?, tools::pymongo_tests()?);
    let [expected, actual] = pair.on_both(|server: &Server| {
        let (shell, runner) = (tools::shell_in(&folder)?, tools::python_sources().join("suite.py"));
        let (host, port) = (server.address().ip().to_string(), server.address().port().to_string());
        let files = FILES.split_whitespace().map(|name| format!("test/test_{name}.py"));
        let output = output_of(cmd!(shell, "{python} {runner} {host} {port} {files...}"))?;
        output.lines().map(parse).collect::<Result<BTreeMap<_, _>>>()
    })?;
    ensure!(expected.keys().eq(actual.keys()), "the servers were given different tests");
    for (server, outcomes) in [("MongoDB", &expected), ("balde", &actual)] {
        let count = |kind| outcomes.values().filter(|outcome| outcome.kind == kind).count();
        let [passed, skipped, failed] = ["passed", "skipped", "failed"].map(count);
        println!("PyMongo's tests on {server}: {passed} passed, {skipped} skipped, {failed} failed");
        ensure!(passed > skipped + failed, "too few tests passed on {server}");
    }

    // Skipping hides nothing: neither balde's of what MongoDB passes, nor MongoDB's of what balde fails.
    let is_missed = |(test, outcome): &(&String, &Outcome)| {
        outcome.kind != "passed" && outcome.kind != expected[*test].kind
    };
    let mut missed: Vec<_> = actual.iter().filter(is_missed).collect();
    for (reason, names) in EXCEPTIONS {
        let before = missed.len();
        for name in *names {
            let count = missed.extract_if(.., |(test, _)| test.contains(name)).count();
            ensure!(count > 0, "{name} needs no exception");
        }
        println!("{:4} excepted: {reason}", before - missed.len());
    }
    for (test, Outcome { kind, detail }) in &missed {
        eprintln!("{test} {kind} on balde:\n{detail}\n");
    }
    ensure!(missed.is_empty(), "{} tests do worse on balde than on MongoDB", missed.len());
    Ok(())
}

fn parse(line: &str) -> Result<(String, Outcome)> {
    let line = json::parse(line)?;
    let text = |name| line.get_str(name).map(String::from);
    Ok((text("test")?, Outcome { kind: text("outcome")?, detail: text("detail")? }))
}
