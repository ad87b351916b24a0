//! Parsing updates: their form, their paths and their array filters.

use std::collections::BTreeMap;
use std::sync::Arc;

use balde_value::bson::MAX_MESSAGE_DEPTH;
use balde_value::{Document, Path, Str, Value};

use super::modifier::{self, Modifier};
use super::tree::{ArrayFilter, Node};
use super::{Form, Update};
use crate::stages::Stage;
use crate::{Code, Filter, Parser, Result, ensure, error, fail};

const BAD: Code = Code::BAD_VALUE;
const UNPARSED: Code = Code::FAILED_TO_PARSE;

const STAGES: &[&str] = &["$addFields", "$set", "$project", "$unset", "$replaceRoot", "$replaceWith"];

impl Parser {
    /// `specification` is operators, a replacement, or a pipeline. `query` is the statement's
    /// filter as written and `filter` the same, parsed.
    pub fn update(
        &mut self,
        specification: &Value,
        array_filters: &[Document],
        query: &Document,
        filter: &Filter,
    ) -> Result<Update> {
        let mut paths = Paths { root: Node::EMPTY, filters: BTreeMap::new(), is_positional: false };
        for specification in array_filters {
            paths.declare(self.array_filter(specification)?)?;
        }
        let form = match specification {
            Value::Array(stages) => {
                ensure!(array_filters.is_empty(), UNPARSED, "arrayFilters cannot go with a pipeline");
                Form::Pipeline(self.update_stages(stages)?)
            }
            Value::Document(operators)
                if operators.first().is_some_and(|(name, _)| name.starts_with('$')) =>
            {
                self.update_operators(operators, &mut paths)?;
                Form::Operators(paths.root, paths.is_positional.then(|| filter.clone()))
            }
            Value::Document(replacement) => Form::Replacement(replacement.clone()),
            _ => fail!(UNPARSED, "an update must be an object or an array, not {}", specification.ty()),
        };
        Ok(Update { form, query: query.clone(), context: self.context.clone() })
    }

    fn update_stages(&mut self, specifications: &[Value]) -> Result<Vec<Stage>> {
        for (name, _) in specifications.iter().filter_map(|stage| stage.as_document()?.first()) {
            ensure!(STAGES.contains(&name.as_str()), Code::INVALID_OPTIONS, "an update cannot hold {name}");
        }
        Ok(self.pipeline(specifications)?.stages)
    }

    fn update_operators(&mut self, operators: &Document, paths: &mut Paths) -> Result<()> {
        for (operator, operands) in operators.iter() {
            let parse = modifier::parser_of(operator);
            ensure!(
                parse.is_some() || operator == "$rename",
                UNPARSED,
                "{operator} is not an update operator"
            );
            let Value::Document(operands) = operands else {
                fail!(UNPARSED, "{operator} takes an object of fields, not {}", operands.ty());
            };
            for (path, operand) in operands.iter() {
                match parse {
                    Some(parse) => paths.add(path, || parse(self, operand))?,
                    None => paths.add_rename(path, operand)?,
                }
            }
        }
        match paths.filters.iter().find(|(_, (_, is_used))| !is_used) {
            Some((identifier, _)) => fail!(UNPARSED, "no path uses the array filter for '{identifier}'"),
            None => Ok(()),
        }
    }

    fn array_filter(&mut self, specification: &Document) -> Result<ArrayFilter> {
        let mut names = Vec::new();
        add_top_level_names(specification, &mut names)?;
        let filter = self.filter(specification)?;
        names.dedup();
        let [identifier] = names[..] else {
            fail!(UNPARSED, "all paths of an array filter must start with one identifier");
        };
        let is_valid = identifier.starts_with(|first: char| first.is_ascii_lowercase())
            && identifier.bytes().all(|byte| byte.is_ascii_alphanumeric());
        ensure!(
            is_valid,
            BAD,
            "'{identifier}' must be letters and digits, and start with a lowercase letter"
        );
        Ok(ArrayFilter { identifier: identifier.into(), filter })
    }
}

pub(super) fn add_top_level_names<'a>(filter: &'a Document, names: &mut Vec<&'a str>) -> Result<()> {
    for (name, operand) in filter.iter() {
        match name.as_str() {
            "$and" | "$or" | "$nor" => {
                let mut filters = operand.as_array().into_iter().flatten().filter_map(Value::as_document);
                filters.try_for_each(|filter| add_top_level_names(filter, names))?;
            }
            "$expr" | "$jsonSchema" => {
                fail!(Code::QUERY_FEATURE_NOT_ALLOWED, "an array filter cannot hold {name}")
            }
            "$where" | "$text" => fail!(BAD, "an array filter cannot hold {name}"),
            _ if name.starts_with('$') => {}
            _ => names.extend(name.split('.').next()),
        }
    }
    Ok(())
}

/// The identifier in `$[identifier]`.
fn identifier_in(name: &str) -> Option<&str> {
    name.strip_prefix("$[")?.strip_suffix(']')
}

fn is_dynamic(name: &str) -> bool {
    name == "$" || identifier_in(name).is_some()
}

fn check_path(dotted: &str) -> Result<()> {
    for (depth, name) in dotted.split('.').enumerate() {
        ensure!(!name.is_empty(), Code::EMPTY_FIELD_NAME, "the path '{dotted}' has an empty name in it");
        ensure!(
            depth < MAX_MESSAGE_DEPTH,
            Code::OVERFLOW,
            "a path cannot have over {MAX_MESSAGE_DEPTH} parts"
        );
    }
    Ok(())
}

/// The tree of an update, while it is being built.
struct Paths {
    root: Node,
    /// By identifier, and whether a path has used it.
    filters: BTreeMap<Str, (Arc<ArrayFilter>, bool)>,
    is_positional: bool,
}

impl Paths {
    fn declare(&mut self, filter: ArrayFilter) -> Result<()> {
        let identifier = filter.identifier.clone();
        let is_new = self.filters.insert(identifier.clone(), (filter.into(), false)).is_none();
        ensure!(is_new, UNPARSED, "there are two array filters for '{identifier}'");
        Ok(())
    }

    fn use_filter(&mut self, identifier: &str) -> Result<Arc<ArrayFilter>> {
        if identifier.is_empty() {
            return Ok(ArrayFilter { identifier: Str::new(), filter: Filter::ALWAYS }.into());
        }
        let declared = self.filters.get_mut(identifier);
        let (filter, is_used) = declared.ok_or_else(|| error!(BAD, "'{identifier}' has no array filter"))?;
        *is_used = true;
        Ok(filter.clone())
    }

    /// A fault in the path is reported before one in the modifier.
    fn add(&mut self, dotted: &str, modifier: impl FnOnce() -> Result<Modifier>) -> Result<()> {
        check_path(dotted)?;
        if dotted.contains('$') {
            let positionals = dotted.split('.').filter(|&name| name == "$").count();
            ensure!(positionals <= 1, BAD, "the path '{dotted}' can hold only one positional '$'");
            let starts_with_field = !dotted.split('.').take(1).any(is_dynamic);
            ensure!(starts_with_field, BAD, "the path '{dotted}' must start with a field's name");
            self.is_positional |= positionals == 1;
            dotted
                .split('.')
                .filter_map(identifier_in)
                .try_for_each(|name| self.use_filter(name).map(drop))?;
        }
        let mut node = Node::Leaf(modifier()?);
        for name in dotted.rsplit('.') {
            node = match identifier_in(name) {
                Some(identifier) => node.in_items(self.use_filter(identifier)?),
                None => node.in_field(name),
            };
        }
        self.root.merge(node, dotted)
    }

    fn add_rename(&mut self, source: &str, target: &Value) -> Result<()> {
        let Some(target) = target.as_str().filter(|target| !target.contains('\0')) else {
            fail!(BAD, "$rename takes the new path as a string without a NUL, not {target}");
        };
        self.add(source, || Ok(Modifier::Renamed))?;
        self.add(target, || {
            let (from, to) = (Path::parse(source), Path::parse(target));
            ensure!(!from.overlaps(&to), BAD, "$rename cannot move '{source}' onto its own path");
            let is_fixed = !from.iter().chain(to.iter()).any(|name| is_dynamic(name));
            ensure!(is_fixed, BAD, "the paths of $rename cannot be positional");
            Ok(Modifier::RenameFrom(from))
        })
    }
}
