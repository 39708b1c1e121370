//! The default scheduler's filters, one file for each plugin in `pkg/scheduler/framework/plugins`.

pub(crate) mod inter_pod_affinity;
pub(crate) mod node_affinity;
pub(crate) mod node_declared_features;
pub(crate) mod node_ports;
pub(crate) mod node_resources;
pub(crate) mod pod_topology_spread;
pub(crate) mod taint_toleration;
pub(crate) mod volume_binding;
pub(crate) mod volume_restrictions;

use std::sync::Arc;

use crate::topology::Topology;
use crate::{TermId, Unschedulable};

/// A filter that looks at other pods: it counts a term's pods in each domain of a topology.
pub(crate) struct Rule {
    pub term: TermId,
    pub topology: Arc<Topology>,
    pub kind: RuleKind,
    pub reason: Unschedulable,
}

pub(crate) enum RuleKind {
    /// The domain must have none of them.
    Avoid,
    /// The domain must have one of them.
    Join {
        /// The pod is one of them itself, so it may go anywhere while there is no other.
        may_be_first: bool,
    },
    Spread(pod_topology_spread::Constraint),
}
