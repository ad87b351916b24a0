//! Reading a date from text, in a given format or in any that MongoDB recognises.
//!
//! Without a format, a text is a date, a time of day, a zone and a few words, in any order. At
//! each place the longest of [`SHAPES`] that fits is taken.

use super::format::{Format, Item};
use super::reading::{Cursor, Fault, Reading};
use super::{HOUR_MS, MINUTE_MS, Part, Unit, Zone, days_in_month, parse_weekday};
use crate::{Code, Result, error};

/// Nothing longer is a date. The limit also keeps sums of amounts from overflowing.
const MAX_TEXT_BYTES: usize = 1024;

/// In a shape, these characters stand for something, and the others for themselves.
///
/// ```text
/// Y M D H I S  year, month, day, hour, minute and second, with all their digits
/// y m d h i s  the same, with any number of digits     X  a year with a sign
/// b  a month's name     j  a day of the year           V  an ISO week, and perhaps its day
/// f  a fraction         p  am or pm                    z  a zone
/// t  perhaps a T        _  any of " .-"                ,  some of " .,"
/// ;  ':' or '.'         ~  '-' or '.'                  1  the first of the month is meant
/// w  a word such as "noon"     r  an amount such as "+2 days"     @  seconds since 1970
/// ```
///
/// Of two that are equally long, the first counts. What is common comes early.
#[rustfmt::skip]
const SHAPES: &[&str] = &[
    "Y-M-DTH:I:S.fZ", "Y-M-DTH:I:SZ", "Y-m-d", "th;i;s.f", "th;i;s", "th;i", "hp", "h;Ip", "h;i;Sp",
    "h:I:S;fp", "Th", "tHIS", "tHI", "X-M-D", "m/d/y", "m/d", "Y/M/D/", "Y/m/d", "Y-m1", "y-m-d", "d~m~Y",
    "d_b_y", "b_Y1", "Y_b1", "b_d,y", "b_d,h;i;s.f", "b_d,h;i;s", "b_d,h;i", "b_d,hp", "b_d,h;Ip", "b_d",
    "d_b", "YMD", "YMDTh:I:S", "YMDThIS", "Y:M:D H:I:S", "d/b/Y:H:I:S", "Yj", "Y~j", "YWV", "Y-WV",
    "b-D-y", "y-b-D", "@", "w", "b", "r", "z", "Y",
];

impl Reading {
    /// Reads what one character of a shape stands for.
    fn read(&mut self, code: u8, text: &mut Cursor) -> Option<()> {
        let min_digits = if code.is_ascii_uppercase() { 2 } else { 1 };
        match code {
            b'Y' => self.year = Some(text.digits(4, 4)?),
            b'X' => self.year = Some(text.sign()? * text.digits(4, 9)?),
            b'y' => {
                let before = text.0.len();
                let year = text.digits(1, 4)?;
                let is_short = before - text.0.len() < 4 && year < 100;
                self.year = Some(if is_short { 1970 + (year + 30) % 100 } else { year });
            }
            b'M' | b'm' => self.month = Some(text.up_to(12, min_digits)?),
            // Only in capitals are letters such as `i` and `x` a month, and not a zone.
            b'b' if text.0.starts_with(['i', 'v', 'x']) => return None,
            b'b' => self.month = Some(text.month_name()?),
            b'D' => self.day = Some(text.up_to(31, 2)?),
            b'd' => {
                self.day = Some(text.up_to(31, 1)?);
                text.0 = ["st", "nd", "rd", "th"]
                    .iter()
                    .find_map(|suffix| text.0.strip_prefix(suffix))
                    .unwrap_or(text.0);
            }
            b'1' => self.day = Some(1),
            // MongoDB takes this for a day of January, and so refuses any later one.
            b'j' => {
                (self.month, self.day) =
                    (Some(1), Some(text.digits(3, 3).filter(|day| (1..=366).contains(day))?))
            }
            b'V' => {
                let week = text.up_to(53, 2).filter(|&week| week > 0)?;
                let mut ahead = *text;
                ahead.skip("-");
                let day = ahead.digits(1, 1).filter(|&day| day <= 7).inspect(|_| *text = ahead);
                self.iso_week = Some((week, day.unwrap_or(1)));
            }
            b'H' | b'h' => self.clock_mut()[0] = text.up_to(24, min_digits)?,
            b'I' | b'i' => self.clock_mut()[1] = text.up_to(59, min_digits)?,
            b'S' | b's' => self.clock_mut()[2] = text.up_to(60, min_digits)?,
            b'f' => self.clock_mut()[3] = text.fraction(usize::MAX)?,
            b'p' => self.read_half_of_day(text)?,
            b'z' => self.offset_ms = Some(text.zone().filter(|ms| ms.abs() < 25 * HOUR_MS)?),
            b'Z' => self.offset_ms = Some(text.skip("Z").then_some(0)?),
            b'w' => self.read_word(text.word())?,
            b'r' => self.read_amount(text)?,
            b'@' => self.read_seconds_since_1970(text)?,
            b't' => _ = text.skip("tT"),
            b'T' => text.skip("tT").then_some(())?,
            b'_' => text.skip_all(" \t.-"),
            b',' => text.skip(" \t.,").then(|| text.skip_all(" \t.,"))?,
            b';' => text.skip(":.").then_some(())?,
            b'~' => text.skip("-.").then_some(())?,
            _ => text.0 = text.0.strip_prefix(char::from(code))?,
        }
        Some(())
    }

    fn read_half_of_day(&mut self, text: &mut Cursor) -> Option<()> {
        text.skip_all(" \t");
        let start = if text.skip("pP") { 12 } else { text.skip("aA").then_some(0)? };
        text.skip(".");
        text.skip("mM").then(|| text.skip("."))?;
        let hour = &mut self.clock_mut()[0];
        ((text.0.is_empty() || text.skip(" \t")) && (1..=12).contains(hour))
            .then(|| *hour = start + *hour % 12)
    }

    fn read_word(&mut self, word: &str) -> Option<()> {
        match &*word.to_ascii_lowercase() {
            "now" | "today" | "midnight" => {}
            "noon" => self.clock = Some([12, 0, 0, 0]),
            "tomorrow" => self.later_days = 1,
            "yesterday" => self.later_days = -1,
            "tues" | "wednes" | "thur" | "thurs" => self.weekday = parse_weekday(&word[..3]),
            _ => self.weekday = Some(parse_weekday(word)?),
        }
        Some(())
    }

    fn read_amount(&mut self, text: &mut Cursor) -> Option<()> {
        let amount = text.sign().unwrap_or(1) * text.digits(1, 9)?;
        text.skip_all(" \t");
        let word = Some(text.word()).filter(|word| !word.is_empty())?.to_ascii_lowercase();
        let unit = match word.strip_suffix('s').unwrap_or(&word) {
            "sec" => Unit::Second,
            "min" => Unit::Minute,
            "quarter" => return None,
            name => Unit::parse(name).ok()?,
        };
        match unit {
            Unit::Day => self.later_days = amount,
            Unit::Week => self.later_days = 7 * amount,
            Unit::Month | Unit::Year => self.later_months = amount * unit.months()?,
            _ => self.later_ms = amount * unit.milliseconds()?,
        }
        Some(())
    }

    fn read_seconds_since_1970(&mut self, text: &mut Cursor) -> Option<()> {
        text.skip("@").then_some(())?;
        let sign = if text.skip("-") { -1 } else { 1 };
        let seconds = text.digits(1, 15)?;
        let ms = if text.skip(".") { text.fraction(6).unwrap_or(0) } else { 0 };
        (self.year, self.month, self.day, self.offset_ms) = (Some(1970), Some(1), Some(1), Some(0));
        self.later_ms = sign * (seconds * 1000 + ms);
        Some(())
    }

    /// Takes in what a later stretch of the text says.
    fn join(&mut self, later: Reading) -> std::result::Result<(), Fault> {
        fn once<T>(own: &mut Option<T>, later: Option<T>) -> std::result::Result<(), Fault> {
            later
                .and_then(|later| own.replace(later))
                .map_or(Ok(()), |_| Err("it gives a date, a time or a zone twice"))
        }
        once(&mut self.day, later.day)?;
        once(&mut self.month, later.month)?;
        once(&mut self.iso_week, later.iso_week)?;
        once(&mut self.clock, later.clock)?;
        once(&mut self.offset_ms, later.offset_ms)?;
        self.year = later.year.or(self.year);
        self.weekday = later.weekday.or(self.weekday);
        self.later_months += later.later_months;
        self.later_days += later.later_days;
        self.later_ms = self.later_ms.saturating_add(later.later_ms);
        Ok(())
    }

    fn of_any_shape(mut text: Cursor) -> std::result::Result<Reading, Fault> {
        let mut all = Reading::default();
        loop {
            text.skip_all(" \t\n\r,.");
            if text.0.is_empty() {
                return Ok(all);
            }
            let mut longest = (Reading::default(), text);
            // Once the time of day is known, four digits are a year.
            for shape in SHAPES.iter().filter(|&&shape| all.clock.is_none() || shape != "tHI") {
                let (mut reading, mut rest) = (Reading::default(), text);
                if shape.bytes().all(|code| reading.read(code, &mut rest).is_some())
                    && rest.0.len() < longest.1.0.len()
                {
                    longest = (reading, rest);
                    if rest.0.is_empty() {
                        break;
                    }
                }
            }
            if longest.1.0.len() == text.0.len() {
                return Err("part of it is not a date, a time or the offset of a zone");
            }
            all.join(longest.0)?;
            text = longest.1;
        }
    }

    fn read_item(&mut self, item: Item, text: &mut Cursor) -> Option<()> {
        match item {
            Item::Literal(character) => text.0 = text.0.strip_prefix(character)?,
            Item::MonthName { .. } => self.month = Some(text.month_name()?),
            Item::Offset => {
                text.skip_all(" \t");
                self.offset_ms = Some(text.zone()?);
            }
            Item::OffsetMinutes => self.offset_ms = Some(text.sign()? * text.digits(1, 9)? * MINUTE_MS),
            Item::Number(part, width) => match part {
                Part::Year => self.year = Some(text.digits(1, width)?),
                Part::Month => self.month = Some(text.digits(1, width)?),
                Part::DayOfMonth => self.day = Some(text.digits(1, width)?),
                Part::DayOfYear => {
                    // Here, though not when it is written, the count starts at 0.
                    let (mut month, mut day) = (self.year? * 12, text.digits(1, width)?);
                    while day >= days_in_month(month) {
                        (month, day) = (month + 1, day - days_in_month(month));
                    }
                    (self.year, self.month, self.day) =
                        (Some(month / 12), Some(month % 12 + 1), Some(day + 1));
                }
                Part::IsoWeekYear => {
                    self.year = Some(text.digits(1, width)?);
                    self.iso_week.get_or_insert((1, 1));
                }
                Part::IsoWeek => {
                    self.iso_week.get_or_insert((1, 1)).0 =
                        text.digits(1, width).filter(|week| (1..=53).contains(week))?
                }
                Part::IsoDayOfWeek => {
                    self.iso_week.get_or_insert((1, 1)).1 =
                        text.digits(1, width).filter(|day| (1..=7).contains(day))?
                }
                Part::Hour => self.clock_mut()[0] = text.digits(1, width)?,
                Part::Minute => self.clock_mut()[1] = text.digits(width, width)?,
                Part::Second => self.clock_mut()[2] = text.digits(width, width)?,
                Part::Millisecond => self.clock_mut()[3] = text.fraction(width)?,
                Part::DayOfWeek | Part::Week => return None,
            },
        }
        Some(())
    }

    fn in_format(format: &Format, mut text: Cursor) -> std::result::Result<Reading, Fault> {
        let mut reading = Reading::default();
        if !format.0.iter().all(|&item| reading.read_item(item, &mut text).is_some()) || !text.0.is_empty() {
            return Err("it does not fit the format");
        }
        let has_year = || format.0.iter().any(|item| matches!(item, Item::Number(Part::Year, _)));
        if reading.iso_week.is_some() && (reading.month.or(reading.day).is_some() || has_year()) {
            return Err("the format mixes ISO weeks with the calendar");
        }
        Ok(reading)
    }
}

impl Format {
    /// Some parts can only be written.
    pub fn is_readable(&self) -> bool {
        !self.0.iter().any(|item| matches!(item, Item::Number(Part::DayOfWeek | Part::Week, _)))
    }
}

/// A date as `$dateFromString` reads it.
pub fn parse_in_zone(text: &str, format: Option<&Format>, zone: &Zone) -> Result<i64> {
    let reading = match format {
        _ if text.len() > MAX_TEXT_BYTES => Err("it is too long"),
        Some(format) => Reading::in_format(format, Cursor(text)),
        None => Reading::of_any_shape(Cursor(text)),
    };
    let instant = reading.and_then(|reading| reading.instant(zone));
    instant.map_err(|fault| error!(Code::CONVERSION_FAILURE, "{text:?} cannot be read as a date: {fault}"))
}

/// A date as `$toDate` reads it.
pub fn parse_date(text: &str) -> Result<i64> {
    parse_in_zone(text, None, &Zone::Utc)
}
