//! Pure functions from a cluster to a report. Internal to nodeloss.

pub mod forecast;
mod index;
mod node_state;
mod placement;
mod present;
mod settings;
mod words;
mod workloads;

pub use settings::{Configuration, Overrides, VersionSource, configure};
pub use words::{count, listed};
