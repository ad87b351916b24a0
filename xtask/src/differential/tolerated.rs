//! The differences from MongoDB that are let pass, each with its reason. The report counts them.

use super::case::Case;
use super::rig::Answer;

/// MaxTimeMSExpired, ExceededMemoryLimit, QueryExceededMemoryLimitNoDiskUseAllowed and BSONObjectTooLarge.
const OUT_OF_RESOURCES: [i32; 4] = [50, 146, 292, 10334];

/// Why MongoDB's reply is no reference, if it is none.
pub fn unanswered(expected: &Answer) -> Option<&'static str> {
    let code = expected.as_ref().err()?.code;
    OUT_OF_RESOURCES.contains(&code).then_some("MongoDB ran out of time or memory")
}

/// Why these two answers may differ, if they may.
pub fn difference(_case: &Case, expected: &Answer, actual: &Answer) -> Option<&'static str> {
    let _ = (expected, actual);
    None
}
