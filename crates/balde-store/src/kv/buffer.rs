//! The changes that have not been written to a table yet.
//!
//! lsm-tree's own skip list takes over a microsecond for each change and keeps every version.
//! This B-tree takes a quarter of that, and keeps old values only while a snapshot may want them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashMap;
use lsm_tree::Slice;
use parking_lot::{RwLock, RwLockWriteGuard};

use crate::Change;

/// Readers get a turn after this many changes of a large commit.
const CHANGES_PER_TURN: usize = 1024;
/// An entry's place in a node that is not full, and the headers of its allocations.
const ENTRY_BYTES: usize = 160;
const HEAD_WORDS: usize = 5;

/// Sorts as its bytes do. Most keys fit in the head, so a search follows no pointer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    /// Padded with zeros.
    head: [u64; HEAD_WORDS],
    head_bytes: u8,
    tail: Box<[u8]>,
}

impl Key {
    fn new(bytes: &[u8]) -> Key {
        let ((head, tail), mut padded) =
            (bytes.split_at(bytes.len().min(HEAD_WORDS * 8)), [[0; 8]; HEAD_WORDS]);
        padded.as_flattened_mut()[..head.len()].copy_from_slice(head);
        Key { head: padded.map(u64::from_be_bytes), head_bytes: head.len() as u8, tail: tail.into() }
    }

    fn to_slice(&self) -> Slice {
        let words = self.head.map(u64::to_be_bytes);
        let head = &words.as_flattened()[..self.head_bytes.into()];
        if self.tail.is_empty() { head.into() } else { [head, &self.tail].concat().into() }
    }
}

/// A key and its value, or none if it was deleted.
pub type Item = (Slice, Option<Slice>);

/// The number of a commit, and the value that it set.
type Version = (u64, Option<Slice>);

#[derive(Default)]
pub struct Buffer {
    state: RwLock<State>,
    size_bytes: AtomicUsize,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<Key, Version>,
    /// Overwritten versions, oldest first.
    history: HashMap<Key, Vec<Version>>,
    history_bytes: usize,
    /// The last commit that is whole.
    commit: u64,
    /// Each [`Moment`] holds one.
    readers: Arc<()>,
}

/// Keeps a buffer readable as it was after some commit.
pub struct Moment {
    pub commit: u64,
    _reader: Arc<()>,
}

fn entry_bytes(key: &[u8], value: &Option<Slice>) -> usize {
    ENTRY_BYTES + key.len().saturating_sub(HEAD_WORDS * 8) + value.as_ref().map_or(0, |value| value.len())
}

impl State {
    fn as_of<'a>(&'a self, commit: u64, key: &Key, latest: &'a Version) -> Option<&'a Option<Slice>> {
        if latest.0 <= commit {
            return Some(&latest.1);
        }
        let versions = self.history.get(key)?;
        versions[..versions.partition_point(|version| version.0 <= commit)].last().map(|version| &version.1)
    }
}

impl Buffer {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes.load(Relaxed)
    }

    /// Not to be run twice at once.
    pub fn apply(&self, changes: &[Change]) {
        let (mut state, mut size_bytes) = (self.state.write(), self.size_bytes());
        let is_read = Arc::strong_count(&state.readers) > 1;
        if !is_read && state.history_bytes > 0 {
            size_bytes -= std::mem::take(&mut state.history_bytes);
            state.history = HashMap::new();
        }
        // A snapshot can begin between two turns.
        let (commit, keeps_history) = (state.commit + 1, is_read || changes.len() > CHANGES_PER_TURN);
        for turn in changes.chunks(CHANGES_PER_TURN) {
            if keeps_history {
                RwLockWriteGuard::bump(&mut state);
            }
            for change in turn {
                let (key, value) = match change {
                    Change::Put(key, value) => (key, Some(Slice::from(&value[..]))),
                    Change::Delete(key) => (key, None),
                    Change::Note(_) => continue,
                };
                size_bytes += entry_bytes(key, &value);
                let Some(old) = state.entries.insert(Key::new(key), (commit, value)) else { continue };
                if keeps_history {
                    state.history_bytes += entry_bytes(key, &old.1);
                    state.history.entry(Key::new(key)).or_default().push(old);
                } else {
                    size_bytes -= entry_bytes(key, &old.1);
                }
            }
        }
        state.commit = commit;
        self.size_bytes.store(size_bytes, Relaxed);
    }

    pub fn moment(&self) -> Moment {
        let state = self.state.read();
        Moment { commit: state.commit, _reader: state.readers.clone() }
    }

    /// Nothing if the buffer had not heard of the key by that commit.
    pub fn get(&self, commit: u64, key: &[u8]) -> Option<Option<Slice>> {
        let (key, state) = (Key::new(key), self.state.read());
        state.as_of(commit, &key, state.entries.get(&key)?).cloned()
    }

    /// The items in `keys`, which are copied out a few at a time so that writers never wait long.
    pub fn range(&self, commit: u64, keys: Range<&[u8]>, backwards: bool) -> impl Iterator<Item = Item> {
        let (mut start, mut end, mut step) = (Included(Key::new(keys.start)), Key::new(keys.end), 4);
        let next_items = move || {
            if step == 0 {
                return None;
            }
            let state = self.state.read();
            // Searching for the far end would cost as much again, and few reads get there.
            let mut entries = match backwards {
                false => state.entries.range((start.as_ref(), Unbounded)),
                true => state.entries.range((start.as_ref(), Excluded(&end))),
            };
            let (mut items, mut last) = (Vec::new(), None);
            for _ in 0..step {
                last = if backwards {
                    entries.next_back()
                } else {
                    entries.next().filter(|(key, _)| **key < end)
                };
                let Some((key, latest)) = last else { break };
                items.extend(state.as_of(commit, key, latest).map(|value| (key.to_slice(), value.clone())));
            }
            step = if last.is_some() { (step * 4).min(CHANGES_PER_TURN) } else { 0 };
            match last {
                Some((key, _)) if backwards => end = key.clone(),
                Some((key, _)) => start = Excluded(key.clone()),
                None => {}
            }
            Some(items)
        };
        std::iter::from_fn(next_items).flatten()
    }

    /// Visits every key's latest item, in order.
    pub fn for_each<E>(&self, mut visit: impl FnMut(Item) -> Result<(), E>) -> Result<(), E> {
        self.state
            .read()
            .entries
            .iter()
            .try_for_each(|(key, latest)| visit((key.to_slice(), latest.1.clone())))
    }
}
