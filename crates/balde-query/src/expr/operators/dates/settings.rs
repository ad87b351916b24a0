//! An operator's settings: its zone, unit or format. Reading them takes longer than using them,
//! so it is done once for constants, and once per run if they come from the metaField.

use std::sync::Arc;

use balde_value::vector::Runs;
use balde_value::{Value, Vector};

use crate::Result;
use crate::expr::{Expr, Form, Function, Scope, apply};

/// What comes of a mistake in the settings when another argument is null.
#[derive(Clone, Copy, PartialEq)]
pub enum BesideNull {
    Null,
    Error,
}

/// An operator whose first `operands` arguments go to the function that `prepare` makes of the
/// others. If it makes none, the result is null.
pub fn with_settings<F: Function + 'static>(
    mut arguments: Vec<Expr>,
    operands: usize,
    mistakes: BesideNull,
    prepare: impl Fn(&[Value]) -> Result<Option<F>> + Send + Sync + 'static,
) -> Result<Expr> {
    let is_const = |argument: &Expr| argument.as_const().is_some();
    if !arguments.iter().all(is_const) {
        // A mistake in a constant is reported even if no row comes. Null stands in for the others.
        let settings = &arguments[operands..];
        let known: Vec<Value> =
            settings.iter().map(|setting| setting.as_const().cloned().unwrap_or(Value::Null)).collect();
        if let Some(function) = prepare(&known)?.filter(|_| settings.iter().all(is_const)) {
            arguments.truncate(operands);
            return Ok(Expr::call(function, arguments));
        }
    }
    let prepare = move |settings: &[Value]| Ok(prepare(settings)?.map(|function| Arc::new(function) as _));
    Ok(Expr::form(Unprepared { operands, mistakes, prepare: Box::new(prepare) }, arguments))
}

type Prepare = dyn Fn(&[Value]) -> Result<Option<Arc<dyn Function>>> + Send + Sync;

struct Unprepared {
    operands: usize,
    mistakes: BesideNull,
    prepare: Box<Prepare>,
}

impl Function for Unprepared {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let (operands, settings) = arguments.split_at(self.operands);
        match (self.prepare)(settings) {
            Err(_) if self.mistakes == BesideNull::Null && arguments.iter().any(Value::is_nullish) => {
                Ok(Value::Null)
            }
            function => function?.map_or(Ok(Value::Null), |function| function.call(operands)),
        }
    }
}

/// The ends of the runs in which no setting changes, if they are long enough to work on alone.
fn long_runs(settings: &[Vector], len: usize) -> Option<Vec<u32>> {
    const MIN_RUN_ROWS: usize = 8;
    let whole = [len as u32];
    let all_ends = settings.iter().map(|setting| match setting {
        Vector::Const(..) => Some(&whole[..]),
        Vector::Runs(runs) => Some(&runs.ends[..]),
        _ => None,
    });
    Some(Runs::common_ends(&all_ends.collect::<Option<Vec<_>>>()?))
        .filter(|ends| ends.len() * MIN_RUN_ROWS <= len)
}

impl Form for Unprepared {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let arguments =
            arguments.iter().map(|argument| argument.evaluate(scope)).collect::<Result<Vec<_>>>()?;
        let Some(ends) = long_runs(&arguments[self.operands..], scope.len()) else {
            return apply(self, &arguments, scope.len(), scope.context);
        };
        let results = Runs::ranges(&ends).map(|rows| {
            let run: Vec<Vector> = arguments.iter().map(|argument| argument.slice(rows.clone())).collect();
            let (operands, settings) = run.split_at(self.operands);
            match (self.prepare)(&settings.iter().map(|setting| setting.get(0)).collect::<Vec<_>>()) {
                Ok(Some(function)) => apply(&*function, operands, rows.len(), scope.context),
                _ => apply(self, &run, rows.len(), scope.context),
            }
        });
        Ok(Vector::concat(&results.collect::<Result<Vec<_>>>()?))
    }
}
