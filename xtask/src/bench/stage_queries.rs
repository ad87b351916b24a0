//! A query for each family of stages and operators, as a user of MongoDB would write it.
//!
//! Most end in a summary or a filter, as reports do, so that the stage is what is timed and not the reply.

use bson::{Bson, DateTime, Document, doc};

use super::data::{COLLECTION, Source};
use super::generated::{self, DEVICES, FLEET_SPAN_MS, HOUR_MS, START_MS};
use super::queries::{Class, Parameters, Query, aggregate, time_by};

pub fn on(source: Source) -> Vec<Query> {
    let query = |name, command| Query { name, class: Class::Stage, command };
    match source {
        Source::Fleet => vec![
            query("window-moving-average", moving_average),
            query("window-derivative", derivative),
            query("window-rank", rank),
            query("densify-fill", densify_and_fill),
            query("lookup-equality", lookup_devices),
            query("lookup-as-of", lookup_as_of),
            query("graph-lookup", graph_lookup),
            query("union-with", union_with),
            query("unwind", unwind),
            query("facet", facet),
            query("bucket", bucket),
            query("bucket-auto", bucket_auto),
            query("sample", sample),
            query("reshape", reshape),
            query("redact", redact),
            query("group-top", top),
            query("group-percentile", percentile),
            query("group-std-dev", standard_deviation),
            query("expr-time", expr_time),
        ],
        Source::Tracks => vec![query("geo-within", geo_within)],
        Source::Flights => vec![
            query("sort-by-count", sort_by_count),
            query("date-to-string", date_to_string),
            query("date-parts", date_parts),
            query("regex", regex),
        ],
        Source::Cpu | Source::Churn | Source::Weather => Vec::new(),
    }
}

/// A pipeline over some hours of fleet or tracks.
fn over_hours(p: &mut Parameters, hours: i64, stages: impl IntoIterator<Item = Document>) -> Document {
    aggregate(Vec::from_iter([doc! { "$match": { "time": p.fleet_hours(hours) } }].into_iter().chain(stages)))
}

fn over_days(p: &mut Parameters, days: i64, stage: Document) -> Document {
    aggregate([doc! { "$match": { "time": p.days_of_2013(days) } }, stage])
}

/// Counts the rows and applies an accumulator, by `key`.
fn summary(key: impl Into<Bson>, accumulator: &str, input: &str) -> Document {
    doc! { "$group": { "_id": key.into(), "rows": { "$sum": 1 }, "value": { accumulator: input } } }
}

fn window_by_device(output: Document) -> Document {
    doc! { "$setWindowFields": { "partitionBy": "$tags.device", "sortBy": { "time": 1 }, "output": output } }
}

fn moving_average(p: &mut Parameters) -> Document {
    let mean = doc! { "$avg": "$temperature", "window": { "range": [-15, 0], "unit": "minute" } };
    over_hours(p, 3, [window_by_device(doc! { "mean": mean }), summary("$tags.device", "$max", "$mean")])
}

fn derivative(p: &mut Parameters) -> Document {
    let rate = doc! { "$derivative": { "input": "$temperature", "unit": "hour" }, "window": { "documents": [-1, 0] } };
    let stages = [
        window_by_device(doc! { "rate": rate }),
        doc! { "$match": { "rate": { "$gt": 8 } } },
        doc! { "$project": { "time": 1, "device": "$tags.device", "rate": 1 } },
    ];
    over_hours(p, 3, stages)
}

fn rank(p: &mut Parameters) -> Document {
    let ranking = doc! {
        "partitionBy": "$tags.site", "sortBy": { "temperature": -1 }, "output": { "rank": { "$rank": {} } },
    };
    over_hours(p, 3, [doc! { "$setWindowFields": ranking }, doc! { "$match": { "rank": { "$lte": 3 } } }])
}

fn densify_and_fill(p: &mut Parameters) -> Document {
    let minute = doc! { "device": "$tags.device", "time": time_by("minute") };
    let every_half_minute = doc! { "step": 30, "unit": "second", "bounds": "partition" };
    let stages = [
        doc! { "$group": { "_id": minute, "battery": { "$min": "$battery" } } },
        doc! { "$project": { "_id": 0, "device": "$_id.device", "time": "$_id.time", "battery": 1 } },
        doc! { "$densify": { "field": "time", "partitionByFields": ["device"], "range": every_half_minute } },
        doc! { "$fill": {
            "partitionByFields": ["device"], "sortBy": { "time": 1 }, "output": { "battery": { "method": "linear" } },
        } },
        summary("$device", "$avg", "$battery"),
    ];
    over_hours(p, 1, stages)
}

fn lookup_devices(p: &mut Parameters) -> Document {
    let stages = [
        doc! { "$lookup": { "from": DEVICES, "localField": "tags.device", "foreignField": "_id", "as": "device" } },
        doc! { "$unwind": "$device" },
        summary("$device.owner", "$avg", "$temperature"),
    ];
    over_hours(p, 1, stages)
}

/// For each fault, the reading of the same device that came before it.
fn lookup_as_of(p: &mut Parameters) -> Document {
    let earlier = doc! { "$and": [{ "$eq": ["$tags.device", "$$device"] }, { "$lt": ["$time", "$$time"] }] };
    let stages = [
        doc! { "$match": { "status": "fault", "tags.site": format!("site_{}", p.rng.u8(..20)) } },
        doc! { "$lookup": {
            "from": COLLECTION,
            "let": { "device": "$tags.device", "time": "$time" },
            "pipeline": [
                { "$match": { "$expr": earlier } },
                { "$sort": { "time": -1 } },
                { "$limit": 1 },
                { "$project": { "_id": 0, "temperature": 1 } },
            ],
            "as": "before",
        } },
    ];
    over_hours(p, 4, stages)
}

/// For each reading that is not ok, the devices through which it was relayed.
fn graph_lookup(p: &mut Parameters) -> Document {
    let stages = [
        doc! { "$match": { "status": { "$ne": "ok" } } },
        doc! { "$graphLookup": {
            "from": DEVICES, "startWith": "$tags.device", "connectFromField": "relay", "connectToField": "_id", "as": "route",
        } },
        doc! { "$project": { "hops": { "$size": "$route" } } },
    ];
    over_hours(p, 3, stages)
}

fn union_with(p: &mut Parameters) -> Document {
    let other_period =
        [doc! { "$match": { "time": p.fleet_hours(6) } }, doc! { "$set": { "period": "other" } }];
    let stages = [
        doc! { "$set": { "period": "this" } },
        doc! { "$unionWith": { "coll": COLLECTION, "pipeline": &other_period[..] } },
        summary(doc! { "period": "$period", "site": "$tags.site" }, "$avg", "$temperature"),
    ];
    over_hours(p, 6, stages)
}

/// Turns columns into rows.
fn unwind(p: &mut Parameters) -> Document {
    let metrics =
        ["temperature", "humidity", "battery"].map(|name| doc! { "name": name, "value": format!("${name}") });
    let stages = [
        doc! { "$project": { "metric": &metrics[..] } },
        doc! { "$unwind": "$metric" },
        summary("$metric.name", "$max", "$metric.value"),
    ];
    over_hours(p, 6, stages)
}

fn facet(p: &mut Parameters) -> Document {
    let by_key = doc! { "$sort": { "_id": 1 } };
    let facets = doc! {
        "models": [summary("$tags.model", "$avg", "$temperature"), &by_key],
        "hours": [summary(time_by("hour"), "$min", "$battery"), &by_key],
        "faults": [{ "$match": { "status": "fault" } }, { "$count": "rows" }],
    };
    over_hours(p, 6, [doc! { "$facet": facets }])
}

fn bucket(p: &mut Parameters) -> Document {
    let histogram = doc! {
        "groupBy": "$temperature",
        "boundaries": [0, 10, 15, 20, 25, 30, 40],
        "default": "extreme",
        "output": { "rows": { "$sum": 1 }, "humidity": { "$avg": "$humidity" } },
    };
    over_hours(p, 12, [doc! { "$bucket": histogram }])
}

fn bucket_auto(p: &mut Parameters) -> Document {
    over_hours(p, 6, [doc! { "$bucketAuto": { "groupBy": "$temperature", "buckets": 10 } }])
}

/// Only the size of a sample can be checked.
fn sample(p: &mut Parameters) -> Document {
    let total =
        doc! { "$group": { "_id": null, "rows": { "$sum": 1 }, "warmest": { "$max": "$temperature" } } };
    let checkable = doc! { "$set": { "warmest": { "$type": "$warmest" } } };
    over_hours(p, 12, [doc! { "$sample": { "size": 1_000 } }, total, checkable])
}

fn reshape(p: &mut Parameters) -> Document {
    let stages = [
        doc! { "$set": { "fahrenheit": { "$add": [{ "$multiply": ["$temperature", 1.8] }, 32] } } },
        doc! { "$replaceRoot": { "newRoot": { "$mergeObjects": ["$tags", "$$ROOT"] } } },
        doc! { "$unset": ["tags", "temperature"] },
    ];
    over_hours(p, 1, stages)
}

/// Hides the tags of one model.
fn redact(p: &mut Parameters) -> Document {
    let hide = doc! { "$redact": { "$cond": [{ "$eq": ["$model", "mk3"] }, "$$PRUNE", "$$DESCEND"] } };
    over_hours(p, 6, [hide, summary("$tags.site", "$avg", "$temperature")])
}

fn top(p: &mut Parameters) -> Document {
    let warmest = doc! { "sortBy": { "temperature": -1, "time": 1 }, "output": ["$time", "$temperature"] };
    over_hours(p, 4, [doc! { "$group": { "_id": "$tags.device", "warmest": { "$top": warmest } } }])
}

/// By device, because MongoDB's estimate is exact only for small groups.
fn percentile(p: &mut Parameters) -> Document {
    let quantiles = doc! { "input": "$temperature", "p": [0.5, 0.95], "method": "approximate" };
    over_hours(
        p,
        6,
        [doc! { "$group": { "_id": "$tags.device", "quantiles": { "$percentile": quantiles } } }],
    )
}

fn standard_deviation(p: &mut Parameters) -> Document {
    over_hours(p, 4, [summary("$tags.site", "$stdDevSamp", "$temperature")])
}

/// The hour before a time that is passed in a variable.
fn expr_time(p: &mut Parameters) -> Document {
    let start = doc! { "$dateSubtract": { "startDate": "$$end", "unit": "hour", "amount": 1 } };
    let mut command = aggregate([
        doc! { "$match": { "$expr": { "$and": [{ "$gte": ["$time", start] }, { "$lt": ["$time", "$$end"] }] } } },
        summary("$tags.site", "$avg", "$temperature"),
    ]);
    command
        .insert("let", doc! { "end": DateTime::from_millis(START_MS + p.rng.i64(HOUR_MS..=FLEET_SPAN_MS)) });
    command
}

/// The vehicles that came within 500 km of a place.
fn geo_within(p: &mut Parameters) -> Document {
    let circle = doc! { "$centerSphere": [generated::position(&mut p.rng).to_vec(), 500.0 / 6378.1] };
    let stages = [
        doc! { "$match": { "position": { "$geoWithin": circle } } },
        summary("$tags.vehicle", "$avg", "$speed"),
    ];
    over_hours(p, 24, stages)
}

fn sort_by_count(p: &mut Parameters) -> Document {
    over_days(p, 300, doc! { "$sortByCount": "$dest" })
}

fn date_to_string(p: &mut Parameters) -> Document {
    let day =
        doc! { "$dateToString": { "date": "$time", "format": "%Y-%m-%d", "timezone": "America/New_York" } };
    over_days(p, 90, summary(day, "$avg", "$dep_delay"))
}

fn date_parts(p: &mut Parameters) -> Document {
    let local = doc! { "date": "$time", "timezone": "America/New_York" };
    over_days(
        p,
        90,
        summary(doc! { "day": { "$dayOfWeek": &local }, "hour": { "$hour": local } }, "$avg", "$dep_delay"),
    )
}

fn regex(p: &mut Parameters) -> Document {
    let filter = doc! { "time": p.days_of_2013(300), "tailnum": { "$regex": "^N[3-5]\\d+(AA|UA)$" } };
    aggregate([doc! { "$match": filter }, summary("$tags.origin", "$avg", "$air_time")])
}
