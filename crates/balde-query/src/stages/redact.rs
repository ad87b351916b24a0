//! `$redact`: its expression is evaluated for all documents at one level of nesting at once.

use balde_value::vector::Selection;
use balde_value::{Fields, Type, Value, Vector};

use super::{Stage, Transform};
use crate::expr::{Comparison, Expr, Scope, VariableId};
use crate::{Context, Parser, Result, fail};

const VERDICTS: [(&str, &str); 3] = [("KEEP", "keep"), ("PRUNE", "prune"), ("DESCEND", "descend")];

struct Redact {
    verdict: Expr,
    /// `$$CURRENT`, which field paths start from.
    current: VariableId,
}

impl Parser {
    pub(super) fn redact(&mut self, argument: &Value) -> Result<Stage> {
        let (ids, verdict) = self.with_variables(&["CURRENT"], |parser| {
            VERDICTS.iter().for_each(|(name, value)| parser.bind_constant(name, Value::from(*value)));
            parser.expression(argument)
        })?;
        Ok(Stage::transform(Redact { verdict, current: ids[0] }))
    }
}

impl Redact {
    /// The values without what is pruned in them. A document that is pruned itself is a gap.
    fn redact(&self, values: &Vector, scope: &Scope) -> Result<Vector> {
        let [documents, arrays] =
            [Type::Document, Type::Array].map(|wanted| values.has_type(&|ty| ty == wanted));
        if !documents.any() && !arrays.any() {
            return Ok(values.clone());
        }
        scope.context.check()?;
        let others = values.has_type(&|ty| ty != Type::Document && ty != Type::Array);
        Ok(Vector::union([
            (documents.clone(), self.judge(&values.filter(&documents), &scope.filter(&documents))?),
            (arrays.clone(), self.descend_into_values(&values.filter(&arrays), &scope.filter(&arrays))?),
            (others.clone(), values.filter(&others)),
        ]))
    }

    fn judge(&self, documents: &Vector, scope: &Scope) -> Result<Vector> {
        let mut inner = scope.clone();
        inner.bind(self.current, documents.clone());
        let verdicts = self.verdict.evaluate(&inner)?;
        let [kept, pruned, entered] =
            VERDICTS.map(|(_, verdict)| Comparison::EQUAL.rows(&verdicts, &verdict.into()));
        if kept.count() + pruned.count() + entered.count() < documents.len() {
            fail!(17053, "the expression of $redact must give $$KEEP, $$PRUNE or $$DESCEND");
        }
        let (inside, scope) = (documents.filter(&entered), scope.filter(&entered));
        let inside = match inside.expose_fields() {
            Vector::Docs(docs) if !docs.is_empty() => {
                let all = Selection::Range(0..docs.len());
                Vector::Docs(docs.rebuild(&all, |_, _, field| self.redact(field, &scope).map(Some))?)
            }
            _ => self.descend_into_values(&inside, &scope)?,
        };
        let gaps = Vector::missing(pruned.count());
        Ok(Vector::union([(kept.clone(), documents.filter(&kept)), (pruned, gaps), (entered, inside)]))
    }

    /// Redacts the members of documents or arrays that are not columns.
    fn descend_into_values(&self, containers: &Vector, scope: &Scope) -> Result<Vector> {
        let containers = containers.to_values();
        let (mut members, mut rows) = (Vec::new(), Vec::new());
        for (row, container) in containers.iter().enumerate() {
            members.extend(container.as_array().unwrap_or_default().iter().cloned());
            members.extend(
                container
                    .as_document()
                    .into_iter()
                    .flat_map(|fields| fields.iter())
                    .map(|(_, value)| value.clone()),
            );
            rows.resize(members.len(), row as u32);
        }
        let mut redacted = self
            .redact(&Vector::Values(members.into()), &scope.take(&rows))?
            .to_values()
            .into_vec()
            .into_iter();
        let rebuild = |container: &Value| match container {
            Value::Document(fields) => {
                Value::Document(fields.iter().map(|(name, _)| name.clone()).zip(redacted.by_ref()).collect())
            }
            _ => redacted
                .by_ref()
                .take(container.as_array().map_or(0, <[Value]>::len))
                .filter(|item| !item.is_missing())
                .collect(),
        };
        Ok(Vector::Values(containers.iter().map(rebuild).collect()))
    }
}

impl Transform for Redact {
    fn name(&self) -> &'static str {
        "$redact"
    }

    fn apply(&self, documents: Vector, context: &Context) -> Result<Vector> {
        let redacted = self.judge(&documents, &Scope::new(&documents, context))?;
        let kept = redacted.has_type(&|ty| ty != Type::Missing);
        Ok(redacted.filter(&kept))
    }

    fn needs(&self, _: &Fields) -> Fields {
        Fields::All
    }
}
