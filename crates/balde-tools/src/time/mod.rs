//! Turning what a column holds into times, by one format that all its values vote on.

mod evidence;
mod spelling;

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use balde_value::Value;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};

pub use self::evidence::{Evidence, Verdict};
use self::spelling::{Clock, Date, full_year};
pub use self::spelling::{is_clock, month_named};

pub const DAY_MS: i64 = 86_400_000;
const UNIX_EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

#[derive(clap::Args)]
pub struct Options {
    /// The column or field that holds the time, or several, separated by commas, that hold its parts
    #[arg(long, value_name = "NAME")]
    pub time: Option<String>,

    /// dmy, mdy or ymd; s, ms, us or ns since 1970; excel; or a pattern such as "%d.%m.%Y %H:%M"
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<Format>,

    /// The zone of times that name none, such as Europe/Lisbon or -03:00
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = parse_zone, allow_hyphen_values = true)]
    pub timezone: TimeZone,
}

fn parse_zone(text: &str) -> Result<TimeZone> {
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text);
    zone.map_err(|_| anyhow!("give a name such as Europe/Lisbon, or an offset such as -03:00"))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Ymd,
    Dmy,
    Mdy,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    /// Any usual spelling. The order settles those that could be read in several.
    Spelled(Order),
    /// So many units a second, as a power of ten. If it was guessed, it holds only near the present.
    Epoch {
        exponent: u32,
        is_guessed: bool,
    },
    /// Days since the end of 1899.
    Excel,
    Pattern(String),
}

const UNITS: [(&str, &str); 4] =
    [("s", "seconds"), ("ms", "milliseconds"), ("us", "microseconds"), ("ns", "nanoseconds")];

impl FromStr for Format {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Format> {
        let unit = UNITS.iter().position(|(short, long)| text == *short || text == *long);
        Ok(match (&*text.to_lowercase(), unit) {
            (_, Some(place)) => Format::Epoch { exponent: 3 * place as u32, is_guessed: false },
            ("ymd", _) => Format::Spelled(Order::Ymd),
            ("dmy", _) => Format::Spelled(Order::Dmy),
            ("mdy", _) => Format::Spelled(Order::Mdy),
            ("excel", _) => Format::Excel,
            _ => {
                ensure!(
                    text.contains('%'),
                    "give dmy, mdy, ymd, s, ms, us, ns, excel, or a pattern such as %Y-%m-%d"
                );
                Format::Pattern(text.into())
            }
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Format::Spelled(Order::Ymd) => f.write_str("a date"),
            Format::Spelled(Order::Dmy) => f.write_str("a date with the day first"),
            Format::Spelled(Order::Mdy) => f.write_str("a date with the month first"),
            Format::Epoch { exponent, .. } => write!(f, "{} since 1970", UNITS[*exponent as usize / 3].1),
            Format::Excel => f.write_str("a spreadsheet's number of days"),
            Format::Pattern(pattern) => write!(f, "a time of the form {pattern}"),
        }
    }
}

/// A time as it was written.
#[derive(Clone, Copy, PartialEq)]
pub struct Written {
    /// Since 1970: in UTC if it has a zone, and otherwise by the clock on the wall.
    pub ms: i64,
    pub has_zone: bool,
    pub has_finer_digits: bool,
}

impl Written {
    pub fn exact(ms: i64) -> Written {
        Written { ms, has_zone: true, has_finer_digits: false }
    }

    /// The earliest and the latest that it can mean in `zone`. Nothing if the clocks skipped it.
    pub fn in_zone(self, zone: &TimeZone) -> Option<[i64; 2]> {
        let at = |offset: Offset| self.ms - i64::from(offset.seconds()) * 1000;
        if self.has_zone {
            return Some([self.ms; 2]);
        }
        if let Ok(offset) = zone.to_fixed_offset() {
            return Some([at(offset); 2]);
        }
        match zone
            .to_ambiguous_timestamp(UNIX_EPOCH.checked_add(SignedDuration::from_millis(self.ms)).ok()?)
            .offset()
        {
            AmbiguousOffset::Unambiguous { offset } => Some([at(offset); 2]),
            AmbiguousOffset::Fold { before, after } => Some([at(before), at(after)]),
            AmbiguousOffset::Gap { .. } => None,
        }
    }
}

pub fn midnight_ms([year, month, day]: [i32; 3]) -> Option<i64> {
    let date = civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(date.duration_since(UNIX_EPOCH.date()).as_secs() * 1000)
}

fn resolve((date, clock): (Date, Option<Clock>), order: Order) -> Option<Written> {
    let parts = match (date, order) {
        (Date::Plain(parts), _) => parts,
        (Date::YearLast(_), Order::Ymd) => return None,
        (Date::YearLast([day, month, year]), Order::Dmy)
        | (Date::YearLast([month, day, year]), Order::Mdy) => [year, month, day],
        (Date::Short([year, month, day]), Order::Ymd)
        | (Date::Short([day, month, year]), Order::Dmy)
        | (Date::Short([month, day, year]), Order::Mdy) => [full_year(year), month, day],
    };
    let Clock { ms, has_finer_digits, offset_seconds } = clock.unwrap_or_default();
    let ms = midnight_ms(parts)? + ms - i64::from(offset_seconds.unwrap_or(0)) * 1000;
    Some(Written { ms, has_zone: offset_seconds.is_some(), has_finer_digits })
}

/// A number in billionths. A double would lose a time's last digits.
fn split_number(text: &str) -> Option<i128> {
    const BILLION: i128 = 1_000_000_000;
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    if fraction.contains(['e', 'E']) {
        // A spreadsheet shortens large numbers to five or six digits, and they are then no times.
        let is_whole = fraction.find(['e', 'E']) >= Some(8);
        return split_number(
            &text.parse::<f64>().ok().filter(|number| is_whole && number.abs() < 1e19)?.to_string(),
        );
    }
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
    let billionths = digits.fold(0, |number, digit| number * 10 + i128::from(digit.wrapping_sub(b'0')));
    let sign = if whole.starts_with('-') { -1 } else { 1 };
    let whole = i128::from(whole.parse::<i64>().ok()?);
    fraction.bytes().all(|digit| digit.is_ascii_digit()).then_some(whole * BILLION + sign * billionths)
}

fn since_epoch(billionths: i128, exponent: u32, is_guessed: bool) -> Option<Written> {
    /// From 1973 to 2286. No number is in this range in two units.
    const LIKELY_MS: std::ops::Range<i64> = 100_000_000_000..10_000_000_000_000;
    let per_ms = 10_i128.pow(exponent + 6);
    let ms = i64::try_from(billionths.div_euclid(per_ms))
        .ok()
        .filter(|ms| !is_guessed || LIKELY_MS.contains(ms))?;
    Some(Written { ms, has_zone: true, has_finer_digits: billionths % per_ms != 0 })
}

/// The time of a spreadsheet's number, which is seldom exact to less than a millisecond.
pub fn from_excel(days: f64) -> Option<Written> {
    const DAYS_BEFORE_1970: f64 = 25_569.0;
    let ms = ((days - DAYS_BEFORE_1970) * DAY_MS as f64).round() as i64;
    (61.0..3e6).contains(&days).then_some(Written { ms, has_zone: false, has_finer_digits: false })
}

impl Format {
    pub fn read_text(&self, text: &str) -> Option<Written> {
        match self {
            Format::Spelled(order) => resolve(spelling::parse(text)?, *order),
            Format::Epoch { exponent, is_guessed } => {
                since_epoch(split_number(text)?, *exponent, *is_guessed)
            }
            Format::Excel => from_excel(text.replace(',', ".").parse().ok()?),
            Format::Pattern(pattern) => {
                let parts = BrokenDownTime::parse(pattern, text).ok()?;
                let stamp = parts.to_timestamp().ok();
                let since = match stamp {
                    Some(stamp) => stamp.as_duration(),
                    None => parts.to_datetime().ok()?.duration_since(UNIX_EPOCH),
                };
                let is_utc = pattern.ends_with("UTC") || pattern.ends_with('Z') && !pattern.ends_with("%Z");
                let written = since_epoch(since.as_nanos(), 0, false)?;
                Some(Written { has_zone: stamp.is_some() || is_utc, ..written })
            }
        }
    }

    pub fn read(&self, value: &Value) -> Option<Written> {
        match value {
            Value::Date(ms) => Some(Written::exact(*ms)),
            _ => self.read_text(&as_text(value)?),
        }
    }
}

/// A string or a number, as a time in it is read.
pub fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Double(number) => Some(number.to_string()),
        Value::Decimal(number) => Some(number.to_string()),
        _ => value.as_exact_i64().map(|number| number.to_string()),
    }
}

/// In ISO 8601, or as a number of milliseconds if that has no such year.
pub fn to_text(ms: i64) -> String {
    Timestamp::from_millisecond(ms).map_or_else(|_| ms.to_string(), |stamp| format!("{stamp:.3}"))
}

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// A length of time, roughly and in its largest unit.
pub fn span_to_text(ms: f64) -> String {
    let units = [("days", DAY_MS as f64), ("hours", 3.6e6), ("minutes", 6e4), ("seconds", 1e3)];
    let (unit, unit_ms) = units.into_iter().find(|(_, unit_ms)| ms >= 2.0 * unit_ms).unwrap_or(("ms", 1.0));
    format!("{:.0} {unit}", ms / unit_ms)
}
