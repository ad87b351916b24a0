//! Paths as filters read them: through arrays, a path reaches many values, and one is enough.

use balde_value::vector::Bitmap;
use balde_value::{Str, Type, Value, Vector};

use super::Predicate;

/// The position in an array that a name in a path stands for, if any.
pub(crate) fn position(name: &str) -> Option<usize> {
    name.parse().ok().filter(|_| name == "0" || !name.starts_with(['0', '+']))
}

/// Whether `test` holds for any value that `path` reaches from `value`. Where the path ends in
/// an array, those are its items and the array itself.
pub fn any_at(value: &Value, path: &[Str], test: &mut impl FnMut(&Value) -> bool) -> bool {
    match (value, path) {
        (Value::Array(items), []) => items.iter().any(&mut *test) || test(value),
        (_, []) => test(value),
        (Value::Array(items), [name, rest @ ..]) => {
            let in_each = items.iter().any(|item| item.ty() == Type::Document && any_at(item, path, test));
            in_each
                || position(name).and_then(|index| items.get(index)).is_some_and(|item| match item {
                    _ if rest.is_empty() => test(item),
                    Value::Document(_) | Value::Array(_) => any_at(item, rest, test),
                    _ => false,
                })
        }
        (_, [name, rest @ ..]) => any_at(value.field(name), rest, test),
    }
}

/// [`any_at`] for each row.
pub(super) fn rows_at(values: &Vector, path: &[Str], predicate: &Predicate) -> Bitmap {
    values.test_flat(&|flat| {
        let typed = match (flat.uniform_type(), path) {
            (None | Some(Type::Array), _) => None,
            (Some(_), []) => predicate.typed_rows(flat),
            (Some(_), [name, rest @ ..]) => Some(rows_at(&flat.field(name), rest, predicate)),
        };
        typed.unwrap_or_else(|| {
            flat.test_values(&|value| any_at(value, path, &mut |found| predicate.test(found)))
        })
    })
}
