//! What the sweep's benchmark and the controller's share.

pub mod pod_spec;
pub mod targets;
pub mod variables;
