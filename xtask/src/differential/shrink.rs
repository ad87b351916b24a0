//! Cuts a case that differs down to the few documents and operators that make it differ.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use bson::Document;

use super::case::Case;
use super::data::Data;
use super::grammar::Grammar;
use super::rig::{Difference, Layout, Rig};
use super::tree::Tree;

/// After this long, what has been reached is reported.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Reproduction {
    pub case: Case,
    pub data: Data,
    pub difference: Difference,
}

struct Shrinker<'a, 'r> {
    rig: &'a mut Rig<'r>,
    best: Reproduction,
    layout: [Layout; 1],
    deadline: Instant,
}

pub fn shrink(
    grammar: &Grammar,
    rig: &mut Rig,
    tree: Tree,
    data: Data,
    difference: Difference,
) -> Result<Reproduction> {
    let layout = [difference.layouts[0]];
    let best = Reproduction { case: Case::parse(&tree.text())?, data, difference };
    let mut shrinker = Shrinker { rig, best, layout, deadline: Instant::now() + PATIENCE };
    shrinker.drop_documents()?;
    shrinker.simplify_case(grammar, tree)?;
    shrinker.drop_documents()?;
    shrinker.drop_unnamed_fields()?;
    Ok(shrinker.best)
}

impl Shrinker<'_, '_> {
    fn simplify_case<'g>(&mut self, grammar: &'g Grammar, mut tree: Tree<'g>) -> Result<()> {
        self.rig.load(&self.best.data, &self.layout)?;
        let mut tried = HashSet::new();
        'smaller: loop {
            let length = tree.text().len();
            for candidate in tree.simplifications(grammar) {
                let text = candidate.text();
                if text.len() < length
                    && tried.insert(text.clone())
                    && let Ok(case) = Case::parse(&text)
                    && self.still_differs(Some(&case))?
                {
                    (self.best.case, tree) = (case, candidate);
                    continue 'smaller;
                }
            }
            return Ok(());
        }
    }

    /// Tries without each half of the documents, then without each quarter, and so on.
    fn drop_documents(&mut self) -> Result<()> {
        // The joined collection comes first, as most cases do not need it at all.
        for index in (0..self.best.data.collections.len()).rev() {
            let count = |shrinker: &Self| shrinker.best.data.collections[index].1.len();
            let mut width = count(self);
            while width > 0 {
                let mut start = 0;
                while start < count(self) && Instant::now() < self.deadline {
                    let mut data = self.best.data.clone();
                    data.collections[index].1.drain(start..count(self).min(start + width));
                    if !self.try_data(data)? {
                        start += width;
                    }
                }
                width = if width == 1 { 0 } else { width.min(count(self)).div_ceil(2) };
            }
        }
        Ok(())
    }

    fn drop_unnamed_fields(&mut self) -> Result<()> {
        let text = self.best.case.command.to_string();
        let words: HashSet<&str> = text.split(|c: char| !c.is_alphanumeric()).chain(["_id", "t"]).collect();
        let mut data = self.best.data.clone();
        for document in data.collections.iter_mut().flat_map(|(_, documents)| documents) {
            let named = std::mem::take(document).into_iter().filter(|(name, _)| words.contains(&**name));
            *document = Document::from_iter(named);
        }
        self.try_data(data).map(drop)
    }

    fn try_data(&mut self, data: Data) -> Result<bool> {
        self.rig.load(&data, &self.layout)?;
        let differs = self.still_differs(None)?;
        if differs {
            self.best.data = data;
        }
        Ok(differs)
    }

    /// Runs a candidate, or else the best case so far, on the loaded documents.
    fn still_differs(&mut self, candidate: Option<&Case>) -> Result<bool> {
        if Instant::now() > self.deadline {
            return Ok(false);
        }
        let verdict = self.rig.judge(candidate.unwrap_or(&self.best.case), &self.layout)?;
        let same_kind = verdict.difference.filter(|found| found.kind == self.best.difference.kind);
        Ok(same_kind.map(|found| self.best.difference.description = found.description).is_some())
    }
}
