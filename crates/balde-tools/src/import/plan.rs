//! What becomes of each column, and what the collection is like.

use anyhow::{Result, bail, ensure};
use balde_value::{Document, Str, Value, doc};
use jiff::tz::TimeZone;

use super::Options;
use super::clock::Clock;
use super::column::Kind;
use super::source::{MEASUREMENT, Source};
use super::survey::{Columns, Survey, sample};
use super::text::Mark;
use crate::client::SeriesFields;
use crate::design::{self, Candidate, Groups, names_identity};

/// What is read of all files together, to find the series.
const SAMPLED_BYTES: u64 = 6 << 20;

#[derive(Clone, PartialEq)]
pub enum Role {
    Time,
    /// A field of the meta value.
    Tag,
    /// The meta value itself.
    Meta,
    Measurement,
}

pub struct Column {
    pub field: Str,
    pub role: Role,
    pub kind: Kind,
    pub mark: Mark,
    /// A value that says nothing, because every row has it.
    pub implied: Option<Value>,
}

/// The collection, if it exists.
pub struct Existing {
    pub series: Option<SeriesFields>,
    pub example: Option<Document>,
}

pub struct Plan {
    pub clock: Clock,
    pub zone: TimeZone,
    pub fields: SeriesFields,
    pub columns: Columns<Column>,
    pub granularity: &'static str,
    usual_mark: Mark,
}

impl Plan {
    pub fn make(sources: &[Source], options: &Options, existing: Option<&Existing>) -> Result<Plan> {
        let survey = Survey::of(sources)?;
        match &survey.first_fault {
            Some(fault) if survey.rows == 0 => bail!("no row can be read; {fault}"),
            _ => ensure!(survey.rows > 0, "there are no rows of data"),
        }
        let series = existing.and_then(|existing| existing.series.clone());
        let clock =
            Clock::find(sources, &survey, &options.time, series.as_ref().map(|series| series.time.as_str()))?;
        let own_time = || SeriesFields { time: addressable(&clock.columns[0]).into(), meta: None };
        let usual = SeriesFields { time: "ts".into(), meta: Some("meta".into()) };
        let fields = series.unwrap_or_else(|| if existing.is_some() { own_time() } else { usual });

        let (points, commas) = survey
            .columns
            .items()
            .fold((0, 0), |sum, seen| (sum.0 + seen.with_point, sum.1 + seen.with_comma));
        let usual_mark = options.decimal.or((points != commas).then_some(if points > commas {
            Mark::Point
        } else {
            Mark::Comma
        }));
        // A file that has dates of their own type would have numbers of theirs too.
        let is_typed =
            |name: &String| survey.columns.items().any(|seen| seen.name == *name && seen.time.typed > 0);
        let trusts_strings = sources.iter().all(Source::has_types) || clock.columns.iter().all(is_typed);
        let texts = options
            .text
            .iter()
            .map(|names| survey.named(names, "--text"))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let mut plan = Plan {
            zone: options.time.timezone.clone(),
            columns: Columns::default(),
            granularity: "seconds",

            usual_mark: usual_mark.unwrap_or(Mark::Point),
            clock,
            fields,
        };
        for seen in survey.columns.items() {
            let is_text = texts.iter().any(|text| text.name == seen.name);
            let is_plain = is_text
                || plan.clock.columns.contains(&seen.name)
                || !matches!(
                    seen.kind(Mark::Point, trusts_strings),
                    Kind::Integer { .. } | Kind::Double | Kind::Amount(_)
                );
            let mark = match options.decimal {
                None if !is_plain => {
                    seen.mark(usual_mark, sources.iter().any(Source::suggests_decimal_comma))?
                }
                _ => plan.usual_mark,
            };
            let place = plan.add_column(&seen.name)?;
            let column = &mut plan.columns.list[place].1;
            (column.kind, column.mark) =
                (if is_text { Kind::Text } else { seen.kind(mark, trusts_strings) }, mark);
            let is_kept = existing.and_then(|existing| existing.example.as_ref()).is_some_and(|example| {
                plan.fields.meta.iter().any(|meta| !example.get(meta).field("measurement").is_missing())
            });
            column.implied = (seen.name == MEASUREMENT
                && seen.is_constant
                && !is_kept
                && sources.iter().all(Source::has_types))
            .then(|| seen.example.as_str().into());
        }
        plan.choose_series(sources, &survey, options.meta.as_deref(), existing)?;
        Ok(plan)
    }

    /// Adds a column of which nothing is known but its name.
    pub fn add_column(&mut self, name: &str) -> Result<usize> {
        let SeriesFields { time, meta } = &self.fields;
        let tag = meta.as_ref().and_then(|meta| {
            [meta.as_str(), "meta"].iter().find_map(|outer| name.strip_prefix(outer)?.strip_prefix('.'))
        });
        let role = match tag {
            _ if self.clock.columns.iter().any(|own| own == name) => Role::Time,
            Some(_) => Role::Tag,
            None if meta.as_deref() == Some(name)
                && !self.columns.items().any(|other| other.role == Role::Tag) =>
            {
                Role::Meta
            }
            None => Role::Measurement,
        };
        let wanted = addressable(tag.unwrap_or(name));
        let is_taken = |field: &String| {
            let is_own = role == Role::Measurement && (time == field || meta.as_deref() == Some(field));
            is_own || self.columns.items().any(|other| other.field == *field && other.role == role)
        };
        let mut spellings =
            std::iter::once(wanted.clone()).chain((2..).map(|number| format!("{wanted}_{number}")));
        let field = spellings.find(|field| !is_taken(field)).unwrap_or_default().into();
        self.columns
            .add(name, Column { field, role, kind: Kind::Unknown, mark: self.usual_mark, implied: None })
    }

    /// The times of a sample of the rows, and the values in them of the columns that `is_wanted`.
    fn read_sample(
        &self,
        sources: &[Source],
        is_wanted: impl Fn(&str, &Column) -> bool,
    ) -> Result<(Vec<i64>, Vec<Vec<Value>>)> {
        const MAX_VALUES: usize = 1 << 20;
        let wanted: Vec<bool> =
            self.columns.list.iter().map(|(name, column)| is_wanted(name, column)).collect();
        let most_rows = MAX_VALUES / wanted.iter().filter(|is_wanted| **is_wanted).count().max(8);
        let (mut times, mut values, mut text) = (Vec::new(), vec![Vec::new(); wanted.len()], String::new());
        sample(sources, SAMPLED_BYTES, |row| {
            let Some(time) = self.clock.read(row, &mut text).filter(|_| times.len() < most_rows) else {
                return Ok(());
            };
            times.push(time.ms);
            values
                .iter_mut()
                .zip(&wanted)
                .filter(|(_, is_wanted)| **is_wanted)
                .for_each(|(own, _)| own.push(Value::Missing));
            for (place, (name, cell)) in row.cells().enumerate() {
                let Some(place) = self.columns.find(place, name) else { continue };
                let Column { kind, mark, .. } = &self.columns.list[place].1;
                if let Some(last) = values[place].last_mut() {
                    *last = kind.read(cell, *mark, &self.zone).unwrap_or_default().with_sorted_keys();
                }
            }
            Ok(())
        })?;
        Ok((times, values))
    }

    /// The columns that the collection's own meta values are made of, if it has any and the files have them all.
    fn known_series(&self, existing: Option<&Existing>) -> Option<Vec<usize>> {
        let meta = existing?.example.as_ref()?.get(self.fields.meta.as_ref()?).as_document()?;
        meta.iter()
            .map(|(key, _)| {
                self.columns.items().position(|column| column.field.to_lowercase() == key.to_lowercase())
            })
            .collect()
    }

    fn choose_series(
        &mut self,
        sources: &[Source],
        survey: &Survey,
        named: Option<&str>,
        existing: Option<&Existing>,
    ) -> Result<()> {
        let place_of = |name: &str| self.columns.find(0, name);
        let declared: Vec<usize> = (0..self.columns.list.len())
            .filter(|&place| matches!(self.columns.list[place].1.role, Role::Tag | Role::Meta))
            .collect();
        let given = match named {
            Some("" | "none") => Some(Vec::new()),
            Some(names) => {
                Some(survey.named(names, "--meta")?.iter().filter_map(|seen| place_of(&seen.name)).collect())
            }
            None if self.fields.meta.is_none() || !declared.is_empty() => Some(declared),
            None => self.known_series(existing),
        };
        ensure!(
            self.fields.meta.is_some() || given.as_ref().is_none_or(Vec::is_empty),
            "the collection has no metaField for --meta to go in"
        );
        let is_wanted = |name: &str, column: &Column| match &given {
            Some(given) => place_of(name).is_some_and(|place| given.contains(&place)),
            None => {
                column.role == Role::Measurement
                    && (!matches!(column.kind, Kind::Double | Kind::Date(_)) || names_identity(name))
            }
        };
        let (times, values) = self.read_sample(sources, is_wanted)?;
        let (chosen, series) = match given {
            Some(given) => {
                let series = Groups::of(
                    (0..times.len())
                        .map(|row| Vec::from_iter(given.iter().map(|&place| &values[place][row]))),
                );
                (given, series)
            }
            None => {
                let sampled = self.columns.list.iter().zip(&values).filter(|(_, values)| !values.is_empty());
                let candidates: Vec<_> =
                    sampled.filter_map(|((name, _), values)| Candidate::of(&name.into(), values)).collect();
                let (names, series) = design::find_series(&times, &candidates);
                (names.iter().filter_map(|name| place_of(name)).collect(), series)
            }
        };
        self.granularity = design::granularity_for(series.usual_interval(&times));

        // One column is the meta value itself if it holds objects, or if the collection's are no objects.
        let known =
            existing.and_then(|existing| Some(existing.example.as_ref()?.get(self.fields.meta.as_ref()?)));
        let is_bare = known.is_some_and(|meta| !meta.is_missing() && meta.as_document().is_none());
        ensure!(
            !is_bare || chosen.len() <= 1,
            "the collection's meta values are single values; give --meta with one column"
        );
        for (place, (name, column)) in self.columns.list.iter_mut().enumerate() {
            let holds_objects = values[place].iter().any(|value| value.as_document().is_some());
            column.role = match (&column.role, chosen.contains(&place)) {
                (Role::Time, true) => bail!("{name:?} holds the time, and cannot be in --meta"),
                (Role::Time, false) => Role::Time,
                (role, true)
                    if chosen.len() == 1
                        && *role != Role::Tag
                        && (is_bare || holds_objects || *role == Role::Meta) =>
                {
                    Role::Meta
                }
                (_, true) => Role::Tag,
                (Role::Measurement, false) => Role::Measurement,
                (_, false) => {
                    column.field = format!("{}_", addressable(name)).into();
                    Role::Measurement
                }
            };
            let own = known.and_then(Value::as_document).and_then(|meta| {
                meta.iter().find(|(key, _)| key.to_lowercase() == column.field.to_lowercase())
            });
            if let Some((key, value)) = own.filter(|_| column.role == Role::Tag) {
                column.field = key.clone();
                // The same device must not become a second series by being a number this time.
                if value.as_str().is_some() && matches!(column.kind, Kind::Integer { .. }) {
                    column.kind = Kind::Text;
                }
            }
        }
        Ok(())
    }

    pub fn options(&self) -> Document {
        let SeriesFields { time, meta } = self.fields.clone();
        doc! {"timeseries": doc! {"timeField": time, "metaField": meta, "granularity": self.granularity}}
    }
}

/// A query takes a dot for a step into an object, and a leading `$` for an operator.
fn addressable(name: &str) -> String {
    let name = name.replace(['.', '\0'], "_");
    name.strip_prefix('$')
        .map_or_else(|| if name.is_empty() { "_".into() } else { name.clone() }, |rest| format!("_{rest}"))
}
