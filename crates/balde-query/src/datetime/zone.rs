//! Time zones: from instants to local times and back.

use std::ops::RangeInclusive;

use balde_value::Value;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{DAY_MS, MINUTE_MS};
use crate::{Result, error, fail};

#[derive(Clone, Debug)]
pub enum Zone {
    /// Always this many milliseconds ahead of UTC.
    Fixed(i64),
    Named(TimeZone),
}

/// The nearest instant that jiff can hold, with room for any offset.
fn instant(ms: i64) -> Timestamp {
    let (min, max) =
        (Timestamp::MIN.as_millisecond() + 2 * DAY_MS, Timestamp::MAX.as_millisecond() - 2 * DAY_MS);
    Timestamp::from_second(ms.clamp(min, max).div_euclid(1000)).unwrap_or_default()
}

impl Zone {
    pub const UTC: Zone = Zone::Fixed(0);

    /// Reads an IANA name, or an offset: `+03`, `-0530` or `+04:45`.
    pub fn parse(name: &str) -> Result<Zone> {
        let offset = || {
            let sign = [("+", 1), ("-", -1)].into_iter().find(|(sign, _)| name.starts_with(sign))?.1;
            let digit = |byte: u8| char::from(byte).to_digit(10).map(i64::from);
            let pair = |tens, ones| Some(digit(tens)? * 10 + digit(ones)?);
            let minutes = match name.as_bytes()[1..] {
                [a, b] => pair(a, b)? * 60,
                [a, b, c, d] | [a, b, b':', c, d] => pair(a, b)? * 60 + pair(c, d)?,
                _ => return None,
            };
            Some(Zone::Fixed(sign * minutes * MINUTE_MS))
        };
        // jiff ignores the case of a name, and MongoDB does not.
        let named =
            || TimeZone::get(name).ok().filter(|zone| zone.iana_name() == Some(name)).map(Zone::Named);
        let zone =
            if matches!(name, "UTC" | "GMT" | "Etc/UTC") { Some(Zone::UTC) } else { offset().or_else(named) };
        zone.ok_or_else(|| error!(40485, "'{name}' is not a known time zone"))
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
        matches!(self, Zone::Fixed(_))
    }

    pub fn offset_ms(&self, ms: i64) -> i64 {
        match self {
            Zone::Fixed(offset) => *offset,
            Zone::Named(zone) => i64::from(zone.to_offset(instant(ms)).seconds()) * 1000,
        }
    }

    /// What clocks in the zone show at `ms`, as milliseconds since their 1970.
    pub fn to_local(&self, ms: i64) -> i64 {
        ms.saturating_add(self.offset_ms(ms))
    }

    /// When clocks show `local`. A time that occurs twice is the first, and one that is skipped
    /// is read with the offset before the change.
    pub fn to_utc(&self, local: i64) -> Option<i64> {
        let zone = match self {
            Zone::Fixed(offset) => return local.checked_sub(*offset),
            Zone::Named(zone) => zone,
        };
        let shown = instant(local);
        let actual = zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(shown)).compatible().ok()?;
        local.checked_add(actual.as_millisecond() - shown.as_millisecond())
    }

    /// The instants around `ms` that have its offset and whose local times lie in `local`.
    pub fn span_of(&self, ms: i64, local: RangeInclusive<i64>) -> RangeInclusive<i64> {
        let offset = self.offset_ms(ms);
        let (mut first, mut last) =
            (local.start().saturating_sub(offset), local.end().saturating_sub(offset));
        if let Zone::Named(zone) = self {
            let now = instant(ms);
            let just_after = now.saturating_add(SignedDuration::from_secs(1)).unwrap_or(now);
            if let Some(change) = zone.preceding(just_after).next() {
                first = first.max(change.timestamp().as_millisecond());
            }
            if let Some(change) = zone.following(now).next() {
                last = last.min(change.timestamp().as_millisecond() - 1);
            }
        }
        first.min(ms)..=last.max(ms)
    }

    /// The instants around `ms` that have its offset and lie in the same local step of `step_ms`.
    pub fn step_around(&self, ms: i64, step_ms: i64) -> RangeInclusive<i64> {
        let local = self.to_local(ms);
        let into_step = local.rem_euclid(step_ms);
        self.span_of(ms, local.saturating_sub(into_step)..=local.saturating_add(step_ms - 1 - into_step))
    }
}
