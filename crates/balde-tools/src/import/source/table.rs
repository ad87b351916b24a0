//! Finding a table among rows of cells: its header, under any titles, and its data, under any units.

use std::fmt;
use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use csv::StringRecord;

use super::{Content, Row, Visit};
use crate::design::names_time;
use crate::import::text::{is_missing, is_number, without_guard};
use crate::time::{Format, Order, is_clock};

pub const SAMPLE_ROWS: usize = 400;

pub struct Layout {
    names: Vec<String>,
    /// Empty if there is none.
    header: StringRecord,
    /// The lines of the header, and of the first row of data.
    header_line: Option<u64>,
    first_line: u64,
    /// A row with fewer cells has lost some.
    least_cells: usize,
}

fn is_date(text: &str) -> bool {
    [Order::Dmy, Order::Mdy].into_iter().any(|order| Format::Spelled(order).read_text(text).is_some())
}

/// Whether a cell is data that no header would hold.
pub fn is_value(text: &str) -> bool {
    let text = text.trim();
    is_number(text) || is_date(text) || text.contains(':') && is_clock(text)
}

fn filled(record: &StringRecord) -> usize {
    record.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

fn is_comment(record: &StringRecord) -> bool {
    record.get(0).is_some_and(|first| first.starts_with('#'))
}

impl Layout {
    /// `rows` are the first of the file, each after its line.
    pub fn find(rows: &[(u64, StringRecord)]) -> Result<Layout> {
        let rows: Vec<_> = rows.iter().filter(|(_, record)| filled(record) > 0).collect();
        ensure!(!rows.is_empty(), "it is empty");
        // Titles are at the top and notes at the bottom, so the rows most like data are those with the most values.
        let mut body: Vec<&StringRecord> = rows.iter().map(|(_, record)| record).collect();
        body.sort_by_cached_key(|record| {
            std::cmp::Reverse(record.iter().filter(|cell| is_value(cell)).count())
        });
        body.truncate(body.len().div_ceil(2));
        let width = body[body.len() / 2].len();
        let mostly = |column: usize, test: fn(&str) -> bool| {
            let cells = body
                .iter()
                .filter_map(|record| record.get(column))
                .map(str::trim)
                .filter(|cell| !is_missing(cell));
            cells.map(|cell| if test(cell) { 1 } else { -1 }).sum::<i32>() > 0
        };
        let valued: Vec<usize> = (0..width).filter(|&column| mostly(column, is_value)).collect();
        let key = valued.iter().find(|&&column| mostly(column, is_date)).or(valued.first());
        let values_in = |record: &StringRecord| {
            valued.iter().filter(|&&column| record.get(column).is_some_and(is_value)).count()
        };
        let has_key = |record: &StringRecord| key.is_some_and(|&key| record.get(key).is_some_and(is_value));
        let is_label = |record: &StringRecord| {
            values_in(record) == 0 || !has_key(record) && record.iter().any(names_time)
        };

        // Each stretch of labels offers its best row, if something like data follows.
        let mut offers = Vec::new();
        for (start, _) in rows
            .iter()
            .enumerate()
            .filter(|&(at, row)| is_label(&row.1) && (at == 0 || !is_label(&rows[at - 1].1)))
        {
            let end = (start..rows.len()).find(|&at| !is_label(&rows[at].1)).unwrap_or(rows.len());
            let worth = |at: usize| {
                (
                    2 * filled(&rows[at].1) >= width.min(2 * valued.len()).max(1),
                    rows[at].1.iter().any(names_time),
                    !is_comment(&rows[at].1),
                    filled(&rows[at].1),
                )
            };
            let best = (start..end).rev().max_by_key(|&at| worth(at)).unwrap_or(start);
            let is_followed =
                end < rows.len() && (has_key(&rows[end].1) || 2 * values_in(&rows[end].1) >= valued.len());
            if worth(best).0 && is_followed || valued.is_empty() {
                offers.push(((worth(best).1, has_key(&rows[end.min(rows.len() - 1)].1)), best, end));
            }
        }
        // Labels that come after data are a second table's or a note, unless what came before was narrower.
        let is_full_data = |at: usize| {
            has_key(&rows[at].1) && 2 * values_in(&rows[at].1) > valued.len() && rows[at].1.len() >= width
        };
        let first_data =
            (0..rows.len()).find(|&at| is_full_data(at) && (at + 1 == rows.len() || is_full_data(at + 1)));
        offers.retain(|&(_, best, _)| first_data.is_none_or(|first| best < first));
        let (header, first) = match offers.iter().rev().max_by_key(|(worth, ..)| *worth) {
            Some(&(_, best, _)) if valued.is_empty() => (Some(rows[best]), best + 1),
            Some(&(_, best, end)) => (Some(rows[best]), end),
            None => (None, rows.iter().position(|(_, record)| has_key(record)).unwrap_or(0)),
        };

        let mut names: Vec<String> = Vec::new();
        let cells = header.map_or_else(StringRecord::new, |(_, record)| record.clone());
        for column in 0..width.max(cells.len()) {
            let cell = cells.get(column).unwrap_or_default().trim();
            let name = without_guard(if column == 0 { cell.trim_start_matches(['#', ' ']) } else { cell });
            let name = if name.is_empty() { format!("column_{}", column + 1) } else { name.into() };
            let mut spellings =
                std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
            names.extend(spellings.find(|spelling| !names.contains(spelling)));
        }
        // Some programs leave out empty cells at the end of a row, and then they do so often.
        let data = rows[first.min(rows.len())..].iter().filter(|(_, record)| has_key(record));
        let named = cells
            .iter()
            .collect::<Vec<_>>()
            .iter()
            .rposition(|cell| !cell.trim().is_empty())
            .map_or(width, |last| last + 1);
        let short = data.clone().filter(|(_, record)| record.len() < named).count();
        Ok(Layout {
            least_cells: if short > 1 && 20 * short >= data.count() { 1 } else { named },
            header_line: header.map(|(line, _)| *line),
            first_line: rows.get(first).map_or(rows[rows.len() - 1].0 + 1, |(line, _)| *line),
            header: cells,
            names,
        })
    }

    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// Passes on a row if it is data. `fault` is what else is wrong with it.
    pub fn visit(
        &self,
        line: u64,
        record: &StringRecord,
        fault: Option<&str>,
        visit: &mut Visit,
    ) -> Result<ControlFlow<()>> {
        let is_blank = || record.iter().all(|cell| cell.trim_ascii().is_empty());
        // Files that were joined end to end repeat their header.
        if line < self.first_line
            || is_blank()
            || *record == self.header
            || is_comment(record) && record.len() < self.least_cells.max(2)
        {
            return Ok(ControlFlow::Continue(()));
        }
        let (cells, bytes) = (record.len(), record.as_slice().as_bytes());
        if fault.is_none()
            && cells >= self.least_cells
            && record.iter().skip(self.width()).all(|cell| cell.trim_ascii().is_empty())
        {
            return visit(Row { line, bytes, content: Content::Table(&self.names, record) });
        }
        let cause = fault.map_or_else(
            || format!("it has {cells} cells, and the table has {} columns", self.width()),
            String::from,
        );
        visit(Row {
            line,
            bytes,
            content: Content::Broken(&record.iter().collect::<Vec<_>>().join(","), &cause),
        })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.header_line {
            Some(line) => write!(f, "with its header on line {line} and data from line {}", self.first_line),
            None => write!(f, "with no header and data from line {}", self.first_line),
        }
    }
}
