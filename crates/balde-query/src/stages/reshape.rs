//! `$replaceRoot`, `$replaceWith`, `$unset` and `$documents`.

use std::sync::Arc;

use balde_value::{Document, Fields, Path, Type, Value, Vector};

use super::{Operator, Stage, Transform};
use crate::exec::{self, Input};
use crate::expr::{Expr, Scope};
use crate::{Context, Options, Parser, Result, ensure, error, fail};

impl Parser {
    pub(super) fn replace_root(&mut self, argument: &Value) -> Result<Stage> {
        let mut options = Options::of("$replaceRoot", argument, 40229)?;
        let root = options.take("newRoot");
        options.finish()?;
        ensure!(!root.is_missing(), 40414, "$replaceRoot needs 'newRoot'");
        Ok(Stage::transform(ReplaceRoot(self.expression(&root)?)))
    }

    pub(super) fn unset(&mut self, argument: &Value) -> Result<Stage> {
        let names = argument.as_array().unwrap_or(std::slice::from_ref(argument));
        let exclusions: Option<Document> =
            names.iter().map(|name| Some((name.as_str()?.into(), 0.into()))).collect();
        let exclusions = exclusions.filter(|exclusions| !exclusions.is_empty());
        let exclusions = exclusions
            .ok_or_else(|| error!(31002, "$unset takes a field's name, or an array of at least one"))?;
        Ok(Stage::transform(self.projection(&exclusions)?))
    }

    pub(super) fn documents(&mut self, argument: &Value) -> Result<Stage> {
        let expr = self.expression(argument)?;
        ensure!(expr.fields().is_empty(), 5858200, "$documents cannot refer to a field");
        Ok(Stage::operator(Documents(expr)))
    }
}

pub struct ReplaceRoot(pub Expr);

fn check_documents(values: &Vector, code: i32, what: &str) -> Result<()> {
    match values.has_type(&|ty| ty != Type::Document).ones().next() {
        Some(row) => fail!(code, "{what} must be an object, not {}", values.get(row).ty()),
        None => Ok(()),
    }
}

impl Transform for ReplaceRoot {
    fn name(&self) -> &'static str {
        "$replaceRoot"
    }

    fn apply(&self, documents: Vector, context: &Context) -> Result<Vector> {
        let roots = self.0.evaluate(&Scope::new(&documents, context))?;
        check_documents(&roots, 40228, "the new root").map(|()| roots)
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        let Expr::Field(path) = &self.0 else { return self.0.fields() };
        let mut fields = Fields::NONE;
        fields.merge_at(path, wanted);
        fields
    }

    fn origin(&self, path: &Path) -> Option<Expr> {
        // Any other root can fail, which a filter that was moved ahead of it might hide.
        matches!(self.0, Expr::Object(_)).then(|| self.0.descend(path)).flatten()
    }

    fn keeps_rows(&self) -> bool {
        true
    }
}

struct Documents(Expr);

impl Operator for Documents {
    fn name(&self) -> &'static str {
        "$documents"
    }

    fn open(self: Arc<Self>, input: Input) -> Result<Input> {
        let Value::Array(documents) = self.0.evaluate_alone(input.context())? else {
            fail!(5858203, "$documents takes an array");
        };
        let documents = Vector::Values(documents.to_vec().into());
        check_documents(&documents, 40228, "each item of $documents")?;
        Ok(Input::from_stream(exec::ready(exec::in_batches(documents, None), ()), input.context()))
    }

    fn needs(&self, _: &Fields) -> Fields {
        Fields::NONE
    }
}
