//! Writing values as BSON.

use std::io::Write;

use super::Element;
use crate::{Document, Type, Value};

fn write_with_size<R>(out: &mut Vec<u8>, contents: impl FnOnce(&mut Vec<u8>) -> R) -> R {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let result = contents(out);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_le_bytes());
    result
}

/// Writes a document or an array around the elements that `elements` appends.
pub fn write_framed<R>(out: &mut Vec<u8>, elements: impl FnOnce(&mut Vec<u8>) -> R) -> R {
    write_with_size(out, |out| {
        let result = elements(out);
        out.push(0);
        result
    })
}

impl Element<'_> {
    pub fn write(self, out: &mut Vec<u8>) {
        out.push(self.value.ty as u8);
        out.extend_from_slice(self.name);
        out.push(0);
        out.extend_from_slice(self.value.bytes);
    }
}

pub fn write_document(out: &mut Vec<u8>, document: &Document) {
    write_framed(out, |out| document.iter().for_each(|(name, value)| write_element(out, name, value)));
}

/// Writes a field, unless its value is missing.
pub fn write_element(out: &mut Vec<u8>, name: &str, value: &Value) {
    if !value.is_missing() {
        out.push(value.ty() as u8);
        write_cstring(out, name);
        write_payload(out, value);
    }
}

fn write_cstring(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(text.as_bytes());
    out.push(0);
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(&(text.len() as u32 + 1).to_le_bytes());
    write_cstring(out, text);
}

/// Writes a value without its type and name.
pub fn write_payload(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Missing | Value::MinKey | Value::Undefined | Value::Null | Value::MaxKey => {}
        Value::Int32(n) => out.extend_from_slice(&n.to_le_bytes()),
        Value::Int64(n) | Value::Date(n) => out.extend_from_slice(&n.to_le_bytes()),
        Value::Timestamp(n) => out.extend_from_slice(&n.to_le_bytes()),
        Value::Double(d) => out.extend_from_slice(&d.to_le_bytes()),
        Value::Decimal(d) => out.extend_from_slice(&d.to_bytes()),
        Value::ObjectId(id) => out.extend_from_slice(&id.0),
        Value::Bool(b) => out.push((*b).into()),
        Value::String(text) | Value::Symbol(text) | Value::JavaScript(text) => write_string(out, text),
        Value::Document(document) => write_document(out, document),
        Value::Array(items) => write_framed(out, |out| {
            for (index, item) in items.iter().enumerate() {
                out.push(if item.is_missing() { Type::Null } else { item.ty() } as u8);
                write!(out, "{index}\0").expect("a Vec accepts every write");
                write_payload(out, item);
            }
        }),
        Value::Binary(subtype, bytes) => {
            out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            out.push(*subtype);
            out.extend_from_slice(bytes);
        }
        Value::Regex(regex) => {
            write_cstring(out, &regex.pattern);
            write_cstring(out, &regex.options);
        }
        Value::DbPointer(pointer) => {
            write_string(out, &pointer.0);
            out.extend_from_slice(&pointer.1.0);
        }
        Value::JavaScriptWithScope(code) => write_with_size(out, |out| {
            write_string(out, &code.0);
            write_document(out, &code.1);
        }),
    }
}

impl Document {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_document(&mut bytes, self);
        bytes
    }
}
