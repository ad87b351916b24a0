//! `balde export`: a collection becomes a file.

mod columns;
mod parquet;

use std::fmt::{self, Write as _};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use balde_value::{Document, Str, Value, doc};
use indicatif::ProgressBar;
use serde::Serialize;

use self::columns::{Column, Shape};
pub(crate) use self::parquet::{DESCRIPTION_KEY, Description};
use crate::client::{Address, Listed, Name, Server, field};
use crate::import::text::needs_guard;
use crate::time::{self, Order};
use crate::{json, progress};

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Format {
    Parquet,
    Csv,
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  balde export home.readings --to march.parquet --from 2025-03-01 --until 2025-04-01"
)]
pub struct Options {
    #[arg(value_name = "DB.COLLECTION")]
    collection: Name,

    /// The file, which ends in .parquet, .csv or .jsonl; - is standard output
    #[arg(long, value_name = "FILE")]
    to: PathBuf,

    /// The kind of file, if its name does not say
    #[arg(long)]
    format: Option<Format>,

    #[command(flatten)]
    address: Address,

    /// Only measurements from this time on, which is in UTC unless it names an offset
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<i64>,

    /// Only measurements before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,

    /// The field that --from and --until go by, if the collection is no time series
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,

    /// Only documents that pass this filter, in Extended JSON
    #[arg(long, value_name = "JSON", value_parser = parse_filter)]
    filter: Option<Document>,
}

fn parse_time(text: &str) -> Result<i64> {
    let written = time::Format::Spelled(Order::Ymd).read_text(text.trim());
    Ok(written.context("give a time such as 2025-03-01 or 2025-03-01T12:00:00Z")?.ms)
}

fn parse_filter(text: &str) -> Result<Document> {
    json::parse(text)?.as_document().cloned().context(r#"give an object such as {"meta.room": "attic"}"#)
}

#[derive(Serialize)]
pub struct Report {
    namespace: String,
    file: PathBuf,
    format: Format,
    rows: u64,
}

impl Options {
    /// Whether standard output is taken by the data.
    pub fn is_piped(&self) -> bool {
        self.to == Path::new("-")
    }

    fn format(&self) -> Result<Format> {
        let by_name = || clap::ValueEnum::from_str(self.to.extension()?.to_str()?, true).ok();
        let format = self.format.or_else(by_name).or(self.is_piped().then_some(Format::Jsonl));
        format
            .context("the file's name must end in .parquet, .csv or .jsonl, or --format must say which it is")
    }

    fn query(&self, listed: &Listed) -> Result<Document> {
        let range = doc! {"$gte": self.from.map(Value::Date), "$lt": self.until.map(Value::Date)};
        let filter = self.filter.clone().unwrap_or_default();
        match self.time.as_deref().map(Str::from).or(listed.series().map(|series| series.time)) {
            _ if range.is_empty() => Ok(filter),
            Some(time) => Ok(doc! {"$and": Value::from_iter([field(&time, range), filter])}),
            None => bail!("{} is no time series, so --from and --until need --time", listed.name),
        }
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let (format, server, name) =
        (options.format()?, Server::connect(&options.address.uri)?, &options.collection);
    let listed = server.collection(name)?.with_context(|| format!("{name} does not exist"))?;
    let query = options.query(&listed)?;
    let progress = progress::of_items("Exporting", 0);
    if !progress.is_hidden() {
        progress.set_length(server.count(name, query.clone())?);
    }
    let job = Job { server: &server, listed: &listed, query, format, progress: &progress };
    if options.is_piped() {
        job.write(io::stdout(), &std::env::temp_dir())?;
    } else {
        ensure!(!options.to.is_dir(), "{} is a folder", options.to.display());
        // A failure leaves no half of a file, and does not harm one that is there.
        let folder = options.to.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path));
        let file = file.with_context(|| format!("cannot write in {}", folder.display()))?;
        job.write(file.as_file(), folder)?;
        file.as_file().sync_all()?;
        file.persist(&options.to)?;
    }
    Ok(Report { namespace: name.to_string(), file: options.to.clone(), format, rows: progress.position() })
}

struct Job<'a> {
    server: &'a Server,
    listed: &'a Listed,
    query: Document,
    format: Format,
    progress: &'a ProgressBar,
}

impl Job<'_> {
    fn each(&self, mut visit: impl FnMut(Document, &[u8]) -> Result<()>) -> Result<()> {
        self.server.scan(&self.listed.name, self.query.clone(), |bytes| {
            self.progress.inc(1);
            visit(Document::from_bytes(bytes)?, bytes)
        })
    }

    fn write(&self, out: impl Write + Send, spare_folder: &Path) -> Result<()> {
        let mut out = BufWriter::with_capacity(256 << 10, out);
        if self.format == Format::Jsonl {
            self.each(|document, _| {
                serde_json::to_writer(&mut out, &json::Extended(&document.into()))?;
                Ok(out.write_all(b"\n")?)
            })?;
            return Ok(out.flush()?);
        }
        // The columns are known only at the end, and a second query might find other documents.
        let (mut shape, mut spare) =
            (Shape::default(), zstd::Encoder::new(tempfile::tempfile_in(spare_folder)?, -1)?);
        let series = self.listed.series();
        shape.add_document(&series.iter().map(|series| (series.time.clone(), Value::Date(0))).collect())?;
        let mut buffered = BufWriter::new(&mut spare);
        self.each(|document, bytes| {
            shape.add_document(&document).and_then(|()| Ok(buffered.write_all(bytes)?))
        })?;
        buffered.flush()?;
        drop(buffered);
        let mut spare = spare.finish()?;
        spare.rewind()?;
        let (mut spare, mut left, mut bytes) =
            (BufReader::new(zstd::Decoder::new(spare)?), 0..self.progress.position(), Vec::new());
        let next = || {
            left.next()
                .map(|_| {
                    bytes.resize(4, 0);
                    spare.read_exact(&mut bytes)?;
                    bytes.resize(u32::from_le_bytes(bytes[..].try_into()?).max(4) as usize, 0);
                    spare.read_exact(&mut bytes[4..])?;
                    Ok(Document::from_bytes(&bytes)?)
                })
                .transpose()
        };
        let meta = series.and_then(|series| series.meta);
        match self.format {
            Format::Parquet => parquet::write(&mut out, &shape.columns(&|_| true), next)?,
            _ => write_csv(&mut out, &shape.columns(&|path| path == meta.as_slice()), next)?,
        }
        Ok(out.flush()?)
    }
}

fn write_csv(
    out: impl Write,
    columns: &[Column],
    mut next: impl FnMut() -> Result<Option<Document>>,
) -> Result<()> {
    let guard = |text: &str| if needs_guard(text) { "'" } else { "" };
    let (mut out, mut cell) = (csv::Writer::from_writer(out), String::new());
    out.write_record(columns.iter().map(|column| format!("{}{}", guard(&column.name), column.name)))?;
    while let Some(document) = next()? {
        for column in columns {
            cell.clear();
            match column.value(&document) {
                Value::Missing | Value::Null => Ok(()),
                Value::String(text) => write!(cell, "{}{text}", guard(text)),
                Value::Date(ms) => cell.write_str(&time::to_text(*ms)),
                Value::ObjectId(id) => write!(cell, "{id}"),
                Value::Int64(number) => write!(cell, "{number}"),
                Value::Decimal(number) => write!(cell, "{number}"),
                Value::Double(number) => write!(cell, "{number:?}"),
                other => cell.write_str(&json::to_text(other)),
            }?;
            out.write_field(&cell)?;
        }
        out.write_record(None::<&[u8]>)?;
    }
    Ok(out.flush()?)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "Exported {} rows of {} to {}.", self.rows, self.namespace, self.file.display())
    }
}

impl crate::Report for Report {}
