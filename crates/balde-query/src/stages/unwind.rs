//! `$unwind`. An array that rows share, such as one in the metaField, is taken apart once.
//! One that the stage before lists item by item is never built: its columns are interleaved.

use std::ops::Range;
use std::sync::Arc;

use balde_value::bson::Elements;
use balde_value::vector::{Bitmap, Ints, Lanes, shred_values};
use balde_value::{Fields, Path, Type, Value, Vector};

use super::nested::{self, Obstacle};
use super::{Operator, Stage, Transform};
use crate::exec::{self, Input, Stream};
use crate::parser::parse_path;
use crate::{Options, Parser, Result, ensure, error, fail};

#[derive(Clone)]
struct Unwind {
    path: Path,
    index_path: Option<Path>,
    keeps_empty: bool,
    /// If the path holds an object in place of each array, how many items its fields stand for.
    listed_items: Option<usize>,
}

impl Parser {
    pub(super) fn unwind(&mut self, argument: &Value) -> Result<Stage> {
        let (mut path, mut index, mut keeps_empty) = (argument.clone(), Value::Missing, Value::Missing);
        if argument.ty() != Type::String {
            let mut options = Options::of("$unwind", argument, 15981)?;
            [path, index, keeps_empty] =
                ["path", "includeArrayIndex", "preserveNullAndEmptyArrays"].map(|name| options.take(name));
            options.finish_with(28811)?;
        }
        let path = path.as_str().and_then(|path| path.strip_prefix('$'));
        let path =
            parse_path(path.ok_or_else(|| error!(28818, "$unwind needs a path that starts with '$'"))?)?;
        ensure!(
            matches!(keeps_empty, Value::Missing | Value::Bool(_)),
            28809,
            "preserveNullAndEmptyArrays must be a boolean"
        );
        let index_path = match &index {
            Value::Missing => None,
            Value::String(name) => Some(parse_path(name)?),
            _ => fail!(28810, "includeArrayIndex must name a field"),
        };
        Ok(Stage::operator(Unwind {
            path,
            index_path,
            keeps_empty: keeps_empty.is_truthy(),
            listed_items: None,
        }))
    }
}

/// What some values unwind to.
struct Items {
    values: Vector,
    /// Each value's items, and whether they came out of an array.
    of_entry: Vec<(Range<u32>, bool)>,
}

impl Unwind {
    fn items(&self, entries: &Vector) -> Result<Items> {
        let mut of_entry = Vec::with_capacity(entries.len());
        if let (Vector::Raw(arrays), Some(Type::Array), false) =
            (entries, entries.uniform_type(), self.keeps_empty)
        {
            let mut items = Vec::new();
            for array in arrays.iter() {
                let start = items.len() as u32;
                Elements::new(array)?.try_for_each(|item| item.map(|item| items.push(item.value)))?;
                of_entry.push((start..items.len() as u32, true));
            }
            return Ok(Items { values: shred_values(items.into_iter(), usize::MAX)?, of_entry });
        }
        let mut items = Vec::new();
        for entry in entries.to_values().iter() {
            let start = items.len() as u32;
            match entry {
                Value::Array(array) if array.is_empty() && self.keeps_empty => items.push(Value::Missing),
                Value::Array(array) => items.extend_from_slice(array),
                _ if entry.is_nullish() && !self.keeps_empty => {}
                _ => items.push(entry.clone()),
            }
            of_entry
                .push((start..items.len() as u32, entry.as_array().is_some_and(|array| !array.is_empty())));
        }
        Ok(Items { values: Vector::from_values(items), of_entry })
    }

    fn output(&self, documents: &Vector, values: Vector, indices: impl FnOnce() -> Vector) -> Vector {
        let documents = nested::set(documents, &self.path, values, Obstacle::Leave);
        match &self.index_path {
            Some(path) => nested::set(&documents, path, indices(), Obstacle::Replace),
            None => documents,
        }
    }

    fn interleave(self: Arc<Self>, documents: Vector, objects: &Vector, width: usize) -> Box<dyn Stream> {
        let columns: Vec<Vector> =
            (0..width).map(|place| objects.field(&place.to_string()).or_null()).collect();
        let len = documents.len();
        let step = exec::rows_in(exec::BATCH_BYTES, &documents).div_ceil(width);
        let documents = nested::set(&documents, &self.path, Vector::Const(Value::Null, len), Obstacle::Leave);
        let batches = (0..len).step_by(step).map(move |start| {
            let rows = start..len.min(start + step);
            let items: Vec<Vector> = columns.iter().map(|column| column.slice(rows.clone())).collect();
            let (mut sources, mut picks) = (vec![0; rows.len() * width], vec![0; rows.len() * width]);
            for (row, (sources, picks)) in sources.chunks_mut(width).zip(picks.chunks_mut(width)).enumerate()
            {
                sources.fill((start + row) as u32);
                picks
                    .iter_mut()
                    .enumerate()
                    .for_each(|(place, pick)| *pick = (place * rows.len() + row) as u32);
            }
            let places = || {
                let places: Vec<i64> = (0..width as i64).cycle().take(picks.len()).collect();
                Vector::Ints(Ints::new(Type::Int64, &places))
            };
            self.output(&documents.take(&sources), Vector::concat(&items).take(&picks), places)
        });
        exec::ready(batches, ())
    }

    fn unwind(self: Arc<Self>, documents: Vector) -> Result<Box<dyn Stream>> {
        let values = nested::get(&documents, &self.path);
        if let Some(width) = self.listed_items {
            return Ok(self.interleave(documents, &values, width));
        }
        let (entries, entry_of_row) = match &values {
            Vector::Const(value, len) => (Vector::Const(value.clone(), 1), vec![0; *len]),
            Vector::Runs(runs) => (Vector::clone(&runs.values), runs.codes()),
            Vector::Dict(dict) if !dict.is_sparse() => {
                (Vector::clone(&dict.entries), dict.codes.to_indices())
            }
            _ => (values.clone(), (0..values.len() as u32).collect()),
        };
        let Items { values: items, of_entry } = self.items(&entries)?;
        if self.index_path.is_none() && of_entry.iter().all(|(items, _)| items.len() == 1) {
            // One item each, as after a lookup by key: the rows stay as they are, and so do runs.
            let items = match values {
                Vector::Runs(runs) => Vector::runs(runs.ends, items),
                _ => Vector::dict(Lanes::U32(entry_of_row.into()), items),
            };
            return Ok(exec::ready([self.output(&documents, items, || Vector::missing(0))].into_iter(), ()));
        }

        // The arrays themselves are not wanted in each copy of their document.
        let present = values.has_type(&|ty| ty != Type::Missing);
        let (nulls, gaps) =
            (Vector::Const(Value::Null, present.count()), Vector::missing(values.len() - present.count()));
        let placeholders = Vector::union([(present.clone(), nulls), (!present, gaps)]);
        let documents = nested::set(&documents, &self.path, placeholders, Obstacle::Leave);
        // Each output row's input row, its item, and its place in the array if it was in one.
        let mut picks = entry_of_row.into_iter().enumerate().flat_map(move |(row, entry)| {
            let (items, is_array) = of_entry[entry as usize].clone();
            items.zip(0..).map(move |(item, place)| (row as u32, item, is_array.then_some(place)))
        });
        let rows_per_batch = exec::rows_in(exec::BATCH_BYTES, &documents);
        Ok(Box::new(move || {
            let (rows, codes, places): (Vec<u32>, Vec<u32>, Vec<Option<i64>>) =
                picks.by_ref().take(rows_per_batch).collect();
            let indices = || {
                let known: Vec<i64> = places.iter().flatten().copied().collect();
                let has_place = Bitmap::from_slice(&places, Option::is_some);
                let nulls = (!has_place.clone(), Vector::Const(Value::Null, places.len() - known.len()));
                Vector::union([(has_place, Vector::Ints(Ints::new(Type::Int64, &known))), nulls])
            };
            let items = Vector::dict(Lanes::U32(codes.into()), items.clone());
            Ok((!rows.is_empty()).then(|| self.output(&documents.take(&rows), items, indices)))
        }))
    }
}

impl Operator for Unwind {
    fn name(&self) -> &'static str {
        "$unwind"
    }

    fn open(self: Arc<Self>, mut input: Input) -> Result<Input> {
        let context = input.context().clone();
        let stream =
            exec::flatten(move || input.next()?.map(|documents| self.clone().unwind(documents)).transpose());
        Ok(Input::from_stream(Box::new(stream), &context))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        let mut fields = wanted.clone();
        fields.merge_at(&self.path, &Fields::NONE);
        fields
    }

    fn combined_with(&self, before: &dyn Transform) -> Option<[Stage; 2]> {
        let (before, width) = before.with_items_as_fields(&self.path)?;
        Some([before, Stage::operator(Unwind { listed_items: Some(width), ..self.clone() })])
    }

    fn commutes_with_filter_on(&self, path: &Path) -> bool {
        !path.overlaps(&self.path)
            && self.index_path.as_ref().is_none_or(|index| path.first() != index.first() && !path.is_empty())
    }
}
