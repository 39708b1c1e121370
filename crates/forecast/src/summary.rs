//! What the trials of a problem add up to: for a workload, a Service or a budget.

mod budgets;
mod cause;
pub(crate) mod cost;
mod counts;
mod services;
pub(crate) mod values;
mod workload;

pub(crate) use budgets::budget_breach;
pub(crate) use cause::{Cause, Doubt, Link, NotDeleted, Obstacle, Recovery};
pub(crate) use counts::{Counts, Handover, Quorum, ReplicaCounts, State, Subject};
pub(crate) use services::{Traffic, traffic};
pub(crate) use workload::{Summary, WorkloadImpact};
