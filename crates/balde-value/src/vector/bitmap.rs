//! One bit per row.

use std::ops::{BitAndAssign, BitOrAssign, Not, Range};

use crate::simd;

/// Bits past `len` in the last word are always zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bitmap {
    words: Vec<u64>,
    len: usize,
}

#[inline]
fn low_bits(count: usize) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

impl Bitmap {
    pub fn zeros(len: usize) -> Bitmap {
        Bitmap { words: vec![0; len.div_ceil(64)], len }
    }

    pub fn filled(len: usize, bit: bool) -> Bitmap {
        if bit { !Bitmap::zeros(len) } else { Bitmap::zeros(len) }
    }

    #[inline]
    pub fn from_slice<T>(items: &[T], test: impl Fn(&T) -> bool) -> Bitmap {
        let mut words = vec![0; items.len().div_ceil(64)];
        let (chunks, rest) = items.as_chunks::<64>();
        simd!(for (word, chunk) in words.iter_mut().zip(chunks) {
            // Bytes first and bits after: compilers vectorise this, but not a loop of shifts.
            let mut bytes = [0u8; 64];
            for index in 0..64 {
                bytes[index] = u8::from(test(&chunk[index]));
            }
            for (index, eight) in bytes.as_chunks::<8>().0.iter().enumerate() {
                *word |=
                    (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * index);
            }
        });
        for (index, item) in rest.iter().enumerate() {
            words[chunks.len()] |= u64::from(test(item)) << index;
        }
        Bitmap { words, len: items.len() }
    }

    #[inline]
    pub fn from_fn(len: usize, mut test: impl FnMut(usize) -> bool) -> Bitmap {
        let word = |start: usize| {
            (start..len.min(start + 64)).fold(0, |word, row| word | u64::from(test(row)) << (row % 64))
        };
        Bitmap { words: (0..len).step_by(64).map(word).collect(), len }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    #[inline]
    pub fn get(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    #[inline]
    pub fn set(&mut self, row: usize) {
        self.words[row / 64] |= 1 << (row % 64);
    }

    pub fn set_range(&mut self, Range { mut start, end }: Range<usize>) {
        while start < end {
            let count = (end - start).min(64 - start % 64);
            self.words[start / 64] |= low_bits(count) << (start % 64);
            start += count;
        }
    }

    pub fn count(&self) -> usize {
        simd!(self.words.iter().map(|word| word.count_ones() as usize).sum())
    }

    pub fn any(&self) -> bool {
        self.words.iter().any(|&word| word != 0)
    }

    pub fn all(&self) -> bool {
        self.count() == self.len
    }

    /// The rows whose bit is set, ascending.
    #[inline]
    pub fn ones(&self) -> Ones<'_> {
        Ones { words: self.words.iter(), word: 0, next_start: 0 }
    }

    pub fn to_indices(&self) -> Vec<u32> {
        let mut indices = Vec::with_capacity(self.count());
        indices.extend(self.ones().map(|row| row as u32));
        indices
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let spread = |byte: &u8| -> [u8; 8] { std::array::from_fn(|bit| byte >> bit & 1) };
        let mut bytes = bytemuck::cast_slice::<u64, u8>(&self.words)
            .iter()
            .map(spread)
            .collect::<Vec<_>>()
            .into_flattened();
        bytes.truncate(self.len);
        bytes
    }

    /// Appends the bits of `source` in `range`.
    pub fn extend_from(&mut self, source: &Bitmap, Range { mut start, end }: Range<usize>) {
        while start < end {
            let count = (end - start).min(64 - start % 64);
            let bits = source.words[start / 64] >> (start % 64) & low_bits(count);
            let used = self.len % 64;
            match self.words.last_mut() {
                Some(last) if used > 0 => {
                    *last |= bits << used;
                    if used + count > 64 {
                        self.words.push(bits >> (64 - used));
                    }
                }
                _ => self.words.push(bits),
            }
            self.len += count;
            start += count;
        }
    }

    /// Appends zeros until there are `len` bits.
    pub fn grow(&mut self, len: usize) {
        self.words.resize(len.div_ceil(64), 0);
        self.len = len;
    }

    /// Keeps the n-th set bit of `self` if bit n of `inner` is set: what `inner` says of a
    /// part's own rows, said of the rows of the whole.
    pub fn deposit(&self, inner: &Bitmap) -> Bitmap {
        if inner.all() {
            return self.clone();
        }
        let mut result = Bitmap::zeros(self.len);
        if inner.any() {
            for (index, row) in self.ones().enumerate() {
                result.words[row / 64] |= u64::from(inner.get(index)) << (row % 64);
            }
        }
        result
    }
}

pub struct Ones<'a> {
    words: std::slice::Iter<'a, u64>,
    word: u64,
    next_start: usize,
}

impl Iterator for Ones<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        while self.word == 0 {
            self.word = *self.words.next()?;
            self.next_start += 64;
        }
        let bit = self.word.trailing_zeros() as usize;
        self.word &= self.word - 1;
        Some(self.next_start - 64 + bit)
    }
}

impl Not for Bitmap {
    type Output = Bitmap;

    fn not(mut self) -> Bitmap {
        self.words.iter_mut().for_each(|word| *word = !*word);
        if let Some(last) = self.words.last_mut() {
            *last &= low_bits((self.len - 1) % 64 + 1);
        }
        self
    }
}

impl BitAndAssign<&Bitmap> for Bitmap {
    fn bitand_assign(&mut self, other: &Bitmap) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }
}

impl BitOrAssign<&Bitmap> for Bitmap {
    fn bitor_assign(&mut self, other: &Bitmap) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word |= other);
    }
}
