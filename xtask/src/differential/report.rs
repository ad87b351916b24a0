//! Prints each cause of a difference once, and at the end what the cases covered.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use balde_testkit::json;

use super::case::Case;
use super::rig::{Difference, Kind, Verdict};
use super::shrink::Reproduction;

const DOCUMENTS_SHOWN: usize = 6;
const CHARACTERS_SHOWN: usize = 900;

#[derive(Default)]
pub struct Report {
    families: BTreeMap<String, Tally>,
    tolerated: BTreeMap<&'static str, usize>,
    causes: Vec<Cause>,
}

#[derive(Default)]
struct Tally {
    cases: usize,
    with_documents: usize,
    errors: usize,
    differences: usize,
}

/// What was left of a case after shrinking. Later cases that have all of it are put down to the same cause.
struct Cause {
    operators: BTreeSet<String>,
    kind: Kind,
    cases: usize,
}

impl Report {
    pub fn count(&mut self, family: &str, verdict: &Verdict) {
        for name in [family, "(all)"] {
            let tally = self.families.entry(name.into()).or_default();
            tally.cases += 1;
            tally.with_documents += usize::from(verdict.documents > Some(0));
            tally.errors += usize::from(verdict.documents.is_none());
            tally.differences += usize::from(verdict.difference.is_some());
        }
        if let Some(reason) = verdict.tolerated {
            *self.tolerated.entry(reason).or_default() += 1;
        }
    }

    /// Counts the difference towards a known cause, if one fits.
    pub fn explains(&mut self, case: &Case, difference: &Difference) -> bool {
        let operators = case.operators();
        let fits =
            |cause: &&mut Cause| cause.kind == difference.kind && cause.operators.is_subset(&operators);
        self.causes.iter_mut().find(fits).map(|cause| cause.cases += 1).is_some()
    }

    pub fn add(&mut self, family: &str, seed: u64, Reproduction { case, data, difference }: &Reproduction) {
        if self.explains(case, difference) {
            return;
        }
        let cause = Cause { operators: case.operators(), kind: difference.kind, cases: 1 };
        println!(
            "== {} in {:?}: --family {family} --seed {seed} --cases 1",
            cause.name(),
            difference.layouts
        );
        println!("{}", json::print(&case.command));
        for (name, documents) in &data.collections {
            for document in documents.iter().take(DOCUMENTS_SHOWN) {
                println!("{name}: {:.CHARACTERS_SHOWN$}", json::print(document));
            }
            if documents.len() > DOCUMENTS_SHOWN {
                println!("{name}: and {} more", documents.len() - DOCUMENTS_SHOWN);
            }
        }
        difference.description.lines().for_each(|line| println!("{line:.CHARACTERS_SHOWN$}"));
        println!();
        self.causes.push(cause);
    }

    pub fn finish(self) -> Result<()> {
        println!(
            "{:<14}{:>7}{:>16}{:>8}{:>13}",
            "Family", "Cases", "With documents", "Errors", "Differences"
        );
        for (name, Tally { cases, with_documents, errors, differences }) in &self.families {
            let [with_documents, errors] = [with_documents, errors].map(|count| 100 * count / cases);
            println!("{name:<14}{cases:>7}{with_documents:>15}%{errors:>7}%{differences:>13}");
        }
        self.tolerated.iter().for_each(|(reason, cases)| println!("Tolerated {cases:>5}: {reason}"));
        self.causes.iter().for_each(|cause| println!("Different {:>5}: {}", cause.cases, cause.name()));
        ensure!(self.causes.is_empty(), "balde differs from MongoDB in {} ways", self.causes.len());
        Ok(())
    }
}

impl Cause {
    fn name(&self) -> String {
        let names = self.operators.iter().map(String::as_str);
        names.filter(|name| !["cursor", "pipeline"].contains(name)).collect::<Vec<_>>().join(" ")
    }
}
