//! `sort: {$natural: -1}`: rows are numbered and sorted by their numbers, so a limit keeps few.

use std::sync::Arc;

use balde_value::vector::Ints;
use balde_value::{Fields, Type, Vector};

use super::{Operator, Stage};
use crate::exec::{Input, Stream};
use crate::projection::{HiddenKey, Projection};
use crate::{Direction, Result};

const NUMBER: HiddenKey = HiddenKey("$natural.number");

struct Numbering;

impl Operator for Numbering {
    fn name(&self) -> &'static str {
        "$natural"
    }

    fn open(self: Arc<Self>, mut input: Input) -> Result<Input> {
        let (context, mut count) = (input.context().clone(), 0);
        let number = move || {
            Ok(input.next()?.map(|batch| {
                let numbers: Vec<i64> = (count..).take(batch.len()).collect();
                count += batch.len() as i64;
                NUMBER.set(&batch, Vector::Ints(Ints::new(Type::Int64, &numbers)))
            }))
        };
        Ok(Input::from_stream(Box::new(number), &context))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        wanted.clone()
    }
}

pub fn reversal() -> Result<Vec<Stage>> {
    let removal = Projection::adding(vec![NUMBER.removal()])?;
    Ok(vec![Stage::operator(Numbering), NUMBER.sort(Direction::Descending), Stage::transform(removal)])
}
