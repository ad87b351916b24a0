//! CSV, TSV and their kin.

use std::io::BufRead;
use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use csv::{ByteRecord, StringRecord};
use csv_core::ReadRecordResult;

use super::table::{Layout, SAMPLE_ROWS, is_value};
use super::{HEAD_BYTES, MAX_ROW_BYTES, Visit};

/// Where several read a file equally well, the first is the least likely to be there by chance.
const SEPARATORS: &[u8] = b"\t;|, ";

pub fn parse_separator(text: &str) -> Result<u8> {
    let text = if matches!(text, "tab" | "\\t") { "\t" } else { text };
    ensure!(text.len() == 1, "give one ASCII character, or \"tab\"");
    Ok(text.as_bytes()[0])
}

/// Splits text into records. The `csv` crate's own reader would not say exactly where one starts,
/// nor stop at one that never ends.
struct Records<R> {
    text: R,
    parser: csv_core::Reader,
    cells: Vec<u8>,
    ends: Vec<usize>,
    /// The line that the next record is on, or a blank one before it.
    line: u64,
    is_after_cr: bool,
}

impl<R: BufRead> Records<R> {
    fn consume(&mut self, count: usize) -> Result<()> {
        let bytes = &self.text.fill_buf()?[..count];
        for at in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let is_after_cr = at.checked_sub(1).map_or(self.is_after_cr, |before| bytes[before] == b'\r');
            self.line += u64::from(bytes[at] == b'\r' || !is_after_cr);
        }
        self.is_after_cr = bytes.last().map_or(self.is_after_cr, |last| *last == b'\r');
        self.text.consume(count);
        Ok(())
    }

    /// Returns the record's line.
    fn next(&mut self, record: &mut ByteRecord) -> Result<Option<u64>> {
        while let [b'\n' | b'\r', ..] = self.text.fill_buf()? {
            self.consume(1)?;
        }
        let (line, mut size, mut count) = (self.line, 0, 0);
        loop {
            let (result, read, written, ended) = self.parser.read_record(
                self.text.fill_buf()?,
                &mut self.cells[size..],
                &mut self.ends[count..],
            );
            self.consume(read)?;
            (size, count) = (size + written, count + ended);
            ensure!(
                size + count < MAX_ROW_BYTES,
                "the row on line {line} does not end; is a quote left open?"
            );
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.cells.resize(2 * size + 1024, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * count + 64, 0),
                ReadRecordResult::End => return Ok(None),
                ReadRecordResult::Record => break,
            }
        }
        record.clear();
        self.ends[..count].iter().fold(0, |start, &end| {
            record.push_field(&self.cells[start..end]);
            end
        });
        Ok(Some(line))
    }
}

/// Visits each record with its line, and whether it was valid text.
fn each_record(
    text: impl BufRead,
    separator: u8,
    mut visit: impl FnMut(u64, &StringRecord, bool) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let parser = csv_core::ReaderBuilder::new().delimiter(separator).build();
    let mut records =
        Records { text, parser, cells: Vec::new(), ends: Vec::new(), line: 1, is_after_cr: false };
    let mut bytes = ByteRecord::new();
    while let Some(line) = records.next(&mut bytes)? {
        let (mut record, is_valid) = match StringRecord::from_byte_record(bytes) {
            Ok(record) => (record, true),
            Err(invalid) => (StringRecord::from_byte_record_lossy(invalid.into_byte_record()), false),
        };
        if separator == b' ' {
            record = record.iter().filter(|cell| !cell.is_empty()).collect();
        }
        if visit(line, &record, is_valid)?.is_break() {
            break;
        }
        bytes = record.into_byte_record();
    }
    Ok(())
}

/// The separator is the one that leaves the most numbers and dates whole.
pub fn find_table(head: &str, separator: Option<u8>) -> Result<(u8, Layout)> {
    let whole_lines =
        head.rfind('\n').filter(|_| head.len() >= HEAD_BYTES as usize).map_or(head, |end| &head[..end]);
    let declared = head.strip_prefix("sep=").and_then(|rest| rest.bytes().next());
    let mut best = None::<(usize, u8, Vec<_>)>;
    for separator in separator.or(declared).map_or(SEPARATORS.into(), |only| vec![only]) {
        let mut rows = Vec::new();
        each_record(whole_lines.as_bytes(), separator, |line, record, _| {
            rows.push((line, record.clone()));
            Ok(if rows.len() < SAMPLE_ROWS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let split = rows.iter().map(|(_, record)| record).filter(|record| record.len() > 1);
        let values = split.flatten().filter(|cell| is_value(cell)).count();
        // Spaces also lie within times and texts, and commas within numbers.
        let needed = |most: usize| if separator == b' ' { 4 * most } else { most + most / 2 };
        if best.as_ref().is_none_or(|(most, ..)| values > needed(*most) || *most == 0 && separator == b',') {
            best = Some((values, separator, rows));
        }
    }
    let (_, separator, rows) = best.context("there is no separator to try")?;
    Ok((separator, Layout::find(&rows)?))
}

pub fn read(text: impl BufRead, separator: u8, layout: &Layout, visit: &mut Visit) -> Result<()> {
    let is_row = |line: &str| {
        let mut cells = line.split(char::from(separator));
        cells.clone().count() >= layout.width() && cells.any(is_value)
    };
    each_record(text, separator, |line, record, is_valid| {
        let all = record.as_slice();
        let fault = match is_valid {
            false => Some("it is not valid UTF-8; give the file's --encoding"),
            true if all.contains('\n') && all.lines().skip(1).any(is_row) => {
                Some("a quote is left open, and takes in the rows after it")
            }
            true => None,
        };
        layout.visit(line, record, fault, visit)
    })
}
