//! Which columns hold a row's time, and how to read it.

use std::fmt::Write;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use balde_value::Value;

use super::column::Seen;
use super::source::{Cell, Row, Source};
use super::survey::{Columns, Survey};
use super::text::is_missing;
use crate::design::{names_time, time_rank, words};
use crate::progress;
use crate::time::{self, Evidence, Format, Verdict, Written};

/// The parts of a time that has a column for each.
const PART_WORDS: [&str; 6] = [
    "year yr yyyy yy ano año",
    "month mo mm mes mês",
    "day dy dd dia día",
    "hour hr hh hora",
    "minute min mi mm mn minuto",
    "second sec ss segundo",
];

/// A column with a name of only these words is a time of day. One such as `response_time` is a measurement.
const CLOCK_WORDS: &str =
    "time t hour hh hhmm hhmmss hora horario horário heure zeit uhrzeit timestamp clock of day local utc gmt";
/// A time with such a name is that of the record, and not of what it measures.
const AUDIT_STEMS: [&str; 8] = ["updat", "creat", "modif", "insert", "load", "ingest", "import", "export"];

/// The columns whose texts, with spaces between them, spell a row's time.
pub struct Clock {
    pub columns: Vec<String>,
    pub format: Format,
    /// A time of day such as 0930 has this many digits, and may have lost its zeros.
    last_digits: usize,
    pub has_short_years: bool,
}

fn find_columns<'a>(
    survey: &Survey,
    among: &'a Columns<Seen>,
    known_field: Option<&str>,
) -> Option<Vec<&'a Seen>> {
    let full = || among.items().filter(|seen| 2 * seen.present > survey.rows);
    let after = |earlier: &'a Seen| full().skip_while(move |seen| !std::ptr::eq(*seen, earlier)).skip(1);
    let holds_times = |seen: &&Seen| match seen.time.verdict() {
        Verdict::NoTime => false,
        // Any large number passes for a time, so it takes a name as well, or the first place.
        _ => {
            seen.time.numbers == 0
                || names_time(&seen.name)
                || std::ptr::eq(*seen, &among.list[0].1) && seen.name.starts_with("column_")
        }
    };
    let has_clock = |seen: &Seen| {
        seen.time.with_clock > 0 || matches!(seen.time.verdict(), Verdict::Clear(Format::Epoch { .. }))
    };
    let rank = |seen: &&Seen| {
        (
            known_field != Some(&seen.name),
            seen.is_constant && survey.rows > 1,
            words(&seen.name).iter().any(|word| AUDIT_STEMS.iter().any(|stem| word.starts_with(stem))),
            !names_time(&seen.name),
            !has_clock(seen),
            time_rank(&seen.name),
        )
    };
    let is_part = |place: usize, seen: &Seen| {
        let is_named = matches!(&words(&seen.name)[..], [word] | [word, _] if PART_WORDS[place].split(' ').any(|known| known == word));
        is_named && seen.is_digits() && (place < 3 || seen.most_digits <= if place == 3 { 6 } else { 2 })
    };
    // `day` is the last column of the date.
    let of_day = |day: &'a Seen, has_repeats: bool| {
        let is_named = |seen: &Seen| {
            let own = words(seen.name.split(['(', '[']).next().unwrap_or_default());
            !own.is_empty()
                && own != ["day"]
                && own.iter().all(|word| CLOCK_WORDS.split(' ').any(|known| known == word))
        };
        let is_next = |seen: &Seen| after(day).next().is_some_and(|next| std::ptr::eq(next, seen));
        let is_clock = |seen: &&Seen| match 2 * seen.clocks > seen.present {
            true => {
                is_named(seen)
                    || is_next(seen)
                        && (has_repeats || seen.name.starts_with("column_") || names_time(&seen.name))
            }
            false if is_part(3, seen) => is_named(seen) || is_next(seen) && has_repeats,
            false => {
                is_named(seen) && words(&seen.name) != ["t"] && seen.is_digits() && seen.most_digits <= 6
            }
        };
        let first = full()
            .filter(|seen| !std::ptr::eq(*seen, day))
            .filter(is_clock)
            .min_by_key(|seen| !is_named(seen));
        let mut columns = Vec::from_iter(first);
        for (place, next) in (4..).zip(first.into_iter().flat_map(after)) {
            let is_half = ["am", "pm"].contains(&&*next.example.to_lowercase());
            if !is_half && (place > 5 || columns[0].clocks > 0 || !is_part(place, next)) {
                break;
            }
            columns.push(next);
        }
        columns
    };
    let Some(best) = full().filter(holds_times).min_by_key(rank) else {
        let date =
            (0..3).map(|place| full().find(|seen| is_part(place, seen))).collect::<Option<Vec<_>>>()?;
        let last = full().filter(|seen| date.iter().any(|part| std::ptr::eq(*part, *seen))).last()?;
        return Some([date, of_day(last, true)].concat());
    };
    Some(if has_clock(best) {
        vec![best]
    } else {
        [vec![best], of_day(best, best.time.repeats > 0)].concat()
    })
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
            Some(path) if let Some(place) = survey.nested.find(0, path) => vec![&survey.nested.list[place].1],
            Some(names) => survey.named(names, "--time")?,
            None => find_columns(survey, &survey.columns, known_field)
                .or_else(|| find_columns(survey, &survey.nested, None))
                .or_else(by_name)
                .with_context(|| {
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
            has_short_years: first.time.has_short_years
                && options.time_format.as_ref().is_none_or(|format| matches!(format, Format::Spelled(_))),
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
            let cell = |wanted: &str| row.cells().find(|(name, _)| *name == wanted).map(|(_, cell)| cell);
            let nested = || match column.split_once('.').map(|(outer, inner)| (cell(outer), inner))? {
                (Some(Cell::Typed(object)), inner) => Some(Cell::Typed(object.field(inner))),
                _ => None,
            };
            let part = match cell(column).or_else(nested) {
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
                (0, true) => text.push_str(part),
                // A date may have been written with its midnight.
                (0, false) => text.push_str(
                    part.split_once("00:00").map_or(part, |(day, _)| day.trim_end_matches([' ', 'T'])),
                ),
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
