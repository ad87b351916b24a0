//! A first reading of the files, which notes what each column holds.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use balde_value::Value;
use hashbrown::HashMap;
use indicatif::ProgressBar;

use super::column::Seen;
use super::source::{Cell, Content, Row, Source};
use crate::design::names_time;

/// What is read of all files together, to choose the types of columns.
pub const SURVEYED_BYTES: u64 = 32 << 20;
const MAX_COLUMNS: usize = 10_000;

/// Something for each column, found by its name.
pub struct Columns<T> {
    pub list: Vec<(String, T)>,
    places: HashMap<String, usize>,
}

impl<T> Default for Columns<T> {
    fn default() -> Columns<T> {
        Columns { list: Vec::new(), places: HashMap::new() }
    }
}

impl<T> Columns<T> {
    /// A cell is mostly in the column that has its own `place`.
    #[inline]
    pub fn find(&self, place: usize, name: &str) -> Option<usize> {
        if self.list.get(place).is_some_and(|(own, _)| own == name) {
            Some(place)
        } else {
            self.places.get(name).copied()
        }
    }

    pub fn add(&mut self, name: &str, item: T) -> Result<usize> {
        ensure!(self.list.len() < MAX_COLUMNS, "there are over {MAX_COLUMNS} columns");
        self.places.insert(name.into(), self.list.len());
        self.list.push((name.into(), item));
        Ok(self.list.len() - 1)
    }

    pub fn items(&self) -> impl Iterator<Item = &T> + Clone {
        self.list.iter().map(|(_, item)| item)
    }
}

/// Visits the rows at the start of each file, which come to about `bytes` in all.
pub fn sample(sources: &[Source], bytes: u64, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
    for source in sources {
        let mut left = bytes / sources.len() as u64;
        source.read(&ProgressBar::hidden(), &mut |row| {
            visit(&row)?;
            left = left.saturating_sub(row.bytes.len() as u64 + 1);
            Ok(if left > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
    }
    Ok(())
}

#[derive(Default)]
pub struct Survey {
    pub columns: Columns<Seen>,
    /// The fields of objects, by their paths, in case the time is one of them.
    pub nested: Columns<Seen>,
    pub rows: u64,
    /// What is wrong with the first row that could not be taken apart.
    pub first_fault: Option<String>,
}

impl Survey {
    pub fn of(sources: &[Source]) -> Result<Survey> {
        let mut survey = Survey::default();
        sample(sources, SURVEYED_BYTES, |row| survey.add(row)).map(|()| survey)
    }

    fn add(&mut self, row: &Row) -> Result<()> {
        if let Content::Broken(_, cause) = row.content {
            self.first_fault.get_or_insert_with(|| format!("line {}: {cause}", row.line));
            return Ok(());
        }
        self.rows += 1;
        for (place, (name, cell)) in row.cells().enumerate() {
            let column =
                self.columns.find(place, name).map_or_else(|| self.columns.add(name, Seen::new(name)), Ok)?;
            self.columns.list[column].1.add(cell);
            let Cell::Typed(Value::Document(fields)) = cell else { continue };
            for (inner, value) in fields.iter().filter(|(inner, _)| names_time(inner)).take(4) {
                let path = format!("{name}.{inner}");
                let known =
                    self.nested.find(0, &path).or_else(|| self.nested.add(&path, Seen::new(&path)).ok());
                known.into_iter().for_each(|place| self.nested.list[place].1.add(Cell::Typed(value)));
            }
        }
        Ok(())
    }

    /// The columns that a flag names, in any case. A name may hold commas itself.
    pub fn named(&self, names: &str, flag: &str) -> Result<Vec<&Seen>> {
        let find = |name: &str| {
            let all = || self.columns.items();
            let is_alike = |seen: &&Seen| {
                seen.name.trim_start_matches("meta.").to_lowercase() == name.trim().to_lowercase()
            };
            all().find(|seen| seen.name == name).or_else(|| all().find(is_alike))
        };
        let missing = |name| anyhow::anyhow!("{flag} names {name:?}, and the columns are {}", self.names());
        find(names).map_or_else(
            || names.split(',').map(|name| find(name).ok_or_else(|| missing(name))).collect(),
            |one| Ok(vec![one]),
        )
    }

    pub fn names(&self) -> String {
        format!("{:?}", Vec::from_iter(self.columns.items().take(40).map(|seen| &seen.name)))
    }
}
