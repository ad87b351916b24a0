//! A column's type: chosen from all that the survey saw of it, and then held to.

use std::fmt;

use anyhow::{Result, bail};
use balde_value::{ObjectId, Type, Value};
use jiff::tz::TimeZone;

use super::source::Cell;
use super::text::{self, Mark};
use crate::design::names_identity;
use crate::json;
use crate::time::{self, Evidence, Format, Verdict};

#[derive(Default)]
pub struct Seen {
    pub name: String,
    pub example: String,
    /// Cells that have a value. The others are counted among them.
    pub present: u64,
    /// Those that are not text, and their type if they have one in common.
    typed: u64,
    common_type: Option<Option<Type>>,
    /// Whether it is a JSON string, which is text unless that is plainly wrong.
    is_quoted: bool,
    pub integers: u64,
    has_long: bool,
    /// Other numbers: that only a decimal point explains, that only a comma does, and that both do.
    pub with_point: u64,
    pub with_comma: u64,
    either: u64,
    two_meanings: Option<String>,
    /// The sign of money or of a unit that the first number to have one came with.
    unit: Option<&'static str>,
    codes: u64,
    booleans: u64,
    ids: u64,
    nested: u64,
    pub clocks: u64,
    pub most_digits: usize,
    pub time: Evidence,
    /// Whether all its text is that of the example.
    pub is_constant: bool,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Text,
    Boolean,
    Integer {
        is_long: bool,
    },
    Double,
    /// A double, which may come with this sign.
    Amount(&'static str),
    Date(Format),
    ObjectId,
    Json,
    /// Values keep the type that the file gives them.
    AsGiven(Option<Type>),
    /// The survey met no value, so each is read by itself.
    Unknown,
}

fn object_id(text: &str) -> Option<ObjectId> {
    let mut id = [0; 12];
    hex::decode_to_slice(text, &mut id).ok().map(|()| ObjectId(id))
}

impl Seen {
    pub fn new(name: &str) -> Seen {
        Seen { name: name.into(), ..Seen::default() }
    }

    pub fn add(&mut self, cell: Cell) {
        let text = match cell {
            Cell::Text(text) => text,
            Cell::Typed(Value::String(text)) => {
                self.is_quoted = true;
                text.trim()
            }
            Cell::Typed(Value::Null) => return,
            Cell::Typed(value) => {
                self.typed += 1;
                self.common_type = Some(
                    Some(value.ty()).filter(|ty| self.common_type.is_none_or(|common| common == Some(*ty))),
                );
                if self.present == 0 {
                    self.example = json::to_text(value);
                }
                self.present += 1;
                self.integers += u64::from(value.as_exact_i64().is_some());
                if !self.time.is_hopeless() {
                    self.time.add(value);
                }
                return;
            }
        };
        if text::is_missing(text) {
            return;
        }
        if self.present == 0 {
            (self.example, self.is_constant) = (text.into(), true);
        }
        (self.present, self.is_constant) = (self.present + 1, self.is_constant && self.example == text);
        if !self.time.is_hopeless() {
            self.time.add_text(text);
        }
        self.add_text(text);
    }

    fn add_text(&mut self, text: &str) {
        self.unit = self.unit.or_else(|| text::unit_of(text));
        let text = &*self.unit.map_or(text.into(), |unit| text::without_unit(text, unit));
        let point = text::number(text, Mark::Point);
        let comma = if text.contains(['.', ',']) { text::number(text, Mark::Comma) } else { point.clone() };
        match (&point, &comma) {
            _ if text::is_code(text) => self.codes += 1,
            (Some(Value::Int32(_) | Value::Int64(_)), Some(Value::Int32(_) | Value::Int64(_))) => {
                self.integers += 1
            }
            (Some(a), Some(b)) => {
                self.either += 1;
                if a != b && self.two_meanings.is_none() {
                    self.two_meanings = Some(text.into());
                }
            }
            (Some(_), None) => self.with_point += 1,
            (None, Some(_)) => self.with_comma += 1,
            (None, None) => {
                self.booleans += u64::from(text::boolean(text).is_some());
                self.nested += u64::from(text.starts_with(['{', '[']) && json::parse(text).is_ok());
                self.clocks += u64::from(time::is_clock(text));
            }
        }
        self.ids += u64::from(text.len() == 24 && object_id(text).is_some());
        self.has_long |= matches!(point.as_ref().or(comma.as_ref()), Some(Value::Int64(_)));
        self.most_digits = self.most_digits.max(text.len());
    }

    /// Whether it holds nothing but whole numbers, with or without leading zeros.
    pub fn is_digits(&self) -> bool {
        self.present > 0 && self.integers + self.codes == self.present
    }

    /// The column's own decimal mark, or else `usual`, which is the file's.
    pub fn mark(&self, usual: Option<Mark>, suggests_comma: bool) -> Result<Mark> {
        match (self.with_point.cmp(&self.with_comma), usual, &self.two_meanings) {
            (std::cmp::Ordering::Greater, ..) => Ok(Mark::Point),
            (std::cmp::Ordering::Less, ..) => Ok(Mark::Comma),
            (_, Some(usual), _) => Ok(usual),
            (_, None, Some(example)) if example.contains(',') || suggests_comma => bail!(
                "in the column {:?}, {example:?} could have decimals or thousands: give --decimal point or --decimal comma",
                self.name
            ),
            _ => Ok(Mark::Point),
        }
    }

    /// With `trusts_strings`, what a file gives as a string stays one.
    pub fn kind(&self, mark: Mark, trusts_strings: bool) -> Kind {
        let (texts, numbers) =
            (self.present - self.typed, self.integers + self.with_point + self.with_comma + self.either);
        let is_identity = names_identity(&self.name);
        let mostly = |count: u64| 2 * count > self.present;
        let is_dated = self.time.numbers == 0 && mostly(self.time.values);
        match self.time.verdict() {
            _ if self.present == 0 => {
                if self.is_quoted {
                    Kind::AsGiven(None)
                } else {
                    Kind::Unknown
                }
            }
            // Among numbers, a string can only be a sign for a gap.
            _ if texts == 0 && self.is_quoted && !trusts_strings && self.time.numbers > 0 => Kind::Double,
            _ if texts == 0 => Kind::AsGiven(self.common_type.flatten()),
            _ if self.is_quoted && trusts_strings => {
                Kind::AsGiven(Some(Type::String).filter(|_| self.typed == 0))
            }
            _ if self.name == "_id" && self.ids == self.present => Kind::ObjectId,
            _ if self.codes > 0 && self.with_point + self.with_comma == 0
                || is_identity && (self.is_quoted || self.integers < self.present) =>
            {
                Kind::Text
            }
            Verdict::Clear(format) if is_dated && self.time.is_all_spelled() && !is_identity => {
                Kind::Date(format)
            }
            _ if mostly(numbers + self.codes + self.typed) => {
                let marks_thousands = self
                    .two_meanings
                    .as_ref()
                    .is_some_and(|example| example.contains(if mark == Mark::Point { ',' } else { '.' }));
                let is_whole = self.typed == 0
                    && self.with_point + self.with_comma == 0
                    && (self.either == 0 || marks_thousands);
                let plain = if is_whole { Kind::Integer { is_long: self.has_long } } else { Kind::Double };
                self.unit.map_or(plain, Kind::Amount)
            }
            _ if self.is_quoted => Kind::AsGiven(Some(Type::String).filter(|_| self.typed == 0)),
            _ if self.booleans == self.present => Kind::Boolean,
            _ if self.nested == self.present => Kind::Json,
            _ => Kind::Text,
        }
    }
}

impl Kind {
    /// A missing value for a gap, and nothing if the cell is not of this kind.
    #[inline]
    pub fn read(&self, cell: Cell, mark: Mark, zone: &TimeZone) -> Option<Value> {
        let text = match (cell, self) {
            (Cell::Text(text), _) => text,
            (
                Cell::Typed(Value::String(text)),
                Kind::Integer { .. } | Kind::Double | Kind::Amount(_) | Kind::Date(_) | Kind::ObjectId,
            ) => text.trim(),
            (Cell::Typed(value), _) => return Some(value.clone()),
        };
        let read = match self {
            Kind::Text | Kind::AsGiven(_) => {
                return Some(Some(text::without_guard(text)).filter(|text| !text.is_empty()).into());
            }
            Kind::Double => text::number(text, mark).and_then(|number| number.as_f64()).map(Value::Double),
            Kind::Amount(unit) => Kind::Double.read(Cell::Text(&text::without_unit(text, unit)), mark, zone),
            // Past what the survey saw, a value keeps its zeros or its fraction.
            Kind::Integer { .. } | Kind::Unknown if text::is_code(text) => Some(text.into()),
            Kind::Integer { is_long } => text::number(text, mark).map(|number| match number {
                Value::Int32(small) if *is_long => Value::Int64(small.into()),
                other => other,
            }),
            Kind::Boolean => text::boolean(text).map(Value::Bool),
            Kind::Date(format) => format
                .read_text(text)
                .and_then(|written| written.in_zone(zone))
                .map(|[ms, _]| Value::Date(ms)),
            Kind::ObjectId => object_id(text).map(Value::from),
            Kind::Json => json::parse(text).ok(),
            Kind::Unknown => {
                text::number(text, mark).or_else(|| (!text::is_missing(text)).then(|| text.into()))
            }
        };
        read.or_else(|| text::is_missing(text).then_some(Value::Missing))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Kind::Text => "string",
            Kind::Boolean => "bool",
            Kind::Integer { is_long: false } => "int",
            Kind::Integer { is_long: true } => "long",
            Kind::Double => "double",
            Kind::Amount(unit) => return write!(f, "double, in {unit}"),
            Kind::Date(_) => "date",
            Kind::ObjectId => "objectId",
            Kind::Json => "JSON",
            Kind::AsGiven(ty) => ty.map_or("mixed", Type::name),
            Kind::Unknown => "empty",
        })
    }
}
