//! Pure functions from a cluster to a report. Internal to nodeloss.

pub mod forecast;
pub mod index;
pub mod node_state;
mod placement;
pub mod present;
mod settings;
mod words;
pub mod workloads;

pub use placement::why_pending;
pub use settings::{Configuration, Overrides, VersionSource, configure};
pub use words::{count, listed};
