//! Values as they appear in messages, in the notation of the MongoDB shell.

use std::fmt::{self, Debug, Display, Formatter};

use crate::{Document, Value};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Value::Missing | Value::MinKey | Value::Undefined | Value::Null | Value::MaxKey => {
                f.write_str(self.ty().name())
            }
            Value::Int32(n) => write!(f, "{n}"),
            Value::Int64(n) => write!(f, "Long({n})"),
            Value::Double(d) => write!(f, "{d:?}"),
            Value::Decimal(d) => write!(f, "Decimal128(\"{d}\")"),
            Value::String(text) => write!(f, "{text:?}"),
            Value::Symbol(text) => write!(f, "Symbol({text:?})"),
            Value::Document(document) => write!(f, "{document}"),
            Value::Array(items) => f.debug_list().entries(items).finish(),
            Value::Binary(subtype, bytes) => write!(f, "BinData({subtype}, {bytes:02x?})"),
            Value::ObjectId(id) => write!(f, "ObjectId(\"{id}\")"),
            Value::Bool(b) => write!(f, "{b}"),
            Value::Date(ms) => write!(f, "Date({ms})"),
            Value::Timestamp(stamp) => write!(f, "Timestamp({}, {})", stamp >> 32, *stamp as u32),
            Value::Regex(regex) => write!(f, "/{}/{}", regex.pattern, regex.options),
            Value::DbPointer(pointer) => write!(f, "DBPointer({:?}, \"{}\")", pointer.0, pointer.1),
            Value::JavaScript(code) => write!(f, "Code({code:?})"),
            Value::JavaScriptWithScope(code) => write!(f, "Code({:?}, {})", code.0, code.1),
        }
    }
}

impl Display for Document {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Debug for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Debug for Document {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
