//! A shared, immutable slice.

use std::ops::{Deref, Range};
use std::sync::Arc;

/// Cloning and slicing copy nothing, so a scan can hand out parts of a cached page.
pub struct Buffer<T> {
    data: Arc<Vec<T>>,
    range: Range<usize>,
}

impl<T> Buffer<T> {
    pub fn slice(&self, range: Range<usize>) -> Buffer<T> {
        assert!(range.end <= self.range.len(), "slice {range:?} of {} items", self.range.len());
        Buffer {
            data: self.data.clone(),
            range: self.range.start + range.start..self.range.start + range.end,
        }
    }

    /// Whether this is all of the allocation, and not a slice of it.
    pub fn is_whole(&self) -> bool {
        self.range.len() == self.data.len()
    }

    /// Copies only if the items are shared.
    pub fn into_vec(self) -> Vec<T>
    where
        T: Clone,
    {
        if self.is_whole() { Arc::unwrap_or_clone(self.data) } else { self.to_vec() }
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Buffer<T> {
        Buffer { data: self.data.clone(), range: self.range.clone() }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.data[self.range.clone()]
    }
}

impl<T> From<Vec<T>> for Buffer<T> {
    fn from(data: Vec<T>) -> Buffer<T> {
        Buffer { range: 0..data.len(), data: Arc::new(data) }
    }
}

impl<T> FromIterator<T> for Buffer<T> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Buffer<T> {
        Vec::from_iter(items).into()
    }
}
