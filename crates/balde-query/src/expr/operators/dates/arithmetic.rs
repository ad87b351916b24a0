//! `$dateAdd`, `$dateSubtract` and `$dateDiff`.

use balde_value::vector::Ints;
use balde_value::{Type, Value, Vector};

use super::settings::{BesideNull, with_settings};
use super::{Family, first_weekday, instant_of, start_of_week, timezone, unless_null};
use crate::datetime::{DAY_MS, Offsets, Unit, Zone, month_of_day, weekday};
use crate::expr::operators::kernels;
use crate::expr::{Expr, Function};
use crate::{Parser, Result, error};

pub const OPERATORS: Family = &[
    ("$dateAdd", |parser, name, argument| parse_shift(parser, name, argument, 1)),
    ("$dateSubtract", |parser, name, argument| parse_shift(parser, name, argument, -1)),
    ("$dateDiff", parse_difference),
];

/// Nothing if either is null.
fn unit_and_zone(settings: &[Value]) -> Result<Option<(Unit, Zone)>> {
    Ok(unless_null(&settings[0], Unit::from_value)?.zip(Zone::from_value(&settings[1])?))
}

fn parse_shift(parser: &mut Parser, name: &str, argument: &Value, sign: i64) -> Result<Expr> {
    let parameters = [("startDate", None), ("amount", None), ("unit", None), timezone()];
    with_settings(
        parser.named_arguments(name, argument, 5166400, &parameters)?,
        2,
        BesideNull::Null,
        move |settings| Ok(unit_and_zone(settings)?.map(|(unit, zone)| Shift { unit, zone, sign })),
    )
}

struct Shift {
    unit: Unit,
    zone: Zone,
    sign: i64,
}

impl Function for Shift {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        if arguments.iter().any(Value::is_nullish) {
            return Ok(Value::Null);
        }
        let amount = arguments[1].as_exact_i64().and_then(|amount| amount.checked_mul(self.sign));
        let amount = amount.ok_or_else(|| {
            error!(5166405, "an amount of time must be a whole number, not {}", arguments[1])
        })?;
        self.zone.add(instant_of(&arguments[0])?, self.unit, amount).map(Value::Date)
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let [dates, amounts] = arguments else { return None };
        if dates.uniform_type()? != Type::Date || !amounts.uniform_type()?.is_number() {
            return None;
        }
        let amounts = match amounts {
            Vector::Const(amount, _) => kernels::Operand::Const(amount.as_exact_i64()?),
            _ => kernels::ints(amounts)?,
        };
        let operands = (&kernels::ints(dates)?, &amounts);
        let outcome = |ms: Option<i64>| (ms.unwrap_or(0), ms.is_none());
        let shifted = match self.zone.length_of(self.unit).map(|unit_ms| unit_ms * self.sign) {
            Some(unit_ms) => kernels::zip(operands, dates.len(), |ms, amount| {
                outcome(amount.checked_mul(unit_ms).and_then(|shift| ms.checked_add(shift)))
            }),
            None => kernels::zip(operands, dates.len(), |ms, amount| {
                outcome(
                    amount
                        .checked_mul(self.sign)
                        .and_then(|amount| self.zone.checked_add(ms, self.unit, amount)),
                )
            }),
        };
        Some(Vector::Ints(Ints::new(Type::Date, &shifted?)))
    }

    fn rises_with(&self, index: usize) -> bool {
        // A month from the 30th at noon can be later than a month from the 31st at dawn.
        index == 0 && self.zone.length_of(self.unit).is_some()
    }
}

fn parse_difference(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let parameters = [("startDate", None), ("endDate", None), ("unit", None), timezone(), start_of_week()];
    with_settings(
        parser.named_arguments(name, argument, 5166301, &parameters)?,
        2,
        BesideNull::Null,
        |settings| {
            let Some((unit, zone)) = unit_and_zone(settings)? else { return Ok(None) };
            Ok(first_weekday(Some(unit), &settings[2])?.map(|first_weekday| Difference {
                unit,
                zone,
                first_weekday,
            }))
        },
    )
}

/// How many times a new unit begins between two dates.
struct Difference {
    unit: Unit,
    zone: Zone,
    first_weekday: i64,
}

impl Difference {
    /// Counts the units up to a local time, from any fixed start.
    #[inline]
    fn ordinal(&self, local: i64) -> i64 {
        let day = || local.div_euclid(DAY_MS);
        match (self.unit.milliseconds(), self.unit.months()) {
            _ if self.unit == Unit::Week => (day() + weekday(0) - self.first_weekday).div_euclid(7),
            (Some(unit_ms), _) => local.div_euclid(unit_ms),
            (None, months) => month_of_day(day()).div_euclid(months.unwrap_or(1)),
        }
    }

    /// Each date comes with the zone's offset at it.
    #[inline]
    fn between(&self, (start, start_offset): (i64, i64), (end, end_offset): (i64, i64)) -> Option<i64> {
        if self.unit == Unit::Millisecond {
            return end.checked_sub(start);
        }
        let shown =
            self.ordinal(end.saturating_add(end_offset)) - self.ordinal(start.saturating_add(start_offset));
        // Hours that the clocks skipped did not pass, and those that they repeated did.
        let unit_ms =
            self.unit.milliseconds().filter(|_| self.unit < Unit::Day && start_offset != end_offset);
        Some(shown + unit_ms.map_or(0, |unit_ms| (start_offset - end_offset) / unit_ms))
    }
}

impl Function for Difference {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        if arguments.iter().any(Value::is_nullish) {
            return Ok(Value::Null);
        }
        let with_offset = |date| instant_of(date).map(|ms| (ms, self.zone.offset_ms(ms)));
        let difference = self.between(with_offset(&arguments[0])?, with_offset(&arguments[1])?);
        difference.map(Value::Int64).ok_or_else(|| error!(5166308, "the result of $dateDiff overflows"))
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let dates = |argument: &Vector| match argument.flatten() {
            Vector::Ints(dates) if dates.ty == Type::Date => Some(dates.to_vec()),
            _ => None,
        };
        let [mut at_start, mut at_end] = [(); 2].map(|()| Offsets::new(&self.zone));
        let mut differences = dates(&arguments[0])?;
        for (slot, end) in differences.iter_mut().zip(dates(&arguments[1])?) {
            *slot = self.between((*slot, at_start.at(*slot)), (end, at_end.at(end)))?;
        }
        Some(Vector::Ints(Ints::new(Type::Int64, &differences)))
    }
}
