//! Paths as filters read them: through arrays, a path reaches many values, and one is enough.

use balde_value::vector::Bitmap;
use balde_value::{Str, Type, Value, Vector};

use super::{Predicate, Trial};

/// That a test passed, and at which position of the outermost array that was searched, if any.
#[derive(Clone, Copy, Default)]
pub(super) struct Hit(pub Option<usize>);

impl Hit {
    pub fn when(passes: bool) -> Option<Hit> {
        passes.then_some(Hit(None))
    }

    pub fn among(items: &[Value], test: impl FnMut(&Value) -> bool) -> Option<Hit> {
        items.iter().position(test).map(|index| Hit(Some(index)))
    }
}

/// The position in an array that a name in a path stands for, if any.
pub(crate) fn position(name: &str) -> Option<usize> {
    name.parse().ok().filter(|_| name == "0" || !name.starts_with(['0', '+']))
}

/// The first hit among the values that `path` reaches. An array at its end is tested itself and,
/// with `opens_arrays`, item by item before that. One that was picked by position is not opened.
fn search(
    value: &Value,
    path: &[Str],
    opens_arrays: bool,
    test: &mut impl FnMut(&Value) -> Option<Hit>,
) -> Option<Hit> {
    match (value, path) {
        (Value::Array(items), []) if opens_arrays => {
            Hit::among(items, |item| test(item).is_some()).or_else(|| test(value))
        }
        (_, []) => test(value),
        (Value::Array(items), [name, rest @ ..]) => {
            let picked = position(name);
            items.iter().enumerate().find_map(|(index, item)| {
                if item.ty() == Type::Document && search(item, path, opens_arrays, test).is_some() {
                    return Some(Hit(Some(index)));
                }
                match item {
                    _ if picked != Some(index) => None,
                    _ if rest.is_empty() => test(item),
                    Value::Document(_) | Value::Array(_) => search(item, rest, opens_arrays, test),
                    _ => None,
                }
            })
        }
        (_, [name, rest @ ..]) => search(value.field(name), rest, opens_arrays, test),
    }
}

/// Whether `test` holds for any value that `path` reaches from `value`. Where the path ends in
/// an array, those are its items and the array itself.
pub fn any_at(value: &Value, path: &[Str], test: &mut impl FnMut(&Value) -> bool) -> bool {
    search(value, path, true, &mut |found| Hit::when(test(found))).is_some()
}

/// Like [`any_at`], but an array at the end of the path is only tested as a whole.
pub(super) fn any_whole_at(value: &Value, path: &[Str], mut test: impl FnMut(&Value) -> bool) -> bool {
    search(value, path, false, &mut |found| Hit::when(test(found))).is_some()
}

pub(super) fn hit_at(value: &Value, path: &[Str], predicate: &Predicate, trial: &Trial) -> Option<Hit> {
    search(value, path, predicate.opens_arrays(), &mut |found| predicate.hit(found, trial))
}

/// The rows in which [`hit_at`] finds something.
pub(super) fn rows_at(values: &Vector, path: &[Str], predicate: &Predicate, trial: &Trial) -> Bitmap {
    values.test_flat(&|flat| {
        let typed = match (flat.uniform_type(), path) {
            (Some(Type::Array), []) => predicate.typed_arrays(flat, trial),
            (None | Some(Type::Array), _) => None,
            (Some(_), []) => predicate.typed_rows(flat, trial),
            (Some(_), [name, rest @ ..]) => Some(rows_at(&flat.field(name), rest, predicate, trial)),
        };
        typed.unwrap_or_else(|| flat.test_values(&|value| hit_at(value, path, predicate, trial).is_some()))
    })
}
