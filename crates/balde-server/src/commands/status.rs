//! What the server tells of itself and of its machine.

use balde_query::{Code, Result, ensure, error, fail};
use balde_value::bson::MAX_STORED_DEPTH;
use balde_value::{Document, Str, Value, doc};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use sysinfo::System;

use super::handshake::{FEATURE_VERSION, VERSION_TEXT};
use super::sessions::SESSION_TIMEOUT_MINUTES;
use crate::auth::Mechanism;
use crate::command::Command;
use crate::cursors::IDLE_TIMEOUT;
use crate::metrics::{Kind, process_bytes};

fn megabytes(bytes: u64) -> Value {
    Value::narrowest((bytes >> 20) as i64)
}

/// An option that is false leaves out the section of its name. One that is true asks for a section
/// that may not exist, as in MongoDB.
pub fn server(command: &mut Command) -> Result<Document> {
    let (server, count) = (command.server(), |counter: &Counter| counter.get() as i64);
    let (metrics, uptime, open) = (&server.metrics, server.started.elapsed(), server.connections().len());
    let operations = Kind::ALL.map(|kind| (kind.name().into(), count(metrics.operations.of(kind)).into()));
    let memory = server
        .database
        .memory_use()
        .map(|(part, bytes)| (format!("{part}Bytes").into(), (bytes as i64).into()));
    let (resident, mapped) = process_bytes().unzip();
    let mut reply = doc! {
        "host": server.settings.host.as_str(),
        "version": VERSION_TEXT,
        "process": "balde",
        "pid": i64::from(std::process::id()),
        "uptime": uptime.as_secs() as f64,
        "uptimeMillis": uptime.as_millis() as i64,
        "uptimeEstimate": uptime.as_secs() as i64,
        "localTime": Value::Date(server.database.now_ms()),
        "connections": doc! {
            "current": open as i32,
            "available": server.settings.max_connections.saturating_sub(open) as i32,
            "totalCreated": count(&metrics.connections),
            "rejected": count(&metrics.refused_connections),
            "active": server.operations().count() as i32,
        },
        "mem": doc! {
            "bits": usize::BITS as i32,
            "resident": resident.map(megabytes),
            "virtual": mapped.map(megabytes),
            "supported": resident.is_some(),
        },
        "network": doc! {
            "bytesIn": count(&metrics.received_bytes),
            "bytesOut": count(&metrics.sent_bytes),
            "numRequests": count(&metrics.requests),
        },
        "opcounters": Document::from_iter(operations),
        "storageEngine": doc! {"name": "balde", "persistent": true, "readOnly": false},
        "metrics": doc! {
            "cursor": doc! {"open": doc! {"total": server.cursors.count() as i64}},
            "document": doc! {"returned": count(&metrics.returned_documents)},
        },
        "balde": doc! {
            "version": env!("CARGO_PKG_VERSION"),
            "collections": server.database.collection_count() as i64,
            "failedCommands": count(&metrics.errors),
            "slowCommands": count(&metrics.slow),
            "failedLogins": count(&metrics.failed_logins),
            "memoryLimitBytes": server.settings.memory_bytes as i64,
            "memory": Document::from_iter(memory),
        },
    };
    let options = command.options.take_rest();
    options
        .iter()
        .filter(|(_, is_wanted)| !is_wanted.is_truthy())
        .for_each(|(name, _)| drop(reply.remove(name)));
    Ok(reply)
}

pub fn host(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    let mut system =
        System::new().map_err(|cause| error!(Code::INTERNAL, "the system cannot be asked: {cause}"))?;
    system.refresh_memory();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    let limit = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    Ok(doc! {
        "system": doc! {
            "currentTime": Value::Date(command.database().now_ms()),
            "hostname": command.server().settings.host.as_str(),
            "cpuAddrSize": usize::BITS as i32,
            "memSizeMB": megabytes(system.total_memory()),
            "memLimitMB": megabytes(limit),
            "numCores": system.cpus().len() as i32,
            "numCoresAvailableToProcess": std::thread::available_parallelism().ok().map(|cores| cores.get() as i32),
            "cpuArch": std::env::consts::ARCH,
        },
        "os": doc! {
            "type": if cfg!(target_os = "linux") { "Linux" } else { std::env::consts::OS },
            "name": System::name().ok(),
            "version": System::os_version().ok(),
        },
        "extra": doc! {"kernelVersion": System::kernel_version().ok()},
    })
}

pub fn parameters(command: &mut Command) -> Result<Document> {
    command.check_admin()?;
    let all = doc! {
        "authSchemaVersion": 5,
        "authenticationMechanisms": Value::from_iter(Mechanism::ALL.map(Mechanism::name)),
        "cursorTimeoutMillis": IDLE_TIMEOUT.as_millis() as i64,
        "enableLocalhostAuthBypass": true,
        "enableTestCommands": false,
        "featureCompatibilityVersion": doc! {"version": FEATURE_VERSION},
        "localLogicalSessionTimeoutMinutes": SESSION_TIMEOUT_MINUTES,
        "maxBSONDepth": MAX_STORED_DEPTH as i32,
        "tlsMode": command.server().settings.tls.as_ref().map_or("disabled", |tls| tls.mode()),
        "ttlMonitorEnabled": true,
        "ttlMonitorSleepSecs": crate::server::HOUSEKEEPING_INTERVAL.as_secs() as i32,
    };
    let (target, options) = (&command.target, &command.options);
    let wants_all = target.as_str() == Some("*") || target.field("allParameters").is_truthy();
    let describe = |(name, value): (Str, Value)| match target.field("showDetails").is_truthy() {
        true => (name, doc! {"value": value, "settableAtRuntime": false}.into()),
        false => (name, value),
    };
    let asked = all.into_iter().filter(|(name, _)| wants_all || !options.peek(name).is_missing());
    let reply: Document = asked.map(describe).collect();
    ensure!(
        !reply.is_empty(),
        Code::INVALID_OPTIONS,
        "balde has no such parameter; getParameter: \"*\" lists them"
    );
    Ok(reply)
}

pub fn command_line(command: &mut Command) -> Result<Document> {
    command.check_admin()?;
    command.options.finish().map(|()| command.server().settings.command_line.clone())
}

pub fn log(command: &mut Command) -> Result<Document> {
    const WARNINGS: &str = "startupWarnings";
    command.check_admin()?;
    command.options.finish()?;
    let warnings = &command.server().settings.warnings;
    match command.target.as_str() {
        Some("*") => Ok(doc! {"names": Value::from_iter([WARNINGS])}),
        Some(WARNINGS) => {
            let time = json!({"$date": {"$numberLong": command.server().started_ms.to_string()}});
            let lines =
                warnings.iter().map(|warning| json!({"t": time, "s": "W", "msg": warning}).to_string());
            Ok(doc! {"totalLinesWritten": warnings.len() as i32, "log": lines.collect::<Value>()})
        }
        _ => fail!(
            Code::NOT_SUPPORTED,
            "balde keeps only the log {WARNINGS:?}; the rest goes to standard error or --logpath"
        ),
    }
}
