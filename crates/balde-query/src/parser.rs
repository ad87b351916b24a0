//! What parsing needs to know beyond the text in hand: variables and the query's settings.

use std::sync::Arc;

use balde_value::bson::MAX_MESSAGE_DEPTH;
use balde_value::{Document, Path, Str, Value, Vector};

use crate::expr::{Expr, Scope, VariableId};
use crate::{Code, Collator, Collections, Context, Resolved, Result, Source, ensure, fail};

#[derive(Clone)]
enum Binding {
    Constant(Value),
    Variable(VariableId),
}

#[derive(Clone)]
pub struct Parser {
    pub(crate) context: Arc<Context>,
    /// How the query compares strings.
    pub collator: Collator,
    /// The indexes of the collection that is queried, as `listIndexes` shows them.
    pub indexes: Vec<Document>,
    pub(crate) meta_field: Option<Str>,
    collections: Option<Arc<dyn Collections>>,
    /// How many pipelines on other collections this one is inside.
    depth: usize,
    /// The innermost comes last.
    bindings: Vec<(Str, Binding)>,
    next_variable: VariableId,
}

impl Parser {
    pub fn new(context: Arc<Context>) -> Parser {
        Parser {
            context,
            collator: Collator::default(),
            indexes: Vec::new(),
            meta_field: None,
            collections: None,
            depth: 0,
            bindings: Vec::new(),
            next_variable: 0,
        }
    }

    /// Lets pipelines name other collections.
    pub fn with_collections(self, collections: Arc<dyn Collections>) -> Parser {
        Parser { collections: Some(collections), ..self }
    }

    /// Another collection, or an empty one, and a parser for pipelines on it.
    pub(crate) fn enter(&self, name: Option<&str>) -> Result<(Arc<dyn Source>, Parser)> {
        const MAX_DEPTH: usize = 20;
        ensure!(
            self.depth < MAX_DEPTH,
            Code::PIPELINES_TOO_DEEP,
            "pipelines on other collections can nest at most {MAX_DEPTH} deep"
        );
        let collection = match (name, &self.collections) {
            (Some(name), Some(collections)) => collections.resolve(name)?,
            (Some(name), None) => {
                fail!(Code::NOT_SUPPORTED, "this pipeline cannot read another collection, such as {name}")
            }
            (None, _) => Resolved::default(),
        };
        let is_alike = !collection.is_view || collection.collation == self.collator.specification();
        ensure!(is_alike, Code::OPTION_NOT_ON_VIEW, "a view can only be read with its own collation");
        let mut parser = Parser { depth: self.depth + 1, ..self.clone() };
        Ok((parser.read_from(collection)?, parser))
    }

    pub(crate) fn without_variables(&self) -> Parser {
        Parser { bindings: Vec::new(), ..self.clone() }
    }

    /// Evaluates a command's `let`, whose variables are constants to the whole query.
    pub fn bind_constants(&mut self, variables: &Document) -> Result<()> {
        for (name, specification) in variables.iter() {
            check_variable_name(name)?;
            let expr = self.expression(specification)?;
            ensure!(
                expr.fields().is_empty(),
                4890500,
                "the variable '{name}' of a command cannot refer to a field"
            );
            self.bind_constant(name, expr.evaluate_alone(&self.context)?);
        }
        Ok(())
    }

    /// The values of variables whose expressions read the fields of `document`.
    pub fn evaluate_variables(&mut self, variables: &Document, document: &Value) -> Result<Document> {
        let (row, context) = (Vector::from_values(vec![document.clone()]), self.context.clone());
        let evaluate = |(name, specification): (&Str, &Value)| {
            check_variable_name(name)?;
            Ok((name.clone(), self.expression(specification)?.evaluate(&Scope::new(&row, &context))?.get(0)))
        };
        variables.iter().map(evaluate).collect()
    }

    pub fn bind_constant(&mut self, name: &str, value: Value) {
        self.bindings.push((name.into(), Binding::Constant(value)));
    }

    /// Parses with new variables in scope, and returns their ids as well.
    pub fn with_variables<T>(
        &mut self,
        names: &[&str],
        parse: impl FnOnce(&mut Parser) -> Result<T>,
    ) -> Result<(Vec<VariableId>, T)> {
        names.iter().try_for_each(|name| check_variable_name(name))?;
        let (outer, ids) =
            (self.bindings.len(), self.next_variable..self.next_variable + names.len() as VariableId);
        self.next_variable = ids.end;
        self.bindings
            .extend(names.iter().zip(ids.clone()).map(|(&name, id)| (name.into(), Binding::Variable(id))));
        let parsed = parse(self);
        self.bindings.truncate(outer);
        Ok((ids.collect(), parsed?))
    }

    /// The expression for `$$name.path`.
    pub(crate) fn variable(&self, name: &str, path: Path) -> Result<Expr> {
        let constant = |value: &Value| Ok(Expr::Const(crate::expr::value_at(value, &path)));
        match (self.bindings.iter().rfind(|(bound, _)| bound == name), name) {
            (Some((_, Binding::Constant(value))), _) => constant(value),
            (Some((_, Binding::Variable(id))), _) => Ok(Expr::Variable(*id, path)),
            (None, "ROOT" | "CURRENT") => Ok(Expr::Field(path)),
            (None, "REMOVE") => constant(&Value::Missing),
            (None, "NOW") => constant(&Value::Date(self.context.now_ms)),
            (None, "USER_ROLES") => constant(&Value::Array(self.context.user_roles.clone())),
            (None, "CLUSTER_TIME") => fail!(10071200, "a single server has no $$CLUSTER_TIME: use $$NOW"),
            (None, "SEARCH_META") => fail!(6347902, "balde has no $search, and so no $$SEARCH_META"),
            (None, _) => {
                check_variable_name(&name.to_lowercase())?;
                fail!(17276, "the variable '{name}' is not defined")
            }
        }
    }
}

pub(crate) fn check_variable_name(name: &str) -> Result<()> {
    let mut characters = name.chars();
    let starts_well = characters.next().is_some_and(|first| first.is_ascii_lowercase() || !first.is_ascii());
    let is_valid = starts_well && characters.all(|c| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii());
    ensure!(
        is_valid || name == "CURRENT",
        Code::FAILED_TO_PARSE,
        "'{name}' cannot name a variable: start with a lowercase letter, and go on with letters, digits or '_'"
    );
    Ok(())
}

/// Checks one name of a path that a query reads or writes.
pub(crate) fn check_field_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), 15998, "a field name in a path cannot be empty");
    let is_reference = matches!(name, "$id" | "$ref" | "$db");
    ensure!(is_reference || !name.starts_with('$'), 16410, "the field name '{name}' cannot start with '$'");
    ensure!(!name.contains('\0'), 16411, "a field name cannot hold a NUL");
    ensure!(!name.contains('.'), 16412, "the field name '{name}' cannot hold a '.'");
    Ok(())
}

pub(crate) fn parse_path(dotted: &str) -> Result<Path> {
    ensure!(!dotted.is_empty(), 40352, "a field path cannot be empty");
    ensure!(!dotted.ends_with('.'), 40353, "the field path '{dotted}' cannot end with a '.'");
    let path = Path::parse(dotted);
    ensure!(
        path.len() <= MAX_MESSAGE_DEPTH,
        Code::OVERFLOW,
        "a field path cannot have over {MAX_MESSAGE_DEPTH} parts"
    );
    path.iter().try_for_each(|name| check_field_name(name)).map(|()| path)
}
