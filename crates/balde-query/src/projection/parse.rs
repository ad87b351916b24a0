//! Parsing projections, and working out whether one includes or excludes.

use balde_value::{Document, Path, Type, Value};

use super::arrays::{FirstMatch, Positional, Slice};
use super::{Leaf, Mode, Projection};
use crate::expr::Expr;
use crate::parser::parse_path;
use crate::stages::Stage;
use crate::{Code, Filter, Parser, Result, ensure, fail};

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    AddFields,
    Project,
    /// It also has `$slice`, `$elemMatch` and the positional `$`.
    Find,
}

/// What a specification asks of one path.
enum Request {
    Flag(bool),
    Computed(Expr),
    Slice(Slice),
    ElemMatch(Expr),
    Positional,
}

type Requests = Vec<(Path, Request)>;

fn as_flag(value: &Value) -> Option<bool> {
    (value.is_number() || value.ty() == Type::Bool).then(|| value.is_truthy())
}

fn is_id_flag((path, request): &(Path, Request)) -> bool {
    path[..] == ["_id"] && matches!(request, Request::Flag(_))
}

fn mode_of(requests: &Requests) -> Result<Mode> {
    let mut decided =
        requests.iter().filter(|entry| !is_id_flag(entry)).filter_map(|(path, request)| match request {
            Request::Flag(false) => Some((path, Mode::Exclude)),
            Request::Slice(_) | Request::ElemMatch(_) => None,
            _ => Some((path, Mode::Include)),
        });
    let Some((_, mode)) = decided.next() else {
        let has = |test: fn(&Request) -> bool| requests.iter().any(|(_, request)| test(request));
        let includes = has(|request| matches!(request, Request::Flag(true)))
            || has(|request| matches!(request, Request::ElemMatch(_)))
                && !has(|request| matches!(request, Request::Slice(_)));
        return Ok(if includes { Mode::Include } else { Mode::Exclude });
    };
    if let Some((path, _)) = decided.find(|(_, other)| *other != mode) {
        let code = if mode == Mode::Exclude { 31253 } else { 31254 };
        fail!(code, "a projection cannot both exclude and include or compute fields, as it does at '{path}'");
    }
    Ok(mode)
}

fn build(mode: Mode, mut requests: Requests) -> Result<Projection> {
    if mode == Mode::Include && requests.iter().all(|(path, _)| path[0] != "_id") {
        requests.push((Path::parse("_id"), Request::Flag(true)));
    }
    let leaf = |request| match request {
        Request::Computed(expr) | Request::ElemMatch(expr) => Leaf::Computed(expr),
        Request::Flag(false) => Leaf::Flag(false),
        Request::Flag(true) | Request::Slice(_) | Request::Positional => Leaf::Flag(true),
    };
    Projection::new(mode, requests.into_iter().map(|(path, request)| (path, leaf(request))).collect())
}

impl Parser {
    fn requests(&mut self, prefix: &Path, specification: &Document, dialect: Dialect) -> Result<Requests> {
        let mut requests = Vec::new();
        for (name, value) in specification.iter() {
            let is_allowed = dialect != Dialect::AddFields || prefix.is_empty() || !name.contains('.');
            ensure!(is_allowed, 40183, "the name '{name}' inside '{prefix}' cannot hold a '.'");
            let positional = name.strip_suffix(".$").filter(|_| dialect == Dialect::Find);
            let path: Path =
                prefix.iter().chain(parse_path(positional.unwrap_or(name))?.iter()).cloned().collect();
            let request = match value {
                _ if positional.is_some() => {
                    ensure!(
                        as_flag(value) == Some(true),
                        31271,
                        "the positional '{name}' can only be included"
                    );
                    Request::Positional
                }
                Value::Document(inner) if inner.first().is_some_and(|(name, _)| !name.starts_with('$')) => {
                    requests.extend(self.requests(&path, inner, dialect)?);
                    continue;
                }
                _ if dialect == Dialect::AddFields => Request::Computed(self.expression(value)?),
                _ if let Some(flag) = as_flag(value) => Request::Flag(flag),
                Value::Document(inner) if inner.is_empty() => {
                    fail!(51270, "the projection of '{path}' is empty")
                }
                Value::Document(inner) if dialect == Dialect::Find && inner.len() == 1 => {
                    self.find_operator(&path, value)?
                }
                _ => Request::Computed(self.expression(value)?),
            };
            requests.push((path, request));
        }
        Ok(requests)
    }

    fn find_operator(&mut self, path: &Path, operator: &Value) -> Result<Request> {
        if let Some(slice) = Slice::parse(path, operator.field("$slice")) {
            return Ok(Request::Slice(slice));
        }
        match operator.field("$elemMatch") {
            Value::Missing => self.expression(operator).map(Request::Computed),
            Value::Document(condition) => {
                ensure!(path.len() == 1, 31275, "a projection can use $elemMatch only on a top-level field");
                let form = FirstMatch(self.element_condition(condition)?);
                Ok(Request::ElemMatch(Expr::form(form, vec![Expr::Field(path.clone())])))
            }
            other => fail!(31274, "$elemMatch takes an object, not {}", other.ty()),
        }
    }

    pub(crate) fn projection(&mut self, specification: &Document) -> Result<Projection> {
        let requests = self.requests(&Path::default(), specification, Dialect::Project)?;
        build(mode_of(&requests)?, requests)
    }

    pub(crate) fn added_fields(&mut self, specification: &Document) -> Result<Projection> {
        build(Mode::Add, self.requests(&Path::default(), specification, Dialect::AddFields)?)
    }

    /// The stages of the projection of a `find` with this filter.
    pub(crate) fn find_projection(
        &mut self,
        specification: &Document,
        filter: &Filter,
    ) -> Result<Vec<Stage>> {
        let requests = self.requests(&Path::default(), specification, Dialect::Find)?;
        let (mut slices, mut positional, mut has_elem_match) = (Vec::new(), Vec::new(), false);
        for (path, request) in &requests {
            match request {
                Request::Slice(slice) => slices.push(Stage::transform(slice.clone())),
                Request::Positional => positional.push(path.clone()),
                Request::ElemMatch(_) => has_elem_match = true,
                _ => {}
            }
        }
        let projection = build(mode_of(&requests)?, requests)?;
        let first = match &positional[..] {
            [] => Stage::transform(projection),
            [path] if !has_elem_match => {
                Stage::transform(Positional { projection, path: path.clone(), filter: filter.clone() })
            }
            _ => fail!(Code(31276), "a projection can have one positional '$', and then no $elemMatch"),
        };
        Ok([vec![first], slices].concat())
    }
}
