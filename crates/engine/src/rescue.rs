//! Rescue: replace a dead node's stateless pods in seconds, on a second sign beside its silence.
//!
//! Every replica keeps a table of [`Nodes`] and runs a [`Witness`], which probes the kubelets whose
//! Leases are overdue. The witnesses' reports come back through the API into [`Reports`]. From those
//! the leader's [`Rescuer`] decides what to write. All times are on the replica's own clock.

mod brakes;
mod nodes;
mod pods;
mod reports;
mod rescuer;
mod verdict;
mod witness;

use nodeloss_model::{Effect, Span, Taint};

pub use brakes::{MANY, Peers, brake, leaves_alone};
pub use nodes::{NodeFacts, Nodes, may_probe};
pub use pods::{PodState, Treatment, treatment};
pub use reports::Reports;
pub use rescuer::{Job, Notice, Reading, Rescuer, Write};
pub use verdict::{Obstacle, are_enough};
pub use witness::{MOST_FOLLOWED, Outcome, PROBE_TIMEOUT, Probe, Witness};

/// The cluster autoscaler leaves a taint with this prefix out of its templates for new nodes
/// (`cluster-autoscaler/utils/taints/taints.go` in kubernetes/autoscaler).
pub const TAINT_KEY: &str = "status-taint.cluster-autoscaler.kubernetes.io/nodeloss-rescue";

/// A Lease is late this long after its renewal interval has run out.
pub const LATE_AFTER: Span = Span::secs(1);
/// Probes begin this long after the interval has run out. A kubelet adds up to 4% to each wait
/// (`k8s.io/component-helpers/apimachinery/lease/controller.go`).
pub const DUE_AFTER: Span = Span(500);
/// A node is unreachable only once it has failed to answer for this long.
pub const UNANSWERED_FOR: Span = Span(2500);
/// From the taint to the deletions.
pub const DELETE_AFTER: Span = Span::secs(3);
/// A kubelet that is back gets this long to mark its own pods Ready.
pub const RESTORE_AFTER: Span = Span::secs(30);
/// A witness whose report has not changed for this long has stopped, or is cut off.
pub const WITNESS_GONE_AFTER: Span = Span::secs(12);

pub fn taint() -> Taint {
    Taint::new(TAINT_KEY, Effect::NoSchedule)
}
