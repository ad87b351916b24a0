//! Short arrays of doubles that are all of one length, such as coordinates.
//!
//! They are written as numbers, first items first, which compress far better than their bytes.

use super::{ByteList, Raw};
use crate::Type;
use crate::codec::{Result, require};

const MAX_ITEMS: usize = 10;
/// A type, a digit and its NUL, and the double.
const ITEM_BYTES: usize = 11;

fn write_array(out: &mut Vec<u8>, items: impl ExactSizeIterator<Item = f64>) {
    out.extend((5 + items.len() as u32 * ITEM_BYTES as u32).to_le_bytes());
    for (digit, item) in (b'0'..).zip(items) {
        out.extend([Type::Double as u8, digit, 0]);
        out.extend(item.to_le_bytes());
    }
    out.push(0);
}

/// The length of the arrays and their items, if [`join`] would give exactly these bytes back.
pub fn split(raw: &Raw) -> Option<(usize, Vec<f64>)> {
    let first = raw.iter().next().filter(|_| raw.ty() == Type::Array)?;
    let items =
        Some(first.len().checked_sub(5)? / ITEM_BYTES).filter(|items| (1..=MAX_ITEMS).contains(items))?;
    let (mut numbers, mut rebuilt) = (vec![0.0; items * raw.len()], Vec::new());
    for (row, array) in raw.iter().enumerate() {
        for item in 0..items {
            numbers[item * raw.len() + row] =
                f64::from_le_bytes(*array.get(7 + item * ITEM_BYTES..)?.first_chunk()?);
        }
        rebuilt.clear();
        write_array(&mut rebuilt, numbers[row..].iter().step_by(raw.len()).copied());
        if rebuilt != array {
            return None;
        }
    }
    Some((items, numbers))
}

/// `read` is asked for the items of `len` arrays.
pub fn join(items: usize, len: usize, read: impl FnOnce(usize) -> Result<Vec<f64>>) -> Result<Raw> {
    require((1..=MAX_ITEMS).contains(&items), "arrays of doubles have too many items, or none")?;
    let (numbers, mut arrays) = (read(len.saturating_mul(items))?, ByteList::default());
    (0..len).for_each(|row| {
        arrays.push_with(|out| write_array(out, numbers.iter().skip(row).step_by(len).copied()))
    });
    Raw::checked_at_any_depth(Type::Array, arrays)
}

#[cfg(test)]
mod tests {
    use crate::codec::Reader;
    use crate::vector::shred;
    use crate::{Value, Vector, doc};

    #[test]
    fn arrays_come_back_exactly_and_pairs_of_doubles_are_written_bare() {
        let pair = |n: i32| Value::from_iter([f64::from(n), -0.0]);
        for (last, is_bare) in
            [(pair(-1), true), (Value::from_iter([1_i64, 2]), false), (Value::from_iter([f64::NAN]), false)]
        {
            let documents: Vec<_> =
                (0..99).map(pair).chain([last]).map(|at| doc! {"at": at}.to_bytes()).collect();
            let column = shred(&documents.iter().map(Vec::as_slice).collect::<Vec<_>>(), None, 10)
                .unwrap()
                .documents
                .field("at");
            let mut bytes = Vec::new();
            column.write(&mut bytes);
            assert_eq!(bytes.len() < 100 * 17, is_bare);
            assert!(Vector::read(&mut Reader(&bytes), 100).unwrap().pack().iter().eq(column.pack().iter()));
        }
    }
}
