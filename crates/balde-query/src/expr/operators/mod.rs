//! The expression operators, a module per family.

mod arguments;
mod arithmetic;
mod arrays;
mod bitwise;
pub mod compare;
mod convert;
mod dates;
mod hash;
mod inspect;
mod kernels;
mod logic;
mod loops;
mod math;
mod objects;
mod patterns;
mod random;
mod refused;
mod sets;
mod statistics;
mod strings;
mod trigonometry;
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
    arrays::OPERATORS,
    bitwise::OPERATORS,
    compare::OPERATORS,
    convert::OPERATORS,
    hash::OPERATORS,
    inspect::OPERATORS,
    logic::OPERATORS,
    loops::OPERATORS,
    math::OPERATORS,
    objects::OPERATORS,
    patterns::OPERATORS,
    random::OPERATORS,
    refused::OPERATORS,
    sets::OPERATORS,
    statistics::OPERATORS,
    strings::OPERATORS,
    trigonometry::OPERATORS,
    variables::OPERATORS,
];

pub fn find(name: &str) -> Option<Parse> {
    static BY_NAME: LazyLock<HashMap<&str, Parse>> =
        LazyLock::new(|| [FAMILIES, dates::FAMILIES].concat().concat().into_iter().collect());
    BY_NAME.get(name).copied()
}

/// For operators that take any number of arguments.
const ANY_COUNT: std::ops::RangeInclusive<usize> = 0..=usize::MAX;
