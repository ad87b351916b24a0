//! Shapes on the sphere, as GeoJSON and legacy pairs describe them.

use balde_value::{Str, Value};

use super::plane::{Pair, members};
use super::sphere::{Edge, Point, Polygon, Ring};
use crate::{Code, Result, ensure, error, fail};

const BAD: Code = Code::BAD_VALUE;

/// One test of a point takes a step for each, and cannot be interrupted.
const MAX_POSITIONS: usize = 200_000;

const PLAIN_SYSTEMS: [&str; 2] = ["EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84"];

/// The reference system in which a ring's direction tells its inside, which may be the larger part.
const ORIENTED_SYSTEM: &str = "urn:x-mongodb:crs:strictwinding:EPSG:4326";

#[derive(Default)]
pub struct Shape {
    pub points: Vec<Point>,
    /// The edges of all lines.
    pub lines: Vec<Edge>,
    pub polygons: Vec<Polygon>,
    positions: usize,
}

/// Whether a location is written as a legacy pair, and not as GeoJSON.
pub fn is_legacy(location: &Value) -> bool {
    location.as_array().is_some() || members(location).next().is_some_and(Value::is_number)
}

/// The coordinates of a legacy pair or of a GeoJSON point.
pub fn as_pair(location: &Value) -> Option<Pair> {
    if is_legacy(location) {
        return Pair::leading(location);
    }
    let is_point = location.field("type").as_str() == Some("Point");
    Pair::leading(location.field("coordinates")).filter(|&pair| is_point && pair.is_on_globe())
}

pub fn position(coordinates: &Value) -> Result<Point> {
    Pair::leading(coordinates).and_then(Point::from_degrees).ok_or_else(|| {
        error!(BAD, "{coordinates} is not a longitude from -180 to 180 and a latitude from -90 to 90")
    })
}

fn list(value: &Value) -> Result<&[Value]> {
    let items = value.as_array().filter(|items| !items.is_empty());
    items.ok_or_else(|| error!(BAD, "a GeoJSON geometry needs an array of parts where it has {value}"))
}

fn is_oriented(geometry: &Value) -> Result<bool> {
    let system = geometry.field("crs");
    match (system.field("type").as_str(), system.field("properties").field("name").as_str()) {
        _ if system.is_missing() => Ok(false),
        (Some("name"), Some(name)) if PLAIN_SYSTEMS.contains(&name) => Ok(false),
        (Some("name"), Some(ORIENTED_SYSTEM)) => {
            let is_simple = geometry.field("type").as_str() == Some("Polygon")
                && list(geometry.field("coordinates"))?.len() == 1;
            ensure!(is_simple, BAD, "strict winding is only for a Polygon without holes");
            Ok(true)
        }
        _ => fail!(BAD, "{system} is not a known coordinate reference system"),
    }
}

/// Fails if `value` has something at `path` that a 2dsphere index could not hold.
pub fn check_locations(value: &Value, path: &[Str]) -> Result<()> {
    match (value, path) {
        (Value::Array(items), _)
            if !path.is_empty() || items.first().is_none_or(|first| !first.is_number()) =>
        {
            items.iter().try_for_each(|item| check_locations(item, path))
        }
        _ if value.is_nullish() => Ok(()),
        (_, [name, rest @ ..]) => check_locations(value.field(name), rest),
        (_, []) => Shape::parse(value)
            .map(drop)
            .map_err(|cause| error!(16755, "a 2dsphere index cannot hold {value}: {}", cause.message)),
    }
}

impl Shape {
    /// Does not look for edges that cross.
    pub fn parse(location: &Value) -> Result<Shape> {
        let mut shape = Shape::default();
        if is_legacy(location) {
            shape.points.push(position(location)?);
        } else if location.field("type").as_str() == Some("GeometryCollection") {
            list(location.field("geometries"))?.iter().try_for_each(|geometry| shape.add(geometry))?;
        } else {
            shape.add(location)?;
        }
        Ok(shape)
    }

    /// The shape of a stored value. What is no valid location is nowhere.
    pub fn stored(location: &Value) -> Option<Shape> {
        // Most values that are no location are turned away before a message is made for them.
        members(location).next().and_then(|_| Shape::parse(location).ok())
    }

    fn add(&mut self, geometry: &Value) -> Result<()> {
        let (coordinates, is_oriented) = (geometry.field("coordinates"), is_oriented(geometry)?);
        let name = geometry.field("type").as_str().unwrap_or_default();
        let (kind, parts) = match name.strip_prefix("Multi") {
            Some(kind) => (kind, list(coordinates)?),
            None => (name, std::slice::from_ref(coordinates)),
        };
        for part in parts {
            match kind {
                "Point" => self.points.push(position(part)?),
                "LineString" => {
                    let points = self.chain(part)?;
                    ensure!(points.len() >= 2, BAD, "a LineString needs two different positions");
                    self.lines.extend(Edge::chain(&points));
                }
                "Polygon" => {
                    let rings = list(part)?.iter().map(|ring| self.ring(ring, is_oriented));
                    let polygon = Polygon(rings.collect::<Result<_>>()?);
                    self.polygons.push(polygon);
                }
                _ => fail!(BAD, "{} is not a type of GeoJSON geometry", geometry.field("type")),
            }
        }
        Ok(())
    }

    fn chain(&mut self, coordinates: &Value) -> Result<Vec<Point>> {
        let positions = list(coordinates)?;
        self.positions += positions.len();
        ensure!(
            self.positions <= MAX_POSITIONS,
            BAD,
            "a geometry can have at most {MAX_POSITIONS} positions"
        );
        let mut points = positions.iter().map(position).collect::<Result<Vec<_>>>()?;
        points.dedup();
        Ok(points)
    }

    fn ring(&mut self, coordinates: &Value, is_oriented: bool) -> Result<Ring> {
        let points = self.chain(coordinates)?;
        ensure!(points.first() == points.last(), BAD, "a ring of a Polygon must end where it starts");
        ensure!(points.len() >= 4, BAD, "a ring of a Polygon needs three different positions");
        Ok(Ring::new(&points, is_oriented))
    }

    pub fn edges(&self) -> impl Iterator<Item = &Edge> + Clone {
        self.lines.iter().chain(self.polygons.iter().flat_map(Polygon::edges))
    }

    /// The angle to the shape's nearest point.
    pub fn distance(&self, from: Point) -> f64 {
        if self.polygons.iter().any(|polygon| polygon.covers(from)) {
            return 0.0;
        }
        let to_points = self.points.iter().map(|&point| from.distance(point));
        to_points.chain(self.edges().map(|edge| edge.distance(from))).fold(f64::INFINITY, f64::min)
    }
}
