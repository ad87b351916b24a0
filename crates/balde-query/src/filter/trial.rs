//! What lets the test of a value be a plain yes or no, though a few tests can fail or run long.

use std::cell::{Cell, OnceCell};

use crate::{Context, Error, Result};

/// How much work may pass between two checks for an interruption. A comparison is one step.
const STEPS_PER_CHECK: usize = 1024;

/// One run of a filter. It keeps the first failure, after which all answers are meaningless.
pub(crate) struct Trial<'a> {
    pub context: &'a Context,
    steps: Cell<usize>,
    failure: OnceCell<Error>,
}

impl Trial<'_> {
    pub fn run<T>(context: &Context, test: impl FnOnce(&Trial) -> T) -> Result<T> {
        let trial = Trial { context, steps: Cell::new(0), failure: OnceCell::new() };
        let answer = test(&trial);
        trial.failure.into_inner().map_or(Ok(answer), Err)
    }

    pub fn settle(&self, answer: Result<bool>) -> bool {
        answer.unwrap_or_else(|failure| {
            self.failure.get_or_init(|| failure);
            false
        })
    }

    /// Counts work that is about to be done, and says whether it is still worth doing.
    pub fn allows(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() >= STEPS_PER_CHECK && self.failure.get().is_none() {
            self.steps.set(0);
            self.settle(self.context.check().map(|()| true));
        }
        self.failure.get().is_none()
    }
}
