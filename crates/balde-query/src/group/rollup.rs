//! A pipeline whose `$group` is by periods of time, so that its partial states can be stored by period.

use std::sync::Arc;

use balde_value::vector::Docs;
use balde_value::{Fields, Str, Value, Vector};

use super::{Group, Groups, OrderUse, Output, STATES};
use crate::expr::{Expr, Scope, Variation};
use crate::pipeline::trace;
use crate::stages::Stage;
use crate::{Code, Context, Filter, Parser, Pipeline, Result, SeriesFields, ensure, error};

const REFUSED: Code = Code::INVALID_OPTIONS;
const PER_DOCUMENT: [&str; 8] =
    ["$match", "$project", "$addFields", "$set", "$unset", "$replaceRoot", "$replaceWith", "$unwind"];
const UNSTEADY: [&str; 5] = ["$rand", "$sampleRate", "$$NOW", "$$CLUSTER_TIME", "$$USER_ROLES"];

/// The stages up to the `$group`.
#[derive(Clone)]
pub struct Rollup {
    before: Vec<Stage>,
    group: Group,
    /// The part of the key that is the period, and that in terms of a measurement's time.
    part: usize,
    period: Expr,
    time_field: Str,
}

fn mentions(value: &Value, word: &str) -> bool {
    match value {
        Value::String(text) => word.starts_with("$$") && text.starts_with(word),
        Value::Array(items) => items.iter().any(|item| mentions(item, word)),
        Value::Document(fields) => fields.iter().any(|(name, field)| name == word || mentions(field, word)),
        _ => false,
    }
}

impl Rollup {
    /// The field, beside `_id`, of a row of states.
    pub const STATES: &str = STATES;

    /// How many of a rollup's stages are its own. The others run on what it gives.
    pub fn stage_count(specifications: &[Value]) -> Result<usize> {
        let place = specifications.iter().position(|stage| !stage.field("$group").is_missing());
        place.map(|place| place + 1).ok_or_else(|| error!(REFUSED, "a rollup needs a $group"))
    }

    pub fn parse(parser: &mut Parser, specifications: &[Value], series: &SeriesFields) -> Result<Rollup> {
        let own = &specifications[..Rollup::stage_count(specifications)?];
        for (name, _) in own[..own.len() - 1].iter().filter_map(|stage| stage.as_document()?.first()) {
            ensure!(
                PER_DOCUMENT.contains(&name.as_str()),
                REFUSED,
                "{name} cannot come before a rollup's $group, where only {PER_DOCUMENT:?} can"
            );
        }
        for word in UNSTEADY {
            let is_used = own.iter().any(|stage| mentions(stage, word));
            ensure!(
                !is_used,
                REFUSED,
                "a rollup cannot use {word} up to its $group, since its value changes"
            );
        }
        let (before, group) = (
            parser.pipeline(&own[..own.len() - 1])?.stages,
            parser.group(own[own.len() - 1].field("$group"))?,
        );
        for output in &group.outputs {
            ensure!(
                matches!(output.order_use(), OrderUse::None | OrderUse::Ties { .. }),
                REFUSED,
                "the accumulator of '{}' depends on the order of rows, so its states cannot be merged; use $top or $bottom",
                output.name
            );
        }
        let (context, truncates) =
            (parser.context.clone(), own.iter().any(|stage| mentions(stage, "$dateTrunc")));
        let by_part = |(part, key): (usize, &Expr)| {
            let period = trace(key, &before).filter(|period| {
                truncates && !period.is_time(series) && period.variation(series) == Variation::WithTime
            })?;
            let rollup = Rollup {
                before: before.clone(),
                group: group.clone(),
                part,
                period,
                time_field: series.time.clone(),
            };
            rollup.period_of(0, &context).map(|_| rollup)
        };
        group.key_parts.iter().enumerate().find_map(by_part).ok_or_else(|| {
            error!(REFUSED, "the _id of a rollup's $group must be or hold a $dateTrunc of '${}', with a constant unit, and a zone whose clocks were never set back across a midnight", series.time)
        })
    }

    /// It never falls as `ms` rises. Nothing for a time that is out of the calendar's range.
    pub fn period_of(&self, ms: i64, context: &Context) -> Option<i64> {
        let row = Vector::Docs(Docs::new(1, [(self.time_field.clone(), Vector::Const(Value::Date(ms), 1))]));
        let period = self.period.evaluate(&Scope::new(&row, context)).ok()?.get(0);
        if let Value::Date(ms) = period { Some(ms) } else { None }
    }

    /// The period of each row of states or of results.
    pub fn periods(&self, rows: &Vector) -> Vector {
        self.group.parts_of(rows.field("_id")).swap_remove(self.part)
    }

    /// The first and the last period whose results can pass.
    pub fn periods_for(&self, filter: &Filter) -> (i64, i64) {
        let name = self.group.key_names.as_ref().map(|names| names[self.part].as_str());
        let (first, last, _) = filter.date_bounds(&Vec::from_iter(["_id"].into_iter().chain(name)));
        (first, last)
    }

    /// With only the outputs that are `wanted`.
    pub fn narrowed_to(&self, wanted: &Fields) -> Rollup {
        let mut narrow = self.clone();
        narrow.group.outputs.retain(|output| wanted.get(&output.name).is_some());
        narrow
    }

    /// From the measurements that pass `filter` to results, or to states.
    pub fn of_measurements(&self, filter: Filter, gives_states: bool) -> Pipeline {
        let group = Stage::Group(Group { gives_states, ..self.group.clone() });
        Pipeline::new([vec![Stage::Match(filter)], self.before.clone(), vec![group]].concat())
    }

    /// From states, of which several may have one key, to results or to one state for each key.
    pub fn of_states(&self, gives_states: bool) -> Pipeline {
        Pipeline::new(vec![Stage::Group(Group { takes_states: true, gives_states, ..self.group.clone() })])
    }

    /// Those of the `$group` beside `_id`, in order.
    pub fn output_names(&self) -> impl Iterator<Item = &Str> {
        self.group.outputs.iter().map(|output| &output.name)
    }

    /// The outputs of states that each have a key of their own.
    pub fn finish(&self, rows: &Vector, context: &Arc<Context>) -> Result<Vector> {
        let (keys, states, groups) = (rows.field("_id"), rows.field(STATES), Groups::one_each(rows.len()));
        let finish = |output: &Output| {
            let mut accumulator = output.aggregate.start(context);
            if let Some(n) = output.aggregate.n() {
                accumulator.begin(&n.evaluate(&Scope::new(&keys, context))?)?;
            }
            accumulator.merge(&groups, &states.field(&output.name))?;
            Ok((output.name.clone(), accumulator.finish()?))
        };
        Ok(Vector::Docs(Docs::new(
            rows.len(),
            self.group.outputs.iter().map(finish).collect::<Result<Vec<_>>>()?,
        )))
    }
}
