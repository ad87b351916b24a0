//! The engine against simple models, through its public interface.

mod buckets;
mod changes;
mod clock;
mod collation_keys;
mod damage;
mod duplicates;
mod harness;
mod ordinary;
mod power_loss;
mod rebuild;
mod rollups;
mod round_trip;
mod scans;
