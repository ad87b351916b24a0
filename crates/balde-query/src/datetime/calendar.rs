//! The Gregorian calendar, and the parts of a local time.
//!
//! jiff stops at the year 9999 and BSON does not. The calendar repeats every 400 years, so a day
//! is moved into jiff's range and the cycles are added back.

use jiff::civil;

use super::{DAY_MS, HOUR_MS, MINUTE_MS};

const DAYS_PER_CYCLE: i64 = 146_097;
const EPOCH: civil::Date = civil::date(1970, 1, 1);

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// Days since Monday.
pub fn parse_weekday(name: &str) -> Option<i64> {
    let days = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    position_by_name(&days, name)
}

/// Months since January.
pub fn parse_month(name: &str) -> Option<i64> {
    position_by_name(&MONTH_NAMES, name)
}

/// A name may be in any case, and cut to three letters.
fn position_by_name(names: &[&str], given: &str) -> Option<i64> {
    let is_named = |name: &&str| name.eq_ignore_ascii_case(given) || name[..3].eq_ignore_ascii_case(given);
    names.iter().position(is_named).map(|index| index as i64)
}

/// Days since Monday of a day counted from 1970.
pub fn weekday(day: i64) -> i64 {
    (day + 3).rem_euclid(7)
}

/// The year of a day counted from 1970, and a date with the same place in the calendar's cycle.
fn civil_date(day: i64) -> (i64, civil::Date) {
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

/// The number of days in a month counted from January of the year 0.
pub fn days_in_month(month: i64) -> i64 {
    civil::date(month.div_euclid(12).rem_euclid(400) as i16, month.rem_euclid(12) as i8 + 1, 1)
        .days_in_month()
        .into()
}

/// The day, counted from 1970, of an ISO week date. Weeks and days may overflow into the next.
pub fn day_of_iso_week(year: i64, week: i64, day_of_week: i64) -> Option<i64> {
    // The 4th of January is always in the first week.
    let fourth = first_day_of_month(year.checked_mul(12)?)? + 3;
    Some(fourth - weekday(fourth) + (week - 1) * 7 + day_of_week - 1)
}

/// The local time at an hour, minute, second and millisecond of a day. Each may overflow.
pub fn local_time(day: i64, [hour, minute, second, ms]: [i64; 4]) -> Option<i64> {
    let terms = [(day, DAY_MS), (hour, HOUR_MS), (minute, MINUTE_MS), (second, 1000), (ms, 1)];
    terms.into_iter().map(|(count, ms)| i128::from(count) * i128::from(ms)).sum::<i128>().try_into().ok()
}

/// A number that a calendar or a clock shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Year,
    Month,
    DayOfMonth,
    DayOfYear,
    /// From 1 for Sunday.
    DayOfWeek,
    /// From 0 for the days before a year's first Sunday.
    Week,
    IsoWeekYear,
    IsoWeek,
    /// From 1 for Monday.
    IsoDayOfWeek,
    Hour,
    Minute,
    Second,
    Millisecond,
}

impl Part {
    /// For a part of the clock: how long it keeps one value, and how many values it has.
    #[inline]
    pub fn on_clock(self) -> Option<(i64, i64)> {
        match self {
            Part::Hour => Some((HOUR_MS, 24)),
            Part::Minute => Some((MINUTE_MS, 60)),
            Part::Second => Some((1000, 60)),
            Part::Millisecond => Some((1, 1000)),
            _ => None,
        }
    }

    /// The part changes only where local time is a multiple of this.
    pub fn step_ms(self) -> i64 {
        self.on_clock().map_or(DAY_MS, |(ms, _)| ms)
    }

    #[inline]
    pub fn of(self, local: i64) -> i32 {
        match self.on_clock() {
            Some((ms, count)) => local.div_euclid(ms).rem_euclid(count) as i32,
            None => self.of_day(local.div_euclid(DAY_MS)),
        }
    }

    fn of_day(self, day: i64) -> i32 {
        let since_sunday = weekday(day + 1) as i32;
        // An ISO week is in the year of its Thursday.
        let thursday = day - weekday(day) + 3;
        match self {
            Part::Year => civil_date(day).0 as i32,
            Part::Month => civil_date(day).1.month().into(),
            Part::DayOfMonth => civil_date(day).1.day().into(),
            Part::DayOfYear => civil_date(day).1.day_of_year().into(),
            Part::DayOfWeek => since_sunday + 1,
            Part::Week => (Part::DayOfYear.of_day(day) + 6 - since_sunday) / 7,
            Part::IsoWeekYear => Part::Year.of_day(thursday),
            Part::IsoWeek => (Part::DayOfYear.of_day(thursday) + 6) / 7,
            Part::IsoDayOfWeek => weekday(day) as i32 + 1,
            Part::Hour | Part::Minute | Part::Second | Part::Millisecond => 0,
        }
    }
}
