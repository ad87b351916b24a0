//! Calendars and time zones, over BSON's whole range of milliseconds.
//!
//! jiff stops at the year 9999 and BSON does not. The calendar repeats every 400 years, so a day
//! is moved into jiff's range and the cycles are added back.

use std::ops::RangeInclusive;

use balde_value::Value;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};

use crate::{Code, Result, error, fail};

pub const DAY_MS: i64 = 86_400_000;
const DAYS_PER_CYCLE: i64 = 146_097;
const EPOCH: civil::Date = civil::date(1970, 1, 1);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Unit {
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Unit {
    pub fn parse(name: &str) -> Result<Unit> {
        Ok(match name {
            "millisecond" => Unit::Millisecond,
            "second" => Unit::Second,
            "minute" => Unit::Minute,
            "hour" => Unit::Hour,
            "day" => Unit::Day,
            "week" => Unit::Week,
            "month" => Unit::Month,
            "quarter" => Unit::Quarter,
            "year" => Unit::Year,
            _ => fail!(Code::FAILED_TO_PARSE, "'{name}' is not a unit of time"),
        })
    }

    /// The unit's length where clocks do not change. Months and longer units have none.
    pub fn milliseconds(self) -> Option<i64> {
        [1, 1000, 60_000, 3_600_000, DAY_MS, 7 * DAY_MS].get(self as usize).copied()
    }

    pub fn months(self) -> Option<i64> {
        [1, 3, 12].get((self as usize).checked_sub(Unit::Month as usize)?).copied()
    }
}

/// Days since Monday.
pub fn parse_weekday(name: &str) -> Option<i64> {
    let days = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    let is_named = |day: &&str| day.eq_ignore_ascii_case(name) || day[..3].eq_ignore_ascii_case(name);
    days.iter().position(is_named).map(|day| day as i64)
}

/// Days since Monday of a day counted from 1970.
pub fn weekday(day: i64) -> i64 {
    (day + 3).rem_euclid(7)
}

/// The year of a day counted from 1970, and a date with the same place in the calendar's cycle.
pub fn civil_date(day: i64) -> (i64, civil::Date) {
    let date = EPOCH + jiff::SignedDuration::from_hours(24 * day.rem_euclid(DAYS_PER_CYCLE));
    (i64::from(date.year()) + 400 * day.div_euclid(DAYS_PER_CYCLE), date)
}

/// Months since January of the year 0.
pub fn month_of_day(day: i64) -> i64 {
    let (year, date) = civil_date(day);
    year * 12 + i64::from(date.month()) - 1
}

/// The first day, counted from 1970, of a month counted from January of the year 0.
pub fn first_day_of_month(month: i64) -> Option<i64> {
    let year = month.div_euclid(12);
    let date = civil::date(year.rem_euclid(400) as i16, month.rem_euclid(12) as i8 + 1, 1);
    year.div_euclid(400).checked_mul(DAYS_PER_CYCLE)?.checked_add(date.duration_since(EPOCH).as_hours() / 24)
}

#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

/// The nearest instant that jiff can hold, with room for any offset.
fn instant(ms: i64) -> Timestamp {
    let (min, max) =
        (Timestamp::MIN.as_millisecond() + 2 * DAY_MS, Timestamp::MAX.as_millisecond() - 2 * DAY_MS);
    Timestamp::from_second(ms.clamp(min, max).div_euclid(1000)).unwrap_or_default()
}

impl Zone {
    /// Reads an IANA name, or an offset: `+03`, `-0530` or `+04:45`.
    pub fn parse(name: &str) -> Result<Zone> {
        let offset = || {
            let sign = [("+", 1), ("-", -1)].into_iter().find(|(sign, _)| name.starts_with(sign))?.1;
            let digit = |byte: u8| char::from(byte).to_digit(10).map(|digit| digit as i32);
            let pair = |tens, ones| Some(digit(tens)? * 10 + digit(ones)?);
            let minutes = match name.as_bytes()[1..] {
                [a, b] => pair(a, b)? * 60,
                [a, b, c, d] | [a, b, b':', c, d] => pair(a, b)? * 60 + pair(c, d)?,
                _ => return None,
            };
            Offset::from_seconds(sign * minutes * 60).ok().map(TimeZone::fixed)
        };
        let zone =
            if name == "UTC" { Some(TimeZone::UTC) } else { offset().or_else(|| TimeZone::get(name).ok()) };
        zone.map(Zone).ok_or_else(|| error!(40485, "'{name}' is not a known time zone"))
    }

    /// The `timezone` argument of an operator. Null gives no zone, and so a null result.
    pub fn from_value(value: &Value) -> Result<Option<Zone>> {
        match value {
            Value::String(name) => Zone::parse(name).map(Some),
            _ if value.is_nullish() => Ok(None),
            _ => fail!(40517, "a time zone must be a string, not {}", value.ty()),
        }
    }

    pub fn is_fixed(&self) -> bool {
        self.0.to_fixed_offset().is_ok()
    }

    pub fn offset_ms(&self, ms: i64) -> i64 {
        i64::from(self.0.to_offset(instant(ms)).seconds()) * 1000
    }

    /// What clocks in the zone show at `ms`, as milliseconds since their 1970.
    pub fn to_local(&self, ms: i64) -> i64 {
        ms.saturating_add(self.offset_ms(ms))
    }

    /// When clocks show `local`. A time that occurs twice is the first, and one that is skipped
    /// is read with the offset before the change.
    pub fn to_utc(&self, local: i64) -> Option<i64> {
        let shown = instant(local);
        let actual = self.0.to_ambiguous_timestamp(Offset::UTC.to_datetime(shown)).compatible().ok()?;
        local.checked_add(actual.as_millisecond() - shown.as_millisecond())
    }

    /// The instants around `ms` that have its offset and whose local times lie in `local`.
    pub fn span_of(&self, ms: i64, local: RangeInclusive<i64>) -> RangeInclusive<i64> {
        let offset = self.offset_ms(ms);
        let (mut first, mut last) =
            (local.start().saturating_sub(offset), local.end().saturating_sub(offset));
        if !self.is_fixed() {
            let now = instant(ms);
            let just_after = now.saturating_add(jiff::SignedDuration::from_secs(1)).unwrap_or(now);
            first = self
                .0
                .preceding(just_after)
                .next()
                .map_or(first, |change| first.max(change.timestamp().as_millisecond()));
            last = self
                .0
                .following(now)
                .next()
                .map_or(last, |change| last.min(change.timestamp().as_millisecond() - 1));
        }
        first.min(ms)..=last.max(ms)
    }
}

/// The instant of a date, a timestamp or an ObjectId.
pub fn coerce_to_date(value: &Value) -> Option<i64> {
    match *value {
        Value::Date(ms) => Some(ms),
        Value::Timestamp(stamp) => Some((stamp >> 32) as i64 * 1000),
        Value::ObjectId(id) => Some(i64::from(id.parts().0 as i32) * 1000),
        _ => None,
    }
}
