//! Functions that give some of a window's values: `$push`, `$addToSet`, their forms for arrays,
//! the N forms, and the `$top` and `$bottom` forms.

use std::collections::BTreeSet;
use std::ops::Range;

use balde_value::vector::Bitmap;
use balde_value::{Type, Value, Vector};

use super::ends::end_rows;
use super::slider::{Change, follow};
use crate::group::items_of;
use crate::sort::{SortKeys, codes};
use crate::window::frames::Frame;
use crate::window::rows::{Rows, VALUE_FIELD, present};
use crate::window::sliding::{Kernel, WindowFunction};
use crate::{Code, Collator, Context, Result, ensure};

/// A kernel stops once its arrays have this many items between them.
const MAX_ITEMS_PER_CALL: usize = 1 << 16;

/// A kernel whose results may be long arrays.
pub fn list_kernel(mut result: impl FnMut(Frame) -> Value + Send + 'static) -> Kernel {
    Box::new(move |frames| {
        let (mut results, mut items) = (Vec::new(), 0);
        for &frame in frames {
            let result = result(frame);
            items += result.as_array().map_or(0, <[Value]>::len);
            results.push(result);
            if items >= MAX_ITEMS_PER_CALL {
                break;
            }
        }
        Ok(Vector::from_values(results))
    })
}

#[derive(Clone, Copy)]
pub struct Push;

impl WindowFunction for Push {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let exists = rows.arguments.has_type(&|ty| ty != Type::Missing);
        let (values, rows) = (rows.arguments.filter(&exists).to_values(), exists.to_indices());
        Ok(list_kernel(move |frame| {
            let [start, end] = [frame.start, frame.end].map(|edge| rows.partition_point(|&row| row < edge));
            values[start..end].iter().cloned().collect()
        }))
    }
}

/// `$firstN` and `$lastN`.
#[derive(Clone, Copy)]
pub struct EndN {
    pub count: usize,
    pub is_last: bool,
}

impl WindowFunction for EndN {
    fn prepare(&self, rows: &Rows, _context: &Context) -> Result<Kernel> {
        let (values, EndN { count, is_last }) = (rows.arguments.or_null().to_values(), *self);
        Ok(list_kernel(move |frame| {
            end_rows(frame.rows(), count, is_last).map(|row| values[row as usize].clone()).collect()
        }))
    }

    fn settle(&mut self, _rows: &Rows, settled: Range<usize>, _context: &Context) -> Result<Vec<u32>> {
        Ok(end_rows(settled, self.count, self.is_last).collect())
    }
}

/// Functions that keep the window's rows in an order of their own.
#[derive(Clone)]
pub enum Ordered {
    /// `$addToSet`.
    Distinct(Collator),
    /// `$minN` and `$maxN`.
    Extremes { count: usize, is_max: bool, collator: Collator },
    /// Without a count it gives one value and not an array. The arguments are documents.
    Top { count: Option<usize>, is_bottom: bool, keys: SortKeys },
}

/// The rows of a window by their codes. A row without one does not take part.
struct SortedWindow {
    codes: Vec<Option<u64>>,
    held: Range<usize>,
    rows: BTreeSet<(u64, u32)>,
}

impl SortedWindow {
    fn slide(&mut self, window: Range<usize>) -> &BTreeSet<(u64, u32)> {
        follow(&mut self.held, window, |change, row| {
            match (change, self.codes[row]) {
                (Change::Enters, Some(code)) => self.rows.insert((code, row as u32)),
                (Change::Leaves, Some(code)) => self.rows.remove(&(code, row as u32)),
                (_, None) => false,
            };
        });
        &self.rows
    }
}

impl Ordered {
    fn window(&self, arguments: &Vector, context: &Context) -> Result<SortedWindow> {
        let coded = |collator: &Collator, mask: u64, entrants: Bitmap| {
            let codes = codes(&collator.keys(&arguments.or_null())).into_iter().enumerate();
            codes.map(|(row, code)| entrants.get(row).then_some(code ^ mask)).collect()
        };
        let codes = match self {
            Ordered::Distinct(collator) => coded(collator, 0, arguments.has_type(&|ty| ty != Type::Missing)),
            Ordered::Extremes { is_max, collator, .. } => {
                coded(collator, if *is_max { u64::MAX } else { 0 }, present(arguments))
            }
            Ordered::Top { keys, .. } => {
                let mut places = vec![None; arguments.len()];
                let order = keys.order(arguments, None, context)?;
                order.into_iter().zip(0..).for_each(|(row, place)| places[row as usize] = Some(place));
                places
            }
        };
        Ok(SortedWindow { codes, held: 0..0, rows: BTreeSet::new() })
    }

    /// The rows whose values make the result, in its order.
    fn choose(&self, sorted: &BTreeSet<(u64, u32)>) -> Vec<u32> {
        let rows = sorted.iter().map(|&(_, row)| row);
        match *self {
            Ordered::Distinct(_) => {
                let next_value = |&&(code, _): &&(u64, u32)| sorted.range((code, u32::MAX)..).next();
                std::iter::successors(sorted.first(), next_value).map(|&(_, row)| row).collect()
            }
            Ordered::Extremes { count, .. } => rows.take(count).collect(),
            Ordered::Top { count, is_bottom: false, .. } => rows.take(count.unwrap_or(1)).collect(),
            Ordered::Top { count, is_bottom: true, .. } => {
                let mut rows: Vec<u32> = rows.rev().take(count.unwrap_or(1)).collect();
                rows.reverse();
                rows
            }
        }
    }
}

impl WindowFunction for Ordered {
    fn prepare(&self, rows: &Rows, context: &Context) -> Result<Kernel> {
        let (mut window, function) = (self.window(&rows.arguments, context)?, self.clone());
        let values = match self {
            Ordered::Top { .. } => rows.arguments.field(VALUE_FIELD).or_null().to_values(),
            _ => rows.arguments.to_values(),
        };
        Ok(list_kernel(move |frame| {
            let rows = function.choose(window.slide(frame.rows()));
            let mut chosen = rows.into_iter().map(|row| values[row as usize].clone());
            if let Ordered::Top { count: None, .. } = function {
                chosen.next().unwrap_or(Value::Null)
            } else {
                chosen.collect()
            }
        }))
    }

    fn settle(&mut self, rows: &Rows, settled: Range<usize>, context: &Context) -> Result<Vec<u32>> {
        let mut chosen = self.choose(self.window(&rows.arguments, context)?.slide(settled));
        chosen.sort_unstable();
        Ok(chosen)
    }
}

/// A function over the items of the arrays in a window: `$concatArrays` and `$setUnion`.
#[derive(Clone)]
pub struct OfItems<F> {
    pub name: &'static str,
    pub function: F,
}

impl<F: WindowFunction> WindowFunction for OfItems<F> {
    fn prepare(&self, rows: &Rows, context: &Context) -> Result<Kernel> {
        let (mut items, mut offsets) = (Vec::new(), vec![0]);
        for array in rows.arguments.to_values().iter() {
            items.extend_from_slice(items_of(self.name, array)?);
            // Rows can share one array, so its items were not counted for each.
            let fits = size_of_val(&items[..]) <= context.share_bytes();
            ensure!(
                fits,
                Code::EXCEEDED_MEMORY_LIMIT,
                "{} has too many items for the query's memory",
                self.name
            );
            offsets.push(items.len() as u32);
        }
        if items.is_empty() {
            return Ok(list_kernel(|_| Vec::<Value>::new().into()));
        }
        let (positions, starts) = (Vector::missing(items.len()), Bitmap::zeros(items.len()));
        let mut kernel = self
            .function
            .prepare(&Rows { arguments: Vector::Values(items.into()), positions, starts }, context)?;
        Ok(Box::new(move |frames| {
            let of_items = |frame: &Frame| Frame {
                start: offsets[frame.start as usize],
                end: offsets[frame.end as usize],
                ..*frame
            };
            kernel(&frames.iter().map(of_items).collect::<Vec<_>>())
        }))
    }
}
