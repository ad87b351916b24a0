//! A grammar of documents and queries, read from text files. `xtask/grammar/README.md` has its syntax.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;

use super::tree::Tree;

/// The chance that a nesting rule takes its first alternative, by how many such rules enclose it.
const CHANCE_TO_STOP: [f32; 3] = [0.5, 0.75, 0.9];

pub struct Grammar {
    rules: BTreeMap<String, Rule>,
}

#[derive(Default)]
struct Rule {
    nests: bool,
    alternatives: Vec<Vec<Part>>,
}

enum Part {
    Text(String),
    Integer(RangeInclusive<i64>),
    Rule(String),
    Repeat(String, RangeInclusive<usize>),
}

impl Grammar {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut grammar = Self { rules: BTreeMap::new() };
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "txt") {
                grammar.add_rules(&fs::read_to_string(&path)?).with_context(|| path.display().to_string())?;
            }
        }
        for part in grammar.rules.values().flat_map(|rule| rule.alternatives.iter().flatten()) {
            if let Part::Rule(name) | Part::Repeat(name, _) = part {
                ensure!(grammar.rules.contains_key(name), "the grammar has no rule {name}");
            }
        }
        Ok(grammar)
    }

    fn add_rules(&mut self, text: &str) -> Result<()> {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let joined = lines.collect::<Vec<_>>().join("\n").replace("\n ", " ");
        for line in joined.lines().filter(|line| !line.is_empty()) {
            let (head, mut body) = line.split_once(" =").with_context(|| format!("not a rule: {line}"))?;
            let alternatives = self.parse_choice(&mut body).with_context(|| format!("in {head}"))?;
            ensure!(body.is_empty(), "{head} has a stray parenthesis");
            let name = head.trim_end_matches(" nests");
            let rule = Rule { nests: name != head, alternatives };
            ensure!(self.rules.insert(name.into(), rule).is_none(), "{name} is defined twice");
        }
        Ok(())
    }

    /// Reads alternatives up to the end or a closing parenthesis.
    fn parse_choice(&mut self, rest: &mut &str) -> Result<Vec<Vec<Part>>> {
        let mut alternatives = vec![self.parse_sequence(rest)?];
        while let Some(next) = rest.strip_prefix('|') {
            *rest = next;
            alternatives.push(self.parse_sequence(rest)?);
        }
        Ok(alternatives)
    }

    fn parse_sequence(&mut self, rest: &mut &str) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        *rest = rest.trim_start();
        loop {
            let start = *rest;
            let mut quoted = false;
            let is_syntax = |character| {
                quoted ^= character == '"';
                !quoted && "<(|)".contains(character)
            };
            let text;
            (text, *rest) = start.split_at(start.find(is_syntax).unwrap_or(start.len()));
            if let Some(reference) = rest.strip_prefix('<') {
                let name;
                (name, *rest) = reference.split_once('>').context("a < is not closed")?;
                parts.extend([Part::Text(text.into()), Part::parse_reference(name)?]);
            } else if let Some(mut inner) = rest.strip_prefix('(') {
                // A choice in parentheses is a rule named after its text.
                let alternatives = self.parse_choice(&mut inner)?;
                let Some(after) = inner.strip_prefix(')') else { bail!("a ( is not closed") };
                let name = rest[..rest.len() - after.len()].to_owned();
                self.rules.insert(name.clone(), Rule { nests: false, alternatives });
                *rest = after;
                parts.extend([Part::Text(text.into()), Part::Rule(name)]);
            } else {
                parts.push(Part::Text(text.trim_end().into()));
                return Ok(parts);
            }
        }
    }

    pub fn families(&self) -> Vec<&str> {
        self.rules.keys().filter_map(|name| name.strip_prefix("case.")).collect()
    }

    pub fn nests(&self, name: &str) -> bool {
        self.rules[name].nests
    }

    /// A random derivation of a rule.
    pub fn derive(&self, name: &str, rng: &mut Rng) -> Tree<'_> {
        self.expand(name, &mut Some(rng), 0)
    }

    /// The derivation that takes the first way at every choice.
    pub fn simplest(&self, name: &str) -> Tree<'_> {
        self.expand(name, &mut None, 0)
    }

    fn expand(&self, name: &str, rng: &mut Option<&mut Rng>, depth: usize) -> Tree<'_> {
        let (name, rule) = self.rules.get_key_value(name).expect("references were checked");
        let count = rule.alternatives.len();
        let choice = rng.as_mut().map_or(0, |rng| match rule.nests {
            false => rng.usize(..count),
            true if CHANCE_TO_STOP.get(depth).is_none_or(|&chance| rng.f32() < chance) => 0,
            true => rng.usize(1..count),
        });
        let depth = depth + usize::from(rule.nests);
        let parts = rule.alternatives[choice].iter().map(|part| match part {
            Part::Text(text) => Tree::Text(text.into()),
            Part::Integer(range) => Tree::Text(
                rng.as_mut().map_or(*range.start(), |rng| rng.i64(range.clone())).to_string().into(),
            ),
            Part::Rule(name) => self.expand(name, rng, depth),
            Part::Repeat(name, range) => {
                let count = rng.as_mut().map_or(*range.start(), |rng| rng.usize(range.clone()));
                let items = (0..count).map(|_| self.expand(name, rng, depth)).collect();
                Tree::Repeat { at_least: *range.start(), items }
            }
        });
        Tree::Rule { name, parts: parts.collect() }
    }
}

impl Part {
    fn parse_reference(text: &str) -> Result<Self> {
        if let Some((low, high)) = text.split_once("..") {
            return Ok(Self::Integer(low.parse()?..=high.parse()?));
        }
        let repeats = [('?', 0..=1), ('*', 0..=4), ('+', 1..=3)];
        let repeat = |(mark, range)| Some(Self::Repeat(text.strip_suffix::<char>(mark)?.into(), range));
        Ok(repeats.into_iter().find_map(repeat).unwrap_or_else(|| Self::Rule(text.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::differential::case::Case;
    use crate::tools;

    #[test]
    fn every_family_yields_cases_that_parse() -> Result<()> {
        let grammar = Grammar::read(&tools::workspace().join("xtask/grammar"))?;
        for family in grammar.families() {
            let rule = format!("case.{family}");
            Case::parse(&grammar.simplest(&rule).text())?;
            for seed in 0..300 {
                Case::parse(&grammar.derive(&rule, &mut Rng::with_seed(seed)).text())?;
            }
        }
        Ok(())
    }
}
