//! Turns one look at a cluster after another into events, and into each workload's serving pods.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::rescue;
use nodeloss_forecast::{Forecast, Kind};
use nodeloss_index::{Index, Workload};
use nodeloss_input::evidence::Evidence;
use nodeloss_model::{
    Effect, NOT_READY, Name, Node, OUT_OF_SERVICE, Pod, Ready, Replaces, Text, Time, UNREACHABLE,
};

use crate::Subject;

/// Times are on any clock that the caller keeps to. The first look is how things were before.
#[derive(Debug)]
pub struct Observer {
    pub(crate) nodes: BTreeMap<Text, NodeState>,
    pub(crate) workloads: BTreeMap<String, ServingHistory>,
    pub(crate) events: Vec<(Subject, Time)>,
    /// The replacements that have no node yet, by UID: their workload, and when they were made.
    pub(crate) pending: BTreeMap<Text, (String, Time)>,
    /// The workloads that the forecast speaks of, with their serving pods before.
    affected: BTreeMap<String, usize>,
    /// Their pods at the first look, and others that the forecast names, until they are gone.
    pods: BTreeMap<Name, PodState>,
    named: BTreeSet<String>,
    /// The UIDs of the pods that were there at first, or have been Ready since.
    known: BTreeSet<Text>,
    has_begun: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct NodeState {
    is_rescued: bool,
    pub ready: Option<Ready>,
    pub was_ready: bool,
    pub cordoned: bool,
    /// When its Lease was last seen to change, which holds whatever the node's clock says.
    pub heard: Option<Time>,
    renewed: Option<Time>,
    /// Each NoExecute taint that a forecast has events for, with its date.
    taints: BTreeMap<Text, Option<Time>>,
}

#[derive(Debug, Clone)]
struct PodState {
    uid: Text,
    ready: bool,
    terminating: bool,
    /// The Services that send it new connections.
    services: BTreeSet<Text>,
}

/// A workload's serving pods, at each time that they changed.
#[derive(Debug, Clone)]
pub(crate) struct ServingHistory {
    pub before: usize,
    pub serving: Vec<(Time, usize)>,
}

impl ServingHistory {
    pub fn latest(&self) -> (Time, usize) {
        self.serving.last().copied().unwrap_or((Time::MIN, self.before))
    }

    pub fn lowest(&self) -> usize {
        self.serving.iter().map(|(_, pods)| *pods).fold(self.before, usize::min)
    }

    /// When it last stopped being short of pods, if it has.
    pub fn back(&self) -> Option<Time> {
        match self.serving.iter().rposition(|(_, pods)| *pods < self.before) {
            Some(last) => self.serving.get(last + 1).map(|(at, _)| *at),
            None => Some(Time::MIN),
        }
    }
}

fn uid(evidence: &Evidence, pod: &Pod) -> Text {
    let uid = evidence.pods.get(&pod.name).and_then(|detail| detail.uid.clone());
    uid.unwrap_or_else(|| pod.name.to_string().into())
}

impl Observer {
    pub fn new(forecast: &Forecast) -> Self {
        Self {
            affected: forecast
                .workloads
                .iter()
                .map(|workload| (workload.name.clone(), workload.serving.before))
                .collect(),
            named: forecast.events.iter().map(|event| event.object.clone()).collect(),
            nodes: BTreeMap::new(),
            workloads: BTreeMap::new(),
            events: Vec::new(),
            pending: BTreeMap::new(),
            pods: BTreeMap::new(),
            known: BTreeSet::new(),
            has_begun: false,
        }
    }

    /// Pods on the `stopped` nodes do not serve, whatever the API says of them.
    pub fn look(
        &mut self,
        now: Time,
        index: &Index<'_>,
        evidence: &Evidence,
        stopped: &BTreeSet<Text>,
    ) {
        if !self.has_begun {
            self.begin(index, evidence);
        }
        self.look_at_nodes(now, index);
        self.look_at_pods(now, index, evidence);
        self.look_for_replacements(now, index, evidence);
        self.count_serving(now, index, stopped);
        self.has_begun = true;
    }

    /// `None` once its Node is deleted.
    pub fn is_ready(&self, node: &str) -> Option<bool> {
        self.nodes.get(node).map(|state| state.ready == Some(Ready::True))
    }

    /// It is Ready, and has renewed its Lease after `since`, if it has one.
    pub fn is_back(&self, node: &str, since: Time) -> bool {
        self.is_ready(node) == Some(true) && self.nodes[node].heard.is_none_or(|at| at > since)
    }

    pub fn is_any_workload_short(&self) -> bool {
        self.workloads.values().any(|history| history.back().is_none())
    }

    fn begin(&mut self, index: &Index<'_>, evidence: &Evidence) {
        for (id, pod) in index.pod_ids().zip(&index.cluster.pods) {
            let (uid, &Pod { ready, terminating, .. }) = (uid(evidence, pod), pod);
            if self.affected.contains_key(&index.workload(id).title)
                || self.named.contains(&pod.name.to_string())
            {
                let look =
                    PodState { uid: uid.clone(), ready, terminating, services: BTreeSet::new() };
                self.pods.insert(pod.name.clone(), look);
            }
            self.known.insert(uid);
        }
        for workload in index.workloads() {
            let Some(policy) = workload.pods.first().map(|pod| index.replaces(*pod)) else {
                continue;
            };
            // A Job's pods come and go by themselves.
            let as_it_is = (!matches!(policy, Replaces::AsJob(_)))
                .then(|| serving(index, workload, &BTreeSet::new()));
            let before = self.affected.get(&workload.title).copied().or(as_it_is);
            if let Some(before) = before.filter(|_| !policy.is_per_node()) {
                self.workloads
                    .insert(workload.title.clone(), ServingHistory { before, serving: Vec::new() });
            }
        }
    }

    fn look_at_nodes(&mut self, now: Time, index: &Index<'_>) {
        let mut before = std::mem::take(&mut self.nodes);
        let mut note = |kind, node: &Text, taint: Option<&Text>| {
            let (object, taint) = (node.to_string(), taint.map(ToString::to_string));
            self.events.push((Subject { kind, object, taint }, now));
        };
        for node in &index.cluster.nodes {
            let renewed = index.cluster.node_lease(node).and_then(|lease| lease.renewed);
            let mut look = NodeState::new(node, renewed, now);
            let Some(old) = before.remove(&node.name) else {
                // A node that joins meanwhile is no part of the drill.
                self.nodes.extend((!self.has_begun).then(|| (node.name.clone(), look)));
                continue;
            };
            look.was_ready = old.was_ready;
            if look.is_rescued && !old.is_rescued {
                note(Kind::NodeRescued, &node.name, None);
            }
            look.heard = if old.renewed == renewed { old.heard } else { look.heard };
            match look.ready.filter(|ready| Some(*ready) != old.ready) {
                Some(Ready::True) => note(Kind::NodeReady, &node.name, None),
                Some(Ready::False) => note(Kind::NodeNotReady, &node.name, None),
                Some(Ready::Unknown) => note(Kind::NodeUnknown, &node.name, None),
                None => {}
            }
            for (kind, from, to) in
                [(Kind::NodeUntainted, &old, &look), (Kind::NodeTainted, &look, &old)]
            {
                // One that came off and went on again between two looks has a new date.
                let differs = |key: &Text, added: &Option<Time>| {
                    to.taints
                        .get(key)
                        .is_none_or(|other| other.zip(*added).is_some_and(|(a, b)| a != b))
                };
                let changed = from.taints.iter().filter(|(key, added)| differs(key, added));
                changed.for_each(|(key, _)| note(kind, &node.name, Some(key)));
            }
            self.nodes.insert(node.name.clone(), look);
        }
        before.keys().for_each(|node| note(Kind::NodeDeleted, node, None));
    }

    fn look_at_pods(&mut self, now: Time, index: &Index<'_>, evidence: &Evidence) {
        let mut services: BTreeMap<Name, BTreeSet<Text>> = BTreeMap::new();
        for (name, slice) in evidence.slices.iter() {
            let served =
                slice.pods.iter().filter(|(_, ready)| *ready).map(|(pod, _)| name.sibling(pod));
            for pod in served.filter(|pod| self.pods.contains_key(pod)) {
                services.entry(pod).or_default().insert(slice.service.clone());
            }
        }
        let all = &index.cluster.pods;
        self.pods.retain(|name, old| {
            let pod = all.binary_search_by(|pod| pod.name.cmp(name)).ok().map(|id| &all[id]);
            let pod = pod.filter(|pod| uid(evidence, pod) == old.uid);
            let look = PodState {
                uid: old.uid.clone(),
                ready: pod.map_or(old.ready, |pod| pod.ready),
                terminating: pod.is_none_or(|pod| pod.terminating),
                services: pod.and(services.remove(name)).unwrap_or_default(),
            };
            let changes = [
                (Kind::PodNotReady, old.ready && !look.ready),
                (Kind::EndpointRemoved, !old.services.is_subset(&look.services)),
                (Kind::PodEvicted, look.terminating && !old.terminating),
                (Kind::PodGone, pod.is_none()),
            ];
            let event = |(kind, _)| (Subject { kind, object: name.to_string(), taint: None }, now);
            self.events.extend(changes.into_iter().filter(|(_, happened)| *happened).map(event));
            *old = look;
            pod.is_some()
        });
    }

    fn look_for_replacements(&mut self, now: Time, index: &Index<'_>, evidence: &Evidence) {
        let mut before = std::mem::take(&mut self.pending);
        for workload in
            index.workloads().iter().filter(|workload| self.affected.contains_key(&workload.title))
        {
            for pod in
                workload.pods.iter().map(|pod| index.pod(*pod)).filter(|pod| !pod.terminating)
            {
                let (uid, object) = (uid(evidence, pod), workload.title.clone());
                if pod.ready && self.known.insert(uid.clone()) {
                    self.events
                        .push((Subject { kind: Kind::ReplacementReady, object, taint: None }, now));
                } else if pod.node.is_none() && !self.known.contains(&uid) {
                    let entry = before.remove(&uid).unwrap_or((object, now));
                    self.pending.insert(uid, entry);
                }
            }
        }
    }

    fn count_serving(&mut self, now: Time, index: &Index<'_>, stopped: &BTreeSet<Text>) {
        let by_title: BTreeMap<&str, &Workload> =
            index.workloads().iter().map(|workload| (&*workload.title, workload)).collect();
        for (title, history) in &mut self.workloads {
            let workload = by_title.get(title.as_str());
            let mut pods = workload.map_or(0, |workload| serving(index, workload, stopped));
            let wanted = workload
                .iter()
                .flat_map(|workload| &workload.pods)
                .filter(|pod| !index.pod(**pod).terminating);
            // Elsewhere in the cluster, scaling down is no harm.
            if !self.affected.contains_key(title) && pods == wanted.count() {
                pods = history.before;
            }
            if pods.min(history.before) != history.latest().1 {
                history.serving.push((now, pods.min(history.before)));
            }
        }
    }
}

impl NodeState {
    fn new(node: &Node, renewed: Option<Time>, now: Time) -> Self {
        let taints = node.taints.iter().filter(|(taint, _)| {
            taint.effect == Effect::NoExecute
                && [NOT_READY, UNREACHABLE, OUT_OF_SERVICE].contains(&&*taint.key)
        });
        Self {
            ready: node.ready,
            was_ready: node.ready == Some(Ready::True),
            cordoned: node.cordoned,
            is_rescued: node.taints.iter().any(|(taint, _)| &*taint.key == rescue::TAINT_KEY),
            heard: renewed.map(|_| now),
            renewed,
            taints: taints.map(|(taint, added)| (taint.key.clone(), *added)).collect(),
        }
    }
}

fn serving(index: &Index<'_>, workload: &Workload, stopped: &BTreeSet<Text>) -> usize {
    let serves = |pod: &&Pod| {
        pod.ready
            && !pod.terminating
            && pod.node.as_ref().is_some_and(|node| !stopped.contains(node))
    };
    workload.pods.iter().map(|pod| index.pod(*pod)).filter(serves).count()
}
