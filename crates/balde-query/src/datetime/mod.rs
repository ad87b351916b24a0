//! Calendars and time zones, over BSON's whole range of milliseconds.
//!
//! An instant is milliseconds since 1970 in UTC. A local time is what a zone's clocks show,
//! counted in the same way, so the calendar needs to know nothing of zones.

mod arithmetic;
mod calendar;
mod format;
mod parse;
mod reading;
mod zone;

use balde_value::Value;

pub use self::arithmetic::DURATION_OVERFLOW;
pub use self::calendar::*;
pub use self::format::{Format, format_iso};
pub use self::parse::{parse_date, parse_in_zone};
pub use self::zone::{Offsets, Zone};
use crate::{Code, Result, error, fail};

pub const MINUTE_MS: i64 = 60_000;
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
pub const DAY_MS: i64 = 24 * HOUR_MS;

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

    /// The `unit` argument of an operator, which is not null.
    pub fn from_value(value: &Value) -> Result<Unit> {
        Unit::parse(
            value.as_str().ok_or_else(|| error!(5439013, "a unit must be a string, not {}", value.ty()))?,
        )
    }

    /// The unit's length where clocks do not change. Months and longer units have none.
    pub fn milliseconds(self) -> Option<i64> {
        [1, 1000, MINUTE_MS, HOUR_MS, DAY_MS, 7 * DAY_MS].get(self as usize).copied()
    }

    pub fn months(self) -> Option<i64> {
        [1, 3, 12].get((self as usize).checked_sub(Unit::Month as usize)?).copied()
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
