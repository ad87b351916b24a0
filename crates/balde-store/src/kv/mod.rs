//! The ordered key-value store: buffers of recent changes over tables on disk. It has no log of its
//! own: ours redoes whatever it had not flushed.

mod buffer;
mod tables;
#[cfg(test)]
mod tests;

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use self::buffer::{Buffer, Item, Moment};
use self::tables::{Tables, Tree};
use crate::Change;
use crate::error::Result;

/// The tree holds no longer key.
pub const MAX_KEY_BYTES: usize = u16::MAX as usize;

/// Called with a key and its value.
pub type VisitEntry<'a> = dyn FnMut(&[u8], &[u8]) -> ControlFlow<()> + 'a;

/// The key-value store as it is now, or as it was at some commit.
pub trait KvRead: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits the entries in `keys` in order, or `backwards`, until told to stop.
    fn range(&self, keys: Range<&[u8]>, backwards: bool, visit: &mut VisitEntry) -> Result<()>;
}

impl dyn KvRead + '_ {
    /// Visits the entries whose keys start with `prefix`, in order.
    pub fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        self.range(prefix..&after_prefix(prefix), false, &mut |key, value| {
            result = visit(key, value);
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result
    }
}

/// The least key above all that start with `prefix`, which must not be all `0xFF`.
pub fn after_prefix(prefix: &[u8]) -> Vec<u8> {
    let mut key = prefix.to_vec();
    while key.pop_if(|last| *last == 0xFF).is_some() {}
    key.last_mut().into_iter().for_each(|last| *last += 1);
    key
}

/// Changes are applied and sealed by one thread at a time, and likewise flushed and compacted.
pub struct Kv {
    tree: Arc<Tree>,
    layers: RwLock<Arc<Layers>>,
    was_used: AtomicBool,
}

/// A key has the value of the first layer that knows it.
#[derive(Clone)]
struct Layers {
    /// The one that takes changes, and then the sealed ones, newest first.
    buffers: Vec<Arc<Buffer>>,
    tables: Arc<Tables>,
}

impl Kv {
    pub fn open(dir: PathBuf, cache_bytes: usize) -> Result<Kv> {
        let tree = Tree::open(dir, cache_bytes)?;
        let layers = Layers { buffers: vec![Arc::default()], tables: tree.current() };
        Ok(Kv { tree, layers: RwLock::new(layers.into()), was_used: true.into() })
    }

    /// Whether it has been read or changed since this was last asked.
    pub fn was_used(&self) -> bool {
        self.was_used.swap(false, Relaxed)
    }

    fn layers(&self) -> Arc<Layers> {
        self.was_used.store(true, Relaxed);
        self.layers.read().clone()
    }

    pub fn apply(&self, changes: &[Change]) {
        if !changes.is_empty() {
            self.layers().buffers[0].apply(changes);
        }
    }

    pub fn snapshot(&self) -> Arc<dyn KvRead> {
        let layers = self.layers();
        Arc::new(Snapshot { moment: layers.buffers[0].moment(), layers })
    }

    /// Sealed changes count too, so that writers wait for a flush that is slow or failing.
    pub fn unflushed_bytes(&self) -> usize {
        self.layers.read().buffers.iter().map(|buffer| buffer.size_bytes()).sum()
    }

    /// Sets the changes so far aside for [`Kv::flush_sealed`].
    pub fn seal(&self) {
        Arc::make_mut(&mut self.layers.write()).buffers.insert(0, Arc::default());
    }

    /// Writes the sealed changes durably, each buffer all at once, and merges tables if that is due.
    pub fn flush_sealed(&self) -> Result<()> {
        while let [_, .., oldest] = &self.layers().buffers[..] {
            self.tree.add(oldest)?;
            self.move_to_new_tables(1);
            self.tree.merge(false).map(|()| self.move_to_new_tables(0))?;
        }
        Ok(())
    }

    /// Merges all tables into one run, which drops what was deleted or overwritten.
    pub fn compact(&self) -> Result<()> {
        self.tree.merge(true).map(|()| self.move_to_new_tables(0))
    }

    fn move_to_new_tables(&self, flushed_buffers: usize) {
        let (tables, mut layers) = (self.tree.current(), self.layers.write());
        let buffers = layers.buffers[..layers.buffers.len() - flushed_buffers].to_vec();
        let old = std::mem::replace(&mut *layers, Layers { buffers, tables }.into());
        drop(layers);
        old.tables.retire();
    }
}

impl Layers {
    /// Each buffer, and the commit to read it at if the first is read at `commit`.
    fn buffers_at(&self, commit: u64) -> impl Iterator<Item = (&Arc<Buffer>, u64)> {
        self.buffers.iter().zip(std::iter::once(commit).chain(std::iter::repeat(u64::MAX)))
    }

    fn get(&self, commit: u64, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let buffered = self.buffers_at(commit).find_map(|(buffer, commit)| buffer.get(commit, key));
        Ok(buffered.map_or_else(|| self.tables.get(key), Ok)?.map(|value| value.to_vec()))
    }

    fn range(&self, commit: u64, keys: Range<&[u8]>, backwards: bool, visit: &mut VisitEntry) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut stored = self.tables.range(keys.clone(), backwards);
        let mut buffered: Vec<_> = self
            .buffers_at(commit)
            .map(|(buffer, commit)| buffer.range(commit, keys.clone(), backwards))
            .collect();
        let mut next_of = |layer: usize| match buffered.get_mut(layer) {
            Some(items) => Ok(items.next()),
            None => stored.next().transpose(),
        };
        let mut heads = (0..=self.buffers.len()).map(&mut next_of).collect::<Result<Vec<Option<Item>>>>()?;
        let order = |a: &&Item, b: &&Item| if backwards { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) };
        while let Some((key, value)) = heads.iter().flatten().min_by(order).cloned() {
            if value.is_some_and(|value| visit(&key, &value).is_break()) {
                break;
            }
            for (layer, head) in heads.iter_mut().enumerate() {
                if head.as_ref().is_some_and(|head| head.0 == key) {
                    *head = next_of(layer)?;
                }
            }
        }
        Ok(())
    }
}

impl KvRead for Kv {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.layers().get(u64::MAX, key)
    }

    fn range(&self, keys: Range<&[u8]>, backwards: bool, visit: &mut VisitEntry) -> Result<()> {
        self.layers().range(u64::MAX, keys, backwards, visit)
    }
}

struct Snapshot {
    layers: Arc<Layers>,
    moment: Moment,
}

impl KvRead for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.layers.get(self.moment.commit, key)
    }

    fn range(&self, keys: Range<&[u8]>, backwards: bool, visit: &mut VisitEntry) -> Result<()> {
        self.layers.range(self.moment.commit, keys, backwards, visit)
    }
}
