//! The expression operators, a module per family.

mod arithmetic;
pub mod compare;
mod dates;
mod kernels;
mod logic;
mod math;
mod statistics;
mod variables;

use std::sync::LazyLock;

use balde_value::Value;
use hashbrown::HashMap;

use super::Expr;
use crate::{Parser, Result};

/// Makes an operator's expression from its name and its argument.
type Parse = fn(&mut Parser, &str, &Value) -> Result<Expr>;

/// A family's operators by name.
type Family = &'static [(&'static str, Parse)];

const FAMILIES: &[Family] = &[
    arithmetic::OPERATORS,
    compare::OPERATORS,
    logic::OPERATORS,
    math::OPERATORS,
    statistics::OPERATORS,
    variables::OPERATORS,
];

pub fn find(name: &str) -> Option<Parse> {
    static BY_NAME: LazyLock<HashMap<&str, Parse>> =
        LazyLock::new(|| [FAMILIES, dates::FAMILIES].concat().concat().into_iter().collect());
    BY_NAME.get(name).copied()
}

/// For operators that take any number of arguments.
const ANY_COUNT: std::ops::RangeInclusive<usize> = 0..=usize::MAX;
