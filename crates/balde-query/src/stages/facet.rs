//! `$facet`: several pipelines over one input, and one document with all their results.

use std::sync::Arc;

use balde_value::{Document, Fields, Str, Value, Vector};

use super::Stage;
use super::reread::{Recording, Reread};
use crate::exec::{self, Stream};
use crate::parser::check_field_name;
use crate::{Code, Parser, Pipeline, Result, ensure, error, fail};

const REFUSED_STAGES: [&str; 7] =
    ["$facet", "$out", "$merge", "$geoNear", "$documents", "$collStats", "$indexStats"];
const MAX_RESULT_BYTES: usize = 100 << 20;

struct Facet(Vec<(Str, Pipeline)>);

impl Parser {
    pub(super) fn facet(&mut self, argument: &Value) -> Result<Stage> {
        let facets = argument.as_document().filter(|facets| !facets.is_empty());
        let facets =
            facets.ok_or_else(|| error!(40169, "$facet takes an object of at least one pipeline"))?;
        let parse = |(name, stages): (&Str, &Value)| {
            check_field_name(name)?;
            let stages = stages
                .as_array()
                .ok_or_else(|| error!(40170, "the facet '{name}' must be an array of stages"))?;
            if let Some(refused) = REFUSED_STAGES
                .iter()
                .find(|refused| stages.iter().any(|stage| !stage.field(refused).is_missing()))
            {
                fail!(40600, "{refused} cannot be used in $facet");
            }
            Ok((name.clone(), self.pipeline(stages)?))
        };
        Ok(Stage::Reread(Arc::new(Facet(facets.iter().map(parse).collect::<Result<_>>()?))))
    }
}

impl Reread for Facet {
    fn name(&self) -> &'static str {
        "$facet"
    }

    fn run(&self, input: &Recording) -> Result<Box<dyn Stream>> {
        let (mut result, mut bytes) = (Document::new(), 0);
        let limit = MAX_RESULT_BYTES.min(input.context.share_bytes());
        for (name, pipeline) in &self.0 {
            let (mut stream, mut documents) = (input.read(pipeline.stages.clone())?, Vec::new());
            while let Some(batch) = stream.next()? {
                let batch = batch.to_values().into_vec();
                bytes += batch.iter().map(Value::size_bytes).sum::<usize>();
                ensure!(
                    bytes <= limit,
                    Code::EXCEEDED_MEMORY_LIMIT,
                    "the results of $facet take over {} MB",
                    limit >> 20
                );
                documents.extend(batch);
            }
            result.set(name, documents);
        }
        Ok(exec::ready([Vector::Const(result.into(), 1)].into_iter(), ()))
    }

    fn needs(&self) -> Fields {
        let mut fields = Fields::NONE;
        self.0
            .iter()
            .for_each(|(_, pipeline)| fields.merge(&Stage::needs_of_all(&pipeline.stages, Fields::All)));
        fields
    }
}
