//! The one case in which the scheduler's scores are known: when only load can decide.

use nodeloss_model::Effect;

use super::{Applicant, Attempt};
use crate::index::NodeId;

/// What `NodeResourcesFit` scores a pod as asking for, if it asks for none.
const UNSTATED: [(&str, i64); 2] = [("cpu", 100), ("memory", 200 << 20)];
/// Each of the two scores is rounded down to a whole point.
const ROUNDING: f64 = 2.0;

impl Attempt<'_> {
    /// Whether the default scheduler is sure to score `better` above `worse`.
    pub fn surely_prefers(&self, better: NodeId, worse: NodeId) -> bool {
        let Applicant { index, pod, moment } = self.applicant;
        let mut siblings =
            index.workload(pod).pods.iter().flat_map(|own| moment.layout.seats(index, *own));
        let is_shunned = index
            .node(better)
            .taints
            .iter()
            .any(|(taint, _)| taint.effect == Effect::PreferNoSchedule);
        // Images, preferences and the default spreading of siblings can each outweigh load.
        !index.node(worse).has_images
            && !index.pod(pod).spec.has_preferences
            && !is_shunned
            && siblings.all(|seat| seat.terminating)
            && self.load_score(better) > self.load_score(worse) + ROUNDING
    }

    /// `LeastAllocated` plus `BalancedAllocation`, in `pkg/scheduler/framework/plugins/noderesources`.
    fn load_score(&self, node: NodeId) -> f64 {
        let Applicant { index, pod, moment } = self.applicant;
        let used = |resource: &str, unstated: i64| {
            let pods = moment.layout.pods_on(index, node).chain([pod]);
            let requests = pods.map(|pod| index.pod(pod).spec.requests.get(resource));
            let total: f64 =
                requests.map(|amount| if amount == 0 { unstated } else { amount } as f64).sum();
            (total / index.node(node).allocatable.get(resource) as f64).min(1.0)
        };
        let scored = UNSTATED.map(|(resource, unstated)| used(resource, unstated));
        let stated = UNSTATED.map(|(resource, _)| used(resource, 0));
        100.0 * (2.0 - (scored[0] + scored[1]) / 2.0 - (stated[0] - stated[1]).abs() / 2.0)
    }
}
