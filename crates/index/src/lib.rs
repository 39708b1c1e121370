//! What holds of a cluster whatever is lost: who owns each pod, what each selector matches, the
//! settings in force, and how each node stands. Internal to nodeloss.

#![deny(missing_docs)]

mod dependencies;
mod index;
mod labels;
mod node_state;
mod node_status;
mod replacement;
mod settings;
mod volumes;
mod workloads;

pub use dependencies::{BlockingWebhook, ControlPlaneHosts, ControlPlanePart, Dependencies};
pub use index::{ASSUMED_STARTUP, AdmittedSpec, Index, TolerationsId};
pub use node_state::{Kubelet, NodeState, condition_taint, lasting_no_execute};
pub use node_status::{Heartbeat, InitialNodeState, dump_time};
pub use replacement::Unmodelled;
pub use settings::{Configuration, Overrides, VersionSource, configure, default_flag};
pub use volumes::{Attachment, attachment, volume};
pub use workloads::{Controller, ControllerId, Ownership, Workload, WorkloadId, ordinal};

/// Numbers distinct values in the order in which they first come: each one's number is its position.
pub type Interner<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
