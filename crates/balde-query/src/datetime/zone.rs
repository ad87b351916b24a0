//! Time zones: from instants to local times and back.

use std::ops::RangeInclusive;

use balde_value::Value;
use balde_value::vector::Ints;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{DAY_MS, MINUTE_MS};
use crate::{Result, error, fail};

#[derive(Clone, Debug)]
pub enum Zone {
    Utc,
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
            Some(if minutes == 0 { Zone::Utc } else { Zone::Fixed(sign * minutes * MINUTE_MS) })
        };
        // jiff ignores the case of a name, and MongoDB does not.
        let named =
            || TimeZone::get(name).ok().filter(|zone| zone.iana_name() == Some(name)).map(Zone::Named);
        let zone = match name {
            "UTC" => Some(Zone::Utc),
            "GMT" | "Etc/UTC" => Some(Zone::Fixed(0)),
            _ => offset().or_else(named),
        };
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
        !matches!(self, Zone::Named(_))
    }

    /// Whether its clocks have never been set back across a midnight, as in Alaska and Newfoundland.
    pub fn never_repeats_a_date(&self) -> bool {
        // Beyond 2040, each year's changes are those of the year before.
        const LAST_MS: i64 = 2_240_000_000_000;
        let Zone::Named(zone) = self else { return true };
        let changes = zone.following(Timestamp::MIN).map(|change| change.timestamp().as_millisecond());
        let day = |ms| self.to_local(ms).div_euclid(DAY_MS);
        changes.take_while(|&ms| ms < LAST_MS).all(|ms| day(ms) >= day(ms - 1))
    }

    pub fn offset_ms(&self, ms: i64) -> i64 {
        match self {
            Zone::Utc => 0,
            Zone::Fixed(offset) => *offset,
            Zone::Named(zone) => i64::from(zone.to_offset(instant(ms)).seconds()) * 1000,
        }
    }

    /// What clocks in the zone show at `ms`, as milliseconds since their 1970.
    pub fn to_local(&self, ms: i64) -> i64 {
        ms.saturating_add(self.offset_ms(ms))
    }

    /// [`Zone::to_local`] for each of `dates`.
    pub fn local_times(&self, dates: &Ints) -> Ints {
        let ((first, last), mut offsets) = (dates.bounds(0..dates.len()), Offsets::new(self));
        let offset = offsets.at(first);
        match (dates.base.checked_add(offset), last.checked_add(offset)) {
            (Some(base), Some(_)) if offsets.span.contains(&last) => Ints { base, ..dates.clone() },
            _ => {
                let locals: Vec<i64> =
                    dates.to_vec().into_iter().map(|ms| ms.saturating_add(offsets.at(ms))).collect();
                Ints::new(dates.ty, &locals)
            }
        }
    }

    /// When clocks show `local`. A time that occurs twice is the second, and one that is skipped
    /// is read with the offset before the change.
    pub fn to_utc(&self, local: i64) -> Option<i64> {
        let Zone::Named(zone) = self else { return local.checked_sub(self.offset_ms(0)) };
        let shown = instant(local);
        let actual = zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(shown)).later().ok()?;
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

/// A zone's offsets, looked up only when an instant lies past a change of the clocks from the last.
pub struct Offsets<'a> {
    zone: &'a Zone,
    span: RangeInclusive<i64>,
    offset_ms: i64,
}

impl Offsets<'_> {
    pub fn new(zone: &Zone) -> Offsets<'_> {
        Offsets { zone, span: 0..=0, offset_ms: zone.offset_ms(0) }
    }

    #[inline]
    pub fn at(&mut self, ms: i64) -> i64 {
        if !self.span.contains(&ms) {
            (self.span, self.offset_ms) =
                (self.zone.span_of(ms, i64::MIN..=i64::MAX), self.zone.offset_ms(ms));
        }
        self.offset_ms
    }
}
