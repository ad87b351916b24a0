//! Reads a date and a time as people spell them, leaving open which number is the day.

const MONTHS: [[&str; 3]; 12] = [
    ["january", "janeiro", "enero"],
    ["february", "fevereiro", "febrero"],
    ["march", "março", "marzo"],
    ["april", "abril", "abril"],
    ["may", "maio", "mayo"],
    ["june", "junho", "junio"],
    ["july", "julho", "julio"],
    ["august", "agosto", "agosto"],
    ["september", "setembro", "septiembre"],
    ["october", "outubro", "octubre"],
    ["november", "novembro", "noviembre"],
    ["december", "dezembro", "diciembre"],
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The month that a name, or three or more of its first letters, stands for.
pub fn month_named(word: &str) -> Option<i32> {
    let word = word.to_lowercase().replace("marco", "março");
    let place = MONTHS.iter().position(|names| names.iter().any(|name| name.starts_with(&word)));
    place.filter(|_| word.len() >= 3).map(|place| place as i32 + 1)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Date {
    /// The year, the month and the day.
    Plain([i32; 3]),
    /// The day and the month, in either order, and the year.
    YearLast([i32; 3]),
    /// As they were written, with a year of two digits at either end.
    Short([i32; 3]),
}

#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// Since midnight.
    pub ms: i64,
    pub has_finer_digits: bool,
    pub offset_seconds: Option<i32>,
}

/// Measurements lie in the past.
pub fn full_year(short: i32) -> i32 {
    short + if short < 40 { 2000 } else { 1900 }
}

#[derive(Clone, Copy)]
struct Scanner<'a>(&'a str);

/// Digits, and how many.
type Number = (i64, usize);

impl<'a> Scanner<'a> {
    fn skip(&mut self, any_of: &[u8]) -> bool {
        let count = self.0.bytes().take_while(|byte| any_of.contains(byte)).count();
        self.0 = &self.0[count..];
        count > 0
    }

    fn eat(&mut self, any_of: &[u8]) -> bool {
        let is_next = self.0.as_bytes().first().is_some_and(|byte| any_of.contains(byte));
        self.0 = &self.0[usize::from(is_next)..];
        is_next
    }

    fn number(&mut self) -> Option<Number> {
        let digits = self.0.bytes().take_while(u8::is_ascii_digit).take(18);
        let (number, count) =
            digits.fold((0, 0), |(number, count), digit| (number * 10 + i64::from(digit - b'0'), count + 1));
        self.0 = &self.0[count..];
        (count > 0).then_some((number, count))
    }

    /// Takes the next word if `read` makes something of it.
    fn word<T>(&mut self, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let (word, rest) =
            self.0.split_at(self.0.find(|next: char| !next.is_alphabetic()).unwrap_or(self.0.len()));
        Some(word).filter(|word| !word.is_empty()).and_then(read).inspect(|_| self.0 = rest)
    }

    fn any_word(&mut self, words: &[&str]) -> bool {
        self.word(|word| words.iter().any(|known| known.eq_ignore_ascii_case(word)).then_some(())).is_some()
    }

    /// A part of a date. A month's name has no digits.
    fn part(&mut self) -> Option<Number> {
        self.skip(b"-/._, ");
        if let Some(number) = self.number() {
            self.any_word(&["st", "nd", "rd", "th"]);
            return Some(number);
        }
        if self.any_word(&["de"]) { self.part() } else { Some((self.word(month_named)?.into(), 0)) }
    }

    fn date(&mut self) -> Option<Date> {
        self.word(|word| {
            WEEKDAYS.iter().find(|day| word.len() >= 3 && day.starts_with(&word.to_lowercase()))
        });
        let mut compact = Scanner(self.0.get(..8).unwrap_or_default());
        if let Some((number, 8)) = compact.number() {
            self.0 = &self.0[8..];
            return Some(Date::Plain(
                [number / 10_000, number / 100 % 100, number % 100].map(|part| part as i32),
            ));
        }
        let (first, before_second) = (self.part()?, self.0);
        let second = self.part()?;
        // With a point between them, two numbers are more likely one.
        let is_month = self.0.is_empty() && (!before_second.starts_with(['.', ',', ' ']) || first.1 == 0);
        let third = if is_month { (1, 9) } else { self.part()? };
        let [a, b, c] = [first.0, second.0, third.0].map(|part| part as i32);
        Some(match [first.1, second.1, third.1] {
            [4, 0..=2, 1 | 2 | 9] => Date::Plain([a, b, c]),
            [0..=2, 4, 9] => Date::Plain([b, a, c]),
            [1 | 2, 0, 4] => Date::Plain([c, b, a]),
            [0, 1 | 2, 4] => Date::Plain([c, a, b]),
            [1 | 2, 0, 2] => Date::Plain([full_year(c), b, a]),
            [0, 1 | 2, 2] => Date::Plain([full_year(c), a, b]),
            [1 | 2, 1 | 2, 4] => Date::YearLast([a, b, c]),
            [1 | 2, 1 | 2, 1 | 2] if first.1 == 2 || third.1 == 2 => Date::Short([a, b, c]),
            _ => return None,
        })
    }

    /// Minutes or seconds, if they follow.
    fn sixtieths(&mut self) -> Option<i64> {
        let mut ahead = *self;
        let (number, 1 | 2) = ahead.eat(b":.hH ").then(|| ahead.number())?? else { return None };
        *self = ahead;
        Some(number)
    }

    fn clock(&mut self) -> Option<Clock> {
        let (mut hour, minute, second) = match self.number()? {
            (hour, 1 | 2) => (hour, self.sixtieths().unwrap_or(0), self.sixtieths()),
            (digits, 4) => (digits / 100, digits % 100, None),
            (digits, 6) => (digits / 10_000, digits / 100 % 100, Some(digits % 100)),
            _ => return None,
        };
        let (fraction, digits) = if second.is_some() && self.eat(b".,") { self.number()? } else { (0, 0) };
        let finer = 10_i64.pow(digits.saturating_sub(3) as u32);
        let ms = fraction / finer * 10_i64.pow(3_usize.saturating_sub(digits) as u32);
        self.skip(b" ");
        let (is_morning, is_afternoon) = (self.any_word(&["am"]), self.any_word(&["pm"]));
        if is_morning || is_afternoon {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * i64::from(is_afternoon);
        }
        let second = second.unwrap_or(0);
        let is_valid =
            hour < 24 && minute < 60 && second < 60 || (hour, minute, second, fraction) == (24, 0, 0, 0);
        let ms = ((hour * 60 + minute) * 60 + second) * 1000 + ms;
        is_valid.then_some(Clock {
            ms,
            has_finer_digits: fraction % finer != 0,
            offset_seconds: self.offset()?,
        })
    }

    /// The outer nothing is a mistake.
    fn offset(&mut self) -> Option<Option<i32>> {
        self.skip(b" ");
        let is_named = self.any_word(&["z", "utc", "gmt"]);
        let sign = if self.0.starts_with('-') { -1 } else { 1 };
        if !self.eat(b"+-") {
            return Some(is_named.then_some(0));
        }
        let (hours, minutes) = match self.number()? {
            (digits, 4) => (digits / 100, digits % 100),
            (hours, 1 | 2) => (hours, self.sixtieths().unwrap_or(0)),
            _ => return None,
        };
        self.skip(b" ");
        self.any_word(&["utc"]);
        (hours <= 18 && minutes < 60).then_some(Some(sign * (hours * 3600 + minutes * 60) as i32))
    }
}

pub fn parse(text: &str) -> Option<(Date, Option<Clock>)> {
    let mut scanner = Scanner(text);
    let date = scanner.date()?;
    if scanner.0.is_empty() {
        return Some((date, None));
    }
    scanner.skip(b"Tt_:,- ");
    let clock = scanner.clock()?;
    scanner.0.is_empty().then_some((date, Some(clock)))
}

/// Whether it is a time of day, with no date.
pub fn is_clock(text: &str) -> bool {
    let mut scanner = Scanner(text);
    scanner.clock().is_some() && scanner.0.is_empty()
}
