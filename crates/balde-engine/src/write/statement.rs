//! An update or a delete that has been parsed, and what it does to one document of any collection.

use std::sync::Arc;

use balde_query::{
    Batches, Code, Collator, Context, Filter, Parser, Pipeline, Result, SortKeys, Update, ensure,
};
use balde_value::{Document, Vector};

use super::{Action, Effect, Image, Modify, Write};
use crate::Hint;

pub struct Parsed<'a> {
    pub statement: &'a Modify,
    pub filter: Filter,
    pub sort: Option<SortKeys>,
    pub hint: Hint,
    /// Absent for a delete.
    update: Option<Update>,
    projection: Option<Pipeline>,
}

impl<'a> Parsed<'a> {
    /// `collator` is the collection's own.
    pub fn new(statement: &'a Modify, collator: Collator, write: &Write) -> Result<Parsed<'a>> {
        let mut parser = Parser::new(write.context.clone());
        parser.collator = statement.collation.as_ref().map_or(Ok(collator), Collator::parse)?;
        parser.bind_constants(&write.variables)?;
        let (filter, mut hint, mut sort) =
            (parser.filter(&statement.filter)?, statement.hint.clone(), statement.sort.clone());
        hint.take_natural_order(&mut sort)?;
        ensure!(
            sort.is_empty() || !statement.many,
            Code::FAILED_TO_PARSE,
            "a statement on many documents cannot have a sort"
        );
        let sort = (!sort.is_empty()).then(|| SortKeys::parse(&sort, &parser.collator)).transpose()?;
        let fields = statement.returns.as_ref().map(|(_, fields)| fields).filter(|fields| !fields.is_empty());
        let projection = fields.map(|fields| parser.projection_for(fields, &filter)).transpose()?;
        let Action::Update { specification, array_filters, constants, .. } = &statement.action else {
            return Ok(Parsed { statement, filter, sort, hint, update: None, projection });
        };
        ensure!(
            constants.is_empty() || specification.as_array().is_some(),
            51198,
            "only a pipeline can have constants"
        );
        constants.iter().for_each(|(name, value)| parser.bind_constant(name, value.clone()));
        let update = parser.update(specification, array_filters, &statement.filter, &filter)?;
        ensure!(
            !statement.many || !update.is_replacement(),
            Code::FAILED_TO_PARSE,
            "a replacement cannot be made to many documents"
        );
        Ok(Parsed { statement, filter, sort, hint, update: Some(update), projection })
    }

    pub fn is_delete(&self) -> bool {
        self.update.is_none()
    }

    pub fn kind(&self) -> balde_query::UpdateKind {
        self.update.as_ref().map(Update::kind).unwrap_or_default()
    }

    pub fn returns(&self, image: Image) -> bool {
        self.statement.returns.as_ref().is_some_and(|(wanted, _)| *wanted == image)
    }

    pub fn project(&self, document: Option<Document>, context: &Arc<Context>) -> Result<Option<Document>> {
        let (Some(projection), Some(document)) = (&self.projection, &document) else { return Ok(document) };
        let source = Batches(vec![Vector::from_values(vec![document.clone().into()])]);
        Ok(projection
            .clone()
            .open(&source, context)?
            .next()?
            .and_then(|row| row.get(0).as_document().cloned()))
    }

    /// What takes the place of a document that matched, if anything. The image is made here, since
    /// a change must not be made if its document cannot be returned.
    pub fn rewrite(
        &self,
        old: &[u8],
        effect: &mut Effect,
        context: &Arc<Context>,
    ) -> Result<Option<Vec<u8>>> {
        let before = (self.update.is_some() || self.returns(Image::Before))
            .then(|| Document::from_bytes(old))
            .transpose()?;
        let after = self
            .update
            .as_ref()
            .zip(before.as_ref())
            .map(|(update, before)| update.apply(before))
            .transpose()?;
        let new = after.as_ref().map(Document::to_bytes);
        let image =
            if self.returns(Image::After) { after } else { before.filter(|_| self.returns(Image::Before)) };
        effect.document = self.project(image, context)?;
        effect.matched += 1;
        Ok(new)
    }

    /// The document to insert when none matches, if the statement is an upsert.
    pub fn upserted(&self) -> Result<Option<Document>> {
        self.update.as_ref().filter(|_| self.statement.upserts()).map(Update::inserted).transpose()
    }
}
