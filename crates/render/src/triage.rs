//! The reports of the `triage` crate.
