//! Adding units of time. Hours and less are time that passes. Days and more move the calendar
//! and leave the clock as it was.

use super::{DAY_MS, Part, Unit, Zone, days_in_month, first_day_of_month, month_of_day};
use crate::{Result, error};

/// MongoDB's code for a duration that does not fit in 64 bits.
pub const DURATION_OVERFLOW: i32 = 159;

/// The same day of a later month, or that month's last.
fn add_months(local: i64, months: i64) -> Option<i64> {
    let day = local.div_euclid(DAY_MS);
    let month = month_of_day(day).checked_add(months)?;
    let day_of_month = i64::from(Part::DayOfMonth.of(local)).min(days_in_month(month));
    let days = first_day_of_month(month)?.checked_add(day_of_month - 1 - day)?;
    local.checked_add(days.checked_mul(DAY_MS)?)
}

impl Zone {
    /// The instant `amount` units after `ms`, as `$dateAdd` finds it.
    pub fn add(&self, ms: i64, unit: Unit, amount: i64) -> Result<i64> {
        let code = if unit == Unit::Millisecond { DURATION_OVERFLOW } else { 5166406 };
        self.checked_add(ms, unit, amount)
            .ok_or_else(|| error!(code, "adding {amount} units overflows the date"))
    }

    pub fn checked_add(&self, ms: i64, unit: Unit, amount: i64) -> Option<i64> {
        if let Some(unit_ms) = self.length_of(unit) {
            return ms.checked_add(amount.checked_mul(unit_ms)?);
        }
        let offset = self.offset_ms(ms);
        let local = ms.checked_add(offset)?;
        let moved = match unit.milliseconds() {
            Some(unit_ms) => local.checked_add(amount.checked_mul(unit_ms)?)?,
            None => add_months(local, amount.checked_mul(unit.months()?)?)?,
        };
        // Of a local time that occurs twice, the one with the offset that the start had.
        moved.checked_sub(offset).filter(|&ms| self.offset_ms(ms) == offset).or_else(|| self.to_utc(moved))
    }

    /// The unit's length, if it is always the same in this zone.
    pub fn length_of(&self, unit: Unit) -> Option<i64> {
        unit.milliseconds().filter(|_| unit < Unit::Day || self.is_fixed())
    }
}
