//! A sheet of a workbook. Its cells are given as text, so that it is read as CSV is.

use std::fs::File;
use std::io::BufReader;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail};
use calamine::{DataRef, Reader, Xlsx};
use csv::StringRecord;

use super::Visit;
use super::table::{Layout, SAMPLE_ROWS, is_value};

/// The most that a sheet can have.
const MAX_COLUMNS: u32 = 16_384;

fn open(path: &Path) -> Result<Xlsx<BufReader<File>>> {
    calamine::open_workbook(path).context("it is a zip file, but no xlsx workbook")
}

fn to_text(cell: &DataRef) -> String {
    match cell {
        DataRef::Int(number) => number.to_string(),
        // No comma or point in it can then be taken for one between thousands.
        DataRef::Float(number) if number.fract() != 0.0 => format!("{number}e0"),
        DataRef::Float(number) => number.to_string(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::SharedString(text) => text.to_string(),
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, ms) = time.to_ymd_hms_milli();
            let (date, clock) = (
                format!("{year:04}-{month:02}-{day:02}"),
                format!("{hour:02}:{minute:02}:{second:02}.{ms:03}"),
            );
            match time.as_f64() {
                ..1.0 => clock,
                days if time.is_duration() => format!("{days}e0"),
                days if days.fract() == 0.0 => date,
                _ => format!("{date} {clock}"),
            }
        }
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    }
}

/// Visits the rows that have cells, padded to `width`.
fn each_row(
    book: &mut Xlsx<BufReader<File>>,
    sheet: &str,
    width: usize,
    mut visit: impl FnMut(u64, &StringRecord) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (mut cells, mut record, mut row) = (book.worksheet_cells_reader(sheet)?, StringRecord::new(), 0);
    loop {
        let cell = cells.next_cell()?;
        if cell.as_ref().is_none_or(|cell| cell.get_position().0 != row) && !record.is_empty() {
            (record.len()..width).for_each(|_| record.push_field(""));
            if visit(u64::from(row) + 1, &record)?.is_break() {
                return Ok(());
            }
            record.clear();
        }
        let Some(cell) = cell else { return Ok(()) };
        let column;
        (row, column) = cell.get_position();
        (record.len()..column.min(MAX_COLUMNS) as usize).for_each(|_| record.push_field(""));
        record.push_field(&to_text(cell.get_value()));
    }
}

pub fn find_table(path: &Path, wanted: Option<&str>) -> Result<(String, Layout)> {
    let (mut book, mut found) = (open(path)?, Vec::new());
    let names: Vec<String> = book
        .sheets_metadata()
        .iter()
        .filter(|sheet| sheet.typ == calamine::SheetType::WorkSheet)
        .map(|sheet| sheet.name.clone())
        .collect();
    for sheet in names.iter().filter(|name| wanted.is_none_or(|wanted| wanted == *name)) {
        let mut rows = Vec::new();
        each_row(&mut book, sheet, 0, |line, record| {
            rows.push((line, record.clone()));
            Ok(if rows.len() < SAMPLE_ROWS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let width = rows.iter().map(|(_, record)| record.len()).max().unwrap_or(0);
        rows.iter_mut().for_each(|(_, record)| (record.len()..width).for_each(|_| record.push_field("")));
        // A sheet of notes has no values.
        if rows.iter().any(|(_, record)| record.iter().any(is_value)) {
            found.push((sheet.clone(), rows));
        }
    }
    match &found[..] {
        [(sheet, rows)] => Ok((sheet.clone(), Layout::find(rows)?)),
        [] => bail!("no such sheet has data; the sheets are {names:?}"),
        _ => bail!(
            "several sheets have data; give --sheet with one of {:?}",
            Vec::from_iter(found.iter().map(|(sheet, _)| sheet))
        ),
    }
}

pub fn read(path: &Path, sheet: &str, layout: &Layout, visit: &mut Visit) -> Result<()> {
    each_row(&mut open(path)?, sheet, layout.width(), |line, record| layout.visit(line, record, None, visit))
}
