//! Parsing expressions. Whatever is constant is evaluated here, once.

use std::ops::RangeInclusive;

use balde_value::{Document, Path, Value};

use super::{Expr, Function, operators};
use crate::parser::{check_field_name, parse_path};
use crate::{Code, Options, Parser, Result, ensure, error, fail};

/// An array that is written item by item.
struct List;

impl Function for List {
    fn call(&self, items: &[Value]) -> Result<Value> {
        Ok(items.iter().map(|item| item.clone().or_null()).collect())
    }

    fn lists_arguments(&self) -> bool {
        true
    }
}

impl Parser {
    pub(crate) fn expression(&mut self, specification: &Value) -> Result<Expr> {
        let expr = match specification {
            Value::String(text) if text.starts_with('$') => return self.field_path(text),
            Value::Array(items) => Expr::call(List, self.expressions(items)?),
            Value::Document(document) => match document.first() {
                Some((name, argument)) if name.starts_with('$') => {
                    ensure!(
                        document.len() == 1,
                        15983,
                        "an object with the operator {name} cannot have other fields"
                    );
                    let unknown = || {
                        error!(
                            Code::INVALID_PIPELINE_OPERATOR,
                            "{name} is not an expression that balde knows"
                        )
                    };
                    operators::find(name).ok_or_else(unknown)?(self, name, argument)?
                }
                _ => self.object(document)?,
            },
            _ => return Ok(Expr::Const(specification.clone())),
        };
        self.fold(expr)
    }

    pub(super) fn fold(&self, expr: Expr) -> Result<Expr> {
        let is_operator = matches!(expr, Expr::Object(_) | Expr::Call(..) | Expr::Form(..));
        if is_operator && expr.children().all(|child| child.as_const().is_some()) && !expr.is_random() {
            return expr.evaluate_alone(&self.context).map(Expr::Const);
        }
        Ok(expr)
    }

    pub(crate) fn expressions(&mut self, specifications: &[Value]) -> Result<Vec<Expr>> {
        specifications.iter().map(|specification| self.expression(specification)).collect()
    }

    fn field_path(&self, text: &str) -> Result<Expr> {
        match text.strip_prefix("$$").map(|variable| variable.split_once('.').ok_or(variable)) {
            Some(Ok((name, path))) => self.variable(name, parse_path(path)?),
            Some(Err(name)) => self.variable(name, Path::default()),
            None if text == "$" => fail!(16872, "'$' alone is not a field path"),
            None => self.variable("CURRENT", parse_path(&text[1..])?),
        }
    }

    pub(crate) fn object(&mut self, document: &Document) -> Result<Expr> {
        let mut names = hashbrown::HashSet::new();
        let fields = document.iter().map(|(name, specification)| {
            check_field_name(name)?;
            ensure!(names.insert(name), 16406, "the field '{name}' is given twice in an object");
            Ok((name.clone(), self.expression(specification)?))
        });
        fields.collect::<Result<_>>().map(Expr::Object)
    }

    /// The arguments of an operator that takes them in an array. A single one may stand alone.
    pub(crate) fn arguments(
        &mut self,
        name: &str,
        argument: &Value,
        count: RangeInclusive<usize>,
    ) -> Result<Vec<Expr>> {
        let arguments = self.expressions(argument.as_array().unwrap_or(std::slice::from_ref(argument)))?;
        let (given, min, max) = (arguments.len(), *count.start(), *count.end());
        ensure!(min != max || given == min, 16020, "{name} takes exactly {min} arguments, and got {given}");
        ensure!(given >= min, 28667, "{name} takes at least {min} arguments, and got {given}");
        ensure!(given <= max, 28667, "{name} takes at most {max} arguments, and got {given}");
        Ok(arguments)
    }

    /// Any number of arguments, with the constants last. MongoDB puts them there, which shows in
    /// which of two equal values is kept, and in whether a null comes before a mistake.
    pub(crate) fn commuting_arguments(&mut self, name: &str, argument: &Value) -> Result<Vec<Expr>> {
        let mut arguments = self.arguments(name, argument, 0..=usize::MAX)?;
        arguments.sort_by_key(|argument| argument.as_const().is_some());
        Ok(arguments)
    }

    /// Like [`Parser::arguments`], for an operator that only compares them.
    pub(crate) fn compared_arguments(
        &mut self,
        name: &str,
        argument: &Value,
        count: RangeInclusive<usize>,
    ) -> Result<Vec<Expr>> {
        let arguments = self.arguments(name, argument, count)?;
        Ok(arguments.into_iter().map(|argument| self.collator.key_of(argument)).collect())
    }

    /// The arguments of an operator that takes them by name, in the order of `parameters`. One
    /// with a default may be left out. Every mistake is reported with `code`.
    pub(crate) fn named_arguments(
        &mut self,
        name: &str,
        argument: &Value,
        code: impl Into<Code>,
        parameters: &[(&str, Option<Value>)],
    ) -> Result<Vec<Expr>> {
        let code = code.into();
        let mut options = Options::of(name, argument, code)?;
        let given: Vec<Value> = parameters.iter().map(|(parameter, _)| options.take(parameter)).collect();
        options.finish_with(code)?;
        let parse = |(given, (parameter, default)): (&Value, &(&str, Option<Value>))| match (given, default) {
            (Value::Missing, Some(default)) => Ok(Expr::Const(default.clone())),
            (Value::Missing, None) => fail!(code, "{name} needs '{parameter}'"),
            _ => self.expression(given),
        };
        given.iter().zip(parameters).map(parse).collect()
    }
}
