//! Gives equal values equal numbers, whatever their types and whatever form they come in.

use balde_value::vector::{Buffer, Lanes, Runs};
use balde_value::{ByteInterner, Type, Value, Vector, double_to_i64};
use hashbrown::HashMap;

/// A number for each row, or for each run of rows.
pub struct Numbers {
    pub ids: Vec<u32>,
    pub ends: Option<Buffer<u32>>,
}

impl Numbers {
    pub fn per_row(self) -> Vec<u32> {
        match self.ends {
            Some(ends) => Runs::expand_ids(&ends, &self.ids),
            None => self.ids,
        }
    }
}

/// Numbers start at zero and have no gaps, but some may go to values that no row has.
#[derive(Default)]
pub struct Numbering {
    count: u32,
    /// Whole numbers of any numeric type, and dates.
    integers: HashMap<i64, u32>,
    dates: HashMap<i64, u32>,
    /// Other doubles, by their bits.
    fractions: HashMap<i64, u32>,
    texts: ByteInterner,
    text_ids: Vec<u32>,
    others: HashMap<Value, u32>,
    other_bytes: usize,
}

#[inline]
fn next(count: &mut u32) -> u32 {
    std::mem::replace(count, *count + 1)
}

impl Numbering {
    pub fn count(&self) -> usize {
        self.count as usize
    }

    pub fn size_bytes(&self) -> usize {
        let maps = [&self.integers, &self.dates, &self.fractions].map(HashMap::allocation_size);
        let texts = self.texts.size_bytes() + size_of_val(&self.text_ids[..]);
        maps.iter().sum::<usize>() + texts + self.others.allocation_size() + self.other_bytes
    }

    #[inline]
    fn integer(&mut self, ty: Type, integer: i64) -> u32 {
        let map = match ty {
            Type::Bool => return self.other(&Value::from_integer(ty, integer)),
            Type::Date => &mut self.dates,
            _ => &mut self.integers,
        };
        *map.entry(integer).or_insert_with(|| next(&mut self.count))
    }

    #[inline]
    fn double(&mut self, double: f64) -> u32 {
        match double_to_i64(double) {
            Some(integer) => self.integer(Type::Int64, integer),
            None => {
                let bits = if double.is_nan() { f64::NAN } else { double }.to_bits();
                *self.fractions.entry(bits as i64).or_insert_with(|| next(&mut self.count))
            }
        }
    }

    #[inline]
    fn text(&mut self, text: &[u8]) -> u32 {
        let index = self.texts.intern(text) as usize;
        if index == self.text_ids.len() {
            self.text_ids.push(next(&mut self.count));
        }
        self.text_ids[index]
    }

    fn other(&mut self, value: &Value) -> u32 {
        if let Some(&id) = self.others.get(value) {
            return id;
        }
        self.other_bytes += value.size_bytes();
        *self.others.entry(value.clone()).or_insert(next(&mut self.count))
    }

    pub fn value(&mut self, value: &Value) -> u32 {
        match value {
            Value::String(text) | Value::Symbol(text) => self.text(text.as_bytes()),
            Value::Double(double) => self.double(*double),
            Value::Decimal(decimal) => match (decimal.to_exact_i64(), decimal.to_f64()) {
                (Some(integer), _) => self.integer(Type::Int64, integer),
                (None, double) if *value == Value::Double(double) => self.double(double),
                _ => self.other(value),
            },
            _ => match value.as_integer_like() {
                Some(integer) => self.integer(value.ty(), integer),
                None => self.other(value),
            },
        }
    }

    pub fn number(&mut self, values: &Vector) -> Numbers {
        let ids = match values {
            Vector::Const(value, len) => {
                return Numbers { ids: vec![self.value(value)], ends: Some(vec![*len as u32].into()) };
            }
            Vector::Runs(runs) => {
                return Numbers { ids: self.number(&runs.values).per_row(), ends: Some(runs.ends.clone()) };
            }
            Vector::Dict(dict) if dict.is_sparse() => return self.number(&dict.used_entries()),
            Vector::Dict(dict) => dict.codes.gather(&self.number(&dict.entries).per_row()),
            Vector::Ints(ints) => match &ints.lanes {
                Lanes::U8(lanes) if lanes.len() > 512 => {
                    let (_, max) = ints.bounds(0..ints.len());
                    let table: Vec<u32> =
                        (ints.base..=max).map(|integer| self.integer(ints.ty, integer)).collect();
                    ints.lanes.gather(&table)
                }
                _ => ints.to_vec().into_iter().map(|integer| self.integer(ints.ty, integer)).collect(),
            },
            Vector::Doubles(doubles) => doubles.iter().map(|&double| self.double(double)).collect(),
            Vector::Raw(raw) if raw.ty() == Type::String => raw.iter().map(|text| self.text(text)).collect(),
            Vector::Union(union) => {
                let mut ids = vec![0; values.len()];
                for part in union.parts() {
                    part.rows
                        .ones()
                        .zip(self.number(&part.values).per_row())
                        .for_each(|(row, id)| ids[row] = id);
                }
                ids
            }
            _ => values.to_values().iter().map(|value| self.value(value)).collect(),
        };
        Numbers { ids, ends: None }
    }
}
