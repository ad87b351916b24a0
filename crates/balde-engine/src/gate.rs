//! What a write to any kind of collection looks at once it has its turn.

use std::sync::Arc;

use balde_query::{Code, Result, ensure};
use parking_lot::Mutex;

/// The most that a feed holds.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Gate {
    /// A write that looked up an earlier version of the catalog entry has to look again.
    pub min_version: i64,
    /// Present while the collection is being copied.
    pub feed: Option<Arc<Feed>>,
}

/// Documents as BSON. An update removes one and adds one.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<Vec<u8>>,
    pub removed: Vec<Vec<u8>>,
    pub bytes: usize,
}

/// The committed changes that a copy has yet to catch up with. If there are too many, it is the
/// copy that fails and not the writes.
#[derive(Default)]
pub struct Feed(Mutex<Changes>);

impl Changes {
    pub fn note(&mut self, removed: Option<&[u8]>, added: Option<&[u8]>) {
        self.bytes += removed.into_iter().chain(added).map(<[u8]>::len).sum::<usize>();
        self.removed.extend(removed.map(<[u8]>::to_vec));
        self.added.extend(added.map(<[u8]>::to_vec));
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.bytes <= MAX_BYTES,
            Code::EXCEEDED_MEMORY_LIMIT,
            "nothing was changed, because other writes got over 64 MB ahead of the copy"
        );
        Ok(())
    }
}

impl Feed {
    pub fn push(&self, changes: Changes) {
        let mut pending = self.0.lock();
        pending.bytes += changes.bytes;
        if pending.bytes <= MAX_BYTES {
            pending.added.extend(changes.added);
            pending.removed.extend(changes.removed);
        }
    }

    pub fn take_added(&self) -> Result<Vec<Vec<u8>>> {
        let mut pending = self.0.lock();
        pending.check()?;
        pending.bytes -= pending.added.iter().map(Vec::len).sum::<usize>();
        Ok(std::mem::take(&mut pending.added))
    }

    pub fn take(&self) -> Result<Changes> {
        let changes = std::mem::take(&mut *self.0.lock());
        changes.check().map(|()| changes)
    }
}
