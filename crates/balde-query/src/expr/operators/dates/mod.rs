//! The operators on dates.

mod arithmetic;
mod parts;
mod settings;
mod text;
mod truncate;

use balde_value::Value;

use super::Family;
use crate::datetime::{Unit, coerce_to_date, parse_weekday};
use crate::{Result, error};

pub const FAMILIES: &[Family] =
    &[arithmetic::OPERATORS, parts::OPERATORS, text::OPERATORS, truncate::OPERATORS];

/// The parameter that every operator has.
fn timezone() -> (&'static str, Option<Value>) {
    ("timezone", Some("UTC".into()))
}

fn start_of_week() -> (&'static str, Option<Value>) {
    ("startOfWeek", Some("sunday".into()))
}

fn unless_null<T>(setting: &Value, read: impl FnOnce(&Value) -> Result<T>) -> Result<Option<T>> {
    (!setting.is_nullish()).then(|| read(setting)).transpose()
}

/// The day on which weeks start, in days since Monday. For other units the setting is not read.
fn first_weekday(unit: Option<Unit>, setting: &Value) -> Result<Option<i64>> {
    if unit != Some(Unit::Week) {
        return Ok(Some(0));
    }
    unless_null(setting, |name| {
        let day = name.as_str().and_then(parse_weekday);
        day.ok_or_else(|| error!(5439016, "startOfWeek must name a day of the week, and is {name}"))
    })
}

/// The instant of an operand that is not null.
fn instant_of(date: &Value) -> Result<i64> {
    coerce_to_date(date).ok_or_else(|| error!(16006, "a date is needed here, not {}", date.ty()))
}
