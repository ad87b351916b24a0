//! Legacy coordinate pairs, as points of a plane.

use balde_value::Value;

#[derive(Clone, Copy)]
pub struct Pair {
    pub x: f64,
    pub y: f64,
}

/// The items of an array or the fields of an object, which legacy coordinates treat alike.
pub fn members(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_document().into_iter().flat_map(|document| document.iter().map(|(_, field)| field));
    value.as_array().into_iter().flatten().chain(fields)
}

impl Pair {
    /// The first two members, if they are finite numbers. More may follow, such as an altitude.
    pub fn leading(value: &Value) -> Option<Pair> {
        let mut numbers = members(value).map(|member| member.as_f64().filter(|number| number.is_finite()));
        Some(Pair { x: numbers.next()??, y: numbers.next()?? })
    }

    pub fn exact(value: &Value) -> Option<Pair> {
        Pair::leading(value).filter(|_| members(value).count() == 2)
    }

    /// Whether it can be a longitude and a latitude.
    pub fn is_on_globe(self) -> bool {
        self.x.abs() <= 180.0 && self.y.abs() <= 90.0
    }

    pub fn distance(self, other: Pair) -> f64 {
        let (dx, dy) = (self.x - other.x, self.y - other.y);
        (dx * dx + dy * dy).sqrt()
    }

    /// Whether the point is in or on the box with these opposite corners.
    pub fn is_in_box(self, a: Pair, b: Pair) -> bool {
        (a.x.min(b.x)..=a.x.max(b.x)).contains(&self.x) && (a.y.min(b.y)..=a.y.max(b.y)).contains(&self.y)
    }

    /// Whether the point is on an edge, or a ray from it to the right crosses an odd number.
    pub fn is_in_polygon(self, corners: &[Pair]) -> bool {
        let mut is_inside = false;
        for (&a, &b) in corners.iter().zip(corners.iter().cycle().skip(1)) {
            let side = (b.x - a.x) * (self.y - a.y) - (b.y - a.y) * (self.x - a.x);
            if side == 0.0 && self.is_in_box(a, b) {
                return true;
            }
            is_inside ^= (a.y > self.y) != (b.y > self.y) && (side > 0.0) == (b.y > a.y);
        }
        is_inside
    }
}
