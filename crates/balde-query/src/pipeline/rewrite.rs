//! Reordering stages so that rows are dropped as early as they can be. Results do not change.

use balde_value::Path;

use crate::Filter;
use crate::expr::Expr;
use crate::stages::Stage;

pub fn rewrite(stages: Vec<Stage>) -> Vec<Stage> {
    let mut rewritten = Vec::with_capacity(stages.len());
    for stage in stages {
        match stage {
            Stage::Match(filter) => push_filter(&mut rewritten, filter),
            Stage::Skip(_) | Stage::Limit(_) => push_range(&mut rewritten, stage),
            stage => push_combined(&mut rewritten, stage),
        }
    }
    rewritten
}

fn push_combined(stages: &mut Vec<Stage>, stage: Stage) {
    if let (Some(Stage::Transform(before)), Stage::Operator(operator)) = (stages.last(), &stage)
        && let Some(both) = operator.combined_with(&**before)
    {
        stages.pop();
        return stages.extend(both);
    }
    stages.push(stage);
}

/// Puts each conjunct before all the stages that do not change what it reads.
fn push_filter(stages: &mut Vec<Stage>, filter: Filter) {
    let mut moving = filter.into_conjuncts();
    // The stages that were passed, last first.
    let mut passed = Vec::new();
    while !moving.is_empty() {
        let Some(stage) = stages.pop() else { break };
        if let Stage::Match(earlier) = stage {
            moving.splice(0..0, earlier.into_conjuncts());
            continue;
        }
        if let Stage::Operator(operator) = &stage
            && let Some(filtered) = operator.with_own_rows_filtered(&Filter::all(moving.clone()))
        {
            passed.push(Stage::Operator(filtered));
            continue;
        }
        let origin = |path: &Path| match &stage {
            Stage::Transform(transform) => transform.origin(path),
            Stage::Operator(operator) => {
                operator.commutes_with_filter_on(path).then(|| Expr::Field(path.clone()))
            }
            Stage::Sort(sort) => sort.limit.is_none().then(|| Expr::Field(path.clone())),
            _ => None,
        };
        let mut staying = Vec::new();
        for conjunct in std::mem::take(&mut moving) {
            // One that reads no field has no path by which a stage could hold it back.
            let is_admitted = !matches!(&stage, Stage::Operator(operator) if !operator.admits(&conjunct));
            match conjunct.renamed(&origin).filter(|_| is_admitted && !conjunct.fields().is_empty()) {
                Some(renamed) => moving.push(renamed),
                None => staying.push(conjunct),
            }
        }
        passed.extend((!staying.is_empty()).then(|| Stage::Match(Filter::all(staying))));
        passed.push(stage);
    }
    stages.extend((!moving.is_empty()).then(|| Stage::Match(Filter::all(moving))));
    stages.extend(passed.into_iter().rev());
}

/// Puts a skip or a limit before the stages that keep every row, and tells a sort of a limit.
fn push_range(stages: &mut Vec<Stage>, range: Stage) {
    let keeps_rows = |stage: &&Stage| matches!(stage, Stage::Transform(transform) if transform.keeps_rows());
    let place = stages.len() - stages.iter().rev().take_while(keeps_rows).count();
    if let Stage::Limit(mut rows) = range {
        for earlier in stages[..place].iter_mut().rev() {
            match earlier {
                Stage::Skip(skipped) => rows = rows.saturating_add(*skipped),
                Stage::Limit(_) => {}
                Stage::Sort(sort) => {
                    sort.limit = Some(sort.limit.map_or(rows, |limit| limit.min(rows)));
                    break;
                }
                _ => break,
            }
        }
    }
    stages.insert(place, range);
}
