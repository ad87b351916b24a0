//! Joining vectors end to end, whatever forms they are in.

use hashbrown::{HashMap, HashSet};

use super::field_order::{arrange, common_order};
use super::{Bitmap, ByteList, Docs, Ints, Lanes, MAX_COLUMNS, Orders, Raw, Vector};
use crate::{Str, Type};

/// Flat vectors of one class can be joined into one.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Typed(Type),
    Docs,
    Values,
}

fn class_of(flat: &Vector) -> Class {
    match flat {
        Vector::Docs(_) => Class::Docs,
        _ => flat.uniform_type().map_or(Class::Values, Class::Typed),
    }
}

impl Vector {
    /// The result has one part per type, except that documents may be columns, raw, or values.
    pub fn concat(inputs: &[Vector]) -> Vector {
        match inputs {
            [only] => only.clone(),
            _ => concat(inputs, &mut { MAX_COLUMNS }),
        }
    }

    /// The rows in flat form, with one part per type.
    pub fn normalized(&self) -> Vector {
        match self.flatten() {
            union @ Vector::Union(_) => concat_flat(&[union], &mut { MAX_COLUMNS }),
            flat => flat,
        }
    }
}

fn concat(inputs: &[Vector], columns_left: &mut usize) -> Vector {
    let len = inputs.iter().map(Vector::len).sum();
    let inputs = || inputs.iter().filter(|input| !input.is_empty());
    let Some(first) = inputs().next() else { return Vector::missing(0) };
    if let Vector::Const(value, _) = first
        && inputs().all(|input| matches!(input, Vector::Const(other, _) if other.is_identical(value)))
    {
        return Vector::Const(value.clone(), len);
    }

    // Long values that repeat, such as a series' tags, are worth keeping shared.
    let distinct = |input: &Vector| match input {
        Vector::Const(..) => 1,
        Vector::Runs(runs) => runs.ends.len(),
        Vector::Dict(dict) if !dict.is_sparse() => dict.entries.len(),
        _ => input.len(),
    };
    let is_long = |input: &Vector| {
        let is_short = |ty: Type| ty.fixed_size().is_some();
        matches!(input, Vector::Runs(_) | Vector::Dict(_) | Vector::Const(..))
            && !input.uniform_type().is_some_and(is_short)
    };
    if inputs().any(is_long) && inputs().map(distinct).sum::<usize>() * 2 <= len {
        let (mut codes, mut entries, mut count) = (Vec::with_capacity(len), Vec::new(), 0);
        for input in inputs() {
            let (own_codes, own_entries) = match input {
                Vector::Const(value, len) => (vec![0; *len], Vector::Const(value.clone(), 1)),
                Vector::Runs(runs) => (runs.codes(), Vector::clone(&runs.values)),
                Vector::Dict(dict) if !dict.is_sparse() => {
                    (dict.codes.to_indices(), Vector::clone(&dict.entries))
                }
                _ => ((0..input.len() as u32).collect(), input.clone()),
            };
            codes.extend(own_codes.iter().map(|code| code + count));
            count += own_entries.len() as u32;
            entries.push(own_entries.flatten());
        }
        return Vector::dict(Lanes::from_codes(&codes, count as usize), concat_flat(&entries, columns_left));
    }
    concat_flat(&inputs().map(Vector::flatten).collect::<Vec<_>>(), columns_left)
}

/// Joins flat vectors and unions of them.
fn concat_flat(inputs: &[Vector], columns_left: &mut usize) -> Vector {
    let class = class_of(&inputs[0]);
    if inputs.iter().all(|input| !matches!(input, Vector::Union(_)) && class_of(input) == class) {
        return concat_class(class, inputs, columns_left);
    }
    let mut classes: Vec<(Class, Bitmap, Vec<Vector>)> = Vec::new();
    let mut len = 0;
    for input in inputs {
        let parts = match input {
            Vector::Union(union) => {
                merge_alike(union.parts().iter().map(|p| (&p.rows, &p.values)), columns_left)
            }
            flat => vec![(Bitmap::filled(flat.len(), true), flat.clone())],
        };
        for (rows, values) in parts {
            let class = class_of(&values);
            let index = classes.iter().position(|entry| entry.0 == class).unwrap_or_else(|| {
                classes.push((class, Bitmap::default(), Vec::new()));
                classes.len() - 1
            });
            let (_, class_rows, class_values) = &mut classes[index];
            class_rows.grow(len);
            class_rows.extend_from(&rows, 0..rows.len());
            class_values.push(values);
        }
        len += input.len();
    }
    let mut parts = Vec::new();
    for (class, mut rows, values) in classes {
        rows.grow(len);
        parts.push((rows, concat_class(class, &values, columns_left)));
    }
    Vector::union(parts)
}

/// Interleaves the parts of one union that are of one class.
fn merge_alike<'a>(
    parts: impl Iterator<Item = (&'a Bitmap, &'a Vector)>,
    columns_left: &usize,
) -> Vec<(Bitmap, Vector)> {
    let mut merged: Vec<(Bitmap, Vector)> = Vec::new();
    for (rows, values) in parts {
        let class = class_of(values);
        let Some((earlier_rows, earlier)) = merged.iter_mut().find(|(_, other)| class_of(other) == class)
        else {
            merged.push((rows.clone(), values.clone()));
            continue;
        };
        *earlier_rows |= rows;
        let mut next = [0, earlier.len() as u32];
        let picks = earlier_rows.ones().map(|row| {
            let source = &mut next[usize::from(rows.get(row))];
            std::mem::replace(source, *source + 1)
        });
        let picks: Vec<u32> = picks.collect();
        *earlier =
            concat_class(class, &[earlier.clone(), values.clone()], &mut { *columns_left }).take(&picks);
    }
    merged
}

fn concat_class(class: Class, inputs: &[Vector], columns_left: &mut usize) -> Vector {
    macro_rules! all {
        ($form:path) => {
            inputs.iter().filter_map(|input| if let $form(inner) = input { Some(inner) } else { None })
        };
    }
    match (class, &inputs[0]) {
        (Class::Docs, _) => concat_docs(&all!(Vector::Docs).collect::<Vec<_>>(), columns_left),
        (_, only) if inputs.len() == 1 => only.clone(),
        (_, Vector::Const(unit, _)) => Vector::Const(unit.clone(), inputs.iter().map(Vector::len).sum()),
        (_, Vector::Ints(first)) => {
            Vector::Ints(Ints::concat(first.ty, &all!(Vector::Ints).collect::<Vec<_>>()))
        }
        (_, Vector::Raw(first)) => {
            Vector::Raw(Raw::concat(first.ty(), &all!(Vector::Raw).collect::<Vec<_>>()))
        }
        (_, Vector::Doubles(_)) => Vector::Doubles(
            all!(Vector::Doubles).map(|doubles| &doubles[..]).collect::<Vec<_>>().concat().into(),
        ),
        _ => Vector::Values(all!(Vector::Values).flat_map(|values| values.iter().cloned()).collect()),
    }
}

fn to_raw(docs: &Docs) -> Vector {
    let mut values = ByteList::default();
    Vector::Docs(docs.clone()).pack().iter().for_each(|tagged| values.push(&tagged[1..]));
    Vector::Raw(Raw::from_checked(Type::Document, values))
}

/// Documents that would need more columns than are left become raw.
fn concat_docs(inputs: &[&Docs], columns_left: &mut usize) -> Vector {
    let mut names: Vec<&Str> = Vec::new();
    let mut field_ids: HashMap<&Str, u32> = HashMap::new();
    // For each input that fits, the number that each of its fields gets.
    let mut numberings: Vec<Option<Vec<u32>>> = Vec::with_capacity(inputs.len());
    for docs in inputs {
        let before = names.len();
        let number = |(name, _): &'_ (Str, Vector)| field_ids.get(name).copied();
        let mut numbering: Vec<Option<u32>> = docs.fields().iter().map(number).collect();
        let fits = before + numbering.iter().filter(|id| id.is_none()).count() <= *columns_left;
        for (id, (name, _)) in numbering.iter_mut().zip(docs.fields()).filter(|(id, _)| fits && id.is_none())
        {
            *id = Some(names.len() as u32);
            field_ids.insert(name, names.len() as u32);
            names.push(name);
        }
        numberings.push(numbering.into_iter().collect());
    }
    let len: usize = inputs.iter().map(|docs| docs.len()).sum();
    let Some(numberings) = numberings.iter().map(Option::as_deref).collect::<Option<Vec<&[u32]>>>() else {
        let fitting_rows: usize =
            inputs.iter().zip(&numberings).filter(|(_, n)| n.is_some()).map(|(d, _)| d.len()).sum();
        let keep = |numbering: &Option<_>| numbering.is_some() && fitting_rows * 2 >= len;
        let forms = inputs
            .iter()
            .zip(&numberings)
            .map(|(&d, n)| if keep(n) { Vector::Docs(d.clone()) } else { to_raw(d) });
        return concat_flat(&forms.collect::<Vec<_>>(), columns_left);
    };

    *columns_left -= names.len();
    let mut columns: Vec<(usize, Vec<Vector>)> = vec![(0, Vec::new()); names.len()];
    let pad = |(filled, pieces): &mut (usize, Vec<Vector>), to: usize| {
        pieces.extend((*filled < to).then(|| Vector::missing(to - *filled)));
    };
    let mut start = 0;
    for (docs, numbering) in inputs.iter().zip(&numberings) {
        for ((_, values), &id) in docs.fields().iter().zip(*numbering) {
            let column = &mut columns[id as usize];
            pad(column, start);
            column.1.push(values.clone());
            column.0 = start + docs.len();
        }
        start += docs.len();
    }
    let mut fields = Vec::with_capacity(names.len());
    for (name, mut column) in names.into_iter().zip(columns) {
        pad(&mut column, len);
        fields.push((name.clone(), concat(&column.1, columns_left)));
    }

    let mut list_ids: HashMap<Vec<u32>, u32> = HashMap::new();
    let mut lists: Vec<Vec<u32>> = Vec::new();
    let mut intern = |list: &[u32]| {
        *list_ids.entry_ref(list).or_insert_with(|| {
            lists.push(list.to_vec());
            lists.len() as u32 - 1
        })
    };
    let mut ids_of_inputs: Vec<Vec<u32>> = Vec::with_capacity(inputs.len());
    for (docs, numbering) in inputs.iter().zip(numberings) {
        ids_of_inputs.push(match docs.orders() {
            None => vec![intern(numbering)],
            Some(orders) => orders.lists.iter().map(|list| intern(&arrange(numbering, list))).collect(),
        });
    }
    let neighbours: HashSet<(u32, u32)> =
        lists.iter().flat_map(|list| list.windows(2)).map(|w| (w[0], w[1])).collect();
    if let Some(order) = common_order(fields.len(), neighbours.iter().copied()) {
        return Vector::Docs(Docs::new(len, arrange(&fields, &order)));
    }
    let mut of_row = Vec::with_capacity(len);
    for (docs, ids) in inputs.iter().zip(ids_of_inputs) {
        match docs.orders() {
            None => of_row.resize(of_row.len() + docs.len(), ids[0]),
            Some(orders) => of_row.extend(orders.of_row.gather(&ids)),
        }
    }
    let orders = Orders { of_row: Lanes::from_codes(&of_row, lists.len()), lists: lists.into() };
    Vector::Docs(Docs::with_orders(len, fields, Some(orders)))
}
