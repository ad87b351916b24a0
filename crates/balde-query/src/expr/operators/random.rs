//! `$rand`.

use balde_value::{Document, Value, Vector};

use super::Family;
use crate::expr::{Expr, Form, Scope};
use crate::{Parser, Result, ensure};

pub const OPERATORS: Family = &[("$rand", parse)];

struct Random;

impl Form for Random {
    fn evaluate(&self, _: &[Expr], scope: &Scope) -> Result<Vector> {
        let mut generator = fastrand::Rng::new();
        Ok(Vector::Doubles((0..scope.len()).map(|_| generator.f64()).collect()))
    }

    fn is_random(&self) -> bool {
        true
    }
}

fn parse(_: &mut Parser, _: &str, argument: &Value) -> Result<Expr> {
    let is_empty = argument.as_document().is_some_and(Document::is_empty) || argument.as_array() == Some(&[]);
    ensure!(is_empty, 3040501, "$rand takes an empty object");
    Ok(Expr::form(Random, Vec::new()))
}
