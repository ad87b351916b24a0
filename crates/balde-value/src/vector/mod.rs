//! Vectors: many BSON values, held in the tightest form that fits them.
//!
//! ```text
//! flat     Ints  Doubles  Raw  Docs  Values     one slot per row
//! encoded  Const  Runs  Dict                    rows share values
//!          Union                                rows are split among other vectors
//! ```
//!
//! Every form can hold any data together with `Values` and `Union`, so code needs only a general
//! path over [`Vector::get`] to be right, and adds a typed path where speed matters. A gap is a
//! row whose value is [`Value::Missing`]. A batch of documents is itself one vector.

mod bitmap;
mod buffer;
mod concat;
mod docs;
mod encoded;
mod field_order;
mod ints;
mod memory;
mod pack;
mod raw;
mod select;
pub mod serial;
mod shred;
mod summary;
#[cfg(test)]
mod tests;
mod tuples;

pub use bitmap::Bitmap;
pub use buffer::Buffer;
pub use docs::{Docs, Orders};
pub use encoded::{Dict, Part, Runs, Union};
pub use ints::{Ints, Lane, Lanes};
pub use raw::{ByteList, Raw};
pub use select::Selection;
pub use shred::{MAX_COLUMNS, Shredded, documents_with, shred, shred_values};
pub use summary::{Sum, Summary, TypeSummary, double_bounds};

use crate::{Type, Value};

#[derive(Clone)]
pub enum Vector {
    /// One value, and the number of rows that have it.
    Const(Value, usize),
    Ints(Ints),
    Doubles(Buffer<f64>),
    Raw(Raw),
    Docs(Docs),
    Values(Buffer<Value>),
    Runs(Runs),
    Dict(Dict),
    Union(Union),
}

impl Vector {
    pub fn missing(len: usize) -> Vector {
        Vector::Const(Value::Missing, len)
    }

    pub fn bools(bits: &Bitmap) -> Vector {
        Vector::Ints(Ints { ty: Type::Bool, base: 0, lanes: Lanes::U8(bits.to_bytes().into()) })
    }

    /// Gives numbers, dates, booleans and gaps a typed form, so that what follows a general
    /// computation runs on typed paths again.
    pub fn from_values(values: Vec<Value>) -> Vector {
        let len = values.len();
        if let [_] = values[..] {
            return Vector::Const(values.into_iter().next().unwrap_or_default(), 1);
        }
        let class = |value: &Value| {
            Some(value.ty())
                .filter(|&ty| ty.is_integer_like() || ty == Type::Double || ty.fixed_size() == Some(0))
        };
        let typed = |class: Option<Type>, values: Vec<Value>| match class {
            None => Vector::Values(values.into()),
            Some(Type::Double) => Vector::Doubles(values.iter().filter_map(Value::as_f64).collect()),
            Some(ty) => match Value::unit(ty) {
                Some(unit) => Vector::Const(unit, values.len()),
                None => {
                    let ints: Vec<i64> = values.iter().filter_map(Value::as_integer_like).collect();
                    Vector::Ints(Ints::new(ty, &ints))
                }
            },
        };
        let first = values.first().and_then(class);
        if values.iter().all(|value| class(value) == first) {
            return typed(first, values);
        }
        let mut parts: Vec<(Option<Type>, Bitmap, Vec<Value>)> = Vec::new();
        for (row, value) in values.into_iter().enumerate() {
            let class = class(&value);
            let index = parts.iter().position(|part| part.0 == class).unwrap_or_else(|| {
                parts.push((class, Bitmap::zeros(len), Vec::new()));
                parts.len() - 1
            });
            parts[index].1.set(row);
            parts[index].2.push(value);
        }
        Vector::union(parts.into_iter().map(|(class, rows, values)| (rows, typed(class, values))))
    }

    pub fn len(&self) -> usize {
        match self {
            Vector::Const(_, len) => *len,
            Vector::Ints(ints) => ints.len(),
            Vector::Doubles(doubles) => doubles.len(),
            Vector::Raw(raw) => raw.len(),
            Vector::Docs(docs) => docs.len(),
            Vector::Values(values) => values.len(),
            Vector::Runs(runs) => runs.ends.last().map_or(0, |&end| end as usize),
            Vector::Dict(dict) => dict.codes.len(),
            Vector::Union(union) => union.parts()[0].rows.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, row: usize) -> Value {
        match self {
            Vector::Const(value, _) => value.clone(),
            Vector::Ints(ints) => Value::from_integer(ints.ty, ints.get(row)),
            Vector::Doubles(doubles) => Value::Double(doubles[row]),
            Vector::Raw(raw) => raw.value(row),
            Vector::Docs(docs) => Value::Document(docs.document(row)),
            Vector::Values(values) => values[row].clone(),
            Vector::Runs(runs) => runs.values.get(runs.run_of(row)),
            Vector::Dict(dict) => dict.entries.get(dict.codes.get(row) as usize),
            Vector::Union(union) => union.get(row),
        }
    }

    /// Every row as a value. Rows that share a value in the vector share it here too.
    pub fn to_values(&self) -> Buffer<Value> {
        match self {
            Vector::Values(values) => values.clone(),
            Vector::Docs(docs) => docs.documents().into_iter().map(Value::Document).collect(),
            Vector::Runs(runs) => runs.expand(&runs.values.to_values()).into(),
            Vector::Dict(dict) if dict.entries.len() <= dict.codes.len() => {
                dict.codes.gather(&dict.entries.to_values()).into()
            }
            Vector::Union(union) => {
                let mut values = vec![Value::Missing; self.len()];
                for part in union.parts() {
                    let rows = part.rows.ones().zip(part.values.to_values().into_vec());
                    rows.for_each(|(row, value)| values[row] = value);
                }
                values.into()
            }
            _ => (0..self.len()).map(|row| self.get(row)).collect(),
        }
    }

    /// The type of every row, where the form alone shows that there is just one.
    pub fn uniform_type(&self) -> Option<Type> {
        match self {
            Vector::Const(value, _) => Some(value.ty()),
            Vector::Ints(ints) => Some(ints.ty),
            Vector::Doubles(_) => Some(Type::Double),
            Vector::Raw(raw) => Some(raw.ty()),
            Vector::Docs(_) => Some(Type::Document),
            Vector::Runs(runs) => runs.values.uniform_type(),
            Vector::Dict(dict) => dict.entries.uniform_type(),
            Vector::Values(_) | Vector::Union(_) => None,
        }
    }

    /// The rows whose type passes `test`.
    pub fn has_type(&self, test: &impl Fn(Type) -> bool) -> Bitmap {
        match self.uniform_type() {
            Some(ty) => Bitmap::filled(self.len(), test(ty)),
            None => self.test_flat(&|flat| match flat {
                Vector::Values(values) => Bitmap::from_slice(values, |value| test(value.ty())),
                _ => flat.has_type(test),
            }),
        }
    }

    /// A field of each row that is a document, and a gap for each that is not.
    pub fn field(&self, name: &str) -> Vector {
        self.map_flat(&|flat| match flat {
            Vector::Docs(docs) => docs.get(name).cloned().unwrap_or_else(|| Vector::missing(docs.len())),
            Vector::Raw(raw) if raw.ty() == Type::Document => {
                Vector::from_values((0..raw.len()).map(|row| raw.field(row, name)).collect())
            }
            Vector::Values(values) => {
                Vector::from_values(values.iter().map(|v| v.field(name).clone()).collect())
            }
            Vector::Const(value, len) => Vector::Const(value.field(name).clone(), *len),
            _ => Vector::missing(flat.len()),
        })
    }

    /// The general path: `change` applied to each row, or once to the rows that share a value.
    pub fn map_values(&self, change: &impl Fn(&Value) -> Value) -> Vector {
        self.map_flat(&|flat| match flat {
            Vector::Const(value, len) => Vector::Const(change(value), *len),
            _ => Vector::from_values(flat.to_values().iter().map(change).collect()),
        })
    }

    /// Like [`Vector::map_values`], for a yes or a no.
    pub fn test_values(&self, test: &impl Fn(&Value) -> bool) -> Bitmap {
        self.test_flat(&|flat| match flat {
            Vector::Const(value, len) => Bitmap::filled(*len, test(value)),
            _ => Bitmap::from_slice(&flat.to_values(), test),
        })
    }
}

impl std::fmt::Debug for Vector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.to_values().iter()).finish()
    }
}
