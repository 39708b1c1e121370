//! What the benchmarks share.

pub mod pod_spec;
pub mod targets;
pub mod variables;
