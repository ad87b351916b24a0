//! Working out what to ask of a scan.
//!
//! Each rule traces a sort key, group key or argument back to the scan's own fields, and asks
//! only how it varies: by series, with time, or freely.

use balde_value::{Fields, Path};

use crate::exec::BATCH_ROWS;
use crate::expr::{Expr, Variation};
use crate::group::{EarlyStop, FromStatistics, Group, OrderUse};
use crate::sort::{Sort, SortKeys};
use crate::stages::Stage;
use crate::{Direction, Filter, ScanRequest, SeriesFields, SeriesOrder};

/// The request for the scan, and the stages that are left to run on what it gives.
pub fn plan(
    mut stages: Vec<Stage>,
    series: Option<&SeriesFields>,
    wanted: Fields,
) -> (ScanRequest, Vec<Stage>) {
    let filter = match stages.first_mut() {
        Some(Stage::Match(filter)) => Some(std::mem::replace(filter, Filter::ALWAYS)),
        _ => None,
    };
    stages.drain(..usize::from(filter.is_some()));
    let mut fields = wanted;
    for stage in stages.iter_mut().rev() {
        if let Stage::Operator(operator) = stage {
            *operator = operator.narrowed_to(&fields).unwrap_or_else(|| operator.clone());
        }
        fields = stage.needs(fields);
    }
    let sort = if let Some(Stage::Sort(sort)) = stages.first() { Some(sort.clone()) } else { None };
    let filter = filter.unwrap_or(Filter::ALWAYS);
    let mut request = ScanRequest { sort, ..ScanRequest::new(filter, fields) };

    if let Some(series) = series {
        request.filter = request.filter.for_series(series);
        let transforms = stages.iter().take_while(|stage| stage.as_transform().is_some()).count();
        let (before, rest) = stages.split_at_mut(transforms);
        let lineage = Lineage { series, stages: before };
        match rest {
            [Stage::Sort(sort), after @ ..] => lineage.plan_sort(sort, after, &mut request),
            [Stage::Group(group), after @ ..] => lineage.plan_group(group, after, &mut request),
            _ => {}
        }
    }
    (request, stages)
}

/// The per-document stages between a scan and the first stage that reads all its input.
struct Lineage<'a> {
    series: &'a SeriesFields,
    stages: &'a [Stage],
}

/// An expression on the output of `stages`, as one on their input.
pub fn trace(expr: &Expr, stages: &[Stage]) -> Option<Expr> {
    // Each stage can multiply an expression's size.
    const MAX_NODES: usize = 256;
    stages.iter().rev().try_fold(expr.clone(), |expr, stage| {
        let origin = |path: &Path| match stage {
            Stage::Operator(operator) => {
                operator.commutes_with_filter_on(path).then(|| Expr::Field(path.clone()))
            }
            _ => stage.as_transform()?.origin(path),
        };
        let mut nodes = 0;
        expr.substitute(&origin).filter(|traced| {
            !traced.any(&mut |_| {
                nodes += 1;
                nodes > MAX_NODES
            })
        })
    })
}

/// How many of the leading `stages` keep every row.
fn row_keepers(stages: &[Stage]) -> usize {
    stages
        .iter()
        .take_while(|stage| stage.as_transform().is_some_and(|transform| transform.keeps_rows()))
        .count()
}

/// The rows at one end of a series that cover all of `ends`, if all are at the same one.
fn common_end(ends: impl Iterator<Item = Option<(Direction, usize)>>) -> Option<(Direction, usize)> {
    ends.reduce(|a, b| a.zip(b).filter(|(a, b)| a.0 == b.0).map(|(a, b)| (a.0, a.1.max(b.1))))?
}

impl Lineage<'_> {
    fn trace_path(&self, path: &Path) -> Option<Expr> {
        // A sort reads a number in a path as a place in an array, and an expression does not.
        trace(&Expr::Field(path.clone()), self.stages)
            .filter(|_| path.iter().all(|name| name.parse::<usize>().is_err()))
    }

    fn is_per_series(&self, expr: Option<Expr>) -> bool {
        expr.is_some_and(|expr| {
            matches!(expr.variation(self.series), Variation::Constant | Variation::BySeries)
        })
    }

    fn keeps_rows(&self) -> bool {
        row_keepers(self.stages) == self.stages.len()
    }

    fn plan_sort(&self, sort: &Sort, after: &[Stage], request: &mut ScanRequest) {
        let is_time = |path| self.trace_path(path).is_some_and(|expr| expr.is_time(self.series));
        let keys = &sort.keys.paths[..];
        let series_keys =
            keys.iter().take_while(|(path, _)| self.is_per_series(self.trace_path(path))).count();
        request.series_order = self.series_order(&keys[..series_keys], sort);
        let Some(&(_, direction)) = keys.get(series_keys).filter(|(path, _)| is_time(path)) else { return };

        // Within a series the order is now that of time, unless a later key breaks its ties.
        if self.keeps_rows() && series_keys + 1 == keys.len() {
            request.per_series = match sort.limit {
                Some(limit) => Some((direction, limit)),
                None => self.end_that_group_reads(direction, after),
            };
        }
        if series_keys == 0 && (sort.limit.is_some() || request.per_series.is_none()) {
            request.time_order = Some((direction, sort.limit.unwrap_or(BATCH_ROWS / 8)));
        }
    }

    fn series_order(&self, keys: &[(Path, Direction)], sort: &Sort) -> Option<SeriesOrder> {
        let (mut fields, mut computed, mut paths) = (Fields::NONE, Vec::new(), Vec::new());
        for (path, direction) in keys {
            let key = self.trace_path(path)?;
            key.add_fields(&mut fields);
            paths.push(match key {
                Expr::Field(own) if own[1..] == path[1..] => (own, *direction),
                // No field of a document can have this name.
                _ if path.len() == 1 => {
                    let name = ecow::eco_format!("\0{}", computed.len());
                    computed.push((name.clone(), key));
                    (Path::from_iter([name]), *direction)
                }
                _ => break,
            });
        }
        // Keys that go into one array are chosen together, so only all of them give the sort's order.
        let is_whole = !paths.is_empty() && paths.len() == keys.len();
        is_whole.then(|| SeriesOrder {
            fields,
            computed,
            keys: SortKeys { paths: paths.into(), collator: sort.keys.collator.clone() },
        })
    }

    /// The end of each series that matters, if sorted rows go to a group that keeps series whole
    /// and reads only its first rows, or only its last.
    fn end_that_group_reads(&self, direction: Direction, after: &[Stage]) -> Option<(Direction, usize)> {
        let (between, [Stage::Group(group), ..]) = after.split_at(row_keepers(after)) else { return None };
        let is_per_series =
            |expr: &Expr| self.is_per_series(trace(expr, between).and_then(|expr| trace(&expr, self.stages)));
        let ends = group.outputs.iter().map(|output| match output.order_use() {
            OrderUse::First(rows) => Some((direction, rows)),
            OrderUse::Last(rows) => Some((direction.reversed(), rows)),
            _ => None,
        });
        let end = if group.outputs.is_empty() { Some((direction, 1)) } else { common_end(ends) };
        end.filter(|_| group.key_parts.iter().all(is_per_series))
    }

    /// The end of each series that matters, if a group keeps series whole and picks rows by time.
    fn end_that_group_ranks(&self, group: &Group) -> Option<(Direction, usize)> {
        let ends =
            group.outputs.iter().map(|output| match (output.order_use(), &output.sort_keys()?.paths[..]) {
                (OrderUse::Ties { best }, [(path, _)]) if self.trace_path(path)?.is_time(self.series) => best,
                _ => None,
            });
        let keeps_series = group.key_parts.iter().all(|part| self.is_per_series(trace(part, self.stages)));
        common_end(ends).filter(|_| keeps_series && self.keeps_rows())
    }

    fn plan_group(&self, group: &mut Group, after: &[Stage], request: &mut ScanRequest) {
        group.from_statistics = self.statistics_for(group);
        request.per_series = self.end_that_group_ranks(group);
        group.early_stop = self.early_stop_for(group, after);
        request.time_order = group.early_stop.as_ref().map(|stop| (stop.direction, BATCH_ROWS));
    }

    fn statistics_for(&self, group: &Group) -> Option<FromStatistics> {
        if !self.keeps_rows() || !group.outputs.iter().all(|output| output.reads_statistics()) {
            return None;
        }
        let key_parts =
            group.key_parts.iter().map(|part| trace(part, self.stages)).collect::<Option<Vec<_>>>()?;
        let variations: Vec<Variation> = key_parts.iter().map(|part| part.variation(self.series)).collect();
        let plain = |expr: &Expr| {
            trace(expr, self.stages).filter(|expr| matches!(expr, Expr::Const(_) | Expr::Field(_)))
        };
        let arguments = group.outputs.iter().map(|output| plain(&output.argument)).collect::<Option<_>>()?;
        let needs_one_series = variations.contains(&Variation::BySeries);
        (!variations.contains(&Variation::Freely)).then_some(FromStatistics {
            key_parts,
            needs_one_series,
            arguments,
        })
    }

    fn early_stop_for(&self, group: &Group, after: &[Stage]) -> Option<EarlyStop> {
        let (between, [Stage::Sort(sort), ..]) = after.split_at(row_keepers(after)) else { return None };
        let (path, direction) = sort.keys.paths[0].clone();
        let Expr::Field(path) = trace(&Expr::Field(path), between)? else { return None };
        let part = group.key_part_at(&path)?;
        let of_time = trace(&group.key_parts[part], self.stages)?;
        // Slices of time would change the order that the rows of a group come in.
        let is_orderless = group
            .outputs
            .iter()
            .all(|output| matches!(output.order_use(), OrderUse::None | OrderUse::Ties { .. }));
        (is_orderless && of_time.variation(self.series) == Variation::WithTime).then_some(EarlyStop {
            part,
            of_time,
            time_field: self.series.time.clone(),
            direction,
            groups: sort.limit?,
        })
    }
}
