//! The documents that a case runs on.

use anyhow::Result;
use bson::{DateTime, Document, doc};
use fastrand::Rng;

use super::grammar::Grammar;
use super::notation;

/// One bad document fails a whole query, so small sets are what tests the operators that often fail.
const SIZES: [usize; 8] = [12, 40, 3, 150, 1, 25, 6, 70];
/// Enough for several blocks. Such sets are rare, because every answer is as large.
const LARGE_SIZE: usize = 20_000;
const SETS_PER_LARGE_SET: u64 = 100;
const OTHER_SIZE: usize = 16;

const HOUR_MS: i64 = 3_600_000;
/// The start and length of a set's times. Clocks change in New York, in Berlin, and in both twice.
const PERIODS: [(&str, i64); 3] = [
    ("2024-03-10T05:00:00Z", 4 * HOUR_MS),
    ("2024-03-30T00:00:00Z", 72 * HOUR_MS),
    ("2024-03-01T00:00:00Z", 6000 * HOUR_MS),
];

/// The collection `c` that cases query, and `other` that they join. In each, `_id` and `t` are unique.
#[derive(Clone)]
pub struct Data {
    pub collections: [(&'static str, Vec<Document>); 2],
}

impl Data {
    pub fn generate(grammar: &Grammar, seed: u64, rows: Option<usize>) -> Result<Self> {
        let is_large = seed % SETS_PER_LARGE_SET == SETS_PER_LARGE_SET - 1;
        let rows = rows.unwrap_or(if is_large { LARGE_SIZE } else { SIZES[seed as usize % SIZES.len()] });
        let rng = &mut Rng::with_seed(seed);
        // Columns of one type without gaps take other paths than mixed ones.
        let rule = if seed.is_multiple_of(3) { "regular_document" } else { "awkward_document" };
        let (start, length_ms) = PERIODS[rng.usize(..PERIODS.len())];
        let start_ms = DateTime::parse_rfc3339_str(start)?.timestamp_millis();

        let mut documents = |count: usize| -> Result<Vec<Document>> {
            let step_ms = length_ms / count.max(1) as i64;
            let mut documents = Vec::with_capacity(count);
            for id in 0..count {
                let jitter_ms = if rng.bool() { 0 } else { rng.i64(0..step_ms.max(1)) };
                let time = DateTime::from_millis(start_ms + id as i64 * step_ms + jitter_ms);
                let mut document = doc! { "_id": id as i32, "t": time };
                document.extend(notation::parse(&grammar.derive(rule, rng).text())?);
                documents.push(document);
            }
            // Some rows arrive late.
            for _ in 0..count / 8 {
                documents.swap(rng.usize(..count), rng.usize(..count));
            }
            Ok(documents)
        };
        Ok(Self { collections: [("c", documents(rows)?), ("other", documents(OTHER_SIZE)?)] })
    }
}
