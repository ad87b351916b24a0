//! Integers, dates and booleans, held as offsets from a base in the narrowest type that fits.

use std::ops::Range;

use super::{Bitmap, Buffer, Selection};
use crate::{Type, simd};

/// An unsigned type that offsets are held in.
pub trait Lane: bytemuck::Pod + Ord + Send + Sync {
    const MAX: u64;
    fn widen(self) -> u64;
    fn truncate(wide: u64) -> Self;
    fn wrap(lanes: Buffer<Self>) -> Lanes;
    fn sum(lanes: &[Self]) -> u128;
}

macro_rules! lanes {
    // Sums run in `$partial`, the narrowest type that a chunk of `$chunk` lanes cannot overflow.
    ($($lane:ty => $variant:ident, $partial:ty, $chunk:expr;)*) => {
        $(impl Lane for $lane {
            const MAX: u64 = <$lane>::MAX as u64;

            #[inline(always)]
            fn widen(self) -> u64 {
                self as u64
            }

            #[inline(always)]
            fn truncate(wide: u64) -> $lane {
                wide as $lane
            }

            fn wrap(lanes: Buffer<$lane>) -> Lanes {
                Lanes::$variant(lanes)
            }

            #[inline(always)]
            fn sum(lanes: &[$lane]) -> u128 {
                let mut total = 0;
                for chunk in lanes.chunks($chunk) {
                    total += chunk.iter().fold(0 as $partial, |sum, &lane| sum.wrapping_add(lane.into())) as u128;
                }
                total
            }
        })*
    };
}

lanes! {
    u8 => U8, u32, 1 << 24;
    u16 => U16, u32, 1 << 16;
    u32 => U32, u64, 1 << 30;
    u64 => U64, u128, 1 << 30;
}

#[derive(Clone)]
pub enum Lanes {
    U8(Buffer<u8>),
    U16(Buffer<u16>),
    U32(Buffer<u32>),
    U64(Buffer<u64>),
}

/// Runs `$body` with `$name` bound to the buffer in `$lanes`, compiled once per width.
#[macro_export]
macro_rules! with_lanes {
    ($lanes:expr, $name:ident => $body:expr) => {
        match $lanes {
            $crate::vector::Lanes::U8($name) => $body,
            $crate::vector::Lanes::U16($name) => $body,
            $crate::vector::Lanes::U32($name) => $body,
            $crate::vector::Lanes::U64($name) => $body,
        }
    };
}

/// Runs `$body` with `$lane` as the narrowest lane type that holds `$max`.
#[macro_export]
macro_rules! with_lane_for {
    ($max:expr, $lane:ident => $body:expr) => {
        match $max {
            0..=0xFF => {
                type $lane = u8;
                $body
            }
            0x100..=0xFFFF => {
                type $lane = u16;
                $body
            }
            0x1_0000..=0xFFFF_FFFF => {
                type $lane = u32;
                $body
            }
            _ => {
                type $lane = u64;
                $body
            }
        }
    };
}

/// The least and the greatest of `items`, which must not be empty.
#[inline(always)]
fn bounds<T: Ord + Copy>(items: &[T]) -> (T, T) {
    items.iter().fold((items[0], items[0]), |(min, max), &item| (min.min(item), max.max(item)))
}

impl Lanes {
    /// `offset` gives each item's lane, which is at most `max`.
    #[inline]
    pub fn narrow<T: Copy>(items: &[T], max: u64, offset: impl Fn(T) -> u64) -> Lanes {
        with_lane_for!(max, L => {
            let mut lanes = vec![0; items.len()];
            simd!(for (lane, &item) in lanes.iter_mut().zip(items) {
                *lane = L::truncate(offset(item));
            });
            L::wrap(lanes.into())
        })
    }

    pub fn from_codes(codes: &[u32], entries: usize) -> Lanes {
        Lanes::narrow(codes, entries.saturating_sub(1) as u64, u64::from)
    }

    #[inline]
    pub fn len(&self) -> usize {
        with_lanes!(self, lanes => lanes.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn size_bytes(&self) -> usize {
        with_lanes!(self, lanes => size_of_val(&lanes[..]))
    }

    #[inline]
    pub fn get(&self, row: usize) -> u64 {
        with_lanes!(self, lanes => lanes[row].widen())
    }

    pub fn select(&self, selection: &Selection) -> Lanes {
        with_lanes!(self, lanes => Lane::wrap(selection.apply(lanes)))
    }

    /// `table[lane]` for each lane.
    pub fn gather<T: Clone>(&self, table: &[T]) -> Vec<T> {
        with_lanes!(self, lanes => lanes.iter().map(|lane| table[lane.widen() as usize].clone()).collect())
    }

    pub fn to_indices(&self) -> Vec<u32> {
        with_lanes!(self, lanes => lanes.iter().map(|lane| lane.widen() as u32).collect())
    }

    /// The rows whose lane is in `low..=high`.
    pub fn between(&self, low: u64, high: u64) -> Bitmap {
        fn test<L: Lane>(lanes: &[L], low: u64, high: u64) -> Bitmap {
            if low > high.min(L::MAX) {
                return Bitmap::zeros(lanes.len());
            }
            let (low, high) = (L::truncate(low), L::truncate(high.min(L::MAX)));
            Bitmap::from_slice(lanes, move |&lane| (low <= lane) & (lane <= high))
        }
        with_lanes!(self, lanes => test(lanes, low, high))
    }
}

/// Row `i` is `base + lanes[i]`. That sum never overflows, so lanes order as the values do.
#[derive(Clone)]
pub struct Ints {
    /// An [integer-like](Type::is_integer_like) type.
    pub ty: Type,
    pub base: i64,
    pub lanes: Lanes,
}

impl Ints {
    pub fn new(ty: Type, values: &[i64]) -> Ints {
        let (min, max) = if values.is_empty() { (0, 0) } else { simd!(bounds(values)) };
        let lanes = Lanes::narrow(values, max.abs_diff(min), move |value| value.wrapping_sub(min) as u64);
        Ints { ty, base: min, lanes }
    }

    /// The values `base + offsets[i]`, if none of them overflows.
    pub fn from_offsets<L: Lane>(ty: Type, base: i64, offsets: &[L]) -> Option<Ints> {
        let zero = L::truncate(0);
        let (min, max) = if offsets.is_empty() { (zero, zero) } else { simd!(bounds(offsets)) };
        let (min, max) = (min.widen(), max.widen());
        base.checked_add_unsigned(max)?;
        let lanes = Lanes::narrow(offsets, max - min, move |lane| lane.widen() - min);
        Some(Ints { ty, base: base.wrapping_add_unsigned(min), lanes })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.lanes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    #[inline]
    pub fn get(&self, row: usize) -> i64 {
        self.base.wrapping_add_unsigned(self.lanes.get(row))
    }

    pub fn select(&self, selection: &Selection) -> Ints {
        Ints { lanes: self.lanes.select(selection), ..*self }
    }

    /// `convert` applied to each value.
    #[inline]
    pub fn map<T: Copy + Default>(&self, convert: impl Fn(i64) -> T) -> Vec<T> {
        let mut out = vec![T::default(); self.len()];
        self.map_into(&mut out, convert);
        out
    }

    #[inline]
    pub fn map_into<T>(&self, out: &mut [T], convert: impl Fn(i64) -> T) {
        let base = self.base;
        with_lanes!(&self.lanes, lanes => simd!(for (out, lane) in out.iter_mut().zip(lanes.iter()) {
            *out = convert(base.wrapping_add_unsigned(lane.widen()));
        }));
    }

    pub fn to_vec(&self) -> Vec<i64> {
        self.map(|value| value)
    }

    /// The least and the greatest value in `rows`, which must not be empty.
    #[inline]
    pub fn bounds(&self, rows: Range<usize>) -> (i64, i64) {
        let (min, max) = with_lanes!(&self.lanes, lanes => {
            let (min, max) = simd!(bounds(&lanes[rows]));
            (min.widen(), max.widen())
        });
        (self.base.wrapping_add_unsigned(min), self.base.wrapping_add_unsigned(max))
    }

    #[inline]
    pub fn sum(&self, rows: Range<usize>) -> i128 {
        let bases = i128::from(self.base) * rows.len() as i128;
        bases + with_lanes!(&self.lanes, lanes => simd!(Lane::sum(&lanes[rows]))) as i128
    }

    /// The rows whose value is in `low..=high`.
    pub fn between(&self, low: i64, high: i64) -> Bitmap {
        if high < self.base {
            return Bitmap::zeros(self.len());
        }
        self.lanes.between(low.max(self.base).abs_diff(self.base), high.abs_diff(self.base))
    }

    /// The first of the ascending `rows` whose value is above `bound`, or their end.
    #[inline]
    pub fn first_above(&self, rows: Range<usize>, bound: i64) -> usize {
        if bound < self.base {
            return rows.start;
        }
        let bound = bound.abs_diff(self.base);
        rows.start
            + with_lanes!(&self.lanes, lanes => lanes[rows].partition_point(|lane| lane.widen() <= bound))
    }

    pub fn concat(ty: Type, inputs: &[&Ints]) -> Ints {
        let filled = || inputs.iter().filter(|ints| !ints.is_empty());
        let each = filled().map(|ints| ints.bounds(0..ints.len()));
        let (min, max) = each.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let lanes = with_lane_for!(max.abs_diff(min), L => {
            let mut lanes = vec![0; filled().map(|ints| ints.len()).sum()];
            let mut rest = &mut lanes[..];
            for ints in filled() {
                let (out, after) = rest.split_at_mut(ints.len());
                ints.map_into(out, move |value| L::truncate(value.wrapping_sub(min) as u64));
                rest = after;
            }
            L::wrap(lanes.into())
        });
        Ints { ty, base: min, lanes }
    }
}
