//! The commands of the `check` crate.
