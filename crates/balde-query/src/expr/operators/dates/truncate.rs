//! `$dateTrunc`: the start of the bin of time that a date is in.
//!
//! Bins are counted from the start of the year 2000 in the given zone, or for weeks from the
//! first start of a week in it. Bins of hours and less have a fixed length, so they ignore
//! changes of the clocks; longer ones start at a local midnight.

use balde_value::{Value, Vector};

use super::settings::{BesideNull, with_settings};
use super::{Family, first_weekday, instant_of, start_of_week, timezone, unless_null};
use crate::datetime::{DAY_MS, Unit, Zone, first_day_of_month, month_of_day, weekday};
use crate::expr::steps::{Step, per_step};
use crate::expr::{Expr, Function, varying_dates};
use crate::{Parser, Result, ensure, error};

pub const OPERATORS: Family = &[("$dateTrunc", parse)];

const ORIGIN_DAY: i64 = 10_957;
const MAX_CALENDAR_BIN_SIZE: i64 = 100_000_000_000;

fn parse(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let parameters =
        [("date", None), ("unit", None), ("binSize", Some(1.into())), timezone(), start_of_week()];
    with_settings(
        parser.named_arguments(name, argument, 5439007, &parameters)?,
        1,
        BesideNull::Null,
        Bins::new,
    )
}

enum Bins {
    Fixed { origin_ms: i64, ms: i64 },
    Days { zone: Zone, origin_day: i64, days: i64 },
    Months { zone: Zone, months: i64 },
}

/// The greatest number up to `number` that is a whole number of steps from `origin`.
fn floor_to(number: i64, origin: i64, step: i64) -> Option<i64> {
    number.checked_sub(number.checked_sub(origin)?.rem_euclid(step))
}

impl Bins {
    /// Nothing if a setting that matters is null.
    fn new(settings: &[Value]) -> Result<Option<Bins>> {
        let [unit, size, zone, start_of_week] = settings else {
            unreachable!("the parser gives four settings")
        };
        let unit = unless_null(unit, Unit::from_value)?;
        let size = unless_null(size, |size| {
            let count = size.as_exact_i64().filter(|&count| count > 0);
            count.ok_or_else(|| error!(5439017, "binSize must be a whole number above zero, not {size}"))
        })?;
        let (zone, first_weekday) = (Zone::from_value(zone)?, first_weekday(unit, start_of_week)?);
        let (Some(unit), Some(size), Some(zone), Some(first_weekday)) = (unit, size, zone, first_weekday)
        else {
            return Ok(None);
        };
        let to_first_weekday = (first_weekday - weekday(ORIGIN_DAY)).rem_euclid(7);
        let origin_day = ORIGIN_DAY + if unit == Unit::Week { to_first_weekday } else { 0 };
        ensure!(unit < Unit::Day || size <= MAX_CALENDAR_BIN_SIZE, 5439006, "binSize {size} is too large");
        let origin_ms = zone.to_utc(origin_day * DAY_MS).unwrap_or_default();
        Ok(Some(match (unit.milliseconds(), unit.months()) {
            (Some(ms), _) if unit >= Unit::Day && !zone.is_fixed() => {
                Bins::Days { zone, origin_day, days: size * (ms / DAY_MS) }
            }
            (Some(ms), _) => Bins::Fixed {
                origin_ms,
                ms: ms.checked_mul(size).ok_or_else(|| error!(5439002, "binSize {size} is too large"))?,
            },
            (None, months) => Bins::Months { zone, months: size * months.unwrap_or(1) },
        }))
    }

    fn step_at(&self, ms: i64) -> Option<Step> {
        let (zone, first_day, next_day) = match *self {
            Bins::Fixed { origin_ms, ms: length } => {
                let start = floor_to(ms, origin_ms, length)?;
                return Some((Value::Date(start), start..=start.saturating_add(length - 1)));
            }
            Bins::Days { ref zone, origin_day, days } => {
                let first = floor_to(zone.to_local(ms).div_euclid(DAY_MS), origin_day, days)?;
                (zone, first, first + days)
            }
            Bins::Months { ref zone, months } => {
                let first = floor_to(month_of_day(zone.to_local(ms).div_euclid(DAY_MS)), 2000 * 12, months)?;
                (zone, first_day_of_month(first)?, first_day_of_month(first + months)?)
            }
        };
        let local = first_day.checked_mul(DAY_MS)?..=next_day.saturating_mul(DAY_MS) - 1;
        Some((Value::Date(zone.to_utc(*local.start())?), zone.span_of(ms, local)))
    }
}

impl Function for Bins {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let date = &arguments[0];
        if date.is_nullish() {
            return Ok(Value::Null);
        }
        let ms = instant_of(date)?;
        self.step_at(ms)
            .map(|(start, _)| start)
            .ok_or_else(|| error!(5439000, "the date overflows in $dateTrunc"))
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        per_step(varying_dates(arguments)?, |ms| self.step_at(ms))
    }

    fn rises_with(&self, _: usize) -> bool {
        match self {
            Bins::Fixed { .. } => true,
            Bins::Days { zone, .. } | Bins::Months { zone, .. } => zone.never_repeats_a_date(),
        }
    }
}
