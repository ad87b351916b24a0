//! `$unionWith`: the input, and then another collection's documents.

use std::sync::Arc;

use balde_value::{Fields, Value};

use crate::exec::{self, Input, Stream};
use crate::stages::{Operator, Stage};
use crate::{Code, Filter, Options, Parser, Pipeline, Result, Source, ensure};

#[derive(Clone)]
struct UnionWith {
    source: Arc<dyn Source>,
    stages: Vec<Stage>,
    wanted: Fields,
}

impl Parser {
    pub(in crate::stages) fn union_with(&mut self, argument: &Value) -> Result<Stage> {
        let (name, stages) = match argument {
            Value::String(name) => (Some(name.clone()), Vec::new()),
            _ => {
                let mut options = Options::of("$unionWith", argument, Code::FAILED_TO_PARSE)?;
                let given = (options.string("coll")?, options.array("pipeline")?.unwrap_or_default());
                options.finish().map(|()| given)?
            }
        };
        let has_rows = name.is_some() || Pipeline::starts_with_documents(&stages);
        ensure!(
            has_rows,
            Code::FAILED_TO_PARSE,
            "$unionWith needs 'coll', unless its pipeline starts with $documents"
        );
        let (source, mut parser) = self.enter(name.as_deref())?;
        Ok(Stage::operator(UnionWith {
            source,
            stages: parser.pipeline(&stages)?.stages,
            wanted: Fields::All,
        }))
    }
}

impl Operator for UnionWith {
    fn name(&self) -> &'static str {
        "$unionWith"
    }

    fn open(self: Arc<Self>, input: Input) -> Result<Input> {
        let (context, inner) = (input.context().clone(), input.context().clone());
        let other = exec::deferred(move || {
            Pipeline::new(self.stages.clone()).open_for(&*self.source, self.wanted.clone(), &inner)
        });
        let mut streams = [Box::new(input) as Box<dyn Stream>, other].into_iter();
        Ok(Input::from_stream(Box::new(exec::flatten(move || Ok(streams.next()))), &context))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        wanted.clone()
    }

    fn narrowed_to(&self, wanted: &Fields) -> Option<Arc<dyn Operator>> {
        Some(Arc::new(UnionWith { wanted: wanted.clone(), ..self.clone() }))
    }

    fn with_own_rows_filtered(&self, filter: &Filter) -> Option<Arc<dyn Operator>> {
        let mut filtered = self.clone();
        filtered.stages.push(Stage::Match(filter.clone()));
        Some(Arc::new(filtered))
    }
}
