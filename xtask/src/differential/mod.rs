//! Runs random queries over random documents on balde and on MongoDB, and reports where they differ.
//!
//! Documents and cases come from the grammar in `xtask/grammar`, where each rule `case.NAME` is a family.
//! The reference is an ordinary collection on MongoDB. balde must give the same answer from an ordinary
//! collection, from a time series in the head, and from one in segments. A seed and a family fix a case and
//! its data, so any difference can be replayed.

mod case;
mod data;
mod grammar;
mod history;
mod notation;
mod report;
mod rig;
mod shrink;
mod tolerated;
mod tree;

use anyhow::{Result, ensure};
use balde_testkit::Server;
use fastrand::Rng;

use self::case::Case;
use self::data::Data;
use self::grammar::Grammar;
use self::report::Report;
use self::rig::{Layout, Rig};
use crate::tools::{self, Servers};

const DEFAULT_CASES: u64 = 20_000;
const CASES_PER_DATA_SET: u64 = 100;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    servers: Servers,
}

#[derive(clap::Args)]
pub struct Plan {
    /// How many cases to run
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CASES)]
    cases: u64,
    /// The seed of the first case. The others count up from it
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run only these families
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    family: Vec<String>,
    /// Give every data set this many documents
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
}

impl Default for Plan {
    fn default() -> Self {
        Self { cases: DEFAULT_CASES, seed: 0, family: Vec::new(), rows: None }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mut mongod = Server::start(&options.servers.mongod()?, &[])?;
    let balde = Server::start(&options.servers.balde()?, &[])?;
    compare(&options.plan, &mut mongod, &balde)
}

pub fn compare(plan: &Plan, mongod: &mut Server, balde: &Server) -> Result<()> {
    let grammar = Grammar::read(&tools::workspace().join("xtask/grammar"))?;
    let mut families = grammar.families();
    for name in &plan.family {
        ensure!(families.contains(&&**name), "no family {name}; there are: {}", families.join(", "));
    }
    families.retain(|name| plan.family.is_empty() || plan.family.iter().any(|wanted| wanted == name));

    let mut rig = Rig::connect(mongod, balde)?;
    let mut report = Report::default();
    let seeds: Vec<u64> = (plan.seed..plan.seed.saturating_add(plan.cases)).collect();
    for seeds in seeds.chunk_by(|left, right| left / CASES_PER_DATA_SET == right / CASES_PER_DATA_SET) {
        let data = Data::generate(&grammar, seeds[0] / CASES_PER_DATA_SET, plan.rows)?;
        rig.load(&data, &Layout::ALL)?;
        for &seed in seeds {
            let family = families[seed as usize % families.len()];
            let tree = grammar.derive(&format!("case.{family}"), &mut Rng::with_seed(seed));
            let case = Case::parse(&tree.text())?;
            let verdict = rig.judge(&case, &Layout::ALL)?;
            report.count(family, &verdict);
            if let Some(difference) = verdict.difference
                && !report.explains(&case, &difference)
            {
                let smallest =
                    rig.aside(|rig| shrink::shrink(&grammar, rig, tree, data.clone(), difference))?;
                report.add(family, seed, &smallest);
            }
        }
    }
    report.finish()
}
