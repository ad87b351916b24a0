//! ObjectIds: four bytes of seconds, five that name the process, three that count.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub [u8; 12]);

impl ObjectId {
    pub fn generate() -> ObjectId {
        // A counter that overflows carries into the process bytes, so ids never repeat.
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(..)));
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        ObjectId::from_parts(seconds as u32, NEXT.fetch_add(1, Ordering::Relaxed))
    }

    #[inline]
    pub fn from_parts(seconds: u32, rest: u64) -> ObjectId {
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&seconds.to_be_bytes());
        bytes[4..].copy_from_slice(&rest.to_be_bytes());
        ObjectId(bytes)
    }

    #[inline]
    pub fn parts(self) -> (u32, u64) {
        let [a, b, c, d, rest @ ..] = self.0;
        (u32::from_be_bytes([a, b, c, d]), u64::from_be_bytes(rest))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
