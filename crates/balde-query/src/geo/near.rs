//! Searches by distance: `$near`, `$nearSphere` and `$geoNear`.
//!
//! Each is made of plain stages: put the distance in a hidden field, filter and sort by that, and
//! drop it. So a limit that follows keeps only the nearest rows, and a large result spills.

use balde_value::{Document, Path, Str, Value};

use super::plane::{Pair, members};
use super::shape::{Shape, as_pair, is_legacy, position};
use super::sphere::Point;
use crate::expr::{Comparison, Expr};
use crate::filter::{Predicate, any_at, filter_path};
use crate::parser::parse_path;
use crate::projection::{HiddenKey, Projection};
use crate::stages::Stage;
use crate::{Code, Direction, Filter, Options, Parser, Result, ensure, error, fail};

const BAD: Code = Code::BAD_VALUE;

/// MongoDB's figure, which every distance in meters depends on.
const EARTH_RADIUS_METERS: f64 = 6_378_100.0;

const DISTANCE: HiddenKey = HiddenKey("$geoNear.distance");

const OPERATORS: [&str; 3] = ["$near", "$nearSphere", "$geoNear"];

/// Where distances are measured from, and in what.
#[derive(Clone, Copy)]
enum Origin {
    Plane(Pair),
    Radians(Point),
    Meters(Point),
}

impl Origin {
    fn parse(location: &Value, is_spherical: bool) -> Result<Origin> {
        if !is_legacy(location) {
            // MongoDB lets the type be left out here.
            let is_point = matches!(location.field("type").as_str(), None | Some("Point"));
            ensure!(is_point, BAD, "distances are measured from a Point, not a {}", location.field("type"));
            return position(location.field("coordinates")).map(Origin::Meters);
        }
        let pair = Pair::leading(location)
            .ok_or_else(|| error!(BAD, "{location} is not a pair of finite numbers"))?;
        if is_spherical { position(location).map(Origin::Radians) } else { Ok(Origin::Plane(pair)) }
    }

    fn distance(self, location: &Value) -> Option<f64> {
        match self {
            Origin::Plane(origin) => Some(origin.distance(as_pair(location)?)),
            Origin::Radians(origin) => Some(Shape::stored(location)?.distance(origin)),
            Origin::Meters(origin) => Some(Shape::stored(location)?.distance(origin) * EARTH_RADIUS_METERS),
        }
    }

    fn can_use(self, kind: &str) -> bool {
        matches!(
            (self, kind),
            (Origin::Plane(_) | Origin::Radians(_), "2d")
                | (Origin::Radians(_) | Origin::Meters(_), "2dsphere")
        )
    }
}

struct Search {
    path: Path,
    origin: Origin,
    least: Option<f64>,
    most: Option<f64>,
}

fn distance_limit(name: &str, value: &Value) -> Result<Option<f64>> {
    match value.as_f64() {
        limit @ Some(0.0..) => Ok(limit),
        None if value.is_missing() => Ok(None),
        _ => fail!(BAD, "{name} takes a number that is not negative, not {value}"),
    }
}

/// A third number after a legacy pair is the greatest distance.
fn third_number(location: &Value) -> Result<Option<f64>> {
    let third = members(location).nth(2).filter(|_| is_legacy(location));
    distance_limit("the third number of a point", third.unwrap_or(&Value::Missing))
}

pub(crate) fn is_near(operators: &Document) -> bool {
    OPERATORS.iter().any(|name| operators.contains(name))
}

impl Search {
    fn parse(path: Path, operators: &Document) -> Result<Search> {
        let mut outer = Options::new("$near", operators);
        let name = OPERATORS.into_iter().find(|name| operators.contains(name)).unwrap_or_default();
        let operand = outer.take(name);
        outer.take("$uniqueDocs");
        // The limits stand beside a `$geometry`, and otherwise beside the operator.
        let (location, mut limits) = match operand.as_document().filter(|inner| inner.contains("$geometry")) {
            Some(inner) => {
                outer.finish_with(BAD)?;
                let mut inner = Options::new(name, inner);
                (inner.take("$geometry"), inner)
            }
            None => (operand.clone(), outer),
        };
        ensure!(
            location == operand || !is_legacy(&location),
            BAD,
            "the $geometry of {name} must be a GeoJSON point"
        );
        let origin = Origin::parse(&location, name == "$nearSphere")?;
        let mut limit = |name| distance_limit(name, &limits.take(name));
        let (least, most) = (limit("$minDistance")?, limit("$maxDistance")?.or(third_number(&location)?));
        limits.finish_with(BAD).map(|()| Search { path, origin, least, most })
    }

    /// An expression for what `pick` makes of a document's nearest location and its distance.
    fn nearest(&self, pick: fn(f64, &Value) -> Value) -> Expr {
        let (origin, path) = (self.origin, self.path.clone());
        let nearest = move |arguments: &[Value]| {
            let mut nearest = (f64::INFINITY, Value::Missing);
            any_at(&arguments[0], &path[1..], &mut |location| {
                if let Some(distance) = origin.distance(location).filter(|&distance| distance < nearest.0) {
                    nearest = (distance, pick(distance, location));
                }
                false
            });
            Ok(nearest.1)
        };
        Expr::call(nearest, vec![Expr::Field(self.path[..1].into())])
    }

    /// The stages that sort by distance, and then set the fields in `outputs`.
    fn stages(&self, mut outputs: Vec<(Path, Expr)>) -> Result<Vec<Stage>> {
        let bound = |less: bool, limit: f64| {
            let comparison = Comparison { less, equal: true, greater: !less };
            Filter::Path(DISTANCE.path(), Predicate::Compare(comparison, limit.into()))
        };
        let bounds =
            [bound(false, self.least.unwrap_or(0.0)), bound(true, self.most.unwrap_or(f64::INFINITY))];
        outputs.insert(0, DISTANCE.removal());
        Ok(vec![
            Stage::transform(Projection::adding(vec![(
                DISTANCE.path(),
                self.nearest(|distance, _| distance.into()),
            )])?),
            Stage::Match(Filter::all(bounds)),
            DISTANCE.sort(Direction::Ascending),
            Stage::transform(Projection::adding(outputs)?),
        ])
    }
}

/// A filter without the searches at its top level, which are added to `searches`.
fn take_searches(filter: &Document, searches: &mut Vec<Search>) -> Result<Document> {
    let mut rest = Document::new();
    for (name, value) in filter.iter() {
        match value {
            Value::Document(operators) if !name.starts_with('$') && is_near(operators) => {
                searches.push(Search::parse(filter_path(name)?, operators)?)
            }
            Value::Array(conjuncts) if name == "$and" || name == "$or" && conjuncts.len() == 1 => {
                let without = conjuncts.iter().map(|conjunct| match conjunct {
                    Value::Document(conjunct) => take_searches(conjunct, searches).map(Value::from),
                    other => Ok(other.clone()),
                });
                rest.push(name.clone(), without.collect::<Result<Value>>()?);
            }
            _ => rest.push(name.clone(), value.clone()),
        }
    }
    Ok(rest)
}

impl Parser {
    /// The filter of a query, and the stages of its `$near` or `$nearSphere` if it has one.
    pub(crate) fn filter_with_near(&mut self, specification: &Document) -> Result<(Filter, Vec<Stage>)> {
        let mut searches = Vec::new();
        let filter = self.filter(&take_searches(specification, &mut searches)?)?;
        match &searches[..] {
            [] => Ok((filter, Vec::new())),
            [search] => Ok((filter, self.check_index(search).and(search.stages(Vec::new()))?)),
            _ => fail!(BAD, "a filter can have only one $near or $nearSphere"),
        }
    }

    /// The field and the kind of each geo key in the collection's indexes.
    fn geo_keys(&self) -> impl Iterator<Item = (&Str, &str)> {
        let visible = self.indexes.iter().filter(|index| !index.get("hidden").is_truthy());
        let keys = visible.filter_map(|index| index.get("key").as_document()).flat_map(Document::iter);
        keys.filter_map(|(field, kind)| Some((field, kind.as_str().filter(|kind| kind.starts_with("2d"))?)))
    }

    fn is_indexed(&self, Search { path, origin, .. }: &Search) -> bool {
        self.geo_keys().any(|(field, kind)| Path::parse(field) == *path && origin.can_use(kind))
    }

    fn check_index(&self, search @ Search { path, .. }: &Search) -> Result<()> {
        // MongoDB asks for none on a time series, which has no index on `_id` either.
        let is_ordinary = self.indexes.iter().any(|index| index.get("name").as_str() == Some("_id_"));
        ensure!(
            self.is_indexed(search) || !is_ordinary,
            Code::NO_QUERY_EXECUTION_PLANS,
            "a search by distance needs an index on '{path}': 2dsphere for GeoJSON, or 2d for pairs"
        );
        Ok(())
    }

    /// The field of the only 2d index or, if there is none, of the only 2dsphere index.
    fn indexed_geo_field(&self) -> Result<Path> {
        for wanted in ["2d", "2dsphere"] {
            let mut keys = self.geo_keys().filter(|(_, kind)| *kind == wanted);
            if let Some((field, _)) = keys.next() {
                ensure!(
                    keys.next().is_none(),
                    Code::INDEX_NOT_FOUND,
                    "$geoNear needs 'key' to choose among {wanted} indexes"
                );
                return filter_path(field);
            }
        }
        fail!(Code::INDEX_NOT_FOUND, "$geoNear needs 'key', or a 2d or 2dsphere index to tell its field")
    }

    fn constant_option(&mut self, options: &mut Options, name: &str) -> Result<Value> {
        match self.expression(&options.take(name))? {
            Expr::Const(value) => Ok(value),
            _ => fail!(5860402, "'{name}' of $geoNear must be a constant"),
        }
    }

    pub(crate) fn geo_near(&mut self, argument: &Value) -> Result<Vec<Stage>> {
        let mut options = Options::of("$geoNear", argument, 10065)?;
        let location = self.constant_option(&mut options, "near")?;
        ensure!(members(&location).next().is_some(), 5860401, "$geoNear needs a point in 'near'");
        let origin = Origin::parse(&location, options.take("spherical").is_truthy())?;
        let mut number = |name| match self.constant_option(&mut options, name)? {
            value if value.is_number() || value.is_missing() => distance_limit(name, &value),
            other => fail!(Code::TYPE_MISMATCH, "'{name}' of $geoNear must be a number, not {}", other.ty()),
        };
        let (least, most) = (number("minDistance")?, number("maxDistance")?.or(third_number(&location)?));
        let multiplier = number("distanceMultiplier")?.unwrap_or(1.0);
        let filter = self.filter(&options.document("query")?.unwrap_or_default())?;
        let (distance_field, location_field) =
            (options.string("distanceField")?, options.string("includeLocs")?);
        let key = options.string("key")?;
        ensure!(key.as_ref().is_none_or(|key| !key.is_empty()), BAD, "'key' of $geoNear cannot be empty");
        options.take("uniqueDocs");
        options.finish_with(BAD)?;

        let path = key.map_or_else(|| self.indexed_geo_field(), |key| parse_path(&key))?;
        let search = Search { path, origin, least, most };
        self.check_index(&search)?;
        let scale =
            move |arguments: &[Value]| Ok(arguments[0].as_f64().map(|distance| distance * multiplier).into());
        let outputs = [
            (distance_field, Expr::call(scale, vec![Expr::Field(DISTANCE.path())])),
            (location_field, search.nearest(|_, location| location.clone())),
        ];
        // With an index on a path in the metaField, MongoDB sorts whole buckets and sets no field.
        let sets_fields = self.meta_field.as_ref() != search.path.first() || !self.is_indexed(&search);
        let outputs = outputs
            .into_iter()
            .filter(|_| sets_fields)
            .filter_map(|(field, expr)| Some(parse_path(&field?).map(|path| (path, expr))));
        Ok([vec![Stage::Match(filter)], search.stages(outputs.collect::<Result<_>>()?)?].concat())
    }
}
