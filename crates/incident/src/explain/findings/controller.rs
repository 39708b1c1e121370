//! A controller that is blind, stalled or restarted, and timers that do not do as they seem to.

use std::collections::BTreeMap;

use nodeloss_engine::first_match;
use nodeloss_input::distribution::Distribution;
use nodeloss_input::evidence::{Event, Reason};
use nodeloss_model::{
    CONTROLLER_LEASE, Component, Name, NodeId, PodId, Rules, Span, Text, Time, count, listed,
};

use super::{Findings, Scope, agreeing};
use crate::explain::countdown::Edit;
use crate::explain::{FindingKind, NodeState, PodState};
use crate::history::What;
use crate::{Stamp, about};

/// A node flaps if it has failed this often, with no more than [`FLAP_GAP`] between failures.
const FLAPS: usize = 3;
const FLAP_GAP: Span = Span::secs(20 * 60);

impl Findings<'_> {
    pub(super) fn look_at_controller(&mut self) {
        if let Some((nodes, apart)) = self.analysis.zones.stopped_together {
            let text = format!(
                "The Leases of {nodes} nodes stopped within {} of each other, and no worker is \
                 sending heartbeats. Suspect the path to the API server, not the nodes.",
                about(apart + Span(999))
            );
            let steps = vec![self.analysis.kubectl.check_api_path()];
            self.add(FindingKind::LeasesStoppedTogether, Scope::Cluster, text, steps);
        }
        self.stall();
        self.failed_evictions();
        self.restarts();
        self.edits();
        self.flapping();
    }

    fn stall(&mut self) {
        let (observation, analysis, kubectl) =
            (self.observation, self.analysis, self.analysis.kubectl);
        let (cluster, settings) = (observation.index.cluster, observation.index.settings);
        let nodes = observation
            .nodes()
            .filter(|(id, ..)| analysis.states[*id] == NodeState::ControllerStalled);
        let nodes: Vec<_> = nodes.map(|(_, node, _)| &node.name).collect();
        let late = analysis
            .countdowns
            .values()
            .filter(|countdown| countdown.state == PodState::EvictionOverdue);
        let late = late.filter(|countdown| countdown.attempted.is_none()).count();
        let signs = [
            (!nodes.is_empty()).then(|| format!("has not acted on {}", listed(&nodes, 3))),
            (late > 0).then(|| {
                format!("has not deleted {} whose toleration has run out", count(late, "pod"))
            }),
        ];
        let signs = listed(signs.into_iter().flatten(), 2);
        if signs.is_empty() {
            return;
        }
        let is_nodeloss = settings.rules == Rules::Nodeloss;
        let name = Name::new(
            "kube-system",
            if is_nodeloss { CONTROLLER_LEASE } else { "kube-controller-manager" },
        );
        let lease = cluster
            .leases
            .get(&name)
            .filter(|lease| lease.holder.as_deref().is_some_and(|it| !it.is_empty()));
        let leader =
            match lease.map(|lease| (lease.holders_host().unwrap_or_default(), lease.renewed)) {
                _ if !settings.controllers.node_lifecycle() => {
                    "It is switched off by --controllers".to_owned()
                }
                Some((host, Some(at))) if observation.now - at > settings.leader_lease => {
                    format!(
                        "Its leader, {host}, last renewed at {}, and no other instance has taken \
                         over the Lease",
                        observation.when(at)
                    )
                }
                Some((host, _)) => format!("Its leader is {host}, which still renews its Lease"),
                None => format!("Its leader is unknown: no holder of the Lease {name} was found"),
            };
        let text = format!(
            "The controller is stalled: it {signs}. {leader}. If its settings differ from those \
             shown below, it may not be stalled: give the real ones as flags."
        );
        let is_static =
            cluster.control_plane.values().any(|pod| pod.component == Component::ControllerManager);
        let distribution = cluster.nodes.iter().find_map(Distribution::of_node);
        let restart = (is_static && !is_nodeloss).then(|| kubectl.restart_manager(distribution));
        let steps = [kubectl.find_leader(&name)].into_iter().chain(restart).collect();
        self.add(FindingKind::ControllerStalled, Scope::Cluster, text, steps);
    }

    fn failed_evictions(&mut self) {
        let countdowns = &self.analysis.countdowns;
        let failed = countdowns.iter().filter(|(_, countdown)| countdown.attempted.is_some());
        for (workload, pods) in self.by_workload(failed.map(|(pod, _)| *pod)) {
            let text = format!(
                "The controller tried to delete {} at {} and failed, perhaps because a webhook \
                 refused. It does not try again.",
                self.names(&pods),
                self.observation.when(countdowns[&pods[0]].attempted.unwrap_or_default())
            );
            self.add(
                FindingKind::EvictionFailed,
                Scope::Workload(workload),
                text,
                self.steps_for(&pods),
            );
        }
    }

    fn restarts(&mut self) {
        let (observation, analysis) = (self.observation, self.analysis);
        let starts = analysis.history.general.all(What::ControllerStarted);
        let Some(start) = starts.max_by_key(|fact| fact.at) else { return };
        for (id, node, status) in
            observation.nodes().filter(|_| observation.index.settings.rules == Rules::Upstream)
        {
            let Some(failed) = node.ready_changed.filter(|at| status.is_down && *at < start.time())
            else {
                continue;
            };
            let is_waiting = |pod| {
                matches!(
                    analysis.countdowns[pod].state,
                    PodState::CountingDown | PodState::WaitingForTaint
                )
            };
            if !observation.index.pods_on[id].iter().any(is_waiting) {
                continue;
            }
            let how = match start.detail.as_str() {
                "" => "restarted".to_owned(),
                leader => format!("got a new leader, {leader},"),
            };
            let effect = match status.is_tainted {
                true => {
                    "Every eviction countdown on that node started over, and another restart \
                     would reset it again"
                }
                false => {
                    "A restart removes the node's NoExecute taint, if it had one, and cancels \
                     its eviction countdowns"
                }
            };
            let (at, after) = (start.at.near(observation.now), about(start.time() - failed));
            let text = format!(
                "The controller {how} at {at}, {after} after {} failed. {effect}.",
                node.name
            );
            self.add(FindingKind::CountdownRestarted, Scope::Node(id), text, Vec::new());
        }
    }

    fn edits(&mut self) {
        let (observation, analysis) = (self.observation, self.analysis);
        for (&id, countdown) in &analysis.countdowns {
            let (pod, current) = (observation.index.pod(id), observation.index.tolerations(id));
            let Some((edit, taint)) = countdown.edit.zip(countdown.taint.as_ref()) else {
                continue;
            };
            let position = first_match(current, taint);
            let seconds =
                position.and_then(|position| current[position].seconds).unwrap_or_default();
            let text = match (edit, countdown.due) {
                (Edit::Ignored, Some(due)) => format!(
                    "The toleration of {} was edited to {seconds}s, which the running timer ignores: \
                     it is still due at {}.",
                    pod.name,
                    Stamp(due).near(observation.now)
                ),
                _ => format!(
                    "{} seems to have been edited, and now tolerates {seconds}s. If the edit \
                     came after the taint, the running timer ignores it.",
                    pod.name
                ),
            };
            let steps =
                Vec::from_iter(position.map(|position| analysis.kubectl.hold_pod(pod, position)));
            self.add(
                FindingKind::EditIgnored,
                Scope::Workload(observation.index.workload_id(id)),
                text,
                steps,
            );
        }
    }

    fn flapping(&mut self) {
        let (observation, analysis) = (self.observation, self.analysis);
        let mut reports: BTreeMap<&Text, Vec<&Event>> = BTreeMap::new();
        for event in observation.events(Reason::NodeNotReady).filter(|event| &*event.kind == "Node")
        {
            reports.entry(&event.object.name).or_default().push(event);
        }
        for (name, timeline) in &analysis.history.nodes {
            let Some(id) = observation.index.node_named(name) else { continue };
            // Only a return in between makes two failures two.
            let mut outages: BTreeMap<Option<Stamp>, Time> = BTreeMap::new();
            for (_, failure) in timeline.failures() {
                let back = timeline
                    .all(What::Ready)
                    .map(|fact| fact.at)
                    .filter(|at| *at <= failure.at)
                    .max();
                outages.entry(back).or_insert(failure.time());
            }
            let folded: usize =
                reports.get(name).into_iter().flatten().map(|event| event.count).sum();
            let flaps = outages.len().max(folded);
            let times = || timeline.failures().map(|(_, fact)| fact.time());
            let Some((first, last)) = times().min().zip(times().max()) else { continue };
            let is_flapping = flaps >= FLAPS
                && last - first <= FLAP_GAP * (flaps as i64 - 1)
                && observation.now - last <= FLAP_GAP;
            if is_flapping {
                self.flaps(id, flaps, first);
            }
        }
    }

    fn flaps(&mut self, id: NodeId, flaps: usize, first: Time) {
        let (observation, kubectl) = (self.observation, self.analysis.kubectl);
        let (index, node) = (&observation.index, observation.index.node(id));
        let has_stayed = |pod: &&PodId| {
            let object = index.pod(**pod);
            !object.terminating && !object.finished && !index.replaces(**pod).is_per_node()
        };
        let stayed: Vec<_> = index.pods_on[id].iter().filter(has_stayed).collect();
        let mut text = format!(
            "{} has failed {flaps} times in {}.",
            node.name,
            about(observation.now - first)
        );
        if !stayed.is_empty() {
            text += &format!(
                " Each recovery cancels every eviction countdown, so its {} never evicted while \
                 the failures are shorter than {} tolerations.",
                count(stayed.len(), "pod") + agreeing(&stayed, " is", " are"),
                agreeing(&stayed, "its", "their")
            );
        }
        let drain = (!stayed.is_empty() && !self.analysis.suspects_api_path(id))
            .then(|| kubectl.drain(node));
        let steps = [kubectl.diagnose()].into_iter().chain(drain).collect();
        self.add(FindingKind::Flapping, Scope::Node(id), text, steps);
    }
}
