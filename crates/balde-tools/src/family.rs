//! What the names of collections say: a date, and a device or a tenant.

use std::ops::Range;

use crate::time::{midnight_ms, month_named};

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

/// What tells each of `names` from the others, beside its date. Nothing if only the date does.
pub struct Labels {
    pub of_name: Vec<String>,
    /// The words that all have before it, or else after it.
    pub shared: String,
}

/// `pattern` is the glob that found the names. What it leaves open tells even a single name apart.
pub fn labels(names: &[&str], pattern: &str) -> Labels {
    let undated = |name: &&str| {
        find_date(name)
            .map_or(name.to_string(), |(date, _)| [&name[..date.start], &name[date.end..]].concat())
    };
    let undated: Vec<String> = names.iter().map(undated).collect();
    let words: Vec<Vec<&str>> =
        undated.iter().map(|name| tokens(name).into_iter().map(|token| &name[token]).collect()).collect();
    let (first, fewest) = (&words[0], words.iter().map(Vec::len).min().unwrap_or(0));
    let is_alike = words.iter().all(|own| own == first);
    // Digits that all names happen to begin with are still part of the label.
    let is_fixed = |word: &str| {
        pattern.contains(word)
            || names.len() > 1 && (is_alike || !word.starts_with(|first: char| first.is_ascii_digit()))
    };
    let room = if is_alike { fewest } else { fewest.saturating_sub(1) };
    let before = (0..room)
        .take_while(|&at| is_fixed(first[at]) && words.iter().all(|own| own[at] == first[at]))
        .count();
    let last = |own: &[&str], back: usize| own[own.len() - 1 - back].to_string();
    let after = (0..room - before)
        .take_while(|&back| {
            is_fixed(&last(first, back)) && words.iter().all(|own| last(own, back) == last(first, back))
        })
        .count();
    let label = |name: &String| {
        let tokens = tokens(name);
        let own = &tokens[before..tokens.len() - after];
        own.first().zip(own.last()).map_or(String::new(), |(first, last)| name[first.start..last.end].into())
    };
    let shared = if before > 0 { &first[..before] } else { &first[first.len() - after..] };
    Labels { of_name: undated.iter().map(label).collect(), shared: shared.join("_") }
}
