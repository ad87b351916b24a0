//! Prints the figures as Markdown tables, with a column for each engine and the ratios to the first.

use std::time::Duration;

use balde_testkit::Program;

use super::collections::Costs;
use super::habits::Habits;
use super::import::Import;
use super::live::Live;
use super::measure::{Figures, QueryFigures};
use super::queries::{Class, Query};
use super::small::Rates;

const MEGABYTE: f64 = (1 << 20) as f64;

/// What one data set gave.
pub struct Outcome {
    pub name: &'static str,
    pub rows: usize,
    pub queries: Vec<Query>,
    /// One for each engine.
    pub figures: Vec<Figures>,
}

pub struct Report {
    engines: Vec<&'static str>,
    pub outcomes: Vec<Outcome>,
    /// The idle memory and the rates of each engine, or of none.
    pub small_operations: Vec<(u64, Rates)>,
    /// A kind of collection, and its costs on each engine.
    pub collections: Vec<(&'static str, Vec<Costs>)>,
    pub habits: Option<Habits>,
    pub live: Option<Live>,
    /// One for each engine, or none.
    pub imports: Vec<Import>,
}

/// A label, and a value for each engine.
type Row = (String, Vec<f64>);

#[derive(Clone, Copy)]
enum Better {
    Higher,
    Lower,
}

impl Report {
    pub fn new(engines: &[Program]) -> Self {
        let engines = engines.iter().map(Program::name).collect();
        Self {
            engines,
            outcomes: Vec::new(),
            small_operations: Vec::new(),
            collections: Vec::new(),
            habits: None,
            live: None,
            imports: Vec::new(),
        }
    }

    pub fn print(&self) {
        let mut load = self.data_set_rows(|rows, figures| rows / figures.load.as_secs_f64() / 1000.0);
        load.extend(self.import_row("a CSV file", |import| import.rows_per_second / 1000.0));
        self.print_table("Load, thousand rows/s", Better::Higher, &load);
        let size = self.data_set_rows(|rows, figures| figures.size_bytes as f64 / rows);
        self.print_table("Size, bytes a row", Better::Lower, &size);

        let mut memory = self.data_set_rows(|_, figures| figures.peak_memory_bytes as f64 / MEGABYTE);
        memory.extend(self.small_operation_row("idle", |(bytes, _)| *bytes as f64 / MEGABYTE));
        memory.extend(
            self.import_row("the tool that imports", |import| import.peak_memory_bytes as f64 / MEGABYTE),
        );
        self.print_table("Peak memory, MB", Better::Lower, &memory);

        self.print_table("Query, median ms", Better::Lower, &self.query_rows(|query| query.median));
        let stages = self.class_rows(Class::Stage, |query| query.median);
        self.print_table("Family of stages, median ms", Better::Lower, &stages);
        let after_restart = self.query_rows(|query| query.after_restart);
        self.print_table("First run after a restart, ms", Better::Lower, &after_restart);

        let labels = self.small_operations.first().into_iter().flat_map(|(_, rates)| rates).enumerate();
        let rates = labels
            .filter_map(|(index, (label, _))| self.small_operation_row(label, |(_, rates)| rates[index].1));
        self.print_table("Small operations, a second", Better::Higher, &rates.collect::<Vec<_>>());

        self.print_table(
            "Collections, a second",
            Better::Higher,
            &self.collection_rows("made and filled", |costs| costs.made_per_second),
        );
        let costs = [
            self.collection_rows("KB of memory each", |costs| costs.memory_bytes / 1024.0),
            self.collection_rows("KB of disk each", |costs| costs.disk_bytes / 1024.0),
            self.collection_rows("more open files", |costs| costs.added_open_files),
            self.collection_rows("ms to list the names", |costs| costs.listing.as_secs_f64() * 1000.0),
            self.collection_rows("ms to restart", |costs| costs.restart.as_secs_f64() * 1000.0),
        ];
        self.print_table("Collections", Better::Lower, &costs.concat());
        self.habits.iter().for_each(print_habits);
        self.live.iter().for_each(print_live);
    }

    fn import_row(&self, label: &str, value: fn(&Import) -> f64) -> Option<Row> {
        (!self.imports.is_empty()).then(|| (label.into(), self.imports.iter().map(value).collect()))
    }

    fn collection_rows(&self, label: &str, value: fn(&Costs) -> f64) -> Vec<Row> {
        self.collections
            .iter()
            .map(|(kind, costs)| (format!("{kind}: {label}"), costs.iter().map(value).collect()))
            .collect()
    }

    fn data_set_rows(&self, value: impl Fn(f64, &Figures) -> f64) -> Vec<Row> {
        let row = |outcome: &Outcome| {
            let values = outcome.figures.iter().map(|figures| value(outcome.rows as f64, figures));
            (outcome.name.into(), values.collect())
        };
        self.outcomes.iter().map(row).collect()
    }

    fn small_operation_row(&self, label: &str, value: impl Fn(&(u64, Rates)) -> f64) -> Option<Row> {
        let values: Vec<_> = self.small_operations.iter().map(value).collect();
        (!values.is_empty()).then(|| (label.into(), values))
    }

    fn class_rows(&self, class: Class, time: fn(&QueryFigures) -> Duration) -> Vec<Row> {
        let mut rows = Vec::new();
        for outcome in &self.outcomes {
            for (index, query) in outcome.queries.iter().enumerate().filter(|(_, query)| query.class == class)
            {
                let times_ms = outcome.figures.iter().map(|f| time(&f.queries[index]).as_secs_f64() * 1000.0);
                rows.push((format!("{}: {}", outcome.name, query.name), times_ms.collect()));
            }
        }
        rows
    }

    /// The headline queries, their geometric mean, then the further ones.
    fn query_rows(&self, time: fn(&QueryFigures) -> Duration) -> Vec<Row> {
        let mut rows = self.class_rows(Class::Headline, time);
        if rows.len() > 1 {
            let count = rows.len();
            let mean = |engine: usize| {
                (rows.iter().map(|(_, times_ms)| times_ms[engine].ln()).sum::<f64>() / count as f64).exp()
            };
            let means = (0..self.engines.len()).map(mean).collect();
            rows.push((format!("**Geometric mean of these {count}**"), means));
        }
        [rows, self.class_rows(Class::Further, time)].concat()
    }

    fn print_table(&self, title: &str, better: Better, rows: &[Row]) {
        if rows.is_empty() {
            return;
        }
        let mut columns: Vec<String> = self.engines.iter().map(ToString::to_string).collect();
        columns.extend(self.engines[1..].iter().map(|engine| format!("{engine}'s lead")));
        println!("\n| {title} | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
        for (label, values) in rows {
            let leads = values[1..].iter().map(|value| match better {
                Better::Higher => value / values[0],
                Better::Lower => values[0] / value,
            });
            let figures = values.iter().map(|&value| three_digits(value));
            let cells: Vec<_> = figures.chain(leads.map(|lead| three_digits(lead) + "×")).collect();
            println!("| {label} | {} |", cells.join(" | "));
        }
    }
}

fn print_habits(Habits { figures, update_one }: &Habits) {
    let costs = |figures: &Figures| {
        [figures.load.as_secs_f64(), figures.size_bytes as f64, figures.queries[0].median.as_secs_f64()]
    };
    println!(
        "\n| cpu on balde, against loading in time order | Load time | Size | Query time |\n|---|--:|--:|--:|"
    );
    for (label, own) in &figures[1..] {
        let ratios = costs(own)
            .into_iter()
            .zip(costs(&figures[0].1))
            .map(|(own, best)| three_digits(own / best) + "×");
        println!("| {label} | {} |", ratios.collect::<Vec<_>>().join(" | "));
    }
    println!("\nOne `updateOne` in cpu takes {} ms.", three_digits(update_one.as_secs_f64() * 1000.0));
}

fn print_live(Live { comparisons, event_delay }: &Live) {
    let ms = |time: &Duration| three_digits(time.as_secs_f64() * 1000.0);
    println!("\n| An hourly rollup, ms | Without | With | Lead |\n|---|--:|--:|--:|");
    for (label, [without, with]) in comparisons {
        println!(
            "| {label} | {} | {} | {}× |",
            ms(without),
            ms(with),
            three_digits(without.div_duration_f64(*with))
        );
    }
    println!("\nAn event reaches a watcher in {} ms.", ms(event_delay));
}

/// At least three significant digits.
fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}
