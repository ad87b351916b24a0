//! `balde advise`: finds what is costly in a deployment's design, and says how to mend it.

mod collections;
mod costs;
mod examine;
mod finding;
mod series;
mod usage;

use std::fmt;

use anyhow::{Result, ensure};
use balde_value::{Document, Str};
use hashbrown::HashSet;
use serde::Serialize;

use self::costs::Costs;
use self::examine::{Collection, Examiner};
use self::finding::{Finding, Fixes, Level, bytes_to_text};
use self::series::Series;
use self::usage::Usage;
use crate::client::{Address, Server, unless_refused};
use crate::{parallel, progress};

const CONNECTIONS: usize = 4;
/// Of those that are in no family, only the largest are sampled.
const SAMPLED_COLLECTIONS: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  balde advise --uri mongodb://old-server --fail-on warning")]
pub struct Options {
    #[command(flatten)]
    address: Address,

    /// Only these databases, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    db: Vec<Str>,

    /// Exit with 1 if there is a finding of this level or above
    #[arg(long, value_name = "LEVEL")]
    fail_on: Option<Level>,
}

#[derive(Serialize)]
pub struct Report {
    server: &'static str,
    collections: usize,
    findings: Vec<Finding>,
    /// What was not examined.
    notes: Vec<String>,
    #[serde(skip)]
    fail_on: Option<Level>,
}

struct Adviser<'a> {
    examiner: Examiner<'a>,
    costs: &'static Costs,
    fixes: Fixes,
}

impl Adviser<'_> {
    /// `profile` is that of its database.
    fn examine(&self, collection: &Collection, profile: &[Document]) -> Result<Vec<Finding>> {
        let (Some(fields), name) = (collection.listed.series(), &collection.listed.name) else {
            return Ok(Vec::from_iter(self.should_be_series(collection)?));
        };
        let names = [name.to_string(), format!("{}.system.buckets.{}", name.database, name.collection)];
        let own =
            profile.iter().filter(|entry| names.iter().any(|name| entry.get("ns").as_str() == Some(name)));
        let usage = Usage::from_statistics(collection.series.get("queries"))
            .or_else(|| Usage::from_profile(own, &fields));
        let Some(series) = Series::sample(self, collection, fields, usage)? else { return Ok(Vec::new()) };
        // Under a faulty metaField the series are not the real ones, and what else they show would mislead.
        let array = series.array();
        let is_shuffled = array.as_ref().is_some_and(|finding| finding.saving.bytes() > 0);
        let of_meta = (!is_shuffled).then(|| series.cardinality().or_else(|| series.candidate())).flatten();
        let others = (of_meta.is_none() && !is_shuffled).then(|| [series.granularity(), series.sparse()]);
        Ok([array, of_meta, series.unused(), series.retention()?]
            .into_iter()
            .chain(others.into_iter().flatten())
            .flatten()
            .collect())
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let server = &Server::connect(&options.address.uri)?;
    let costs = if server.is_balde() { &costs::BALDE } else { &costs::MONGODB };
    let (adviser, mut databases) = (
        Adviser {
            examiner: Examiner { server, refusals: Default::default() },
            costs,
            fixes: Fixes::new(&options.address.uri),
        },
        server.databases()?,
    );
    for name in &options.db {
        ensure!(databases.contains(name), "there is no database {name}");
    }
    databases.retain(|name| if options.db.is_empty() { name != "admin" } else { options.db.contains(name) });
    let (mut listed, mut notes) = (Vec::new(), Vec::new());
    for database in &databases {
        match unless_refused(server.collections(database, Document::new()))? {
            Ok(own) => {
                listed.extend(own.into_iter().filter(|listed| !listed.name.collection.starts_with("system.")))
            }
            Err(refusal) => notes.push(format!("{database} was not examined: {refusal}")),
        }
    }
    let progress = progress::of_items("Examining", listed.len() as u64);
    let (stored, mut collections): (Vec<_>, _) =
        (listed.iter().filter(|listed| !listed.is_view()).collect(), Vec::new());
    let examined = parallel::map(&stored, CONNECTIONS, |listed| {
        adviser.examiner.collection(listed).inspect(|_| progress.inc(1))
    });
    for collection in examined {
        collections.extend(collection?);
    }

    let (mut findings, mut singles) = (Vec::new(), Vec::new());
    for own in collections.chunk_by(|a, b| a.listed.name.database == b.listed.name.database) {
        let database = &own[0].listed.name.database;
        let names: Vec<&str> = listed
            .iter()
            .filter(|listed| listed.name.database == *database)
            .map(|listed| listed.name.collection.as_str())
            .collect();
        let families = collections::find_families(own);
        for finding in parallel::map(&families, CONNECTIONS, |(pattern, members)| {
            adviser.family(pattern, members, &names)
        }) {
            findings.push(finding?);
        }
        let is_empty = |collection: &&Collection| {
            collection.first.is_none()
                && collection.documents.or(collection
                    .series
                    .get("bucketCount")
                    .as_exact_i64()
                    .map(|count| count as u64))
                    == Some(0)
        };
        findings.extend(adviser.empty(&Vec::from_iter(own.iter().filter(is_empty))));
        let members: HashSet<&Str> = families
            .iter()
            .flat_map(|(_, members)| members)
            .map(|member| &member.listed.name.collection)
            .collect();
        let has_series =
            costs.has_buckets && own.iter().any(|collection| collection.listed.series().is_some());
        let profile =
            std::sync::Arc::new(if has_series { adviser.examiner.profile(database)? } else { Vec::new() });
        let alone = own.iter().filter(|collection| {
            collection.first.is_some() && !members.contains(&collection.listed.name.collection)
        });
        singles.extend(alone.map(|collection| (collection, profile.clone())));
    }
    singles.sort_by_key(|(collection, _)| std::cmp::Reverse(collection.bytes));
    notes.extend((singles.len() > SAMPLED_COLLECTIONS).then(|| {
        format!(
            "of {} collections that are in no family, the largest {SAMPLED_COLLECTIONS} were sampled",
            singles.len()
        )
    }));
    singles.truncate(SAMPLED_COLLECTIONS);
    for found in
        parallel::map(&singles, CONNECTIONS, |(collection, profile)| adviser.examine(collection, profile))
    {
        findings.extend(found?);
    }
    findings.extend(adviser.too_many(stored.len(), &findings));
    findings.sort_by(|a, b| {
        b.saving
            .bytes()
            .cmp(&a.saving.bytes())
            .then(b.saving.read_factor.unwrap_or(0.0).total_cmp(&a.saving.read_factor.unwrap_or(0.0)))
    });
    notes.extend(adviser.examiner.refusals.into_inner().unwrap_or_default());
    let server = if server.is_balde() { "balde" } else { "MongoDB" };
    Ok(Report { server, collections: stored.len(), findings, notes, fail_on: options.fail_on })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Finding { rule, level, namespace, evidence, saving, fix } in &self.findings {
            let amounts = [(saving.disk_bytes, "disk"), (saving.memory_bytes, "memory")]
                .into_iter()
                .filter(|(bytes, _)| *bytes > 0);
            let mut saved: Vec<String> =
                amounts.map(|(bytes, of)| format!("{} of {of}", bytes_to_text(bytes))).collect();
            saved.extend(
                saving
                    .read_factor
                    .map(|factor| format!("{:.0}% of what a typical query reads", 100.0 - 100.0 / factor)),
            );
            writeln!(
                f,
                "{}: {rule} in {}",
                if *level == Level::Hint { "hint" } else { "warning" },
                namespace.escape_debug()
            )?;
            writeln!(
                f,
                "  {evidence}\n  Saving: {}\n  Fix: {fix}\n",
                if saved.is_empty() { "none yet".into() } else { format!("about {}", saved.join(" and ")) }
            )?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"))?;
        writeln!(
            f,
            "{} findings in {} collections on {}.",
            self.findings.len(),
            self.collections,
            self.server
        )
    }
}

impl crate::Report for Report {
    fn failure(&self) -> Option<String> {
        let count = self
            .findings
            .iter()
            .filter(|finding| self.fail_on.is_some_and(|least| finding.level >= least))
            .count();
        (count > 0).then(|| format!("{count} findings are at or above the level of --fail-on"))
    }
}
