//! Which PodDisruptionBudgets a loss breaks. None stops it: taint eviction is a plain delete.

use std::collections::BTreeMap;

use nodeloss_index::Index;
use nodeloss_model::{Budget, PodId};

use super::values::{Lasting, Range};
use super::{ReplicaCounts, State};

/// The fewest Ready pods, and for how long there are fewer than `required`. `None` if there never are.
pub(crate) fn budget_breach(
    required: usize,
    trials: &[ReplicaCounts],
) -> Option<(Range<usize>, Lasting)> {
    let lowest = |trial: &ReplicaCounts| trial.all().map(|counts| counts.get(State::Ready)).min();
    let lowest =
        Range::over(trials.iter().filter_map(lowest)).filter(|lowest| lowest.0 < required)?;
    let times =
        trials.iter().map(|trial| trial.time_while(|counts| counts.get(State::Ready) < required));
    Some((lowest, Lasting::over(times)))
}

/// `getExpectedPodCount` in `pkg/controller/disruption`.
pub(crate) fn required(index: &Index<'_>, budget: &Budget, pods: &[PodId]) -> Option<usize> {
    let scale_of = |pod: PodId| {
        let controller = index.controller(pod);
        let staying = || controller.pods.iter().filter(|pod| !index.pod(**pod).terminating).count();
        controller.object.and_then(|owner| owner.replicas).unwrap_or_else(staying)
    };
    let controllers: BTreeMap<_, _> =
        pods.iter().map(|pod| (index.controller_id(*pod), *pod)).collect();
    budget.required(controllers.into_values().map(scale_of).sum())
}
