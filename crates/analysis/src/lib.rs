//! Pure functions from a cluster to a report. Internal to nodeloss.

pub mod drain;
pub mod forecast;
pub mod index;
pub mod node_state;
mod overlay;
mod placement;
pub mod policy;
pub mod present;
mod replacement;
mod settings;
pub mod sweep;
mod words;
pub mod workloads;

pub use forecast::{FORCE_DETACH, deletion_lags};
pub use overlay::overlay;
pub use placement::{Attachment, attachment, why_pending};
pub use replacement::Unmodelled;
pub use settings::{Configuration, Overrides, VersionSource, configure, default_flag};
pub use words::{count, listed};
