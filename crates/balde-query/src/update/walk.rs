//! Applying an update's tree to a document. Only what lies on the way to a change is copied.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use balde_value::{Array, Document, Path, Str, Value};

use super::modifier::Modifier;
use super::tree::{ArrayFilter, Name, Node};
use super::{check_depth, check_id_is_kept, check_top_level_name, into_document};
use crate::{Code, Context, Result, ensure, error, fail};

/// The most nulls that setting a position past an array's end may add.
const MAX_PADDING: usize = 1_500_000;

/// With `$[]`, a small update can ask for any amount of memory. No document that may be stored
/// needs this much.
const MAX_GROWTH_BYTES: usize = 256 << 20;

/// Where a value lies.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    /// Of the innermost field.
    name: &'a str,
    depth: usize,
    is_in_array: bool,
    is_in_each_item: bool,
    /// A name on the way that could not be created, because of what is there.
    obstacle: Option<&'a str>,
}

pub struct Walk<'a> {
    document: &'a Value,
    /// What the positional `$` stands for.
    position: Option<usize>,
    is_insert: bool,
    grown_bytes: usize,
    context: &'a Context,
}

fn not_viable(name: &str) -> crate::Error {
    error!(
        Code::PATH_NOT_VIABLE,
        "the update's path leads to '{name}' in a value that cannot have such a field"
    )
}

/// Arrays take any digits for a position, though filters do not.
fn index_of(name: &str) -> Option<usize> {
    name.bytes().all(|byte| byte.is_ascii_digit()).then(|| name.parse().ok()).flatten()
}

impl<'a> Walk<'a> {
    pub fn new(
        document: &'a Value,
        position: Option<usize>,
        is_insert: bool,
        context: &'a Context,
    ) -> Walk<'a> {
        Walk { document, position, is_insert, grown_bytes: 0, context }
    }

    pub fn run(mut self, root: &Node) -> Result<Document> {
        let new = self.node(root, self.document, Place::default())?;
        Ok(into_document(new.unwrap_or_else(|| self.document.clone())))
    }

    /// The new value, or nothing to leave it.
    fn node(&mut self, node: &Node, old: &Value, place: Place) -> Result<Option<Value>> {
        match node {
            Node::Leaf(modifier) => self.leaf(modifier, old, place),
            Node::Fields(fields) => self.fields(&*self.with_position(fields, place)?, old, place),
            Node::Items(branches) => self.items(branches, old, place),
        }
    }

    fn leaf(&mut self, modifier: &Modifier, old: &Value, place: Place) -> Result<Option<Value>> {
        if matches!(modifier, Modifier::SetOnInsert(_)) && !self.is_insert {
            return Ok(None);
        }
        let new = modifier.apply(old, place.name, |source| self.renamed(source, place), self.context)?;
        if let Some(name) = place.obstacle
            && (new.is_some() || matches!(modifier, Modifier::Array(_)))
        {
            return Err(not_viable(name));
        }
        if let Some(new) = &new {
            check_depth(new, place.depth)?;
            if place.is_in_each_item {
                self.grow(new.size_bytes().saturating_sub(old.size_bytes()))?;
            }
        }
        Ok(new)
    }

    /// What a `$rename` moves to `target`. No other operator can have changed it.
    fn renamed(&self, source: &Path, target: Place) -> Result<Option<Value>> {
        let (mut value, mut crosses_array) = (self.document, target.is_in_array);
        for name in source.iter() {
            value = match (value, index_of(name)) {
                (Value::Array(items), Some(index)) => {
                    crosses_array = true;
                    items.get(index).unwrap_or(&Value::Missing)
                }
                (Value::Document(fields), _) => fields.get(name),
                _ => return Err(not_viable(name)),
            };
            if value.is_missing() {
                return Ok(None);
            }
        }
        ensure!(!crosses_array, Code::BAD_VALUE, "$rename cannot move '{source}' into or out of an array");
        Ok(Some(value.clone()))
    }

    /// `fields` with the matched position in place of `$`.
    fn with_position<'n>(
        &self,
        fields: &'n BTreeMap<Name, Node>,
        place: Place,
    ) -> Result<Cow<'n, BTreeMap<Name, Node>>> {
        let Some((dollar, node)) = fields.iter().find(|(name, _)| name.0 == "$") else {
            return Ok(Cow::Borrowed(fields));
        };
        let Some(position) = self.position else {
            fail!(Code::BAD_VALUE, "the positional '$' needs a condition in the filter on an array's items");
        };
        let (mut fields, name) = (fields.clone(), Name(position.to_string().into()));
        fields.remove(dollar);
        match fields.get_mut(&name) {
            Some(own) => own.merge(node.clone(), place.name)?,
            None => drop(fields.insert(name, node.clone())),
        }
        Ok(Cow::Owned(fields))
    }

    fn fields(&mut self, fields: &BTreeMap<Name, Node>, old: &Value, place: Place) -> Result<Option<Value>> {
        let mut new: Option<Value> = None;
        for (Name(name), node) in fields {
            self.context.check()?;
            let is_in_array = place.is_in_array || old.as_array().is_some();
            let mut inner = Place { name, depth: place.depth + 1, is_in_array, ..place };
            let child = match new.as_ref().unwrap_or(old) {
                Value::Array(items) if let Some(index) = index_of(name) => {
                    items.get(index).unwrap_or(&Value::Missing)
                }
                parent @ (Value::Document(_) | Value::Missing) => parent.field(name),
                _ => {
                    inner.obstacle = Some(name);
                    &Value::Missing
                }
            };
            let Some(changed) = self.node(node, child, inner)? else { continue };
            if place.depth == 0 {
                self.check_top_level(name, node, child, &changed)?;
            }
            self.put(new.get_or_insert_with(|| old.clone()), name, changed)?;
        }
        Ok(new)
    }

    fn check_top_level(&self, name: &str, node: &Node, old: &Value, new: &Value) -> Result<()> {
        if name == "_id" {
            let is_replaced = matches!(node, Node::Leaf(Modifier::RenameFrom(_)));
            return check_id_is_kept(old, !is_replaced && old.is_identical(new));
        }
        let is_written = (old.is_missing() || matches!(node, Node::Leaf(_))) && !new.is_missing();
        if is_written && !self.is_insert { check_top_level_name(name) } else { Ok(()) }
    }

    fn put(&mut self, parent: &mut Value, name: &Str, child: Value) -> Result<()> {
        match (&mut *parent, index_of(name)) {
            (Value::Array(items), Some(index)) => self.put_item(items, index, child)?,
            (Value::Document(fields), _) => fields.set(name, child),
            _ => *parent = Document::from_iter([(name.clone(), child)]).into(),
        }
        self.grow(size_of::<(Str, Value)>() + name.len())
    }

    /// An item that is removed leaves a null, so that the others keep their positions.
    fn put_item(&mut self, items: &mut Array, index: usize, item: Value) -> Result<()> {
        if let Some(padding) = index.checked_sub(items.len()) {
            ensure!(
                padding <= MAX_PADDING,
                Code::CANNOT_BACKFILL_ARRAY,
                "an update cannot pad an array with over {MAX_PADDING} nulls"
            );
            self.grow(padding * size_of::<Value>())?;
            items.extend(std::iter::repeat_n(Value::Null, padding + 1));
        }
        items.make_mut()[index] = item.or_null();
        Ok(())
    }

    fn items(
        &mut self,
        branches: &[(Arc<ArrayFilter>, Node)],
        old: &Value,
        place: Place,
    ) -> Result<Option<Value>> {
        let Value::Array(items) = old else {
            fail!(Code::BAD_VALUE, "'$[]' needs an array, but '{}' is {}", place.name, old.ty());
        };
        let inner = Place { depth: place.depth + 1, is_in_array: true, is_in_each_item: true, ..place };
        let mut new: Option<Array> = None;
        for (index, item) in items.iter().enumerate() {
            self.context.check()?;
            let Some(node) = self.branch_for(item, branches, place)? else { continue };
            if let Some(item) = self.node(&node, item, inner)? {
                self.put_item(new.get_or_insert_with(|| items.clone()), index, item)?;
            }
        }
        Ok(new.map(Value::Array))
    }

    /// All the branches whose filters `item` passes, as one.
    fn branch_for<'n>(
        &self,
        item: &Value,
        branches: &'n [(Arc<ArrayFilter>, Node)],
        place: Place,
    ) -> Result<Option<Cow<'n, Node>>> {
        let mut merged: Option<Cow<Node>> = None;
        for (array_filter, node) in branches {
            let ArrayFilter { identifier, filter } = &**array_filter;
            let named = || Document::from_iter([(identifier.clone(), item.clone())]).into();
            if filter.is_always() || filter.matches(&named(), self.context)? {
                match &mut merged {
                    Some(merged) => merged.to_mut().merge(node.clone(), place.name)?,
                    None => merged = Some(Cow::Borrowed(node)),
                }
            }
        }
        Ok(merged)
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.grown_bytes += bytes;
        ensure!(
            self.grown_bytes <= MAX_GROWTH_BYTES,
            Code::DOCUMENT_TOO_LARGE,
            "the update makes a document that is far over the size limit"
        );
        Ok(())
    }
}
