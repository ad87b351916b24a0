//! `$lookup`. To a sub-pipeline its variables are constants, so it is planned afresh for each
//! distinct set of them, and prunes as if they had been typed in.

use std::sync::OnceLock;

use balde_value::{Document, Path, Str, Value, Vector};

use super::foreign::Foreign;
use super::{Finder, Join, collect};
use crate::exec::parallel;
use crate::expr::{Expr, Form, Scope};
use crate::parser::{check_variable_name, parse_path};
use crate::stages::Stage;
use crate::stages::distinct::values_at;
use crate::{Batches, Code, Options, Parser, Pipeline, Result, Source, ensure, error};

struct Lookup {
    foreign: Foreign,
    /// The local and the foreign field. The first key is then the local one's values.
    fields: Option<(Path, Path)>,
    /// The names of the other keys.
    variables: Vec<Str>,
    stages: Option<Vec<Value>>,
    /// The one result of a lookup that depends on nothing in the row.
    uncorrelated: OnceLock<Result<Value>>,
}

impl Parser {
    pub(in crate::stages) fn lookup(&mut self, argument: &Value) -> Result<Stage> {
        let bad = Code::FAILED_TO_PARSE;
        let mut options = Options::of("$lookup", argument, bad)?;
        let mut text = |name: &str| match options.take(name) {
            Value::Missing => Ok(None),
            Value::String(text) => Ok(Some(text)),
            other => Err(error!(bad, "'{name}' of $lookup must be a string, not {}", other.ty())),
        };
        let (from, local, foreign_field) = (text("from")?, text("localField")?, text("foreignField")?);
        let target = parse_path(&text("as")?.ok_or_else(|| error!(bad, "$lookup needs 'as'"))?)?;
        let (variables, stages) = (options.document("let")?, options.array("pipeline")?);
        options.finish_with(bad)?;
        ensure!(
            local.is_some() == foreign_field.is_some(),
            bad,
            "$lookup needs both localField and foreignField, or neither"
        );
        ensure!(
            stages.is_some() || local.is_some() && variables.is_none(),
            bad,
            "$lookup needs a pipeline, unless it has only the two fields"
        );
        let has_documents = stages.as_deref().is_some_and(Pipeline::starts_with_documents);
        ensure!(
            from.is_some() || has_documents,
            bad,
            "$lookup needs 'from', unless its pipeline starts with $documents"
        );

        let fields = local
            .zip(foreign_field)
            .map(|(local, other)| Ok::<_, crate::Error>((parse_path(&local)?, parse_path(&other)?)))
            .transpose()?;
        let mut keys: Vec<Expr> = fields
            .iter()
            .map(|(local, _)| Expr::form(LocalValues(local.clone()), vec![Expr::Field(local.clone())]))
            .collect();
        let variables: Document = variables.unwrap_or_default();
        for (name, value) in variables.iter() {
            check_variable_name(name)?;
            keys.push(self.expression(value)?);
        }
        let lookup = Lookup {
            foreign: Foreign::open(self, from.as_deref())?,
            variables: variables.iter().map(|(name, _)| name.clone()).collect(),
            uncorrelated: OnceLock::new(),
            fields,
            stages,
        };
        lookup.check_pipeline()?;
        Ok(Stage::operator(Join { finder: lookup, keys, target }))
    }
}

/// The values that a local field reaches, as an array.
struct LocalValues(Path);

impl LocalValues {
    fn of(values: &Vector, path: &[Str]) -> Vector {
        values.map_flat(&|flat| match (flat, path) {
            (Vector::Docs(_), [name, rest @ ..]) => LocalValues::of(&flat.field(name), rest),
            _ => flat.map_values(&|value| {
                let mut found = Vec::new();
                values_at(value, path, &mut found);
                found.into()
            }),
        })
    }
}

impl Form for LocalValues {
    /// The argument only tells the planner what is read.
    fn evaluate(&self, _: &[Expr], scope: &Scope) -> Result<Vector> {
        Ok(LocalValues::of(&scope.field(&self.0[..1]), &self.0[1..]))
    }
}

impl Lookup {
    /// Finds mistakes in the pipeline before any row has come, and fixes the snapshots it reads.
    fn check_pipeline(&self) -> Result<()> {
        let Some(stages) = &self.stages else { return Ok(()) };
        let names: Vec<&str> = self.variables.iter().map(Str::as_str).collect();
        self.foreign.parser.clone().with_variables(&names, |parser| parser.pipeline(stages)).map(drop)
    }

    fn run(
        &self,
        stages: &[Value],
        variables: &[Value],
        first: Option<Stage>,
        source: &dyn Source,
    ) -> Result<Value> {
        let mut parser = self.foreign.parser.clone();
        self.variables
            .iter()
            .zip(variables)
            .for_each(|(name, value)| parser.bind_constant(name, value.clone()));
        let mut stages = parser.pipeline(stages)?.stages;
        // `$documents` makes the rows that the fields are matched in.
        let place = usize::from(self.stages.as_deref().is_some_and(Pipeline::starts_with_documents));
        stages.splice(place..place, first);
        let context = self.foreign.context();
        context.check()?;
        collect(Pipeline::new(stages).open(source, context)?, context).map(Value::from)
    }
}

fn each_in_parallel(
    keys: &[Vec<Value>],
    find: impl Fn(&[Value]) -> Result<Value> + Sync,
) -> Result<Vec<Value>> {
    const KEYS_PER_TASK: usize = 32;
    let chunks = parallel::map(keys.chunks(KEYS_PER_TASK).collect(), |chunk| {
        chunk.iter().map(|key| find(key)).collect::<Result<Vec<_>>>()
    });
    Ok(chunks.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// Null stands in for no value at all.
fn local_values(key: &[Value]) -> &[Value] {
    key[0].as_array().filter(|values| !values.is_empty()).unwrap_or(&[Value::Null])
}

impl Finder for Lookup {
    const NAME: &str = "$lookup";

    fn find(&self, keys: &[Vec<Value>]) -> Result<Vec<Value>> {
        let foreign = &self.foreign;
        let table = |path| {
            foreign.table_with(path, || keys.iter().flat_map(|key| local_values(key)).cloned().collect())
        };
        match (&self.fields, self.stages.as_deref()) {
            (None, stages) if self.variables.is_empty() => {
                let found = self
                    .uncorrelated
                    .get_or_init(|| self.run(stages.unwrap_or_default(), &[], None, foreign));
                Ok(vec![found.clone()?; keys.len()])
            }
            (None, stages) => {
                each_in_parallel(keys, |key| self.run(stages.unwrap_or_default(), key, None, foreign))
            }
            (Some((_, path)), None) => {
                let table = table(path)?;
                Ok(keys
                    .iter()
                    .map(|key| table.pick(&table.rows_equal(path, local_values(key))).collect())
                    .collect())
            }
            (Some((_, path)), Some(stages))
                if foreign.finds_quickly(path)
                    || foreign.series_fields().is_none()
                    || Pipeline::starts_with_documents(stages) =>
            {
                each_in_parallel(keys, |key| {
                    self.run(
                        stages,
                        &key[1..],
                        Some(Stage::Match(foreign.equal_to(path, local_values(key))?)),
                        foreign,
                    )
                })
            }
            (Some((_, path)), Some(stages)) => {
                let table = table(path)?;
                each_in_parallel(keys, |key| {
                    let matched =
                        Vector::Values(table.pick(&table.rows_equal(path, local_values(key))).collect());
                    self.run(stages, &key[1..], None, &Batches(vec![matched]))
                })
            }
        }
    }

    fn is_light(&self) -> bool {
        self.stages.is_none() && self.foreign.is_small() || self.fields.is_none() && self.variables.is_empty()
    }
}
