//! Simple-8b as MongoDB's columns use it: small numbers, several to a 64-bit word.
//!
//! The low 4 bits of a word choose the width of its slots, and a slot of all ones is a gap. Two
//! choices have 4 more bits, which can give each slot a count of trailing zeros. The last choice
//! repeats the previous slot.

use std::collections::VecDeque;

use crate::codec::{Malformed, Result};

const REPEAT: u64 = 15;
const REPEATS_PER_UNIT: usize = 120;
const PLAIN_BITS: [u32; 14] = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 60];

/// The bits of a slot's number and of its count of zeros, and how many zeros each counts for.
fn slot_layout(selector: u64, extension: usize) -> Option<(u32, u32, u32)> {
    Some(match (selector, extension) {
        (7, 1..) => (*[2, 3, 4, 5, 7, 10, 14, 24, 52].get(extension - 1)?, 4, 1),
        (8, 1..8) => ([4, 5, 7, 10, 14, 24, 52][extension - 1], 4, 4),
        (8, 8..) => (*[4, 6, 9, 13, 23, 51].get(extension - 8)?, 5, 4),
        _ => (*PLAIN_BITS.get((selector as usize).checked_sub(1)?)?, 0, 0),
    })
}

/// Slots that have been unpacked and not yet read.
pub struct Slots {
    /// Each with how often it repeats.
    waiting: VecDeque<(Option<u128>, usize)>,
    last: Option<u128>,
}

impl Default for Slots {
    fn default() -> Slots {
        Slots { waiting: VecDeque::new(), last: Some(0) }
    }
}

impl Slots {
    pub fn unpack(&mut self, word: u64) -> Result<()> {
        let (selector, extension) = (word & 15, (word >> 4 & 15) as usize);
        if selector == REPEAT {
            self.waiting.push_back((self.last, (extension + 1) * REPEATS_PER_UNIT));
            return Ok(());
        }
        let (number_bits, count_bits, zeros_per_count) = slot_layout(selector, extension)
            .ok_or(Malformed::Invalid("a column has a word of no known layout"))?;
        let (start, width) = (if matches!(selector, 7 | 8) { 8 } else { 4 }, number_bits + count_bits);
        let ones = (1 << width) - 1;
        for place in 0..(64 - start) / width {
            let slot = word >> (start + place * width) & ones;
            let zeros = (slot & ((1 << count_bits) - 1)) as u32 * zeros_per_count;
            self.last = (slot != ones).then(|| u128::from(slot >> count_bits) << zeros);
            self.waiting.push_back((self.last, 1));
        }
        Ok(())
    }

    /// The next slot, if any is waiting. It is a gap, or a number with its sign in the lowest bit.
    pub fn take(&mut self) -> Option<Option<i128>> {
        let (slot, left) = self.waiting.front_mut()?;
        let signed = slot.map(|zigzag| (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128));
        *left -= 1;
        self.waiting.pop_front_if(|(_, left)| *left == 0);
        Some(signed)
    }
}
