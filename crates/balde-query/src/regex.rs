//! Regular expressions: PCRE2, as in MongoDB, with MongoDB's options.
//!
//! PCRE2 bounds the backtracking and the stack of each match. A match that reaches a bound has no
//! answer, so it is an error.

use std::ops::Range;

use crate::{Error, Result, ensure, error, fail};

/// The most stack that one match may use. It is reserved per thread, and touched only as needed.
const MAX_STACK_BYTES: usize = 8 << 20;

pub(crate) struct Regex(pcre2::bytes::Regex);

/// Where a match and its groups lie in the text. Every range is on character boundaries.
pub(crate) struct Captures {
    pub whole: Range<usize>,
    /// None for a group that took no part in the match.
    pub groups: Vec<Option<Range<usize>>>,
}

fn match_error(cause: pcre2::Error) -> Error {
    error!(51156, "the regular expression is too costly to match against this text ({cause})")
}

impl Regex {
    pub fn new(pattern: &str, options: &str) -> Result<Regex> {
        ensure!(!pattern.contains('\0'), 51109, "a regular expression cannot hold a NUL");
        let mut builder = pcre2::bytes::RegexBuilder::new();
        builder.utf(true).jit_if_available(true).max_jit_stack_size(Some(MAX_STACK_BYTES));
        for option in options.chars() {
            match option {
                'i' => builder.caseless(true),
                'm' => builder.multi_line(true),
                's' => builder.dotall(true),
                'x' => builder.extended(true),
                // Text is always UTF-8.
                'u' => continue,
                _ => fail!(51108, "{option:?} is not an option of a regular expression: use i, m, s, u or x"),
            };
        }
        let compiled = builder.build(pattern);
        compiled.map(Regex).map_err(|cause| error!(51091, "the regular expression is invalid ({cause})"))
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.0.is_match(text.as_bytes()).map_err(match_error)
    }

    /// The first match at or after the byte `start`, which is on a character boundary.
    pub fn captures_at(&self, text: &str, start: usize) -> Result<Option<Captures>> {
        let mut locations = self.0.capture_locations();
        let found = self.0.captures_read_at(&mut locations, text.as_bytes(), start).map_err(match_error)?;
        let Some(found) = found else { return Ok(None) };
        let whole = found.start()..found.end();
        let groups: Vec<_> =
            (1..locations.len()).map(|group| locations.get(group).map(|(start, end)| start..end)).collect();
        // `\C` matches one byte.
        let is_text = groups.iter().flatten().chain([&whole]).all(|range| text.get(range.clone()).is_some());
        ensure!(is_text, 51156, "the regular expression matched only part of a character");
        Ok(Some(Captures { whole, groups }))
    }
}
