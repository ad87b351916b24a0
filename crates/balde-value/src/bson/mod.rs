//! BSON on the wire: checking it, walking it in place, and converting it to and from values.

pub mod column;
mod read;
mod simple8b;
mod write;

pub use read::{Element, Elements, RawValue, split_document};
pub(crate) use read::{document_body, string_body, value_size};
pub use write::{write_document, write_element, write_framed, write_payload};

/// The largest document that users can store or receive.
pub const MAX_DOCUMENT_BYTES: usize = 16 * 1024 * 1024;

/// How deeply documents and arrays may nest in a stored document.
pub const MAX_STORED_DEPTH: usize = 180;

/// How deeply they may nest in a message, which wraps stored documents in a command.
pub const MAX_MESSAGE_DEPTH: usize = 200;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Generator;
    use crate::{Document, Malformed, Value, doc};

    #[test]
    fn random_documents_round_trip_through_the_bson_crate() {
        let mut generator = Generator::new(1);
        for _ in 0..500 {
            let document = generator.document(3);
            let bytes = document.to_bytes();
            let theirs = ::bson::RawDocumentBuf::from_bytes(bytes.clone()).unwrap();
            let mut rebuilt = ::bson::RawDocumentBuf::new();
            for field in &theirs {
                let (name, value) = field.unwrap();
                rebuilt.append(name, value);
            }
            assert_eq!(rebuilt.as_bytes(), bytes);
            assert!(Value::from(Document::from_bytes(&bytes).unwrap()).is_identical(&document.into()));
        }
    }

    #[test]
    fn damaged_documents_are_refused_by_checking_and_reading_alike() {
        let mut generator = Generator::new(2);
        for _ in 0..5000 {
            let mut bytes = generator.document(2).to_bytes();
            let at = generator.rng.usize(..bytes.len());
            bytes[at] = generator.rng.u8(..);
            let checked = RawValue::document(&bytes).validate(MAX_MESSAGE_DEPTH);
            assert_eq!(checked.is_ok(), Document::from_bytes(&bytes).is_ok());
        }
    }

    #[test]
    fn nesting_is_limited() {
        let nested = (1..10).fold(doc! {}, |inner, _| doc! {"a": inner}).to_bytes();
        assert_eq!(RawValue::document(&nested).validate(10), Ok(()));
        assert_eq!(RawValue::document(&nested).validate(9), Err(Malformed::TooDeep));
    }
}
