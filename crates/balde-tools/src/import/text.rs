//! What the text of a cell can mean.

use std::borrow::Cow;

use balde_value::Value;

const MISSING: [&str; 12] = ["", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "?", "\\n"];
/// A spreadsheet takes text that starts with one of these for a formula.
const FORMULA_SIGNS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Whether it stands for no value, in a column that is not text.
pub fn is_missing(text: &str) -> bool {
    text.len() <= 4
        && !text.ends_with(|last: char| last.is_ascii_digit())
        && MISSING.iter().any(|sign| sign.eq_ignore_ascii_case(text))
}

/// Whether a spreadsheet needs an apostrophe before it to keep it as text. So does text that has
/// one there already, or it would lose that when it is read back.
pub fn needs_guard(text: &str) -> bool {
    text.trim_start_matches(['\'', ' ']).starts_with(FORMULA_SIGNS)
}

pub fn without_guard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(text)
}

pub fn boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text))
        .map(|(_, flag)| flag)
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Mark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

/// Digits that a number would not keep: with a leading zero, or too many of them.
pub fn is_code(text: &str) -> bool {
    (text.len() > 1 && text.starts_with('0') || text.len() > 18 && text.parse::<i64>().is_err())
        && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A whole number gives an integer, and any other a double.
#[inline]
pub fn number(text: &str, mark: Mark) -> Option<Value> {
    let (mut has_point, mut is_plain) = (false, true);
    for (place, byte) in text.bytes().enumerate() {
        has_point |= byte == b'.';
        is_plain &=
            byte.is_ascii_digit() || byte == b'.' && mark == Mark::Point || byte == b'-' && place == 0;
    }
    match (is_plain, has_point) {
        (true, true) => text.parse().ok().map(Value::Double),
        (true, false) => text.parse().ok().map(Value::narrowest),
        (false, _) => spelled_number(text, mark),
    }
}

/// One with a sign, an exponent, a comma, or marks between its thousands.
fn spelled_number(text: &str, mark: Mark) -> Option<Value> {
    let (decimal, other) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let sign = if text.starts_with(['-', '−']) { "-" } else { "" };
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == decimal) {
        let is_infinite = ["inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(unsigned));
        return is_infinite.then(|| format!("{sign}inf").parse().ok().map(Value::Double))?;
    }
    // No thousands are marked before an exponent, so either mark is the decimal one there.
    if unsigned.contains(['e', 'E']) {
        return format!("{sign}{}", unsigned.replace(',', "."))
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .map(Value::Double);
    }
    let (whole, fraction) =
        unsigned.split_once(decimal).map_or((unsigned, None), |(whole, fraction)| (whole, Some(fraction)));
    let mut groups = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'']);
    let first = groups.next()?;
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.clone().all(|group| group.len() == 3);
    let digits: String = std::iter::once(first).chain(groups).collect();
    if first != whole && !is_grouped
        || !digits.bytes().chain(fraction.unwrap_or_default().bytes()).all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    match fraction {
        Some(fraction) => format!("{sign}{digits}.{fraction}").parse().ok().map(Value::Double),
        None => format!("{sign}{digits}").parse().ok().map(Value::narrowest),
    }
}

pub fn unit_of(text: &str) -> Option<&'static str> {
    const UNITS: [&str; 9] = ["US$", "R$", "$", "€", "£", "¥", "%", "°C", "°F"];
    let is_bare = |byte: u8| byte.is_ascii_digit() || b".,-".contains(&byte);
    let is_at_end = |unit: &&str| text.trim_start_matches('-').starts_with(*unit) || text.ends_with(*unit);
    (!text.bytes().all(is_bare)).then(|| UNITS.into_iter().find(is_at_end))?
}

pub fn without_unit<'a>(text: &'a str, unit: &str) -> Cow<'a, str> {
    match text.split_once(unit) {
        Some((sign @ ("" | "-"), digits)) => format!("{sign}{}", digits.trim_start()).into(),
        Some((digits, "")) => digits.trim_end().into(),
        _ => text.into(),
    }
}

pub fn is_number(text: &str) -> bool {
    let text = &*unit_of(text).map_or(text.into(), |unit| without_unit(text, unit));
    number(text, Mark::Point).or_else(|| number(text, Mark::Comma)).is_some()
}
