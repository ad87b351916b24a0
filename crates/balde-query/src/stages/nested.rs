//! Reading and setting one nested field, for the stages whose paths do not go into arrays.

use balde_value::vector::Docs;
use balde_value::{Document, Str, Type, Value, Vector};

pub fn get(documents: &Vector, path: &[Str]) -> Vector {
    path.iter().fold(documents.clone(), |values, name| values.field(name))
}

/// What to do where the path runs into something other than a document.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    Replace,
    Leave,
}

fn set_in_value(target: &Value, path: &[Str], value: Value, obstacle: Obstacle) -> Value {
    let [name, rest @ ..] = path else { return value };
    let mut document = match target {
        Value::Document(document) => document.clone(),
        _ if obstacle == Obstacle::Leave => return target.clone(),
        _ => Document::new(),
    };
    document.set(name, set_in_value(document.get(name), rest, value, obstacle));
    document.into()
}

pub fn set(targets: &Vector, path: &[Str], values: Vector, obstacle: Obstacle) -> Vector {
    let ([name, rest @ ..], len) = (path, targets.len()) else { return values };
    match (targets, targets.uniform_type()) {
        (Vector::Docs(docs), _) => {
            let old = docs.get(name).cloned().unwrap_or_else(|| Vector::missing(len));
            Vector::Docs(docs.set(name, set(&old, rest, values, obstacle)))
        }
        (Vector::Union(union), _) => {
            union.map(|part| set(&part.values, path, values.filter(&part.rows), obstacle))
        }
        (Vector::Runs(_) | Vector::Dict(_), _) => set(&targets.expose_fields(), path, values, obstacle),
        (_, Some(ty)) if ty != Type::Document => match obstacle {
            Obstacle::Replace => set(&Vector::Docs(Docs::new(len, [])), path, values, obstacle),
            Obstacle::Leave => targets.clone(),
        },
        _ => {
            let (targets, values) = (targets.to_values(), values.to_values().into_vec());
            Vector::Values(
                targets
                    .iter()
                    .zip(values)
                    .map(|(target, value)| set_in_value(target, path, value, obstacle))
                    .collect(),
            )
        }
    }
}
