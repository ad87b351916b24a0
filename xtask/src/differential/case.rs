//! One generated command, and how its answers are compared.

use std::collections::BTreeSet;

use anyhow::Result;
use balde_testkit::answer::Leeway;
use bson::{Bson, Document};

use super::notation;

pub struct Case {
    /// Sent first, to both servers, such as the index that a query needs. The reply is not compared.
    pub prepare: Option<Document>,
    pub command: Document,
    pub leeway: Leeway,
}

impl Case {
    /// Reads a command in which the fields `prepare`, `ordered`, `relax` and `margin` are meant for the test.
    pub fn parse(text: &str) -> Result<Self> {
        let mut command = notation::parse(text)?;
        let mut take_document = |name| command.remove(name).as_ref().and_then(Bson::as_document).cloned();
        let (prepare, relax) = (take_document("prepare"), take_document("relax").unwrap_or_default());
        let unordered = command.remove("ordered").is_none();
        let margin = command.remove("margin").as_ref().and_then(Bson::as_f64);
        Ok(Self { prepare, command, leeway: Leeway { unordered, relax, margin } })
    }

    /// The command's fields, and the operators and stages in it.
    pub fn operators(&self) -> BTreeSet<String> {
        let mut names = self.command.keys().cloned().collect();
        self.command.values().for_each(|value| collect_operators(value, &mut names));
        names
    }
}

fn collect_operators(value: &Bson, names: &mut BTreeSet<String>) {
    match value {
        Bson::Document(document) => {
            names.extend(document.keys().filter(|name| name.starts_with('$')).cloned());
            document.values().for_each(|value| collect_operators(value, names));
        }
        Bson::Array(items) => items.iter().for_each(|value| collect_operators(value, names)),
        _ => {}
    }
}
