//! `$sample`: the rows with the lowest random keys. That is a sort with a limit, which runs on
//! all cores and can spill.

use balde_value::vector::{Docs, Ints, Lanes};
use balde_value::{Fields, Path, Type, Value, Vector, doc};

use super::reshape::ReplaceRoot;
use super::{Stage, Transform};
use crate::expr::Expr;
use crate::sort::{Sort, SortKeys};
use crate::{Collator, Context, Options, Parser, Result, error};

impl Parser {
    pub(super) fn sample(&mut self, argument: &Value) -> Result<Vec<Stage>> {
        let mut options = Options::of("$sample", argument, 28745)?;
        let size = options.take("size").as_f64().filter(|&size| size >= 1.0);
        let size = size.ok_or_else(|| error!(28747, "$sample needs 'size', a positive number"))? as usize;
        options.finish_with(28748)?;
        Ok(vec![
            Stage::transform(RandomKeys),
            Stage::Sort(Sort { keys: SortKeys::parse(&doc! {"key": 1}, &Collator::default())?, limit: None }),
            Stage::Limit(size),
            Stage::transform(ReplaceRoot(Expr::Field(Path::parse("row")))),
        ])
    }
}

/// Gives `{key, row}` for each row.
struct RandomKeys;

impl Transform for RandomKeys {
    fn name(&self) -> &'static str {
        "$sample"
    }

    fn apply(&self, documents: Vector, _: &Context) -> Result<Vector> {
        let mut rng = fastrand::Rng::new();
        let keys = Lanes::U64((0..documents.len()).map(|_| rng.u64(..) >> 1).collect());
        let keys = Vector::Ints(Ints { ty: Type::Int64, base: 0, lanes: keys });
        Ok(Vector::Docs(Docs::new(documents.len(), [("key".into(), keys), ("row".into(), documents)])))
    }

    fn needs(&self, wanted: &Fields) -> Fields {
        wanted.get("row").cloned().unwrap_or(Fields::NONE)
    }
}
