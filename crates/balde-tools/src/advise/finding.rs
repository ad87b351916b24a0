//! A finding, and the commands that mend one.

use balde_value::Value;
use serde::Serialize;

use crate::client::Name;
use crate::json;

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Hint,
    Warning,
}

impl Level {
    pub fn warning_if(is_costly: bool) -> Level {
        if is_costly { Level::Warning } else { Level::Hint }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Saving {
    pub disk_bytes: u64,
    pub memory_bytes: u64,
    /// How many times less a typical query would read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_factor: Option<f64>,
}

impl Saving {
    pub fn of_disk(bytes: f64) -> Saving {
        Saving { disk_bytes: bytes as u64, ..Saving::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.disk_bytes + self.memory_bytes
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub rule: &'static str,
    pub level: Level,
    pub namespace: String,
    pub evidence: String,
    pub saving: Saving,
    /// For a shell.
    pub fix: String,
}

pub fn bytes_to_text(bytes: u64) -> String {
    let (unit, size) = [("GB", 1_u64 << 30), ("MB", 1 << 20)]
        .into_iter()
        .find(|(_, size)| bytes >= *size)
        .unwrap_or(("KB", 1 << 10));
    format!("{:.1} {unit}", bytes as f64 / size as f64)
}

/// One word of a shell, whatever it holds.
fn quoted(text: &str) -> String {
    let is_plain =
        !text.is_empty() && text.chars().all(|next| next.is_ascii_alphanumeric() || "-_.,:/".contains(next));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Writes commands for one server.
pub struct Fixes {
    uri: String,
}

impl Fixes {
    pub fn new(uri: &str) -> Fixes {
        // A report gets passed around, and must not hold a password.
        let may_hold_secret = uri.contains('@') || uri.to_lowercase().contains("password");
        Fixes { uri: if may_hold_secret { "\"$BALDE_URI\"".into() } else { quoted(uri) } }
    }

    pub fn consolidate(&self, database: &str, pattern: &str, into: &str, flags: &[String]) -> String {
        let words = ["--db", database, "--match", pattern, "--into", into]
            .into_iter()
            .chain(flags.iter().map(String::as_str));
        format!(
            "balde consolidate --uri {} {} --apply",
            self.uri,
            words.map(quoted).collect::<Vec<_>>().join(" ")
        )
    }

    pub fn rebuild(&self, name: &Name, flags: &[&str]) -> String {
        let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
        self.consolidate(
            &name.database,
            &glob::Pattern::escape(&name.collection),
            &format!("{}_v2", name.collection),
            &flags,
        )
    }

    /// To the balde on this machine.
    pub fn migrate(&self) -> String {
        format!("balde migrate --from {} --to {}", self.uri, crate::client::LOCAL_URI)
    }

    /// `script` runs in mongosh, where `d` is the database and `x` is `data`.
    pub fn shell(&self, database: &str, data: Value, script: &str) -> String {
        let [database, data] = [database.into(), data].map(|value| json::to_text(&value));
        format!(
            "mongosh {} --quiet --eval {}",
            self.uri,
            quoted(&format!("const d = db.getSiblingDB({database}), x = {data}; {script}"))
        )
    }
}
