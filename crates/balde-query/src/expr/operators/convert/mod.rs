//! `$convert`, and its short forms such as `$toInt`.

mod binary;
mod text;

use balde_value::vector::Ints;
use balde_value::{Decimal, ObjectId, Rounding, Type, Value, Vector, double_to_i64};

use self::binary::{ByteOrder, Format, UUID_SUBTYPE};
pub use self::text::coerce_to_string;
use super::logic::evaluate_on;
use super::{Family, kernels};
use crate::datetime::coerce_to_date;
use crate::expr::{Expr, Form, Function, Scope, apply};
use crate::{Code, Error, Parser, Result, error, fail};

pub const OPERATORS: Family = &[
    ("$convert", parse),
    ("$toBool", |parser, name, argument| parse_short(parser, name, argument, Target::of(Type::Bool))),
    ("$toInt", |parser, name, argument| parse_short(parser, name, argument, Target::of(Type::Int32))),
    ("$toLong", |parser, name, argument| parse_short(parser, name, argument, Target::of(Type::Int64))),
    ("$toDouble", |parser, name, argument| parse_short(parser, name, argument, Target::of(Type::Double))),
    ("$toDecimal", |parser, name, argument| parse_short(parser, name, argument, Target::of(Type::Decimal))),
    ("$toDate", |parser, name, argument| parse_short(parser, name, argument, Target::of(Type::Date))),
    ("$toObjectId", |parser, name, argument| parse_short(parser, name, argument, Target::of(Type::ObjectId))),
    ("$toString", |parser, name, argument| {
        parse_short(parser, name, argument, Target { format: Some(Format::Auto), ..Target::of(Type::String) })
    }),
    ("$toUUID", |parser, name, argument| {
        let target = Target { subtype: UUID_SUBTYPE, format: Some(Format::Uuid), ..Target::of(Type::Binary) };
        parse_short(parser, name, argument, target)
    }),
];

fn parse_short(parser: &mut Parser, name: &str, argument: &Value, target: Target) -> Result<Expr> {
    Ok(Expr::call(
        Conversion { target: Some(target), forgives: false },
        parser.arguments(name, argument, 1..=1)?,
    ))
}

fn parse(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let optional = |name| (name, Some(Value::Null));
    let parameters = [
        ("input", None),
        ("to", None),
        optional("format"),
        optional("byteOrder"),
        optional("onNull"),
        optional("onError"),
    ];
    let mut arguments = parser.named_arguments(name, argument, Code::FAILED_TO_PARSE, &parameters)?;
    let target = match &arguments[1..4] {
        // A mistake in them counts only when there is something to convert.
        [Expr::Const(to), Expr::Const(format), Expr::Const(order)] => Target::parse(to)
            .and_then(|target| target.map(|target| target.with(format, order)).transpose())
            .ok()
            .flatten(),
        _ => None,
    };
    let conversion = Conversion { target, forgives: !argument.field("onError").is_missing() };
    if conversion.forgives || !argument.field("onNull").is_missing() {
        return Ok(Expr::form(WithFallbacks(conversion), arguments));
    }
    arguments.truncate(4);
    Ok(Expr::call(conversion, arguments))
}

/// What to convert to.
#[derive(Clone, Copy)]
struct Target {
    ty: Type,
    /// For binary data.
    subtype: u8,
    format: Option<Format>,
    order: ByteOrder,
}

fn parse_type(to: &Value) -> Result<Type> {
    if let Value::String(name) = to {
        let named = Type::ALL.iter().copied().find(|ty| name == ty.name());
        return named.ok_or_else(|| error!(Code::BAD_VALUE, "{name:?} is not the name of a type"));
    }
    let numbered = to.as_exact_i64().and_then(|number| Type::from_byte(i8::try_from(number).ok()? as u8));
    numbered
        .ok_or_else(|| error!(Code::FAILED_TO_PARSE, "$convert takes the name or number of a type, not {to}"))
}

impl Target {
    fn of(ty: Type) -> Target {
        Target { ty, subtype: 0, format: None, order: ByteOrder::Little }
    }

    /// Nothing if `to` is null.
    fn parse(to: &Value) -> Result<Option<Target>> {
        let Value::Document(parts) = to else {
            return if to.is_nullish() { Ok(None) } else { Ok(Some(Target::of(parse_type(to)?))) };
        };
        let ty = parse_type(parts.get("type"))?;
        let subtype = if ty == Type::Binary { binary::parse_subtype(parts.get("subtype"))? } else { 0 };
        Ok(Some(Target { subtype, ..Target::of(ty) }))
    }

    fn with(self, format: &Value, order: &Value) -> Result<Target> {
        Ok(Target { format: Format::parse(format)?, order: ByteOrder::parse(order)?, ..self })
    }

    fn failure(&self, value: &Value) -> Error {
        let (from, to) = (value.ty(), self.ty);
        match value {
            Value::Array(_) | Value::Document(_) | Value::Binary(..) => {
                error!(Code::CONVERSION_FAILURE, "this {from} cannot be converted to {to}")
            }
            _ => error!(Code::CONVERSION_FAILURE, "the {from} {value} cannot be converted to {to}"),
        }
    }

    fn format(&self) -> Result<Format> {
        self.format.ok_or_else(|| error!(4341115, "$convert needs 'format' between strings and binary data"))
    }

    fn convert(&self, value: &Value) -> Result<Value> {
        let converted = match (value, self.ty) {
            (_, Type::Bool) => Some(value.is_truthy().into()),
            (Value::String(text), Type::Binary) => self.format()?.decode(text, self.subtype),
            (Value::Binary(subtype, bytes), Type::String) => {
                self.format()?.encode(*subtype, bytes).map(Value::from)
            }
            (Value::Binary(subtype, _), Type::Binary) => (*subtype == self.subtype).then(|| value.clone()),
            (Value::Binary(_, bytes), ty) => self.order.read(bytes, ty),
            (_, Type::Binary) => {
                self.order.write(value).map(|bytes| Value::Binary(self.subtype, bytes.into()))
            }
            (Value::String(_), Type::String) | (Value::ObjectId(_), Type::ObjectId) => Some(value.clone()),
            (_, Type::String) => Some(text::to_string(value)?.into()),
            (Value::String(text), Type::Date) => Some(Value::Date(crate::datetime::parse_date(text)?)),
            (Value::String(text), Type::ObjectId) => {
                hex::FromHex::from_hex(text.as_bytes()).ok().map(|id| ObjectId(id).into())
            }
            (Value::String(_), Type::Array | Type::Document) => {
                fail!(Code::NOT_SUPPORTED, "balde does not support reading JSON with $convert")
            }
            (Value::String(text), ty) => text::parse_number(text, ty),
            (Value::ObjectId(_) | Value::Timestamp(_), Type::Date) => coerce_to_date(value).map(Value::Date),
            (_, ty) if converts_as_number(value.ty(), ty) => convert_number(value, ty),
            _ => None,
        };
        converted.ok_or_else(|| self.failure(value))
    }
}

/// Booleans and dates count as numbers here, but an int is too small to be a date.
fn converts_as_number(from: Type, to: Type) -> bool {
    match (from, to) {
        (Type::Date, Type::Int32) | (Type::Int32 | Type::Bool, Type::Date) => false,
        _ => (from.is_number() || from.is_integer_like()) && (to.is_number() || to == Type::Date),
    }
}

/// The whole part of a double, and whether the double lies outside the integer type `ty`.
#[inline(always)]
fn truncate(double: f64, ty: Type) -> (i64, bool) {
    let fits = match ty {
        Type::Int32 => (f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&double),
        _ => double_to_i64(double.trunc()).is_some(),
    };
    (double as i64, !fits)
}

/// Nothing if `ty` cannot hold the number.
fn convert_number(value: &Value, ty: Type) -> Option<Value> {
    let int = match (value, ty) {
        (Value::Double(_), Type::Double) => return Some(value.clone()),
        (Value::Double(_) | Value::Decimal(_), Type::Decimal) => return value.as_decimal().map(Value::from),
        (Value::Decimal(decimal), Type::Double) => {
            let double = decimal.to_f64();
            return (double.is_normal() || decimal.is_zero() || decimal.parts().is_none())
                .then_some(double.into());
        }
        (Value::Double(double), _) => Some(truncate(*double, ty)).filter(|(_, overflows)| !overflows)?.0,
        (Value::Decimal(decimal), _) => decimal.round_to_integer(Rounding::TowardZero).to_exact_i64()?,
        _ => value.as_integer_like()?,
    };
    match ty {
        Type::Double => Some((int as f64).into()),
        Type::Decimal => Some(Decimal::from(int).into()),
        Type::Int32 => i32::try_from(int).ok().map(Value::from),
        _ => Some(Value::from_integer(ty, int)),
    }
}

/// Its arguments are the input and, unless the target is known, the type, format and byte order.
struct Conversion {
    target: Option<Target>,
    /// Whether a value that cannot be converted gives a gap and not an error.
    forgives: bool,
}

impl Function for Conversion {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let target = if self.target.is_some() { self.target } else { Target::parse(&arguments[1])? };
        let Some(mut target) = target.filter(|_| !arguments[0].is_nullish()) else { return Ok(Value::Null) };
        if self.target.is_none() {
            target = target.with(&arguments[2], &arguments[3])?;
        }
        match target.convert(&arguments[0]) {
            Err(error) if self.forgives && error.code == Code::CONVERSION_FAILURE => Ok(Value::Missing),
            result => result,
        }
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let (values, ty) = (&arguments[0], self.target?.ty);
        let from = values.uniform_type()?;
        match (values, ty) {
            (Vector::Ints(_) | Vector::Doubles(_), Type::Bool) => Some(Vector::bools(&values.truthy())),
            _ if !converts_as_number(from, ty) => None,
            _ if from == ty => Some(values.clone()),
            (Vector::Ints(ints), Type::Double) => Some(Vector::Doubles(ints.map(|int| int as f64).into())),
            (Vector::Ints(ints), Type::Int64 | Type::Date) => Some(Vector::Ints(Ints { ty, ..ints.clone() })),
            (Vector::Ints(_), Type::Int32) => {
                let narrow = |int| (int, i32::try_from(int).is_err());
                Some(Vector::Ints(Ints::new(
                    ty,
                    &kernels::map(&kernels::ints(values)?, values.len(), narrow)?,
                )))
            }
            (Vector::Doubles(_), Type::Int32 | Type::Int64 | Type::Date) => {
                let ints =
                    kernels::map(&kernels::doubles(values)?, values.len(), |double| truncate(double, ty))?;
                Some(Vector::Ints(Ints::new(ty, &ints)))
            }
            _ => None,
        }
    }

    fn rises_with(&self, index: usize) -> bool {
        index == 0 && self.target.is_some_and(|target| matches!(target.ty, Type::Int64 | Type::Date))
    }
}

/// Its arguments are those of the conversion, and then the results for null and for a failure,
/// which are evaluated only where they are needed.
struct WithFallbacks(Conversion);

impl Form for WithFallbacks {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let [operands @ .., on_null, on_error] = arguments else {
            unreachable!("the parser gives both fallbacks")
        };
        let operands = Expr::evaluate_all(operands, scope)?;
        let results = apply(&self.0, &operands, scope.len(), scope.context)?;
        let nulls = operands[0].has_type(&Type::is_nullish);
        let failures = results.has_type(&|ty| ty == Type::Missing);
        let mut converted = !nulls.clone();
        converted &= &!failures.clone();
        let parts = [
            results.filter(&converted),
            evaluate_on(on_null, scope, &nulls)?,
            evaluate_on(on_error, scope, &failures)?,
        ];
        Ok(Vector::union([converted, nulls, failures].into_iter().zip(parts)))
    }
}
