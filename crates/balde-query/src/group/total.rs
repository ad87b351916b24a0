//! `$sum` and `$avg`.

use std::sync::Arc;

use balde_value::vector::{Docs, Ints, Sum, Summary};
use balde_value::{DoubleSum, Type, Value, Vector};

use super::accumulator::{Accumulator, Aggregate};
use super::keys::Groups;
use crate::expr::{Expr, Scope};
use crate::numbers::Total;
use crate::{Context, Result};

#[derive(Clone, Copy)]
pub enum Totals {
    Sum,
    Mean,
}

impl Aggregate for Totals {
    fn start(&self, _: &Arc<Context>) -> Box<dyn Accumulator> {
        Box::new(Totaller { result: *self, totals: Vec::new() })
    }

    fn reads_statistics(&self) -> bool {
        true
    }

    fn state_from(&self, summary: &Summary) -> Option<Vector> {
        let mut total = Total::default();
        for part in summary.0.iter().filter(|part| part.ty.is_number()) {
            match part.sum {
                Sum::Int(sum) => total.add_ints(part.ty, sum, part.count),
                Sum::Double(sum) => total.add_doubles(sum, part.count),
                Sum::Unknown => return None,
            }
        }
        Some(to_states(&[total]))
    }
}

struct Totaller {
    result: Totals,
    totals: Vec<Total>,
}

fn to_states(totals: &[Total]) -> Vector {
    let ints = |part: fn(&Total) -> i64| {
        Vector::Ints(Ints::new(Type::Int64, &totals.iter().map(part).collect::<Vec<_>>()))
    };
    let doubles = |part: fn(&Total) -> f64| Vector::Doubles(totals.iter().map(part).collect());
    let decimals = match totals.iter().any(|total| total.decimals.is_some()) {
        true => {
            Vector::Values(totals.iter().map(|total| total.decimals.as_deref().copied().into()).collect())
        }
        false => Vector::missing(totals.len()),
    };
    let fields = [
        ("low", ints(|total| total.ints as i64)),
        ("high", ints(|total| (total.ints >> 64) as i64)),
        ("sum", doubles(|total| total.doubles.sum)),
        ("error", doubles(|total| total.doubles.error)),
        ("count", ints(|total| total.count)),
        ("widest", ints(|total| total.widest as i64)),
        ("decimals", decimals),
    ];
    Vector::Docs(Docs::new(totals.len(), fields.map(|(name, values)| (name.into(), values))))
}

fn from_states(states: &Vector) -> Vec<Total> {
    let [low, high, sum, error, count, widest, decimals] =
        ["low", "high", "sum", "error", "count", "widest", "decimals"].map(|name| states.field(name));
    let int = |values: &Vector, row| values.get(row).as_integer_like().unwrap_or_default();
    let double = |values: &Vector, row| values.get(row).as_f64().unwrap_or_default();
    let total = |row| Total {
        ints: i128::from(int(&high, row)) << 64 | i128::from(int(&low, row) as u64),
        doubles: DoubleSum { sum: double(&sum, row), error: double(&error, row) },
        decimals: decimals.get(row).as_decimal().map(Box::new),
        count: int(&count, row),
        widest: Type::from_byte(int(&widest, row) as u8).unwrap_or(Type::Int32),
    };
    (0..states.len()).map(total).collect()
}

impl Totaller {
    fn add(&mut self, groups: &Groups, values: &Vector) {
        let totals = &mut self.totals[..];
        match (values, groups.runs()) {
            _ if values.uniform_type().is_some_and(|ty| !ty.is_number()) => {}
            (Vector::Const(value @ (Value::Int32(_) | Value::Int64(_)), _), _) => {
                let (ty, int) = (value.ty(), i128::from(value.as_integer_like().unwrap_or_default()));
                groups.for_each_range(|group, rows| {
                    totals[group].add_ints(ty, int * rows.len() as i128, rows.len())
                });
            }
            (Vector::Ints(ints), Some(runs)) => {
                runs.for_each(|(group, rows)| {
                    totals[group].add_ints(ints.ty, ints.sum(rows.clone()), rows.len())
                });
            }
            (Vector::Ints(ints), None) => {
                groups.for_each(&ints.to_vec(), |group, &int| totals[group].add_ints(ints.ty, int.into(), 1));
            }
            (Vector::Doubles(doubles), Some(runs)) => {
                runs.for_each(|(group, rows)| {
                    totals[group].add_doubles(DoubleSum::of(&doubles[rows.clone()]), rows.len())
                });
            }
            (Vector::Doubles(doubles), None) => {
                groups.for_each(doubles, |group, &double| totals[group].add_double(double))
            }
            (Vector::Union(union), _) => {
                union.parts().iter().for_each(|part| self.add(&groups.within(part), &part.values))
            }
            (Vector::Runs(_) | Vector::Dict(_) | Vector::Const(Value::Double(_), _), _) => {
                self.add(groups, &values.flatten())
            }
            _ => groups.for_each(&values.to_values(), |group, value| totals[group].add(value)),
        }
    }
}

impl Accumulator for Totaller {
    fn update(&mut self, groups: &Groups, argument: &Expr, scope: &Scope) -> Result<()> {
        self.totals.resize_with(groups.count, Total::default);
        self.add(groups, &argument.evaluate(scope)?);
        Ok(())
    }

    fn merge(&mut self, groups: &Groups, states: &Vector) -> Result<()> {
        self.totals.resize_with(groups.count, Total::default);
        groups.for_each(&from_states(states), |group, state| self.totals[group].merge(state));
        Ok(())
    }

    fn into_states(self: Box<Self>) -> Vector {
        to_states(&self.totals)
    }

    fn finish(self: Box<Self>) -> Result<Vector> {
        Ok(Vector::from_values(match self.result {
            Totals::Sum => self.totals.iter().map(Total::sum).collect(),
            Totals::Mean => self.totals.iter().map(Total::mean).collect(),
        }))
    }

    fn size_bytes(&self) -> usize {
        self.totals.capacity() * size_of::<Total>()
    }
}
