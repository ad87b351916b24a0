//! A generation: one set of measurements, which a catalog entry points to.
//!
//! It is a key prefix and a little memory. It owns no file, thread or buffer.

use std::sync::Arc;

use balde_value::vector::Bitmap;
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use uuid::Uuid;

use crate::cache::Cache;
use crate::error::Result;
use crate::head::{Head, Run};
use crate::{Change, Marks, Segment, TimeRange, manifest};

pub struct Generation {
    pub(crate) id: Uuid,
    pub(crate) state: Mutex<State>,
    /// Held for a whole flush, and for a whole compaction.
    pub(crate) flushing: Mutex<()>,
    pub(crate) compacting: Mutex<()>,
    cache: Arc<Cache>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Absent while there is nothing to flush.
    pub head: Option<Box<Head>>,
    /// Ordered by their earliest times.
    pub segments: Arc<[Arc<Segment>]>,
    pub marks: MarksBySegment,
    pub is_dropped: bool,
}

/// Absent while no row is deleted.
#[derive(Clone, Default)]
pub(crate) struct MarksBySegment(Option<Arc<HashMap<Uuid, Arc<Marks>>>>);

impl MarksBySegment {
    pub fn of(&self, segment: &Segment) -> Option<&Arc<Marks>> {
        self.0.as_ref()?.get(&segment.home()?.name)
    }

    pub fn rows(&self) -> usize {
        self.0.iter().flat_map(|all| all.values()).map(|marks| marks.rows()).sum()
    }

    pub fn set(&mut self, segment: Uuid, block: usize, deleted: Bitmap) {
        Arc::make_mut(Arc::make_mut(self.0.get_or_insert_default()).entry(segment).or_default())
            .set(block, deleted);
    }

    pub fn forget(&mut self, segment: Uuid) {
        self.0.take_if(|all| {
            Arc::make_mut(all).remove(&segment);
            all.is_empty()
        });
    }
}

impl State {
    pub fn set_segments(&mut self, mut segments: Vec<Arc<Segment>>) {
        segments.sort_by_key(|segment| (segment.info().times.min, segment.home().map(|home| home.name)));
        self.segments = segments.into();
    }

    /// The changes that take `segments` off the list.
    pub fn unlisting(&self, generation: Uuid, segments: &[Arc<Segment>]) -> Vec<Change> {
        let unlist = |segment: &Arc<Segment>| {
            Some(manifest::unlist_segment(
                generation,
                segment.home()?.name,
                self.marks.of(segment).map(|marks| &**marks),
            ))
        };
        segments.iter().filter_map(unlist).flatten().collect()
    }

    pub fn head_bytes(&self) -> usize {
        self.head.as_ref().map_or(0, |head| head.size_bytes())
    }
}

impl Generation {
    pub(crate) fn new(id: Uuid, cache: Arc<Cache>) -> Generation {
        Generation {
            id,
            state: Mutex::default(),
            flushing: Mutex::new(()),
            compacting: Mutex::new(()),
            cache,
        }
    }

    pub fn id(&self) -> Uuid {
        self.id
    }

    /// While this is held no stored segment is replaced, and only its holder may delete rows.
    pub fn pin_segments(&self) -> MutexGuard<'_, ()> {
        self.compacting.lock()
    }

    /// Every row committed so far, unaffected by later writes, flushes, compactions and drops.
    pub fn snapshot(&self) -> Snapshot {
        let mut state = self.state.lock();
        let runs = state.head.as_mut().map(|head| head.close().to_vec()).unwrap_or_default();
        Snapshot {
            segments: state.segments.clone(),
            marks: state.marks.clone(),
            runs,
            cache: self.cache.clone(),
        }
    }

    pub fn sizes(&self) -> Sizes {
        let state = self.state.lock();
        let (rows, bytes) =
            (state.head.as_ref().map_or(0, |head| head.rows()) as u64, state.head_bytes() as u64);
        let mut sizes = Sizes {
            rows,
            flat_bytes: bytes,
            stored_bytes: bytes,
            times: state.head.as_ref().map(|head| head.times()).unwrap_or_default(),
        };
        for segment in state.segments.iter() {
            sizes.times = sizes.times.union(segment.info().times);
            sizes.rows += segment.info().rows as u64;
            sizes.flat_bytes += segment.info().flat_bytes as u64;
            sizes.stored_bytes += segment.home().map_or(0, |home| home.size_bytes);
        }
        sizes.rows = sizes.rows.saturating_sub(state.marks.rows() as u64);
        sizes
    }
}

/// Rows that wait to be flushed count as their memory.
pub struct Sizes {
    pub rows: u64,
    /// As decoded columns.
    pub flat_bytes: u64,
    pub stored_bytes: u64,
    /// No row is outside these.
    pub times: TimeRange,
}

#[derive(Clone)]
pub struct Snapshot {
    segments: Arc<[Arc<Segment>]>,
    marks: MarksBySegment,
    runs: Vec<Arc<Run>>,
    cache: Arc<Cache>,
}

impl Snapshot {
    pub fn rows(&self) -> usize {
        self.segments
            .iter()
            .map(|segment| segment.info().rows)
            .chain(self.runs.iter().map(|run| run.footprint.rows))
            .sum::<usize>()
            .saturating_sub(self.marks.rows())
    }

    /// No row is outside these.
    pub fn times(&self) -> TimeRange {
        let stored = self.segments.iter().map(|segment| segment.info().times);
        stored.chain(self.runs.iter().map(|run| run.times)).fold(TimeRange::default(), TimeRange::union)
    }

    /// The segments that may hold rows in `times`: stored ones first, then those of the head.
    pub fn segments(&self, times: TimeRange) -> Result<Vec<Arc<Segment>>> {
        Ok([self.stored_segments(times), self.head_segments(times)?].concat())
    }

    pub fn stored_segments(&self, times: TimeRange) -> Vec<Arc<Segment>> {
        self.segments.iter().filter(|segment| segment.info().times.overlaps(times)).cloned().collect()
    }

    pub fn head_segments(&self, times: TimeRange) -> Result<Vec<Arc<Segment>>> {
        self.runs.iter().filter(|run| run.times.overlaps(times)).map(|run| run.sorted(&self.cache)).collect()
    }

    /// The rows of one of its segments that readers must leave out, if there are any.
    pub fn marks(&self, segment: &Segment) -> Option<Arc<Marks>> {
        self.marks.of(segment).cloned()
    }
}
