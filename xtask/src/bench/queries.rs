//! The queries, as a user of MongoDB would write them. To add one, add a line to [`on`].

use bson::{Bson, DateTime, Document, bson, doc};
use fastrand::Rng;

use super::data::{COLLECTION, Source};
use super::generated::{self, CPU_FIELDS, CPU_SPAN_MS, FLEET_SPAN_MS, HOUR_MS, START_MS};
use super::{nycflights, stage_queries};

const DAY_MS: i64 = 24 * HOUR_MS;

pub struct Query {
    pub name: &'static str,
    pub class: Class,
    pub command: fn(&mut Parameters) -> Document,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// One of the twelve in the geometric mean.
    Headline,
    Further,
    /// Stands for a family of stages or operators.
    Stage,
}

pub fn on(source: Source) -> Vec<Query> {
    let headline = |name, command| Query { name, class: Class::Headline, command };
    let further = |name, command| Query { name, class: Class::Further, command };
    let mut queries = match source {
        Source::Cpu => vec![
            headline("single-groupby-1-1-1", |p| maxima(p, 1, 1, 1, "minute")),
            headline("single-groupby-5-1-11", |p| maxima(p, 5, 1, 11, "minute")),
            headline("single-groupby-5-8-1", |p| maxima(p, 5, 8, 1, "minute")),
            headline("cpu-max-all-8", |p| maxima(p, 10, 8, 8, "hour")),
            headline("double-groupby-1", |p| means_by_host_and_hour(p, 1)),
            headline("double-groupby-all", |p| means_by_host_and_hour(p, 10)),
            headline("high-cpu-1", high_cpu_of_one),
            headline("high-cpu-all", |p| doc! { "find": COLLECTION, "filter": high_cpu(p, 2) }),
            headline("lastpoint", last_point),
            headline("groupby-orderby-limit", last_minutes),
            headline("latest-of-one", latest_of_one),
        ],
        Source::Churn => vec![headline("mean-by-service", mean_by_service)],
        Source::Fleet => vec![
            further("device-history", device_history),
            further("site-hourly", site_hourly),
            further("faults-by-model", faults_by_model),
        ],
        Source::Tracks => Vec::new(),
        Source::Weather => vec![further("daily-range", daily_range), further("gusts", gusts)],
        Source::Flights => {
            vec![further("carrier-delays", carrier_delays), further("worst-delays", worst_delays)]
        }
    };
    queries.extend(stage_queries::on(source));
    queries
}

/// Draws the parts of a query that change from run to run.
pub struct Parameters {
    pub rng: Rng,
    pub numbered_series: usize,
}

impl Parameters {
    /// A condition on the time: `length_ms` somewhere within the span that starts at `start_ms`.
    fn window(&mut self, start_ms: i64, span_ms: i64, length_ms: i64) -> Document {
        let from_ms = start_ms + self.rng.i64(0..=span_ms - length_ms);
        doc! { "$gte": DateTime::from_millis(from_ms), "$lt": DateTime::from_millis(from_ms + length_ms) }
    }

    fn cpu_hours(&mut self, hours: i64) -> Document {
        self.window(START_MS, CPU_SPAN_MS, hours * HOUR_MS)
    }

    pub fn fleet_hours(&mut self, hours: i64) -> Document {
        self.window(START_MS, FLEET_SPAN_MS, hours * HOUR_MS)
    }

    pub fn days_of_2013(&mut self, days: i64) -> Document {
        self.window(nycflights::START_MS, 365 * DAY_MS, days * DAY_MS)
    }

    /// A condition that matches `count` different hosts.
    fn hosts(&mut self, count: usize) -> Bson {
        let names: Vec<_> =
            self.rng.choose_multiple((0..self.numbered_series).map(generated::hostname), count);
        if let [name] = &names[..] { name.into() } else { bson!({ "$in": names }) }
    }

    fn airport(&mut self) -> &'static str {
        generated::pick(&mut self.rng, &nycflights::AIRPORTS)
    }
}

pub fn aggregate(pipeline: impl Into<Vec<Document>>) -> Document {
    doc! { "aggregate": COLLECTION, "pipeline": pipeline.into(), "cursor": {} }
}

pub fn time_by(unit: &str) -> Document {
    doc! { "$dateTrunc": { "date": "$time", "unit": unit } }
}

/// A `$group` that starts with the fields of `group` and applies `accumulator` to the first `values` of cpu.
fn group_usages(mut group: Document, accumulator: &str, values: usize) -> Document {
    for field in &CPU_FIELDS[..values] {
        group.insert(field.as_str(), doc! { accumulator: format!("${field}") });
    }
    doc! { "$group": group }
}

fn maxima(p: &mut Parameters, values: usize, hosts: usize, hours: i64, unit: &str) -> Document {
    aggregate([
        doc! { "$match": { "tags.hostname": p.hosts(hosts), "time": p.cpu_hours(hours) } },
        group_usages(doc! { "_id": time_by(unit) }, "$max", values),
        doc! { "$sort": { "_id": 1 } },
    ])
}

fn means_by_host_and_hour(p: &mut Parameters, values: usize) -> Document {
    aggregate([
        doc! { "$match": { "time": p.cpu_hours(11) } },
        group_usages(doc! { "_id": { "hour": time_by("hour"), "host": "$tags.hostname" } }, "$avg", values),
        doc! { "$sort": { "_id.hour": 1, "_id.host": 1 } },
    ])
}

fn high_cpu(p: &mut Parameters, hours: i64) -> Document {
    doc! { "time": p.cpu_hours(hours), "usage_user": { "$gt": 90 } }
}

fn high_cpu_of_one(p: &mut Parameters) -> Document {
    let mut filter = high_cpu(p, 11);
    filter.insert("tags.hostname", p.hosts(1));
    doc! { "find": COLLECTION, "filter": filter }
}

fn last_point(_: &mut Parameters) -> Document {
    aggregate([
        doc! { "$sort": { "tags.hostname": 1, "time": -1 } },
        group_usages(doc! { "_id": "$tags.hostname", "time": { "$first": "$time" } }, "$first", 10),
    ])
}

fn last_minutes(p: &mut Parameters) -> Document {
    let end = DateTime::from_millis(START_MS + p.rng.i64(HOUR_MS..=CPU_SPAN_MS));
    aggregate([
        doc! { "$match": { "time": { "$lt": end } } },
        group_usages(doc! { "_id": time_by("minute") }, "$max", 1),
        doc! { "$sort": { "_id": -1 } },
        doc! { "$limit": 5 },
    ])
}

fn latest_of_one(p: &mut Parameters) -> Document {
    doc! { "find": COLLECTION, "filter": { "tags.hostname": p.hosts(1) }, "sort": { "time": -1 }, "limit": 1 }
}

fn mean_by_service(_: &mut Parameters) -> Document {
    aggregate([doc! { "$group": { "_id": "$tags.service", "latency_ms": { "$avg": "$latency_ms" } } }])
}

fn device_history(p: &mut Parameters) -> Document {
    let device = generated::device_name(p.rng.usize(..p.numbered_series));
    let filter = doc! { "tags.device": device, "time": p.fleet_hours(6) };
    doc! { "find": COLLECTION, "filter": filter, "sort": { "time": 1 } }
}

fn site_hourly(p: &mut Parameters) -> Document {
    aggregate([
        doc! { "$match": { "time": p.fleet_hours(24) } },
        doc! { "$group": {
            "_id": { "site": "$tags.site", "hour": time_by("hour") },
            "temperature": { "$avg": "$temperature" },
            "battery": { "$min": "$battery" },
        } },
    ])
}

fn faults_by_model(p: &mut Parameters) -> Document {
    let faulty = doc! { "$or": [{ "status": "fault" }, { "battery": { "$exists": false } }] };
    aggregate([
        doc! { "$match": { "$and": [{ "time": p.fleet_hours(24) }, faulty] } },
        doc! { "$group": { "_id": "$tags.model", "readings": { "$sum": 1 } } },
    ])
}

fn daily_range(p: &mut Parameters) -> Document {
    let day = doc! { "$dateTrunc": { "date": "$time", "unit": "day", "timezone": "America/New_York" } };
    aggregate([
        doc! { "$match": { "tags.origin": p.airport(), "time": p.days_of_2013(180) } },
        doc! { "$group": { "_id": day, "low": { "$min": "$temp" }, "high": { "$max": "$temp" } } },
        doc! { "$addFields": { "range": { "$subtract": ["$high", "$low"] } } },
        doc! { "$sort": { "_id": 1 } },
    ])
}

fn gusts(p: &mut Parameters) -> Document {
    doc! { "find": COLLECTION, "filter": { "time": p.days_of_2013(90), "wind_gust": { "$gte": 30 } } }
}

fn carrier_delays(p: &mut Parameters) -> Document {
    aggregate([
        doc! { "$match": { "time": p.days_of_2013(180) } },
        doc! { "$group": {
            "_id": { "carrier": "$tags.carrier", "month": time_by("month") },
            "delay": { "$avg": "$dep_delay" },
            "late": { "$sum": { "$cond": [{ "$gt": ["$arr_delay", 15] }, 1, 0] } },
        } },
    ])
}

fn worst_delays(p: &mut Parameters) -> Document {
    let filter = doc! { "tags.origin": p.airport(), "time": p.days_of_2013(90) };
    doc! { "find": COLLECTION, "filter": filter, "sort": { "dep_delay": -1, "_id": 1 }, "limit": 10 }
}
