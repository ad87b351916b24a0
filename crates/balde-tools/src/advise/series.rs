//! The rules about one time series. Each works out what the collection would take if it were
//! mended, from a sample and from what it takes now.

use anyhow::Result;
use balde_value::{Document, Str, Value, doc};

use super::Adviser;
use super::costs::{buckets, row_bytes};
use super::examine::{Collection, SAMPLED_DOCUMENTS};
use super::finding::{Finding, Level, Saving};
use super::usage::Usage;
use crate::client::{SeriesFields, expiry_rules, field};
use crate::consolidate::with_sorted_arrays;
use crate::design::{self, Candidate, GRANULARITIES, Groups};
use crate::time::{self, DAY_MS, span_to_text};

const LEAST_ROWS: usize = 100;
/// Buckets with fewer rows than this are mostly overhead.
const SPARSE_ROWS: f64 = 100.0;

pub struct Series<'a> {
    adviser: &'a Adviser<'a>,
    collection: &'a Collection,
    fields: SeriesFields,
    usage: Option<Usage>,
    /// The sample: each row without its meta value, its time, its meta value and its series.
    rows: Vec<Document>,
    times: Vec<i64>,
    metas: Vec<Value>,
    series: Groups,
    total_rows: f64,
    total_buckets: f64,
    span_ms: i64,
}

/// Where two values have different classes of type, if anywhere: the path, and those values.
fn type_change<'v>(a: &'v Value, b: &'v Value) -> Option<(String, [&'v Value; 2])> {
    match (a, b) {
        (Value::Missing, _) | (_, Value::Missing) => None,
        (Value::Document(a), Value::Document(b)) => a.iter().find_map(|(name, own)| {
            let (path, values) = type_change(own, b.get(name))?;
            Some((if path.is_empty() { name.to_string() } else { format!("{name}.{path}") }, values))
        }),
        _ => (a.ty().rank() != b.ty().rank()).then_some((String::new(), [a, b])),
    }
}

/// A pair of numbers is a place, whose order matters.
fn has_list(value: &Value) -> bool {
    match value {
        Value::Array(items) => !matches!(&items[..], [Value::Double(_), Value::Double(_)]),
        Value::Document(fields) => fields.iter().any(|(_, field)| has_list(field)),
        _ => false,
    }
}

impl<'a> Series<'a> {
    /// Nothing if it has too few rows to tell anything.
    pub fn sample(
        adviser: &'a Adviser<'a>,
        collection: &'a Collection,
        fields: SeriesFields,
        usage: Option<Usage>,
    ) -> Result<Option<Series<'a>>> {
        let (examiner, name) = (&adviser.examiner, &collection.listed.name);
        let mut rows = examiner.sample(collection, 1)?;
        let meta_of =
            |row: &Document| fields.meta.as_ref().map_or(Value::Missing, |meta| row.get(meta).clone());
        let total_rows = collection
            .documents
            .map_or_else(|| examiner.count(name, Document::new()), |count| Ok(Some(count)))?;
        // MongoDB gives its oldest buckets first. If there are very many series, each then shows only once.
        if let Some(meta) = &fields.meta
            && adviser.costs.has_buckets
            && total_rows.is_none_or(|total| total > rows.len() as u64)
            && 3 * Groups::of(rows.iter().map(meta_of)).count > rows.len()
        {
            let some: Value = rows.iter().take(200).map(meta_of).collect();
            let histories =
                examiner.find(name, field(meta, doc! {"$in": some}), Document::new(), SAMPLED_DOCUMENTS)?;
            if histories.len() > 200 * 20 {
                rows = histories;
            }
        }
        let metas: Vec<Value> = rows
            .iter_mut()
            .map(|row| fields.meta.as_ref().map_or(Value::Missing, |meta| row.remove(meta)))
            .collect();
        let times =
            rows.iter().map(|row| row.get(&fields.time).as_integer_like().unwrap_or_default()).collect();
        let span_seconds =
            collection.listed.options.get("timeseries").field("bucketMaxSpanSeconds").as_exact_i64();
        let total_buckets = collection.series.get("bucketCount").as_f64().unwrap_or(0.0).max(1.0);
        let (series, span_ms) = (Groups::of(metas.iter()), span_seconds.unwrap_or(3600) * 1000);
        let mut sampled = Series {
            adviser,
            collection,
            fields,
            usage,
            total_rows: 1.0,
            rows,
            times,
            metas,
            series,
            total_buckets,
            span_ms,
        };
        if sampled.rows.len() < LEAST_ROWS {
            return Ok(None);
        }
        let from_buckets =
            |sampled: &Series| total_buckets / sampled.buckets(&sampled.series, span_ms) * sampled.total_rows;
        sampled.total_rows = sampled.rows.len() as f64;
        sampled.total_rows = total_rows.map_or_else(|| from_buckets(&sampled), |count| count as f64);
        Ok(Some(sampled))
    }

    fn buckets(&self, series: &Groups, span_ms: i64) -> f64 {
        buckets(self.total_rows, &self.times, series, span_ms, self.rows[0].to_bytes().len() as f64 / 2.0)
    }

    fn rows_per_bucket(&self) -> f64 {
        self.total_rows / self.total_buckets
    }

    /// The granularity that suits `series`, with its span.
    fn best_granularity(&self, series: &Groups) -> (&'static str, i64) {
        let name = design::granularity_for(series.usual_interval(&self.times));
        GRANULARITIES.into_iter().find(|(own, _)| *own == name).unwrap_or(GRANULARITIES[0])
    }

    /// The saving of building it anew with these series, and with the subfields `moved_out` as measurements.
    fn saving(&self, series: &Groups, span_ms: i64, moved_out: &[&Str]) -> Saving {
        let mut rows = self.rows.clone();
        for (row, meta) in rows.iter_mut().zip(&self.metas) {
            moved_out.iter().for_each(|&name| {
                row.push(name.clone(), if name.is_empty() { meta } else { meta.field(name) }.clone())
            });
        }
        let costs = self.adviser.costs;
        // Without buckets the server's size is known to follow the model, so only the change in it counts.
        let now = if costs.has_buckets { self.collection.bytes as f64 } else { self.unbucketed_bytes() };
        Saving::of_disk(
            now.min(self.collection.bytes as f64)
                - costs.series_bytes(self.total_rows, &rows, &self.times, series, span_ms),
        )
    }

    fn unbucketed_bytes(&self) -> f64 {
        let meta_bytes = self
            .fields
            .meta
            .as_ref()
            .and_then(|meta| self.collection.series.get("fieldBytes").field(meta).as_f64());
        self.total_rows * row_bytes(&self.rows, &self.times, &self.series) * self.adviser.costs.compression
            + meta_bytes.unwrap_or(0.0)
    }

    fn finding(
        &self,
        rule: &'static str,
        is_costly: bool,
        evidence: String,
        saving: Saving,
        flags: &[&str],
    ) -> Finding {
        let (name, has_buckets) = (&self.collection.listed.name, self.adviser.costs.has_buckets);
        let evidence = if has_buckets || rule == "meta-candidate" {
            evidence
        } else {
            evidence + " In balde this costs little; it would on MongoDB."
        };
        let level = Level::warning_if(is_costly && (has_buckets || rule == "meta-candidate"));
        Finding {
            rule,
            level,
            namespace: name.to_string(),
            evidence,
            saving,
            fix: self.adviser.fixes.rebuild(name, flags),
        }
    }

    /// The fields of the meta values, those with the most values first. A meta value that is no object is one, with no name.
    fn subfields(&self) -> Vec<(Str, Groups)> {
        let mut names: Vec<Str> = self
            .metas
            .iter()
            .take(1000)
            .filter_map(Value::as_document)
            .flat_map(Document::iter)
            .map(|(name, _)| name.clone())
            .collect();
        names.sort_unstable();
        names.dedup();
        let of_name = |name: Str| (name.clone(), Groups::of(self.metas.iter().map(|meta| meta.field(&name))));
        let mut subfields: Vec<_> = names.into_iter().take(64).map(of_name).collect();
        subfields.extend(subfields.is_empty().then(|| (Str::new(), self.series.clone())));
        subfields.sort_by_key(|(_, values)| std::cmp::Reverse(values.count));
        subfields
    }

    fn series_without(&self, subfields: &[(Str, Groups)], left_out: &[&Str]) -> Groups {
        let kept = subfields.iter().filter(|(name, _)| !left_out.contains(&name));
        kept.fold(Groups::of(self.times.iter().map(|_| ())), |series, (_, values)| series.with(values))
    }

    fn paths(&self, names: &[&Str]) -> Vec<String> {
        let meta = self.fields.meta.clone().unwrap_or_default();
        names
            .iter()
            .map(|name| if name.is_empty() { meta.to_string() } else { format!("{meta}.{name}") })
            .collect()
    }

    /// The finding whose fix moves subfields out of the metaField.
    fn moving_out(
        &self,
        rule: &'static str,
        subfields: &[(Str, Groups)],
        moved: &[&Str],
        evidence: String,
    ) -> Finding {
        // What the changing subfield stood in for may be among the measurements.
        let candidates = Candidate::among(&self.rows, &self.fields.time);
        let (moved_in, series) =
            design::split_series(&self.times, self.series_without(subfields, moved), &candidates);
        let mut kept = self.paths(&Vec::from_iter(
            subfields.iter().map(|(name, _)| name).filter(|name| !moved.contains(name)),
        ));
        kept.extend(moved_in.iter().map(ToString::to_string));
        let kept = kept.join(",");
        let (granularity, span_ms) = self.best_granularity(&series);
        let is_costly = 2 * series.count <= self.series.count && self.rows_per_bucket() < SPARSE_ROWS;
        let flags = ["--meta", if kept.is_empty() { "none" } else { &kept }, "--granularity", granularity];
        self.finding(rule, is_costly, evidence, self.saving(&series, span_ms, moved), &flags)
    }

    /// Whether most series come and go within a small part of the sample's time.
    fn is_short_lived(&self, series: &Groups) -> bool {
        let mut lives = vec![[i64::MAX, i64::MIN]; series.count];
        for (&own, &ms) in series.of_row.iter().zip(&self.times) {
            lives[own as usize] = [lives[own as usize][0].min(ms), lives[own as usize][1].max(ms)];
        }
        let whole = self
            .times
            .iter()
            .max()
            .zip(self.times.iter().min())
            .map_or(0, |(last, first)| last.saturating_sub(*first));
        2 * lives.iter().filter(|[first, last]| last.saturating_sub(*first) < whole / 5).count()
            > series.count
    }

    pub fn cardinality(&self) -> Option<Finding> {
        let (subfields, rows) = (self.subfields(), self.rows.len());
        if self.rows_per_bucket() >= SPARSE_ROWS || self.series.count < 10 {
            return None;
        }
        let names: Vec<&Str> = subfields.iter().map(|(name, _)| name).collect();
        let is_churning = |series: &Groups| {
            series.count * SPARSE_ROWS as usize > rows && series.count >= 10 && self.is_short_lived(series)
        };
        // A reading kept in the metaField scatters one steady series over many.
        let is_scattering = |name: &&Str| {
            let merged = self.series_without(&subfields, &[name]);
            2 * merged.count <= self.series.count
                && !design::names_identity(name)
                && merged.repeats(&self.times) < 0.05
                && design::is_regular(&merged.intervals(&self.times))
                && (!design::is_regular(&self.series.intervals(&self.times))
                    || subfields.iter().any(|(other, _)| design::names_identity(other)))
        };
        let mut at_fault = match is_churning(&self.series) {
            true => (1..=names.len())
                .map(|count| names[..count].to_vec())
                .find(|moved| !is_churning(&self.series_without(&subfields, moved)))?,
            false => vec![names.iter().copied().filter(|name| !name.is_empty()).find(is_scattering)?],
        };
        // One that has many values only because it names the source can stay.
        for name in at_fault.clone().into_iter().rev() {
            let fewer: Vec<&Str> = at_fault.iter().copied().filter(|other| *other != name).collect();
            if !fewer.is_empty() && !is_churning(&self.series_without(&subfields, &fewer)) {
                at_fault = fewer;
            }
        }
        let evidence = format!(
            "{} keeps changing: {rows} sampled measurements have {} meta values, and would have {} without it. A bucket holds {:.1} measurements.",
            self.paths(&at_fault).join(" and "),
            self.series.count,
            self.series_without(&subfields, &at_fault).count,
            self.rows_per_bucket()
        );
        Some(self.moving_out("meta-cardinality", &subfields, &at_fault, evidence))
    }

    pub fn array(&self) -> Option<Finding> {
        let example = self.metas.iter().find(|meta| has_list(meta))?;
        let sorted = Groups::of(self.metas.iter().map(with_sorted_arrays));
        let is_shuffled = sorted.count < self.series.count;
        let evidence = match is_shuffled {
            true => format!(
                "The same items occur in several orders, which makes {} series of {}, as in {example}.",
                self.series.count, sorted.count
            ),
            false => format!(
                "The metaField holds an array, as in {example}. Its items in another order would be another series."
            ),
        };
        let (granularity, span_ms) = self.best_granularity(&sorted);
        let saving = if is_shuffled { self.saving(&sorted, span_ms, &[]) } else { Saving::default() };
        Some(self.finding(
            "meta-array",
            is_shuffled,
            evidence,
            saving,
            &["--sort-arrays", "--granularity", granularity],
        ))
    }

    pub fn candidate(&self) -> Option<Finding> {
        let (names, series) = design::split_series(
            &self.times,
            self.series.clone(),
            &Candidate::among(&self.rows, &self.fields.time),
        );
        let (granularity, span_ms) = self.best_granularity(&series);
        let is_stable =
            !self.is_short_lived(&series) && self.total_rows / self.buckets(&series, span_ms) >= 20.0;
        if series.count < 2 * self.series.count || !is_stable {
            return None;
        }
        let (factor, names) = (series.count as f64 / self.series.count as f64, names.join(","));
        let evidence = format!(
            "{names} is among the measurements, but it identifies a source: it splits {} sampled series into {}. A query for one source reads the others too.",
            self.series.count, series.count
        );
        let meta = self.fields.meta.as_ref().map_or(names.clone(), |meta| format!("{meta},{names}"));
        let saving = Saving { read_factor: Some(factor), ..Saving::default() };
        Some(self.finding(
            "meta-candidate",
            true,
            evidence,
            saving,
            &["--meta", &meta, "--granularity", granularity],
        ))
    }

    pub fn unused(&self) -> Option<Finding> {
        let (usage, meta, subfields) = (self.usage.as_ref()?, self.fields.meta.as_ref()?, self.subfields());
        let mut unused: Vec<&Str> = Vec::new();
        // One that keeps two sources' readings apart is of use even if no filter names it.
        for (name, _) in
            subfields.iter().filter(|(name, _)| !name.is_empty() && !usage.filters_by(meta, name))
        {
            let merged = self.series_without(&subfields, &[&unused[..], &[name]].concat());
            unused.extend(
                (merged.repeats(&self.times) < self.series.repeats(&self.times) + 0.05).then_some(name),
            );
        }
        let evidence =
            format!("None of {} queries filters by {}.", usage.queries, self.paths(&unused).join(" or "));
        let mut finding =
            (!unused.is_empty()).then(|| self.moving_out("meta-unused", &subfields, &unused, evidence))?;
        // The sample can end before a subfield first changes, but the number of buckets shows it.
        let is_as_sampled = self.total_buckets < 2.0 * self.buckets(&self.series, self.span_ms);
        if is_as_sampled && self.series_without(&subfields, &unused).count == self.series.count {
            finding.saving = Saving::default();
        }
        Some(finding)
    }

    pub fn granularity(&self) -> Option<Finding> {
        let (interval_ms, (best, best_ms)) =
            (self.series.usual_interval(&self.times)?, self.best_granularity(&self.series));
        let query_ms = self.usage.as_ref().and_then(|usage| usage.usual_span_ms).filter(|&ms| ms > 0);
        let mut evidence = format!(
            "A series has a measurement every {}, and a bucket may span {}. A bucket holds {:.1} measurements.",
            span_to_text(interval_ms as f64),
            span_to_text(self.span_ms as f64),
            self.rows_per_bucket()
        );
        evidence.extend(query_ms.map(|ms| format!(" A typical query covers {}.", span_to_text(ms as f64))));
        let [now, then] = [self.span_ms, best_ms].map(|span_ms| self.buckets(&self.series, span_ms));
        if best_ms > self.span_ms && 2.0 * then <= now.min(self.total_buckets) {
            let saving = if self.adviser.costs.has_buckets {
                self.saving(&self.series, best_ms, &[])
            } else {
                Saving::default()
            };
            // Queries much shorter than the coarser buckets would pay for the space that is saved.
            let is_costly = self.span_ms / interval_ms < 30
                && query_ms.is_none_or(|ms| 100 * ms >= best_ms || self.span_ms / interval_ms < 5);
            return Some(self.finding(
                "granularity",
                is_costly,
                format!("It is too fine. {evidence}"),
                saving,
                &["--granularity", best],
            ));
        }
        // A query by time looks at every bucket that began up to one span earlier.
        let extent_ms = self.total_rows / self.series.count as f64 * interval_ms as f64;
        let looked_at = |span_ms: i64, buckets: f64| {
            buckets * ((span_ms + query_ms.unwrap_or(best_ms)) as f64).min(extent_ms)
        };
        let unpacked = |buckets: f64| {
            (extent_ms * self.series.count as f64 / buckets + query_ms.unwrap_or(best_ms) as f64)
                .min(extent_ms)
        };
        let (is_full_anyway, has_short_queries) =
            (then <= 1.5 * now, query_ms.is_some_and(|ms| ms <= best_ms));
        let factor = if is_full_anyway {
            looked_at(self.span_ms, now) / looked_at(best_ms, then)
        } else {
            unpacked(now) / unpacked(then)
        };
        (self.span_ms >= 8 * best_ms && (is_full_anyway || has_short_queries)).then(|| {
            let saving = Saving {
                read_factor: self.adviser.costs.has_buckets.then_some(factor.max(1.0)),
                ..Saving::default()
            };
            let is_costly = has_short_queries || self.span_ms > 100 * best_ms;
            self.finding(
                "granularity",
                is_costly,
                format!("It is too coarse. {evidence}"),
                saving,
                &["--granularity", best],
            )
        })
    }

    pub fn sparse(&self) -> Option<Finding> {
        let expected = self.buckets(&self.series, self.span_ms) + self.series.count as f64;
        if !self.adviser.costs.has_buckets
            || self.total_buckets < 3.0 * expected
            || self.rows_per_bucket() >= SPARSE_ROWS
        {
            return None;
        }
        let mut order = Vec::from_iter(0..self.rows.len());
        order.sort_by_key(|&row| (self.series.of_row[row], self.times[row]));
        let rows: Vec<Value> = order.iter().map(|&row| self.rows[row].clone().into()).collect();
        let changes: Vec<_> = rows.array_windows().filter_map(|[a, b]| type_change(a, b)).collect();
        let mut evidence = format!(
            "A bucket holds {:.1} measurements, and could hold {:.0}. ",
            self.rows_per_bucket(),
            self.total_rows / expected
        );
        let (granularity, span_ms) = self.best_granularity(&self.series);
        let mut flags = vec!["--granularity", granularity];
        match changes
            .first()
            .filter(|_| changes.len() as f64 * 4.0 * self.rows_per_bucket() > rows.len() as f64)
        {
            Some((path, [a, b])) => {
                evidence += &format!(
                    "A bucket ends whenever a field changes its type, and {path} goes between {} and {}.",
                    a.ty(),
                    b.ty()
                );
                flags.extend(if a.is_nullish() || b.is_nullish() {
                    vec!["--drop-nulls"]
                } else {
                    vec!["--to-number", path]
                });
            }
            None => {
                evidence += "Its types are steady, so the cause is the order of arrival: a bucket ends when a measurement falls outside its span."
            }
        }
        Some(self.finding("sparse-buckets", true, evidence, self.saving(&self.series, span_ms, &[]), &flags))
    }

    pub fn retention(&self) -> Result<Option<Finding>> {
        const KEPT_DAYS: i64 = 365;
        let (Adviser { examiner, fixes, .. }, name) = (self.adviser, &self.collection.listed.name);
        if !expiry_rules(&self.collection.listed, &examiner.server.indexes(name)?).is_empty() {
            return Ok(None);
        }
        let cutoff = Value::Date(time::now_ms() - KEPT_DAYS * DAY_MS);
        let old = examiner.count(name, field(&self.fields.time, doc! {"$lt": cutoff}))?;
        let share = old.unwrap_or(0) as f64 / self.total_rows;
        Ok(Some(Finding {
            rule: "no-retention",
            level: Level::Hint,
            namespace: name.to_string(),
            evidence: format!(
                "Nothing expires. The fix keeps a year, which deletes {:.0}% of the measurements for good; choose your own limit.",
                100.0 * share
            ),
            saving: Saving::of_disk(share * (self.collection.bytes as f64 - self.adviser.costs.least_bytes)),
            fix: fixes.shell(
                &name.database,
                name.collection.clone().into(),
                &format!("d.runCommand({{collMod: x, expireAfterSeconds: {}}})", KEPT_DAYS * 86_400),
            ),
        }))
    }
}
