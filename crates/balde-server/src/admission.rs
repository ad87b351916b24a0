//! Bounds the memory that large messages take while they are read and handled.

use parking_lot::{Condvar, Mutex};

pub struct Admission {
    limit_bytes: usize,
    used_bytes: Mutex<usize>,
    freed: Condvar,
}

pub struct Permit<'a>(&'a Admission, usize);

impl Admission {
    pub fn new(limit_bytes: usize) -> Admission {
        Admission { limit_bytes, used_bytes: Mutex::new(0), freed: Condvar::new() }
    }

    /// Waits until there is room. A message over the whole limit gets in once it is alone.
    pub fn admit(&self, bytes: usize) -> Permit<'_> {
        let mut used = self.used_bytes.lock();
        self.freed.wait_while(&mut used, |used| *used > 0 && *used + bytes > self.limit_bytes);
        *used += bytes;
        Permit(self, bytes)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.used_bytes.lock() -= self.1;
        self.0.freed.notify_all();
    }
}
