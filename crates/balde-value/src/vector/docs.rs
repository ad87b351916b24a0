//! Documents held as one vector per field.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Bitmap, Lanes, Selection, Vector};
use crate::{Document, Fields, Str, Type, Value};

/// A document that lacks a field has a gap in that field's vector. No name appears twice.
#[derive(Clone)]
pub struct Docs {
    len: usize,
    fields: Arc<[(Str, Vector)]>,
    /// Present only if the documents disagree on the order of their fields.
    orders: Option<Orders>,
}

/// The order of each document's fields.
#[derive(Clone)]
pub struct Orders {
    /// Indices into `lists`.
    pub of_row: Lanes,
    /// Indices of fields. A row's list names at least the fields that the row has.
    pub lists: Arc<[Vec<u32>]>,
}

impl Orders {
    /// `list_of` gives the list for each of the distinct `keys`, which are one per row.
    pub(super) fn build(keys: impl Iterator<Item = u64>, mut list_of: impl FnMut(u64) -> Vec<u32>) -> Orders {
        let (mut ids, mut lists) = (HashMap::new(), Vec::new());
        let of_row: Vec<u32> = keys
            .map(|key| {
                *ids.entry(key).or_insert_with(|| {
                    lists.push(list_of(key));
                    lists.len() as u32 - 1
                })
            })
            .collect();
        Orders { of_row: Lanes::from_codes(&of_row, lists.len()), lists: lists.into() }
    }

    fn select(&self, selection: &Selection) -> Orders {
        let of_row = self.of_row.select(selection);
        if self.lists.len() <= of_row.len().min(64) {
            return Orders { of_row, lists: self.lists.clone() };
        }
        Orders::build((0..of_row.len()).map(|row| of_row.get(row)), |list| self.lists[list as usize].clone())
    }
}

impl Docs {
    pub fn new(len: usize, fields: impl Into<Arc<[(Str, Vector)]>>) -> Docs {
        Docs::with_orders(len, fields, None)
    }

    pub fn with_orders(len: usize, fields: impl Into<Arc<[(Str, Vector)]>>, orders: Option<Orders>) -> Docs {
        let fields = fields.into();
        debug_assert!(fields.iter().all(|(_, values)| values.len() == len));
        Docs { len, orders: orders.filter(|_| fields.len() > 1), fields }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn fields(&self) -> &[(Str, Vector)] {
        &self.fields
    }

    pub fn orders(&self) -> Option<&Orders> {
        self.orders.as_ref()
    }

    pub fn get(&self, name: &str) -> Option<&Vector> {
        self.fields.iter().find(|(field, _)| field == name).map(|(_, values)| values)
    }

    fn assemble(&self, row: usize, mut value_of: impl FnMut(usize) -> Value) -> Document {
        let mut field = |index: usize| (self.fields[index].0.clone(), value_of(index));
        match &self.orders {
            None => (0..self.fields.len()).map(field).collect(),
            Some(orders) => {
                orders.lists[orders.of_row.get(row) as usize].iter().map(|&i| field(i as usize)).collect()
            }
        }
    }

    pub fn document(&self, row: usize) -> Document {
        self.assemble(row, |field| self.fields[field].1.get(row))
    }

    pub fn documents(&self) -> Vec<Document> {
        let mut columns: Vec<_> =
            self.fields.iter().map(|(_, values)| values.to_values().into_vec()).collect();
        (0..self.len)
            .map(|row| self.assemble(row, |field| std::mem::take(&mut columns[field][row])))
            .collect()
    }

    pub fn select(&self, selection: &Selection) -> Docs {
        Docs {
            len: selection.len(),
            fields: self
                .fields
                .iter()
                .map(|(name, values)| (name.clone(), values.select(selection)))
                .collect(),
            orders: self.orders.as_ref().map(|orders| orders.select(selection)),
        }
    }

    /// The selected rows with the fields for which `values_of` gives those rows' values.
    pub fn rebuild<E>(
        &self,
        selection: &Selection,
        mut values_of: impl FnMut(usize, &Str, &Vector) -> Result<Option<Vector>, E>,
    ) -> Result<Docs, E> {
        let mut fields = Vec::new();
        let mut new_indices = Vec::new();
        for (index, (name, values)) in self.fields.iter().enumerate() {
            let values = values_of(index, name, values)?;
            if self.orders.is_some() {
                new_indices.push(values.is_some().then_some(fields.len() as u32));
            }
            fields.extend(values.map(|values| (name.clone(), values)));
        }
        let mut orders =
            self.orders.as_ref().filter(|_| fields.len() > 1).map(|orders| orders.select(selection));
        if let Some(orders) = &mut orders
            && fields.len() < self.fields.len()
        {
            let renumber =
                |list: &Vec<u32>| list.iter().filter_map(|&index| new_indices[index as usize]).collect();
            orders.lists = orders.lists.iter().map(renumber).collect();
        }
        Ok(Docs::with_orders(selection.len(), fields, orders))
    }

    /// The fields for which `change` gives values, each in its old place.
    pub fn filter_map(&self, mut change: impl FnMut(&Str, &Vector) -> Option<Vector>) -> Docs {
        let all = Selection::Range(0..self.len);
        let Ok(docs) =
            self.rebuild::<std::convert::Infallible>(&all, |_, name, values| Ok(change(name, values)));
        docs
    }

    /// Sets a field as [`Document::set`] does: in its place where it exists, and else last.
    pub fn set(&self, name: &Str, values: Vector) -> Docs {
        let mut fields = self.fields.to_vec();
        let index = fields.iter().position(|(field, _)| field == name).unwrap_or_else(|| {
            fields.push((name.clone(), Vector::missing(self.len)));
            fields.len() - 1
        });
        let old = std::mem::replace(&mut fields[index].1, values);
        if self.orders.is_none() && index == fields.len() - 1 {
            return Docs::new(self.len, fields);
        }
        let mut appended = old.has_type(&|ty| ty == Type::Missing);
        if appended.any() {
            appended &= &fields[index].1.has_type(&|ty| ty != Type::Missing);
        }
        let orders = if appended.any() {
            Some(self.orders_with_last(index as u32, &appended))
        } else {
            self.orders.clone()
        };
        Docs::with_orders(self.len, fields, orders)
    }

    fn orders_with_last(&self, field: u32, rows: &Bitmap) -> Orders {
        let old = |row| self.orders.as_ref().map_or(0, |orders| orders.of_row.get(row));
        Orders::build((0..self.len).map(|row| old(row) << 1 | u64::from(rows.get(row))), |key| {
            let mut list = match &self.orders {
                Some(orders) => orders.lists[(key >> 1) as usize].clone(),
                None => (0..self.fields.len() as u32).collect(),
            };
            if key & 1 == 1 {
                list.retain(|&index| index != field);
                list.push(field);
            }
            list
        })
    }

    pub(super) fn size_bytes(&self) -> usize {
        let orders = self.orders.iter().map(|orders| {
            orders.of_row.size_bytes() + orders.lists.iter().map(|list| 24 + 4 * list.len()).sum::<usize>()
        });
        self.fields.iter().map(|(name, values)| name.len() + values.size_bytes()).chain(orders).sum()
    }
}

impl Vector {
    /// Turns runs or a dictionary of documents into documents whose fields are runs or
    /// dictionaries, so that fields can be set without copying the others. Else it flattens.
    pub fn expose_fields(&self) -> Vector {
        let spread = |inner: &Vector, wrap: &dyn Fn(Vector) -> Vector| match inner {
            Vector::Docs(docs) if docs.orders.is_none() => {
                let fields = docs.fields.iter().map(|(name, values)| (name.clone(), wrap(values.clone())));
                Vector::Docs(Docs::new(self.len(), fields.collect::<Vec<_>>()))
            }
            _ => self.flatten(),
        };
        match self {
            Vector::Runs(runs) => spread(&runs.values, &|values| Vector::runs(runs.ends.clone(), values)),
            Vector::Dict(dict) => spread(&dict.entries, &|entries| Vector::dict(dict.codes.clone(), entries)),
            _ => self.flatten(),
        }
    }

    /// The selected rows, leaving out whichever unneeded fields are cheap to leave out.
    pub fn select_fields(&self, selection: &Selection, needed: &Fields) -> Vector {
        match (self, needed) {
            (Vector::Docs(docs), Fields::Only(_)) => {
                let Ok(docs) = docs.rebuild::<std::convert::Infallible>(selection, |_, name, values| {
                    Ok(needed.get(name).map(|inner| values.select_fields(selection, inner)))
                });
                Vector::Docs(docs)
            }
            (Vector::Union(union), Fields::Only(_)) => Vector::union(union.parts().iter().map(|part| {
                selection.within(part, |rows, inner| (rows, part.values.select_fields(inner, needed)))
            })),
            _ => self.select(selection),
        }
    }
}
