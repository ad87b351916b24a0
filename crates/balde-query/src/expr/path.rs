//! Field paths as expressions read them: through an array, a path gives an array.

use balde_value::{Str, Type, Value, Vector};

pub fn value_at(value: &Value, path: &[Str]) -> Value {
    match (value, path) {
        (_, []) => value.clone(),
        (Value::Document(document), [name, rest @ ..]) => value_at(document.get(name), rest),
        (Value::Array(items), _) => {
            let documents = items.iter().filter(|item| item.ty() == Type::Document);
            documents.map(|item| value_at(item, path)).filter(|found| !found.is_missing()).collect()
        }
        _ => Value::Missing,
    }
}

pub fn vector_at(vector: &Vector, path: &[Str]) -> Vector {
    let [name, rest @ ..] = path else { return vector.clone() };
    vector.map_flat(&|flat| match (flat, flat.uniform_type()) {
        (Vector::Docs(docs), _) => {
            docs.get(name).map_or_else(|| Vector::missing(docs.len()), |field| vector_at(field, rest))
        }
        (_, Some(Type::Document)) => vector_at(&flat.field(name), rest),
        (_, Some(Type::Array) | None) => flat.map_values(&|value| value_at(value, path)),
        _ => Vector::missing(flat.len()),
    })
}
