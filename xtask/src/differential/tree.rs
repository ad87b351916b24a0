//! How a text was derived from the grammar.
//!
//! Cases shrink as trees and not as BSON, so that they keep what the grammar put there on purpose, such as
//! the sort that makes an answer definite.

use std::borrow::Cow;

use super::grammar::Grammar;

#[derive(Clone)]
pub enum Tree<'g> {
    Text(Cow<'g, str>),
    Rule { name: &'g str, parts: Vec<Self> },
    Repeat { at_least: usize, items: Vec<Self> },
}

impl<'g> Tree<'g> {
    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.to_string(),
            Self::Rule { parts, .. } => parts.iter().map(Self::text).collect(),
            Self::Repeat { items, .. } => items.iter().map(Self::text).collect::<Vec<_>>().join(" "),
        }
    }

    /// Every tree that has one node simplified, the outer nodes first.
    pub fn simplifications(&self, grammar: &'g Grammar) -> Vec<Self> {
        let mut trees = Vec::new();
        match self {
            Self::Text(_) => {}
            Self::Rule { name, .. } => {
                let can_stand_in =
                    |inner: &str| inner == *name || (grammar.nests(inner) && self.is_operator());
                trees.push(grammar.simplest(name));
                self.collect_descendants(&can_stand_in, &mut trees);
            }
            Self::Repeat { at_least, items } => {
                for index in (0..items.len()).filter(|_| items.len() > *at_least) {
                    trees.push(self.with_children(|items| drop(items.remove(index))));
                }
            }
        }
        for (index, child) in self.children().iter().enumerate() {
            for simpler in child.simplifications(grammar) {
                trees.push(self.with_children(|children| children[index] = simpler));
            }
        }
        trees
    }

    fn is_operator(&self) -> bool {
        self.text().starts_with("{$")
    }

    fn collect_descendants(&self, wanted: &dyn Fn(&str) -> bool, found: &mut Vec<Self>) {
        for child in self.children() {
            if matches!(child, Self::Rule { name, .. } if wanted(name)) {
                found.push(child.clone());
            }
            child.collect_descendants(wanted, found);
        }
    }

    fn children(&self) -> &[Self] {
        match self {
            Self::Text(_) => &[],
            Self::Rule { parts: children, .. } | Self::Repeat { items: children, .. } => children,
        }
    }

    fn with_children(&self, change: impl FnOnce(&mut Vec<Self>)) -> Self {
        let mut tree = self.clone();
        if let Self::Rule { parts: children, .. } | Self::Repeat { items: children, .. } = &mut tree {
            change(children);
        }
        tree
    }
}
