//! What holds of a cluster whatever is lost: who owns each pod, what each selector matches, the
//! settings in force, and how each node stands. Internal to nodeloss.

#![deny(missing_docs)]

mod controller;
mod dependencies;
mod importance;
mod index;
mod labels;
mod min_serving;
mod node_pools;
mod node_state;
mod node_status;
mod prerequisites;
mod quotas;
mod replacement;
mod settings;
mod volumes;
mod witnesses;
mod workloads;

pub use controller::{Controller, RestartTrigger};
pub use dependencies::{ControlPlaneHosts, ControlPlanePart, Dependencies};
pub use importance::{HIGHEST_USER_PRIORITY, Importance, Importances, Reason, Tier};
pub use index::{ASSUMED_STARTUP, AdmittedSpec, Index, TolerationsId};
pub use min_serving::Needs;
pub use node_pools::{
    Autoscaler, Certainty, HOSTNAME, NODES, NodePools, NodeStartupSource, NodeTemplate, Pool,
    PoolId,
};
pub use node_state::{Kubelet, NodeState, condition_taint, lasting_no_execute};
pub use node_status::{Heartbeat, InitialNodeState, dump_time};
pub use prerequisites::{Prerequisite, PrerequisiteId, PrerequisiteKind, Stage};
pub use quotas::{QuotaLimit, quota_limits};
pub use replacement::Unmodelled;
pub use settings::{Configuration, Overrides, VersionSource, configure, default_flag};
pub use volumes::{Attachment, LONGHORN, attachment, driver, is_freed_by_longhorn, volume};
pub use witnesses::{witness_reports, witnesses_say};
pub use workloads::{ControllerId, Ownership, Workload, WorkloadId, ordinal};

/// Numbers distinct values in the order in which they first come: each one's number is its position.
pub type Interner<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
