//! What a text says about a date, and the pieces that such texts are made of.

use super::{
    HOUR_MS, MINUTE_MS, Zone, day_of_iso_week, days_in_month, first_day_of_month, local_time, parse_month,
    weekday,
};

/// Why a text is not a date.
pub type Fault = &'static str;

#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub year: Option<i64>,
    pub month: Option<i64>,
    pub day: Option<i64>,
    /// The week and the day in it, if `year` is that of an ISO week date.
    pub iso_week: Option<(i64, i64)>,
    /// The hour, minute, second and millisecond.
    pub clock: Option<[i64; 4]>,
    pub offset_ms: Option<i64>,
    /// Days since Monday. The date moves on to the next such day, unless it is one.
    pub weekday: Option<i64>,
    /// What is added to the date, as in `+2 months` or `tomorrow`.
    pub later_months: i64,
    pub later_days: i64,
    pub later_ms: i64,
}

impl Reading {
    /// `zone` is for a text that names none.
    pub fn instant(&self, zone: &Zone) -> Result<i64, Fault> {
        const INCOMPLETE: Fault = "it needs a year, a month and a day";
        let clock @ [hour, minute, second, _] = self.clock.unwrap_or_default();
        if hour > 23 || minute > 59 || second > 59 {
            return Err("there is no such time of day");
        }
        let year = self.year.ok_or(INCOMPLETE)?;
        let day = match (self.iso_week, self.month, self.day) {
            (Some((week, day)), ..) => day_of_iso_week(year, week, day),
            (None, Some(month @ 1..=12), Some(day))
                if (1..=days_in_month(year * 12 + month - 1)).contains(&day) =>
            {
                first_day_of_month(year * 12 + month - 1 + self.later_months).map(|first| first + day - 1)
            }
            (None, Some(_), Some(_)) => return Err("there is no such day"),
            _ => return Err(INCOMPLETE),
        };
        let zone = match (self.offset_ms, zone) {
            (None, zone) => zone,
            (Some(offset_ms), Zone::Utc) => &Zone::Fixed(offset_ms),
            (Some(_), _) => return Err("it has a zone of its own, so it cannot be given a timezone"),
        };
        let instant = || {
            let day = day?;
            let day = day + self.weekday.map_or(0, |wanted| (wanted - weekday(day)).rem_euclid(7));
            zone.to_utc(local_time(day + self.later_days, clock)?)?.checked_add(self.later_ms)
        };
        instant().ok_or("it is out of range")
    }

    pub fn clock_mut(&mut self) -> &mut [i64; 4] {
        self.clock.get_or_insert_default()
    }
}

/// The abbreviations of zones in common use, by their minutes ahead of UTC.
const ABBREVIATIONS: &[(i64, &str)] = &[
    (-660, "sst"),
    (-600, "hst"),
    (-540, "akst hdt"),
    (-480, "pst akdt"),
    (-420, "mst pdt"),
    (-360, "cst mdt"),
    (-300, "est cdt"),
    (-240, "ast edt"),
    (-210, "nst"),
    (-180, "adt"),
    (-150, "ndt"),
    (0, "z utc uct gmt wet"),
    (60, "bst cet met wat west"),
    (120, "cat cest eet ist mest sast"),
    (180, "eat eest idt msk"),
    (240, "msd"),
    (300, "pkt"),
    (420, "wib"),
    (480, "awst hkt wita"),
    (510, "kst"),
    (540, "jst wit awdt"),
    (570, "acst"),
    (600, "aest chst"),
    (630, "acdt"),
    (660, "aedt"),
    (720, "nzst"),
    (780, "nzdt"),
];

/// What is left of a text. After a method has found nothing, its place is unspecified.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Up to `max` leading bytes that pass `test`, which must refuse all but ASCII.
    #[inline]
    pub fn take_while(&mut self, max: usize, test: impl Fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.bytes().take(max).take_while(test).count());
        taken
    }

    /// Passes over one character, if it is among `choices`.
    #[inline]
    pub fn skip(&mut self, choices: &str) -> bool {
        !self.take_while(1, |byte| choices.as_bytes().contains(byte)).is_empty()
    }

    pub fn skip_all(&mut self, choices: &str) {
        while self.skip(choices) {}
    }

    pub fn word(&mut self) -> &'a str {
        self.take_while(usize::MAX, u8::is_ascii_alphabetic)
    }

    /// A number of `min` to `max` digits.
    #[inline]
    pub fn digits(&mut self, min: usize, max: usize) -> Option<i64> {
        Some(self.take_while(max, u8::is_ascii_digit)).filter(|digits| digits.len() >= min)?.parse().ok()
    }

    /// Two digits that come to at most `max`, or else one, if `min_digits` allows it.
    pub fn up_to(&mut self, max: i64, min_digits: usize) -> Option<i64> {
        let start = *self;
        self.digits(min_digits, 2).filter(|&number| number <= max).or_else(|| {
            *self = start;
            self.digits(min_digits, 1)
        })
    }

    /// Up to `max` digits after a point, as milliseconds.
    pub fn fraction(&mut self, max: usize) -> Option<i64> {
        let digits = self.take_while(max, u8::is_ascii_digit);
        let ms = digits.bytes().zip([100, 10, 1]).map(|(digit, ms)| i64::from(digit - b'0') * ms).sum();
        (!digits.is_empty()).then_some(ms)
    }

    pub fn sign(&mut self) -> Option<i64> {
        if self.skip("-") { Some(-1) } else { self.skip("+").then_some(1) }
    }

    /// From 1 for January.
    pub fn month_name(&mut self) -> Option<i64> {
        let numerals = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];
        let word = self.word();
        let month = parse_month(if word.eq_ignore_ascii_case("sept") { "sep" } else { word });
        Some(
            1 + month.or_else(|| {
                Some(numerals.iter().position(|numeral| numeral.eq_ignore_ascii_case(word))? as i64)
            })?,
        )
    }

    /// The offset of a zone such as `Z`, `+05:30`, `GMT-3` or `(CET)`.
    pub fn zone(&mut self) -> Option<i64> {
        self.skip("(");
        self.0 = self.0.strip_prefix("GMT").filter(|rest| rest.starts_with(['+', '-'])).unwrap_or(self.0);
        let offset_ms = match self.sign() {
            Some(sign) => sign * self.offset()?,
            None => self.abbreviation()?,
        };
        self.skip(")");
        Some(offset_ms)
    }

    fn offset(&mut self) -> Option<i64> {
        let is_short = { *self }.take_while(4, u8::is_ascii_digit).len() == 3;
        let mut ms = self.digits(1, if is_short { 1 } else { 2 })? * HOUR_MS;
        for unit_ms in [MINUTE_MS, 1000] {
            let mut ahead = *self;
            ahead.skip(":");
            let Some(count) = ahead.up_to(59, 1) else { break };
            (*self, ms) = (ahead, ms + count * unit_ms);
        }
        Some(ms)
    }

    fn abbreviation(&mut self) -> Option<i64> {
        let word = self.word();
        // The military zones, east and then west of Greenwich.
        for (sign, letters) in [(1, b"abcdefghiklm"), (-1, b"nopqrstuvwxy")] {
            if let Some(index) =
                letters.iter().position(|&letter| word.as_bytes().eq_ignore_ascii_case(&[letter]))
            {
                return Some(sign * (index as i64 + 1) * HOUR_MS);
            }
        }
        let is_named = |names: &str| names.split(' ').any(|name| name.eq_ignore_ascii_case(word));
        ABBREVIATIONS.iter().find(|(_, names)| is_named(names)).map(|(minutes, _)| minutes * MINUTE_MS)
    }
}
