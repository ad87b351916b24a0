//! The operands of `$regex`, `$type`, `$mod` and the bit tests: how each is written and tested.

use std::sync::Arc;

use balde_value::{Rounding, Type, Value};

use super::Trial;
use crate::regex::Regex;
use crate::{Code, Result, ensure, error, fail};

const BAD: Code = Code::BAD_VALUE;

/// A regular expression, which also matches itself where it is stored as a value.
pub struct Pattern {
    pub source: balde_value::Regex,
    compiled: Regex,
}

impl Pattern {
    /// A match is counted as this many comparisons, since one can backtrack for long.
    const STEPS: usize = 128;

    pub(super) fn new(pattern: &str, options: &str) -> Result<Arc<Pattern>> {
        ensure!(!pattern.contains('\0') && !options.contains('\0'), BAD, "$regex cannot hold a NUL");
        let source = balde_value::Regex { pattern: pattern.into(), options: options.into() };
        Ok(Arc::new(Pattern { source, compiled: Regex::new(pattern, options)? }))
    }

    pub(super) fn test_text(&self, text: &str, trial: &Trial) -> bool {
        trial.allows(Pattern::STEPS) && trial.settle(self.compiled.is_match(text))
    }

    pub(super) fn test(&self, value: &Value, trial: &Trial) -> bool {
        match value {
            Value::String(text) | Value::Symbol(text) => self.test_text(text, trial),
            Value::Regex(stored) => **stored == self.source,
            _ => false,
        }
    }
}

/// A set of types, as a bit for each.
#[derive(Clone, Copy, Default)]
pub struct Types(u32);

impl Types {
    fn bit(ty: Type) -> u32 {
        match ty {
            Type::MinKey => 1 << 30,
            Type::MaxKey => 1 << 31,
            _ => 1 << ty as u8,
        }
    }

    fn matching(test: impl Fn(Type) -> bool) -> Option<Types> {
        let types = Type::ALL.iter().filter(|&&ty| ty != Type::Missing && test(ty));
        types.map(|&ty| Types(Types::bit(ty))).reduce(Types::union)
    }

    pub(super) fn named(name: &str) -> Result<Types> {
        Types::matching(|ty| ty.name() == name || name == "number" && ty.is_number())
            .ok_or_else(|| error!(BAD, "{name:?} is not the name of a type"))
    }

    pub(super) fn parse(operand: &Value) -> Result<Types> {
        let items = operand.as_array().unwrap_or(std::slice::from_ref(operand));
        ensure!(!items.is_empty(), Code::FAILED_TO_PARSE, "$type needs at least one type");
        let parse = |item: &Value| match item {
            Value::String(name) => Types::named(name),
            _ if item.is_number() => Types::matching(|ty| item.as_exact_i64() == Some((ty as i8).into()))
                .ok_or_else(|| error!(BAD, "{item} is not the number of a type")),
            _ => fail!(Code::TYPE_MISMATCH, "$type takes names or numbers of types, not {}", item.ty()),
        };
        items.iter().try_fold(Types::default(), |types, item| Ok(types.union(parse(item)?)))
    }

    pub(super) fn union(self, other: Types) -> Types {
        Types(self.0 | other.0)
    }

    pub fn contains(self, ty: Type) -> bool {
        self.0 & Types::bit(ty) != 0
    }
}

/// A number without its fraction, if an int64 holds that.
fn truncated(number: &Value) -> Option<i64> {
    match number {
        Value::Double(double) => balde_value::double_to_i64(double.trunc()),
        Value::Decimal(decimal) => decimal.round_to_integer(Rounding::TowardZero).to_exact_i64(),
        _ => number.as_exact_i64(),
    }
}

#[derive(Clone, Copy)]
pub struct Modulo {
    divisor: i64,
    remainder: i64,
}

impl Modulo {
    pub(super) fn parse(operand: &Value) -> Result<Modulo> {
        let numbers: Vec<_> = operand.as_array().unwrap_or_default().iter().map(truncated).collect();
        let [Some(divisor), Some(remainder)] = numbers[..] else {
            fail!(BAD, "$mod takes a divisor and a remainder that fit 64 bits, not {operand}");
        };
        ensure!(divisor != 0, BAD, "the divisor of $mod cannot be zero");
        Ok(Modulo { divisor, remainder })
    }

    #[inline]
    pub(super) fn test_integer(self, integer: i64) -> bool {
        integer.wrapping_rem(self.divisor) == self.remainder
    }

    pub(super) fn test(self, value: &Value) -> bool {
        truncated(value).is_some_and(|integer| self.test_integer(integer))
    }
}

/// `$bitsAllSet`, `$bitsAllClear`, `$bitsAnySet` or `$bitsAnyClear`.
pub struct Bits {
    needs_all: bool,
    wants_set: bool,
    /// The bytes of the mask that are not zero, each after its index.
    bytes: Vec<(usize, u8)>,
    /// The mask for numbers, in which the sign stands for all higher bits.
    word: u64,
}

impl Bits {
    pub(super) fn parse(name: &str, operand: &Value) -> Result<Bits> {
        let of_mask = |mask: &[u8]| mask.iter().copied().enumerate().filter(|(_, byte)| *byte != 0).collect();
        let bytes: Vec<(usize, u8)> = match operand {
            Value::Binary(_, mask) => of_mask(mask),
            Value::Array(positions) => {
                let parse = |position: &Value| match position.as_exact_i64().map(i32::try_from) {
                    Some(Ok(bit @ 0..)) => Ok((bit as usize / 8, 1 << (bit % 8))),
                    _ => fail!(BAD, "{position} is not the position of a bit"),
                };
                positions.iter().map(parse).collect::<Result<_>>()?
            }
            _ if operand.is_number() => match operand.as_exact_i64() {
                Some(mask @ 0..) => of_mask(&mask.to_le_bytes()),
                _ => fail!(Code::FAILED_TO_PARSE, "the mask of {name} must be whole and not negative"),
            },
            _ => fail!(BAD, "{name} takes a number, an array or binary data, not {}", operand.ty()),
        };
        let in_word = |&(index, byte): &(usize, u8)| match index {
            0..8 => u64::from(byte) << (index * 8),
            _ => 1 << 63,
        };
        let word = bytes.iter().map(in_word).fold(0, |word, bits| word | bits);
        Ok(Bits { needs_all: name.contains("All"), wants_set: name.ends_with("Set"), bytes, word })
    }

    #[inline]
    fn holds(&self, bits: u64, mask: u64) -> bool {
        let wanted = mask & if self.wants_set { bits } else { !bits };
        if self.needs_all { wanted == mask } else { wanted != 0 }
    }

    #[inline]
    pub(super) fn test_integer(&self, integer: i64) -> bool {
        self.holds(integer as u64, self.word)
    }

    pub(super) fn test(&self, value: &Value) -> bool {
        let Value::Binary(_, data) = value else {
            return value.as_exact_i64().is_some_and(|integer| self.test_integer(integer));
        };
        let holds = |&(index, mask): &(usize, u8)| {
            self.holds(data.get(index).map_or(0, |&byte| byte.into()), mask.into())
        };
        if self.needs_all { self.bytes.iter().all(holds) } else { self.bytes.iter().any(holds) }
    }
}
