//! `$merge`: an upsert for each document of a pipeline.

use balde_query::{Code, Filter, Options, Parser, Result, Stream, ensure, error, fail};
use balde_value::{Document, ObjectId, Path, Str, Value, doc};

use super::Write;
use super::out::target;
use crate::database::Storage;
use crate::ordinary::{Edit, Search};
use crate::{Database, Namespace};

pub struct Merge {
    into: Namespace,
    on: Vec<Str>,
    variables: Document,
    /// A pipeline, or the name of a mode.
    when_matched: Value,
    when_not_matched: Str,
}

impl Merge {
    pub(super) fn parse(database: &Str, argument: &Value) -> Result<Merge> {
        let short = doc! {"into": argument.clone()}.into();
        let mut options =
            Options::of("$merge", if argument.as_str().is_some() { &short } else { argument }, 51182)?;
        let (into, rest) = target(database, "$merge", &options.take("into"))?;
        rest.finish()?;
        let on = Some(options.take("on")).filter(|on| !on.is_missing()).unwrap_or_else(|| "_id".into());
        let on: Option<Vec<Str>> = on
            .as_array()
            .unwrap_or(std::slice::from_ref(&on))
            .iter()
            .map(|name| name.as_str().map(Str::from))
            .collect();
        let on = on
            .filter(|on| !on.is_empty())
            .ok_or_else(|| error!(51186, "'on' of $merge takes a field's name, or an array of them"))?;
        let variables = options.document("let")?;
        let when_matched = Some(options.take("whenMatched"))
            .filter(|mode| !mode.is_missing())
            .unwrap_or_else(|| "merge".into());
        let when_not_matched = options.string("whenNotMatched")?.unwrap_or_else(|| "insert".into());
        options.finish()?;

        ensure!(
            ["insert", "discard", "fail"].contains(&when_not_matched.as_str()),
            Code::BAD_VALUE,
            "{when_not_matched:?} is not a value of whenNotMatched"
        );
        match when_matched.as_str() {
            Some("merge" | "replace") => {}
            Some("keepExisting" | "fail") => {
                ensure!(
                    when_not_matched == "insert",
                    51181,
                    "whenMatched: {when_matched} goes only with whenNotMatched: \"insert\""
                );
            }
            None if when_matched.as_array().is_some() => {}
            _ => fail!(Code::BAD_VALUE, "{when_matched} is not a value of whenMatched"),
        }
        ensure!(
            variables.is_none() || when_matched.as_array().is_some(),
            51199,
            "'let' of $merge needs a pipeline in whenMatched"
        );
        Ok(Merge { into, on, variables: variables.unwrap_or_default(), when_matched, when_not_matched })
    }

    fn check_index(&self, indexes: &[Document]) -> Result<()> {
        let identifies = |index: &Document| {
            let key = index.get("key").as_document().cloned().unwrap_or_default();
            let is_whole = index.contains("unique") && !index.contains("partialFilterExpression");
            is_whole && key.len() == self.on.len() && self.on.iter().all(|name| key.contains(name))
        };
        ensure!(
            self.on == ["_id"] || indexes.iter().any(identifies),
            51183,
            "$merge needs a unique index on exactly the fields of 'on'"
        );
        Ok(())
    }

    pub(super) fn run(&self, database: &Database, stream: &mut dyn Stream, write: &Write) -> Result<()> {
        self.check_index(
            &database
                .collection(&self.into)
                .map(|into| into.entry.index_specifications())
                .unwrap_or_default(),
        )?;
        let mut parser = Parser::new(write.context.clone());
        parser.bind_constants(&write.variables)?;
        while let Some(batch) = stream.next()? {
            let mut documents = batch.to_values().into_vec().into_iter().peekable();
            while documents.peek().is_some() {
                write.context.check()?;
                let collection = database.existing_or_new(&self.into)?;
                collection.check_not_view()?;
                ensure!(
                    matches!(collection.storage, Storage::Table(_)),
                    Code::NOT_SUPPORTED,
                    "balde does not support $merge into a time series"
                );
                let Some(mut edit) = Edit::begin(database, &collection, &write.context)? else { continue };
                (edit.validates, parser.collator) = (write.validates, edit.schema.collator.clone());
                // A few at a time, so that other writers get their turn.
                for document in documents.by_ref().take(256) {
                    self.merge_one(document.as_document().cloned().unwrap_or_default(), &mut edit, &parser)?;
                    edit.commit(None)?;
                }
            }
        }
        Ok(())
    }

    fn merge_one(&self, mut new: Document, edit: &mut Edit, parser: &Parser) -> Result<()> {
        if !new.contains("_id") && self.on.iter().any(|name| name == "_id") {
            new.push("_id", ObjectId::generate());
        }
        let (whole, mut query, mut parser) = (Value::Document(new.clone()), Document::new(), parser.clone());
        for name in &self.on {
            let value = Path::parse(name).iter().fold(&whole, |value, name| value.field(name));
            ensure!(
                value.as_array().is_none(),
                51185,
                "the field '{name}' that $merge matches on cannot be an array"
            );
            query.push(name.clone(), doc! {"$eq": value.clone().or_null()});
        }
        let Some((record, old)) = Search::new(parser.filter(&query)?).first(edit)? else {
            return match self.when_not_matched.as_str() {
                "insert" => edit.insert(&new.to_bytes()).map(drop),
                "discard" => Ok(()),
                _ => fail!(13113, "$merge found no document that matches {query}"),
            };
        };
        let pipeline = |stage: Document| Value::from_iter([stage]);
        let specification = match self.when_matched.as_str() {
            Some("keepExisting") => return Ok(()),
            Some("fail") => return edit.insert(&new.to_bytes()).map(drop),
            Some("replace") => pipeline(doc! {"$replaceWith": "$$new"}),
            Some(_) => {
                pipeline(doc! {"$replaceWith": doc! {"$mergeObjects": Value::from_iter(["$$ROOT", "$$new"])}})
            }
            None => self.when_matched.clone(),
        };
        parser.bind_constant("new", whole.clone());
        parser.bind_from(&self.variables, &whole)?;
        let changed = parser
            .update(&specification, &[], &query, &Filter::ALWAYS)?
            .apply(&Document::from_bytes(&old)?)?
            .to_bytes();
        if changed == old { Ok(()) } else { edit.set(record, Some(&old), Some(changed)) }
    }
}
