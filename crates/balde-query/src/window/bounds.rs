//! The `window` of an output: how far it reaches on either side of a row.

use balde_value::{Type, Value, Vector};

use super::numeric::{Number, Real};
use crate::datetime::Unit;
use crate::{Code, Options, Parser, Result, ensure, error, fail};

#[derive(Clone, Copy)]
pub enum Bound {
    Unbounded,
    /// So many rows after the current one. Even in a range, `current` is the row and not its ties.
    Rows(i64),
    /// So far from the current row's `sortBy` value. Between dates it is in milliseconds.
    Distance(Number),
    Months(i64),
}

/// What the values of `sortBy` must be.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Numbers,
    Dates,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub lower: Bound,
    pub upper: Bound,
    /// Present in a range.
    pub axis: Option<Axis>,
}

impl Axis {
    pub fn of(unit: Option<Unit>) -> Axis {
        if unit.is_some() { Axis::Dates } else { Axis::Numbers }
    }

    pub fn check(self, positions: &Vector, owner: &str) -> Result<()> {
        let fits = |ty: Type| if self == Axis::Dates { ty == Type::Date } else { ty.is_number() };
        let Some(row) = (!positions.has_type(&fits)).ones().next() else { return Ok(()) };
        let ty = positions.get(row).ty();
        match self {
            Axis::Dates => fail!(5429513, "{owner} with a unit must be sorted by dates, not by {ty}"),
            Axis::Numbers => fail!(5429414, "{owner} without a unit must be sorted by numbers, not by {ty}"),
        }
    }
}

impl Bound {
    /// Its sign says on which side of the current row it lies.
    pub fn offset(self) -> Option<Number> {
        match self {
            Bound::Unbounded => None,
            Bound::Rows(count) | Bound::Months(count) => Some(Number::Int(count)),
            Bound::Distance(distance) => Some(distance),
        }
    }
}

impl Bounds {
    pub const WHOLE: Bounds = Bounds { lower: Bound::Unbounded, upper: Bound::Unbounded, axis: None };

    /// Whether rows only ever enter the window.
    pub fn is_growing(&self) -> bool {
        matches!(self.lower, Bound::Unbounded)
    }

    pub fn is_whole(&self) -> bool {
        matches!(self, Bounds { lower: Bound::Unbounded, upper: Bound::Unbounded, axis: None })
    }

    pub fn holds_current_row(&self) -> bool {
        let side = |bound: Bound| bound.offset().map(|offset| offset.compare(Number::Int(0)));
        side(self.lower).is_none_or(|side| side.is_le()) && side(self.upper).is_none_or(|side| side.is_ge())
    }
}

pub fn parse_unit(unit: &Value) -> Result<Option<Unit>> {
    match unit {
        Value::Missing => Ok(None),
        Value::String(name) => Unit::parse(name).map(Some),
        _ => fail!(Code::FAILED_TO_PARSE, "a unit must be a string, not {}", unit.ty()),
    }
}

pub fn parse_int32(value: &Value, what: &str) -> Result<i64> {
    let int = value.as_exact_i64().filter(|&int| i32::try_from(int).is_ok());
    int.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "{what} must be a whole number of 32 bits, not {value}"))
}

impl Parser {
    pub(super) fn window_constant(&mut self, specification: &Value, what: &str) -> Result<Value> {
        let constant = self.expression(specification)?.as_const().cloned();
        constant.ok_or_else(|| error!(Code::FAILED_TO_PARSE, "{what} must be a constant"))
    }

    pub(super) fn bounds(&mut self, window: &Value) -> Result<Bounds> {
        let code = Code::FAILED_TO_PARSE;
        let mut options = Options::of("a window", window, code)?;
        let [documents, range, unit] = ["documents", "range", "unit"].map(|name| options.take(name));
        options.finish_with(code)?;
        let is_range = !range.is_missing();
        ensure!(!is_range || documents.is_missing(), code, "a window takes 'documents' or 'range', not both");
        ensure!(is_range || unit.is_missing(), code, "only a window with a 'range' takes a 'unit'");
        let unit = parse_unit(&unit)?;
        let ends = if is_range { range } else { documents };
        if ends.is_missing() {
            return Ok(Bounds::WHOLE);
        }
        let Some([lower, upper]) = ends.as_array() else {
            fail!(code, "the bounds of a window must be an array of two, not {ends}");
        };
        let (lower, upper) = (self.bound(lower, is_range, unit)?, self.bound(upper, is_range, unit)?);
        let is_ordered =
            lower.offset().zip(upper.offset()).is_none_or(|(low, high)| low.compare(high).is_le());
        ensure!(is_ordered, 5339900, "the window {ends} ends before it starts");
        Ok(Bounds { lower, upper, axis: is_range.then(|| Axis::of(unit)) })
    }

    fn bound(&mut self, bound: &Value, is_range: bool, unit: Option<Unit>) -> Result<Bound> {
        const WHAT: &str = "a window's bound other than 'unbounded' and 'current'";
        let offset = match bound.as_str() {
            Some("unbounded") => return Ok(Bound::Unbounded),
            Some("current") => return Ok(Bound::Rows(0)),
            _ => self.window_constant(bound, WHAT)?,
        };
        let Some(distance) = Number::of(&offset).filter(|_| offset.is_number()) else {
            fail!(Code::FAILED_TO_PARSE, "{WHAT} must be a number, not {offset}");
        };
        Ok(match unit.map(|unit| (unit.milliseconds(), unit.months())) {
            Some((Some(ms), _)) => Bound::Distance(Number::Int(parse_int32(&offset, WHAT)? * ms)),
            Some((_, Some(months))) => Bound::Months(parse_int32(&offset, WHAT)? * months),
            _ if is_range => Bound::Distance(distance),
            _ => Bound::Rows(parse_int32(&offset, WHAT)?),
        })
    }
}
