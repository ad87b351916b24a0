//! `$bucket`, `$bucketAuto` and `$sortByCount`, which are all a group and a sort.

mod automatic;
mod granularity;

use balde_value::vector::Lanes;
use balde_value::{Document, Value, Vector, doc};

use super::Stage;
use crate::expr::{Comparison, Expr, Function};
use crate::group::{Group, Output};
use crate::{Collator, Options, Parser, Result, ensure, error};

/// Finds the range that a value is in.
struct Ranges {
    /// Ascending collation keys.
    boundaries: Vec<Value>,
    /// The result for each number of boundaries that a value has reached. Missing is an error.
    ids: Vec<Value>,
}

impl Function for Ranges {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        let id = &self.ids[self.boundaries.partition_point(|boundary| *boundary <= arguments[0])];
        ensure!(
            !id.is_missing(),
            7158303,
            "a value lies outside the boundaries of $bucket, which has no default"
        );
        Ok(id.clone())
    }

    fn kernel(&self, arguments: &[Vector]) -> Option<Vector> {
        // Beyond this a search for each row is quicker than a comparison with each boundary.
        const MAX_BOUNDARIES: usize = 200;
        const REACHES: Comparison = Comparison { less: false, equal: true, greater: true };
        if self.boundaries.len() > MAX_BOUNDARIES {
            return None;
        }
        let mut codes = vec![0u8; arguments[0].len()];
        for boundary in &self.boundaries {
            let reached = REACHES.typed_rows(&arguments[0], boundary)?.to_bytes();
            codes.iter_mut().zip(reached).for_each(|(code, reached)| *code += reached);
        }
        let fails = |code: usize| self.ids[code].is_missing() && codes.contains(&(code as u8));
        (!fails(0) && !fails(self.boundaries.len()))
            .then(|| Vector::dict(Lanes::U8(codes.into()), Vector::Values(self.ids.clone().into())))
    }
}

impl Ranges {
    /// The stages that group by the range of `key` and put the groups in order.
    fn into_stages(self, key: Expr, outputs: Vec<Output>, parser: &mut Parser) -> Result<Vec<Stage>> {
        let group =
            Group::new(Expr::call(self, vec![parser.collator.key_of(key)]), outputs, &Collator::default());
        Ok([vec![Stage::Group(group)], parser.stage("$sort", &doc! {"_id": 1}.into())?].concat())
    }
}

impl Parser {
    fn group_by(&mut self, stage: &str, key: &Value) -> Result<Expr> {
        let name =
            key.as_str().or(key.as_document().and_then(Document::first).map(|(name, _)| name.as_str()));
        ensure!(
            name.is_some_and(|name| name.starts_with('$')),
            40202,
            "{stage} groups by a path that starts with '$', or an operator"
        );
        self.expression(key)
    }

    fn bucket_outputs(&mut self, stage: &str, outputs: &Value) -> Result<Vec<Output>> {
        let outputs = match outputs {
            Value::Missing => &doc! {"count": doc! {"$sum": 1}},
            _ => outputs
                .as_document()
                .ok_or_else(|| error!(40196, "the output of {stage} must be an object"))?,
        };
        let mut group = doc! {"_id": Value::Null};
        ensure!(!outputs.contains("_id"), 15948, "the output of {stage} cannot name _id");
        group.extend(outputs.clone());
        Ok(self.group(&group.into())?.outputs)
    }

    pub(super) fn bucket(&mut self, argument: &Value) -> Result<Vec<Stage>> {
        let mut options = Options::of("$bucket", argument, 40201)?;
        let [key, boundaries, default, outputs] =
            ["groupBy", "boundaries", "default", "output"].map(|name| options.take(name));
        options.finish_with(40197)?;
        let mut constant = |value: &Value| match self.expression(value)? {
            Expr::Const(value) => Ok(value),
            _ => Err(error!(
                40191,
                "the boundaries and the default of $bucket must be constants, and {value} is not"
            )),
        };
        let default = constant(&default)?;
        let mut ids =
            boundaries.as_array().unwrap_or_default().iter().map(constant).collect::<Result<Vec<_>>>()?;
        let key_of = |value: &Value| self.collator.key(value).into_owned();
        let boundaries: Vec<Value> = ids.iter().map(key_of).collect();
        let [first, .., last] = &boundaries[..] else {
            return Err(error!(40192, "$bucket needs an array of at least two boundaries"));
        };
        let ascends = boundaries.is_sorted_by(|a, b| a < b && a.ty().rank() == b.ty().rank());
        ensure!(ascends, 40194, "the boundaries of $bucket must be of one type, and ascend");
        let is_apart = default.is_missing() || !(first..last).contains(&&key_of(&default));
        ensure!(is_apart, 40199, "the default of $bucket must lie outside its boundaries");

        ids.insert(0, default.clone());
        ids[boundaries.len()] = default;
        let (key, outputs) = (self.group_by("$bucket", &key)?, self.bucket_outputs("$bucket", &outputs)?);
        Ranges { boundaries, ids }.into_stages(key, outputs, self)
    }

    pub(super) fn sort_by_count(&mut self, key: &Value) -> Result<Vec<Stage>> {
        self.group_by("$sortByCount", key)?;
        let group = self.stage("$group", &doc! {"_id": key.clone(), "count": doc! {"$sum": 1}}.into())?;
        Ok([group, self.stage("$sort", &doc! {"count": -1}.into())?].concat())
    }
}
