//! A data set: its collection's layout, and its measurements as insert messages that are ready to send.

use anyhow::Result;
use balde_testkit::Message;
use bson::oid::ObjectId;
use bson::raw::cstr;
use bson::{Document, RawDocumentBuf, doc};
use fastrand::Rng;

use super::{generated, nycflights};

pub const DATABASE: &str = "bench";
pub const COLLECTION: &str = "measurements";
const BATCH_ROWS: usize = 10_000;

/// The clock in the `_id`s is that of a loader which starts at this second and makes this many a second.
const FIRST_ID_SECOND: u32 = 1_750_000_000;
const IDS_PER_SECOND: usize = 100_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Source {
    Cpu,
    Fleet,
    Churn,
    Tracks,
    Weather,
    Flights,
}

impl Source {
    pub fn build(self, scale: f64, seed: u64) -> Result<DataSet> {
        let scaled = |count: usize| ((count as f64 * scale) as usize).max(1);
        match self {
            Self::Cpu => Ok(generated::cpu(scaled(1_000), seed)),
            Self::Fleet => Ok(generated::fleet(scaled(500), seed)),
            Self::Churn => Ok(generated::churn(scaled(600_000), seed)),
            Self::Tracks => Ok(generated::tracks(scaled(100), seed)),
            Self::Weather => nycflights::table("weather", &["origin"], seed),
            Self::Flights => nycflights::table("flights", &["carrier", "origin"], seed),
        }
    }
}

/// The time is in `time` and the metaField is `tags`.
pub struct DataSet {
    pub name: &'static str,
    pub granularity: &'static str,
    pub on_duplicate: Option<&'static str>,
    /// What MongoDB needs for the queries, beside the index that it makes itself.
    pub index: Option<Document>,
    /// How many hosts or devices a query can choose from.
    pub numbered_series: usize,
    /// Loads an ordinary collection for the queries to join.
    pub side_table: Option<Document>,
    pub rows: usize,
    pub inserts: Vec<Vec<u8>>,
}

/// Takes measurements in arrival order, gives each an `_id` as a driver would, and encodes the batches.
pub struct Batcher {
    batch_rows: usize,
    process_id: [u8; 5],
    first_counter: usize,
    rows: usize,
    pending: Vec<Vec<u8>>,
    inserts: Vec<Vec<u8>>,
}

impl Batcher {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            batch_rows: BATCH_ROWS,
            process_id: std::array::from_fn(|_| rng.u8(..)),
            first_counter: rng.u32(..1 << 24) as usize,
            rows: 0,
            pending: Vec::new(),
            inserts: Vec::new(),
        }
    }

    pub fn unbatched(rng: &mut Rng) -> Self {
        Self { batch_rows: 1, ..Self::new(rng) }
    }

    /// Encodes nothing, so that [`Batcher::into_rows`] has every measurement.
    pub fn holding(rng: &mut Rng) -> Self {
        Self { batch_rows: usize::MAX, ..Self::new(rng) }
    }

    pub fn into_rows(self) -> Vec<Vec<u8>> {
        self.pending
    }

    pub fn push(
        &mut self,
        time_ms: i64,
        tags: &RawDocumentBuf,
        add_values: impl FnOnce(&mut RawDocumentBuf),
    ) {
        let second = FIRST_ID_SECOND + (self.rows / IDS_PER_SECOND) as u32;
        let [_, counter @ ..] = ((self.first_counter + self.rows) as u32).to_be_bytes();
        let mut measurement = RawDocumentBuf::new();
        measurement.append(cstr!("_id"), ObjectId::from_parts(second, self.process_id, counter));
        measurement.append(cstr!("time"), bson::DateTime::from_millis(time_ms));
        measurement.append(cstr!("tags"), tags);
        add_values(&mut measurement);

        self.push_encoded(measurement.into_bytes());
    }

    fn push_encoded(&mut self, measurement: Vec<u8>) {
        self.rows += 1;
        self.pending.push(measurement);
        if self.pending.len() == self.batch_rows {
            self.encode_pending();
        }
    }

    pub fn finish(mut self, name: &'static str, granularity: &'static str) -> DataSet {
        if !self.pending.is_empty() {
            self.encode_pending();
        }
        DataSet {
            name,
            granularity,
            on_duplicate: None,
            index: None,
            numbered_series: 0,
            side_table: None,
            rows: self.rows,
            inserts: self.inserts,
        }
    }

    fn encode_pending(&mut self) {
        let command = doc! { "insert": COLLECTION, "ordered": false, "writeConcern": { "w": 1, "j": true } };
        self.inserts
            .push(Message::new(DATABASE, command).sequence("documents", self.pending.drain(..)).encode());
    }
}

pub fn encode_batches(name: &'static str, granularity: &'static str, rows: &[Vec<u8>]) -> DataSet {
    let mut batcher = Batcher::new(&mut Rng::with_seed(0));
    rows.iter().for_each(|row| batcher.push_encoded(row.clone()));
    batcher.finish(name, granularity)
}
