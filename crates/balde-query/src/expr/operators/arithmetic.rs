//! `$add`, `$subtract`, `$multiply`, `$divide` and `$mod`.

use std::marker::PhantomData;

use balde_value::vector::Ints;
use balde_value::{Decimal, Rounding, Type, Value, Vector, double_to_i64};

use super::{ANY_COUNT, Family, kernels};
use crate::expr::{Expr, Function};
use crate::numbers::{Promoted, integer, promote, wider};
use crate::{Code, Result, ensure, error, fail};

pub const OPERATORS: Family = &[
    ("$add", |parser, name, argument| chain::<Add>(parser.arguments(name, argument, ANY_COUNT)?)),
    ("$multiply", |parser, name, argument| chain::<Multiply>(parser.arguments(name, argument, ANY_COUNT)?)),
    ("$subtract", |parser, name, argument| Ok(call::<Subtract>(parser.arguments(name, argument, 2..=2)?))),
    ("$divide", |parser, name, argument| Ok(call::<Divide>(parser.arguments(name, argument, 2..=2)?))),
    ("$mod", |parser, name, argument| Ok(call::<Modulo>(parser.arguments(name, argument, 2..=2)?))),
];

/// One operation on each type of number.
trait Operation: Send + Sync + 'static {
    const NAME: &str;
    /// The result of no arguments, for an operation that takes any number of them.
    const IDENTITY: Option<i32> = None;
    /// The error for a right side of zero, if that is one.
    const BY_ZERO: Option<Code> = None;
    /// Whether integers give an integer.
    const KEEPS_INTEGERS: bool = true;

    /// The result, and whether it overflowed.
    fn ints(a: i64, b: i64) -> (i64, bool);
    fn doubles(a: f64, b: f64) -> f64;
    fn decimals(a: Decimal, b: Decimal) -> Decimal;

    /// The type of the result when a date is involved, if the operation allows these types.
    fn with_dates(_a: Type, _b: Type) -> Option<Type> {
        None
    }
}

macro_rules! operation {
    ($type:ident, $name:literal, $operator:tt, $ints:expr, { $($extra:item)* }) => {
        struct $type;

        impl Operation for $type {
            const NAME: &str = $name;

            #[inline(always)]
            fn ints(a: i64, b: i64) -> (i64, bool) {
                $ints(a, b)
            }

            #[inline(always)]
            fn doubles(a: f64, b: f64) -> f64 {
                a $operator b
            }

            fn decimals(a: Decimal, b: Decimal) -> Decimal {
                a $operator b
            }

            $($extra)*
        }
    };
}

operation!(Add, "$add", +, i64::overflowing_add, {
    const IDENTITY: Option<i32> = Some(0);

    fn with_dates(a: Type, b: Type) -> Option<Type> {
        (a.is_number() || b.is_number()).then_some(Type::Date)
    }
});
operation!(Subtract, "$subtract", -, i64::overflowing_sub, {
    fn with_dates(a: Type, b: Type) -> Option<Type> {
        (a == Type::Date).then_some(if b == Type::Date { Type::Int64 } else { Type::Date })
    }
});
operation!(Multiply, "$multiply", *, i64::overflowing_mul, {
    const IDENTITY: Option<i32> = Some(1);
});
operation!(Divide, "$divide", /, |_, _| (0, true), {
    const BY_ZERO: Option<Code> = Some(Code::BAD_VALUE);
    const KEEPS_INTEGERS: bool = false;
});
operation!(Modulo, "$mod", %, |a: i64, b: i64| (a.checked_rem(b).unwrap_or(0), b == 0), {
    const BY_ZERO: Option<Code> = Some(Code(16610));
});

struct Arithmetic<O>(PhantomData<O>);

fn call<O: Operation>(arguments: Vec<Expr>) -> Expr {
    Expr::call(Arithmetic::<O>(PhantomData), arguments)
}

/// Leading constants are combined first. That shows, as in MongoDB, when their result is a long.
fn chain<O: Operation>(mut arguments: Vec<Expr>) -> Result<Expr> {
    let leading: Vec<Value> = arguments.iter().map_while(Expr::as_const).cloned().collect();
    if leading.len() > 1 {
        arguments.splice(..leading.len(), [Expr::Const(Arithmetic::<O>(PhantomData).call(&leading)?)]);
    }
    Ok(call::<O>(arguments))
}

fn is_operand(ty: Type) -> bool {
    ty.is_number() || ty == Type::Date
}

/// A date, or a number as whole milliseconds.
fn milliseconds(value: &Value) -> Option<i64> {
    match *value {
        Value::Double(double) => double_to_i64(double.round()),
        Value::Decimal(decimal) => decimal.round_to_integer(Rounding::HalfEven).to_exact_i64(),
        _ => value.as_integer_like(),
    }
}

impl<O: Operation> Arithmetic<O> {
    /// Whether even the integers before the first double are multiplied as doubles, which shows in
    /// the sign of a zero.
    fn is_product_of_doubles(types: impl ExactSizeIterator<Item = Type>) -> bool {
        O::IDENTITY == Some(1) && types.len() > 2 && types.reduce(wider) == Some(Type::Double)
    }

    fn pair(a: &Value, b: &Value) -> Result<Value> {
        let (name, types) = (O::NAME, (a.ty(), b.ty()));
        let Some(numbers) = promote(a, b) else {
            let Some(ty) =
                O::with_dates(types.0, types.1).filter(|_| is_operand(types.0) && is_operand(types.1))
            else {
                let code = if types == (Type::Date, Type::Date) && O::IDENTITY == Some(0) {
                    Code(16612)
                } else {
                    Code::TYPE_MISMATCH
                };
                fail!(code, "{name} cannot be applied to {} and {}", types.0, types.1);
            };
            let result =
                milliseconds(a).zip(milliseconds(b)).map(|(a, b)| O::ints(a, b)).filter(|result| !result.1);
            return result
                .map(|(ms, _)| Value::from_integer(ty, ms))
                .ok_or_else(|| error!(Code::OVERFLOW, "the date overflows in {name}"));
        };
        if let Some(code) = O::BY_ZERO {
            ensure!(b.is_truthy(), code, "{name} cannot divide by zero");
        }
        Ok(match numbers {
            Promoted::Ints(a, b, ty) => match O::ints(a, b) {
                (result, false) => integer(result, ty),
                (_, true) => O::doubles(a as f64, b as f64).into(),
            },
            Promoted::Doubles(a, b) => O::doubles(a, b).into(),
            Promoted::Decimals(a, b) => O::decimals(a, b).into(),
        })
    }

    fn pair_kernel(a: &Vector, b: &Vector) -> Option<Vector> {
        let (types, len) = ((a.uniform_type()?, b.uniform_type()?), a.len());
        let ty = match types {
            (a, b) if a.is_number() && b.is_number() => wider(a, b),
            (a, b) if is_operand(a) && is_operand(b) => O::with_dates(a, b)?,
            _ => return None,
        };
        if ty == Type::Double || !O::KEEPS_INTEGERS {
            let operation = |a, b| (O::doubles(a, b), O::BY_ZERO.is_some() && b == 0.0);
            return kernels::zip((&kernels::doubles(a)?, &kernels::doubles(b)?), len, operation)
                .map(|r| Vector::Doubles(r.into()));
        }
        let results = Ints::new(ty, &kernels::zip((&kernels::ints(a)?, &kernels::ints(b)?), len, O::ints)?);
        let (min, max) = results.bounds(0..len);
        (ty != Type::Int32 || i32::try_from(min).and(i32::try_from(max)).is_ok())
            .then_some(Vector::Ints(results))
    }
}

impl<O: Operation> Function for Arithmetic<O> {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let Some(identity) = O::IDENTITY else {
            let has_null = arguments.iter().any(Value::is_nullish);
            return if has_null { Ok(Value::Null) } else { Self::pair(&arguments[0], &arguments[1]) };
        };
        let in_doubles = Self::is_product_of_doubles(arguments.iter().map(Value::ty));
        let mut result = if in_doubles { Value::Double(1.0) } else { Value::Int32(identity) };
        for argument in arguments {
            if argument.is_nullish() {
                return Ok(Value::Null);
            }
            result = Self::pair(&result, argument)?;
        }
        Ok(match result {
            // Only the final result decides whether int32s stay one.
            Value::Int64(int) if arguments.iter().all(|argument| argument.ty() == Type::Int32) => {
                Value::narrowest(int)
            }
            result => result,
        })
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        let [first, second, rest @ ..] = arguments else { return None };
        let types = arguments.iter().map(|argument| argument.uniform_type().unwrap_or(Type::Missing));
        let first = match Self::is_product_of_doubles(types) && first.uniform_type() != Some(Type::Double) {
            true => &Self::pair_kernel(&Vector::Const(Value::Double(1.0), first.len()), first)?,
            false => first,
        };
        let result = rest
            .iter()
            .try_fold(Self::pair_kernel(first, second)?, |result, next| Self::pair_kernel(&result, next))?;
        match result {
            // A sum starts from zero, which turns a negative zero into a positive one.
            Vector::Doubles(sums) if O::IDENTITY == Some(0) => {
                Some(Vector::Doubles(sums.iter().map(|sum| sum + 0.0).collect()))
            }
            result => Some(result),
        }
    }

    fn stops_at_null(&self) -> bool {
        O::IDENTITY.is_some()
    }

    fn rises_with(&self, index: usize) -> bool {
        O::IDENTITY == Some(0) || index == 0 && O::with_dates(Type::Date, Type::Date).is_some()
    }
}
