//! The commands of the `incident` crate.
