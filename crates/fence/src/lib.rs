//! Runs fence agents, and says what a fence by hand will do. Internal to nodeloss.

pub mod agent;
pub mod check;
pub mod plan;
