//! `$dateToString` and `$dateFromString`.
//!
//! Where `onNull` or `onError` is to stand in, the function leaves a mark that no date or string
//! can be mistaken for, and [`Fallbacks`] evaluates them on just those rows.

use balde_value::vector::{ByteList, Ints, Raw};
use balde_value::{Type, Value, Vector};

use super::settings::{BesideNull, with_settings};
use super::{Family, instant_of, timezone};
use crate::datetime::{DAY_MS, Format, MINUTE_MS, Zone, parse_in_zone};
use crate::expr::operators::logic::evaluate_on;
use crate::expr::steps::per_step;
use crate::expr::{Expr, Form, Function, Scope, varying_dates};
use crate::{Code, Parser, Result, ensure, error, fail};

pub const OPERATORS: Family = &[("$dateToString", parse_to_string), ("$dateFromString", parse_from_string)];

const NULL_MARK: Value = Value::MinKey;
const ERROR_MARK: Value = Value::MaxKey;

/// Its arguments are a result with marks, `onNull` and perhaps `onError`.
struct Fallbacks;

impl Form for Fallbacks {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let mut results = arguments[0].evaluate(scope)?;
        let marked = [NULL_MARK, ERROR_MARK].map(|mark| results.has_type(&|ty| ty == mark.ty()));
        for (rows, fallback) in marked.into_iter().zip(&arguments[1..]).filter(|(rows, _)| rows.any()) {
            let (replacements, others) = (evaluate_on(fallback, scope, &rows)?, !rows.clone());
            let kept = results.filter(&others);
            results = Vector::union([(others, kept), (rows, replacements)]);
        }
        Ok(results)
    }
}

/// What the two operators share.
struct Settings {
    /// Without one, dates are written in ISO 8601, and read in any form.
    format: Option<Format>,
    /// Nothing if the zone or the format is null, which makes the result null.
    zone: Option<Zone>,
    /// The result for a null operand.
    on_null: Value,
}

/// `parameters` start with the operand, the format and the zone. The rest are fallbacks.
fn parse<F: Function + 'static>(
    parser: &mut Parser,
    (name, argument): (&str, &Value),
    parameters: &[(&str, Option<Value>)],
    function: impl Fn(Settings) -> Result<F> + Send + Sync + 'static,
) -> Result<Expr> {
    let mut arguments = parser.named_arguments(name, argument, 18534, parameters)?;
    let mut fallbacks = arguments.split_off(3);
    let [has_format, has_on_null, has_on_error] =
        ["format", "onNull", "onError"].map(|name| !argument.field(name).is_missing());
    let has_fallbacks = has_on_null || has_on_error;
    let call = with_settings(arguments, 1, BesideNull::Error, move |settings| {
        let format = match &settings[0] {
            Value::String(text) => Some(Format::parse(text)?),
            other if other.is_nullish() => None,
            other => fail!(18533, "the format of a date must be a string, not {}", other.ty()),
        };
        let zone = Zone::from_value(&settings[1])?.filter(|_| format.is_some() || !has_format);
        function(Settings { format, zone, on_null: if has_fallbacks { NULL_MARK } else { Value::Null } })
            .map(Some)
    })?;
    if !has_fallbacks {
        return Ok(call);
    }
    fallbacks.insert(0, parser.fold(call)?);
    Ok(Expr::form(Fallbacks, fallbacks))
}

fn parse_to_string(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let parameters =
        [("date", None), ("format", Some(Value::Null)), timezone(), ("onNull", Some(Value::Null))];
    let compares_bytes = parser.collator.is_simple();
    parse(parser, (name, argument), &parameters, move |settings| Ok(ToString { settings, compares_bytes }))
}

struct ToString {
    settings: Settings,
    compares_bytes: bool,
}

impl ToString {
    fn format_and_zone(&self) -> Option<(&Format, &Zone)> {
        let zone = self.settings.zone.as_ref()?;
        Some((self.settings.format.as_ref().unwrap_or_else(|| Format::iso(zone)), zone))
    }
}

/// Writes each date by filling the clock's digits into the text of its day.
fn write_each(dates: &Ints, format: &Format, zone: &Zone) -> Option<Vector> {
    let day_of = |ms| Some((zone.step_around(ms, DAY_MS), format.stencil(ms, zone).ok()?));
    let (mut texts, (mut day, mut stencil)) = (ByteList::default(), day_of(dates.get(0))?);
    for ms in dates.to_vec() {
        if !day.contains(&ms) {
            (day, stencil) = day_of(ms)?;
        }
        texts.push_with(|out| stencil.write(ms, out));
    }
    Raw::strings(texts).ok().map(Vector::Raw)
}

impl Function for ToString {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        match self.format_and_zone() {
            _ if arguments[0].is_nullish() => Ok(self.settings.on_null.clone()),
            Some((format, zone)) => format.write(instant_of(&arguments[0])?, zone).map(Value::String),
            None => Ok(Value::Null),
        }
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let (dates, (format, zone)) = (varying_dates(arguments)?, self.format_and_zone()?);
        let step_ms = format.step_ms();
        if step_ms < MINUTE_MS {
            return write_each(dates, format, zone);
        }
        per_step(dates, |ms| Some((format.write(ms, zone).ok()?.into(), zone.step_around(ms, step_ms))))
    }

    fn rises_with(&self, _: usize) -> bool {
        self.compares_bytes
            && self.format_and_zone().is_some_and(|(format, zone)| zone.is_fixed() && format.sorts_by_time())
    }
}

fn parse_from_string(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let optional = |name| (name, Some(Value::Null));
    let parameters =
        [("dateString", None), optional("format"), timezone(), optional("onNull"), optional("onError")];
    let forgives = !argument.field("onError").is_missing();
    parse(parser, (name, argument), &parameters, move |settings| {
        let is_readable = settings.format.as_ref().is_none_or(Format::is_readable);
        ensure!(is_readable, 18536, "%w and %U cannot be used to read a date");
        Ok(FromString { settings, forgives })
    })
}

struct FromString {
    settings: Settings,
    forgives: bool,
}

impl Function for FromString {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let Settings { format, zone, on_null } = &self.settings;
        let date = match (&arguments[0], zone) {
            (text, _) if text.is_nullish() => Ok(on_null.clone()),
            (Value::String(text), Some(zone)) => parse_in_zone(text, format.as_ref(), zone).map(Value::Date),
            (text, _) if text.ty() == Type::String => Ok(Value::Null),
            (other, _) => {
                Err(error!(Code::CONVERSION_FAILURE, "dateString must be a string, not {}", other.ty()))
            }
        };
        if self.forgives { Ok(date.unwrap_or(ERROR_MARK)) } else { date }
    }
}
