//! JSON: a row on each line, rows one after another, or an array of rows, which may be inside an object.

use std::fmt;
use std::io::BufRead;
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use balde_value::{Document, Value};
use serde::de::IgnoredAny;

use super::{MAX_ROW_BYTES, Visit, each_line, visit_parsed};

pub enum Rows {
    Lines,
    TopLevel,
    /// The number of the array among those that are in no other, and its key.
    InArray(usize, Option<String>),
}

impl fmt::Display for Rows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Rows::Lines => f.write_str("JSON lines"),
            Rows::TopLevel => f.write_str("JSON objects"),
            Rows::InArray(_, None) => f.write_str("a JSON array"),
            Rows::InArray(_, Some(key)) => write!(f, "JSON, of which only the array {key:?} is read"),
        }
    }
}

pub fn starts(head: &str) -> bool {
    let mut signs = head.chars().filter(|next| !next.is_whitespace());
    matches!((signs.next(), signs.next()), (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | '[' | ']')))
}

/// Follows the brackets of a text, without holding it.
#[derive(Default)]
struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The depth inside the outermost array that is open, and how many such there have been.
    array_depth: Option<usize>,
    arrays: usize,
}

impl Nesting {
    fn step(&mut self, byte: u8) {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => {
                self.depth += 1;
                if byte == b'[' && self.array_depth.is_none() {
                    (self.array_depth, self.arrays) = (Some(self.depth), self.arrays + 1);
                }
            }
            b'}' | b']' => {
                self.array_depth.take_if(|depth| *depth == self.depth);
                self.depth = self.depth.saturating_sub(1);
            }
            _ => {}
        }
    }
}

/// The keys of the first value's outermost arrays, each with how many objects or arrays it holds.
/// Nothing if another value follows the first.
fn arrays_in(text: impl BufRead) -> Result<Option<Vec<(String, usize)>>> {
    const MAX_ARRAYS: usize = 10_000;
    let (mut nesting, mut key, mut arrays, mut has_begun) =
        (Nesting::default(), Vec::new(), Vec::<(String, usize)>::new(), false);
    for byte in text.bytes() {
        let (byte, depth, was_in_string) = (byte?, nesting.depth, nesting.is_in_string);
        nesting.step(byte);
        match (was_in_string, nesting.is_in_string, arrays.last_mut()) {
            (false, true, _) => key.clear(),
            (true, true, _) if key.len() < 256 => key.push(byte),
            _ if nesting.depth <= depth => {}
            _ if depth == 0 && std::mem::replace(&mut has_begun, true) => return Ok(None),
            (.., Some(last)) if nesting.array_depth == Some(depth) => last.1 += 1,
            _ if nesting.array_depth == Some(nesting.depth) => {
                arrays.push((String::from_utf8_lossy(&key).into(), 0))
            }
            _ => {}
        }
        ensure!(arrays.len() <= MAX_ARRAYS, "it has over {MAX_ARRAYS} arrays, and none that holds all rows");
    }
    Ok(Some(arrays))
}

pub fn find_rows<R: BufRead>(
    head: &str,
    text: impl FnOnce() -> Result<R>,
    wanted: Option<&str>,
) -> Result<Rows> {
    let mut lines = head.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_whole = |line: &str| serde_json::from_str::<IgnoredAny>(line).is_ok();
    let (first, second) = (lines.next().unwrap_or_default(), lines.next());
    if second.is_some() && is_whole(first) {
        return Ok(Rows::Lines);
    }
    if first.starts_with('[') {
        return Ok(Rows::InArray(1, None));
    }
    // An export of one document is a row, whatever arrays it holds.
    let is_typed_row = || {
        parse(head.as_bytes()).is_ok_and(|row| {
            row.contains("_id") || row.iter().any(|(_, value)| matches!(value, Value::Date(_)))
        })
    };
    let Some(arrays) = arrays_in(text()?)?.filter(|_| wanted.is_some() || !is_typed_row()) else {
        return Ok(Rows::TopLevel);
    };
    let mut held: Vec<_> = arrays
        .iter()
        .enumerate()
        .filter(|(_, (key, rows))| *rows > 0 && wanted.is_none_or(|wanted| wanted == key))
        .collect();
    held.sort_by_key(|(_, (_, rows))| std::cmp::Reverse(*rows));
    match held[..] {
        [] if wanted.is_some() => bail!("it has no array of rows under that key"),
        [] if arrays.len() > 1 => {
            bail!("it has an array for each column, and balde reads only an array of rows")
        }
        [] => Ok(Rows::TopLevel),
        [(_, (first, most)), (_, (second, next)), ..] if 2 * next > *most => {
            bail!("both {first:?} and {second:?} could hold its rows; give --array with the key of one")
        }
        [(place, (key, _)), ..] => Ok(Rows::InArray(place + 1, Some(key.clone()))),
    }
}

fn parse(bytes: &[u8]) -> Result<Document> {
    match crate::json::to_value(serde_json::from_slice(bytes)?)? {
        Value::Document(row) => Ok(row),
        Value::Array(cells) => {
            Ok((1..).zip(cells).map(|(column, cell)| (format!("column_{column}").into(), cell)).collect())
        }
        _ => bail!("it is not an object"),
    }
}

pub fn read(text: impl BufRead, rows: &Rows, visit: &mut Visit) -> Result<()> {
    if let Rows::Lines = rows {
        return each_line(text, |line, bytes| visit_parsed(line, bytes, parse(bytes), visit));
    }
    let (mut nesting, mut row, mut line, mut first_line) = (Nesting::default(), Vec::new(), 1, 1);
    let floor = |nesting: &Nesting| match rows {
        Rows::InArray(number, _) => nesting.array_depth.filter(|_| nesting.arrays == *number),
        _ => Some(0),
    };
    for byte in text.bytes() {
        let (byte, floor_before, depth_before) = (byte?, floor(&nesting), nesting.depth);
        line += u64::from(byte == b'\n');
        nesting.step(byte);
        let Some(floor) = floor_before else {
            let is_past_end = depth_before == 0
                && nesting.arrays > 0
                && !byte.is_ascii_whitespace()
                && nesting.array_depth != Some(1);
            ensure!(
                !is_past_end && (nesting.arrays < 2 || !matches!(rows, Rows::InArray(_, None))),
                "line {line}: more follows the end of the JSON"
            );
            continue;
        };
        let is_between = nesting.depth <= floor
            && depth_before <= floor
            && !nesting.is_in_string
            && matches!(byte, b',' | b']' | b' ' | b'\t' | b'\r' | b'\n');
        if !is_between {
            first_line = if row.is_empty() { line } else { first_line };
            row.push(byte);
            ensure!(row.len() < MAX_ROW_BYTES, "the row on line {first_line} does not end");
        }
        if !row.is_empty() && (is_between || nesting.depth == floor && depth_before > floor) {
            if let ControlFlow::Break(()) = visit_parsed(first_line, &row, parse(&row), visit)? {
                return Ok(());
            }
            row.clear();
        }
    }
    ensure!(nesting.depth == 0 && row.is_empty(), "it is cut short after line {first_line}");
    Ok(())
}
