//! The existing pods that a forecast follows, beside those on the failing nodes.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{Action, Span, Time};

use super::cast::Cast;
use super::ground::Ground;
use crate::index::{Index, PodId};
use crate::workloads::{Policy, WorkloadId};

/// A pod that has been starting for longer than this, with no excuse, is taken to be stuck.
const LONGEST_START: Span = Span::secs(600);

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// In order.
    pub followed: Vec<PodId>,
    /// Terminating on sound nodes: their room will soon be free.
    pub leaving: Vec<PodId>,
    /// Bound, and expected to turn Ready.
    pub starting: BTreeSet<PodId>,
    /// Pods that are already Terminating on a lost node, with replacements that are yet to serve.
    pub successors: BTreeMap<PodId, PodId>,
}

impl Roster {
    /// `exposed` are the unfinished pods on the failing nodes.
    pub fn new(ground: &Ground<'_>, cast: &Cast, mut exposed: Vec<PodId>) -> Self {
        let index = ground.index;
        exposed.sort_unstable();
        let is_exposed = |pod: &PodId| exposed.binary_search(pod).is_ok();
        let mut roster = Self { followed: exposed.clone(), ..Self::default() };
        let has_siblings_at_stake = |pod: &&PodId| {
            index.pod(**pod).terminating || matches!(index.policy(**pod), Policy::Job(_))
        };
        let controllers: BTreeMap<_, _> = exposed
            .iter()
            .filter(has_siblings_at_stake)
            .map(|pod| (index.controller_id(*pod), *pod))
            .collect();
        for &pod in controllers.values() {
            roster.add_siblings(index, pod, &is_exposed);
        }

        let mut actions = cast.groups.iter().flat_map(|group| &group.role.script);
        let makes_room = actions.any(|(_, action)| {
            [Action::Recover, Action::DeleteNode, Action::Terminate].contains(action)
        });
        let workloads: BTreeSet<WorkloadId> = match ground.unsettled.is_empty() {
            true => BTreeSet::new(),
            false => exposed.iter().map(|pod| index.workload_id(*pod)).collect(),
        };
        for &id in &ground.unsettled {
            let (pod, is_affected) = (index.pod(id), workloads.contains(&index.workload_id(id)));
            let is_recent =
                index.past(pod.bound_at).is_none_or(|bound| Time::ZERO - bound <= LONGEST_START);
            if pod.terminating {
                let is_leaving =
                    index.node_of(id).is_some() && !is_exposed(&id) && !pod.held_by_finalizer;
                roster.leaving.extend(is_leaving.then_some(id));
            } else if pod.node.is_none()
                && !index.policy(id).is_per_node()
                && (makes_room || is_affected)
            {
                roster.followed.push(id);
            } else if pod.starting && is_affected && is_recent && index.node_of(id).is_some() {
                roster.starting.insert(id);
            }
        }
        roster.followed.extend(roster.leaving.iter().chain(&roster.starting));
        roster.followed.sort();
        roster.followed.dedup();
        roster
    }

    fn add_siblings(&mut self, index: &Index<'_>, pod: PodId, is_exposed: &dyn Fn(&PodId) -> bool) {
        let controller = index.controller(pod);
        let staying = || controller.pods.iter().copied().filter(|pod| !index.pod(*pod).terminating);
        // A Job that fails deletes all its pods.
        if matches!(controller.policy, Policy::Job(_)) {
            self.followed.extend(staying().filter(|pod| index.node_of(*pod).is_some()));
        }
        if controller.policy.waits_until_gone() {
            return;
        }
        let deleted = controller
            .pods
            .iter()
            .copied()
            .filter(|pod| is_exposed(pod) && index.pod(*pod).terminating);
        let is_starting = |pod: &PodId| {
            index.pod(*pod).starting && index.node_of(*pod).is_some() && !is_exposed(pod)
        };
        for (old, new) in
            deleted.zip(staying().filter(|pod| index.pod(*pod).node.is_none() || is_starting(pod)))
        {
            self.successors.insert(old, new);
            // However long it has taken, it may be waiting for the old pod's volume.
            self.starting.extend(is_starting(&new).then_some(new));
        }
    }

    /// Both in order.
    pub fn by_workload(&self, index: &Index<'_>) -> Vec<(WorkloadId, Vec<PodId>)> {
        let mut pods = self.followed.clone();
        pods.sort_by_key(|pod| index.workload_id(*pod));
        let own = pods.chunk_by(|a, b| index.workload_id(*a) == index.workload_id(*b));
        own.map(|pods| (index.workload_id(pods[0]), pods.to_vec())).collect()
    }
}
