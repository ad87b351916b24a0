//! What an upsert starts from: the fields to which its query gives exactly one value.

use balde_value::{Document, Value};

use super::modifier::Modifier;
use super::tree::Node;
use super::walk::Walk;
use crate::filter::as_operators;
use crate::{Code, Context, Result, ensure, error};

/// A replacement takes only `_id` from the query.
pub fn seed(query: &Document, is_only_id: bool, context: &Context) -> Result<Document> {
    let mut equalities = Vec::new();
    add_equalities(query, &mut equalities)?;
    let mut root = Node::EMPTY;
    for (path, value) in equalities {
        if is_only_id && path != "_id" {
            let is_whole = !path.starts_with("_id.");
            ensure!(
                is_whole,
                Code::NOT_EXACT_VALUE_FIELD,
                "a replacing upsert needs all of _id, not '{path}'"
            );
            continue;
        }
        let node = path.rsplit('.').fold(Node::Leaf(Modifier::Set(value.clone())), Node::in_field);
        root.merge(node, path).map_err(|_| {
            error!(Code::NOT_SINGLE_VALUE_FIELD, "an upsert's query cannot give '{path}' more than one value")
        })?;
    }
    Walk::new(&Document::new().into(), None, true, context).run(&root)
}

fn are_alike(values: &[Value]) -> bool {
    values.windows(2).all(|pair| pair[0] == pair[1])
}

fn add_equalities<'a>(filter: &'a Document, equalities: &mut Vec<(&'a str, &'a Value)>) -> Result<()> {
    let is_literal = |value: &&Value| !matches!(value, Value::Regex(_)) && as_operators(value).is_none();
    for (path, condition) in filter.iter() {
        let filters = condition.as_array().unwrap_or_default();
        let is_required = |index| path == "$and" || path == "$or" && index == 0 && are_alike(filters);
        for (index, filter) in filters.iter().filter_map(Value::as_document).enumerate() {
            if is_required(index) {
                add_equalities(filter, equalities)?;
            }
        }
        ensure!(path != "$expr", Code::QUERY_FEATURE_NOT_ALLOWED, "an upsert's query cannot hold $expr");
        if path.starts_with('$') {
            continue;
        }
        let mut values = Vec::from_iter(Some(condition).filter(is_literal));
        for (operator, operand) in as_operators(condition).into_iter().flat_map(Document::iter) {
            match (operator.as_str(), operand.as_array()) {
                ("$eq", _) => values.push(operand),
                ("$all", Some(members)) => values.extend(members.iter().filter(is_literal)),
                ("$in", Some(members @ [first, ..])) if are_alike(members) => {
                    values.extend(Some(first).filter(is_literal));
                }
                _ => {}
            }
        }
        equalities.extend(values.into_iter().map(|value| (path.as_str(), value)));
    }
    Ok(())
}
