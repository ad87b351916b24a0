//! Seeded random values for the property tests of every crate.

use std::sync::Arc;

use fastrand::Rng;

use crate::bson::{MAX_STORED_DEPTH, RawValue};
use crate::vector::{Lanes, shred_values};
use crate::{Decimal, Document, ObjectId, Regex, Str, Type, Value, Vector};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "é", "a_rather_long_field_name"];
const TEXTS: [&str; 6] = ["", "a", "ab", "B", "zü\0x", "a string too long to be held inline"];
const INTS: [i64; 6] = [i64::MIN, i64::MAX, i32::MIN as i64, i32::MAX as i64, (1 << 53) + 1, 70_000];
const DOUBLES: [f64; 8] =
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.1, 1e19, -1e19, 9007199254740992.0];

/// 18 February 2018, when clocks in Brazil went back from midnight.
const NEAR_A_CLOCK_CHANGE_MS: i64 = 1_518_919_200_000;

pub struct Generator {
    pub rng: Rng,
}

impl Generator {
    pub fn new(seed: u64) -> Generator {
        Generator { rng: Rng::with_seed(seed) }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    fn int(&mut self) -> i64 {
        if self.one_in(12) { self.pick(&INTS) } else { self.rng.i64(-3..9) }
    }

    /// Mostly the types that measurements hold, and now and then any other.
    pub fn ty(&mut self) -> Type {
        use Type::*;
        if self.one_in(4) {
            return self.pick(Type::ALL);
        }
        self.pick(&[Int32, Int64, Double, String, Date, Null, Missing, Document, Array, Bool])
    }

    pub fn value(&mut self, depth: usize) -> Value {
        let ty = self.ty();
        self.value_of(ty, depth)
    }

    /// Values come from small sets, so that they collide, and include each type's extremes.
    pub fn value_of(&mut self, ty: Type, depth: usize) -> Value {
        let text = Str::from(self.pick(&TEXTS));
        let id = ObjectId::from_parts(self.int() as u32, self.int() as u64);
        match ty {
            Type::Date if self.rng.bool() => {
                Value::Date(NEAR_A_CLOCK_CHANGE_MS + self.rng.i64(-99..99) * 1_800_000)
            }
            Type::Int32 | Type::Int64 | Type::Date => Value::from_integer(ty, self.int()),
            Type::Bool => Value::Bool(self.rng.bool()),
            Type::Double if self.one_in(12) => Value::Double(self.pick(&DOUBLES)),
            Type::Double => Value::Double(f64::from(self.rng.i32(-6..18)) / 2.0),
            Type::Decimal => Value::Decimal(Decimal::from_parts(self.rng.bool(), self.rng.u128(..50), -1)),
            Type::String => Value::String(text),
            Type::Symbol => Value::Symbol(text),
            Type::JavaScript => Value::JavaScript(text),
            Type::Document if depth > 0 => Value::Document(self.document(depth - 1)),
            Type::Array if depth > 0 => {
                (0..self.rng.usize(..4)).map(|_| self.value(depth - 1).or_null()).collect()
            }
            Type::Binary => Value::Binary(self.pick(&[0, 0x80]), text.as_bytes().into()),
            Type::ObjectId => Value::ObjectId(id),
            Type::Timestamp => Value::Timestamp(self.int() as u64),
            Type::Regex => {
                Value::Regex(Arc::new(Regex { pattern: "^a".into(), options: self.pick(&["", "i"]).into() }))
            }
            Type::DbPointer => Value::DbPointer(Arc::new((text, id))),
            Type::JavaScriptWithScope => Value::JavaScriptWithScope(Arc::new((text, crate::doc! {"x": 1}))),
            _ => Value::unit(ty).unwrap_or(Value::Null),
        }
    }

    /// Fields usually come in one order, sometimes in another, and rarely twice.
    pub fn document(&mut self, depth: usize) -> Document {
        let mut names: Vec<&str> = NAMES.into_iter().filter(|_| self.rng.bool()).collect();
        if self.one_in(8) {
            self.rng.shuffle(&mut names);
        }
        if self.one_in(40) {
            names.push(self.pick(&NAMES));
        }
        names.into_iter().map(|name| (name.into(), self.value(depth))).collect()
    }

    /// Values of one type, of a few, or of any, sometimes repeated in runs.
    pub fn column(&mut self, len: usize) -> Vec<Value> {
        let types: Vec<Type> = (0..12).map(|_| self.ty()).collect();
        self.column_of(len, &types)
    }

    /// Like [`Generator::column`], among these types.
    pub fn column_of(&mut self, len: usize, types: &[Type]) -> Vec<Value> {
        let types: Vec<Type> = (0..self.pick(&[1, 1, 1, 2, 3, 12])).map(|_| self.pick(types)).collect();
        let longest_run = self.pick(&[1, 1, 40]);
        let mut values = Vec::new();
        while values.len() < len {
            let ty = self.pick(&types);
            values.extend(std::iter::repeat_n(self.value_of(ty, 2), self.rng.usize(1..=longest_run)));
        }
        values.truncate(len);
        values
    }

    /// Documents whose fields each behave like a [`Generator::column`].
    pub fn table(&mut self, len: usize) -> Vec<Document> {
        if self.one_in(6) {
            return (0..len).map(|_| self.document(2)).collect();
        }
        let columns = NAMES.map(|name| (Str::from(name), self.column(len)));
        (0..len)
            .map(|row| columns.iter().map(|(name, values)| (name.clone(), values[row].clone())).collect())
            .collect()
    }

    /// A vector of `values` in a random form.
    pub fn vector(&mut self, values: &[Value]) -> Vector {
        let runs = || values.chunk_by(Value::is_identical);
        match self.rng.u8(..7) {
            0 => Vector::Values(values.to_vec().into()),
            1 => Vector::from_values(values.to_vec()),
            2 if runs().count() == 1 => Vector::Const(values[0].clone(), values.len()),
            2 | 3 => {
                let ends = runs().scan(0, |end, run| {
                    *end += run.len() as u32;
                    Some(*end)
                });
                let firsts: Vec<Value> = runs().map(|run| run[0].clone()).collect();
                Vector::runs(ends.collect(), self.vector(&firsts))
            }
            4 if !values.is_empty() => {
                // The first entry is one that no row uses.
                let mut entries = vec![self.value(1)];
                let mut code_of = |value: &Value| {
                    entries.iter().position(|entry| entry.is_identical(value)).unwrap_or_else(|| {
                        entries.push(value.clone());
                        entries.len() - 1
                    }) as u32
                };
                let codes: Vec<u32> = values.iter().map(&mut code_of).collect();
                Vector::dict(Lanes::from_codes(&codes, entries.len()), self.vector(&entries))
            }
            _ => self.shredded(values),
        }
    }

    /// A vector of `values` in the form that stored ones have.
    pub fn shredded(&self, values: &[Value]) -> Vector {
        let packed = Vector::Values(values.to_vec().into()).pack();
        let raw = packed.iter().map(|tagged| RawValue::from_tagged(tagged).expect("just packed"));
        shred_values(raw, MAX_STORED_DEPTH).expect("just packed")
    }
}
