//! The kinds of file that can be imported, each read as rows of named cells.

mod delimited;
mod json;
mod line_protocol;
mod parquet;
mod table;
mod xlsx;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use balde_value::{Document, Value};
use encoding_rs::Encoding;
use indicatif::ProgressBar;
use tempfile::NamedTempFile;

pub use self::line_protocol::MEASUREMENT;
use self::table::Layout;

/// What a file's form is told by.
const HEAD_BYTES: u64 = 256 << 10;
/// Twice the largest document, since text takes more room.
const MAX_ROW_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "jsonl")]
    Json,
    /// InfluxDB's line protocol
    Lp,
    Parquet,
    Xlsx,
}

#[derive(clap::Args)]
#[group(id = "source")]
#[command(next_help_heading = "If the files are misjudged")]
pub struct Options {
    /// The kind of file
    #[arg(long)]
    format: Option<Kind>,

    /// What is between the columns: a character, or "tab"
    #[arg(long, value_name = "CHARACTER", value_parser = delimited::parse_separator)]
    separator: Option<u8>,

    /// The encoding of text, such as latin1 or utf-16le
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,

    /// The sheet of a workbook, or the key of the array in a JSON object, that holds the rows
    #[arg(long, alias = "array", value_name = "NAME")]
    sheet: Option<String>,
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).context("no encoding has this name")
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    /// Trimmed. What it means depends on its column.
    Text(&'a str),
    Typed(&'a Value),
}

pub enum Content<'a> {
    /// The names of the columns, and the cells.
    Table(&'a [String], &'a csv::StringRecord),
    Document(&'a Document),
    /// The text of a row that could not be taken apart, and why.
    Broken(&'a str, &'a str),
}

pub struct Row<'a> {
    pub line: u64,
    pub content: Content<'a>,
    /// The row as the file has it, or else something that stands for it.
    pub bytes: &'a [u8],
}

impl<'a> Row<'a> {
    pub fn cells(&self) -> impl Iterator<Item = (&'a str, Cell<'a>)> + use<'a> {
        let (table, document) = match self.content {
            Content::Table(names, record) => (Some(names.iter().zip(record)), None),
            Content::Document(document) => (None, Some(document.iter())),
            Content::Broken(..) => (None, None),
        };
        let texts =
            table.into_iter().flatten().map(|(name, text)| (name.as_str(), Cell::Text(text.trim_ascii())));
        texts.chain(document.into_iter().flatten().map(|(name, value)| (name.as_str(), Cell::Typed(value))))
    }
}

pub type Visit<'v> = dyn FnMut(Row) -> Result<ControlFlow<()>> + 'v;

/// Passes on a document, or why there is none.
fn visit_parsed(
    line: u64,
    bytes: &[u8],
    parsed: Result<Document>,
    visit: &mut Visit,
) -> Result<ControlFlow<()>> {
    match &parsed {
        Ok(document) => visit(Row { line, bytes, content: Content::Document(document) }),
        Err(cause) => {
            let (text, cause) = (String::from_utf8_lossy(bytes), format!("{cause:#}"));
            visit(Row { line, bytes, content: Content::Broken(text.trim_end(), &cause) })
        }
    }
}

/// Visits each line that is not blank, with its number.
fn each_line(
    mut text: impl BufRead,
    mut visit: impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut bytes = Vec::new();
    for line in 1.. {
        bytes.clear();
        let size = text.by_ref().take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut bytes)?;
        ensure!(size < MAX_ROW_BYTES, "line {line} is longer than {} MB", MAX_ROW_BYTES >> 20);
        if size == 0 || !bytes.trim_ascii().is_empty() && visit(line, bytes.trim_ascii())?.is_break() {
            break;
        }
    }
    Ok(())
}

enum Form {
    Delimited(u8, Layout),
    Sheet(String, Layout),
    Json(json::Rows),
    LineProtocol,
    Parquet,
}

/// The bytes of a file, which can be read more than once.
struct Stored {
    path: PathBuf,
    /// A copy of what came through a pipe.
    _copy: Option<NamedTempFile>,
}

impl Stored {
    fn keep(mut input: impl Read) -> Result<Stored> {
        let mut copy = NamedTempFile::new()?;
        io::copy(&mut input, &mut copy).context("cannot copy it to a temporary file")?;
        Ok(Stored { path: copy.path().into(), _copy: Some(copy) })
    }

    /// Also says whether it was compressed.
    fn unpacked(&self, progress: &ProgressBar) -> Result<(Box<dyn Read>, bool)> {
        let mut file = BufReader::with_capacity(64 << 10, progress.wrap_read(File::open(&self.path)?));
        Ok(match file.fill_buf()? {
            [0x1F, 0x8B, ..] => (Box::new(flate2::bufread::MultiGzDecoder::new(file)), true),
            [0x28, 0xB5, 0x2F, 0xFD, ..] => (Box::new(zstd::Decoder::with_buffer(file)?), true),
            _ => (Box::new(file), false),
        })
    }

    fn text(&self, encoding: &'static Encoding, progress: &ProgressBar) -> Result<impl BufRead + use<>> {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        // UTF-8 is checked row by row, so that a bad byte is reported and not replaced.
        decoder.encoding(Some(encoding).filter(|_| encoding != encoding_rs::UTF_8));
        let decoded =
            decoder.bom_override(true).utf8_passthru(true).strip_bom(true).build(self.unpacked(progress)?.0);
        Ok(BufReader::with_capacity(64 << 10, decoded))
    }

    fn guess_encoding(&self) -> Result<&'static Encoding> {
        let mut bytes =
            BufReader::new(self.unpacked(&ProgressBar::hidden())?.0.take(super::survey::SURVEYED_BYTES));
        let mut detector = chardetng::EncodingDetector::new(chardetng::Iso2022JpDetection::Deny);
        let mut telling_bytes = 0;
        while let chunk @ [_, ..] = bytes.fill_buf()?
            && telling_bytes < HEAD_BYTES as usize
        {
            let size = chunk.len();
            telling_bytes += if detector.feed(chunk, false) { size } else { 0 };
            bytes.consume(size);
        }
        Ok(detector.guess(None, chardetng::Utf8Detection::Allow))
    }
}

pub struct Source {
    pub name: String,
    pub size_bytes: u64,
    /// What kind of file it is, and what of it is passed over.
    pub description: String,
    stored: Stored,
    encoding: &'static Encoding,
    form: Form,
}

fn head_of(input: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head)
}

impl Source {
    pub fn open(path: &Path, options: &Options) -> Result<Source> {
        let (is_piped, hidden) = (path == Path::new("-"), ProgressBar::hidden());
        let mut stored = match is_piped {
            true => Stored::keep(io::stdin())?,
            false if path.metadata()?.is_file() => Stored { path: path.into(), _copy: None },
            false => Stored::keep(File::open(path)?)?,
        };
        let (unpacked, was_packed) = stored.unpacked(&hidden)?;
        let binary = match &head_of(unpacked)?[..] {
            [b'P', b'A', b'R', b'1', ..] => Some(Kind::Parquet),
            [b'P', b'K', 3, 4, ..] => Some(Kind::Xlsx),
            [0xD0, 0xCF, 0x11, 0xE0, ..] => {
                bail!("it is an old or an encrypted workbook; save it as xlsx or CSV")
            }
            _ => None,
        };
        let binary = options
            .format
            .map_or(binary, |kind| Some(kind).filter(|kind| matches!(kind, Kind::Parquet | Kind::Xlsx)));
        if was_packed && binary.is_some() {
            stored = Stored::keep(stored.unpacked(&hidden)?.0)?;
        }
        let encoding = options
            .encoding
            .or(binary.map(|_| encoding_rs::UTF_8))
            .map_or_else(|| stored.guess_encoding(), Ok)?;
        let head = String::from_utf8_lossy(&head_of(stored.text(encoding, &hidden)?)?).into_owned();
        if binary.is_none() {
            ensure!(!head.trim().is_empty(), "it is empty");
            ensure!(!head.contains('\0'), "it is not text; if it is UTF-16, give --encoding utf-16le");
        }
        let guessed = || match () {
            () if json::starts(&head) => Kind::Json,
            () if line_protocol::starts(&head) => Kind::Lp,
            () => Kind::Csv,
        };
        let (form, description) = match binary.or(options.format).unwrap_or_else(guessed) {
            Kind::Parquet => (Form::Parquet, "Parquet".into()),
            Kind::Lp => (Form::LineProtocol, "line protocol".into()),
            Kind::Json => {
                let rows =
                    json::find_rows(&head, || stored.text(encoding, &hidden), options.sheet.as_deref())?;
                let description = rows.to_string();
                (Form::Json(rows), description)
            }
            Kind::Xlsx => {
                let (sheet, layout) = xlsx::find_table(&stored.path, options.sheet.as_deref())?;
                let description = format!("the sheet {sheet:?}, {layout}");
                (Form::Sheet(sheet, layout), description)
            }
            Kind::Csv => {
                let (separator, layout) = delimited::find_table(&head, options.separator)?;
                let description =
                    format!("{} separated by {:?}, {layout}", encoding.name(), char::from(separator));
                (Form::Delimited(separator, layout), description)
            }
        };
        let name = if is_piped { "standard input".into() } else { path.display().to_string() };
        Ok(Source { name, size_bytes: stored.path.metadata()?.len(), description, stored, encoding, form })
    }

    /// Whether a string in it is meant as one, and not as a number or a date that had to be quoted.
    pub fn has_types(&self) -> bool {
        matches!(self.form, Form::LineProtocol | Form::Parquet)
    }

    /// Whether those who write such a file mostly write `1,5` for one and a half.
    pub fn suggests_decimal_comma(&self) -> bool {
        matches!(self.form, Form::Delimited(b';', _))
    }

    pub fn read(&self, progress: &ProgressBar, visit: &mut Visit) -> Result<()> {
        let text = || self.stored.text(self.encoding, progress);
        match &self.form {
            Form::Delimited(separator, layout) => delimited::read(text()?, *separator, layout, visit),
            Form::Json(rows) => json::read(text()?, rows, visit),
            Form::LineProtocol => line_protocol::read(text()?, visit),
            Form::Sheet(sheet, layout) => xlsx::read(&self.stored.path, sheet, layout, visit)
                .inspect(|()| progress.inc(self.size_bytes)),
            Form::Parquet => parquet::read(&self.stored.path, progress, visit),
        }
        .with_context(|| self.name.clone())
    }
}
