//! The functions that slide. Each costs constant or logarithmic time a row, beside its result.

pub mod covariance;
pub mod deviation;
pub mod ends;
pub mod extreme;
pub mod lists;
mod percentile;
mod slider;
pub mod slope;
pub mod total;
