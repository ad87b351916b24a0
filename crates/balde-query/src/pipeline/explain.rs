//! What `explain` shows of a plan.

use std::sync::Arc;

use balde_value::{Document, Fields, Value, doc};

use super::Pipeline;
use crate::exec::Stream;
use crate::stages::Stage;
use crate::{Context, Direction, Result, Source};

/// A pipeline that is ready to run, and how it will.
pub struct Explained {
    pub scan: Document,
    /// The stages that are left after the scan has taken what it can.
    pub stages: Vec<Document>,
    pub stream: Box<dyn Stream>,
}

impl Pipeline {
    pub fn explain(self, source: &dyn Source, context: &Arc<Context>) -> Result<Explained> {
        let (pipeline, source) = self.through_view(source);
        let (request, stages) =
            super::plan::plan(pipeline.stages.clone(), source.series_fields(), Fields::All);
        let scan = source.describe(request, context)?;
        Ok(Explained {
            scan,
            stages: stages.iter().map(Stage::describe).collect(),
            stream: pipeline.open(source, context)?,
        })
    }
}

impl Stage {
    fn describe(&self) -> Document {
        let reads = || doc! {"reads": self.needs(Fields::NONE).describe()};
        let (name, details): (&str, Value) = match self {
            Stage::Match(_) => ("$match", reads().into()),
            Stage::Transform(transform) => (transform.name(), reads().into()),
            Stage::Operator(operator) => (operator.name(), reads().into()),
            Stage::Reread(stage) => (stage.name(), reads().into()),
            Stage::Group(group) => {
                let mut details = reads();
                details.push("mayUseStatistics", group.from_statistics.is_some());
                details.push("stopsAfterGroups", group.early_stop.as_ref().map(|stop| stop.groups as i64));
                ("$group", details.into())
            }
            Stage::Sort(sort) => {
                let sign = |direction| if direction == Direction::Ascending { 1 } else { -1 };
                let keys = sort
                    .keys
                    .paths
                    .iter()
                    .map(|(path, direction)| (path.to_string().into(), sign(*direction).into()));
                (
                    "$sort",
                    doc! {"sortKey": keys.collect::<Document>(), "limit": sort.limit.map(|rows| rows as i64)}
                        .into(),
                )
            }
            Stage::Skip(rows) => ("$skip", (*rows as i64).into()),
            Stage::Limit(rows) => ("$limit", (*rows as i64).into()),
        };
        Document::from_iter([(name.into(), details)])
    }
}
