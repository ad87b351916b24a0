//! Columns of points, which are tested without making a value of each.

use std::f64::consts::FRAC_PI_2;

use balde_value::bson::Elements;
use balde_value::vector::Bitmap;
use balde_value::{Type, Vector};

use super::plane::Pair;
use super::sphere::Point;
use crate::expr::Comparison;

/// The coordinates of a flat vector whose rows are all GeoJSON points without further fields, or
/// all arrays of numbers. Each must be a longitude and a latitude.
pub fn pairs_of(locations: &Vector) -> Option<Vec<Pair>> {
    let arrays = match locations {
        Vector::Docs(docs) if docs.fields().len() == 2 => {
            let are_points = Comparison::EQUAL.rows(docs.get("type")?, &"Point".into()).all();
            docs.get("coordinates").filter(|_| are_points)?.flatten()
        }
        _ => locations.clone(),
    };
    let (Vector::Raw(arrays), Some(Type::Array)) = (&arrays, arrays.uniform_type()) else { return None };
    let mut pairs = Vec::with_capacity(arrays.len());
    for array in arrays.iter() {
        pairs.push(two_doubles(array).or_else(|| leading_numbers(array)).filter(|pair| pair.is_on_globe())?);
    }
    Some(pairs)
}

/// The usual array, in which everything has a fixed place.
#[inline]
fn two_doubles(array: &[u8]) -> Option<Pair> {
    const DOUBLE: u8 = Type::Double as u8;
    let [_, _, _, _, DOUBLE, b'0', 0, rest @ ..] = array else { return None };
    let (x, [DOUBLE, b'1', 0, y @ .., 0]) = rest.split_first_chunk()? else { return None };
    Some(Pair { x: f64::from_le_bytes(*x), y: f64::from_le_bytes(y.try_into().ok()?) })
}

/// The first two items, if there are only numbers. Anything else could be a location of its own.
fn leading_numbers(array: &[u8]) -> Option<Pair> {
    let mut numbers = Elements::new(array).ok()?.map(|item| item.ok()?.value.to_value().ok()?.as_f64());
    Some(Pair { x: numbers.next()??, y: numbers.next()?? }).filter(|_| numbers.all(|rest| rest.is_some()))
}

/// The pairs in a box of longitudes and latitudes that holds a cap, which takes no trigonometry.
pub fn near_cap(pairs: &[Pair], Point([x, y, z]): Point, angle: f64) -> Bitmap {
    // Far more than rounding can amount to.
    const MARGIN: f64 = 1e-6;
    let (longitude, latitude, angle) = (y.atan2(x), z.atan2(x.hypot(y)), angle + MARGIN);
    let misses_poles = latitude.abs() + angle < FRAC_PI_2 - MARGIN;
    let width = if misses_poles { (angle.sin() / latitude.cos()).asin() } else { f64::INFINITY };
    let [longitude, latitude, width, height] = [longitude, latitude, width, angle].map(f64::to_degrees);
    Bitmap::from_slice(pairs, |pair| {
        let apart = (pair.x - longitude).abs();
        ((pair.y - latitude).abs() <= height) & ((apart <= width) | (360.0 - apart <= width))
    })
}
