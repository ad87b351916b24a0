//! Making a row a measurement.

use anyhow::Result;
use balde_value::bson::{MAX_DOCUMENT_BYTES, write_element, write_framed};
use balde_value::{Document, Value};
use hashbrown::HashMap;

use super::plan::{Plan, Role};
use super::source::{Cell, Content, Row};
use crate::json;

/// Why a row cannot be stored.
pub struct Fault {
    pub column: Option<String>,
    pub value: String,
    pub cause: String,
}

pub struct Shaper {
    pub plan: Plan,
    /// Rows whose time had digits past the millisecond, and rows in an hour that the clocks repeated.
    pub cut_times: u64,
    pub repeated_times: u64,
    /// For each series that is in such an hour: its last time by the clock, and whether that has gone back.
    in_repeated_hour: HashMap<Value, (i64, bool)>,
    text: String,
    tags: Vec<(usize, Value)>,
}

/// A measurement that has been written.
pub struct Shaped {
    pub ms: i64,
    pub has_own_id: bool,
}

/// The bytes of the `_id` that each measurement starts with, unless it has its own.
pub const ID_PLACE: std::ops::Range<usize> = 9..21;

impl Shaper {
    pub fn new(plan: Plan) -> Shaper {
        let (cut_times, repeated_times, in_repeated_hour, text, tags) = Default::default();
        Shaper { plan, cut_times, repeated_times, in_repeated_hour, text, tags }
    }

    /// Writes the measurement to `out`, with room for an `_id`.
    pub fn shape(&mut self, row: &Row, out: &mut Vec<u8>) -> Result<Result<Shaped, Fault>> {
        if let Content::Broken(text, cause) = row.content {
            return Ok(Err(Fault { column: None, value: text.into(), cause: cause.into() }));
        }
        out.clear();
        let shaped = write_framed(out, |out| self.write_fields(row, out))?;
        let too_large = || Fault {
            column: None,
            value: String::new(),
            cause: "it is larger than a document may be".into(),
        };
        Ok(shaped
            .and_then(|shaped| if out.len() > MAX_DOCUMENT_BYTES { Err(too_large()) } else { Ok(shaped) }))
    }

    fn write_fields(&mut self, row: &Row, out: &mut Vec<u8>) -> Result<Result<Shaped, Fault>> {
        let Some(written) = self.plan.clock.read(row, &mut self.text) else {
            let cause = if self.text.is_empty() {
                "there is no time".into()
            } else {
                format!("it is not {}", self.plan.clock.format)
            };
            return Ok(Err(self.time_fault(cause)));
        };
        let Some([earlier, later]) = written.in_zone(&self.plan.zone) else {
            return Ok(Err(self.time_fault("the clocks skipped that time in this --timezone".into())));
        };
        let (id_start, mut has_own_id, mut meta) = (out.len(), false, Value::Missing);
        write_element(out, "_id", &Value::ObjectId(balde_value::ObjectId([0; 12])));
        let id_end = out.len();
        write_element(out, &self.plan.fields.time, &Value::Date(earlier));
        let time_end = out.len();
        self.tags.clear();
        for (place, (name, cell)) in row.cells().enumerate() {
            let place = self.plan.columns.find(place, name).map_or_else(|| self.plan.add_column(name), Ok)?;
            let column = &self.plan.columns.list[place].1;
            if column.role == Role::Time {
                continue;
            }
            let Some(value) = column.kind.read(cell, column.mark, &self.plan.zone) else {
                let value = match cell {
                    Cell::Text(text) => text.into(),
                    Cell::Typed(value) => value.as_str().map_or_else(|| json::to_text(value), String::from),
                };
                let cause = format!(
                    "it is no {}, as the rest of the column is; --text would keep the column as text",
                    column.kind
                );
                return Ok(Err(Fault { column: Some(name.into()), value, cause }));
            };
            match column.role {
                Role::Tag if value.is_missing() || column.implied.as_ref() == Some(&value) => {}
                Role::Tag => self.tags.push((place, value)),
                Role::Meta => meta = value.with_sorted_keys(),
                _ => {
                    has_own_id |= column.field == "_id" && !value.is_missing();
                    write_element(out, &column.field, &value);
                }
            }
        }
        let (columns, tags) = (&self.plan.columns.list, &mut self.tags);
        // In the order in which a server gives them back.
        tags.sort_unstable_by(|a, b| columns[a.0].1.field.cmp(&columns[b.0].1.field));
        if let Some(name) = &self.plan.fields.meta {
            write_element(out, name, &meta);
            if !tags.is_empty() {
                out.push(balde_value::Type::Document as u8);
                out.extend(name.bytes().chain([0]));
                write_framed(out, |out| {
                    tags.iter().for_each(|(place, value)| {
                        write_element(out, &columns[*place].1.field, &value.with_sorted_keys())
                    })
                });
            }
        }
        let mut ms = earlier;
        if earlier != later {
            let series = [meta].into_iter().chain(tags.drain(..).map(|(_, value)| value)).collect();
            ms = if self.is_second_round(series, written.ms) { later } else { earlier };
            out[time_end - 8..time_end].copy_from_slice(&ms.to_le_bytes());
        }
        if has_own_id {
            out.drain(id_start..id_end);
        }
        self.cut_times += u64::from(written.has_finer_digits);
        Ok(Ok(Shaped { ms, has_own_id }))
    }

    /// When the clocks go back, an hour comes twice. Its second round begins where a series' times stop rising.
    fn is_second_round(&mut self, series: Value, wall_ms: i64) -> bool {
        const HOUR_MS: i64 = 3_600_000;
        self.repeated_times += 1;
        let (last_ms, has_gone_back) = self.in_repeated_hour.entry(series).or_insert((i64::MIN, false));
        let is_same_night = wall_ms.abs_diff(*last_ms) < 2 * HOUR_MS as u64;
        *has_gone_back = is_same_night
            && (*has_gone_back || wall_ms < *last_ms || wall_ms == *last_ms && wall_ms % HOUR_MS == 0);
        *last_ms = wall_ms;
        *has_gone_back
    }

    fn time_fault(&self, cause: String) -> Fault {
        Fault { column: Some(self.plan.clock.columns.join(" ")), value: self.text.clone(), cause }
    }
}

/// A row as an object, for the file of rejects.
pub fn to_document(row: &Row) -> Document {
    let value = |cell| match cell {
        Cell::Text(text) => text.into(),
        Cell::Typed(value) => Value::clone(value),
    };
    row.cells().map(|(name, cell)| (name.into(), value(cell))).collect()
}
