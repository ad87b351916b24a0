//! Geometry on the unit sphere. Edges are the shorter arcs of great circles, and distances are
//! angles. Points are vectors, so the poles and the 180th meridian are no special cases.

use std::f64::consts::PI;
use std::ops::{Add, Neg, Sub};

use super::plane::Pair;

/// Things that are nearer than this angle touch. On the Earth it is under a millimetre.
pub const TOLERANCE: f64 = 1e-10;

#[derive(Clone, Copy, PartialEq)]
pub struct Point(pub [f64; 3]);

impl Add for Point {
    type Output = Point;

    fn add(self, other: Point) -> Point {
        Point(std::array::from_fn(|axis| self.0[axis] + other.0[axis]))
    }
}

impl Neg for Point {
    type Output = Point;

    fn neg(self) -> Point {
        Point(self.0.map(f64::neg))
    }
}

impl Sub for Point {
    type Output = Point;

    fn sub(self, other: Point) -> Point {
        self + -other
    }
}

impl Point {
    /// None unless the pair is a longitude and a latitude.
    pub fn from_degrees(pair: Pair) -> Option<Point> {
        let (longitude, latitude) = (pair.x.to_radians(), pair.y.to_radians());
        pair.is_on_globe().then(|| {
            Point([longitude.cos() * latitude.cos(), longitude.sin() * latitude.cos(), latitude.sin()])
        })
    }

    fn dot(self, other: Point) -> f64 {
        self.0[0] * other.0[0] + self.0[1] * other.0[1] + self.0[2] * other.0[2]
    }

    fn cross(self, other: Point) -> Point {
        let (Point(a), Point(b)) = (self, other);
        Point([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])
    }

    fn length(self) -> f64 {
        self.dot(self).sqrt()
    }

    fn normalized(self) -> Point {
        let length = self.length();
        Point(self.0.map(|coordinate| coordinate / length))
    }

    pub fn distance(self, other: Point) -> f64 {
        self.cross(other).length().atan2(self.dot(other))
    }
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub start: Point,
    pub end: Point,
    /// The pole of the edge's circle that lies to its left.
    pole: Point,
}

impl Edge {
    /// The edges from each point to the next. No two neighbours may be equal.
    pub fn chain(points: &[Point]) -> Vec<Edge> {
        // Subtracting first keeps the precision of a short edge.
        let edge =
            |&[start, end]: &[Point; 2]| Edge { start, end, pole: start.cross(end - start).normalized() };
        points.array_windows().map(edge).collect()
    }

    /// Whether the nearest point of the edge's circle is on the edge.
    fn faces(&self, point: Point) -> bool {
        self.pole.cross(self.start).dot(point) > 0.0 && self.end.cross(self.pole).dot(point) > 0.0
    }

    pub fn distance(&self, point: Point) -> f64 {
        if self.faces(point) {
            return self.pole.dot(point).abs().atan2(self.pole.cross(point).length());
        }
        point.distance(self.start).min(point.distance(self.end))
    }

    pub fn touches(&self, point: Point) -> bool {
        self.pole.dot(point).abs() <= TOLERANCE && self.distance(point) <= TOLERANCE
    }

    /// Whether each passes through the inside of the other. Touching is not crossing.
    pub fn crosses(&self, other: &Edge) -> bool {
        // Two circles meet twice. These signs agree only if both arcs hold the same meeting point.
        let sides = [
            self.pole.dot(other.start),
            -self.pole.dot(other.end),
            -other.pole.dot(self.start),
            other.pole.dot(self.end),
        ];
        sides.iter().all(|&side| side > TOLERANCE) || sides.iter().all(|&side| side < -TOLERANCE)
    }

    pub fn meets(&self, other: &Edge) -> bool {
        self.crosses(other)
            || [other.start, other.end].iter().any(|&end| self.touches(end))
            || [self.start, self.end].iter().any(|&end| other.touches(end))
    }

    /// A point inside each of the pieces into which the `cuts` that lie on the edge divide it.
    pub fn midpoints(&self, cuts: impl Iterator<Item = Point>) -> Vec<Point> {
        let mut stops: Vec<Point> =
            cuts.filter(|&cut| self.touches(cut)).chain([self.start, self.end]).collect();
        stops.sort_by(|a, b| self.start.distance(*a).total_cmp(&self.start.distance(*b)));
        stops.array_windows().map(|&[a, b]| (a + b).normalized()).collect()
    }

    /// Bounds of the edge along `axis`, which allow for its bulge.
    pub fn extent(&self, axis: Point) -> (f64, f64) {
        let (a, b, chord) = (self.start.dot(axis), self.end.dot(axis), self.end - self.start);
        let bulge = chord.dot(chord) / 4.0 + TOLERANCE;
        (a.min(b) - bulge, a.max(b) + bulge)
    }
}

/// A closed chain of edges, and one of the two parts of the sphere that it divides.
pub struct Ring {
    pub edges: Vec<Edge>,
    is_larger_part: bool,
    /// The smaller part is no further than this from the first vertex, in a straight line.
    reach: f64,
}

impl Ring {
    /// The last point repeats the first. The ring is the part to the left of its edges if
    /// `is_oriented`, and otherwise the smaller part.
    pub fn new(points: &[Point], is_oriented: bool) -> Ring {
        let (edges, first) = (Edge::chain(points), points[0]);
        let farthest = points.iter().map(|&point| (point - first).length()).fold(0.0, f64::max);
        // A cap holds the edges between its points only if it is less than a hemisphere.
        let reach = if farthest < 1.4 { farthest + TOLERANCE } else { f64::INFINITY };
        let half_area = |edge: &Edge| {
            let (a, b) = (edge.start, edge.end);
            first.dot((a - first).cross(b - first)).atan2(1.0 + first.dot(a) + a.dot(b) + b.dot(first))
        };
        // The triangles add up to the area on the left, give or take the whole sphere.
        let is_larger_part = is_oriented && edges.iter().map(half_area).sum::<f64>().sin() < 0.0;
        Ring { edges, is_larger_part, reach }
    }

    pub fn place(&self, point: Point) -> Place {
        let is_in_reach = (point - self.edges[0].start).length() <= self.reach;
        if is_in_reach && self.edges.iter().any(|edge| edge.touches(point)) {
            return Place::Boundary;
        }
        // These angles add up to half the area of the part that the point is not in.
        let angle = |edge: &Edge| {
            let (a, b) = (edge.start - point, edge.end - point);
            point.dot(a.cross(b)).atan2(a.dot(b))
        };
        let is_in_smaller = is_in_reach && self.edges.iter().map(angle).sum::<f64>().abs() > PI;
        if is_in_smaller != self.is_larger_part { Place::Inside } else { Place::Outside }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Inside,
    Boundary,
    Outside,
}

/// A shell, and then its holes.
pub struct Polygon(pub Vec<Ring>);

impl Polygon {
    pub fn edges(&self) -> impl Iterator<Item = &Edge> + Clone {
        self.0.iter().flat_map(|ring| &ring.edges)
    }

    pub fn place(&self, point: Point) -> Place {
        let mut holes = self.0[1..].iter().map(|hole| hole.place(point));
        match self.0[0].place(point) {
            Place::Inside => match holes.find(|&place| place != Place::Outside) {
                None => Place::Inside,
                Some(Place::Inside) => Place::Outside,
                Some(on_hole) => on_hole,
            },
            place => place,
        }
    }

    pub fn covers(&self, point: Point) -> bool {
        self.place(point) != Place::Outside
    }
}
