//! Bounds the memory that large messages take while they are read and handled, or written.

use std::sync::Arc;

use parking_lot::{Condvar, FairMutex, Mutex};

pub struct Admission {
    limit_bytes: usize,
    used_bytes: Mutex<usize>,
    freed: Condvar,
    /// Held by the first in line, so that small messages cannot keep a large one out.
    line: FairMutex<()>,
}

pub struct Permit {
    admission: Arc<Admission>,
    pub bytes: usize,
}

impl Admission {
    pub fn new(limit_bytes: usize) -> Arc<Admission> {
        Arc::new(Admission {
            limit_bytes,
            used_bytes: Mutex::new(0),
            freed: Condvar::new(),
            line: FairMutex::new(()),
        })
    }

    /// Waits until there is room. A message over the whole limit gets in once it is alone.
    pub fn admit(self: &Arc<Self>, bytes: usize) -> Permit {
        let (_first, mut used) = (self.line.lock(), self.used_bytes.lock());
        self.freed.wait_while(&mut used, |used| *used > 0 && *used + bytes > self.limit_bytes);
        *used += bytes;
        Permit { admission: self.clone(), bytes }
    }

    /// As much of `bytes` as there is room for now, which may be nothing.
    pub fn admit_up_to(self: &Arc<Self>, bytes: usize) -> Permit {
        let mut used = self.used_bytes.lock();
        let bytes = bytes.min(self.limit_bytes.saturating_sub(*used));
        *used += bytes;
        Permit { admission: self.clone(), bytes }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.admission.used_bytes.lock() -= self.bytes;
        self.admission.freed.notify_all();
    }
}
