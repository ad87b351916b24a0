//! Functions whose result follows from the row and one value that is carried along its partition.

use balde_value::vector::Ints;
use balde_value::{Decimal, Type, Value, Vector};

use super::numeric::{Column, Number, Real, Results};
use super::pass::Evaluator;
use super::rows::{NO_ROW, Rows, changes, pick, present};
use crate::sort::SortKeys;
use crate::{Context, Result};

pub trait Scan: Send {
    fn scan(&mut self, rows: &Rows) -> Result<Vector>;
}

pub struct Running<S> {
    scan: S,
    results: Option<Vector>,
}

impl<S: Scan> Running<S> {
    pub fn new(scan: S) -> Running<S> {
        Running { scan, results: None }
    }
}

impl<S: Scan> Evaluator for Running<S> {
    fn push(&mut self, rows: Option<Rows>, _context: &Context) -> Result<()> {
        self.results = rows.map(|rows| self.scan.scan(&rows)).transpose()?;
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Vector>> {
        Ok(self.results.take())
    }

    fn size_bytes(&self) -> usize {
        size_of::<S>()
    }
}

/// `$rank`, `$denseRank` and `$documentNumber`. The arguments are the documents.
#[derive(Clone)]
pub struct Rank {
    /// Rows that tie by these share a rank.
    ties: Option<SortKeys>,
    is_dense: bool,
    last_key: Value,
    count: i64,
    rank: i64,
}

impl Rank {
    pub fn new(ties: Option<SortKeys>, is_dense: bool) -> Rank {
        Rank { ties, is_dense, last_key: Value::Missing, count: 0, rank: 0 }
    }
}

impl Scan for Rank {
    fn scan(&mut self, rows: &Rows) -> Result<Vector> {
        let keys = self.ties.as_ref().map(|keys| keys.values(&rows.arguments)).transpose()?;
        let changes = keys.as_ref().map(|keys| {
            let (keys, mut changes) = (&keys[0], changes(&keys[0], rows.partitions()));
            if std::mem::replace(&mut self.last_key, keys.get(keys.len() - 1)) != keys.get(0) {
                changes.set(0);
            }
            changes
        });
        let (mut count, mut rank) = (self.count, self.rank);
        let ranks = (0..rows.len()).map(|row| {
            count += 1;
            if rows.starts.get(row) {
                (count, rank) = (1, 1);
            } else if changes.as_ref().is_none_or(|changes| changes.get(row)) {
                rank = if self.is_dense { rank + 1 } else { count };
            }
            rank
        });
        let ranks: Vec<i64> = ranks.collect();
        let may_overflow = self.count + rows.len() as i64 > i32::MAX.into();
        (self.count, self.rank) = (count, rank);
        Ok(match may_overflow {
            true => Results::collect(ranks.into_iter(), Value::narrowest),
            false => Vector::Ints(Ints::new(Type::Int32, &ranks)),
        })
    }
}

/// `$locf`: the last value that was not null.
#[derive(Clone)]
pub struct CarryForward(pub Value);

impl Scan for CarryForward {
    fn scan(&mut self, rows: &Rows) -> Result<Vector> {
        let (values, known) = (&rows.arguments, present(&rows.arguments));
        let mut results = values.clone();
        if !known.all() {
            let mut source = NO_ROW;
            let sources = (0..rows.len()).map(|row| {
                let inherited = if rows.starts.get(row) { NO_ROW } else { source };
                source = if known.get(row) { row as u32 } else { inherited };
                source
            });
            let carried = known.ones().take(1).chain(rows.starts.ones().take(1)).min().unwrap_or(rows.len());
            results = pick(values, sources.skip(carried).collect(), &Value::Null);
            if carried > 0 {
                results = Vector::concat(&[Vector::Const(self.0.clone(), carried), results]);
            }
        }
        self.0 = results.get(rows.len() - 1);
        Ok(results)
    }
}

/// `$expMovingAvg`. Rows that are not numbers repeat the result before them.
#[derive(Clone)]
pub struct ExponentialMean {
    /// The weight of the newest value.
    alpha: Decimal,
    mean: Option<Number>,
    has_decimal: bool,
}

impl ExponentialMean {
    pub fn new(alpha: Decimal) -> ExponentialMean {
        ExponentialMean { alpha, mean: None, has_decimal: false }
    }

    fn run<R: Real>(&mut self, rows: &Rows, column: &Column<R>) -> Vector {
        let [alpha, rest] =
            [self.alpha, Decimal::from(1) - self.alpha].map(|weight| R::from_number(Number::Decimal(weight)));
        let (mut mean, mut has_decimal) = (self.mean.map(R::from_number), self.has_decimal);
        let results = Results::collect(0..rows.len(), |row| {
            if rows.starts.get(row) {
                (mean, has_decimal) = (None, false);
            }
            if let Some(value) = column.number(row) {
                mean = Some(mean.map_or(value, |mean| value * alpha + mean * rest));
                has_decimal |= column.types[row] == Type::Decimal;
            }
            mean.map_or(Value::Null, |mean| if has_decimal { mean.into() } else { mean.to_f64().into() })
        });
        (self.mean, self.has_decimal) = (mean.map(R::to_number), has_decimal);
        results
    }
}

impl Scan for ExponentialMean {
    fn scan(&mut self, rows: &Rows) -> Result<Vector> {
        let values = &rows.arguments;
        Ok(match self.has_decimal || values.has_type(&|ty| ty == Type::Decimal).any() {
            true => self.run(rows, &Column::<Number>::of(values)),
            false => self.run(rows, &Column::rounded(values)),
        })
    }
}
