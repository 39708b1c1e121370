//! The commands of the `triage` crate.
