//! What the server counts, for `serverStatus` and for Prometheus. Nothing is counted by collection,
//! since there may be 100,000.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Server;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The kinds of operation that MongoDB tells apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Insert,
    Query,
    Update,
    Delete,
    GetMore,
    Command,
}

impl Kind {
    pub const ALL: [Kind; 6] =
        [Kind::Insert, Kind::Query, Kind::Update, Kind::Delete, Kind::GetMore, Kind::Command];

    pub fn name(self) -> &'static str {
        ["insert", "query", "update", "delete", "getmore", "command"][self as usize]
    }
}

type Label = [(&'static str, &'static str); 1];

/// A metric for each kind of operation.
pub struct ByKind<M> {
    family: Family<Label, M, fn() -> M>,
    /// The family's own, so that counting needs no search.
    each: [M; Kind::ALL.len()],
}

impl<M: Clone> ByKind<M> {
    fn new(make: fn() -> M) -> ByKind<M> {
        let family = Family::new_with_constructor(make);
        ByKind { each: Kind::ALL.map(|kind| family.get_or_create_owned(&[("kind", kind.name())])), family }
    }

    pub fn of(&self, kind: Kind) -> &M {
        &self.each[kind as usize]
    }
}

impl Default for ByKind<Counter> {
    fn default() -> Self {
        ByKind::new(Counter::default)
    }
}

impl Default for ByKind<Histogram> {
    fn default() -> Self {
        ByKind::new(|| Histogram::new(exponential_buckets(0.0001, 4.0, 10)))
    }
}

#[derive(Default)]
pub struct Metrics {
    /// Each document or statement of a write counts.
    pub operations: ByKind<Counter>,
    pub seconds: ByKind<Histogram>,
    pub requests: Counter,
    pub errors: Counter,
    pub slow: Counter,
    pub returned_documents: Counter,
    pub received_bytes: Counter,
    pub sent_bytes: Counter,
    pub connections: Counter,
    pub refused_connections: Counter,
    pub failed_logins: Counter,
}

/// The resident and the virtual size of this process.
pub fn process_bytes() -> Option<(u64, u64)> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    system.process(pid).map(|process| (process.memory(), process.virtual_memory()))
}

pub fn to_text(server: &Server) -> String {
    let (metrics, mut registry) = (&server.metrics, Registry::with_prefix("balde"));
    let help = "Operations, with one for each document or statement of a write";
    registry.register("operations", help, metrics.operations.family.clone());
    registry.register("command_seconds", "How long commands took", metrics.seconds.family.clone());
    for (name, help, counter) in [
        ("command_errors", "Commands that failed", &metrics.errors),
        ("slow_commands", "Commands that were logged as slow", &metrics.slow),
        ("returned_documents", "Documents that cursors gave", &metrics.returned_documents),
        ("received_bytes", "Bytes of requests, uncompressed", &metrics.received_bytes),
        ("sent_bytes", "Bytes of replies, uncompressed", &metrics.sent_bytes),
        ("accepted_connections", "Connections that were accepted", &metrics.connections),
        ("refused_connections", "Connections past the limit", &metrics.refused_connections),
        ("failed_logins", "Logins that failed", &metrics.failed_logins),
    ] {
        registry.register(name, help, counter.clone());
    }
    let mut gauge =
        |name: &str, help, value: usize| registry.register(name, help, ConstGauge::new(value as i64));
    gauge("healthy", "1 while the server can take writes", server.is_healthy().into());
    gauge("uptime_seconds", "Time since the start", server.started.elapsed().as_secs() as usize);
    gauge("connections", "Open connections", server.connections().len());
    gauge("cursors", "Open cursors", server.cursors.count());
    gauge("collections", "Collections and views", server.database.collection_count());
    gauge("memory_limit_bytes", "The value of --memory", server.settings.memory_bytes);
    process_bytes()
        .into_iter()
        .for_each(|(resident, _)| gauge("resident_bytes", "Memory of the process", resident as usize));
    for (part, bytes) in server.database.memory_use() {
        gauge(&format!("{part}_bytes"), "A part of the memory", bytes);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a String takes any text");
    text
}
