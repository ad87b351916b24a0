//! `--config`: the keys of a mongod's YAML file, as defaults for the flags that mean the same.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use balde_value::{Document, Value, doc};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use yaml_rust2::{Yaml, YamlLoader};

use super::Flags;

const AUTHORIZATION: &str = "security.authorization";

/// Each key, and its field in the flags.
const KEYS: [(&str, &str); 13] = [
    ("storage.dbPath", "dbpath"),
    ("storage.memory", "memory"),
    ("net.port", "port"),
    ("net.bindIp", "bind_ip"),
    ("net.bindIpAll", "bind_ip_all"),
    ("net.maxIncomingConnections", "max_connections"),
    ("net.compression.compressors", "compressors"),
    ("net.tls.mode", "tls_mode"),
    ("net.tls.certificateKeyFile", "tls_certificate_key_file"),
    ("net.tls.CAFile", "tls_ca_file"),
    ("net.tls.allowConnectionsWithoutCertificates", "tls_allows_no_certificate"),
    ("systemLog.path", "logpath"),
    ("operationProfiling.slowOpThresholdMs", "slowms"),
];

/// Whoever wrote such a key counts on a protection, so it cannot just be passed over.
fn is_about_security(key: &str) -> bool {
    let key = key.to_lowercase();
    ["security", "auditlog", "tls", "ssl", "auth", "scram", "ldap"].iter().any(|word| key.contains(word))
}

/// Adds each value under its dotted path.
fn flatten(path: String, value: &Yaml, found: &mut Vec<(String, String)>) -> Result<()> {
    fn text(value: &Yaml) -> Option<String> {
        match value {
            Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
            Yaml::Integer(number) => Some(number.to_string()),
            Yaml::Boolean(flag) => Some(flag.to_string()),
            Yaml::Array(items) => {
                items.iter().map(text).collect::<Option<Vec<_>>>().map(|items| items.join(","))
            }
            _ => None,
        }
    }
    match value {
        Yaml::Null => {}
        Yaml::Hash(fields) => {
            for (name, field) in fields {
                let name = text(name).context("a key is not text")?;
                flatten(if path.is_empty() { name } else { format!("{path}.{name}") }, field, found)?;
            }
        }
        _ if path.is_empty() => bail!("it is not a YAML map"),
        _ => found.push((path.clone(), text(value).with_context(|| format!("{path} has no plain value"))?)),
    }
    Ok(())
}

/// Gives `serve` the file's values as its defaults. Also returns the keys that are not used.
pub fn apply(path: &Path, mut serve: Command) -> Result<(Command, Vec<String>)> {
    let (mut entries, mut unused) = (Vec::new(), Vec::new());
    for document in YamlLoader::load_from_str(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?
    {
        flatten(String::new(), &document, &mut entries)?;
    }
    for (key, value) in entries {
        let (flag, value) = match (KEYS.iter().find(|(known, _)| *known == key), &*value) {
            (Some((_, flag)), _) => (*flag, value),
            (None, "enabled") if key == AUTHORIZATION => ("auth", "true".into()),
            (None, "disabled") if key == AUTHORIZATION => continue,
            _ => {
                ensure!(
                    !is_about_security(&key),
                    "balde does not support this {key}, and will not start without it"
                );
                unused.push(key);
                continue;
            }
        };
        // A default that does not parse would be taken for a mistake in the program.
        let argument =
            serve.get_arguments().find(|argument| argument.get_id() == flag).context("no such flag")?;
        let trial =
            clap::Arg::new(flag).allow_hyphen_values(true).value_parser(argument.get_value_parser().clone());
        let parsed = Command::new("").no_binary_name(true).arg(trial).try_get_matches_from([&value]);
        ensure!(
            parsed.is_ok(),
            "{key} cannot be {value:?}; see --{} in --help",
            argument.get_long().unwrap_or(flag)
        );
        serve = serve.mut_arg(flag, |argument| argument.default_value(value));
    }
    Ok((serve, unused))
}

fn set_at(document: &mut Document, path: &str, value: Value) {
    match path.split_once('.') {
        None => document.set(path, value),
        Some((first, rest)) => {
            let mut inner = document.part(first);
            set_at(&mut inner, rest, value);
            document.set(first, inner);
        }
    }
}

/// The reply to `getCmdLineOpts`: the arguments, and the settings in the form of a file.
pub fn describe(matches: &ArgMatches, flags: &Flags) -> Document {
    let mut parsed = Document::new();
    for (key, flag) in KEYS {
        let is_outranked = flag == "bind_ip_all" && !flags.bind_ip_all;
        let Some(raw) = matches.get_raw(flag).filter(|_| !is_outranked) else { continue };
        let text = raw.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join(",");
        let typed = text.parse().map(Value::Int32).or_else(|_| text.parse().map(Value::Bool));
        if text != "false" || matches.value_source(flag) != Some(ValueSource::DefaultValue) {
            set_at(&mut parsed, key, typed.unwrap_or_else(|_| text.into()));
        }
    }
    set_at(&mut parsed, AUTHORIZATION, if flags.auth { "enabled" } else { "disabled" }.into());
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    doc! {"argv": arguments.collect::<Value>(), "parsed": parsed}
}
