//! Conditions and literals. A branch is evaluated only on the rows that take it, so it cannot
//! fail on the others.

use balde_value::vector::Bitmap;
use balde_value::{Value, Vector};

use super::{ANY_COUNT, Family};
use crate::expr::{Expr, Form, Scope};
use crate::{Options, Parser, Result, ensure, fail};

pub const OPERATORS: Family = &[
    ("$literal", |_, _, argument| Ok(Expr::Const(argument.clone()))),
    ("$const", |_, _, argument| Ok(Expr::Const(argument.clone()))),
    ("$and", |parser, name, argument| parse_connective(parser, name, argument, true)),
    ("$or", |parser, name, argument| parse_connective(parser, name, argument, false)),
    ("$not", |parser, name, argument| Ok(Expr::form(Not, parser.arguments(name, argument, 1..=1)?))),
    ("$cond", parse_cond),
    ("$switch", parse_switch),
    ("$ifNull", |parser, name, argument| {
        Ok(Expr::form(IfNull, parser.arguments(name, argument, 2..=usize::MAX)?))
    }),
];

fn parse_connective(parser: &mut Parser, name: &str, argument: &Value, all: bool) -> Result<Expr> {
    let arguments = parser.arguments(name, argument, ANY_COUNT)?;
    let is_decided = arguments.iter().filter_map(Expr::as_const).any(|value| value.is_truthy() != all);
    Ok(if is_decided { Expr::Const(Value::Bool(!all)) } else { Expr::form(Connective { all }, arguments) })
}

struct Connective {
    all: bool,
}

impl Form for Connective {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let mut undecided = Bitmap::filled(scope.len(), true);
        for argument in arguments {
            let undecided_by = |values: Vector| if self.all { values.truthy() } else { !values.truthy() };
            // Most arguments cannot fail, and all rows are quicker to evaluate than some.
            match argument.evaluate(scope) {
                Ok(values) => undecided &= &undecided_by(values),
                Err(error) if undecided.all() => return Err(error),
                Err(_) => {
                    scope.context.check()?;
                    undecided =
                        undecided.deposit(&undecided_by(argument.evaluate(&scope.filter(&undecided))?))
                }
            }
            if !undecided.any() {
                break;
            }
        }
        Ok(Vector::bools(&if self.all { undecided } else { !undecided }))
    }

    fn as_connective(&self) -> Option<bool> {
        Some(self.all)
    }
}

struct Not;

impl Form for Not {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        Ok(Vector::bools(&!arguments[0].evaluate(scope)?.truthy()))
    }
}

/// Its arguments are pairs of a condition and a result, and then perhaps a default.
struct Switch;

impl Form for Switch {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let (branches, default) = arguments.as_chunks::<2>();
        let mut left = Bitmap::filled(scope.len(), true);
        let mut parts = Vec::new();
        for [condition, result] in branches {
            let holds = condition.evaluate(&scope.filter(&left))?.truthy();
            let taken = left.deposit(&holds);
            parts.push((taken.clone(), evaluate_on(result, scope, &taken)?));
            left &= &!taken;
        }
        match default {
            [default] => parts.push((left.clone(), evaluate_on(default, scope, &left)?)),
            _ if left.any() => fail!(40066, "no branch of $switch matched, and it has no default"),
            _ => {}
        }
        Ok(Vector::union(parts))
    }
}

/// `expr` on some `rows` of the scope.
pub(super) fn evaluate_on(expr: &Expr, scope: &Scope, rows: &Bitmap) -> Result<Vector> {
    match expr {
        Expr::Const(value) => Ok(Vector::Const(value.clone(), rows.count())),
        _ => expr.evaluate(&scope.filter(rows)),
    }
}

fn parse_cond(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let arguments = match argument {
        Value::Document(_) => {
            parser.named_arguments(name, argument, 17080, &[("if", None), ("then", None), ("else", None)])?
        }
        _ => parser.arguments(name, argument, 3..=3)?,
    };
    Ok(Expr::form(Switch, arguments))
}

fn parse_switch(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let mut options = Options::of(name, argument, 40060)?;
    let (branches, default) = (options.take("branches"), options.take("default"));
    options.finish_with(40067)?;
    let branches = branches.as_array().unwrap_or_default();
    ensure!(!branches.is_empty(), 40068, "$switch needs an array of at least one branch");
    let mut arguments = Vec::new();
    for branch in branches {
        arguments.extend(parser.named_arguments(
            "a branch of $switch",
            branch,
            40062,
            &[("case", None), ("then", None)],
        )?);
    }
    if !default.is_missing() {
        arguments.push(parser.expression(&default)?);
    }
    Ok(Expr::form(Switch, arguments))
}

struct IfNull;

impl Form for IfNull {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let mut left = Bitmap::filled(scope.len(), true);
        let mut parts = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            let values = evaluate_on(argument, scope, &left)?;
            let is_last = index == arguments.len() - 1;
            let kept = values.has_type(&|ty| is_last || !ty.is_nullish());
            let taken = left.deposit(&kept);
            left &= &!taken.clone();
            parts.push((taken, values.filter(&kept)));
        }
        Ok(Vector::union(parts))
    }
}
