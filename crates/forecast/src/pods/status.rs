//! How a pod looks to Services and to its owner, over time.

use nodeloss_engine::rescue::Treatment;
use nodeloss_index::{Kubelet, NodeState};
use nodeloss_model::Time;
use smallvec::{SmallVec, smallvec};

use super::{Deletion, EvictionClass};
use crate::nodes::{Change, NodeTimeline};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PodStatus {
    /// Its Ready condition.
    pub ready: bool,
    /// It has an address, and its object exists.
    pub listed: bool,
    pub terminating: bool,
    /// Its node has stopped, whatever the API says.
    pub dead: bool,
}

/// Each status with the time from which it holds, in order.
pub(crate) type Statuses = SmallVec<[(Time, PodStatus); 4]>;

/// At one instant, they come in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Update {
    NotReady,
    Silent(bool),
    Started,
    Deleted,
    Restored,
    Gone,
}

impl PodStatus {
    /// Whether a Service sends it new connections.
    pub fn is_endpoint(self, publishes_not_ready: bool) -> bool {
        if publishes_not_ready { self.listed } else { self.ready && !self.terminating }
    }
}

impl EvictionClass<'_> {
    /// A new pod first turns Ready at `started`. `is_last` is whether its workload has no Ready pod
    /// on a node that is left alone.
    pub fn statuses(
        &self,
        node: &NodeTimeline,
        deletion: Deletion,
        started: Option<Time>,
        is_last: bool,
        delay_fraction: f64,
    ) -> Statuses {
        let is_silent = |at| Update::Silent(node.state_at(at).kubelet == Kubelet::Silent);
        let mut updates: SmallVec<[_; 8]> = smallvec![(Time::ZERO, is_silent(Time::ZERO))];
        for (at, change, state) in node.states().filter(|(at, ..)| *at >= Time::ZERO) {
            let marked = match change {
                // It is left Ready, but only until it is being deleted.
                Change::SparePodsMarked(_) if is_last => {
                    deletion.requested.map(|deleted| deleted.max(at))
                }
                Change::Rescued { takes, together } => (self.rescue(together) != Treatment::Leave)
                    .then(|| at + takes.scaled(delay_fraction)),
                _ => change.marking().map(|takes| at + takes.scaled(delay_fraction)),
            };
            let comes_first = |marked: &Time| {
                node.when(at, NodeState::is_working).is_none_or(|back| *marked <= back)
            };
            updates.extend(marked.filter(comes_first).map(|marked| (marked, Update::NotReady)));
            if matches!(change, Change::Silent | Change::NotReady | Change::Recovered(_))
                && at > Time::ZERO
            {
                updates.push((at, is_silent(at)));
            }
            if matches!(change, Change::Recovered(_)) && !state.deleted {
                updates.extend(
                    node.kubelet_hears(at, delay_fraction).map(|at| (at, Update::Restored)),
                );
            }
        }
        let ends = [
            (started, Update::Started),
            (deletion.requested, Update::Deleted),
            (deletion.gone, Update::Gone),
        ];
        updates.extend(
            ends.into_iter().filter_map(|(at, update)| Some((at?.max(Time::ZERO), update))),
        );
        updates.sort_unstable();

        let existed = self.pod.bound < Time::ZERO && !self.pod.finished;
        // A pod that is unready on a node that is down is taken to be unready for that reason.
        let mut works = self.pod.ready || existed && !node.start.is_working();
        let mut status =
            PodStatus { ready: self.pod.ready, listed: existed, ..PodStatus::default() };
        let mut statuses: Statuses = smallvec![(Time::MIN, status)];
        for (at, update) in updates {
            match update {
                Update::NotReady => status.ready = false,
                Update::Silent(silent) => status.dead = silent,
                Update::Started if !status.terminating => {
                    (works, status.ready, status.listed) = (true, true, true)
                }
                Update::Restored if !status.terminating => status.ready = works,
                Update::Started | Update::Restored => {}
                Update::Deleted => status.terminating = true,
                Update::Gone => status = PodStatus::default(),
            }
            if statuses.last().is_none_or(|(_, last)| *last != status) {
                statuses.push((at, status));
            }
            if update == Update::Gone {
                break;
            }
        }
        statuses
    }
}
