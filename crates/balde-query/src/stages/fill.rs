//! `$fill`: window functions for the outputs that have a method, and then `$ifNull` for those
//! that have a value.

use balde_value::{Document, Path, Str, Value, doc};

use crate::expr::Expr;
use crate::parser::parse_path;
use crate::stages::Stage;
use crate::{Code, Options, Parser, Result, ensure, fail};

/// An object with the values at `paths`, each in its place. They agree on their first `depth` names.
fn key_of_fields(paths: &[&Path], depth: usize) -> Expr {
    if let Some(&whole) = paths.iter().find(|path| path.len() == depth) {
        return Expr::Field(whole.clone());
    }
    let mut fields: Vec<(Str, Expr)> = Vec::new();
    for name in paths.iter().map(|path| &path[depth]) {
        if fields.iter().all(|(field, _)| field != name) {
            let inside: Vec<&Path> = paths.iter().copied().filter(|path| path[depth] == *name).collect();
            fields.push((name.clone(), key_of_fields(&inside, depth + 1)));
        }
    }
    Expr::Object(fields)
}

impl Parser {
    pub(crate) fn fill(&mut self, argument: &Value) -> Result<Vec<Stage>> {
        let mut options = Options::of("$fill", argument, Code::FAILED_TO_PARSE)?;
        let (key, fields) = (options.take("partitionBy"), options.array("partitionByFields")?);
        let (sort, output) = (options.document("sortBy")?, options.required("output", Options::document)?);
        options.finish()?;
        ensure!(!output.is_empty(), 6050203, "$fill needs at least one output");
        let key = self.fill_key(&key, fields)?;

        let (mut by_method, mut by_value) = (Document::new(), Document::new());
        for (name, how) in output.iter() {
            let mut options = Options::of(&format!("the output '{name}' of $fill"), how, 6050200)?;
            let (method, value) = (options.string("method")?, options.take("value"));
            options.finish()?;
            let field = Value::from(format!("${name}"));
            match (method.as_deref(), value) {
                (None, Value::Missing) => {}
                (None, value) => {
                    by_value.push(name.clone(), doc! {"$ifNull": Value::from_iter([field, value])})
                }
                (Some("locf"), Value::Missing) => by_method.push(name.clone(), doc! {"$locf": field}),
                (Some("linear"), Value::Missing) => by_method.push(name.clone(), doc! {"$linearFill": field}),
                (Some(method), Value::Missing) => {
                    fail!(6050202, "the method of $fill is 'locf' or 'linear', not '{method}'")
                }
                (Some(_), _) => {
                    fail!(6050201, "the output '{name}' of $fill takes a method or a value, not both")
                }
            }
        }
        let mut stages =
            if by_method.is_empty() { Vec::new() } else { self.window_stages(key, sort, &by_method)? };
        if !by_value.is_empty() {
            stages.push(Stage::transform(self.added_fields(&by_value)?));
        }
        Ok(stages)
    }

    fn fill_key(&mut self, key: &Value, fields: Option<Vec<Value>>) -> Result<Expr> {
        const MAX_FIELDS: usize = 1000;
        let Some(fields) = fields else {
            let is_valid = key.is_nullish() || matches!(key, Value::String(_) | Value::Document(_));
            ensure!(
                is_valid,
                Code::TYPE_MISMATCH,
                "'partitionBy' of $fill must be a string or an object, not {}",
                key.ty()
            );
            return self.expression(key);
        };
        ensure!(key.is_nullish(), 6050204, "$fill takes 'partitionBy' or 'partitionByFields', not both");
        ensure!(
            fields.len() <= MAX_FIELDS,
            Code::BAD_VALUE,
            "$fill cannot partition by over {MAX_FIELDS} fields"
        );
        let path = |field: &Value| match field.as_str() {
            Some(dotted) => parse_path(dotted),
            None => {
                fail!(Code::TYPE_MISMATCH, "'partitionByFields' of $fill must be strings, not {}", field.ty())
            }
        };
        let paths = fields.iter().map(path).collect::<Result<Vec<_>>>()?;
        Ok(key_of_fields(&paths.iter().collect::<Vec<_>>(), 0))
    }
}
