//! The reports of the `incident` crate.
