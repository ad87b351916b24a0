//! Runs a function over vectors, as few times as their forms allow.

use balde_value::vector::{Runs, Selection};
use balde_value::{Value, Vector};

use super::Function;
use super::budget::Budget;
use crate::exec::BATCH_BYTES;
use crate::{Context, Result};

/// How many rows of the general path may pass between two checks for an interruption.
const ROWS_PER_CHECK: usize = 64;

/// `function` on each of the `len` rows of `arguments`.
pub fn apply(function: &dyn Function, arguments: &[Vector], len: usize, context: &Context) -> Result<Vector> {
    let varying: Vec<&Vector> =
        arguments.iter().filter(|argument| !matches!(argument, Vector::Const(..))).collect();
    // Applies the function to `len` other rows: what `change` makes of the arguments that vary.
    let apply_to = |len: usize, change: &dyn Fn(&Vector) -> Vector| {
        let changed = arguments.iter().map(|argument| match argument {
            Vector::Const(value, _) => Vector::Const(value.clone(), len),
            _ => change(argument),
        });
        apply(function, &changed.collect::<Vec<_>>(), len, context)
    };
    match varying[..] {
        _ if len == 0 => return Ok(Vector::missing(0)),
        [] => {
            let values: Vec<Value> = arguments.iter().map(|argument| argument.get(0)).collect();
            let result = function.call(&values)?;
            Budget::for_operator(context).spend(&result)?;
            return Ok(Vector::Const(result, len));
        }
        [Vector::Dict(dict)] if !dict.is_sparse() => {
            // An entry that fails may be one that no row uses. The rows themselves will tell.
            if let Ok(entries) = apply_to(dict.entries.len(), &|_| Vector::clone(&dict.entries)) {
                return Ok(Vector::dict(dict.codes.clone(), entries));
            }
        }
        _ => {}
    }

    let all_ends = varying
        .iter()
        .map(|argument| if let Vector::Runs(runs) = argument { Some(&runs.ends[..]) } else { None });
    if let Some(all_ends) = all_ends.collect::<Option<Vec<_>>>() {
        let ends = Runs::common_ends(&all_ends);
        let per_run = apply_to(ends.len(), &|argument| match argument {
            Vector::Runs(runs) if runs.ends.len() == ends.len() => Vector::clone(&runs.values),
            Vector::Runs(runs) => runs.values.take(&Runs::containing(&runs.ends, &ends)),
            _ => unreachable!("every argument that varies is in runs"),
        })?;
        return Ok(Vector::runs(ends.into(), per_run));
    }
    if varying.iter().any(|argument| matches!(argument, Vector::Runs(_) | Vector::Dict(_))) {
        // Flattening copies bytes into every row, and the general path shares them.
        if varying.iter().any(|argument| argument.expanded_bytes() > 4 * BATCH_BYTES) {
            return apply_to_each_row(function, arguments, len, context);
        }
        return apply_to(len, &Vector::flatten);
    }
    if let Some((whole, union)) = varying.iter().find_map(|&argument| match argument {
        Vector::Union(union) => Some((argument, union)),
        _ => None,
    }) {
        return union.try_map(|part| {
            let rows = if varying.len() > 1 { part.rows.to_indices() } else { Vec::new() };
            apply_to(part.values.len(), &|argument| match std::ptr::eq(argument, whole) {
                true => part.values.clone(),
                false => argument.select(&Selection::Indices(&rows)),
            })
        });
    }
    function.kernel(arguments).map_or_else(|| apply_to_each_row(function, arguments, len, context), Ok)
}

fn apply_to_each_row(
    function: &dyn Function,
    arguments: &[Vector],
    len: usize,
    context: &Context,
) -> Result<Vector> {
    let mut row_values: Vec<Value> = arguments.iter().map(|argument| argument.get(0)).collect();
    let varying = arguments.iter().enumerate().filter(|(_, argument)| !matches!(argument, Vector::Const(..)));
    let mut columns: Vec<_> =
        varying.map(|(index, argument)| (index, argument.to_values().into_vec())).collect();
    let (mut results, mut budget) = (Vec::with_capacity(len), Budget::for_operator(context));
    for row in 0..len {
        if row % ROWS_PER_CHECK == ROWS_PER_CHECK - 1 {
            context.check()?;
        }
        columns.iter_mut().for_each(|(index, column)| row_values[*index] = std::mem::take(&mut column[row]));
        let result = function.call(&row_values)?;
        budget.spend(&result)?;
        results.push(result);
    }
    Ok(Vector::from_values(results))
}
