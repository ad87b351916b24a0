//! `$bucketAuto`. One reading counts the rows, one walks their distinct values in order to find
//! the boundaries, and a last one is a `$bucket` with those.

use std::sync::Arc;

use balde_value::{Fields, Path, Value, doc};

use super::Ranges;
use super::granularity::Granularity;
use crate::exec::Stream;
use crate::expr::Expr;
use crate::group::{Group, OrderUse, Output};
use crate::stages::Stage;
use crate::stages::reread::{Recording, Reread};
use crate::stages::reshape::ReplaceRoot;
use crate::{Options, Parser, Result, ensure, error};

struct Automatic {
    key: Expr,
    count: usize,
    granularity: Option<Granularity>,
    outputs: Vec<Output>,
    parser: Parser,
}

impl Parser {
    pub(in crate::stages) fn bucket_auto(&mut self, argument: &Value) -> Result<Stage> {
        let mut options = Options::of("$bucketAuto", argument, 40240)?;
        let [key, count, granularity, outputs] =
            ["groupBy", "buckets", "granularity", "output"].map(|name| options.take(name));
        options.finish_with(40245)?;
        let count = count.as_exact_i64().filter(|count| (1..=i32::MAX.into()).contains(count));
        let count = count
            .ok_or_else(|| error!(40243, "$bucketAuto needs 'buckets', a positive whole number"))?
            as usize;
        let granularity =
            (!granularity.is_missing()).then(|| Granularity::parse(&granularity)).transpose()?;
        self.group_by("$bucketAuto", &key)?;
        let key = self.expression(&doc! {"$ifNull": vec![key, Value::Null]}.into())?;
        let is_empty = outputs.as_document().is_some_and(|outputs| outputs.is_empty());
        let outputs =
            self.bucket_outputs("$bucketAuto", if is_empty { &Value::Missing } else { &outputs })?;
        Ok(Stage::Reread(Arc::new(Automatic { key, count, granularity, outputs, parser: self.clone() })))
    }

    /// Stages that sort by `key`. Unlike to `$sort`, a key that is an array is one value.
    fn sort_by_whole(&mut self, key: Expr) -> Result<Vec<Stage>> {
        let key = Expr::Object(vec![("value".into(), key)]);
        let keyed = Expr::Object(vec![("key".into(), key), ("row".into(), Expr::Field(Path::default()))]);
        let mut stages = vec![Stage::transform(ReplaceRoot(keyed))];
        stages.extend(self.stage("$sort", &doc! {"key": 1}.into())?);
        stages.push(Stage::transform(ReplaceRoot(Expr::Field(Path::parse("row")))));
        Ok(stages)
    }
}

/// A bucket that is being filled.
struct Open {
    min: Value,
    rows: usize,
    last: Value,
    /// With a granularity, once the bucket is full: the value below which it still takes rows.
    end: Option<Value>,
}

impl Automatic {
    fn parser(&self) -> Parser {
        self.parser.clone()
    }

    fn row_count(&self, input: &Recording) -> Result<usize> {
        let counted = input.read(self.parser().stage("$count", &"n".into())?)?.next()?;
        Ok(counted.and_then(|counted| counted.field("n").get(0).as_exact_i64()).unwrap_or(0) as usize)
    }

    /// Each bucket's lower and upper bound.
    fn bounds(&self, input: &Recording) -> Result<Vec<(Value, Value)>> {
        let wanted_rows = ((self.row_count(input)? as f64 / self.count as f64).round() as usize).max(1);
        let mut parser = self.parser();
        let group = Group::new(
            self.key.clone(),
            parser.bucket_outputs("$bucketAuto", &Value::Missing)?,
            &parser.collator,
        );
        let mut distinct = input.read(
            [vec![Stage::Group(group)], parser.sort_by_whole(Expr::Field(Path::parse("_id")))?].concat(),
        )?;

        let (mut bounds, mut open) = (Vec::new(), None::<Open>);
        while let Some(batch) = distinct.next()? {
            input.context.check()?;
            for (value, rows) in
                batch.field("_id").to_values().iter().zip(batch.field("count").to_values().iter())
            {
                let is_valid =
                    self.granularity.is_none() || value.is_number() && !value.is_nan() && *value >= 0.into();
                ensure!(
                    is_valid,
                    40258,
                    "$bucketAuto with a granularity takes only numbers that are not negative, and got {value}"
                );
                let start = |min| Open { min, rows: 0, last: Value::Missing, end: None };
                let bucket = open.get_or_insert_with(|| {
                    start(self.granularity.as_ref().map_or(value.clone(), |g| g.below(value)))
                });
                if bucket.rows >= wanted_rows && bounds.len() + 1 < self.count {
                    let max = match &self.granularity {
                        None => Some(value.clone()),
                        Some(granularity) if !bucket.last.is_truthy() => Some(granularity.below(value)),
                        Some(granularity) => {
                            Some(bucket.end.get_or_insert_with(|| granularity.above(&bucket.last)).clone())
                                .filter(|end| value >= end)
                        }
                    };
                    if let Some(max) = max {
                        bounds.push((std::mem::replace(bucket, start(max.clone())).min, max));
                    }
                }
                bucket.rows += rows.as_exact_i64().unwrap_or(0) as usize;
                bucket.last = value.clone();
            }
        }
        bounds.extend(open.map(|Open { min, last, end, .. }| {
            (
                min,
                end.unwrap_or_else(|| {
                    self.granularity.as_ref().map_or(last.clone(), |granularity| granularity.above(&last))
                }),
            )
        }));
        Ok(bounds)
    }
}

impl Reread for Automatic {
    fn name(&self) -> &'static str {
        "$bucketAuto"
    }

    fn run(&self, input: &Recording) -> Result<Box<dyn Stream>> {
        let (bounds, mut parser) = (self.bounds(input)?, self.parser());
        let boundaries =
            bounds.iter().skip(1).map(|(min, _)| parser.collator.key(min).into_owned()).collect();
        let ids = bounds
            .into_iter()
            .map(|(min, max)| doc! {"min": min, "max": max}.into())
            .chain([Value::Null])
            .collect();
        let mut stages = Vec::new();
        if self.outputs.iter().any(|output| output.order_use() != OrderUse::None) {
            // The rows of a bucket come in the order of their keys.
            stages = parser.sort_by_whole(self.key.clone())?;
        }
        stages.extend(Ranges { boundaries, ids }.into_stages(
            self.key.clone(),
            self.outputs.clone(),
            &mut parser,
        )?);
        input.read(stages)
    }

    fn needs(&self) -> Fields {
        Group::new(self.key.clone(), self.outputs.clone(), &self.parser.collator).needs()
    }
}
