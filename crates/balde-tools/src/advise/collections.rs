//! The rules about ordinary collections, and about how many there are.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use balde_value::{Document, Str, Value};
use hashbrown::{HashMap, HashSet};

use super::Adviser;
use super::examine::Collection;
use super::finding::{Finding, Level, Saving, bytes_to_text};
use crate::design::{self, Candidate, GRANULARITIES, Groups, names_identity};
use crate::family;
use crate::time::{self, DAY_MS, Evidence, Format, Order, Verdict};

const LEAST_MEMBERS: usize = 4;
/// Fewer that hold no measurements may well be alike by chance, as tables of codes are.
const MANY_MEMBERS: usize = 10;
const LEAST_MEASUREMENTS: u64 = 200;
const SAMPLED_MEMBERS: usize = 10;

/// How documents would lie in a time series.
struct Design {
    time_field: Str,
    /// False if the times are text that needs a format.
    is_read: bool,
    meta: Vec<Str>,
    series: Groups,
    times: Vec<i64>,
    granularity: &'static str,
}

impl Design {
    /// `known` are series that the documents' collections stand for.
    fn of(documents: &mut [Document], known: Groups) -> Option<Design> {
        let (time_field, mut evidence) = (design::find_time_field(documents)?, Evidence::default());
        documents.iter().for_each(|document| evidence.add(document.get(&time_field)));
        let format = if let Verdict::Clear(format) = evidence.verdict() {
            format
        } else {
            Format::Spelled(Order::Ymd)
        };
        let read: Option<Vec<i64>> =
            documents.iter().map(|document| Some(format.read(document.get(&time_field))?.ms)).collect();
        let is_read = read.is_some();
        let times = read.unwrap_or_else(|| (0..documents.len() as i64).map(|row| row * 1_800_000).collect());
        documents
            .iter_mut()
            .zip(&times)
            .for_each(|(document, ms)| document.set(&time_field, Value::Date(*ms)));
        let (meta, series) = design::split_series(&times, known, &Candidate::among(documents, &time_field));
        let granularity = design::granularity_for(series.usual_interval(&times));
        Some(Design { time_field, is_read, meta, series, times, granularity })
    }

    fn bytes(&self, adviser: &Adviser, documents: &[Document], total_rows: u64) -> f64 {
        let span_ms = GRANULARITIES
            .iter()
            .find(|(name, _)| *name == self.granularity)
            .map_or(0, |(_, span_ms)| *span_ms);
        adviser.costs.series_bytes(total_rows as f64, documents, &self.times, &self.series, span_ms)
    }

    /// Users and orders have dates and numbers too. But each has a name of its own, or changes later.
    fn holds_measurements(&self, documents: &[Document]) -> bool {
        let others = || {
            documents[0]
                .iter()
                .filter(|(name, _)| *name != "_id" && **name != self.time_field && !self.meta.contains(name))
        };
        let has_number = |value: &Value| {
            value.is_number()
                || value.as_document().is_some_and(|inner| inner.iter().any(|(_, field)| field.is_number()))
        };
        let is_unique_text = |name: &Str| {
            documents[0].get(name).as_str().is_some()
                && 2 * Groups::of(documents.iter().map(|document| document.get(name))).count > documents.len()
        };
        let is_record = others().any(|(name, value)| {
            is_unique_text(name) || matches!(value, Value::Date(_) | Value::ObjectId(_))
        });
        let is_creation = design::words(&self.time_field).iter().any(|word| {
            ["creat", "updat", "modif", "birth", "order", "join", "regist"]
                .iter()
                .any(|stem| word.starts_with(stem))
        });
        let is_regular = design::is_regular(&self.series.intervals(&self.times));
        let numbers = others().filter(|(name, value)| has_number(value) && !names_identity(name)).count();
        let is_plain = 2 * numbers > others().count();
        numbers > 0
            && !is_record
            && if is_creation {
                is_regular && is_plain && !self.meta.is_empty()
            } else {
                is_regular || is_plain
            }
    }
}

fn shape(collection: &Collection) -> Option<BTreeSet<&Str>> {
    Some(collection.first.as_ref()?.iter().map(|(name, _)| name).filter(|name| *name != "_id").collect())
}

/// The families among the collections of one database, each after its pattern.
pub fn find_families(collections: &[Collection]) -> Vec<(String, Vec<&Collection>)> {
    let mut by_pattern = BTreeMap::<String, (usize, Vec<&Collection>)>::new();
    for collection in collections {
        for (rank, pattern) in family::patterns(&collection.listed.name.collection).into_iter().enumerate() {
            by_pattern.entry(pattern).or_insert((rank, Vec::new())).1.push(collection);
        }
    }
    let mut candidates: Vec<_> =
        by_pattern.into_iter().filter(|(_, (_, members))| members.len() >= LEAST_MEMBERS).collect();
    candidates.sort_by_key(|(_, (rank, members))| (std::cmp::Reverse(members.len()), *rank));
    let (mut taken, mut families) = (HashSet::new(), Vec::new());
    for (pattern, (_, mut members)) in candidates {
        members.retain(|member| !taken.contains(&member.listed.name.collection));
        let mut counts = HashMap::<_, usize>::new();
        members
            .iter()
            .filter_map(|member| shape(member))
            .for_each(|own| *counts.entry(own).or_default() += 1);
        let Some((usual, _)) = counts.into_iter().max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0))) else {
            continue;
        };
        let is_alike =
            |own: BTreeSet<&Str>| 4 * own.intersection(&usual).count() >= 3 * own.union(&usual).count();
        members.retain(|member| shape(member).is_none_or(is_alike));
        members.dedup_by_key(|member| &member.listed.name);
        if members.iter().filter(|member| member.first.is_some()).count() >= LEAST_MEMBERS {
            taken.extend(members.iter().map(|member| member.listed.name.collection.clone()));
            families.push((pattern, members));
        }
    }
    families
}

impl Adviser<'_> {
    /// `all` are the names in the database.
    pub fn family(&self, pattern: &str, members: &[&Collection], all: &[&str]) -> Result<Finding> {
        let names: Vec<&str> = members.iter().map(|member| member.listed.name.collection.as_str()).collect();
        let (database, labels) = (
            &members[0].listed.name.database,
            Vec::from_iter(names.iter().map(|name| family::label(name, pattern, true))),
        );
        let (mut sample, mut origins, mut counted) = (Vec::new(), Vec::new(), Vec::new());
        for (member, label) in
            members.iter().zip(&labels).filter(|(member, _)| member.first.is_some()).take(SAMPLED_MEMBERS)
        {
            sample.extend(self.examiner.sample(member, SAMPLED_MEMBERS)?);
            origins.resize(sample.len(), label);
            counted.push(
                member
                    .documents
                    .map_or_else(
                        || self.examiner.count(&member.listed.name, Document::new()),
                        |count| Ok(Some(count)),
                    )?
                    .unwrap_or(0),
            );
        }
        let usual_count = counted.iter().sum::<u64>() / counted.len().max(1) as u64;
        let total =
            |part: &dyn Fn(&Collection) -> u64| members.iter().map(|member| part(member)).sum::<u64>();
        let (bytes, rows) =
            (total(&|member| member.bytes), total(&|member| member.documents.unwrap_or(usual_count)));
        let design = Design::of(&mut sample, Groups::of(origins.into_iter()));
        let design = design
            .filter(|design| design.holds_measurements(&sample) || family::find_date(names[0]).is_some());
        // Merged as they are, they save only what a collection takes however little it holds.
        let least = members
            .iter()
            .filter(|member| member.first.is_some())
            .map(|member| member.bytes)
            .min()
            .unwrap_or(0);
        let series_count = HashSet::<_>::from_iter(&labels).len() as f64;
        let saved = design.as_ref().map_or(
            ((members.len() - 1) as f64) * self.costs.least_bytes.min(least as f64),
            |design| {
                bytes as f64
                    - design.bytes(self, &sample, rows)
                    - series_count * 4.0 * self.costs.bucket_field_bytes
            },
        );

        let first_time = |member: &&Collection| {
            let by_field = || {
                member
                    .first
                    .as_ref()?
                    .iter()
                    .find_map(|(_, value)| if let Value::Date(ms) = value { Some(*ms) } else { None })
            };
            family::find_date(&member.listed.name.collection).map(|(_, ms)| ms).or_else(by_field)
        };
        let starts: Vec<i64> = members.iter().filter_map(first_time).collect();
        let span_ms = starts
            .iter()
            .max()
            .zip(starts.iter().min())
            .map_or(0, |(last, first)| last.saturating_sub(*first));
        let growth = match span_ms / DAY_MS {
            0 => "They began together, so they grow with the number of sources".into(),
            days => {
                format!("They grow by about {:.0} a year", 365.0 * (starts.len() - 1) as f64 / days as f64)
            }
        };
        let mut evidence = format!(
            "{} collections of one shape, such as {:?}, hold {rows} documents in {}. {growth}, and their _id indexes take {}.",
            members.len(),
            names[0],
            bytes_to_text(bytes),
            bytes_to_text(total(&|member| member.id_index_bytes)),
        );
        let (glob, own) = (glob::Pattern::new(pattern)?, HashSet::<_>::from_iter(&names));
        let strangers = all.iter().filter(|name| glob.matches(name) && !own.contains(name));
        let mut flags: Vec<String> =
            strangers.flat_map(|name| ["--exclude".into(), glob::Pattern::escape(name)]).collect();
        match &design {
            None => flags.extend(["--layout", "ordinary"].map(String::from)),
            Some(Design { is_read: true, .. }) => {}
            Some(Design { time_field, .. }) => {
                let example = members
                    .iter()
                    .find_map(|member| member.first.as_ref())
                    .map(|first| first.get(time_field).to_string());
                evidence += &format!(
                    " Their times are text such as {}, so the fix needs a --time-format as well.",
                    example.unwrap_or_default()
                );
            }
        }
        let stem =
            Some(family::stem(pattern)).filter(|stem| !stem.is_empty()).unwrap_or_else(|| "readings".into());
        let into = [stem.clone(), format!("{stem}_all")]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}_all_{number}")));
        let into = into.into_iter().find(|name| !all.contains(&name.as_str())).unwrap_or_default();
        Ok(Finding {
            rule: "collection-family",
            level: Level::warning_if(
                design.is_some() || self.costs.has_buckets && members.len() >= MANY_MEMBERS,
            ),
            namespace: format!("{database}.{pattern}"),
            saving: Saving {
                memory_bytes: (members.len() as u64 - 1) * self.costs.collection_memory_bytes,
                ..Saving::of_disk(saved)
            },
            fix: self.fixes.consolidate(database, pattern, &into, &flags),
            evidence,
        })
    }

    pub fn empty(&self, collections: &[&Collection]) -> Option<Finding> {
        let (first, count) = (&collections.first()?.listed.name, collections.len());
        let names = collections.iter().map(|collection| collection.listed.name.collection.clone()).collect();
        let disk_bytes = collections.iter().map(|collection| collection.bytes).sum();
        Some(Finding {
            rule: "empty-collections",
            level: Level::warning_if(self.costs.has_buckets && count >= 10),
            namespace: first.database.to_string(),
            evidence: format!(
                "{count} collections hold no documents, such as {:?}. An application may still need their indexes or options.",
                first.collection
            ),
            saving: Saving {
                disk_bytes,
                memory_bytes: count as u64 * self.costs.collection_memory_bytes,
                read_factor: None,
            },
            fix: self.fixes.shell(
                &first.database,
                names,
                "x.map(n => d.getCollection(n)).forEach(c => c.findOne() || c.drop())",
            ),
        })
    }

    /// Its saving and its fix are those of the findings that remove collections.
    pub fn too_many(&self, count: usize, findings: &[Finding]) -> Option<Finding> {
        let removing: Vec<_> = findings
            .iter()
            .filter(|finding| matches!(finding.rule, "collection-family" | "empty-collections"))
            .collect();
        let total = |part: fn(&Saving) -> u64| removing.iter().map(|finding| part(&finding.saving)).sum();
        let fixes: Vec<&str> = removing.iter().map(|finding| finding.fix.as_str()).collect();
        (count >= self.costs.many_collections).then(|| Finding {
            rule: "too-many-collections",
            level: Level::Warning,
            namespace: "*".into(),
            evidence: format!(
                "There are {count} collections, which take about {} of memory whatever they hold, and slow each start.",
                bytes_to_text(count as u64 * self.costs.collection_memory_bytes)
            ),
            saving: Saving { disk_bytes: total(|saving| saving.disk_bytes), memory_bytes: total(|saving| saving.memory_bytes), read_factor: None },
            fix: if fixes.is_empty() { self.fixes.migrate() } else { fixes.join(" && ") },
        })
    }

    pub fn should_be_series(&self, collection: &Collection) -> Result<Option<Finding>> {
        let (name, rows) = (&collection.listed.name, collection.documents.unwrap_or(0));
        let may_have_time = collection
            .first
            .as_ref()
            .is_some_and(|first| design::find_time_field(std::slice::from_ref(first)).is_some());
        if rows < LEAST_MEASUREMENTS || !may_have_time || collection.listed.options.contains("capped") {
            return Ok(None);
        }
        let mut sample = self.examiner.sample(collection, 1)?;
        let together = Groups::of(sample.iter().map(|_| ()));
        let Some(design) = Design::of(&mut sample, together)
            .filter(|design| design.is_read && design.holds_measurements(&sample))
        else {
            return Ok(None);
        };
        let (meta, saved) =
            (design.meta.join(","), collection.bytes as f64 - design.bytes(self, &sample, rows));
        let interval = design.series.usual_interval(&design.times).map_or(String::new(), |ms| {
            format!(", one every {} in each series", time::span_to_text(ms as f64))
        });
        let meta_field = match &design.meta[..] {
            [] => "no metaField".into(),
            [only] => format!("the metaField {only}"),
            several => format!("a metaField made of {}", several.join(" and ")),
        };
        Ok(Some(Finding {
            rule: "should-be-time-series",
            level: Level::Warning,
            namespace: name.to_string(),
            evidence: format!(
                "Its {rows} documents are measurements{interval}. It should have the timeField {}, {meta_field}, and the granularity {}.",
                design.time_field, design.granularity
            ),
            saving: Saving::of_disk(saved),
            fix: self.fixes.rebuild(
                name,
                &[
                    "--time",
                    &design.time_field,
                    "--meta",
                    if meta.is_empty() { "none" } else { &meta },
                    "--granularity",
                    design.granularity,
                ],
            ),
        }))
    }
}
