//! IEEE 754 decimal128, on Intel's library, whose results are the ones that MongoDB gives.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use dfp_number_sys::bid128_000 as bid;
use dfp_number_sys::{BID128, EXE_INEXACT, EXE_INVALID, RND_NEAREST_EVEN as EVEN};

const EXPONENT_BIAS: i32 = 6176;
const COEFFICIENT_BITS: u32 = 113;

/// The low and high words of the binary integer encoding, which is also BSON's.
#[derive(Clone, Copy)]
pub struct Decimal([u64; 2]);

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Rounding {
    HalfEven = dfp_number_sys::RND_NEAREST_EVEN,
    HalfAway = dfp_number_sys::RND_NEAREST_AWAY,
    Down = dfp_number_sys::RND_DOWNWARD,
    Up = dfp_number_sys::RND_UPWARD,
    TowardZero = dfp_number_sys::RND_TOWARD_ZERO,
}

impl From<BID128> for Decimal {
    #[allow(unsafe_code, reason = "the library gives no other access to a result's bits")]
    fn from(number: BID128) -> Decimal {
        // SAFETY: `BID128` is a `repr(C)` wrapper of `[u64; 2]`, for which all bits are valid.
        Decimal(unsafe { std::mem::transmute::<BID128, [u64; 2]>(number) })
    }
}

impl From<i64> for Decimal {
    fn from(int: i64) -> Decimal {
        bid::bid128_from_int64(int).into()
    }
}

impl Default for Decimal {
    fn default() -> Decimal {
        0.into()
    }
}

impl Decimal {
    fn bid(self) -> BID128 {
        BID128::new(self.0[0], self.0[1])
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Decimal {
        Decimal(bytemuck::cast(bytes))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        bytemuck::cast(self.0)
    }

    /// Reads a number, `NaN` or `Infinity`, rounding to 34 digits.
    pub fn parse(text: &str) -> Option<Decimal> {
        // Rust's syntax for doubles is the one wanted; the library takes anything as NaN.
        text.parse::<f64>().ok()?;
        Some(bid::bid128_from_string(text, EVEN, &mut 0).into())
    }

    /// The nearest decimal. If that is exact, it has no trailing zeros in its fraction.
    pub fn from_f64(double: f64) -> Decimal {
        let digits = Decimal::parse(&format!("{double:.33e}")).unwrap_or_default();
        let Some((mut coefficient, mut exponent)) = digits.parts() else { return digits };
        // No double that has more digits has this many zeros after the first 34.
        let is_exact = coefficient % 10 == 0
            && format!("{:.70e}", double.abs()).bytes().skip(35).take(37).all(|digit| digit == b'0');
        while is_exact && exponent < 0 && coefficient % 10 == 0 {
            coefficient /= 10;
            exponent += 1;
        }
        Decimal::from_parts(digits.is_negative(), coefficient, exponent)
    }

    /// Exactly 15 significant digits, which is as many as every double has.
    pub fn from_f64_rounded(double: f64) -> Decimal {
        if double == 0.0 {
            return Decimal::from_f64(double);
        }
        Decimal::parse(&format!("{double:.14e}")).unwrap_or_default()
    }

    /// `coefficient` has at most 34 digits and `exponent` is in decimal128's range.
    pub fn from_parts(negative: bool, coefficient: u128, exponent: i32) -> Decimal {
        let exponent = (exponent + EXPONENT_BIAS) as u128;
        Decimal::from_bytes(
            (u128::from(negative) << 127 | exponent << COEFFICIENT_BITS | coefficient).to_le_bytes(),
        )
    }

    /// The coefficient and the exponent of a finite number.
    pub fn parts(self) -> Option<(u128, i32)> {
        let bits = u128::from_le_bytes(self.to_bytes());
        let exponent_at = |shift: u32| ((bits >> shift) & 0x3FFF) as i32 - EXPONENT_BIAS;
        let coefficient = bits & ((1 << COEFFICIENT_BITS) - 1);
        match (bits >> 123) & 0xF {
            0xF => None,
            // The standard reads a coefficient of more than 34 digits as zero.
            0xC..=0xE => Some((0, exponent_at(COEFFICIENT_BITS - 2))),
            _ => Some((
                if coefficient < 10u128.pow(34) { coefficient } else { 0 },
                exponent_at(COEFFICIENT_BITS),
            )),
        }
    }

    pub fn to_f64(self) -> f64 {
        bid::bid128_to_binary64(self.bid(), EVEN, &mut 0)
    }

    pub fn to_exact_i64(self) -> Option<i64> {
        let mut flags = 0;
        let int = bid::bid128_to_int64_xint(self.bid(), &mut flags);
        (flags & (EXE_INVALID | EXE_INEXACT) == 0).then_some(int)
    }

    pub fn is_nan(self) -> bool {
        bid::bid128_is_nan(self.bid())
    }

    pub fn is_zero(self) -> bool {
        bid::bid128_is_zero(self.bid())
    }

    pub fn is_negative(self) -> bool {
        bid::bid128_is_signed(self.bid())
    }

    pub fn abs(self) -> Decimal {
        if self.is_negative() { -self } else { self }
    }

    /// Rounds to a multiple of ten to the `exponent`. Gives NaN if that needs over 34 digits.
    pub fn quantize(self, exponent: i32, rounding: Rounding) -> Decimal {
        let unit = Decimal::from_parts(false, 1, exponent);
        bid::bid128_quantize(self.bid(), unit.bid(), rounding as u32, &mut 0).into()
    }

    /// Like [`Decimal::quantize`], but a number that it cannot change is kept as it is.
    pub fn quantize_or_keep(self, exponent: i32, rounding: Rounding) -> Decimal {
        Some(self.quantize(exponent, rounding)).filter(|rounded| !rounded.is_nan()).unwrap_or(self)
    }

    pub fn round_to_integer(self, rounding: Rounding) -> Decimal {
        bid::bid128_nearbyint(self.bid(), rounding as u32, &mut 0).into()
    }

    pub fn pow(self, exponent: Decimal) -> Decimal {
        bid::bid128_pow(self.bid(), exponent.bid(), EVEN, &mut 0).into()
    }

    pub fn atan2(self, x: Decimal) -> Decimal {
        bid::bid128_atan2(self.bid(), x.bid(), EVEN, &mut 0).into()
    }

    /// NaN is below every number and equal to itself.
    pub fn compare(self, other: Decimal) -> Ordering {
        if self.is_nan() || other.is_nan() {
            return other.is_nan().cmp(&self.is_nan());
        }
        let less = |a: Decimal, b: Decimal| bid::bid128_quiet_less(a.bid(), b.bid(), &mut 0);
        less(other, self).cmp(&less(self, other))
    }
}

macro_rules! functions {
    ($($name:ident = $function:ident),*) => {
        impl Decimal {
            $(pub fn $name(self) -> Decimal {
                bid::$function(self.bid(), EVEN, &mut 0).into()
            })*
        }
    };
}

functions! {
    sqrt = bid128_sqrt, exp = bid128_exp, ln = bid128_log, log10 = bid128_log10,
    sin = bid128_sin, cos = bid128_cos, tan = bid128_tan,
    asin = bid128_asin, acos = bid128_acos, atan = bid128_atan,
    sinh = bid128_sinh, cosh = bid128_cosh, tanh = bid128_tanh,
    asinh = bid128_asinh, acosh = bid128_acosh, atanh = bid128_atanh
}

macro_rules! operators {
    ($($operator:ident :: $method:ident = $function:ident($($rounding:expr)?)),*) => {
        $(impl $operator for Decimal {
            type Output = Decimal;

            fn $method(self, other: Decimal) -> Decimal {
                bid::$function(self.bid(), other.bid(), $($rounding,)? &mut 0).into()
            }
        })*
    };
}

operators! {
    Add::add = bid128_add(EVEN), Sub::sub = bid128_sub(EVEN), Mul::mul = bid128_mul(EVEN),
    Div::div = bid128_div(EVEN), Rem::rem = bid128_fmod()
}

impl Neg for Decimal {
    type Output = Decimal;

    fn neg(self) -> Decimal {
        bid::bid128_negate(self.bid()).into()
    }
}

/// The standard's scientific string, which keeps trailing zeros.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_nan() {
            return f.write_str("NaN");
        }
        let sign = if self.is_negative() { "-" } else { "" };
        let Some((coefficient, exponent)) = self.parts() else { return write!(f, "{sign}Infinity") };
        let digits = coefficient.to_string();
        let magnitude = exponent + digits.len() as i32 - 1;
        let point = |fraction: &str| if fraction.is_empty() { "" } else { "." };
        if exponent > 0 || magnitude < -6 {
            let (first, rest) = digits.split_at(1);
            return write!(f, "{sign}{first}{}{rest}E{magnitude:+}", point(rest));
        }
        let places = exponent.unsigned_abs() as usize;
        let padded = format!("{digits:0>width$}", width = places + 1);
        let (whole, fraction) = padded.split_at(padded.len() - places);
        write!(f, "{sign}{whole}{}{fraction}", point(fraction))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_bits_agree_with_the_bson_crate() {
        for text in ["0", "-0.00", "1.50", "0.000001", "1E-7", "1.20E+5", "-Infinity", "NaN", "9.99E+6144"] {
            let theirs: bson::Decimal128 = text.parse().unwrap();
            let ours = Decimal::parse(text).unwrap();
            assert_eq!(ours.to_bytes(), theirs.bytes(), "{text}");
            assert_eq!(ours.to_string(), theirs.to_string());
        }
    }
}
