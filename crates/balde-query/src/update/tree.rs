//! An update's operators, arranged by path. Two that would touch the same value conflict.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use balde_value::Str;

use super::modifier::Modifier;
use crate::filter::position;
use crate::{Code, Filter, Result, fail};

/// What is done to one value.
#[derive(Clone)]
pub enum Node {
    Leaf(Modifier),
    /// To fields of a document, or to positions in an array. The positional `$` is among them.
    Fields(BTreeMap<Name, Node>),
    /// To each item of an array that passes a filter.
    Items(Vec<(Arc<ArrayFilter>, Node)>),
}

/// What `$[identifier]` stands for. The identifier of `$[]` is empty.
pub struct ArrayFilter {
    pub identifier: Str,
    /// On a document whose only field is the item, named by the identifier.
    pub filter: Filter,
}

/// Sorts in the order in which MongoDB adds fields: by their bytes, but numbers by their values.
#[derive(Clone, PartialEq, Eq)]
pub struct Name(pub Str);

impl Ord for Name {
    fn cmp(&self, other: &Name) -> Ordering {
        let numbers = position(&self.0).and_then(|own| Some(own.cmp(&position(&other.0)?)));
        numbers.unwrap_or_else(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Name) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Node {
    pub const EMPTY: Node = Node::Fields(BTreeMap::new());

    pub fn in_field(self, name: &str) -> Node {
        let mut fields = BTreeMap::new();
        fields.insert(Name(name.into()), self);
        Node::Fields(fields)
    }

    pub fn in_items(self, filter: Arc<ArrayFilter>) -> Node {
        Node::Items(vec![(filter, self)])
    }

    /// Adds what `other` does. `place` names them in a conflict.
    pub fn merge(&mut self, other: Node, place: &str) -> Result<()> {
        match (self, other) {
            (Node::Fields(own), Node::Fields(others)) if own.is_empty() => *own = others,
            (Node::Fields(own), Node::Fields(others)) => {
                for (name, other) in others {
                    match own.get_mut(&name) {
                        Some(node) => node.merge(other, place)?,
                        None => drop(own.insert(name, other)),
                    }
                }
            }
            (Node::Items(own), Node::Items(others)) => {
                for (filter, other) in others {
                    match own.iter_mut().find(|(own, _)| own.identifier == filter.identifier) {
                        Some((_, node)) => node.merge(other, place)?,
                        None => own.push((filter, other)),
                    }
                }
            }
            _ => fail!(Code::CONFLICTING_UPDATE, "two parts of the update conflict at '{place}'"),
        }
        Ok(())
    }
}
