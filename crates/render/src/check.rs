//! The reports of the `check` crate.
