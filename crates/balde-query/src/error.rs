//! Errors as clients receive them: MongoDB's code, and a sentence that helps to fix the request.

use std::fmt;

use balde_value::{Document, Malformed};

/// An error code. Those without a name stand for one particular check in MongoDB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

macro_rules! codes {
    ($($constant:ident = $number:literal, $name:literal;)*) => {
        impl Code {
            $(pub const $constant: Code = Code($number);)*

            pub fn name(self) -> String {
                match self.0 {
                    $($number => $name.into(),)*
                    number => format!("Location{number}"),
                }
            }
        }
    };
}

codes! {
    INTERNAL = 1, "InternalError";
    BAD_VALUE = 2, "BadValue";
    GRAPH_CONTAINS_CYCLE = 5, "GraphContainsCycle";
    FAILED_TO_PARSE = 9, "FailedToParse";
    USER_NOT_FOUND = 11, "UserNotFound";
    UNAUTHORIZED = 13, "Unauthorized";
    TYPE_MISMATCH = 14, "TypeMismatch";
    OVERFLOW = 15, "Overflow";
    INVALID_LENGTH = 16, "InvalidLength";
    PROTOCOL_ERROR = 17, "ProtocolError";
    AUTHENTICATION_FAILED = 18, "AuthenticationFailed";
    ILLEGAL_OPERATION = 20, "IllegalOperation";
    INVALID_BSON = 22, "InvalidBSON";
    NAMESPACE_NOT_FOUND = 26, "NamespaceNotFound";
    INDEX_NOT_FOUND = 27, "IndexNotFound";
    PATH_NOT_VIABLE = 28, "PathNotViable";
    ROLE_NOT_FOUND = 31, "RoleNotFound";
    CANNOT_BACKFILL_ARRAY = 34, "CannotBackfillArray";
    CONFLICTING_UPDATE = 40, "ConflictingUpdateOperators";
    CURSOR_NOT_FOUND = 43, "CursorNotFound";
    NAMESPACE_EXISTS = 48, "NamespaceExists";
    MAX_TIME_EXPIRED = 50, "MaxTimeMSExpired";
    DOLLAR_PREFIXED_FIELD = 52, "DollarPrefixedFieldName";
    INVALID_ID_FIELD = 53, "InvalidIdField";
    NOT_SINGLE_VALUE_FIELD = 54, "NotSingleValueField";
    EMPTY_FIELD_NAME = 56, "EmptyFieldName";
    COMMAND_NOT_FOUND = 59, "CommandNotFound";
    IMMUTABLE_FIELD = 66, "ImmutableField";
    CANNOT_CREATE_INDEX = 67, "CannotCreateIndex";
    INVALID_OPTIONS = 72, "InvalidOptions";
    INVALID_NAMESPACE = 73, "InvalidNamespace";
    INDEX_OPTIONS_CONFLICT = 85, "IndexOptionsConflict";
    INDEX_KEY_SPECS_CONFLICT = 86, "IndexKeySpecsConflict";
    SHUTDOWN_IN_PROGRESS = 91, "ShutdownInProgress";
    OPERATION_FAILED = 96, "OperationFailed";
    UNSATISFIABLE_WRITE_CONCERN = 100, "UnsatisfiableWriteConcern";
    NOT_EXACT_VALUE_FIELD = 111, "NotExactValueField";
    NOT_SUPPORTED = 115, "CommandNotSupported";
    VALIDATION_FAILURE = 121, "DocumentValidationFailure";
    COMMAND_FAILED = 125, "CommandFailed";
    EXCEEDED_MEMORY_LIMIT = 146, "ExceededMemoryLimit";
    VIEWS_TOO_DEEP = 165, "ViewDepthLimitExceeded";
    NOT_ON_VIEW = 166, "CommandNotSupportedOnView";
    OPTION_NOT_ON_VIEW = 167, "OptionNotSupportedOnView";
    INVALID_PIPELINE_OPERATOR = 168, "InvalidPipelineOperator";
    PARALLEL_ARRAYS = 171, "CannotIndexParallelArrays";
    QUERY_PLAN_KILLED = 175, "QueryPlanKilled";
    INVALID_INDEX_OPTION = 197, "InvalidIndexSpecificationOption";
    QUERY_FEATURE_NOT_ALLOWED = 224, "QueryFeatureNotAllowed";
    TRANSACTION_TOO_OLD = 225, "TransactionTooOld";
    PIPELINES_TOO_DEEP = 232, "MaxSubPipelineDepthExceeded";
    CONVERSION_FAILURE = 241, "ConversionFailure";
    INVALID_RESUME_TOKEN = 260, "InvalidResumeToken";
    CHANGE_STREAM_FATAL = 280, "ChangeStreamFatalError";
    HISTORY_LOST = 286, "ChangeStreamHistoryLost";
    NO_QUERY_EXECUTION_PLANS = 291, "NoQueryExecutionPlans";
    DISK_USE_NOT_ALLOWED = 292, "QueryExceededMemoryLimitNoDiskUseAllowed";
    CURSOR_IN_USE = 143, "CursorInUse";
    API_VERSION_ERROR = 322, "APIVersionError";
    API_STRICT_ERROR = 323, "APIStrictError";
    MECHANISM_UNAVAILABLE = 334, "MechanismUnavailable";
    UNSUPPORTED_OP_QUERY = 352, "UnsupportedOpQueryCommand";
    DATA_CORRUPTION = 393, "DataCorruptionDetected";
    DOCUMENT_TOO_LARGE = 10334, "BSONObjectTooLarge";
    DUPLICATE_KEY = 11000, "DuplicateKey";
    INTERRUPTED = 11601, "Interrupted";
    DATABASE_DIFFERS_IN_CASE = 13297, "DatabaseDifferCase";
    OUT_OF_DISK_SPACE = 14031, "OutOfDiskSpace";
    MISSING_FIELD = 40414, "IDLFailedToParse";
    UNKNOWN_FIELD = 40415, "IDLUnknownField";
}

impl From<i32> for Code {
    fn from(number: i32) -> Code {
        Code(number)
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// More fields for the reply, such as the key that was a duplicate.
    pub details: Document,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub fn new(code: impl Into<Code>, message: impl Into<String>) -> Error {
        // Messages quote what the client sent, which can be megabytes.
        const MAX_MESSAGE_BYTES: usize = 1000;
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push('…');
        }
        Error { code: code.into(), message, details: Document::new() }
    }

    pub fn with_details(self, details: Document) -> Error {
        Error { details, ..self }
    }
}

/// Makes an [`Error`] from a code and a format string.
#[macro_export]
macro_rules! error {
    ($code:expr, $($message:tt)+) => {
        $crate::Error::new($code, format!($($message)+))
    };
}

/// Returns an [`Error`].
#[macro_export]
macro_rules! fail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::fail!($($error)+);
        }
    };
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Error {
        let code = if malformed == Malformed::TooDeep { Code::OVERFLOW } else { Code::INVALID_BSON };
        error!(code, "invalid BSON: {malformed}")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (code {})", self.message, self.code.0)
    }
}

impl std::error::Error for Error {}
