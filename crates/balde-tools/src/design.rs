//! Designing a time series from a sample of its rows: what tells its series apart, and its granularity.

use balde_value::{Document, Str, Value};
use hashbrown::{HashMap, HashSet};

use crate::time::{Evidence, Verdict, is_clock};

/// Words that name a source of measurements, in English, Portuguese and Spanish.
const IDENTITY_WORDS: &str = "id device sensor host hostname station symbol ticker location site region city country \
    name tag tags meta metadata meter machine node server instance service vehicle asset serial tenant customer \
    channel metric series source room zone plant probe pair instrument mac imei uuid origin \
    estacao estação estacion estación dispositivo cidade ciudad local codigo código nome nombre";
/// Words that name something that is measured, however seldom it changes.
const MEASURE_WORDS: &str = "status state level event message condition conditions weather summary direction dir side \
    flag quality error result mode note notes comment description count volume size value estado";

/// The words of a name such as `deviceId` or `Sensor name`, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, next) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((previous.is_lowercase() && next.is_uppercase()).then_some(' '));
        spaced.extend(next.to_lowercase());
    }
    spaced
        .split(|next: char| !next.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| word == known || word.strip_suffix("id") == Some(known))
}

/// Whether the name says that it is an identifier, as `station` and `device_id` do and `station_pressure` does not.
pub fn names_identity(name: &str) -> bool {
    match &words(name)[..] {
        [.., first, last] if matches!(&**last, "no" | "nr" | "number" | "code" | "key") => {
            is_among(first, IDENTITY_WORDS)
        }
        [first, _] if matches!(&**first, "id" | "codigo" | "código") => true,
        // In "sensor1", the digit makes it the reading of one sensor.
        [.., last] => is_among(last, IDENTITY_WORDS) && !name.ends_with(|next: char| next.is_ascii_digit()),
        [] => false,
    }
}

fn names_measure(name: &str) -> bool {
    words(name).iter().any(|word| is_among(word, MEASURE_WORDS))
}

/// The likeliest to be a row's own time come first.
const TIME_WORDS: &str = "ts timestamp datetime time t date yyyymmdd epoch unix dt utc data fecha hora tempo zeit datum day dia at";

/// Lower for a name that is more surely that of a time.
pub fn time_rank(name: &str) -> Option<usize> {
    let words = words(name);
    let rank = |word: &String| {
        TIME_WORDS.split(' ').position(|known| known == word || known.len() > 3 && word.ends_with(known))
    };
    let is_stamp = |word: &String| word.len() > 1 || words.len() == 1;
    words
        .iter()
        .filter(|word| is_stamp(word))
        .filter_map(rank)
        .min()
        .map(|rank| if words.len() == 1 { rank } else { 100 })
}

pub fn names_time(name: &str) -> bool {
    time_rank(name).is_some()
}

/// The field that most likely holds the documents' times, as dates or as text.
pub fn find_time_field(documents: &[Document]) -> Option<Str> {
    let rank = |name: &&Str| {
        let mut evidence = Evidence::default();
        documents
            .iter()
            .map(|document| document.get(name))
            .filter(|value| !value.is_nullish())
            .for_each(|value| evidence.add(value));
        let (is_read, is_named) = (!matches!(evidence.verdict(), Verdict::NoTime), names_time(name));
        let is_text = documents
            .iter()
            .all(|document| document.get(name).as_str().is_some_and(|text| text.contains(':')));
        let is_time = if evidence.numbers > 0 { is_read && is_named } else { is_read || is_named && is_text };
        (is_time && 10 * evidence.values >= 9 * documents.len() as u64)
            .then(|| (!is_named, evidence.typed == 0, time_rank(name)))
    };
    let names = documents.first()?.iter().map(|(name, _)| name);
    names
        .filter_map(|name| Some((rank(&name)?, name)))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, name)| name.clone())
}

/// Values, or combinations of them, as numbers from 0.
#[derive(Clone, Default)]
pub struct Groups {
    pub of_row: Vec<u32>,
    pub count: usize,
}

impl Groups {
    pub fn of<T: std::hash::Hash + Eq>(values: impl Iterator<Item = T>) -> Groups {
        let mut known = HashMap::new();
        let number = |value| {
            let next = known.len() as u32;
            *known.entry(value).or_insert(next)
        };
        Groups { of_row: values.map(number).collect(), count: known.len() }
    }

    pub fn with(&self, other: &Groups) -> Groups {
        Groups::of(self.of_row.iter().zip(&other.of_row))
    }

    /// The share of rows whose group had a row at the same time already.
    pub fn repeats(&self, times: &[i64]) -> f64 {
        1.0 - HashSet::<_>::from_iter(self.of_row.iter().zip(times)).len() as f64 / times.len().max(1) as f64
    }

    /// The times from each row to the next of its group, in order of length, without zeros.
    pub fn intervals(&self, times: &[i64]) -> Vec<i64> {
        let mut rows: Vec<(u32, i64)> = self.of_row.iter().copied().zip(times.iter().copied()).collect();
        rows.sort_unstable();
        let steps = rows.array_windows().filter(|[a, b]| a.0 == b.0 && a.1 != b.1);
        let mut intervals: Vec<i64> = steps.map(|[a, b]| b.1.saturating_sub(a.1)).collect();
        intervals.sort_unstable();
        intervals
    }

    pub fn usual_interval(&self, times: &[i64]) -> Option<i64> {
        let intervals = self.intervals(times);
        intervals.get(intervals.len() / 2).copied()
    }
}

/// A field that may tell series apart.
pub struct Candidate {
    pub name: Str,
    pub values: Groups,
    is_number: bool,
}

impl Candidate {
    /// One for each field of the first document that can be one, but for `time_field`.
    pub fn among(documents: &[Document], time_field: &str) -> Vec<Candidate> {
        let names = documents.iter().take(1).flat_map(Document::iter).filter(|(name, _)| *name != time_field);
        let values =
            |name| Vec::from_iter(documents.iter().map(|document| document.get(name).with_sorted_keys()));
        names.filter_map(|(name, _)| Candidate::of(name, &values(name))).collect()
    }

    /// Nothing if the values are of a kind that identifies nothing, or are often absent.
    pub fn of(name: &Str, values: &[Value]) -> Option<Candidate> {
        let present = || values.iter().filter(|value| !value.is_nullish());
        let is_number = present().any(Value::is_number);
        let is_apt = |value: &Value| match value {
            Value::Document(fields) => {
                names_identity(name) || fields.iter().all(|(_, field)| field.as_str().is_some())
            }
            Value::Double(number) => number.fract() == 0.0 && names_identity(name),
            Value::String(text) => !(text.contains(':') && is_clock(text)),
            Value::Int32(_) | Value::Int64(_) | Value::ObjectId(_) | Value::Binary(..) => true,
            _ => false,
        };
        (name != "_id" && present().all(is_apt) && 10 * present().count() >= 9 * values.len())
            .then(|| Candidate { name: name.clone(), values: Groups::of(values.iter()), is_number })
    }
}

/// Whether, among the rows of each group, most come at about the same interval.
pub fn is_regular(intervals: &[i64]) -> bool {
    let Some(&usual) = intervals.get(intervals.len() / 2) else { return false };
    let near = intervals.iter().filter(|interval| interval.abs_diff(usual) <= usual as u64 / 5).count();
    10 * near >= 7 * intervals.len()
}

/// The names of the candidates that identify a series, and each row's series.
pub fn find_series(times: &[i64], candidates: &[Candidate]) -> (Vec<Str>, Groups) {
    split_series(times, Groups::of(times.iter().map(|_| ())), candidates)
}

/// Like [`find_series`], for rows that are in some `series` already.
pub fn split_series(times: &[i64], mut series: Groups, candidates: &[Candidate]) -> (Vec<Str>, Groups) {
    let (rows, mut chosen) = (times.len(), Vec::new());
    loop {
        let (repeats, interval) = (series.repeats(times), series.usual_interval(times).unwrap_or(0));
        let rank = |candidate: &Candidate| {
            let split = series.with(&candidate.values);
            let is_named = names_identity(&candidate.name);
            if split.count == series.count || !is_named && names_measure(&candidate.name) {
                return None;
            }
            let (left, intervals) = (split.repeats(times), split.intervals(times));
            let spreads = intervals
                .get(intervals.len() / 2)
                .is_some_and(|&usual| usual >= interval.saturating_mul(3) / 2);
            // A snapshot of many sources at a few times has short series. Otherwise those are a sign of a row's own id.
            let is_long =
                split.count <= rows / if repeats > 0.45 { 2 } else { 4 } || rows < 20 && split.count < rows;
            let is_snapshot = is_named && !candidate.is_number && repeats > 0.9 && left == 0.0;
            let is_series = match (is_named, candidate.is_number) {
                (true, _) => true,
                (false, false) => repeats > 0.2 && left < 0.8 * repeats || spreads && is_regular(&intervals),
                (false, true) => repeats > 0.4 && left < 0.01 && is_regular(&intervals),
            };
            let rank = (!is_named, candidate.is_number, (left * 100.0) as u32, split.count);
            (is_long && is_series || is_snapshot).then_some((rank, split))
        };
        let ranked = candidates.iter().filter_map(|candidate| Some((rank(candidate)?, &candidate.name)));
        let Some(((_, split), name)) = ranked.min_by_key(|((rank, _), _)| *rank) else { break };
        series = split;
        chosen.push(name);
    }
    // What never changes within a series describes it.
    let describes = |candidate: &&Candidate| {
        let is_label = !candidate.is_number
            && candidate.values.count > 1
            && !names_measure(&candidate.name)
            && series.count < rows;
        series.with(&candidate.values).count == series.count
            && (is_label || names_identity(&candidate.name) && rows > 1)
    };
    let names =
        candidates.iter().filter(|candidate| chosen.contains(&&candidate.name) || describes(candidate));
    (names.map(|candidate| candidate.name.clone()).collect(), series)
}

/// Each granularity, and the longest that its buckets are in milliseconds.
pub const GRANULARITIES: [(&str, i64); 3] =
    [("seconds", 3_600_000), ("minutes", 86_400_000), ("hours", 2_592_000_000)];

/// The finest granularity whose buckets get a fair number of rows at this interval.
pub fn granularity_for(interval_ms: Option<i64>) -> &'static str {
    const FAIR_ROWS: i64 = 64;
    let fits = |(_, span_ms): &(&str, i64)| {
        interval_ms.is_none_or(|interval| span_ms / interval.max(1) >= FAIR_ROWS)
    };
    GRANULARITIES.into_iter().find(fits).map_or("hours", |(name, _)| name)
}
