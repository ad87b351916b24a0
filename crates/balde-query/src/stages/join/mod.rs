//! The stages that read another collection: `$lookup`, `$graphLookup` and `$unionWith`.

mod foreign;
mod graph;
mod lookup;
mod search;
mod sorted_copy;
mod table;
mod union;

use std::sync::Arc;

use balde_value::vector::Lanes;
use balde_value::{ByteInterner, Fields, Path, Value, Vector};

use super::nested::{self, Obstacle};
use super::{Operator, Transform};
use crate::exec::{self, BATCH_BYTES, Input, Stream};
use crate::expr::{Expr, Scope};
use crate::{Code, Context, Result, ensure};

/// Finds the documents that belong to a row.
trait Finder: Send + Sync + 'static {
    const NAME: &str;

    /// An array for each row of `keys`, which are distinct.
    fn find(&self, keys: &[Vec<Value>]) -> Result<Vec<Value>>;

    /// Whether results are shared and quick to find, so that batches need not be cut down.
    fn is_light(&self) -> bool {
        false
    }
}

/// Sets a field of each row to the documents found for it. Rows with the same keys, such as all
/// of a series, are looked up once.
struct Join<F> {
    finder: F,
    keys: Vec<Expr>,
    target: Path,
}

impl<F: Finder> Join<F> {
    fn found_for(&self, keys: &[Vector], len: usize) -> Result<Vector> {
        let varying: Vec<&Vector> = keys.iter().filter(|key| !matches!(key, Vector::Const(..))).collect();
        if let [Vector::Runs(runs)] = varying[..] {
            let per_run = |key: &Vector| match key {
                Vector::Runs(runs) => Vector::clone(&runs.values),
                constant => constant.slice(0..runs.ends.len()),
            };
            let found = self.found_for(&keys.iter().map(per_run).collect::<Vec<_>>(), runs.ends.len())?;
            return Ok(Vector::runs(runs.ends.clone(), found));
        }
        let packed: Vec<_> = varying.iter().map(|key| key.pack()).collect();
        let (mut seen, mut distinct, mut joined) = (ByteInterner::default(), Vec::new(), Vec::new());
        let code_of = |row: usize| {
            joined.clear();
            packed.iter().for_each(|key| joined.extend_from_slice(key.get(row)));
            let code = seen.intern(&joined);
            if code as usize == distinct.len() {
                distinct.push(keys.iter().map(|key| key.get(row)).collect());
            }
            code
        };
        let codes: Vec<u32> = (0..len).map(code_of).collect();
        Ok(Vector::dict(
            Lanes::from_codes(&codes, distinct.len()),
            Vector::Values(self.finder.find(&distinct)?.into()),
        ))
    }

    fn find(&self, documents: &Vector, context: &Context) -> Result<Vector> {
        let scope = Scope::new(documents, context);
        self.found_for(
            &self.keys.iter().map(|key| key.evaluate(&scope)).collect::<Result<Vec<_>>>()?,
            documents.len(),
        )
    }
}

impl<F: Finder> Transform for Join<F> {
    fn apply(&self, documents: Vector, context: &Context) -> Result<Vector> {
        Ok(nested::set(&documents, &self.target, self.find(&documents, context)?, Obstacle::Replace))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        let mut fields = wanted.clone();
        self.keys.iter().for_each(|key| key.add_fields(&mut fields));
        fields
    }
}

impl<F: Finder> Operator for Join<F> {
    fn name(&self) -> &'static str {
        F::NAME
    }

    /// Takes few rows at first, and then as many as keep the results about a batch in size.
    fn open(self: Arc<Self>, mut input: Input) -> Result<Input> {
        if self.finder.is_light() {
            return Ok(input.then(self));
        }
        let context = input.context().clone();
        let (mut waiting, mut rows, inner) = (Vector::missing(0), 4, context.clone());
        let stream = move || {
            let mut batches = vec![waiting.clone()];
            while batches.iter().map(Vector::len).sum::<usize>() < rows
                && let Some(batch) = input.next()?
            {
                batches.push(batch);
            }
            let all = Vector::concat(&batches);
            let documents = all.slice(0..rows.min(all.len()));
            waiting = all.slice(documents.len()..all.len());
            if documents.is_empty() {
                return Ok(None);
            }
            let found = self.find(&documents, &inner)?;
            rows = exec::rows_in(BATCH_BYTES, &found).min(rows * 8);
            Ok(Some(nested::set(&documents, &self.target, found, Obstacle::Replace)))
        };
        Ok(Input::from_stream(Box::new(stream), &context))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        Transform::needs(self, wanted)
    }

    fn commutes_with_filter_on(&self, path: &Path) -> bool {
        path.first().is_some_and(|name| *name != self.target[0])
    }
}

/// All documents of a stream, which must fit in the query's memory.
fn collect(mut stream: Box<dyn Stream>, context: &Context) -> Result<Vec<Value>> {
    let (mut documents, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = stream.next()? {
        let batch = batch.to_values().into_vec();
        bytes += batch.iter().map(Value::size_bytes).sum::<usize>();
        check_size(bytes, context)?;
        documents.extend(batch);
    }
    Ok(documents)
}

fn check_size(bytes: usize, context: &Context) -> Result<()> {
    let limit = context.share_bytes();
    ensure!(
        bytes <= limit,
        Code::EXCEEDED_MEMORY_LIMIT,
        "the documents that a lookup finds take over the query's {} MB",
        limit >> 20
    );
    Ok(())
}
