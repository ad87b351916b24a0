//! A command while it runs, as `$currentOp` and the log show it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use balde_value::{Document, Str, Value};

use crate::auth::Rights;
use crate::command::SessionId;
use crate::metrics::Kind;

/// Wherever a field has one of these names, its value is never shown.
const SECRETS: [&str; 4] = ["pwd", "payload", "speculativeAuthenticate", "credentials"];
/// About the most of a command that is shown.
const SHOWN_BYTES: usize = 2048;

pub struct Operation {
    pub id: i32,
    pub kind: Kind,
    pub database_name: Str,
    pub rights: Rights,
    pub session: Option<SessionId>,
    pub started: Instant,
    pub body: Document,
    pub is_killed: AtomicBool,
}

fn shorten(value: &Value, left_bytes: &mut usize) -> Value {
    const VALUE_BYTES: usize = 8;
    *left_bytes = left_bytes.saturating_sub(VALUE_BYTES);
    match value {
        Value::Document(fields) => {
            let shown = |(name, field): (&Str, &Value)| {
                *left_bytes = left_bytes.checked_sub(name.len() + 1)?;
                Some((
                    name.clone(),
                    if SECRETS.contains(&name.as_str()) { "xxx".into() } else { shorten(field, left_bytes) },
                ))
            };
            Value::Document(fields.iter().map_while(shown).collect())
        }
        Value::Array(items) => {
            items.iter().map_while(|item| (*left_bytes > 0).then(|| shorten(item, left_bytes))).collect()
        }
        _ => {
            let held_bytes = value.size_bytes().saturating_sub(size_of::<Value>());
            let Some(left) = left_bytes.checked_sub(held_bytes) else { return "…".into() };
            *left_bytes = left;
            value.clone()
        }
    }
}

impl Operation {
    pub fn kill(&self) {
        self.is_killed.store(true, Relaxed);
    }

    pub fn namespace(&self) -> String {
        let named = if self.kind == Kind::GetMore {
            Some(self.body.get("collection"))
        } else {
            self.body.first().map(|first| first.1)
        };
        let is_aggregate = self.body.first().is_some_and(|(name, _)| name == "aggregate");
        let unnamed = if is_aggregate { "$cmd.aggregate" } else { "$cmd" };
        format!("{}.{}", self.database_name, named.and_then(Value::as_str).unwrap_or(unnamed))
    }

    /// The start of the command, without secrets, and with its comment however long the rest is.
    pub fn shown_command(&self) -> Document {
        let mut body = self.body.clone();
        let comment = shorten(&body.remove("comment"), &mut { SHOWN_BYTES });
        body.remove("$clusterTime");
        let mut shown =
            shorten(&body.into(), &mut { SHOWN_BYTES }).as_document().cloned().unwrap_or_default();
        shown.push("comment", comment);
        shown
    }
}
