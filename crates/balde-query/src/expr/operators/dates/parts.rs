//! Taking a date apart (`$year`, `$hour`, `$dateToParts` and the like) and putting one together.

use std::ops::RangeInclusive;

use balde_value::vector::{Docs, Ints};
use balde_value::{Type, Value, Vector};

use super::settings::{BesideNull, with_settings};
use super::{Family, instant_of, timezone};
use crate::datetime::{DURATION_OVERFLOW, Part, Zone, day_of_iso_week, first_day_of_month, local_time};
use crate::expr::steps::per_step;
use crate::expr::{Expr, Function, varying_dates};
use crate::{Parser, Result, ensure, error, fail};

pub const OPERATORS: Family = &[
    ("$year", |parser, name, argument| parse_part(parser, name, argument, Part::Year)),
    ("$month", |parser, name, argument| parse_part(parser, name, argument, Part::Month)),
    ("$dayOfMonth", |parser, name, argument| parse_part(parser, name, argument, Part::DayOfMonth)),
    ("$dayOfYear", |parser, name, argument| parse_part(parser, name, argument, Part::DayOfYear)),
    ("$dayOfWeek", |parser, name, argument| parse_part(parser, name, argument, Part::DayOfWeek)),
    ("$week", |parser, name, argument| parse_part(parser, name, argument, Part::Week)),
    ("$isoWeekYear", |parser, name, argument| parse_part(parser, name, argument, Part::IsoWeekYear)),
    ("$isoWeek", |parser, name, argument| parse_part(parser, name, argument, Part::IsoWeek)),
    ("$isoDayOfWeek", |parser, name, argument| parse_part(parser, name, argument, Part::IsoDayOfWeek)),
    ("$hour", |parser, name, argument| parse_part(parser, name, argument, Part::Hour)),
    ("$minute", |parser, name, argument| parse_part(parser, name, argument, Part::Minute)),
    ("$second", |parser, name, argument| parse_part(parser, name, argument, Part::Second)),
    ("$millisecond", |parser, name, argument| parse_part(parser, name, argument, Part::Millisecond)),
    ("$dateToParts", parse_to_parts),
    ("$dateFromParts", parse_from_parts),
];

/// The fields of `$dateToParts` and `$dateFromParts`.
fn named_parts(is_iso: bool) -> impl Iterator<Item = (&'static str, Part)> {
    let day = match is_iso {
        true => [
            ("isoWeekYear", Part::IsoWeekYear),
            ("isoWeek", Part::IsoWeek),
            ("isoDayOfWeek", Part::IsoDayOfWeek),
        ],
        false => [("year", Part::Year), ("month", Part::Month), ("day", Part::DayOfMonth)],
    };
    let clock = [
        ("hour", Part::Hour),
        ("minute", Part::Minute),
        ("second", Part::Second),
        ("millisecond", Part::Millisecond),
    ];
    day.into_iter().chain(clock)
}

/// One part of each of `dates`, as integers of type `ty`.
fn parts_of(dates: &Ints, part: Part, zone: &Zone, ty: Type) -> Option<Vector> {
    // Each arm has a loop of its own, which divides by constants.
    let numbers = match part {
        Part::Minute => zone.local_times(dates).map(|local| Part::Minute.of(local).into()),
        Part::Second => zone.local_times(dates).map(|local| Part::Second.of(local).into()),
        Part::Millisecond => dates.map(|ms| Part::Millisecond.of(ms).into()),
        _ => {
            return per_step(dates, |ms| {
                Some((
                    Value::from_integer(ty, part.of(zone.to_local(ms)).into()),
                    zone.step_around(ms, part.step_ms()),
                ))
            });
        }
    };
    Some(Vector::Ints(Ints::new(ty, &numbers)))
}

fn parse_part(parser: &mut Parser, name: &str, argument: &Value, part: Part) -> Result<Expr> {
    let arguments = match argument {
        Value::Document(fields) if !fields.first().is_some_and(|(name, _)| name.starts_with('$')) => {
            parser.named_arguments(name, argument, 40535, &[("date", None), timezone()])?
        }
        _ => vec![parser.arguments(name, argument, 1..=1)?.remove(0), Expr::Const("UTC".into())],
    };
    with_settings(arguments, 1, BesideNull::Null, move |settings| {
        Ok(Some(OnePart { part, zone: Zone::from_value(&settings[0])? }))
    })
}

struct OnePart {
    part: Part,
    zone: Option<Zone>,
}

impl OnePart {
    /// MongoDB makes this one part an int64, though not in `$dateToParts`.
    fn ty(&self) -> Type {
        if self.part == Part::IsoWeekYear { Type::Int64 } else { Type::Int32 }
    }
}

impl Function for OnePart {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        if arguments[0].is_nullish() {
            return Ok(Value::Null);
        }
        let ms = instant_of(&arguments[0])?;
        Ok(self.zone.as_ref().map_or(Value::Null, |zone| {
            Value::from_integer(self.ty(), self.part.of(zone.to_local(ms)).into())
        }))
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        parts_of(varying_dates(arguments)?, self.part, self.zone.as_ref()?, self.ty())
    }

    fn rises_with(&self, _: usize) -> bool {
        matches!(self.part, Part::Year | Part::IsoWeekYear) && self.zone.as_ref().is_some_and(Zone::is_fixed)
    }
}

fn parse_to_parts(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let parameters = [("date", None), timezone(), ("iso8601", Some(false.into()))];
    with_settings(
        parser.named_arguments(name, argument, 40520, &parameters)?,
        1,
        BesideNull::Error,
        |settings| {
            Ok(match (Zone::from_value(&settings[0])?, &settings[1]) {
                (Some(zone), &Value::Bool(is_iso)) => Some(AllParts { zone, is_iso }),
                (Some(_), other) if !other.is_nullish() => {
                    fail!(40521, "iso8601 must be a boolean, not {}", other.ty())
                }
                _ => None,
            })
        },
    )
}

struct AllParts {
    zone: Zone,
    is_iso: bool,
}

impl Function for AllParts {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        if arguments[0].is_nullish() {
            return Ok(Value::Null);
        }
        let local = self.zone.to_local(instant_of(&arguments[0])?);
        Ok(Value::Document(
            named_parts(self.is_iso).map(|(name, part)| (name.into(), part.of(local).into())).collect(),
        ))
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let dates = varying_dates(arguments)?;
        let fields = named_parts(self.is_iso)
            .map(|(name, part)| Some((name.into(), parts_of(dates, part, &self.zone, Type::Int32)?)));
        Some(Vector::Docs(Docs::new(dates.len(), fields.collect::<Option<Vec<_>>>()?)))
    }
}

fn parse_from_parts(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let is_iso = !argument.field("isoWeekYear").is_missing();
    let default = |part: Part| match part {
        Part::Year | Part::IsoWeekYear => None,
        _ => Some(i32::from(part.on_clock().is_none()).into()),
    };
    let parameters: Vec<_> =
        named_parts(is_iso).map(|(name, part)| (name, default(part))).chain([timezone()]).collect();
    let arguments = parser.named_arguments(name, argument, 40518, &parameters)?;
    with_settings(arguments, parameters.len() - 1, BesideNull::Error, move |settings| {
        Ok(Zone::from_value(&settings[0])?.map(|zone| FromParts { zone, is_iso }))
    })
}

struct FromParts {
    zone: Zone,
    is_iso: bool,
}

/// A part may overflow into the larger ones, as far as this.
fn allowed(part: Part) -> RangeInclusive<i64> {
    match part {
        Part::Year | Part::IsoWeekYear => 1..=9999,
        Part::Second | Part::Millisecond => i64::MIN..=i64::MAX,
        _ => i16::MIN.into()..=i16::MAX.into(),
    }
}

impl Function for FromParts {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let mut numbers = [0; 7];
        // The clock is checked first, so a null in it hides a mistake in the day.
        for index in [3, 4, 5, 6, 0, 1, 2] {
            let (value, (name, part)) =
                (&arguments[index], named_parts(self.is_iso).nth(index).expect("there are seven parts"));
            if value.is_nullish() {
                return Ok(Value::Null);
            }
            numbers[index] = value
                .as_exact_i64()
                .ok_or_else(|| error!(40515, "'{name}' must be a whole number, not {value}"))?;
            ensure!(
                allowed(part).contains(&numbers[index]),
                31034,
                "'{name}' must be in {:?}, and is {value}",
                allowed(part)
            );
        }
        let [year, month_or_week, day, clock @ ..] = numbers;
        let day = match self.is_iso {
            true => day_of_iso_week(year, month_or_week, day),
            false => first_day_of_month(year * 12 + month_or_week - 1).map(|first| first + day - 1),
        };
        let ms = day.and_then(|day| self.zone.to_utc(local_time(day, clock)?));
        ms.map(Value::Date).ok_or_else(|| error!(DURATION_OVERFLOW, "the date overflows in $dateFromParts"))
    }
}
