//! The loops that typed kernels share: over one or two columns of numbers, or a column and a constant.

use balde_value::vector::Buffer;
use balde_value::{Type, Value, Vector, simd};

/// A kernel's argument as plain numbers.
pub enum Operand<T> {
    Const(T),
    Column(Buffer<T>),
}

/// An integer-like argument.
pub fn ints(vector: &Vector) -> Option<Operand<i64>> {
    match vector {
        Vector::Const(value, _) => value.as_integer_like().map(Operand::Const),
        Vector::Ints(ints) => Some(Operand::Column(ints.to_vec().into())),
        _ => None,
    }
}

/// An argument of any numeric type but decimal.
pub fn doubles(vector: &Vector) -> Option<Operand<f64>> {
    match vector {
        Vector::Const(Value::Decimal(_), _) => None,
        Vector::Const(value, _) => value.as_f64().map(Operand::Const),
        Vector::Ints(ints) if ints.ty.is_number() => Some(Operand::Column(ints.map(|int| int as f64).into())),
        Vector::Doubles(doubles) => Some(Operand::Column(doubles.clone())),
        _ => None,
    }
}

/// Whether a double can hold each of the argument's values exactly.
pub fn fits_double(vector: &Vector) -> bool {
    let fits = |int: i64| int.unsigned_abs() <= 1 << 53;
    match vector {
        Vector::Ints(ints) if ints.ty == Type::Int64 && !ints.is_empty() => {
            let (min, max) = ints.bounds(0..ints.len());
            fits(min) && fits(max)
        }
        Vector::Const(Value::Int64(int), _) => fits(*int),
        _ => matches!(vector.uniform_type(), Some(Type::Int32 | Type::Double)),
    }
}

/// `operation` on each of `len` rows. It also says whether the row needs the general path, and
/// if any does, the result is nothing. Asking so keeps the loop free of branches.
#[inline]
pub fn zip<T: Copy, R: Copy + Default>(
    (a, b): (&Operand<T>, &Operand<T>),
    len: usize,
    operation: impl Fn(T, T) -> (R, bool),
) -> Option<Vec<R>> {
    #[inline(always)]
    fn fill<T, R>(
        out: &mut [R],
        pairs: impl Iterator<Item = (T, T)>,
        operation: impl Fn(T, T) -> (R, bool),
    ) -> bool {
        let mut is_special = false;
        for (out, (a, b)) in out.iter_mut().zip(pairs) {
            let result = operation(a, b);
            *out = result.0;
            is_special |= result.1;
        }
        is_special
    }
    let mut out = vec![R::default(); len];
    let is_special = simd!(match (a, b) {
        (Operand::Column(a), Operand::Column(b)) =>
            fill(&mut out, a.iter().copied().zip(b.iter().copied()), operation),
        (Operand::Column(a), &Operand::Const(b)) => fill(&mut out, a.iter().map(|&a| (a, b)), operation),
        (&Operand::Const(a), Operand::Column(b)) => fill(&mut out, b.iter().map(|&b| (a, b)), operation),
        (&Operand::Const(a), &Operand::Const(b)) => fill(&mut out, std::iter::repeat((a, b)), operation),
    });
    (!is_special).then_some(out)
}

/// Like [`zip`], for one argument.
#[inline]
pub fn map<T: Copy + Default, R: Copy + Default>(
    a: &Operand<T>,
    len: usize,
    operation: impl Fn(T) -> (R, bool),
) -> Option<Vec<R>> {
    zip((a, &Operand::Const(T::default())), len, |a, _| operation(a))
}
