//! The operators on dates.

mod truncate;

use super::Family;

pub const FAMILIES: &[Family] = &[truncate::OPERATORS];
