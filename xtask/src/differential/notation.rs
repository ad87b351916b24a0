//! Reads the short form of Extended JSON that the grammar writes.
//!
//! Commas and colons are white space, and a string needs quotes only if it holds either or looks like
//! something else. `1L` is an int64, `1.5m` a decimal, and `@"2024-03-10T07:00:00Z"` a date.

use anyhow::{Context, Result, bail, ensure};
use balde_testkit::json;
use bson::{Bson, DateTime, Document, doc};

const EXTENDED_JSON_KEYS: [&str; 5] = ["$oid", "$binary", "$timestamp", "$regularExpression", "$date"];

pub fn parse(text: &str) -> Result<Document> {
    let mut reader = Reader { rest: text };
    match reader.value().with_context(|| format!("cannot read {text}"))? {
        Bson::Document(document) if reader.rest.trim().is_empty() => Ok(document),
        _ => bail!("not one document: {text}"),
    }
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn value(&mut self) -> Result<Bson> {
        if self.take('{') {
            self.document()
        } else if self.take('[') {
            let mut items = Vec::new();
            while !self.take(']') {
                items.push(self.value()?);
            }
            Ok(items.into())
        } else if self.take('@') {
            Ok(DateTime::parse_rfc3339_str(self.word()?)?.into())
        } else if self.rest.starts_with('"') {
            Ok(self.word()?.replace("\\n", "\n").into())
        } else {
            Ok(literal(self.word()?))
        }
    }

    fn document(&mut self) -> Result<Bson> {
        let mut document = Document::new();
        while !self.take('}') {
            document.insert(self.word()?, self.value()?);
        }
        if EXTENDED_JSON_KEYS.iter().any(|key| document.contains_key(key)) {
            return json::parse(&json::print(&doc! { "v": document }))?.remove("v").context("no value");
        }
        Ok(document.into())
    }

    fn word(&mut self) -> Result<&'a str> {
        let word;
        if self.take('"') {
            (word, self.rest) = self.rest.split_once('"').context("a string is not closed")?;
        } else {
            let length = self.rest.find([' ', ',', ':', '{', '}', '[', ']']).unwrap_or(self.rest.len());
            ensure!(length > 0, "expected a value at `{}`", self.rest);
            (word, self.rest) = self.rest.split_at(length);
        }
        Ok(word)
    }

    fn take(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start_matches([' ', ',', ':']);
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }
}

fn literal(word: &str) -> Bson {
    match word {
        "null" => Bson::Null,
        "true" | "false" => Bson::Boolean(word == "true"),
        "MinKey" => Bson::MinKey,
        "MaxKey" => Bson::MaxKey,
        _ => number(word).unwrap_or_else(|| word.into()),
    }
}

fn number(word: &str) -> Option<Bson> {
    if let Some(digits) = word.strip_suffix('L') {
        digits.parse().ok().map(Bson::Int64)
    } else if let Some(digits) = word.strip_suffix('m') {
        digits.parse::<f64>().ok().and_then(|_| digits.parse().ok()).map(Bson::Decimal128)
    } else {
        word.parse().map(Bson::Int32).or_else(|_| word.parse().map(Bson::Double)).ok()
    }
}
