//! The layout with a document for each day, which holds that day's readings.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use balde_value::bson::MAX_DOCUMENT_BYTES;
use balde_value::{Document, Value, doc};
use jiff::Timestamp;

use super::{Job, Merged};
use crate::time;
use crate::writer::Stock;

/// The readings of about so many bytes of days are held at a time.
const HELD_BYTES: usize = 32 << 20;
/// What a day's `_id` and its array take, and the commands that carry it.
const DAY_BYTES: usize = 64;

#[derive(Default)]
struct Day {
    readings: usize,
    bytes: usize,
    sources: BTreeSet<usize>,
}

pub struct Daily<'a> {
    job: &'a Job<'a>,
    days: BTreeMap<i64, Day>,
}

impl<'a> Daily<'a> {
    pub fn new(job: &'a Job<'a>) -> Daily<'a> {
        Daily { job, days: BTreeMap::new() }
    }

    fn midnight(&self, ms: i64) -> Result<i64> {
        let (_, _, zone) = self.job.plan.reshape.time.as_ref().context("there is no time")?;
        let date = zone.to_datetime(Timestamp::from_millisecond(ms)?).date();
        Ok(zone.to_timestamp(date.into())?.as_millisecond())
    }

    pub fn expect(&mut self, source: usize, document: &Document, ms: i64) -> Result<()> {
        let start = self.midnight(ms)?;
        let day = self.days.entry(start).or_default();
        // In an array, each also has a type, its number and a NUL.
        day.bytes += document.to_bytes().len() + itoa::Buffer::new().format(day.readings).len() + 2;
        day.readings += 1;
        day.sources.insert(source);
        ensure!(
            day.bytes + DAY_BYTES <= MAX_DOCUMENT_BYTES,
            "the day that starts at {} would pass the document limit of 16 MB; use the layout timeseries",
            time::to_text(start)
        );
        Ok(())
    }

    /// A day's readings as they are stored, and those of `wanted` that are not among them.
    fn compare(&self, start: i64, wanted: &[Document]) -> Result<(Document, Vec<Value>)> {
        let (Job { server, target, .. }, mut day, mut stock) =
            (self.job, doc! {"_id": Value::Date(start)}, Stock::default());
        server.scan(target, day.clone(), |stored| {
            Ok(Document::from_bytes(stored).map(|stored| day = stored)?)
        })?;
        let stored = day.get("readings").as_array().unwrap_or_default().iter().filter_map(Value::as_document);
        stored.into_iter().try_for_each(|reading| stock.add(&reading.to_bytes()))?;
        let missing = wanted
            .iter()
            .filter(|reading| !stock.take(&reading.to_bytes()))
            .cloned()
            .map(Value::from)
            .collect();
        Ok((day, missing))
    }

    fn store(&self, start: i64, wanted: &[Document], writes: bool, merged: &mut Merged) -> Result<()> {
        let (mut day, missing) = self.compare(start, wanted)?;
        if writes && !missing.is_empty() {
            merged.written += missing.len() as u64;
            let mut readings = [day.get("readings").as_array().unwrap_or_default(), &missing].concat();
            let time = self.job.plan.reshape.time.as_ref().map_or("", |(name, ..)| name);
            readings.sort_by(|a, b| a.field(time).cmp(b.field(time)));
            day.set("readings", readings);
            self.job.server.put(self.job.target, day)?;
        }
        let (day, missing) = self.compare(start, wanted)?;
        merged.stored += day.get("readings").as_array().map_or(0, <[_]>::len) as u64;
        merged.missing += missing.len() as u64;
        Ok(())
    }

    pub fn run(self) -> Result<Merged> {
        self.each_day(true)
    }

    pub fn compare_all(&self) -> Result<Merged> {
        self.each_day(false)
    }

    fn each_day(&self, writes: bool) -> Result<Merged> {
        let (mut merged, mut days) = (Merged::default(), self.days.iter().peekable());
        self.job.start_pass("Copying");
        while days.peek().is_some() {
            let (mut held, mut sources, mut bytes) =
                (BTreeMap::<i64, Vec<Document>>::new(), BTreeSet::new(), 0);
            while let Some((start, day)) = days.next_if(|_| bytes < HELD_BYTES) {
                held.insert(*start, Vec::new());
                sources.extend(day.sources.iter().copied());
                bytes += day.bytes;
            }
            for source in sources {
                self.job.read(&self.job.sources[source], None, |_, document, ms| {
                    held.get_mut(&self.midnight(ms)?)
                        .into_iter()
                        .for_each(|readings| readings.push(document.clone()));
                    Ok(())
                })?;
            }
            held.iter()
                .try_for_each(|(start, readings)| self.store(*start, readings, writes, &mut merged))?;
        }
        Ok(merged)
    }
}
