//! What a step would gain: the forecast with it, against the forecast without.
//!
//! One forecast tries a remedy on every pod or node that it is safe for, so the cost does not grow
//! with the loss. Each runs only once a step asks for it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::{Lasting, Verdict, WorkloadForecast};
use nodeloss_index::WorkloadId;
use nodeloss_model::{Action, NodeId, PodId, Span, count};

use super::nodes::is_fenced;
use super::{Analysis, Countdown, NodeState, Outlook, Standing, replicas};
use crate::about;

/// Two forecasts may differ by this many seconds through rounding alone.
const NOISE: i64 = 2;
const GAINS_NAMED: usize = 2;
/// Deleting a Node is tried for each node alone, and so only for the first few.
const NODE_DELETIONS_TRIED: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    Delete,
    Fence,
    FenceAndDelete,
}

#[derive(Default)]
pub(super) struct Trials {
    /// By [`Remedy`].
    remedies: [OnceCell<Option<Outlook>>; 3],
    returns: OnceCell<Option<Outlook>>,
    node_deletions: OnceCell<BTreeMap<NodeId, Outlook>>,
}

impl Analysis<'_> {
    /// `None` if it gains nothing.
    pub(super) fn gain_for_pod(&self, id: PodId, remedy: Remedy) -> Option<String> {
        let (after, workload) = (self.after(remedy)?, self.observation.index.workload_id(id));
        let gain =
            self.gain_for_workload(workload, after).or_else(|| self.gain_for_services(id, after));
        gain.or_else(|| self.doubt(workload).filter(|_| remedy != Remedy::Delete))
    }

    pub(super) fn gain_of_fence(&self, node: NodeId) -> Option<String> {
        let after = self.may_fence(node).then(|| self.after(Remedy::Fence))??;
        let index = &self.observation.index;
        let mut stuck = index.pods_on[node].iter().filter(|pod| self.needs_fence(**pod));
        self.gains(self.workloads_on(node), after)
            .or_else(|| stuck.find_map(|pod| self.doubt(index.workload_id(*pod))))
    }

    /// The node itself is a gain, whatever its pods do.
    pub(super) fn gain_of_return(&self, node: NodeId) -> String {
        let after = self.trials.as_ref().and_then(|trials| {
            let lost =
                self.observation.nodes().filter(|(_, node, it)| it.is_lost() && !is_fenced(node));
            let returns = || lost.map(|(id, ..)| (Action::Recover, id)).collect::<Vec<_>>();
            trials.returns.get_or_init(|| self.forecast_after(&[], &returns())).as_ref()
        });
        match after.and_then(|after| self.gains(self.workloads_on(node), after)) {
            Some(gains) => format!("If the node comes back now: {gains}"),
            None => "If the node comes back, it can take pods again.".to_owned(),
        }
    }

    pub(super) fn gain_of_node_deletion(&self, node: NodeId) -> Option<String> {
        let index = &self.observation.index;
        let all = self.trials.as_ref()?.node_deletions.get_or_init(|| {
            let halted = index.node_ids().filter(|id| self.states[*id] == NodeState::Halted);
            let halted = halted.filter(|id| self.may_be_off(*id) && !self.suspects_api_path(*id));
            let after = |id| Some((id, self.forecast_after(&[], &[(Action::DeleteNode, id)])?));
            halted.take(NODE_DELETIONS_TRIED).filter_map(after).collect()
        });
        let after = all.get(&node)?;
        self.gains(self.countdowns.keys().map(|pod| index.workload_id(*pod)).collect(), after)
    }

    fn may_fence(&self, id: NodeId) -> bool {
        let index = &self.observation.index;
        self.observation.statuses[id].is_down
            && !is_fenced(index.node(id))
            && !self.suspects_api_path(id)
            && index.pods_on[id].iter().any(|pod| self.needs_fence(*pod))
    }

    fn after(&self, remedy: Remedy) -> Option<&Outlook> {
        let tried = self.trials.as_ref()?.remedies[remedy as usize].get_or_init(|| {
            let suits = |(id, countdown): &(&PodId, &Countdown)| {
                self.remedy(**id, countdown.state, self.is_bystander(**id)) == Ok(remedy)
            };
            let deleted = self.countdowns.iter().filter(|_| remedy != Remedy::Fence).filter(suits);
            let nodes = self.observation.index.node_ids().filter(|_| remedy != Remedy::Delete);
            let fenced =
                nodes.filter(|id| self.may_fence(*id)).map(|id| (Action::OutOfService, id));
            self.forecast_after(
                &Vec::from_iter(deleted.map(|(id, _)| *id)),
                &Vec::from_iter(fenced),
            )
        });
        tried.as_ref()
    }

    fn workloads_on(&self, node: NodeId) -> BTreeSet<WorkloadId> {
        let index = &self.observation.index;
        index.pods_on[node].iter().map(|pod| index.workload_id(*pod)).collect()
    }

    fn gains(&self, workloads: BTreeSet<WorkloadId>, after: &Outlook) -> Option<String> {
        let gain = |id| Some((self.row(id)?.cost(), self.gain_for_workload(id, after)?));
        let mut gains: Vec<_> = workloads.into_iter().filter_map(gain).collect();
        gains.sort();
        let more = gains.len().saturating_sub(GAINS_NAMED);
        let more = (more > 0).then(|| format!("It also helps {}.", count(more, "more workload")));
        let named = gains.into_iter().take(GAINS_NAMED).map(|(_, gain)| gain);
        Some(named.chain(more).collect::<Vec<_>>().join(" ")).filter(|all| !all.is_empty())
    }

    fn row(&self, id: WorkloadId) -> Option<&WorkloadForecast> {
        self.outlook.as_ref()?.workload(&self.observation.index.workloads()[id].title)
    }

    fn gain_for_workload(&self, id: WorkloadId, after: &Outlook) -> Option<String> {
        let before = self.row(id).filter(|row| row.verdict != Verdict::PerNode)?;
        let (name, after) = (&before.name, after.workload(&before.name)?);
        if [before.verdict, after.verdict].contains(&Verdict::Unknown) {
            return None;
        }
        let (was, is) = (before.serving.after.0, after.serving.after.0);
        (shorter(before.back_after, after.back_after).map(|gain| format!("{name} is back {gain}.")))
            .or_else(|| {
                shorter(before.down_for, after.down_for)
                    .map(|gain| format!("{name} serves again {gain}."))
            })
            .or_else(|| {
                (is > was)
                    .then(|| format!("{name} gets back to {}, instead of {was}.", count(is, "pod")))
            })
    }

    /// Taking a dead pod out of a Service is a gain, unless that leaves the Service empty for longer.
    fn gain_for_services(&self, pod: PodId, after: &Outlook) -> Option<String> {
        self.observation.services_of(pod).find_map(|(name, _)| {
            let before = self.outlook.as_ref()?.service(&name.to_string())?;
            let [dead, empty] = after
                .service(&before.name)
                .map_or([Lasting::NOT_AT_ALL; 2], |it| [it.dead_for, it.empty_for]);
            let gain = shorter(before.dead_for, dead)
                .filter(|_| empty.worst() <= before.empty_for.worst())?;
            Some(format!("Service {name} stops sending requests to dead pods {gain}."))
        })
    }

    /// A fence may be the only way on, so it is still named where the forecast cannot judge it.
    fn doubt(&self, id: WorkloadId) -> Option<String> {
        let row = self.row(id)?;
        let is_short = || {
            replicas::count(self.observation, id).is_some_and(|it| it.standing() != Standing::Whole)
        };
        let why = match row.verdict {
            Verdict::Unknown => &row.why.cause,
            Verdict::Unharmed if is_short() => "its owner is not replacing the pod",
            _ => return None,
        };
        Some(format!(
            "It removes the pod, but whether that brings {} back is unknown: {why}.",
            row.name
        ))
    }
}

/// `within 10s, instead of never`, if `after` ends sooner than `before`.
fn shorter(before: Lasting, after: Lasting) -> Option<String> {
    let time = |seconds| about(Span::secs(seconds));
    let within = |seconds| {
        if seconds == 0 { "at once".to_owned() } else { format!("within {}", time(seconds)) }
    };
    match (before, after) {
        (Lasting(None, _), Lasting(Some(_), None)) => Some("perhaps, instead of never".to_owned()),
        (Lasting(None, _), Lasting(_, Some(most))) => {
            Some(format!("{}, instead of never", within(most)))
        }
        (Lasting(_, None), Lasting(_, Some(most))) => {
            Some(format!("{}, instead of perhaps never", within(most)))
        }
        (Lasting(_, Some(was)), Lasting(_, Some(most))) if most + NOISE < was => {
            Some(format!("{}, instead of {}", within(most), time(was)))
        }
        _ => None,
    }
}
