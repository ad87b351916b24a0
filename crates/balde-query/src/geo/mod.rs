//! Geospatial queries, on the sphere for GeoJSON and on the plane for legacy pairs.
//!
//! All of them scan. An index says only which field `$geoNear` means.

mod near;
mod plane;
mod points;
mod region;
mod shape;
mod sphere;

pub(crate) use self::near::is_near;
pub use self::region::Region;
pub use self::shape::check_locations;
