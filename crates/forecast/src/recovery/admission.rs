//! Webhooks that refuse a replacement, because they have no backend and cover their own pods.

use nodeloss_index::Kubelet;

use super::Simulation;
use crate::pods::Eviction;

impl Simulation<'_> {
    pub(super) fn is_refused_by_webhook(&self, pod: usize) -> bool {
        let answers = |&(host, Eviction { class, .. }): &(usize, Eviction)| {
            let node = self.timeline(self.host(host));
            let deadline = || self.given.classes.get(class).deadline(self.given.settings, node);
            match node.state_at(self.now).kubelet {
                Kubelet::Healthy => deadline().is_none_or(|at| at > self.now),
                // It stops no container, so a deleted backend still admits its own replacement.
                Kubelet::NotReady => true,
                Kubelet::Silent => false,
            }
        };
        self.origin(pod)
            .webhook
            .is_some_and(|webhook| !self.given.problem.webhooks[webhook].iter().any(answers))
    }
}
