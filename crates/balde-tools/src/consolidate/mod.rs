//! `balde consolidate`: a family of collections becomes one, or a time series is built anew.
//!
//! Every document is read and checked before any is written. A run writes whatever the target
//! lacks, so one that follows a kill needs no record of how far that came.

mod daily;
mod ledger;
mod merge;
mod plan;
mod reshape;

use std::fmt;

use anyhow::{Result, ensure};
use balde_value::{Document, Str, Value, doc};
use indicatif::ProgressBar;
use serde::Serialize;

use self::daily::Daily;
use self::ledger::Ledger;
use self::merge::Merge;
use self::plan::Plan;
pub(crate) use self::reshape::with_sorted_arrays;
use crate::client::{Address, Listed, Name, Server};
use crate::ranges::Digest;
use crate::writer::checksum;
use crate::{family, progress, time};

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Layout {
    /// A time series
    Timeseries,
    /// A document for each day: {_id: <date>, readings: [...]}
    Daily,
    /// The documents as they are, with {source, id} as their _id
    Ordinary,
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  balde consolidate --db temperatures --match '*-2020' --into readings --apply"
)]
#[group(id = "consolidate")]
pub struct Options {
    #[command(flatten)]
    address: Address,

    #[arg(long, value_name = "NAME")]
    db: Str,

    /// The collections to merge, with * for any text, ? for any character, and [0-9] for one of some
    #[arg(long = "match", value_name = "GLOB", allow_hyphen_values = true)]
    pattern: glob::Pattern,

    /// Collections to leave out; it may be given several times
    #[arg(long, value_name = "GLOB", allow_hyphen_values = true)]
    exclude: Vec<glob::Pattern>,

    /// The collection to merge them into, in the same database
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    into: Str,

    #[arg(long, default_value = "timeseries")]
    layout: Layout,

    #[command(flatten)]
    time: time::Options,

    /// The fields, or fields of the present metaField, that tell one series from another, or "none"
    #[arg(long, value_name = "NAMES")]
    meta: Option<String>,

    #[arg(long, value_parser = ["seconds", "minutes", "hours"])]
    granularity: Option<String>,

    /// The field for the device or tenant in the collections' names [default: from the names]
    #[arg(long, value_name = "NAME")]
    name_field: Option<String>,

    /// Sort the arrays in the meta value, so that the same items are one series
    #[arg(long)]
    sort_arrays: bool,

    /// Leave out measurements that are null
    #[arg(long)]
    drop_nulls: bool,

    /// Fields whose texts are to become numbers, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    to_number: Vec<Str>,

    /// Do it. Otherwise the sources are only checked, and the plan is printed
    #[arg(long)]
    apply: bool,

    /// Afterwards, drop each source that was verified and has not changed since
    #[arg(long)]
    drop_sources: bool,

    /// Go on even if the target has documents that no source explains, as when an application writes to it
    #[arg(long)]
    allow_others: bool,
}

struct Source {
    listed: Listed,
    /// What its name says beside a date.
    label: String,
}

struct Job<'a> {
    server: &'a Server,
    sources: Vec<Source>,
    target: &'a Name,
    existing: Option<Listed>,
    plan: Plan,
    progress: ProgressBar,
}

#[derive(Default)]
struct Merged {
    written: u64,
    /// Documents of the sources that the target does not have, and how many it has.
    missing: u64,
    stored: u64,
}

impl Job<'_> {
    fn start_pass(&self, action: &'static str) {
        self.progress.reset();
        self.progress.set_message(action);
    }

    /// Visits each document as it is, as it will be, and its time.
    fn read(
        &self,
        source: &Source,
        order: Option<Document>,
        mut visit: impl FnMut(&[u8], &Document, i64) -> Result<()>,
    ) -> Result<()> {
        let name = &source.listed.name;
        let command = doc! {"find": name.collection.clone(), "allowDiskUse": order.is_some().then_some(true), "sort": order};
        self.server.each(&name.database, &command, |bytes| {
            let (document, ms) = self.plan.reshape.apply(source, bytes)?;
            visit(bytes, &document, ms)
        })?;
        self.progress.inc(1);
        Ok(())
    }

    fn has_changed(&self, source: &Source, then: Digest) -> Result<bool> {
        let mut now = Digest::default();
        self.server.scan(&source.listed.name, Document::new(), |document| {
            checksum(document).map(|sum| now.add(Digest::of(sum)))
        })?;
        Ok(now != then)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    into: String,
    layout: Layout,
    sources: Vec<String>,
    documents: u64,
    time_field: Option<String>,
    time_format: Option<String>,
    meta_field: Option<String>,
    granularity: Option<String>,
    /// What is moved or changed in each document.
    changes: Vec<String>,
    applied: bool,
    written: u64,
    missing: u64,
    /// Documents of the target that are in no source, and were not there before.
    unexplained: u64,
    verified: bool,
    dropped: Vec<String>,
    /// Sources that were to be dropped, but changed after they were read.
    changed: Vec<String>,
    notes: Vec<String>,
}

/// In the order of their dates, and then of their names.
fn find_sources(server: &Server, options: &Options) -> Result<Vec<Source>> {
    let mut all = server.collections(&options.db, Document::new())?;
    all.retain(|listed| {
        let name = listed.name.collection.as_str();
        let is_data = !listed.is_view() && !name.starts_with("system.") && name != options.into;
        is_data
            && options.pattern.matches(name)
            && !options.exclude.iter().any(|pattern| pattern.matches(name))
    });
    ensure!(
        !all.is_empty(),
        "no collection in {} other than {} matches {}",
        options.db,
        options.into,
        options.pattern
    );
    all.sort_by_cached_key(|listed| family::find_date(&listed.name.collection).map(|(_, ms)| ms));
    let source = |listed: Listed| {
        let name = listed.name.collection.as_str();
        let has_date = !family::has_doubtful_date(name)
            || server.first(&listed.name, 1)?.iter().all(|first| family::agrees_with_date(name, first));
        Ok(Source { label: family::label(name, options.pattern.as_str(), has_date), listed })
    };
    all.into_iter().map(source).collect()
}

pub fn run(options: &Options) -> Result<Report> {
    let (is_series, is_daily) = (options.layout == Layout::Timeseries, options.layout == Layout::Daily);
    ensure!(
        is_series || options.meta.is_none() && options.granularity.is_none() && !options.sort_arrays,
        "--meta, --granularity and --sort-arrays are for the layout timeseries"
    );
    let (server, target) = (
        &Server::connect(&options.address.uri)?,
        &Name { database: options.db.clone(), collection: options.into.clone() },
    );
    let (sources, existing) = (find_sources(server, options)?, server.collection(target)?);
    let plan =
        Plan::make(server, &sources, &family::stem(options.pattern.as_str()), existing.as_ref(), options)?;
    let planned = Listed { name: target.clone(), options: plan.options.clone(), uuid: Value::Missing };
    ensure!(
        existing.as_ref().is_none_or(|existing| !existing.is_view() && existing.series() == planned.series()),
        "{target} exists with another layout, timeField or metaField; choose another name for --into"
    );
    let job = &Job {
        progress: progress::of_items("Checking", sources.len() as u64),
        server,
        sources,
        target,
        existing,
        plan,
    };

    let (mut merge, mut daily, mut digests) = (Merge::new(job)?, Daily::new(job), Vec::new());
    for (place, source) in job.sources.iter().enumerate() {
        let digest: &mut Digest = digests.push_mut(Digest::default());
        job.read(source, None, |original, document, ms| {
            digest.add(Digest::of(checksum(original)?));
            if is_daily { daily.expect(place, document, ms) } else { merge.expect(document) }
        })?;
    }
    let mut report = Report::of(job, options, digests.iter().map(|digest| digest.count).sum())?;
    if !options.apply {
        return Ok(report);
    }
    let ledger = Ledger::new(server, target, options.pattern.as_str());
    let is_new = job.existing.is_none() || server.first(target, 1)?.is_empty();
    let expected_others = match if is_new { Some(0) } else { ledger.others()? } {
        Some(others) => others,
        None => {
            let Merged { missing, stored, .. } =
                if is_daily { daily.compare_all() } else { merge.compare_all() }?;
            ensure!(
                missing == report.documents || options.allow_others,
                "{target} has {} documents that equal some of these, and came from elsewhere. To keep both, merge all in one run with a \
                 wider --match; if they are the same readings, give --allow-others",
                report.documents - missing
            );
            stored + missing - report.documents
        }
    };
    report.notes.extend(ledger.set_others(expected_others)?);
    if job.existing.is_none() {
        server.create(target, job.plan.options.clone())?;
    }
    let Merged { written, missing, stored } = if is_daily { daily.run() } else { merge.run() }?;
    let others = (stored + missing).saturating_sub(report.documents);
    report.unexplained = if options.allow_others { 0 } else { others.saturating_sub(expected_others) };
    (report.applied, report.written, report.missing, report.verified) =
        (true, written, missing, missing + report.unexplained == 0);
    report.notes.extend(
        (others > 0).then(|| format!("{target} also has {others} documents that are not in these sources")),
    );
    if report.verified && !job.plan.expiry_seconds.is_missing() {
        server.change(&target.database, doc! {"collMod": target.collection.clone(), "expireAfterSeconds": job.plan.expiry_seconds.clone()})?;
    }
    if !options.drop_sources || !report.verified {
        return Ok(report);
    }
    ledger.set_others(stored)?;
    let mut kept_documents = 0;
    for (source, digest) in job.sources.iter().zip(digests) {
        let name = source.listed.name.collection.to_string();
        if job.has_changed(source, digest)? {
            kept_documents += digest.count;
            report.changed.push(name);
        } else {
            server.drop_collection(&source.listed.name)?;
            report.dropped.push(name);
        }
    }
    ledger.set_others(stored.saturating_sub(kept_documents)).map(|_| report)
}

impl Report {
    fn of(job: &Job, options: &Options, documents: u64) -> Result<Report> {
        let (reshape, first) = (&job.plan.reshape, &job.sources[0]);
        let meta_field = reshape.meta.as_ref().map(|meta| meta.field.to_string());
        let in_meta = |name: &str| meta_field.as_ref().map_or(name.into(), |meta| format!("{meta}.{name}"));
        let label = |name: &Str| {
            format!("{} holds the label in the collection's name, such as {:?}", in_meta(name), first.label)
        };
        let mut changes: Vec<String> = reshape.label_field.iter().map(label).collect();
        if let Some(meta) = &reshape.meta {
            changes.extend(meta.moved_in.iter().map(|name| format!("{name} becomes {}", in_meta(name))));
            changes.extend(meta.kept.iter().map(|kept| {
                format!("{} keeps {}, and its other fields become measurements", meta.field, kept.join(", "))
            }));
        }
        let indexes = job.server.indexes(&first.listed.name)?;
        let own_key =
            first.listed.series().and_then(|series| Some(format!("{}_1_{}_1", series.meta?, series.time)));
        let names = indexes
            .iter()
            .filter_map(|index| index.get("name").as_str())
            .filter(|name| *name != "_id_" && Some(*name) != own_key.as_deref());
        let mut notes: Vec<String> = names.map(|name| format!("the index {name} is not copied")).collect();
        notes
            .extend(first.listed.options.contains("validator").then(|| "the validator is not copied".into()));
        let made = job.existing.as_ref().map_or(&job.plan.options, |existing| &existing.options);
        Ok(Report {
            into: job.target.to_string(),
            layout: options.layout,
            sources: job.sources.iter().map(|source| source.listed.name.collection.to_string()).collect(),
            time_field: reshape.time.as_ref().map(|(name, ..)| name.to_string()),
            time_format: reshape.time.as_ref().map(|(_, format, _)| format.to_string()),
            granularity: made.get("timeseries").field("granularity").as_str().map(String::from),
            applied: false,
            written: 0,
            missing: 0,
            unexplained: 0,
            verified: false,
            dropped: Vec::new(),
            changed: Vec::new(),
            documents,
            meta_field,
            changes,
            notes,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let layout =
            ["a time series", "a document for each day", "an ordinary collection"][self.layout as usize];
        match &self.sources[..] {
            [first, .., last] => write!(f, "{} collections, from {first:?} to {last:?}", self.sources.len())?,
            only => write!(f, "{:?}", only.concat())?,
        }
        writeln!(f, ": {} documents go into {}, as {layout}", self.documents, self.into)?;
        let time = self
            .time_field
            .as_ref()
            .zip(self.time_format.as_ref())
            .map(|(name, format)| format!("{name}, read as {format}"));
        let settings = [("time", &time), ("metaField", &self.meta_field), ("granularity", &self.granularity)];
        let lines = settings.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let mut lines = lines
            .chain(self.changes.iter().map(|change| ("change", change)))
            .chain(self.notes.iter().map(|note| ("note", note)));
        lines.try_for_each(|(name, text)| writeln!(f, "  {name:12} {text}"))?;
        match (self.applied, self.verified) {
            (false, _) => writeln!(f, "Nothing was changed. Add --apply to do this."),
            (true, false) => Ok(()),
            (true, true) => writeln!(
                f,
                "Wrote {} documents, verified all {}, and dropped {} collections.",
                self.written,
                self.documents,
                self.dropped.len()
            ),
        }
    }
}

impl crate::Report for Report {
    fn failure(&self) -> Option<String> {
        match (self.missing, self.changed.first()) {
            (0, _) if self.unexplained > 0 => Some(format!(
                "{} has {} documents that are in no source, so nothing was dropped. If sources were edited since they were copied, these \
                 are the old versions: delete them, or merge into a new collection. If something else writes there, give --allow-others",
                self.into, self.unexplained
            )),
            (0, None) => None,
            (0, Some(first)) => Some(format!(
                "{} sources, such as {first:?}, changed meanwhile and were kept; run this again",
                self.changed.len()
            )),
            (missing, _) => Some(format!(
                "{} lacks {missing} documents, so nothing was dropped; if the sources are still written to, run this again",
                self.into
            )),
        }
    }
}
