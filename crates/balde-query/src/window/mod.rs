//! `$setWindowFields`: a sort by partition and `sortBy`, then one pass for each output.
//!
//! A pass gives its [`Evaluator`] the columns that it reads, and holds the documents back, on disk
//! if need be, until their results are known. A batch may hold many partitions or part of one.
//!
//! | Evaluator | For | Remembers |
//! |---|---|---|
//! | [`running`] | Ranks, `$expMovingAvg`, `$locf` | One value |
//! | [`whole`] | An accumulator over the whole partition | The state that `$group` would |
//! | [`sliding`] | All other windows | The arguments that a later window can reach |

mod bounds;
mod frames;
mod functions;
mod numeric;
mod parse;
mod pass;
mod queue;
mod rows;
mod running;
mod sliding;
#[cfg(test)]
mod tests;
mod whole;

use std::sync::Arc;

use balde_value::{Fields, Path, Type, Vector};

use self::pass::{Evaluator, Pass, Sheet};
use crate::exec::{Input, Stream};
use crate::expr::{Expr, Scope};
use crate::filter::Predicate;
use crate::projection::Projection;
use crate::stages::{Operator, Transform};
use crate::{Code, Collator, Context, Filter, Result, ensure};

struct WindowFields {
    /// What the input is sorted by first, unless it is all one partition.
    partition_key: Option<Path>,
    /// Takes a computed key out of the documents again.
    key_removal: Option<Projection>,
    /// Paths that have one value in each partition, and that no output changes.
    constant_paths: Vec<Path>,
    outputs: Vec<Output>,
    /// Sets each output's path.
    setter: Projection,
    collator: Collator,
}

struct Output {
    argument: Expr,
    /// The value of `sortBy`, if the function or its window reads it.
    position: Option<Expr>,
    start: Start,
}

type Start = Box<dyn Fn(&Arc<Context>) -> Box<dyn Evaluator> + Send + Sync>;

impl Operator for WindowFields {
    fn name(&self) -> &'static str {
        "$setWindowFields"
    }

    fn open(self: Arc<Self>, input: Input) -> Result<Input> {
        let context = input.context().clone();
        let mut sheets = self.clone().mark_partitions(input);
        for output in &self.outputs {
            sheets = Box::new(Pass::new(output, sheets, &context));
        }
        let documents = move || {
            let sheet = sheets.next()?.map(Sheet::unpack);
            Ok(sheet.map(|sheet| self.setter.set_computed(&sheet.documents, &sheet.results)))
        };
        Ok(Input::from_stream(Box::new(documents), &context))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        let mut fields = wanted.clone();
        self.partition_key.iter().for_each(|path| fields.add(path));
        for output in &self.outputs {
            output.position.iter().chain([&output.argument]).for_each(|expr| expr.add_fields(&mut fields));
        }
        fields
    }

    fn commutes_with_filter_on(&self, path: &Path) -> bool {
        self.constant_paths.iter().any(|constant| path.starts_with(constant))
    }

    /// One partition holds null and missing, or 1 and 1.0. Only comparisons never tell them apart.
    fn admits(&self, filter: &Filter) -> bool {
        !filter.any(&|filter| match filter {
            Filter::And(_) | Filter::Or(_) | Filter::Not(_) => false,
            _ => !matches!(
                filter,
                Filter::Path(_, Predicate::Compare(..) | Predicate::In(_) | Predicate::Collated(..))
            ),
        })
    }
}

impl WindowFields {
    fn keys(&self, documents: &Vector, context: &Context) -> Result<Vector> {
        let Some(path) = &self.partition_key else { return Ok(Vector::missing(documents.len())) };
        let keys = Scope::new(documents, context).field(path);
        let has_array = keys.has_type(&|ty| ty == Type::Array).any();
        ensure!(!has_array, Code::TYPE_MISMATCH, "partitionBy cannot give an array");
        Ok(self.collator.keys(&keys.or_null()))
    }

    fn mark_partitions(self: Arc<Self>, mut input: Input) -> Box<dyn Stream> {
        let mut last_key = None;
        Box::new(move || {
            let Some(documents) = input.next()? else { return Ok(None) };
            let keys = self.keys(&documents, input.context())?;
            let mut starts = rows::changes(&keys, std::iter::once(0..keys.len()));
            if last_key.replace(keys.get(keys.len() - 1)) != Some(keys.get(0)) {
                starts.set(0);
            }
            let documents = match &self.key_removal {
                Some(removal) => removal.apply(documents, input.context())?,
                None => documents,
            };
            Ok(Some(Sheet { documents, starts, results: Vec::new() }.pack()))
        })
    }
}
