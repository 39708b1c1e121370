//! Checks a scenario's steps against a cluster, and finds the nodes that they affect.

mod affected;
mod control_plane;
mod loss;
mod repairs;
mod witnesses;

pub(crate) use affected::{AffectedNodes, NodeClass, NodeScenario, Selected};
pub(crate) use control_plane::{add_elections, stopped_hosts};
pub use loss::{Error, Loss, require_namespace};
pub(crate) use loss::{checked_steps, not_found, require_nodes_and_pods};
