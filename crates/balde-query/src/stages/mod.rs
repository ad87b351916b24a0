//! The stages of a pipeline, and how each is written.

mod buckets;
mod densify;
mod distinct;
mod facet;
mod fill;
mod join;
pub mod nested;
mod nesting;
mod redact;
mod reread;
mod reshape;
mod reverse;
mod sample;
mod unwind;

use std::sync::Arc;

use balde_value::{Fields, Path, Value, Vector, doc};

pub use self::distinct::DistinctValues;
pub use self::nesting::NestingGuard;
pub use self::reread::{Recording, Reread};
use self::reshape::ReplaceRoot;
pub use self::reverse::reversal;
use crate::exec::Input;
use crate::expr::Expr;
use crate::group::Group;
use crate::parser::check_field_name;
use crate::sort::{Sort, SortKeys};
use crate::{Code, Context, Filter, Parser, Result, ensure, error, fail};

#[derive(Clone)]
pub enum Stage {
    Match(Filter),
    Transform(Arc<dyn Transform>),
    Operator(Arc<dyn Operator>),
    Reread(Arc<dyn Reread>),
    Group(Group),
    Sort(Sort),
    Skip(usize),
    Limit(usize),
}

/// A stage that treats each document on its own, so any thread can run it on any batch.
pub trait Transform: Send + Sync {
    /// What `explain` calls it.
    fn name(&self) -> &'static str {
        "$project"
    }

    /// `documents` is never empty.
    fn apply(&self, documents: Vector, context: &Context) -> Result<Vector>;

    /// What it must be given, if `wanted` is what is read of its output.
    fn needs(&self, wanted: &Fields) -> Fields;

    /// What a path in an output document is, in terms of the document that it was made from.
    fn origin(&self, _path: &Path) -> Option<Expr> {
        None
    }

    /// If the stage sets `path` to an array whose items it lists: the stage with an object of those
    /// items there instead, named by their places, so that each stays a column; and their number.
    fn with_items_as_fields(&self, _path: &Path) -> Option<(Stage, usize)> {
        None
    }

    /// Whether each document gives exactly one.
    fn keeps_rows(&self) -> bool {
        false
    }
}

/// A stage that keeps state from one batch to the next.
pub trait Operator: Send + Sync {
    /// What `explain` calls it.
    fn name(&self) -> &'static str;

    /// Work should wait until the output is read.
    fn open(self: Arc<Self>, input: Input) -> Result<Input>;

    /// What it must be given, if `wanted` is what is read of its output.
    fn needs(&self, wanted: &Fields) -> Fields;

    /// Whether a later filter on `path` gives the same result if it runs before this stage.
    fn commutes_with_filter_on(&self, _path: &Path) -> bool {
        false
    }

    /// Whether `filter` may run before this stage, if all its paths allow it.
    fn admits(&self, _filter: &Filter) -> bool {
        true
    }

    /// Two stages that do what `before` and then this one do, but with less work.
    fn combined_with(&self, _before: &dyn Transform) -> Option<[Stage; 2]> {
        None
    }

    /// For a stage that adds rows of its own: the stage, with only `wanted` read of those.
    fn narrowed_to(&self, _wanted: &Fields) -> Option<Arc<dyn Operator>> {
        None
    }

    /// For such a stage: the stage with a later filter applied to its own rows, so that the
    /// filter can move ahead of it.
    fn with_own_rows_filtered(&self, _filter: &Filter) -> Option<Arc<dyn Operator>> {
        None
    }
}

impl Transform for Filter {
    fn apply(&self, documents: Vector, context: &Context) -> Result<Vector> {
        self.apply_to(&documents, context)
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        let mut fields = wanted.clone();
        self.add_fields(&mut fields);
        fields
    }

    fn origin(&self, path: &Path) -> Option<Expr> {
        Some(Expr::Field(path.clone()))
    }
}

impl Stage {
    pub fn transform(transform: impl Transform + 'static) -> Stage {
        Stage::Transform(Arc::new(transform))
    }

    pub fn operator(operator: impl Operator + 'static) -> Stage {
        Stage::Operator(Arc::new(operator))
    }

    pub fn as_transform(&self) -> Option<&dyn Transform> {
        match self {
            Stage::Match(filter) => Some(filter),
            Stage::Transform(transform) => Some(&**transform),
            _ => None,
        }
    }

    pub fn needs_of_all(stages: &[Stage], wanted: Fields) -> Fields {
        stages.iter().rev().fold(wanted, |wanted, stage| stage.needs(wanted))
    }

    pub fn needs(&self, mut wanted: Fields) -> Fields {
        match self {
            Stage::Match(filter) => return filter.needs(&wanted),
            Stage::Transform(transform) => return transform.needs(&wanted),
            Stage::Operator(operator) => return operator.needs(&wanted),
            Stage::Reread(stage) => return stage.needs(),
            Stage::Group(group) => return group.needs(),
            Stage::Sort(sort) => sort.keys.add_fields(&mut wanted),
            Stage::Skip(_) | Stage::Limit(_) => {}
        }
        wanted
    }
}

impl Parser {
    /// Some stages as they are written stand for several.
    pub(crate) fn stage(&mut self, name: &str, argument: &Value) -> Result<Vec<Stage>> {
        let object = |code| {
            argument
                .as_document()
                .ok_or_else(|| error!(code, "{name} takes an object, not {}", argument.ty()))
        };
        let count = |code, least| {
            let count = argument.as_exact_i64().filter(|&count| count >= least);
            count
                .map(|count| count as usize)
                .ok_or_else(|| error!(code, "{name} takes a whole number from {least}, not {argument}"))
        };
        Ok(vec![match name {
            "$match" => Stage::Match(self.filter(object(15959)?)?),
            "$project" => {
                ensure!(!object(15969)?.is_empty(), 51272, "$project needs at least one field");
                Stage::transform(self.projection(object(15969)?)?)
            }
            "$addFields" | "$set" => Stage::transform(self.added_fields(object(40272)?)?),
            "$group" => Stage::Group(self.group(argument)?),
            "$sort" => {
                Stage::Sort(Sort { keys: SortKeys::parse(object(15973)?, &self.collator)?, limit: None })
            }
            "$skip" => Stage::Skip(count(5107200, 0)?),
            "$limit" => Stage::Limit(count(15958, 1)?),
            "$setWindowFields" => return self.window_fields(argument),
            "$fill" => return self.fill(argument),
            "$densify" => return self.densify(argument),
            "$geoNear" => return self.geo_near(argument),
            "$unset" => self.unset(argument)?,
            "$replaceRoot" => self.replace_root(argument)?,
            "$replaceWith" => Stage::transform(ReplaceRoot(self.expression(argument)?)),
            "$redact" => self.redact(argument)?,
            "$unwind" => self.unwind(argument)?,
            "$documents" => self.documents(argument)?,
            "$lookup" => self.lookup(argument)?,
            "$graphLookup" => self.graph_lookup(argument)?,
            "$unionWith" => self.union_with(argument)?,
            "$facet" => self.facet(argument)?,
            "$bucketAuto" => self.bucket_auto(argument)?,
            "$bucket" => return self.bucket(argument),
            "$sortByCount" => return self.sort_by_count(argument),
            "$sample" => return self.sample(argument),
            "$search" | "$searchMeta" | "$vectorSearch" | "$listSearchIndexes" => {
                fail!(Code::NOT_SUPPORTED, "balde does not support Atlas Search, which {name} is part of")
            }
            "$out" | "$merge" => fail!(40601, "{name} must be the last stage of a command's own pipeline"),
            "$collStats" | "$changeStream" => {
                fail!(40602, "{name} must be the first stage of a command's own pipeline")
            }
            "$count" => return self.count(argument),
            _ => fail!(Code(40324), "{name} is not a stage that balde knows"),
        }])
    }

    fn count(&mut self, field: &Value) -> Result<Vec<Stage>> {
        let name = field
            .as_str()
            .ok_or_else(|| error!(40156, "$count takes the name of a field, not {}", field.ty()))?;
        check_field_name(name)?;
        ensure!(name != "_id" && !name.starts_with('$'), 15948, "$count cannot name its field '{name}'");
        let output = self.output(&name.into(), &doc! {"$sum": 1}.into())?;
        let group = Group::new(Expr::Const(Value::Null), vec![output], &self.collator);
        Ok(vec![Stage::Group(group), Stage::transform(self.projection(&doc! {"_id": 0})?)])
    }
}
