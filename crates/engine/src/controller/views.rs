//! What the driver tells the controller, and what it is told back.

use std::sync::Arc;

use nodeloss_model::{Effect, Span, Taint, Text, Time, Toleration};

use crate::{Fault, NodeAction, NodeConditions, NodeKey, PodKey, WorkloadKey, ZoneKey};

/// A Node object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeView {
    pub zone: ZoneKey,
    pub excluded: bool,
    pub created: Time,
    pub conditions: NodeConditions,
    /// The Ready condition's `lastHeartbeatTime` and `lastTransitionTime`.
    pub status_posted: Option<Time>,
    pub ready_changed: Option<Time>,
    /// Each with its `timeAdded`.
    pub taints: Vec<(Taint, Option<Time>)>,
    /// The legacy labels that it lacks; see [`crate::labels_to_copy`].
    pub missing_labels: Vec<(&'static str, Text)>,
}

impl NodeView {
    /// Whether it has each NoExecute taint, in the order of [`Fault::ALL`].
    pub fn tainted(&self) -> [bool; 2] {
        Fault::ALL.map(|fault| self.added(fault, Effect::NoExecute).is_some())
    }

    /// The `timeAdded` of a fault's taint, if it has that taint.
    pub(super) fn added(&self, fault: Fault, effect: Effect) -> Option<Option<Time>> {
        let found = self
            .taints
            .iter()
            .find(|(taint, _)| &*taint.key == fault.key() && taint.effect == effect);
        found.map(|(_, added)| *added)
    }
}

/// A Pod object that is bound to a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodView {
    pub node: NodeKey,
    pub workload: WorkloadKey,
    pub tolerations: Arc<[Toleration]>,
    pub created: Time,
    /// When its PodScheduled condition last changed.
    pub scheduled: Option<Time>,
    pub ready: bool,
    /// Its `DisruptionTarget` condition says that it is being deleted for a taint.
    pub condemned: bool,
    pub terminating: bool,
}

/// For logs, Events and metrics.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    Decided(NodeAction),
    CountdownCancelled(PodKey),
    /// It has started afresh, as after a change of leader.
    OutageEnded {
        lasted: Span,
    },
}
