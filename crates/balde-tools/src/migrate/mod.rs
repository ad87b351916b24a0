//! `balde migrate`: one server's databases are copied to another, and compared.
//!
//! No progress is stored. Each run compares the two sides range by range and copies what differs,
//! so the first run, a run after a kill and the last one of a cut-over are all the same.

mod definition;
mod documents;

use std::fmt;

use anyhow::{Result, ensure};
use balde_value::{Document, Str, doc};
use hashbrown::HashSet;
use indicatif::ProgressBar;
use serde::Serialize;

use self::documents::{Copied, Copy};
use crate::client::{LOCAL_URI, Listed, Name, Server, expiry_rules, unless_refused};
use crate::ranges::Cutting;
use crate::{parallel, progress, time};

/// A document that expires within this time may be gone from either side before it is compared.
const EXPIRY_MARGIN_MS: i64 = 3_600_000;

const SAME_SERVER: &str = "--from and --to are the same server";

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  balde migrate --from mongodb://old-server --to mongodb://127.0.0.1:27017"
)]
pub struct Options {
    /// The server to read. Nothing is written to it
    #[arg(long, value_name = "URI", env = "BALDE_FROM_URI", hide_env_values = true)]
    from: String,

    /// The server to copy to
    #[arg(long, alias = "uri", value_name = "URI", env = "BALDE_URI", hide_env_values = true, default_value = LOCAL_URI)]
    to: String,

    /// Only these databases, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    db: Vec<Str>,

    /// How many collections to copy at a time
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,

    /// Also replace collections on the target that no migration made
    #[arg(long)]
    overwrite: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    namespace: String,
    documents: u64,
    copied: u64,
    ranges: usize,
    ranges_copied: usize,
    verified: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    collections: Vec<Outcome>,
    documents: u64,
    copied: u64,
    verified: bool,
    not_copied: Vec<String>,
    notes: Vec<String>,
}

/// Lists, on the target, the collections that a migration made. Only those are replaced unasked.
fn register() -> Name {
    Name { database: "admin".into(), collection: "balde.migrated".into() }
}

struct Migration<'a> {
    source: Server,
    target: Server,
    options: &'a Options,
    progress: ProgressBar,
}

#[derive(Default)]
struct Remarks {
    not_copied: Vec<String>,
    notes: Vec<String>,
}

impl Migration<'_> {
    fn copy(&self, listed: &Listed, remarks: &mut Remarks) -> Result<Copied> {
        let Migration { source, target, .. } = self;
        let (name, present) = (&listed.name, target.collection(&listed.name)?);
        let entry = doc! {"_id": name.to_string(), "from": source.hosts.as_str()};
        let is_ours = || {
            Ok::<_, anyhow::Error>(
                unless_refused(target.count(&register(), entry.clone()))?.is_ok_and(|count| count > 0),
            )
        };
        let is_empty = |present: &Listed| {
            Ok::<_, anyhow::Error>(!present.is_view() && target.first(name, 1)?.is_empty())
        };
        let may_replace =
            self.options.overwrite || present.as_ref().map_or(Ok(true), is_empty)? || is_ours()?;
        if may_replace && let Err(refusal) = unless_refused(target.put(&register(), entry.clone()))? {
            remarks.notes.push(format!(
                "another run will need --overwrite, because {} cannot be written: {refusal}",
                register()
            ));
        }
        remarks.not_copied = definition::copy_options(target, listed, present.as_ref(), may_replace)?;
        if listed.is_view() {
            return Ok(Copied::default());
        }
        let indexes = source.indexes(name)?;
        if may_replace && present.is_some() {
            definition::drop_outdated_indexes(target, listed, &indexes)?;
        }
        let soon_ms = time::now_ms() + EXPIRY_MARGIN_MS;
        let cutoffs = expiry_rules(listed, &indexes)
            .into_iter()
            .map(|(path, ms)| (path, soon_ms.saturating_sub(ms)))
            .collect();
        let cutting = Cutting { time_field: listed.series().map(|series| series.time), cutoffs };
        let copied = Copy { source, target, listed, cutting, may_replace, progress: &self.progress }.run()?;
        if copied.has_unverified_expiring {
            remarks.notes.push(format!(
                "documents of {name} that expire within the hour were copied, but could not be compared"
            ));
        }
        remarks.not_copied.extend(definition::copy_indexes(target, listed, &indexes)?);
        Ok(copied)
    }

    /// The source's users and roles, which hold rights on another server and so are left to the operator.
    fn logins(&self, databases: &[Str]) -> Result<Vec<String>> {
        let mut named = Vec::new();
        for (command, list, kind) in [("usersInfo", "users", "user"), ("rolesInfo", "roles", "role")] {
            for database in databases {
                let Ok(reply) = unless_refused(self.source.run(database, &crate::client::field(command, 1)))?
                else {
                    named.push(format!("any {list} of {database}, which this login may not list"));
                    continue;
                };
                let names = reply
                    .get(list)
                    .as_array()
                    .unwrap_or_default()
                    .iter()
                    .filter_map(|each| each.field(kind).as_str());
                named.extend(names.map(|name| format!("the {kind} {name}@{database}")));
            }
        }
        Ok(named)
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let (source, target) = (Server::connect(&options.from)?, Server::connect(&options.to)?);
    ensure!(source.hosts != target.hosts, "{SAME_SERVER}");
    let mut databases = source.databases()?;
    if let Some(unknown) = options.db.iter().find(|name| !databases.contains(name)) {
        anyhow::bail!("the source has no database {unknown}");
    }
    databases.retain(|name| options.db.is_empty() || options.db.contains(name));
    let (mut all, mut remarks) = (Vec::new(), Remarks::default());
    for database in &databases {
        let is_data =
            |listed: &Listed| !listed.name.collection.starts_with("system.") && listed.name != register();
        let (own, kept): (Vec<_>, Vec<_>) =
            source.collections(database, Document::new())?.into_iter().partition(is_data);
        let is_implied = |name: &str| {
            name.starts_with("system.buckets.")
                || [
                    "system.views",
                    "system.version",
                    "system.users",
                    "system.roles",
                    "system.keys",
                    "balde.migrated",
                ]
                .contains(&name)
        };
        remarks.not_copied.extend(
            kept.iter()
                .filter(|listed| !is_implied(&listed.name.collection))
                .map(|listed| format!("the collection {}", listed.name)),
        );
        let there = target.collections(database, Document::new())?;
        // Two addresses can lead to one server, and a copy gets an id of its own.
        let ids: HashSet<_> =
            own.iter().chain(&kept).map(|listed| listed.uuid.clone()).filter(|id| !id.is_missing()).collect();
        ensure!(!there.iter().any(|listed| ids.contains(&listed.uuid)), "{SAME_SERVER}");
        let only_there = there.into_iter().filter(is_data);
        let only_there =
            only_there.filter(|listed| own.binary_search_by(|other| other.name.cmp(&listed.name)).is_err());
        remarks.notes.extend(
            only_there.map(|listed| format!("{} is only on the target, and was left there", listed.name)),
        );
        all.extend(own);
    }

    let migration = Migration {
        source,
        target,
        options,
        progress: progress::of_items("Migrating collections", all.len() as u64),
    };
    let (views, stored): (Vec<_>, Vec<_>) = all.into_iter().partition(Listed::is_view);
    let migrate = |listed: &Listed| {
        let (mut remarks, namespace) = (Remarks::default(), listed.name.to_string());
        let outcome = match migration.copy(listed, &mut remarks) {
            Ok(Copied { documents, written, ranges, ranges_copied, .. }) => Outcome {
                namespace,
                documents,
                copied: written,
                ranges,
                ranges_copied,
                verified: true,
                error: None,
            },
            // A view holds no data, so one that the target cannot run is only named.
            Err(error) if listed.is_view() && error.is::<crate::client::Refusal>() => {
                remarks.not_copied.push(format!("the view {namespace}, since {error}"));
                migration.progress.inc(1);
                return (None, remarks);
            }
            Err(error) => Outcome { namespace, error: Some(format!("{error:#}")), ..Outcome::default() },
        };
        migration.progress.inc(1);
        (Some(outcome), remarks)
    };
    let mut collections = Vec::new();
    for (outcome, own) in
        parallel::map(&stored, options.jobs.into(), migrate).into_iter().chain(views.iter().map(migrate))
    {
        collections.extend(outcome);
        remarks.not_copied.extend(own.not_copied);
        remarks.notes.extend(own.notes);
    }
    databases.extend((!databases.contains(&"admin".into())).then(|| "admin".into()));
    remarks.not_copied.extend(migration.logins(&databases)?);
    remarks.notes.dedup();
    Ok(Report {
        documents: collections.iter().map(|outcome| outcome.documents).sum(),
        copied: collections.iter().map(|outcome| outcome.copied).sum(),
        verified: collections.iter().all(|outcome| outcome.verified),
        not_copied: remarks.not_copied,
        notes: remarks.notes,
        collections,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Outcome { namespace, documents, copied, ranges, ranges_copied, error, .. } in &self.collections {
            match error {
                Some(error) => writeln!(f, "{namespace}: FAILED: {error}")?,
                None => writeln!(
                    f,
                    "{namespace}: {documents} documents verified; copied {copied}, in {ranges_copied} of {ranges} ranges"
                )?,
            }
        }
        self.not_copied.iter().try_for_each(|what| writeln!(f, "Not copied: {what}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"))?;
        writeln!(f, "Copied {} documents, and verified {}.", self.copied, self.documents)
    }
}

impl crate::Report for Report {
    fn failure(&self) -> Option<String> {
        let failed = self
            .collections
            .iter()
            .filter_map(|outcome| Some(format!("{}: {}", outcome.namespace, outcome.error.as_ref()?)));
        let count = failed.clone().count();
        failed.into_iter().next().map(|first| {
            format!("{count} of the collections could not be copied and verified; the first is {first}")
        })
    }
}
