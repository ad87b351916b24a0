//! `$let`. A variable is a vector like any other, with a value for each row in scope.

use balde_value::{Value, Vector};

use super::Family;
use crate::expr::{Expr, Form, Scope, VariableId};
use crate::{Options, Parser, Result, ensure, error};

pub const OPERATORS: Family = &[("$let", parse)];

/// Its arguments are the value of each variable, and then the body.
struct Let(Vec<VariableId>);

impl Form for Let {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let mut inner = scope.clone();
        for (&id, value) in self.0.iter().zip(arguments) {
            inner.bind(id, value.evaluate(scope)?);
        }
        arguments[self.0.len()].evaluate(&inner)
    }
}

fn parse(parser: &mut Parser, name: &str, argument: &Value) -> Result<Expr> {
    let mut options = Options::of(name, argument, 16874)?;
    let (variables, body) = (options.take("vars"), options.take("in"));
    options.finish_with(16875)?;
    let variables = variables.as_document().ok_or_else(|| error!(16876, "$let needs 'vars', an object"))?;
    ensure!(!body.is_missing(), 16877, "$let needs 'in'");
    let values = variables.iter().map(|(_, value)| parser.expression(value)).collect::<Result<Vec<_>>>()?;
    let names: Vec<&str> = variables.iter().map(|(name, _)| name.as_str()).collect();
    let (ids, body) = parser.with_variables(&names, |parser| parser.expression(&body))?;
    let (ids, mut arguments): (Vec<_>, Vec<_>) =
        ids.into_iter().zip(values).filter(|&(id, _)| body.reads_variable(id)).unzip();
    arguments.push(body);
    Ok(Expr::form(Let(ids), arguments))
}
