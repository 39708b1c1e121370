//! The pods on the failing nodes, and when each is marked not Ready, deleted and gone.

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
pub(crate) use deletion::{Deletion, DeletionCause, Lags, TaintKey};
pub(crate) use displaced::{DisplacedPods, Eviction};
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
    /// The webhooks that some replacement must pass, and that are left with no backend. The worst
    /// come first.
    pub closed_webhooks: Vec<usize>,
}

impl<'a> ResolvedScenario<'a> {
    pub fn new(
        baseline: &'a Baseline<'a>,
        classes: &'a EvictionClasses<'a>,
        affected: AffectedNodes,
        nodes: Arc<NodeTrials>,
    ) -> Self {
        let (index, webhooks) = (baseline.index, &baseline.dependencies.webhooks);
        let displaced = DisplacedPods::new(index, classes, &affected, &nodes);
        let is_closed = |webhook: &usize| {
            let is_out = |pod: &PodId| displaced.contains(*pod) || !index.pod(*pod).ready;
            let must_pass = |pod: &PodId| {
                index.replaces(*pod).looks_for_nodes() && webhooks[*webhook].covers(index, *pod)
            };
            webhooks[*webhook].backends.iter().all(is_out)
                && displaced.unfinished.iter().any(must_pass)
        };
        let mut closed_webhooks: Vec<usize> = (0..webhooks.len()).filter(is_closed).collect();
        closed_webhooks.sort_by_key(|webhook| !webhooks[*webhook].blocks_itself);
        let followed = FollowedPods::new(baseline, &affected.scenario, &displaced);
        Self { baseline, index, classes, affected, nodes, displaced, followed, closed_webhooks }
    }

    /// The worst closed webhook that the pod's replacement must pass.
    pub fn webhook_for(&self, pod: PodId) -> Option<usize> {
        let webhooks = &self.baseline.dependencies.webhooks;
        self.closed_webhooks
            .iter()
            .copied()
            .find(|webhook| webhooks[*webhook].covers(self.index, pod))
    }

    /// Whether the pod, or its replacement, may come to look for a node.
    pub fn competes(&self, pod: PodId) -> bool {
        self.index.node_of(pod).is_none()
            || self.index.replaces(pod).looks_for_nodes() && self.displaced.contains(pod)
    }
}
