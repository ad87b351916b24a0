//! BSON values as MongoDB orders and compares them, and vectors of such values.
//!
//! A [`Value`] is one value of any type. A [`Vector`] is many, held in the tightest form that
//! fits them; it is what the log, the page cache and the executor all pass around.

#[cfg(target_endian = "big")]
compile_error!("balde's formats are little-endian and are read in place");

pub mod bson;
pub mod codec;
mod decimal;
mod display;
mod document;
mod interner;
pub mod key;
mod number;
mod object_id;
mod order;
mod path;
pub mod simd;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod types;
mod value;
pub mod vector;

pub use codec::Malformed;
pub use decimal::{Decimal, Rounding};
pub use document::Document;
pub use interner::ByteInterner;
pub use number::{DoubleSum, double_to_i64};
pub use object_id::ObjectId;
pub use order::compare_doubles;
pub use path::{Fields, Path};
pub use types::Type;
pub use value::{Array, Regex, Str, Value};
pub use vector::Vector;
