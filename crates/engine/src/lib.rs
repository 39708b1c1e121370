//! The rules of node loss, with no I/O, clock or thread. Internal to nodeloss.
//!
//! Two state machines mirror upstream's two controllers, and like them meet only through the
//! cluster: [`Lifecycle`] marks silent nodes Unknown and taints them, and [`Eviction`] turns taints
//! into deletions. A driver gives each one facts with `now`, which never goes backwards, drains
//! its actions, and asks when to wake it. For a real cluster, where writes fail and watches lag,
//! [`controller::Controller`] joins the two. [`fencing`] and [`rescue`] are nodeloss's own.

mod admission;
pub mod built_ins;
mod conditions;
mod conflicts;
pub mod control_plane;
pub mod controller;
pub mod disruption;
mod eviction;
pub mod fencing;
mod health;
pub mod heartbeat;
mod lifecycle;
mod limiter;
mod mass_failure;
pub mod policy;
pub mod rescue;
mod toleration;
mod zone;

pub use admission::{add_daemon_tolerations, add_default_tolerations, static_pod_toleration};
pub use conditions::{
    Fault, NodeConditions, is_condition_taint, is_controllers_taint, labels_to_copy,
};
pub use conflicts::ConflictDetector;
pub use eviction::{DatedTaint, Deletion, Eviction, Pause, REQUESTS_PER_EVICTION};
pub use lifecycle::{Lifecycle, NodeAction, NodeFacts, Reason};
pub use mass_failure::{is_mass_failure, stays_ready_in_mass_failure};
pub use toleration::{Stay, first_match, stay, tolerates};
pub use zone::{Pace, ZoneHealth, ZoneState};

/// The driver's number for a node. Numbers should be small and dense.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeKey(pub usize);

/// The driver's number for a pod. A pod re-created under the same name gets a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodKey(pub usize);

/// The driver's number for a zone. Numbers should be small and dense.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ZoneKey(pub usize);

/// The driver's number for a workload. The pods of one Deployment, for example, share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadKey(pub u64);
