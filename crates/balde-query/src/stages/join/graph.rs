//! `$graphLookup`: a breadth-first search, with one lookup of all new values at each depth.

use balde_value::{Document, Path, Value, Vector, doc};
use hashbrown::HashSet;

use super::foreign::Foreign;
use super::{Finder, Join, check_size};
use crate::parser::parse_path;
use crate::stages::Stage;
use crate::stages::distinct::values_at;
use crate::stages::nested::{self, Obstacle};
use crate::{Code, Filter, Options, Parser, Result, ensure, error, fail};

struct Graph {
    foreign: Foreign,
    from_field: Path,
    to_field: Path,
    max_depth: i64,
    depth_field: Option<Path>,
    restriction: Filter,
}

impl Parser {
    pub(in crate::stages) fn graph_lookup(&mut self, argument: &Value) -> Result<Stage> {
        let mut options = Options::of("$graphLookup", argument, 40327)?;
        let Value::String(from) = options.take("from") else {
            fail!(Code::FAILED_TO_PARSE, "$graphLookup needs 'from', a string")
        };
        let mut path = |name: &str| match options.take(name) {
            Value::Missing => Ok(None),
            Value::String(text) => parse_path(&text).map(Some),
            other => fail!(40103, "'{name}' of $graphLookup must be a string, not {}", other.ty()),
        };
        let (paths, depth_field) =
            ((path("as")?, path("connectFromField")?, path("connectToField")?), path("depthField")?);
        let [start, max_depth, restriction] =
            ["startWith", "maxDepth", "restrictSearchWithMatch"].map(|name| options.take(name));
        options.finish_with(40104)?;
        let ((Some(target), Some(from_field), Some(to_field)), false) = (paths, start.is_missing()) else {
            fail!(40105, "$graphLookup needs 'startWith', 'connectFromField', 'connectToField' and 'as'");
        };
        let max_depth = if max_depth.is_missing() {
            Some(i64::MAX)
        } else {
            max_depth.as_exact_i64().filter(|&depth| depth >= 0)
        };
        let max_depth =
            max_depth.ok_or_else(|| error!(40101, "maxDepth must be a whole number that is not negative"))?;
        ensure!(
            restriction.is_missing() || restriction.as_document().is_some(),
            40185,
            "restrictSearchWithMatch must be an object"
        );

        let mut foreign = Foreign::open(self, Some(&from))?;
        // Null connects to null, but not to a missing field.
        let connectable = Document::from_iter([(to_field.to_string().into(), doc! {"$exists": true}.into())]);
        let restrictions = [restriction.as_document().cloned().unwrap_or_default(), connectable];
        let restriction = foreign.parser.filter(&doc! {"$and": Value::from_iter(restrictions)})?;
        let finder = Graph { foreign, from_field, to_field, max_depth, depth_field, restriction };
        Ok(Stage::operator(Join { finder, keys: vec![self.expression(&start)?], target }))
    }
}

/// The search from one row.
#[derive(Default)]
struct Search {
    frontier: Vec<Value>,
    searched: HashSet<Value>,
    /// The `_id`s of the documents that were found, or the documents if they have none.
    visited: HashSet<Value>,
    found: Vec<Value>,
}

impl Finder for Graph {
    const NAME: &str = "$graphLookup";

    /// All searches go down together, so that they share each scan of the other collection.
    fn find(&self, keys: &[Vec<Value>]) -> Result<Vec<Value>> {
        let start = |key: &Vec<Value>| {
            let frontier = key[0].as_array().unwrap_or(&key[..usize::from(!key[0].is_missing())]).to_vec();
            Search { frontier, ..Search::default() }
        };
        let (mut searches, context, mut bytes): (Vec<Search>, _, usize) =
            (keys.iter().map(start).collect(), self.foreign.context(), 0);
        for depth in 0..=self.max_depth {
            if searches.iter().all(|search| search.frontier.is_empty()) {
                break;
            }
            let wanted = || searches.iter().flat_map(|search| &search.frontier).cloned().collect();
            let table = self.foreign.table_with(&self.to_field, wanted)?;
            for search in searches.iter_mut().filter(|search| !search.frontier.is_empty()) {
                context.check()?;
                let frontier = std::mem::take(&mut search.frontier);
                let reached =
                    Vector::Values(table.pick(&table.rows_equal(&self.to_field, &frontier)).collect());
                search.searched.extend(frontier);
                let mut new =
                    reached.filter(&self.restriction.select(&reached, context)?).to_values().into_vec();
                new.retain(|found| {
                    search.visited.insert(
                        Some(found.field("_id")).filter(|id| !id.is_missing()).unwrap_or(found).clone(),
                    )
                });
                new.iter().for_each(|found| values_at(found, &self.from_field, &mut search.frontier));
                search.frontier.retain(|value| !search.searched.contains(value));

                bytes += new.len() * 4 * size_of::<Value>();
                if let Some(path) = &self.depth_field {
                    let depths = Vector::Const(Value::Int64(depth), new.len());
                    new = nested::set(&Vector::Values(new.into()), path, depths, Obstacle::Replace)
                        .to_values()
                        .into_vec();
                    bytes += new.iter().map(Value::size_bytes).sum::<usize>();
                }
                check_size(bytes, context)?;
                search.found.extend(new);
            }
        }
        Ok(searches.into_iter().map(|search| search.found.into()).collect())
    }
}
