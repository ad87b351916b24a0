//! What the names of collections say: a date, and a device or a tenant.

use std::ops::Range;

use balde_value::{Document, Value};

use crate::time::{DAY_MS, Evidence, Format, Order, Verdict, midnight_ms, month_named};

/// The places of a name's runs of digits and of letters.
fn tokens(name: &str) -> Vec<Range<usize>> {
    let mut tokens: Vec<(bool, Range<usize>)> = Vec::new();
    for (at, next) in name.char_indices().filter(|(_, next)| next.is_alphanumeric()) {
        match tokens.last_mut() {
            Some((is_digits, last)) if last.end == at && *is_digits == next.is_ascii_digit() => {
                last.end += next.len_utf8()
            }
            _ => tokens.push((next.is_ascii_digit(), at..at + next.len_utf8())),
        }
    }
    tokens.into_iter().map(|(_, token)| token).collect()
}

/// The day, or the first of the month, that these words spell.
fn read_date(words: &[&str]) -> Option<i64> {
    let number = |word: &str| word.parse::<i32>().ok().filter(|_| word.len() <= 2);
    let year =
        |word: &str| word.parse::<i32>().ok().filter(|year| word.len() == 4 && (1970..2100).contains(year));
    let month = |word: &str| number(word).or_else(|| month_named(word));
    let date = |year: Option<i32>, month: Option<i32>, day: Option<i32>| midnight_ms([year?, month?, day?]);
    match *words {
        [a, b, c] => date(year(a), month(b), number(c))
            .or_else(|| date(year(c), month(b), number(a)))
            .or_else(|| date(year(c), month(a), number(b))),
        [day, "de", name, "de", last] => date(year(last), month_named(name), number(day)),
        [a, b] => date(year(a), month(b), Some(1)).or_else(|| date(year(b), month(a), Some(1))),
        [digits] if digits.len() == 8 && digits.is_ascii() => {
            read_date(&[&digits[..4], &digits[4..6], &digits[6..]])
        }
        [digits] if digits.len() == 6 && digits.is_ascii() => read_date(&[&digits[..4], &digits[4..]]),
        _ => None,
    }
}

/// The place of the date in a name, and its time. Where day and month could be swapped, the day is taken to be first.
pub fn find_date(name: &str) -> Option<(Range<usize>, i64)> {
    let tokens = tokens(name);
    let stretches = [5, 3, 2, 1].into_iter().flat_map(|length| tokens.windows(length));
    let read = |stretch: &[Range<usize>]| {
        let ms = read_date(&Vec::from_iter(stretch.iter().map(|token| &name[token.clone()])))?;
        Some((stretch[0].start..stretch[stretch.len() - 1].end, ms))
    };
    stretches.into_iter().find_map(read)
}

/// The name with its date, if it has one, replaced by what `part` makes of each of that's words.
fn with_date_as(name: &str, part: impl Fn(&str) -> &'static str, other: impl Fn(&str) -> String) -> String {
    let Some((date, _)) = find_date(name) else { return other(name) };
    let (mut result, mut end) = (String::new(), 0);
    for token in tokens(name).into_iter().filter(|token| date.contains(&token.start)) {
        result += &other(&name[end..token.start]);
        result += part(&name[token.clone()]);
        end = token.end;
    }
    result + &other(&name[end..])
}

fn date_pattern(word: &str) -> &'static str {
    if word.starts_with(|first: char| first.is_ascii_digit()) { "[0-9]*" } else { "[!0-9]*" }
}

/// The patterns of the families that a name could belong to. The likeliest come first.
pub fn patterns(name: &str) -> Vec<String> {
    let dated = |text: &str| with_date_as(text, date_pattern, glob::Pattern::escape);
    let date = find_date(name).map(|(place, _)| place);
    let mut parts: Vec<Range<usize>> = tokens(name);
    parts.retain(|token| date.as_ref().is_none_or(|date| !date.contains(&token.start)));
    let (Some(first), Some(last)) = (parts.first(), parts.last()) else {
        return Vec::from_iter(date.map(|_| dated(name)));
    };
    // An id such as a UUID is many words, so all that follows or precedes some words can vary too.
    let tails = parts.iter().skip(1).take(2).map(|token| token.start..last.end);
    let heads = parts.iter().rev().skip(1).take(1).map(|token| first.start..token.end);
    let spans = parts.iter().rev().take(4).cloned().chain(tails).chain(heads);
    let spans = spans.filter(|span| {
        span.len() < name.len()
            && date.as_ref().is_none_or(|date| date.end <= span.start || span.end <= date.start)
    });
    let varied = spans.map(|span| format!("{}*{}", dated(&name[..span.start]), dated(&name[span.end..])));
    let mut patterns: Vec<String> = date.clone().map(|_| dated(name)).into_iter().chain(varied).collect();
    patterns.dedup();
    patterns
}

/// What a name says beside its date and the whole words that `pattern`, the glob that found it, spells
/// at its two ends. It goes by nothing else, so that a source has one label whichever others are left.
pub fn label(name: &str, pattern: &str, has_date: bool) -> String {
    let (start, end) = fixed_ends(pattern);
    let (date, open) =
        (find_date(name).filter(|_| has_date), start.len()..name.len().saturating_sub(end.len()));
    let is_digits = |token: &Range<usize>| name.as_bytes()[token.start].is_ascii_digit();
    // Digits that touch the open part may be the start of a longer number in another name.
    let is_fixed = |token: &Range<usize>| {
        let margin = usize::from(is_digits(token));
        token.end + margin <= open.start || token.start >= open.end + margin
    };
    let is_date = |token: &Range<usize>| date.as_ref().is_some_and(|(date, _)| date.contains(&token.start));
    let mut own = tokens(name);
    own.retain(|token| glob::Pattern::escape(name) != pattern && !is_fixed(token) && !is_date(token));
    let Some(whole) = own.first().zip(own.last()).map(|(first, last)| first.start..last.end) else {
        return String::new();
    };
    match date.filter(|(date, _)| whole.contains(&date.start)) {
        Some((date, _)) => [&name[whole.start..date.start], &name[date.end..whole.end]].concat(),
        None => name[whole].into(),
    }
}

fn fixed_ends(pattern: &str) -> (&str, &str) {
    (
        pattern.split(['*', '?', '[']).next().unwrap_or_default(),
        pattern.rsplit(['*', '?', ']']).next().unwrap_or_default(),
    )
}

/// The words that a glob starts with, or else ends with.
pub fn stem(pattern: &str) -> String {
    let words = |text: &str| {
        let words = tokens(text).into_iter().map(|token| &text[token]);
        Vec::from_iter(words.filter(|word| !word.starts_with(|first: char| first.is_ascii_digit()))).join("_")
    };
    let (start, end) = fixed_ends(pattern);
    Some(words(start)).filter(|stem| !stem.is_empty()).unwrap_or_else(|| words(end))
}

/// Whether a name's date is one run of digits, which could as well be a device's number.
pub fn has_doubtful_date(name: &str) -> bool {
    find_date(name).is_some_and(|(date, _)| name[date].bytes().all(|byte| byte.is_ascii_digit()))
}

/// Whether a document has a time, in any form, in the month from the date in `name`.
pub fn agrees_with_date(name: &str, document: &Document) -> bool {
    let Some((_, ms)) = find_date(name) else { return false };
    let is_near = |value: &Value| {
        let mut evidence = Evidence::default();
        evidence.add(value);
        let formats = match evidence.verdict() {
            Verdict::Clear(format) => vec![format],
            _ => [Order::Dmy, Order::Mdy].map(Format::Spelled).into(),
        };
        formats
            .iter()
            .filter_map(|format| format.read(value))
            .any(|time| (ms - 2 * DAY_MS..ms + 33 * DAY_MS).contains(&time.ms))
    };
    document.iter().any(|(_, value)| is_near(value))
}
