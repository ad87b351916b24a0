//! Finds each row's group. Rows in a run share a key, so they are looked up once.

use std::ops::Range;

use balde_value::Vector;
use balde_value::vector::{Buffer, Part, Runs, Selection};
use hashbrown::HashMap;

use super::numbering::{Numbering, Numbers};
use super::pick::Chunks;
use crate::Collator;

/// Runs shorter than this on average are quicker to accumulate row by row.
const MIN_RUN_ROWS: usize = 8;

const UNSEEN: u32 = u32::MAX;

/// The group of each row of a batch.
pub struct Groups {
    /// How many groups there are now, in all.
    pub count: usize,
    /// The first row of each group that this batch began.
    pub new_rows: Vec<u32>,
    ids: Vec<u32>,
    /// If present, `ids` has one entry per run.
    ends: Option<Buffer<u32>>,
}

impl Groups {
    /// Groups that follow one another and end at `ends`. The first may have begun earlier.
    pub fn consecutive(ends: &[u32], has_begun: bool) -> Groups {
        let new_rows = Runs::ranges(ends).skip(has_begun.into()).map(|rows| rows.start as u32).collect();
        Groups {
            count: ends.len(),
            new_rows,
            ids: (0..ends.len() as u32).collect(),
            ends: Some(ends.to_vec().into()),
        }
    }

    /// A new group for each of so many rows.
    pub fn one_each(count: usize) -> Groups {
        let ids: Vec<u32> = (0..count as u32).collect();
        Groups { count, new_rows: ids.clone(), ids, ends: None }
    }

    /// Each run's group and rows, if the rows come in runs that are worth a loop each.
    pub fn runs(&self) -> Option<impl Iterator<Item = (usize, Range<usize>)>> {
        self.ends.as_ref().map(|ends| self.ids.iter().map(|&id| id as usize).zip(Runs::ranges(ends)))
    }

    /// Calls `visit` with each row's group and its item.
    #[inline]
    pub fn for_each<T>(&self, items: &[T], mut visit: impl FnMut(usize, &T)) {
        match self.runs() {
            Some(runs) => {
                runs.for_each(|(group, rows)| items[rows].iter().for_each(|item| visit(group, item)))
            }
            None => self.ids.iter().zip(items).for_each(|(&group, item)| visit(group as usize, item)),
        }
    }

    /// Calls `visit` with each stretch of rows and its group. Stretches may be single rows.
    #[inline]
    pub fn for_each_range(&self, mut visit: impl FnMut(usize, Range<usize>)) {
        match self.runs() {
            Some(runs) => runs.for_each(|(group, rows)| visit(group, rows)),
            None => self.ids.iter().enumerate().for_each(|(row, &group)| visit(group as usize, row..row + 1)),
        }
    }

    /// The groups of the rows in one part of a union.
    pub fn within(&self, part: &Part) -> Groups {
        let (ids, ends) = match self.runs() {
            None => (part.rows.ones().map(|row| self.ids[row]).collect(), None),
            Some(runs) => {
                let inside =
                    runs.map(|(group, rows)| (group as u32, part.rank(rows.start), part.rank(rows.end)));
                let (ids, ends): (_, Vec<u32>) =
                    inside.filter(|run| run.1 < run.2).map(|run| (run.0, run.2 as u32)).unzip();
                (ids, Some(ends.into()))
            }
        };
        Groups { count: self.count, new_rows: Vec::new(), ids, ends }
    }
}

/// The keys seen so far. Each part is numbered alone, and the numbers are then paired up.
pub struct Keys {
    collator: Collator,
    numberings: Vec<Numbering>,
    /// For each part after the first: the number of the parts so far together with it.
    pairs: Vec<HashMap<(u32, u32), u32>>,
    /// For a key of one part: the group of each of its numbers.
    group_of_number: Vec<u32>,
    /// Each part as it was in each group's first row.
    values: Vec<Chunks>,
    count: usize,
}

impl Keys {
    pub fn new(parts: usize, collator: &Collator) -> Keys {
        Keys {
            collator: collator.clone(),
            numberings: (0..parts).map(|_| Numbering::default()).collect(),
            pairs: vec![HashMap::new(); parts - 1],
            group_of_number: Vec::new(),
            values: (0..parts).map(|_| Chunks::default()).collect(),
            count: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn size_bytes(&self) -> usize {
        let parts = self
            .numberings
            .iter()
            .map(Numbering::size_bytes)
            .chain(self.values.iter().map(Chunks::size_bytes));
        parts.chain(self.pairs.iter().map(HashMap::allocation_size)).sum::<usize>()
            + size_of_val(&self.group_of_number[..])
    }

    /// One part of every group's key.
    pub fn part(&mut self, index: usize) -> Vector {
        self.values[index].joined()
    }

    /// `parts` must have at least one row.
    pub fn assign(&mut self, parts: &[Vector]) -> Groups {
        let mut numbers = self.numberings[0].number(&self.collator.keys(&parts[0]));
        for ((part, numbering), pairs) in
            parts[1..].iter().zip(&mut self.numberings[1..]).zip(&mut self.pairs)
        {
            numbers = pair(numbers, numbering.number(&self.collator.keys(part)), pairs);
        }
        let Numbers { mut ids, mut ends } = numbers;

        let start_of = |run: usize| match (&ends, run.checked_sub(1)) {
            (Some(ends), Some(before)) => ends[before],
            _ => run as u32,
        };
        let mut new_rows = Vec::new();
        let is_single = self.pairs.is_empty();
        self.group_of_number.resize(if is_single { self.numberings[0].count() } else { 0 }, UNSEEN);
        for (run, id) in ids.iter_mut().enumerate() {
            if is_single {
                let group = &mut self.group_of_number[*id as usize];
                if *group == UNSEEN {
                    *group = self.count as u32;
                }
                *id = *group;
            }
            if *id as usize == self.count {
                self.count += 1;
                new_rows.push(start_of(run));
            }
        }
        if !new_rows.is_empty() {
            self.values
                .iter_mut()
                .zip(parts)
                .for_each(|(values, part)| values.push(part.take_ascending(&new_rows)));
        }
        if ids.len() > 1 && ids.len() * MIN_RUN_ROWS > parts[0].len() {
            ids = Numbers { ids, ends: ends.take() }.per_row();
        }
        Groups { count: self.count, new_rows, ids, ends }
    }
}

/// Numbers each pair in the order of the rows.
fn pair(left: Numbers, right: Numbers, pairs: &mut HashMap<(u32, u32), u32>) -> Numbers {
    let (left, right, ends) = match (&left.ends, &right.ends) {
        (Some(left_ends), Some(right_ends)) => {
            let ends = Runs::common_ends(&[left_ends, right_ends]);
            let refine = |own_ends, ids| Selection::Indices(&Runs::containing(own_ends, &ends)).gather(ids);
            (refine(left_ends, &left.ids), refine(right_ends, &right.ids), Some(ends.into()))
        }
        _ => (left.per_row(), right.per_row(), None),
    };
    let mut number = |pair| {
        let next = pairs.len() as u32;
        *pairs.entry(pair).or_insert(next)
    };
    Numbers { ids: left.into_iter().zip(right).map(&mut number).collect(), ends }
}
