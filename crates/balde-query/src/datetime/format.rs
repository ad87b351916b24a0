//! Formats such as `%Y-%m-%d`, and writing dates in them.

use std::sync::LazyLock;

use balde_value::Str;

use super::{DAY_MS, MINUTE_MS, MONTH_NAMES, Part, Zone};
use crate::{Result, ensure, error, fail};

/// It bounds the size of a batch of texts.
const MAX_FORMAT_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Item {
    Literal(char),
    /// A part, and how many digits it is padded to.
    Number(Part, usize),
    MonthName {
        is_short: bool,
    },
    /// The zone's offset as `+hhmm`.
    Offset,
    OffsetMinutes,
}

#[derive(Clone)]
pub struct Format(pub(super) Vec<Item>);

/// Fills `digits` with the last digits of `number`.
#[inline]
fn write_digits(digits: &mut [u8], mut number: u32) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

fn push_digits(out: &mut Vec<u8>, number: u32, width: usize) {
    let start = out.len();
    out.resize(start + width.max(number.checked_ilog10().unwrap_or(0) as usize + 1), 0);
    write_digits(&mut out[start..], number);
}

impl Format {
    pub fn parse(text: &str) -> Result<Format> {
        ensure!(text.len() <= MAX_FORMAT_BYTES, 18535, "a format can have at most {MAX_FORMAT_BYTES} bytes");
        let (mut characters, mut items) = (text.chars(), Vec::new());
        while let Some(character) = characters.next() {
            if character != '%' {
                items.push(Item::Literal(character));
                continue;
            }
            items.push(
                match characters
                    .next()
                    .ok_or_else(|| error!(18535, "a format cannot end with a single '%'"))?
                {
                    '%' => Item::Literal('%'),
                    'Y' => Item::Number(Part::Year, 4),
                    'm' => Item::Number(Part::Month, 2),
                    'd' => Item::Number(Part::DayOfMonth, 2),
                    'j' => Item::Number(Part::DayOfYear, 3),
                    'w' => Item::Number(Part::DayOfWeek, 1),
                    'U' => Item::Number(Part::Week, 2),
                    'G' => Item::Number(Part::IsoWeekYear, 4),
                    'V' => Item::Number(Part::IsoWeek, 2),
                    'u' => Item::Number(Part::IsoDayOfWeek, 1),
                    'H' => Item::Number(Part::Hour, 2),
                    'M' => Item::Number(Part::Minute, 2),
                    'S' => Item::Number(Part::Second, 2),
                    'L' => Item::Number(Part::Millisecond, 3),
                    'b' => Item::MonthName { is_short: true },
                    'B' => Item::MonthName { is_short: false },
                    'z' => Item::Offset,
                    'Z' => Item::OffsetMinutes,
                    other => fail!(18536, "'%{other}' has no meaning in the format of a date"),
                },
            );
        }
        Ok(Format(items))
    }

    /// ISO 8601 with milliseconds. It ends in `Z` only in UTC.
    pub fn iso(zone: &Zone) -> &'static Format {
        static FORMATS: LazyLock<[Format; 2]> = LazyLock::new(|| {
            ["%Y-%m-%dT%H:%M:%S.%L", "%Y-%m-%dT%H:%M:%S.%LZ"]
                .map(|text| Format::parse(text).expect("the format is valid"))
        });
        &FORMATS[usize::from(matches!(zone, Zone::Utc))]
    }

    /// While the offset stays, the text changes only where local time is a multiple of this.
    pub fn step_ms(&self) -> i64 {
        let step = |item: &Item| if let Item::Number(part, _) = item { part.step_ms() } else { DAY_MS };
        self.0.iter().map(step).min().unwrap_or(DAY_MS)
    }

    /// Whether a later local time never has a text with lesser bytes.
    pub fn sorts_by_time(&self) -> bool {
        let parts = [
            Part::Year,
            Part::Month,
            Part::DayOfMonth,
            Part::Hour,
            Part::Minute,
            Part::Second,
            Part::Millisecond,
        ];
        let mut expected = parts.into_iter();
        self.0.iter().all(|item| match item {
            Item::Number(part, _) => expected.next() == Some(*part),
            _ => matches!(item, Item::Literal(_)),
        })
    }

    pub fn write(&self, ms: i64, zone: &Zone) -> Result<Str> {
        Ok(String::from_utf8_lossy(&self.stencil(ms, zone)?.text).into())
    }

    pub fn stencil(&self, ms: i64, zone: &Zone) -> Result<Stencil> {
        let offset_ms = zone.offset_ms(ms);
        let (local, offset_minutes) = (ms.saturating_add(offset_ms), offset_ms / MINUTE_MS);
        let (mut text, mut holes) = (Vec::with_capacity(2 * self.0.len()), Vec::new());
        for item in &self.0 {
            match *item {
                Item::Literal(character) => text.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
                Item::Number(part, width) => {
                    let number = part.of(local);
                    ensure!(
                        (0..=9999).contains(&number),
                        18537,
                        "only years from 0 to 9999 can be written, not {number}"
                    );
                    holes.extend(part.on_clock().map(|_| (part, text.len())));
                    push_digits(&mut text, number as u32, width);
                }
                Item::MonthName { is_short } => {
                    let name = MONTH_NAMES[Part::Month.of(local) as usize - 1].as_bytes();
                    text.extend(if is_short { &name[..3] } else { name });
                }
                Item::Offset => {
                    let minutes = offset_minutes.unsigned_abs() as u32;
                    text.push(if offset_ms < 0 { b'-' } else { b'+' });
                    push_digits(&mut text, minutes / 60 * 100 + minutes % 60, 4);
                }
                Item::OffsetMinutes => text.extend(offset_minutes.to_string().as_bytes()),
            }
        }
        Ok(Stencil { text, holes, offset_ms })
    }
}

/// The text of one instant. Others of the same local day and offset differ from it only in the
/// digits of the clock, which have fixed places.
pub struct Stencil {
    text: Vec<u8>,
    holes: Vec<(Part, usize)>,
    offset_ms: i64,
}

impl Stencil {
    #[inline]
    pub fn write(&self, ms: i64, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.text);
        let clock = ms.saturating_add(self.offset_ms).rem_euclid(DAY_MS);
        for &(part, at) in &self.holes {
            let digits = &mut out[start + at..];
            // Each arm divides by constants, which takes no division.
            match part {
                Part::Hour => write_digits(&mut digits[..2], Part::Hour.of(clock) as u32),
                Part::Minute => write_digits(&mut digits[..2], Part::Minute.of(clock) as u32),
                Part::Second => write_digits(&mut digits[..2], Part::Second.of(clock) as u32),
                _ => write_digits(&mut digits[..3], Part::Millisecond.of(clock) as u32),
            }
        }
    }
}

/// A date as `$toString` gives it: `2024-05-06T07:08:09.010Z`.
pub fn format_iso(ms: i64) -> Result<Str> {
    Format::iso(&Zone::Utc).write(ms, &Zone::Utc)
}
