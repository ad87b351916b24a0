//! The real data sets: tables of nycflights13, in the order of their files.

use std::fs;

use anyhow::{Context, Result};
use bson::raw::CStr;
use bson::{DateTime, RawBsonRef, RawDocumentBuf};
use fastrand::Rng;

use super::data::{Batcher, DataSet};
use crate::tools;

/// 2013-01-01T00:00:00Z. Both tables cover that year.
pub const START_MS: i64 = 1_356_998_400_000;
pub const AIRPORTS: [&str; 3] = ["EWR", "JFK", "LGA"];

const TIME_COLUMN: &str = "time_hour";
const MISSING: &str = "NA";

/// Reads a cell as its column's type.
type Parser = fn(&str) -> Option<RawBsonRef<'_>>;

/// From the narrowest type to the widest. A column takes the first that fits all its cells.
const PARSERS: [Parser; 3] = [
    |cell| cell.parse().ok().map(RawBsonRef::Int32),
    |cell| cell.parse().ok().map(RawBsonRef::Double),
    |cell| Some(RawBsonRef::String(cell)),
];

pub fn table(name: &'static str, tag_columns: &[&str], seed: u64) -> Result<DataSet> {
    let text = fs::read_to_string(tools::nycflights_table(name)?)?;
    // No cell of these tables is quoted.
    let lines: Vec<Vec<&str>> = text.lines().map(|line| line.split(',').collect()).collect();
    let (header, rows) = lines.split_first().context("the table is empty")?;
    let time_index = header.iter().position(|&column| column == TIME_COLUMN).context("no time column")?;

    let (mut tags, mut values) = (Vec::new(), Vec::new());
    for (index, &column) in header.iter().enumerate().filter(|&(index, _)| index != time_index) {
        let fits =
            |parse: &Parser| rows.iter().all(|row| row[index] == MISSING || parse(row[index]).is_some());
        let parser = PARSERS.into_iter().find(fits).expect("any cell is a string");
        let group = if tag_columns.contains(&column) { &mut tags } else { &mut values };
        group.push((index, <&CStr>::try_from(column)?, parser));
    }

    let mut batcher = Batcher::new(&mut Rng::with_seed(seed));
    for row in rows {
        let append = |document: &mut RawDocumentBuf, columns: &[(usize, &CStr, Parser)]| {
            for &(index, field, parse) in columns {
                if let Some(value) = parse(row[index]).filter(|_| row[index] != MISSING) {
                    document.append(field, value);
                }
            }
        };
        let mut series = RawDocumentBuf::new();
        append(&mut series, &tags);
        let time_ms = DateTime::parse_rfc3339_str(row[time_index])?.timestamp_millis();
        batcher.push(time_ms, &series, |measurement| append(measurement, &values));
    }
    // With so few series, another index would add to MongoDB's size and gain it no speed.
    Ok(batcher.finish(name, "hours"))
}
