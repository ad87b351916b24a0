//! `$merge`: an upsert for each document of a pipeline.

use balde_query::{Code, Collator, Filter, Options, Parser, Result, Stream, ensure, error, fail};
use balde_value::{Document, ObjectId, Path, Str, Value, doc};

use super::out::target;
use super::{Action, Modify, Statement, Write};
use crate::index_spec::ID_INDEX_NAME;
use crate::ordinary::{Edit, Search};
use crate::{Collection, Database, Namespace};

pub struct Merge {
    pub(super) into: Namespace,
    on: Vec<Str>,
    variables: Document,
    /// A pipeline, or the name of a mode.
    when_matched: Value,
    when_not_matched: Str,
    pub(super) collator: Collator,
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
        let variables = variables.unwrap_or_default();
        ensure!(
            !variables.contains("new") || variables.get("new").as_str() == Some("$$ROOT"),
            51273,
            "'let' of $merge cannot give 'new' another meaning"
        );
        Ok(Merge { into, on, variables, when_matched, when_not_matched, collator: Collator::default() })
    }

    /// Fails unless `on` tells the target's documents apart. Returns whether it does so for nulls too.
    fn check_index(&self, into: Option<&Collection>) -> Result<bool> {
        let collation = self.collator.specification();
        let identifies = |index: &&Document| {
            let (key, is_id) = (index.part("key"), index.get("name").as_str() == Some(ID_INDEX_NAME));
            let is_whole = (is_id || index.contains("unique")) && !index.contains("partialFilterExpression");
            let is_on = key.len() == self.on.len() && key.iter().all(|(name, _)| self.on.contains(name));
            is_whole && is_on && index.part("collation") == collation
        };
        let indexes = into.map(|into| into.entry.index_specifications()).unwrap_or_default();
        if let Some(series) = into.and_then(|into| into.entry.definition.time_series()) {
            let key = || series.fields.meta.iter().chain([&series.fields.time]);
            let is_key = series.on_duplicate.is_some()
                && key().count() == self.on.len()
                && key().all(|name| self.on.contains(name));
            if is_key || self.on == ["_id"] {
                return Ok(true);
            }
        }
        let mut apt = indexes.iter().filter(identifies).peekable();
        ensure!(
            apt.peek().is_some() || into.is_none() && self.on == ["_id"],
            51183,
            "$merge needs a unique index on exactly the fields of 'on', with the collation of the pipeline"
        );
        Ok(into.is_none() || apt.any(|index| !index.get("sparse").is_truthy()))
    }

    pub(super) fn run(&self, database: &Database, stream: &mut dyn Stream, write: &Write) -> Result<()> {
        let into = database.collection(&self.into);
        into.as_deref().map_or(Ok(()), Collection::check_not_view)?;
        let takes_nulls = self.check_index(into.as_deref())?;
        let mut parser = Parser::new(write.context.clone());
        parser.bind_constants(&write.variables)?;
        parser.collator = self.collator.clone();
        // A mistake in the pipeline must show before anything is written, and even if nothing matches.
        if self.when_matched.as_array().is_some() {
            let names: Vec<&str> =
                self.variables.iter().map(|(name, _)| name.as_str()).chain(["new"]).collect();
            let parse = |parser: &mut Parser| {
                parser.update(&self.when_matched, &[], &Document::new(), &Filter::ALWAYS)
            };
            parser.with_variables(&names, parse)?;
        }
        while let Some(batch) = stream.next()? {
            let mut documents = batch.to_values().into_vec().into_iter().peekable();
            while documents.peek().is_some() {
                write.context.check()?;
                let collection = database.existing_or_new(&self.into)?;
                collection.check_not_view()?;
                if !collection.entry.definition.is_table() {
                    let document =
                        documents.next().and_then(|next| next.as_document().cloned()).unwrap_or_default();
                    self.merge_measurement(document, takes_nulls, &parser, database, write)?;
                    continue;
                }
                let Some(mut edit) = Edit::begin(database, &collection, &write.context)? else { continue };
                edit.validates = write.validates;
                // A few at a time, so that other writers get their turn.
                for document in documents.by_ref().take(256) {
                    let document = document.as_document().cloned().unwrap_or_default();
                    self.merge_one(document, takes_nulls, &mut edit, &parser)?;
                    edit.commit(None)?;
                }
            }
        }
        Ok(())
    }

    /// The filter for the document that `new` is to be merged with.
    fn query(&self, new: &mut Document, takes_nulls: bool) -> Result<Document> {
        if !new.contains("_id") && self.on.iter().any(|name| name == "_id") {
            new.push("_id", ObjectId::generate());
        }
        let (whole, mut query) = (Value::Document(new.clone()), Document::new());
        for name in &self.on {
            let value = Path::parse(name).iter().fold(&whole, |value, name| value.field(name));
            ensure!(
                value.as_array().is_none(),
                51185,
                "the field '{name}' that $merge matches on cannot be an array"
            );
            ensure!(
                takes_nulls || !value.is_nullish(),
                51132,
                "$merge needs a value in '{name}', whose index is sparse"
            );
            query.push(name.clone(), doc! {"$eq": value.clone().or_null()});
        }
        Ok(query)
    }

    /// The pipeline for a document that matches, and its constants. It is empty if that stays as it is.
    fn update(&self, new: &Document, parser: &Parser) -> Result<(Value, Document)> {
        let pipeline = |stage: Document| Value::from_iter([stage]);
        let specification = match self.when_matched.as_str() {
            Some("keepExisting" | "fail") => Vec::<Value>::new().into(),
            Some("replace") => pipeline(doc! {"$replaceWith": "$$new"}),
            Some(_) => {
                pipeline(doc! {"$replaceWith": doc! {"$mergeObjects": Value::from_iter(["$$ROOT", "$$new"])}})
            }
            None => self.when_matched.clone(),
        };
        let mut constants = parser.clone().evaluate_variables(&self.variables, &new.clone().into())?;
        constants.set("new", new.clone());
        Ok((specification, constants))
    }

    /// Whether a document for which `query` found nothing is inserted.
    fn inserts(&self, query: &Document) -> Result<bool> {
        ensure!(self.when_not_matched != "fail", 13113, "$merge found no document that matches {query}");
        Ok(self.when_not_matched == "insert")
    }

    fn merge_one(
        &self,
        mut new: Document,
        takes_nulls: bool,
        edit: &mut Edit,
        parser: &Parser,
    ) -> Result<()> {
        let (query, mut parser) = (self.query(&mut new, takes_nulls)?, parser.clone());
        let (record, old) =
            match (Search::new(parser.filter(&query)?).first(edit)?, self.when_matched.as_str()) {
                (None, _) if !self.inserts(&query)? => return Ok(()),
                // The index refuses it if there is a match.
                (None, _) | (_, Some("fail")) => return edit.insert(&new.to_bytes()).map(drop),
                (_, Some("keepExisting")) => return Ok(()),
                (Some(found), _) => found,
            };
        let (specification, constants) = self.update(&new, &parser)?;
        constants.into_iter().for_each(|(name, value)| parser.bind_constant(&name, value));
        let changed = parser
            .update(&specification, &[], &query, &Filter::ALWAYS)?
            .apply(&Document::from_bytes(&old)?)?
            .to_bytes();
        if changed == old { Ok(()) } else { edit.set(record, &old, Some(changed)) }
    }

    fn merge_measurement(
        &self,
        mut new: Document,
        takes_nulls: bool,
        parser: &Parser,
        database: &Database,
        write: &Write,
    ) -> Result<()> {
        let run = |statement| {
            let report = database.write(
                &Write { durable: false, attempt: None, ..write.clone() },
                &[(self.into.clone(), statement)],
            )?;
            report.first_error().map(|()| report.effects.iter().any(|(_, effect)| effect.matched > 0))
        };
        let query = self.query(&mut new, takes_nulls)?;
        let ((specification, constants), bytes) = (self.update(&new, parser)?, new.to_bytes());
        let collation = Some(self.collator.specification());
        let update = Modify {
            collation,
            ..Modify::new(query.clone(), Action::update(specification, Vec::new(), constants, false)?)
        };
        let documents = [&bytes[..]];
        if run(Statement::Modify(update))? {
            ensure!(
                self.when_matched.as_str() != Some("fail"),
                Code::DUPLICATE_KEY,
                "$merge found a document that matches {query}"
            );
        } else if self.inserts(&query)? {
            run(Statement::Insert(&documents))?;
        }
        Ok(())
    }
}
