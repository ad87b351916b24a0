//! `$geoWithin` and `$geoIntersects`. A region includes its boundary.

use std::f64::consts::{FRAC_PI_2, PI};

use balde_value::vector::Bitmap;
use balde_value::{Value, Vector};

use super::plane::{Pair, members};
use super::points;
use super::shape::{Shape, as_pair, is_legacy, position};
use super::sphere::{Edge, Place, Point, Polygon, TOLERANCE};
use crate::filter::Trial;
use crate::{Code, Context, Result, ensure, error, fail};

const BAD: Code = Code::BAD_VALUE;

pub struct Region(Kind);

/// Only points can be in the first three, which are on the plane.
enum Kind {
    Box(Pair, Pair),
    Circle(Pair, f64),
    Outline(Vec<Pair>),
    Cap(Point, f64),
    Within(Shape),
    Meeting(Shape),
}

fn pair(value: &Value) -> Result<Pair> {
    Pair::exact(value).ok_or_else(|| error!(BAD, "{value} is not a pair of finite numbers"))
}

fn radius(value: &Value) -> Result<f64> {
    value.as_f64().filter(|&radius| radius >= 0.0).ok_or_else(|| error!(BAD, "{value} is not a radius"))
}

fn geometry(specification: &Value, context: &Context) -> Result<Shape> {
    if is_legacy(specification) {
        pair(specification)?;
    }
    let shape = Shape::parse(specification)?;
    for polygon in &shape.polygons {
        ensure!(
            Trial::run(context, |trial| is_valid(polygon, trial))?,
            BAD,
            "the edges of a Polygon cannot cross or pass a position twice, and its holes must be inside it"
        );
    }
    Ok(shape)
}

fn is_valid(polygon: &Polygon, trial: &Trial) -> bool {
    // Edges are swept along a slanting axis, so that only those near each other are compared.
    const AXIS: Point = Point([0.48, 0.6, 0.64]);
    let in_rings =
        polygon.0.iter().enumerate().flat_map(|(ring, own)| own.edges.iter().map(move |edge| (ring, edge)));
    let mut edges: Vec<_> = in_rings.map(|(ring, edge)| (edge.extent(AXIS), ring, edge)).collect();
    edges.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
    let are_apart = edges.iter().enumerate().all(|(index, &((_, last), ring, edge))| {
        edges[index + 1..].iter().take_while(|((first, _), ..)| *first <= last).all(
            |&(_, other_ring, other)| {
                trial.allows(1) && !edge.crosses(other) && (ring != other_ring || edge.start != other.start)
            },
        )
    });
    are_apart
        && polygon.0[1..].iter().all(|hole| {
            trial.allows(edges.len())
                && hole.edges.iter().take(2).all(|edge| polygon.0[0].place(edge.start) != Place::Outside)
        })
}

impl Region {
    pub(crate) fn parse(operator: &str, operand: &Value, context: &Context) -> Result<Region> {
        let given = operand.as_document().into_iter().flat_map(|document| document.iter());
        let Some((name, argument)) = given.filter(|(name, _)| *name != "$uniqueDocs").reduce(|_, last| last)
        else {
            fail!(BAD, "{operator} takes an object with a shape, such as $geometry");
        };
        let parts: Vec<&Value> = members(argument).collect();
        Ok(Region(match (name.as_str(), &parts[..]) {
            ("$geometry", _) if operator == "$geoIntersects" => Kind::Meeting(geometry(argument, context)?),
            _ if operator == "$geoIntersects" => fail!(BAD, "{operator} takes a $geometry, not {name}"),
            ("$geometry", _) => {
                let shape = geometry(argument, context)?;
                ensure!(!shape.polygons.is_empty(), BAD, "the $geometry of {operator} must have a polygon");
                Kind::Within(shape)
            }
            ("$box", [a, b, ..]) => Kind::Box(pair(a)?, pair(b)?),
            ("$center", [center, length]) => Kind::Circle(pair(center)?, radius(length)?),
            ("$centerSphere", [center, angle]) => {
                Kind::Cap(pair(center).and(position(center))?, radius(angle)?)
            }
            ("$polygon", [_, _, _, ..]) => Kind::Outline(parts.into_iter().map(pair).collect::<Result<_>>()?),
            ("$box", _) => fail!(BAD, "$box takes two corners"),
            ("$center" | "$centerSphere", _) => fail!(BAD, "{name} takes a center and a radius"),
            ("$polygon", _) => fail!(BAD, "$polygon takes at least three corners"),
            _ => fail!(BAD, "{name} is not a shape that {operator} knows"),
        }))
    }

    pub(crate) fn test(&self, location: &Value, trial: &Trial) -> bool {
        let on_plane = |test: &dyn Fn(Pair) -> bool| as_pair(location).is_some_and(test);
        let on_sphere = |test: &dyn Fn(&Shape) -> bool| {
            let is_valid = |shape: &Shape| shape.polygons.iter().all(|polygon| is_valid(polygon, trial));
            Shape::stored(location).is_some_and(|shape| test(&shape) && is_valid(&shape))
        };
        self.test_with(on_plane, on_sphere, trial)
    }

    /// [`Region::test`] for each row of a flat vector, if all are plain points.
    pub(crate) fn typed_rows(&self, locations: &Vector, trial: &Trial) -> Option<Bitmap> {
        let pairs = points::pairs_of(locations)?;
        let near = match self.0 {
            Kind::Cap(center, angle) => points::near_cap(&pairs, center, angle),
            _ => Bitmap::filled(pairs.len(), true),
        };
        let (mut rows, mut shape) = (Bitmap::zeros(pairs.len()), Shape::default());
        for row in near.ones() {
            let on_sphere = |test: &dyn Fn(&Shape) -> bool| {
                shape.points.clear();
                shape.points.extend(Point::from_degrees(pairs[row]));
                test(&shape)
            };
            if self.test_with(|test| test(pairs[row]), on_sphere, trial) {
                rows.set(row);
            }
        }
        Some(rows)
    }

    /// Gives the region's test to whichever of the two has the location in the form that it takes.
    fn test_with(
        &self,
        on_plane: impl FnOnce(&dyn Fn(Pair) -> bool) -> bool,
        on_sphere: impl FnOnce(&dyn Fn(&Shape) -> bool) -> bool,
        trial: &Trial,
    ) -> bool {
        match &self.0 {
            Kind::Box(a, b) => on_plane(&|point| point.is_in_box(*a, *b)),
            Kind::Circle(center, radius) => on_plane(&|point| point.distance(*center) <= *radius),
            Kind::Outline(corners) => {
                on_plane(&|point| trial.allows(corners.len()) && point.is_in_polygon(corners))
            }
            Kind::Cap(center, angle) => on_sphere(&|shape| is_in_cap(shape, *center, *angle)),
            Kind::Within(outer) => on_sphere(&|shape| is_within(shape, outer, trial)),
            Kind::Meeting(other) => on_sphere(&|shape| meets(shape, other, trial)),
        }
    }
}

fn is_in_cap(shape: &Shape, center: Point, angle: f64) -> bool {
    // A cap of over a hemisphere can hold an edge's ends and miss its middle.
    if angle > FRAC_PI_2 {
        return shape.distance(-center) >= PI - angle;
    }
    let ends = shape.edges().flat_map(|edge| [edge.start, edge.end]);
    shape.points.iter().copied().chain(ends).all(|point| center.distance(point) <= angle)
}

/// What it takes to compare one point or edge with all of a shape.
fn steps(shape: &Shape) -> usize {
    let rings = shape.polygons.iter().flat_map(|polygon| &polygon.0);
    shape.points.len() + shape.lines.len() + rings.map(|ring| ring.edges.len()).sum::<usize>()
}

/// Whether each part of `shape` is inside one polygon of `outer`.
fn is_within(shape: &Shape, outer: &Shape, trial: &Trial) -> bool {
    let steps = steps(shape) + steps(outer);
    let holds_edge = |polygon: &Polygon, edge: &Edge| {
        let covers = |point| trial.allows(steps) && polygon.covers(point);
        // Without crossing an edge it can still leave through a corner.
        covers(edge.start)
            && !polygon.edges().any(|side| side.crosses(edge))
            && edge.midpoints(polygon.edges().map(|side| side.start)).into_iter().all(covers)
    };
    let holds_polygon = |polygon: &Polygon, inner: &Polygon| {
        let is_hole = |side: &Edge| trial.allows(steps) && inner.place(side.start) == Place::Inside;
        inner.0[0].edges.iter().all(|edge| holds_edge(polygon, edge)) && !polygon.edges().any(is_hole)
    };
    let in_any = |test: &dyn Fn(&Polygon) -> bool| trial.allows(steps) && outer.polygons.iter().any(test);
    shape.points.iter().all(|&point| in_any(&|polygon| polygon.covers(point)))
        && shape.lines.iter().all(|edge| in_any(&|polygon| holds_edge(polygon, edge)))
        && shape.polygons.iter().all(|inner| in_any(&|polygon| holds_polygon(polygon, inner)))
}

fn meets(a: &Shape, b: &Shape, trial: &Trial) -> bool {
    let steps = steps(a) + steps(b);
    let has_point_on = |shape: &Shape, other: &Shape| {
        let corners = shape.polygons.iter().map(|polygon| &polygon.0[0].edges[0]);
        let starts = shape.lines.iter().chain(corners).map(|edge| edge.start);
        shape.points.iter().copied().chain(starts).any(|point| {
            trial.allows(steps)
                && (other.polygons.iter().any(|polygon| polygon.covers(point))
                    || other.lines.iter().any(|edge| edge.touches(point))
                    || other.points.iter().any(|other| other.distance(point) <= TOLERANCE))
        })
    };
    // If no edges meet, a polygon is wholly inside or outside the other shape.
    has_point_on(a, b)
        || has_point_on(b, a)
        || a.edges().any(|edge| trial.allows(steps) && b.edges().any(|other| edge.meets(other)))
}
