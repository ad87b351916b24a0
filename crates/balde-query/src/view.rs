//! A view: a pipeline on a collection, which can be read as a collection.

use std::sync::Arc;

use crate::source::scan_stream;
use crate::stages::Stage;
use crate::{Context, Filter, Parser, Pipeline, Resolved, Result, Scan, ScanRequest, Source};

pub struct View {
    stages: Vec<Stage>,
    source: Arc<dyn Source>,
}

impl Parser {
    /// Prepares for pipelines on `collection`, and returns the source to open them on.
    pub fn read_from(&mut self, collection: Resolved) -> Result<Arc<dyn Source>> {
        let Resolved { source, indexes, view_stages, .. } = collection;
        self.indexes = indexes;
        self.meta_field = source.series_fields().and_then(|series| series.meta.clone());
        if view_stages.is_empty() {
            return Ok(source);
        }
        Ok(Arc::new(View { stages: self.without_variables().pipeline(&view_stages)?.stages, source }))
    }
}

impl Pipeline {
    /// A pipeline on a view becomes one on its collection, and is optimised as a whole.
    pub(crate) fn through_view(self, source: &dyn Source) -> (Pipeline, &dyn Source) {
        match source.as_view() {
            Some(view) => (Pipeline::new([view.stages.clone(), self.stages].concat()), &*view.source),
            None => (self, source),
        }
    }
}

impl Source for View {
    fn scan(&self, request: ScanRequest, context: &Arc<Context>) -> Result<Box<dyn Scan>> {
        let rows =
            Pipeline::new(vec![Stage::Match(request.filter)]).open_for(self, request.fields, context)?;
        Ok(scan_stream(rows, Filter::ALWAYS, context))
    }

    fn size_bytes(&self) -> Option<usize> {
        self.source.size_bytes()
    }

    fn as_view(&self) -> Option<&View> {
        Some(self)
    }
}
