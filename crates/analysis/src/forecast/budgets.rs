//! Which PodDisruptionBudgets a loss breaks. None stops it: taint eviction is a plain delete.

use std::collections::BTreeMap;

use nodeloss_model::{Budget, Name};

use super::census::{Census, State};
use super::report::{BudgetForecast, Range};
use super::windows::lasting;
use crate::index::{Index, PodId};

/// `censuses` count the budget's `pods`, in each run. `None` if it holds.
pub(super) fn budget(
    index: &Index<'_>,
    name: &Name,
    budget: &Budget,
    pods: &[PodId],
    censuses: &[Census],
) -> Option<BudgetForecast> {
    let required = required(index, budget, pods)?;
    let lowest = |census: &Census| census.counts().map(|counts| counts.get(State::Ready)).min();
    Some(BudgetForecast {
        name: name.to_string(),
        required,
        lowest: Range::over(censuses.iter().filter_map(lowest))
            .filter(|lowest| lowest.0 < required)?,
        broken_for: lasting(
            censuses
                .iter()
                .map(|census| census.time_while(|counts| counts.get(State::Ready) < required)),
        ),
    })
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
