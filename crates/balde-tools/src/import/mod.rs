//! `balde import`: files become a time series.
//!
//! The start of each file is read to find its form, its columns' types and its series. Then it is
//! read again, and held to what was found: a row that does not fit is reported, never guessed at.

mod clock;
mod column;
mod load;
mod plan;
mod shape;
mod source;
mod survey;
pub(crate) mod text;

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::load::{Counts, Loader};
use self::plan::{Existing, Plan, Role};
use self::shape::Shaper;
use self::source::Source;
use self::text::Mark;
use crate::client::{Address, Name, Server, expiry_rules};
use crate::writer::Writer;
use crate::{progress, time};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  balde import readings.csv --to home.readings")]
#[group(id = "import")]
pub struct Options {
    /// CSV, TSV, JSON, line protocol, Parquet or xlsx, perhaps under gzip or zstd; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The collection. It is made as a time series if it does not exist
    #[arg(long, value_name = "DB.COLLECTION")]
    to: Name,

    #[command(flatten)]
    address: Address,

    #[command(flatten)]
    time: time::Options,

    /// The columns that tell one series from another, separated by commas, or "none"
    #[arg(long, value_name = "NAMES")]
    meta: Option<String>,

    /// Read and check the files, and print what would be done, but write nothing
    #[arg(long)]
    dry_run: bool,

    /// Write bad rows to this file, as JSON lines, and go on
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,

    #[command(flatten)]
    source: source::Options,

    /// The mark before a number's decimals
    #[arg(long, value_name = "MARK")]
    decimal: Option<Mark>,

    /// Columns to keep as text, separated by commas
    #[arg(long, value_name = "NAMES")]
    text: Vec<String>,
}

#[derive(Serialize)]
struct File {
    name: String,
    form: String,
}

#[derive(Serialize)]
struct Column {
    name: String,
    /// Its path in a measurement.
    field: String,
    #[serde(rename = "type")]
    kind: String,
    role: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    namespace: String,
    dry_run: bool,
    /// Whether the collection is new, or would be.
    created: bool,
    files: Vec<File>,
    time_field: String,
    time_columns: Vec<String>,
    time_format: String,
    meta_field: Option<String>,
    meta_columns: Vec<String>,
    granularity: Option<&'static str>,
    columns: Vec<Column>,
    /// Good rows, of which some were written now and some by an earlier run.
    rows: u64,
    written: u64,
    already_there: u64,
    rejected: u64,
    expired: u64,
    first: Option<String>,
    last: Option<String>,
    notes: Vec<String>,
    /// Why it stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub fn run(options: &Options) -> Result<Report> {
    let is_input = |path: &PathBuf| {
        options.files.iter().any(|file| {
            file.canonicalize().is_ok_and(|own| path.canonicalize().is_ok_and(|other| own == other))
        })
    };
    ensure!(!options.rejects.as_ref().is_some_and(is_input), "--rejects names a file that is being imported");
    let open = |path: &PathBuf| {
        Source::open(path, &options.source).with_context(|| format!("cannot import {}", path.display()))
    };
    let sources = options.files.iter().map(open).collect::<Result<Vec<_>>>()?;
    let mut notes = Vec::new();
    let server = match Server::connect(&options.address.uri) {
        Err(error) if options.dry_run => {
            notes.push(format!("{error}, so the collection is taken to be new"));
            None
        }
        server => Some(server?),
    };
    let writer = server.as_ref().map(|server| Writer::new(server, &options.to));
    writer.iter().try_for_each(Writer::wait_for_earlier_run)?;
    let (mut existing, mut cutoff_ms) = (None, i64::MIN);
    if let Some(server) = &server
        && let Some(listed) = server.collection(&options.to)?
    {
        ensure!(!listed.is_view(), "{} is a view", options.to);
        let mut indexes = server.indexes(&options.to)?;
        indexes.retain(|index| !index.contains("partialFilterExpression"));
        let shortest = expiry_rules(&listed, &indexes)
            .into_iter()
            .filter(|_| listed.series().is_some())
            .map(|(_, ms)| ms)
            .min();
        cutoff_ms = shortest.map_or(i64::MIN, |ms| time::now_ms().saturating_sub(ms));
        existing = Some(Existing { series: listed.series(), example: server.first(&options.to, 1)?.pop() });
    }
    let plan = Plan::make(&sources, options, existing.as_ref())?;
    if let (Some(server), None, false) = (&server, &existing, options.dry_run) {
        server.create(&options.to, plan.options()).with_context(|| format!("cannot make {}", options.to))?;
    }

    let mut loader = Loader {
        shaper: Shaper::new(plan),
        counts: Counts::default(),
        has_earlier: existing
            .as_ref()
            .filter(|existing| existing.example.is_some() && !options.dry_run)
            .map(|existing| existing.series.clone().map(|series| series.time)),
        rejects: options.rejects.as_deref().map(|path| (path, None)),
        cutoff_ms,
    };
    let progress = progress::of_bytes("Importing", sources.iter().map(|source| source.size_bytes).sum());
    let mut load = |send: &dyn Fn(_) -> Result<()>| {
        sources.iter().try_for_each(|source| loader.load(source, &progress, send))
    };
    let outcome = match writer.as_ref().filter(|_| !options.dry_run) {
        Some(writer) => writer.run(load),
        None => load(&|_| Ok(())),
    };
    let [written, already_there] =
        writer.map_or([0; 2], |writer| [writer.written.load(Relaxed), writer.found.load(Relaxed)]);
    let error = outcome.err().map(|error| {
        format!("{error:#}. {written} rows were written, and running this again will not repeat them")
    });
    let files =
        sources.into_iter().map(|source| File { name: source.name, form: source.description }).collect();
    Ok(Report {
        files,
        written,
        already_there,
        error,
        ..Report::of(options, loader, existing.is_none(), notes)
    })
}

impl Report {
    fn of(
        options: &Options,
        Loader { shaper, counts, .. }: Loader,
        created: bool,
        mut notes: Vec<String>,
    ) -> Report {
        let Shaper { plan, cut_times, repeated_times, .. } = shaper;
        let (time_field, meta_field) =
            (plan.fields.time.to_string(), plan.fields.meta.as_ref().map(ToString::to_string));
        let mut columns = Vec::new();
        for (name, column) in &plan.columns.list {
            let meta = meta_field.clone().unwrap_or_default();
            let (field, role, kind) = match (&column.role, column.kind.to_string()) {
                (Role::Time, _) => (time_field.clone(), "time", "date".into()),
                (Role::Tag, kind) => (format!("{meta}.{}", column.field), "meta", kind),
                (Role::Meta, kind) => (meta, "meta", kind),
                (Role::Measurement, kind) => (column.field.to_string(), "measurement", kind),
            };
            if let Some(implied) = &column.implied {
                notes.push(format!(
                    "the measurement's name, {implied}, is the same in each row and is not stored"
                ));
                continue;
            }
            if matches!(column.role, Role::Tag | Role::Measurement) && !name.ends_with(column.field.as_str())
            {
                notes.push(format!("the column {name:?} is stored as {field:?}"));
            }
            columns.push(Column { name: name.clone(), field, kind, role });
        }
        for (count, what) in [
            (cut_times, "times were cut to the millisecond".into()),
            (
                repeated_times,
                "times are in an hour that the clocks repeated, and were placed by their order".into(),
            ),
            (
                counts.expired,
                "rows are past the collection's expireAfterSeconds, so they expire at once".into(),
            ),
            (
                counts.rejected,
                format!("bad rows are in {}", options.rejects.clone().unwrap_or_default().display()),
            ),
        ] {
            notes.extend((count > 0).then(|| format!("{count} {what}")));
        }
        notes.extend(
            plan.clock.has_short_years.then(|| "years of two digits are read as 1940 to 2039".into()),
        );
        let zone = plan.zone.iana_name().map_or_else(
            || plan.zone.to_fixed_offset().map(|offset| offset.to_string()).unwrap_or_default(),
            String::from,
        );
        let is_spelled = !matches!(plan.clock.format, time::Format::Epoch { .. });
        Report {
            namespace: options.to.to_string(),
            dry_run: options.dry_run,
            time_columns: plan.clock.columns.clone(),
            time_format: format!(
                "{}{}",
                plan.clock.format,
                if is_spelled { format!(", in {zone} unless it names a zone") } else { String::new() }
            ),
            meta_columns: columns
                .iter()
                .filter(|column| column.role == "meta")
                .map(|column| column.name.trim_start_matches("meta.").into())
                .collect(),
            granularity: created.then_some(plan.granularity),
            rows: counts.rows,
            rejected: counts.rejected,
            expired: counts.expired,
            first: counts.times.map(|[first, _]| time::to_text(first)),
            last: counts.times.map(|[_, last]| time::to_text(last)),
            files: Vec::new(),
            written: 0,
            already_there: 0,
            error: None,
            created,
            time_field,
            meta_field,
            columns,
            notes,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.files.iter().try_for_each(|file| writeln!(f, "{}: {}", file.name, file.form))?;
        let list = |role: &str| {
            let columns = self.columns.iter().filter(|column| column.role == role);
            let all: Vec<_> =
                columns.map(|column| format!("{} ({})", column.field.escape_debug(), column.kind)).collect();
            if all.is_empty() { "none".into() } else { all.join(", ") }
        };
        writeln!(
            f,
            "  time         {} from {:?}, read as {}",
            self.time_field,
            self.time_columns.join(" + "),
            self.time_format
        )?;
        writeln!(f, "  series       {}", list("meta"))?;
        writeln!(f, "  measurements {}", list("measurement"))?;
        self.granularity.iter().try_for_each(|granularity| writeln!(f, "  granularity  {granularity}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "  note         {note}"))?;
        if self.error.is_some() {
            return Ok(());
        }
        let (verb, count) =
            if self.dry_run { ("Would import", self.rows) } else { ("Imported", self.written) };
        write!(
            f,
            "{verb} {count} rows into {}{}",
            if self.created { "the new time series " } else { "" },
            self.namespace
        )?;
        self.first
            .iter()
            .zip(&self.last)
            .try_for_each(|(first, last)| write!(f, ", from {first} to {last}"))?;
        if self.already_there > 0 {
            write!(f, "; {} were there already", self.already_there)?;
        }
        writeln!(f, ".")
    }
}

impl crate::Report for Report {
    fn failure(&self) -> Option<String> {
        self.error.clone()
    }
}
