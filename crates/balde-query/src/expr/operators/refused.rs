//! Operators that MongoDB has and balde leaves out, each with the reason.

use super::Family;
use crate::{Code, fail};

pub const OPERATORS: Family = &[
    ("$function", |_, _, _| {
        fail!(Code::NOT_SUPPORTED, "balde runs no JavaScript, so it does not support $function")
    }),
    ("$meta", |_, _, _| {
        fail!(
            Code::NOT_SUPPORTED,
            "balde does not support $meta: it keeps no search scores or index keys, and $geoNear puts its \
             distance in 'distanceField'"
        )
    }),
];
