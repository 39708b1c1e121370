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
        if let Some((nodes, apart)) = self.inquiry.zones.stopped_together {
            let text = format!(
                "The Leases of {nodes} nodes stopped within {} of each other, and no worker is heard \
                 from. Suspect the path to the API server, not the nodes.",
                about(apart + Span(999))
            );
            let steps = vec![self.inquiry.kubectl.check_api_path()];
            self.add(FindingKind::LeasesStoppedTogether, Scope::Cluster, text, steps);
        }
        self.stall();
        self.failed_evictions();
        self.restarts();
        self.edits();
        self.flapping();
    }

    fn stall(&mut self) {
        let (scene, inquiry, kubectl) = (self.scene, self.inquiry, self.inquiry.kubectl);
        let (cluster, settings) = (scene.index.cluster, scene.index.settings);
        let nodes =
            scene.nodes().filter(|(id, ..)| inquiry.states[*id] == NodeState::ControllerStalled);
        let nodes: Vec<_> = nodes.map(|(_, node, _)| &node.name).collect();
        let late = inquiry.countdowns.values().filter(|own| own.state == PodState::EvictionOverdue);
        let late = late.filter(|own| own.attempted.is_none()).count();
        let signs = [
            (!nodes.is_empty()).then(|| format!("has not acted on {}", listed(&nodes, 3))),
            (late > 0).then(|| format!("has not deleted {} whose time is up", count(late, "pod"))),
        ];
        let signs = listed(signs.into_iter().flatten(), 2);
        if signs.is_empty() {
            return;
        }
        let is_own = settings.rules == Rules::Nodeloss;
        let name = Name::new(
            "kube-system",
            if is_own { CONTROLLER_LEASE } else { "kube-controller-manager" },
        );
        let lease = cluster
            .leases
            .get(&name)
            .filter(|own| own.holder.as_deref().is_some_and(|it| !it.is_empty()));
        let leader = match lease.map(|own| (own.holders_host().unwrap_or_default(), own.renewed)) {
            _ if !settings.controllers.node_lifecycle() => {
                "It is switched off by --controllers".to_owned()
            }
            Some((host, Some(at))) if scene.now - at > settings.leader_lease => {
                format!(
                    "Its leader, {host}, last renewed at {}, and none has taken over",
                    scene.when(at)
                )
            }
            Some((host, _)) => format!("Its leader is {host}, which still renews its Lease"),
            None => format!("Who leads it is unknown: there is no holder of the Lease {name}"),
        };
        let text = format!(
            "The controller is stalled: it {signs}. {leader}. Or its settings are not those below, \
             and need giving as flags."
        );
        let is_static =
            cluster.control_plane.values().any(|pod| pod.component == Component::ControllerManager);
        let distribution = cluster.nodes.iter().find_map(Distribution::of_node);
        let restart = (is_static && !is_own).then(|| kubectl.restart_manager(distribution));
        let steps = [kubectl.find_leader(&name)].into_iter().chain(restart).collect();
        self.add(FindingKind::ControllerStalled, Scope::Cluster, text, steps);
    }

    fn failed_evictions(&mut self) {
        let countdowns = &self.inquiry.countdowns;
        let failed = countdowns.iter().filter(|(_, own)| own.attempted.is_some());
        for (workload, pods) in self.by_workload(failed.map(|(pod, _)| *pod)) {
            let text = format!(
                "The controller set out to delete {} at {}, and failed, perhaps at a webhook. It \
                 does not try again.",
                self.names(&pods),
                self.scene.when(countdowns[&pods[0]].attempted.unwrap_or_default())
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
        let (scene, inquiry) = (self.scene, self.inquiry);
        let starts = inquiry.history.general.all(What::ControllerStarted);
        let Some(start) = starts.max_by_key(|fact| fact.at) else { return };
        for (id, node, pulse) in
            scene.nodes().filter(|_| scene.index.settings.rules == Rules::Upstream)
        {
            let Some(failed) = node.ready_changed.filter(|at| pulse.is_down && *at < start.time())
            else {
                continue;
            };
            let is_waiting = |pod| {
                matches!(
                    inquiry.countdowns[pod].state,
                    PodState::CountingDown | PodState::WaitingForTaint
                )
            };
            if !scene.index.pods_on[id].iter().any(is_waiting) {
                continue;
            }
            let how = match start.detail.as_str() {
                "" => "restarted".to_owned(),
                leader => format!("got a new leader, {leader},"),
            };
            let effect = match pulse.is_tainted {
                true => "Every countdown there began again, and would with another restart",
                false => "That takes off any taint, and ends any countdown",
            };
            let (at, after) = (start.at.near(scene.now), about(start.time() - failed));
            let text = format!(
                "The controller {how} at {at}, {after} after {} failed. {effect}.",
                node.name
            );
            self.add(FindingKind::CountdownRestarted, Scope::Node(id), text, Vec::new());
        }
    }

    fn edits(&mut self) {
        let (scene, inquiry) = (self.scene, self.inquiry);
        for (&id, countdown) in &inquiry.countdowns {
            let (pod, current) = (scene.index.pod(id), scene.index.tolerations(id));
            let Some((edit, taint)) = countdown.edit.zip(countdown.taint.as_ref()) else {
                continue;
            };
            let position = first_match(current, taint);
            let seconds = position.and_then(|own| current[own].seconds).unwrap_or_default();
            let text = match (edit, countdown.due) {
                (Edit::Ignored, Some(due)) => format!(
                    "The toleration of {} was edited to {seconds}s, which the running timer ignores: \
                     it is still due at {}.",
                    pod.name,
                    Stamp(due).near(scene.now)
                ),
                _ => format!(
                    "{} seems to have been edited, and now tolerates {seconds}s. If that changed \
                     after the taint came, the running timer ignores it.",
                    pod.name
                ),
            };
            let steps = Vec::from_iter(position.map(|own| inquiry.kubectl.hold_pod(pod, own)));
            self.add(
                FindingKind::EditIgnored,
                Scope::Workload(scene.index.workload_id(id)),
                text,
                steps,
            );
        }
    }

    fn flapping(&mut self) {
        let (scene, inquiry) = (self.scene, self.inquiry);
        let mut reports: BTreeMap<&Text, Vec<&Event>> = BTreeMap::new();
        for event in scene.events(Reason::NodeNotReady).filter(|event| &*event.kind == "Node") {
            reports.entry(&event.object.name).or_default().push(event);
        }
        for (name, story) in &inquiry.history.nodes {
            let Some(id) = scene.index.node_named(name) else { continue };
            // Only a return in between makes two failures two.
            let mut outages: BTreeMap<Option<Stamp>, Time> = BTreeMap::new();
            for (_, failure) in story.failures() {
                let back =
                    story.all(What::Ready).map(|own| own.at).filter(|at| *at <= failure.at).max();
                outages.entry(back).or_insert(failure.time());
            }
            let folded: usize = reports.get(name).into_iter().flatten().map(|own| own.count).sum();
            let flaps = outages.len().max(folded);
            let times = || story.failures().map(|(_, fact)| fact.time());
            let Some((first, last)) = times().min().zip(times().max()) else { continue };
            let is_flapping = flaps >= FLAPS
                && last - first <= FLAP_GAP * (flaps as i64 - 1)
                && scene.now - last <= FLAP_GAP;
            if is_flapping {
                self.flaps(id, flaps, first);
            }
        }
    }

    fn flaps(&mut self, id: NodeId, flaps: usize, first: Time) {
        let (scene, kubectl) = (self.scene, self.inquiry.kubectl);
        let (index, node) = (&scene.index, scene.index.node(id));
        let has_stayed = |pod: &&PodId| {
            let own = index.pod(**pod);
            !own.terminating && !own.finished && !index.replaces(**pod).is_per_node()
        };
        let stayed: Vec<_> = index.pods_on[id].iter().filter(has_stayed).collect();
        let mut text =
            format!("{} has failed {flaps} times in {}.", node.name, about(scene.now - first));
        if !stayed.is_empty() {
            text += &format!(
                " Each return cancels every countdown, so its {} never evacuated while the failures \
                 are shorter than {} tolerations.",
                count(stayed.len(), "pod") + agreeing(&stayed, " is", " are"),
                agreeing(&stayed, "its", "their")
            );
        }
        let drain = (!stayed.is_empty() && !self.inquiry.suspects_api_path(id))
            .then(|| kubectl.drain(node));
        let steps = [kubectl.diagnose()].into_iter().chain(drain).collect();
        self.add(FindingKind::Flapping, Scope::Node(id), text, steps);
    }
}
