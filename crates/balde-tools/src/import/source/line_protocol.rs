//! InfluxDB's line protocol. Its tags are the series.

use std::io::BufRead;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use balde_value::{Decimal, Document, Value};
use influxdb_line_protocol::{FieldValue, parse_lines};

use super::{Visit, each_line, visit_parsed};

/// The column of the name that a line starts with.
pub const MEASUREMENT: &str = "meta.measurement";

fn parse(line: &str) -> Result<Document> {
    let parsed = parse_lines(line).next().context("it is empty")??;
    let mut row = Document::new();
    row.push("time", parsed.timestamp.context("it has no time")?);
    row.push(MEASUREMENT, parsed.series.measurement.as_str());
    for (name, value) in parsed.series.tag_set.iter().flatten() {
        row.push(format!("meta.{name}"), value.as_str());
    }
    for (name, value) in &parsed.field_set {
        let value: Value = match value {
            FieldValue::I64(number) => (*number).into(),
            FieldValue::U64(number) => i64::try_from(*number)
                .map_or_else(|_| Decimal::from_parts(false, (*number).into(), 0).into(), Value::from),
            FieldValue::F64(number) => (*number).into(),
            FieldValue::String(text) => text.as_str().into(),
            FieldValue::Boolean(flag) => (*flag).into(),
        };
        row.push(name.as_str(), value);
    }
    Ok(row)
}

/// Comments, and the statement that InfluxDB's own exports begin with.
fn is_preamble(line: &str) -> bool {
    line.starts_with('#') || line.starts_with("CREATE DATABASE ")
}

pub fn starts(head: &str) -> bool {
    let lines = head.lines().map(str::trim).filter(|line| !line.is_empty() && !is_preamble(line));
    lines.take(3).any(|line| line.contains('=') && parse_lines(line).all(|parsed| parsed.is_ok()))
}

pub fn read(text: impl BufRead, visit: &mut Visit) -> Result<()> {
    each_line(text, |line, bytes| match str::from_utf8(bytes) {
        Ok(text) if is_preamble(text) => Ok(ControlFlow::Continue(())),
        text => visit_parsed(line, bytes, text.context("it is not valid UTF-8").and_then(parse), visit),
    })
}
