//! The first half of the `distinct` command: a document `{_id: value}` for each value at a path.

use balde_value::vector::Docs;
use balde_value::{Fields, Path, Str, Type, Value, Vector};

use super::Transform;
use crate::filter::position;
use crate::{Context, Result};

pub struct DistinctValues(pub Path);

/// An array at the end of the path counts as its items.
pub(super) fn values_at(value: &Value, path: &[Str], found: &mut Vec<Value>) {
    match (value, path) {
        (Value::Array(items), []) => found.extend_from_slice(items),
        (Value::Missing, _) => {}
        (_, []) => found.push(value.clone()),
        (Value::Array(items), [name, rest @ ..]) => match position(name) {
            Some(index) => items.get(index).into_iter().for_each(|item| values_at(item, rest, found)),
            None => items.iter().for_each(|item| values_at(item.field(name), rest, found)),
        },
        (_, [name, rest @ ..]) => values_at(value.field(name), rest, found),
    }
}

/// The values in any order, and not always as often as they occur.
fn collect_vector(values: &Vector, path: &[Str], found: &mut Vec<Vector>) {
    match (values, values.uniform_type(), path) {
        (Vector::Runs(runs), ..) => collect_vector(&runs.values, path, found),
        (Vector::Union(union), ..) => {
            union.parts().iter().for_each(|part| collect_vector(&part.values, path, found))
        }
        (_, Some(Type::Missing), _) => {}
        (_, None | Some(Type::Array), _) => {
            let mut each = Vec::new();
            values.to_values().iter().for_each(|value| values_at(value, path, &mut each));
            found.push(Vector::from_values(each));
        }
        (_, _, []) => found.push(values.clone()),
        (_, _, [name, rest @ ..]) => collect_vector(&values.field(name), rest, found),
    }
}

impl Transform for DistinctValues {
    fn apply(&self, documents: Vector, _: &Context) -> Result<Vector> {
        let mut found = Vec::new();
        collect_vector(&documents, &self.0, &mut found);
        let values = Vector::concat(&found);
        Ok(Vector::Docs(Docs::new(values.len(), [("_id".into(), values)])))
    }

    fn needs(&self, _: &Fields) -> Fields {
        Fields::of(&self.0)
    }
}
