//! The benchmark that `docs/benchmarks.md` describes.
//!
//! Engines take turns: one is measured and stopped before the next starts. The first is the reference, whose
//! answers the others must give and whose figures the ratios compare with.

mod collections;
mod data;
mod generated;
mod habits;
mod import;
mod live;
mod measure;
mod nycflights;
mod queries;
mod report;
mod small;
mod stage_queries;

use anyhow::{Result, ensure};
use balde_testkit::{Program, Server, answer};
use clap::ValueEnum;

use crate::tools::Servers;
use data::Source;
use measure::{Figures, Trial};
use report::{Outcome, Report};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Data,
    Small,
    Collections,
    Habits,
    Import,
    Live,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    servers: Servers,
    /// Measure only these parts; --data and --queries imply `data`
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Measure only these data sets
    #[arg(long, value_delimiter = ',')]
    data: Vec<Source>,
    /// Run only the queries whose names contain one of these
    #[arg(long, value_delimiter = ',', value_name = "TEXT")]
    queries: Vec<String>,
    /// Multiplies the number of series in the generated data sets, of users and of collections, and the size of the imported file
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Run each query this often, unless --seconds pass first
    #[arg(long, default_value_t = 51, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Stop repeating a query after this long, once it has run five times
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Decides the generated data and the queries' parameters
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Leave out MongoDB, and with it the ratios and the check of the answers
    #[arg(long)]
    balde_only: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let sources = if options.data.is_empty() { Source::value_variants() } else { &options.data };
    let is_chosen =
        |name: &str| options.queries.is_empty() || options.queries.iter().any(|q| name.contains(q));
    let mut plan: Vec<_> = sources.iter().map(|&source| (source, queries::on(source))).collect();
    plan.retain_mut(|(_, queries)| {
        queries.retain(|query| is_chosen(query.name));
        !queries.is_empty()
    });
    ensure!(!plan.is_empty(), "no query on these data sets has such a name");

    let mut engines = vec![options.servers.balde()?];
    if !options.balde_only {
        engines.insert(0, options.servers.mongod()?);
    }

    let is_narrowed = !options.data.is_empty() || !options.queries.is_empty();
    let has = |part| {
        options.parts.contains(&part)
            || if is_narrowed { part == Part::Data } else { options.parts.is_empty() }
    };
    let mut report = Report::new(&engines);
    let mut disagreements = Vec::new();
    for (source, queries) in plan.into_iter().filter(|_| has(Part::Data)) {
        let data = source.build(options.scale, options.seed)?;
        let mut trials: Vec<_> = queries.iter().map(|query| Trial::new(query, &data, options)).collect();
        let mut figures = Vec::new();
        for engine in &engines {
            eprintln!("{}: {} rows on {}", data.name, data.rows, engine.name());
            figures.push(measure::data_set(engine, &data, &mut trials, options.seconds)?);
        }
        disagreements.extend(compare_answers(&engines, &trials, &mut figures));
        report.outcomes.push(Outcome { name: data.name, rows: data.rows, queries, figures });
    }

    for engine in engines.iter().filter(|_| has(Part::Small)) {
        eprintln!("small operations on {}", engine.name());
        let server = Server::start(engine, &[])?;
        let idle_bytes = small::idle_memory_bytes(&server)?;
        let rates = [
            small::single_inserts(engine, &server, options.seed)?,
            small::ordinary(&server, options.seed, options.scale)?,
        ];
        report.small_operations.push((idle_bytes, rates.concat()));
    }
    for (kind, is_time_series) in
        [("ordinary", false), ("time series", true)].into_iter().filter(|_| has(Part::Collections))
    {
        eprintln!("many {kind} collections");
        let costs = engines.iter().map(|engine| collections::measure(engine, is_time_series, options.scale));
        report.collections.push((kind, costs.collect::<Result<_>>()?));
    }

    if has(Part::Habits) {
        report.habits = engines.last().map(|balde| habits::measure(balde, options)).transpose()?;
    }

    if has(Part::Live) {
        report.live = engines.last().map(|balde| live::measure(balde, options)).transpose()?;
    }
    if has(Part::Import) {
        report.imports = import::measure(&engines, options)?;
    }

    report.print();
    ensure!(disagreements.is_empty(), "answers disagree:\n\n{}", disagreements.join("\n\n"));
    Ok(())
}

/// Describes each query that an engine answered differently from the first. Frees the answers.
fn compare_answers(engines: &[Program], trials: &[Trial], figures: &mut [Figures]) -> Vec<String> {
    let mut disagreements = Vec::new();
    for (index, trial) in trials.iter().enumerate() {
        let answers: Vec<_> =
            figures.iter_mut().map(|f| std::mem::take(&mut f.queries[index].answers)).collect();
        for (engine, actual) in engines.iter().zip(&answers).skip(1) {
            let difference = actual.iter().find_map(|(run, actual)| {
                let error = answer::ensure_same(answers[0].get(run)?, actual).err()?;
                Some(format!("{} on {}: {}\n{error}", trial.name, engine.name(), trial.commands[*run]))
            });
            disagreements.extend(difference);
        }
    }
    disagreements
}
