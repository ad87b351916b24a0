//! Pipelines. `find`, `count` and `distinct` are pipelines too, so one executor runs them all.

mod explain;
mod plan;
mod rewrite;

use std::sync::Arc;

use balde_value::{Document, Fields, Path, Value};

pub use self::explain::Explained;
pub(crate) use self::plan::trace;
use crate::exec::{self, Input, Stream};
use crate::expr::Expr;
use crate::group::Group;
use crate::sort::{Sort, SortKeys};
use crate::stages::{DistinctValues, NestingGuard, Recording, Stage};
use crate::{Code, Context, Parser, Result, Source, ensure, fail};

const MAX_STAGES: usize = 1000;

#[derive(Clone)]
pub struct Pipeline {
    pub(crate) stages: Vec<Stage>,
}

#[derive(Default)]
pub struct Find {
    pub filter: Document,
    pub sort: Document,
    pub projection: Document,
    pub skip: usize,
    /// Zero is no limit.
    pub limit: usize,
}

impl Parser {
    pub fn pipeline(&mut self, specifications: &[Value]) -> Result<Pipeline> {
        ensure!(
            specifications.len() <= MAX_STAGES,
            7749501,
            "a pipeline can have at most {MAX_STAGES} stages"
        );
        let (mut stages, mut builders) = (Vec::new(), 0);
        for (index, specification) in specifications.iter().enumerate() {
            let Value::Document(specification) = specification else {
                fail!(Code::TYPE_MISMATCH, "a stage must be an object, not {}", specification.ty());
            };
            let Some((name, argument)) = specification.first().filter(|_| specification.len() == 1) else {
                fail!(40323, "a stage must have exactly one field");
            };
            let makes_rows = matches!(name.as_str(), "$documents" | "$geoNear");
            ensure!(index == 0 || !makes_rows, 40602, "{name} must be the first stage of its pipeline");
            for stage in self.stage(name, argument)? {
                let builds =
                    !matches!(stage, Stage::Match(_) | Stage::Sort(_) | Stage::Skip(_) | Stage::Limit(_));
                stages.push(stage);
                builders += usize::from(builds);
                if builds && builders % NestingGuard::EVERY_STAGES == 0 {
                    stages.push(Stage::transform(NestingGuard));
                }
            }
        }
        Ok(Pipeline::new(stages))
    }

    fn find_stages(&mut self, find: &Find) -> Result<Vec<Stage>> {
        let (filter, by_distance) = self.filter_with_near(&find.filter)?;
        let mut stages = [vec![Stage::Match(filter.clone())], by_distance].concat();
        match find.sort.get("$natural") {
            _ if find.sort.is_empty() => {}
            Value::Missing => stages
                .push(Stage::Sort(Sort { keys: SortKeys::parse(&find.sort, &self.collator)?, limit: None })),
            direction => match direction.as_exact_i64().filter(|_| find.sort.len() == 1 && stages.len() == 1)
            {
                Some(1) => {}
                Some(-1) => stages.extend(crate::stages::reversal()?),
                _ => fail!(Code::BAD_VALUE, "$natural takes 1 or -1, and goes with no other key or $near"),
            },
        }
        stages.extend((find.skip > 0).then_some(Stage::Skip(find.skip)));
        stages.extend((find.limit > 0).then_some(Stage::Limit(find.limit)));
        if !find.projection.is_empty() {
            stages.extend(self.find_projection(&find.projection, &filter)?);
        }
        Ok(stages)
    }

    pub fn find(&mut self, find: &Find) -> Result<Pipeline> {
        self.find_stages(find).map(Pipeline::new)
    }

    /// Only the projection of a `find`, whose positional operator looks at `filter`.
    pub fn projection_for(&mut self, projection: &Document, filter: &crate::Filter) -> Result<Pipeline> {
        Ok(Pipeline::new(self.find_projection(projection, filter)?.into_iter().collect()))
    }

    /// Gives `{n: count}`, or nothing if no document is found.
    pub fn count_of(&mut self, find: &Find) -> Result<Pipeline> {
        Ok(Pipeline::new([self.find_stages(find)?, self.stage("$count", &"n".into())?].concat()))
    }

    /// Gives `{_id: value}` for each distinct value.
    pub fn distinct(&mut self, key: &str, filter: &Document) -> Result<Pipeline> {
        ensure!(!key.contains('\0'), 31032, "the key of distinct cannot hold a NUL");
        let found = self.find_stages(&Find { filter: filter.clone(), ..Find::default() })?;
        let distinct = vec![
            Stage::transform(DistinctValues(crate::filter::filter_path(key)?)),
            Stage::Group(Group::new(Expr::Field(Path::parse("_id")), Vec::new(), &self.collator)),
        ];
        Ok(Pipeline::new([found, distinct].concat()))
    }
}

impl Pipeline {
    pub(crate) fn new(stages: Vec<Stage>) -> Pipeline {
        Pipeline { stages: rewrite::rewrite(stages) }
    }

    /// Whether the pipeline makes its own rows, and so reads no collection.
    pub fn starts_with_documents(specifications: &[Value]) -> bool {
        specifications.first().is_some_and(|first| !first.field("$documents").is_missing())
    }

    /// Starts the pipeline on `source`. The work is done as the stream is read.
    pub fn open(self, source: &dyn Source, context: &Arc<Context>) -> Result<Box<dyn Stream>> {
        self.open_for(source, Fields::All, context)
    }

    /// Like [`Pipeline::open`], when only `wanted` will be read of the output.
    pub(crate) fn open_for(
        self,
        source: &dyn Source,
        wanted: Fields,
        context: &Arc<Context>,
    ) -> Result<Box<dyn Stream>> {
        let (pipeline, source) = self.through_view(source);
        let (request, mut stages) = plan::plan(pipeline.stages, source.series_fields(), wanted);
        let input = match (stages.first().cloned(), source.rescannable()) {
            (Some(Stage::Reread(stage)), Some(source)) if !request.filter.is_random() => {
                stages.remove(0);
                let recording = Recording::of_scan(source, request.filter, context);
                Input::from_stream(exec::deferred(move || stage.run(&recording)), context)
            }
            _ => Input::from_scan(source.scan(request, context)?, context),
        };
        Pipeline { stages }.open_on(input)
    }

    pub(crate) fn open_on(self, input: Input) -> Result<Box<dyn Stream>> {
        Ok(Box::new(self.stages.into_iter().try_fold(input, open_stage)?))
    }
}

fn open_stage(mut input: Input, stage: Stage) -> Result<Input> {
    let context = input.context().clone();
    let stream: Box<dyn Stream> = match stage {
        Stage::Match(filter) => return Ok(input.then(Arc::new(filter))),
        Stage::Transform(transform) => return Ok(input.then(transform)),
        Stage::Operator(operator) => return operator.open(input),
        Stage::Reread(stage) => exec::deferred(move || stage.run(&Recording::of_input(input)?)),
        Stage::Group(group) => group.open(input),
        Stage::Sort(sort) => sort.open(input),
        Stage::Skip(mut left) => Box::new(move || {
            Ok(input.next()?.map(|batch| {
                let skipped = left.min(batch.len());
                left -= skipped;
                batch.slice(skipped..batch.len())
            }))
        }),
        Stage::Limit(mut left) => Box::new(move || {
            let batch = if left == 0 { None } else { input.next()? };
            Ok(batch.map(|batch| batch.slice(0..left.min(batch.len()))).inspect(|kept| left -= kept.len()))
        }),
    };
    Ok(Input::from_stream(stream, &context))
}
