//! What only the projection of `find` can do to arrays: `$slice`, `$elemMatch` and the positional `$`.

use balde_value::vector::Selection;
use balde_value::{Fields, Path, Str, Value, Vector};

use super::Projection;
use crate::expr::{Expr, Form, Scope};
use crate::filter::ElementCondition;
use crate::stages::Transform;
use crate::{Context, Filter, Result, error, fail};

#[derive(Clone)]
pub struct Slice {
    path: Path,
    /// From the end, if it is negative.
    start: i32,
    len: usize,
}

impl Slice {
    /// None if the operand can only be that of the expression `$slice`.
    pub(super) fn parse(path: &Path, operand: &Value) -> Option<Slice> {
        let integer = |number: &Value| number.as_f64().map(|number| number as i32);
        let (start, len) = match operand.as_array() {
            Some([start, len]) => (integer(start)?, integer(len).filter(|&len| len > 0)?),
            _ => integer(operand).map(|count| (count.min(0), count))?,
        };
        Some(Slice { path: path.clone(), start, len: len.unsigned_abs() as usize })
    }

    fn in_value(&self, value: &Value, path: &[Str]) -> Value {
        match (value, path) {
            (Value::Array(items), []) => {
                let offset = self.start.unsigned_abs() as usize;
                let start = if self.start < 0 { items.len().saturating_sub(offset) } else { offset };
                items.iter().skip(start).take(self.len).cloned().collect()
            }
            (Value::Array(items), _) => {
                let in_item = |item: &Value| match item {
                    Value::Document(_) => self.in_value(item, path),
                    _ => item.clone(),
                };
                items.iter().map(in_item).collect()
            }
            (Value::Document(document), [name, rest @ ..]) => {
                let mut document = document.clone();
                document.set(name, self.in_value(value.field(name), rest));
                document.into()
            }
            _ => value.clone(),
        }
    }

    fn in_vector(&self, values: &Vector, path: &[Str]) -> Vector {
        values.map_flat(&|flat| match (flat, path) {
            (Vector::Docs(docs), [name, rest @ ..]) => Vector::Docs(docs.filter_map(|field, values| {
                Some(if field == name { self.in_vector(values, rest) } else { values.clone() })
            })),
            _ => flat.map_values(&|value| self.in_value(value, path)),
        })
    }
}

impl Transform for Slice {
    fn apply(&self, documents: Vector, _: &Context) -> Result<Vector> {
        Ok(self.in_vector(&documents, &self.path))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        wanted.clone()
    }

    fn keeps_rows(&self) -> bool {
        true
    }
}

/// An array of just the first item that passes, or nothing.
pub struct FirstMatch(pub ElementCondition);

impl Form for FirstMatch {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        let first_match = |array: &Value| {
            let items = array.as_array().unwrap_or_default();
            Ok(self.0.position(items, scope.context)?.map(|index| vec![items[index].clone()]).into())
        };
        let arrays = arguments[0].evaluate(scope)?.to_values();
        arrays.iter().map(first_match).collect::<Result<_>>().map(Vector::from_values)
    }
}

/// A projection after which the first array on `path` keeps only the item that the filter matched.
pub struct Positional {
    pub projection: Projection,
    pub path: Path,
    pub filter: Filter,
}

fn narrowed(value: &Value, path: &[Str], position: Option<usize>) -> Result<Value> {
    match (value, path) {
        (Value::Array(items), _) => {
            let Some(position) = position else {
                fail!(51246, "the positional '$' needs a condition in the filter on an array's items");
            };
            let item = items.get(position).map(|item| vec![item.clone()].into());
            item.ok_or_else(|| error!(51247, "the filter matched a position that the projected array lacks"))
        }
        (Value::Document(document), [name, rest @ ..]) => {
            let mut document = document.clone();
            document.set(name, narrowed(value.field(name), rest, position)?);
            Ok(document.into())
        }
        _ => Ok(value.clone()),
    }
}

impl Transform for Positional {
    fn apply(&self, documents: Vector, context: &Context) -> Result<Vector> {
        let tested = documents.select_fields(&Selection::Range(0..documents.len()), &self.filter.fields());
        let projected = self.projection.apply(documents, context)?.to_values();
        let narrow = |(projected, tested): (&Value, &Value)| {
            narrowed(projected, &self.path, self.filter.matched_position(tested, context)?)
        };
        projected
            .iter()
            .zip(tested.to_values().iter())
            .map(narrow)
            .collect::<Result<_>>()
            .map(Vector::from_values)
    }

    fn needs(&self, _: &Fields) -> Fields {
        self.filter.needs(&self.projection.needs(&Fields::All))
    }

    fn keeps_rows(&self) -> bool {
        true
    }
}
