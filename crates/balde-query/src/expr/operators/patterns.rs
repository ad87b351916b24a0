//! `$regexMatch`, `$regexFind` and `$regexFindAll`. A constant pattern is compiled once.

use std::sync::Arc;

use balde_value::{Value, Vector, doc};

use super::Family;
use super::arguments::{Arguments, size};
use crate::expr::budget::ensure_bytes;
use crate::expr::{Expr, Form, Scope, apply};
use crate::regex::{Captures, Regex};
use crate::{Context, Parser, Result, ensure};

pub const OPERATORS: Family = &[
    ("$regexMatch", |parser, name, argument| parse(parser, name, argument, Wanted::Whether)),
    ("$regexFind", |parser, name, argument| parse(parser, name, argument, Wanted::First)),
    ("$regexFindAll", |parser, name, argument| parse(parser, name, argument, Wanted::All)),
];

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Whether,
    First,
    All,
}

/// Its arguments are the text, the pattern and the options. It is a form because one row can take
/// many matches, between which the query may have to stop.
struct Search {
    name: String,
    wanted: Wanted,
    compiled: Option<Arc<Regex>>,
}

fn parse(parser: &mut Parser, name: &str, argument: &Value, wanted: Wanted) -> Result<Expr> {
    let parameters = [("input", None), ("regex", None), ("options", Some(Value::Null))];
    let arguments = parser.named_arguments(name, argument, 31024, &parameters)?;
    let mut search = Search { name: name.into(), wanted, compiled: None };
    if let [_, Expr::Const(pattern), Expr::Const(options)] = &arguments[..] {
        search.compiled = search.regex(search.arguments(&[Value::Null, pattern.clone(), options.clone()]))?;
    }
    Ok(Expr::form(search, arguments))
}

impl Search {
    fn arguments<'a>(&'a self, values: &'a [Value]) -> Arguments<'a> {
        Arguments { name: &self.name, code: 51104, values }
    }

    /// Nothing if the pattern is null.
    fn regex(&self, arguments: Arguments) -> Result<Option<Arc<Regex>>> {
        let options = arguments.nullable(2, Arguments::string)?;
        let regex = match &arguments[1] {
            Value::Regex(regex) => {
                let is_once = options.is_none() || regex.options.is_empty();
                ensure!(
                    is_once,
                    51107,
                    "{} takes options in 'regex' or in 'options', not in both",
                    self.name
                );
                Regex::new(&regex.pattern, options.unwrap_or(&regex.options))?
            }
            Value::String(pattern) => Regex::new(pattern, options.unwrap_or_default())?,
            pattern if pattern.is_nullish() => return Ok(None),
            _ => return Err(arguments.mismatch(1, "a string or a regular expression")),
        };
        Ok(Some(Arc::new(regex)))
    }

    fn call(&self, arguments: Arguments, context: &Context) -> Result<Value> {
        let own = if self.compiled.is_none() { self.regex(arguments)? } else { None };
        let search =
            self.compiled.as_deref().or(own.as_deref()).zip(arguments.nullable(0, Arguments::string)?);
        Ok(match (self.wanted, search) {
            (Wanted::Whether, None) => false.into(),
            (Wanted::First, None) => Value::Null,
            (Wanted::All, None) => Vec::<Value>::new().into(),
            (Wanted::Whether, Some((regex, text))) => regex.is_match(text)?.into(),
            (Wanted::First, Some((regex, text))) => match regex.captures_at(text, 0)? {
                Some(found) => describe(text, &found, text[..found.whole.start].chars().count())?,
                None => Value::Null,
            },
            (Wanted::All, Some((regex, text))) => find_all(regex, text, context)?,
        })
    }
}

impl Form for Search {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let context = scope.context;
        let function = |values: &[Value]| self.call(self.arguments(values), context);
        apply(&function, &Expr::evaluate_all(arguments, scope)?, scope.len(), context)
    }
}

/// `index` is the number of characters before the match.
fn describe(text: &str, found: &Captures, index: usize) -> Result<Value> {
    ensure_bytes(found.groups.iter().flatten().map(|group| group.len()).sum())?;
    let groups =
        found.groups.iter().map(|group| group.clone().map_or(Value::Null, |group| text[group].into()));
    Ok(doc! {"match": &text[found.whole.clone()], "idx": size(index), "captures": groups.collect::<Value>()}
        .into())
}

fn find_all(regex: &Regex, text: &str, context: &Context) -> Result<Value> {
    let (mut matches, mut bytes) = (Vec::new(), 0);
    // Where the search goes on, in bytes and in characters.
    let (mut start, mut index) = (0, 0);
    while let Some(found) = regex.captures_at(text, start)? {
        // With `\K` a match can lie before the start of its search.
        let Some(skipped) = text.get(start..found.whole.start) else { break };
        let description = describe(text, &found, index + skipped.chars().count())?;
        bytes += description.size_bytes();
        ensure_bytes(bytes)?;
        matches.push(description);
        let next = text.ceil_char_boundary(found.whole.end + usize::from(found.whole.is_empty()));
        if next == text.len() {
            break;
        }
        index += text[start..next].chars().count();
        start = next;
        context.check()?;
    }
    Ok(matches.into())
}
