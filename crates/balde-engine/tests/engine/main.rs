//! The engine against simple models, through its public interface.

mod damage;
mod harness;
mod round_trip;
mod scans;
