//! The pods on the failing nodes, and when each is marked not Ready, deleted and gone.

mod blockers;
mod deletion;
mod displaced;
mod eviction_class;
mod followed;
mod status;

use std::sync::Arc;

use nodeloss_index::Index;
use nodeloss_model::PodId;

use crate::baseline::Baseline;
use crate::nodes::NodeTrials;
use crate::scenario::AffectedNodes;
pub(crate) use blockers::Blockers;
pub(crate) use deletion::{Deletion, DeletionCause, Lags, TaintKey, TolerationId};
pub(crate) use displaced::{Batch, DisplacedPods, Eviction};
pub(crate) use eviction_class::{EvictionClass, EvictionClasses};
pub(crate) use followed::FollowedPods;
pub(crate) use status::{PodStatus, Statuses};

/// One scenario on one cluster: its nodes' trials, and the pods that it can change.
pub(crate) struct ResolvedScenario<'a> {
    pub baseline: &'a Baseline<'a>,
    pub index: &'a Index<'a>,
    pub classes: &'a EvictionClasses<'a>,
    pub affected: AffectedNodes,
    pub nodes: Arc<NodeTrials>,
    pub displaced: DisplacedPods,
    pub followed: FollowedPods,
    pub blockers: Blockers,
}

impl<'a> ResolvedScenario<'a> {
    pub fn new(
        baseline: &'a Baseline<'a>,
        classes: &'a EvictionClasses<'a>,
        affected: AffectedNodes,
        nodes: Arc<NodeTrials>,
    ) -> Self {
        let index = baseline.index;
        let displaced = DisplacedPods::new(index, classes, &affected, &nodes);
        let followed = FollowedPods::new(baseline, &affected.scenario, &displaced);
        let blockers = Blockers::new(baseline, &displaced, &followed);
        Self { baseline, index, classes, affected, nodes, displaced, followed, blockers }
    }

    /// Follows these pods too, which the scheduler may preempt.
    pub fn add_victims(&mut self, victims: impl IntoIterator<Item = PodId>) {
        self.followed.add_victims(self.index, victims);
        self.blockers = Blockers::new(self.baseline, &self.displaced, &self.followed);
    }

    /// Whether the pod is on a failing node, or may be preempted.
    pub fn may_lose(&self, pod: PodId) -> bool {
        self.displaced.contains(pod) || self.followed.victims.contains(&pod)
    }

    /// Whether the pod, or its replacement, may come to look for a node.
    pub fn competes(&self, pod: PodId) -> bool {
        self.index.node_of(pod).is_none()
            || self.index.replaces(pod).looks_for_nodes() && self.may_lose(pod)
    }
}
