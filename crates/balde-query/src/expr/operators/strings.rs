//! Strings: joining, cutting, searching and replacing. None of it follows the collation.

use std::borrow::Cow;

use balde_value::{Decimal, Rounding, Str, Value, double_to_i64};

use super::arguments::{Arguments, Operator, position, size};
use super::convert::coerce_to_string;
use super::{ANY_COUNT, Family};
use crate::expr::Expr;
use crate::expr::budget::{ensure_bytes, ensure_items};
use crate::{Parser, Result, ensure, error};

pub const OPERATORS: Family = &[
    ("$concat", |p, name, a| Operator::new(name, 16702, concat).stopping_at_null().parse(p, a, ANY_COUNT)),
    ("$toLower", |p, name, a| {
        Operator::new(name, 16007, |a| Ok(coerced(a, 0)?.to_ascii_lowercase().into())).parse(p, a, 1..=1)
    }),
    ("$toUpper", |p, name, a| {
        Operator::new(name, 16007, |a| Ok(coerced(a, 0)?.to_ascii_uppercase().into())).parse(p, a, 1..=1)
    }),
    ("$strcasecmp", |p, name, a| Operator::new(name, 16007, compare_caseless).parse(p, a, 2..=2)),
    ("$strLenBytes", |p, name, a| {
        Operator::new(name, 34473, |a| Ok(size(a.string(0)?.len()))).parse(p, a, 1..=1)
    }),
    ("$strLenCP", |p, name, a| {
        Operator::new(name, 34471, |a| Ok(size(a.string(0)?.chars().count()))).parse(p, a, 1..=1)
    }),
    ("$substr", |p, name, a| Operator::new(name, 16034, cut_bytes).parse(p, a, 3..=3)),
    ("$substrBytes", |p, name, a| Operator::new(name, 16034, cut_bytes).parse(p, a, 3..=3)),
    ("$substrCP", |p, name, a| Operator::new(name, 34450, cut_characters).parse(p, a, 3..=3)),
    ("$indexOfBytes", |p, name, a| Operator::new(name, 40091, find_bytes).parse(p, a, 2..=4)),
    ("$indexOfCP", |p, name, a| Operator::new(name, 40093, find_characters).parse(p, a, 2..=4)),
    ("$split", |p, name, a| Operator::new(name, 40085, split).parse(p, a, 2..=2)),
    ("$replaceOne", |p, name, a| parse_replace(p, name, a, 1)),
    ("$replaceAll", |p, name, a| parse_replace(p, name, a, usize::MAX)),
    ("$trim", |p, name, a| parse_trim(p, name, a, |text, trims| text.trim_matches(trims))),
    ("$ltrim", |p, name, a| parse_trim(p, name, a, |text, trims| text.trim_start_matches(trims))),
    ("$rtrim", |p, name, a| parse_trim(p, name, a, |text, trims| text.trim_end_matches(trims))),
];

/// What MongoDB trims by default, which is not quite Unicode's white space.
const BLANKS: &str = " \0\t\n\x0B\x0C\r\u{A0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\
                      \u{2007}\u{2008}\u{2009}\u{200A}";

/// MongoDB's bound on the characters to trim, each of which may be tried on every character.
const MAX_TRIMMED_BYTES: usize = 4096;

fn coerced<'a>(arguments: Arguments<'a>, index: usize) -> Result<Cow<'a, str>> {
    coerce_to_string(&arguments.values[index])?
        .ok_or_else(|| arguments.mismatch(index, "a string, number or date"))
}

fn concat(arguments: Arguments) -> Result<Value> {
    let Some(parts) = arguments.all(Arguments::string)? else { return Ok(Value::Null) };
    let bytes = parts.iter().map(|part| part.len()).sum();
    ensure_bytes(bytes)?;
    let mut joined = Str::with_capacity(bytes);
    parts.iter().for_each(|part| joined.push_str(part));
    Ok(joined.into())
}

fn compare_caseless(arguments: Arguments) -> Result<Value> {
    let (a, b) = (coerced(arguments, 0)?, coerced(arguments, 1)?);
    let [a, b] = [&a, &b].map(|text| text.bytes().map(|byte| byte.to_ascii_uppercase()));
    Ok(Value::Int32(a.cmp(b) as i32))
}

fn cut_bytes(arguments: Arguments) -> Result<Value> {
    let whole = |index: usize| {
        let int = match arguments[index] {
            Value::Double(double) => double_to_i64(double.trunc()),
            Value::Decimal(decimal) => Decimal::to_exact_i64(decimal.round_to_integer(Rounding::HalfEven)),
            ref other => other.as_exact_i64(),
        };
        int.ok_or_else(|| arguments.mismatch(index, "a number that fits a long"))
    };
    let text = coerced(arguments, 0)?;
    let start =
        usize::try_from(whole(1)?).map_err(|_| arguments.mismatch(1, "a number that is not negative"))?;
    let end = usize::try_from(whole(2)?).map_or(usize::MAX, |len| start.saturating_add(len));
    let part = text.get(start.min(text.len())..end.min(text.len()));
    part.map(Value::from).ok_or_else(|| error!(28656, "{} would cut a character in two", arguments.name))
}

/// What is left of `text` after `count` characters.
fn skip_characters(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or("", |(at, _)| &text[at..])
}

fn take_characters(text: &str, count: usize) -> &str {
    &text[..text.len() - skip_characters(text, count).len()]
}

fn cut_characters(arguments: Arguments) -> Result<Value> {
    let text = coerced(arguments, 0)?;
    Ok(take_characters(skip_characters(&text, arguments.count(1)?), arguments.count(2)?).into())
}

fn find_bytes(arguments: Arguments) -> Result<Value> {
    let Some(text) = arguments.nullable(0, Arguments::string)? else { return Ok(Value::Null) };
    let (wanted, start) = (arguments.string(1)?, arguments.count_or(2, 0)?);
    let end = arguments.count_or(3, usize::MAX)?.min(text.len());
    if wanted.is_empty() {
        return Ok(position((start <= end).then_some(start)));
    }
    // A match is whole characters, so it loses nothing to leave out one that the range cuts.
    let first = text.ceil_char_boundary(start);
    let searched = text.get(first..text.floor_char_boundary(end));
    Ok(position(searched.and_then(|searched| Some(first + searched.find(wanted)?))))
}

fn find_characters(arguments: Arguments) -> Result<Value> {
    let Some(text) = arguments.nullable(0, Arguments::string)? else { return Ok(Value::Null) };
    let (wanted, start, end) =
        (arguments.string(1)?, arguments.count_or(2, 0)?, arguments.count_or(3, usize::MAX)?);
    let rest = skip_characters(text, start);
    if rest.is_empty() {
        return Ok(position((start == 0 && wanted.is_empty()).then_some(0)));
    }
    // Unlike with bytes, only the start of a match has to be in the range.
    Ok(position(rest.find(wanted).map(|at| start + rest[..at].chars().count()).filter(|&found| found < end)))
}

fn split(arguments: Arguments) -> Result<Value> {
    if arguments.any_is_null() {
        return Ok(Value::Null);
    }
    let (text, separator) = (arguments.string(0)?, arguments.string(1)?);
    ensure!(!separator.is_empty(), 40087, "$split needs a separator that is not empty");
    ensure_items(text.len()).or_else(|_| ensure_items(text.matches(separator).count()))?;
    Ok(text.split(separator).collect())
}

fn parse_replace(parser: &mut Parser, name: &str, argument: &Value, most: usize) -> Result<Expr> {
    let replace = move |arguments: Arguments| {
        let string = |index| arguments.nullable(index, Arguments::string);
        let (Some(text), Some(old), Some(new)) = (string(0)?, string(1)?, string(2)?) else {
            return Ok(Value::Null);
        };
        let (mut replaced, mut end) = (Str::new(), 0);
        for (start, _) in text.match_indices(old).take(most) {
            replaced.push_str(&text[end..start]);
            replaced.push_str(new);
            ensure_bytes(replaced.len())?;
            end = start + old.len();
        }
        replaced.push_str(&text[end..]);
        Ok(replaced.into())
    };
    Operator::new(name, 51746, replace).parse_named(parser, argument, &["input", "find", "replacement"])
}

type Trim = for<'a> fn(&'a str, &dyn Fn(char) -> bool) -> &'a str;

fn parse_trim(parser: &mut Parser, name: &str, argument: &Value, trim: Trim) -> Result<Expr> {
    let meaning = move |arguments: Arguments| {
        let Some(text) = arguments.nullable(0, Arguments::string)? else { return Ok(Value::Null) };
        let Some(trimmed) = arguments.nullable(1, Arguments::string)? else { return Ok(Value::Null) };
        let name = arguments.name;
        ensure!(
            trimmed.len() <= MAX_TRIMMED_BYTES,
            12066800,
            "{name} takes up to {MAX_TRIMMED_BYTES} bytes of 'chars'"
        );
        Ok(trim(text, &|character| trimmed.contains(character)).into())
    };
    let parameters = [("input", None), ("chars", Some(BLANKS.into()))];
    Ok(Operator::new(name, 50699, meaning).on(parser.named_arguments(name, argument, 50694, &parameters)?))
}
