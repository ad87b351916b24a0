//! Which columns hold a row's time, and how to read it.

use std::fmt::Write;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use balde_value::Value;

use super::column::Seen;
use super::source::{Cell, Row, Source};
use super::survey::Survey;
use super::text::is_missing;
use crate::design::{names_time, time_rank, words};
use crate::progress;
use crate::time::{self, Evidence, Format, Verdict, Written};

/// The parts of a time that has a column for each.
const PART_WORDS: [&str; 6] = [
    "year yr yyyy ano año",
    "month mo mm mes mês",
    "day dy dd dia día",
    "hour hr hh hora",
    "minute min mi minuto",
    "second sec ss segundo",
];

/// The columns whose texts, with spaces between them, spell a row's time.
pub struct Clock {
    pub columns: Vec<String>,
    pub format: Format,
    /// A time of day such as 0930 has this many digits, and may have lost its zeros.
    last_digits: usize,
}

fn find_columns<'a>(survey: &'a Survey, known_field: Option<&str>) -> Option<Vec<&'a Seen>> {
    let full = || survey.columns.items().filter(|seen| 2 * seen.present > survey.rows);
    let holds_times = |seen: &&Seen| match seen.time.verdict() {
        Verdict::NoTime => false,
        // Any large number passes for a time, so it takes a name as well, or the first place.
        _ => {
            seen.time.numbers == 0
                || names_time(&seen.name)
                || std::ptr::eq(*seen, &survey.columns.list[0].1) && seen.name.starts_with("column_")
        }
    };
    let has_clock = |seen: &Seen| {
        seen.time.with_clock > 0 || matches!(seen.time.verdict(), Verdict::Clear(Format::Epoch { .. }))
    };
    let rank = |seen: &&Seen| {
        (
            known_field != Some(&seen.name),
            seen.is_constant && survey.rows > 1,
            !names_time(&seen.name),
            !has_clock(seen),
            time_rank(&seen.name),
        )
    };
    let part = |place: usize| {
        let is_named = |seen: &&Seen| matches!(&words(&seen.name)[..], [word] | [word, _] if PART_WORDS[place].split(' ').any(|known| known == word));
        full().filter(is_named).find(|seen| {
            seen.is_digits() && (place != 4 || words(&seen.name) != ["min"] || seen.most_digits <= 2)
        })
    };
    let of_day = || {
        let is_clock = |seen: &&Seen| {
            2 * seen.clocks > seen.present
                || seen.is_digits()
                    && time_rank(&seen.name).is_some()
                    && seen.most_digits <= 6
                    && seen.time.with_clock == 0
                    && part(2).is_none_or(|day| !std::ptr::eq(day, *seen))
        };
        let hours: Vec<&Seen> = (3..6).map_while(part).collect();
        if hours.is_empty() {
            Vec::from_iter(full().filter(is_clock).min_by_key(|seen| !names_time(&seen.name)))
        } else {
            hours
        }
    };
    let Some(best) = full().filter(holds_times).min_by_key(rank) else {
        let date = (0..3).map(part).collect::<Option<Vec<_>>>()?;
        return Some([date, of_day()].concat());
    };
    Some(if has_clock(best) { vec![best] } else { [vec![best], of_day()].concat() })
}

impl Clock {
    /// `known_field` is the timeField of the collection, if it exists.
    pub fn find(
        sources: &[Source],
        survey: &Survey,
        options: &time::Options,
        known_field: Option<&str>,
    ) -> Result<Clock> {
        let by_name = || {
            let named = survey.columns.items().filter(|seen| seen.present > 0 && names_time(&seen.name));
            named.min_by_key(|seen| time_rank(&seen.name)).map(|seen| vec![seen])
        };
        let columns = match &options.time {
            Some(names) => survey.named(names, "--time")?,
            None => find_columns(survey, known_field).or_else(by_name).with_context(|| {
                format!(
                    "no column holds times; give --time, and perhaps --time-format. The columns are {}",
                    survey.names()
                )
            })?,
        };
        let (first, last) = (columns[0], columns[columns.len() - 1]);
        let is_compact = columns.len() > 1 && last.is_digits() && last.most_digits > 2;
        let mut clock = Clock {
            columns: columns.iter().map(|seen| seen.name.clone()).collect(),
            format: Format::Spelled(time::Order::Ymd),
            last_digits: if is_compact { last.most_digits.next_multiple_of(2) } else { 0 },
        };
        clock.format = match (&options.time_format, first.time.verdict()) {
            (Some(given), _) => given.clone(),
            (None, Verdict::Clear(format)) => format,
            (None, Verdict::NoTime) if columns.len() == 1 => {
                Verdict::NoTime.into_format(&clock.to_string(), &format!("{:?}", first.example))?
            }
            (None, _) => {
                clock.settle(sources)?.into_format(&clock.to_string(), &format!("{:?}", first.example))?
            }
        };
        Ok(clock)
    }

    /// Reads on, to the end if need be, until one format is plainly the best.
    fn settle(&self, sources: &[Source]) -> Result<Verdict> {
        const ROWS_PER_LOOK: u64 = 1 << 16;
        let progress = progress::of_bytes(
            "Telling days from months",
            sources.iter().map(|source| source.size_bytes).sum(),
        );
        let (mut evidence, mut text, mut is_clear) = (Evidence::default(), String::new(), false);
        for source in sources {
            source.read(&progress, &mut |row| {
                if !is_clear && self.spell(&row, &mut text).is_none() && !is_missing(&text) {
                    evidence.add_text(&text);
                    is_clear = evidence.values % ROWS_PER_LOOK == 0
                        && !matches!(evidence.verdict(), Verdict::Ambiguous(_));
                }
                Ok(if is_clear { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
        }
        Ok(evidence.verdict())
    }

    /// Puts the row's time in `text`, unless it is a date already.
    pub fn spell(&self, row: &Row, text: &mut String) -> Option<Written> {
        text.clear();
        for (place, column) in self.columns.iter().enumerate() {
            let spelled;
            let part = match row.cells().find(|(name, _)| name == column).map(|(_, cell)| cell) {
                Some(Cell::Text(part)) => part,
                Some(Cell::Typed(Value::Date(ms))) if self.columns.len() == 1 => {
                    return Some(Written::exact(*ms));
                }
                Some(Cell::Typed(value)) => {
                    let day =
                        || value.as_integer_like().map(|ms| time::to_text(ms).chars().take(10).collect());
                    spelled = time::as_text(value).or_else(day).unwrap_or_default();
                    &spelled
                }
                None => "",
            };
            if is_missing(part) {
                text.clear();
                break;
            }
            match (place, place + 1 == self.columns.len()) {
                (0, _) => text.push_str(part),
                (_, is_last) => _ = write!(text, " {part:0>0$}", if is_last { self.last_digits } else { 0 }),
            }
        }
        None
    }

    /// `text` is left with what was read.
    pub fn read(&self, row: &Row, text: &mut String) -> Option<Written> {
        self.spell(row, text).or_else(|| self.format.read_text(text))
    }
}

impl std::fmt::Display for Clock {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let names: Vec<String> = self.columns.iter().map(|name| format!("{name:?}")).collect();
        write!(f, "{} {}", if names.len() == 1 { "column" } else { "columns" }, names.join(" and "))
    }
}
