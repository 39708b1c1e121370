//! Facts about nodes, and about the controller.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::{DatedTaint, Fault};
use nodeloss_input::evidence::Reason;
use nodeloss_model::{Effect, Name, NodeId, Ready, Rules, Span, Taint, Text, Time, UNSCHEDULABLE};

use super::taints::{spelled, taint_of};
use super::{
    Entry, Fact, History, MEMORY, NodeProfile, SAME_START, SAME_TIME, Source, Timeline, What,
};
use crate::Observation;
use crate::rules::allowed_lag;

impl Timeline<NodeProfile> {
    /// Each time that it turned Unknown or NotReady.
    pub fn failures(&self) -> impl Iterator<Item = (Fault, &Fact)> {
        self.facts.iter().filter_map(|fact| match fact.what {
            What::Unknown => Some((Fault::Unreachable, fact)),
            What::NotReady => Some((Fault::NotReady, fact)),
            _ => None,
        })
    }
}

/// What the Events can show of a node being marked Unknown.
struct NotReadyEvents<'a> {
    /// Of any reason.
    oldest: Option<Time>,
    /// The last NodeNotReady about each name.
    newest: BTreeMap<&'a Text, Time>,
}

impl<'a> NotReadyEvents<'a> {
    fn new(observation: &Observation<'a>) -> Self {
        let mut newest = BTreeMap::new();
        for event in observation.events(Reason::NodeNotReady) {
            let last = newest.entry(&event.object.name).or_insert(event.last);
            *last = event.last.max(*last);
        }
        Self { oldest: observation.evidence.events.values().map(|event| event.last).min(), newest }
    }

    /// If Events older than `detection` survive, one from that moment would have too.
    fn lack(&self, node: &Text, detection: Time) -> bool {
        self.oldest.is_some_and(|oldest| oldest <= detection)
            && self.newest.get(node).is_none_or(|last| *last < detection - SAME_TIME)
    }
}

impl History {
    pub(super) fn observe_nodes(&mut self, observation: &Observation<'_>) {
        self.observe_controller(observation);
        let cluster = observation.index.cluster;
        let failed =
            observation.events(Reason::NodeNotReady).filter(|event| &*event.kind == "Node");
        let recent = self.nodes.values().filter(|timeline| {
            let is_gone = timeline.facts.last().is_some_and(|fact| fact.what == What::Gone);
            let is_recent = |fact: &Fact| observation.now - fact.time() <= MEMORY;
            !is_gone && (!self.goes_on_at(observation.now) || timeline.facts.iter().any(is_recent))
        });
        let returned = observation.returns().filter(|_| self.snapshots.is_some());
        let troubled = observation.nodes().filter(|(.., status)| !status.is_healthy());
        let names: BTreeSet<Text> = (failed.chain(observation.events(Reason::RemovingNode)))
            .map(|event| event.object.name.clone())
            .chain(recent.map(|timeline| timeline.profile.name.clone()))
            .chain(returned.map(|(id, _)| observation.index.node(id).name.clone()))
            .chain(troubled.map(|(_, node, _)| node.name.clone()))
            .collect();
        for name in &names {
            let id = observation.index.node_named(name);
            let profile = NodeProfile {
                name: name.clone(),
                zone: id.map(|id| observation.zones[observation.statuses[id].zone].clone()),
                excluded: id.is_some_and(|id| cluster.nodes[id].excluded_from_zone_health()),
            };
            if self.nodes.get(name).is_none_or(|old| id.is_some() && old.profile != profile) {
                self.add(Entry::Node(profile));
            }
            self.nodes
                .entry(name.clone())
                .and_modify(|timeline| timeline.followed = observation.now);
            id.into_iter().for_each(|id| self.observe_node(observation, id));
        }
        self.observe_node_events(observation);
        if self.snapshots.is_some() {
            self.infer_failures(observation);
        }
        let lost = observation.nodes().filter(|(.., status)| status.is_down);
        let to_mark = lost.map(|(id, ..)| observation.index.pods_on[id].len()).sum();
        let (allowed_lag, events) =
            (allowed_lag(observation.index.settings, to_mark), NotReadyEvents::new(observation));
        for name in &names {
            match observation.index.node_named(name) {
                Some(id) => self.infer_report(observation, id, allowed_lag, &events),
                None => {
                    self.note(self.noticed(observation, What::Gone, Source::Node).of_node(name))
                }
            }
        }
    }

    fn observe_node(&mut self, observation: &Observation<'_>, id: NodeId) {
        let (node, status) = (observation.index.node(id), observation.statuses[id]);
        let name = &node.name;
        let last = |what| self.nodes[name].all(what).map(Fact::time).max();
        let was_silent = last(What::LastHeartbeat) > last(What::Heard);
        if let Some(heard) = status.heard.filter(|_| status.is_silent || was_silent) {
            let what = if status.is_silent { What::LastHeartbeat } else { What::Heard };
            self.note(Fact::new(heard, what, Source::Lease).of_node(name));
        }
        if let Some((ready, since)) = node.ready.zip(node.ready_changed) {
            let what = match ready {
                Ready::True => What::Ready,
                Ready::False => What::NotReady,
                Ready::Unknown => What::Unknown,
            };
            let complaint = observation.evidence.complaint(name).unwrap_or_default();
            self.note(Fact::new(since, what, Source::Node).of_node(name).saying(complaint));
        }
        let cordon = node.taints.iter().find(|(taint, _)| &*taint.key == UNSCHEDULABLE);
        if let Some(since) = cordon.and_then(|(_, added)| *added) {
            self.note(Fact::new(since, What::Cordoned, Source::Node).of_node(name));
        }
        let mut open = self.taint_periods(name);
        open.retain(|taint_period| taint_period.until.is_none());
        for (taint, added) in node.taints.iter().filter(|dated| dated.0.effect == Effect::NoExecute)
        {
            let known = open
                .iter()
                .position(|taint_period| taint_period.taint == taint_of(&spelled(taint)));
            let fact = match (added, known.map(|position| open.remove(position))) {
                (Some(added), _) => {
                    let since =
                        self.note_nodeloss_swap(observation, id, taint, *added).unwrap_or(*added);
                    Fact::new(since, What::Tainted, Source::Node)
                }
                (None, None) => self.noticed(observation, What::Tainted, Source::Node),
                (None, Some(_)) => continue,
            };
            self.note(fact.of_node(name).saying(&spelled(taint)));
        }
        for taint_period in open {
            let fact = self.noticed(observation, What::Untainted, Source::Node);
            self.note(fact.of_node(name).saying(&spelled(&taint_period.taint)));
        }
    }

    /// nodeloss's controller keeps `timeAdded` in a swap, which only the NoSchedule twin then dates.
    fn note_nodeloss_swap(
        &mut self,
        observation: &Observation<'_>,
        id: NodeId,
        taint: &Taint,
        added: Time,
    ) -> Option<Time> {
        let node = observation.index.node(id);
        let fault = Fault::from_key(&taint.key)?;
        let swapped = DatedTaint::swap_time(&node.taints, fault, added)?;
        // The two taints of one fault are written separately, so a small gap is no proof of a swap.
        if observation.index.settings.rules != Rules::Nodeloss || swapped <= added + SAME_TIME {
            return None;
        }
        let before = Fault::ALL.into_iter().find(|other| *other != fault)?.key();
        for (at, what) in [(added, What::Tainted), (swapped, What::Untainted)] {
            self.note(Fact::new(at, what, Source::Inferred).of_node(&node.name).saying(before));
        }
        Some(swapped)
    }

    fn observe_node_events(&mut self, observation: &Observation<'_>) {
        for event in observation.evidence.events.values().filter(|event| &*event.kind == "Node") {
            let what = match event.reason {
                Reason::NodeNotReady if event.from_kubelet => What::NotReady,
                Reason::NodeNotReady => What::Unknown,
                Reason::NodeReady => What::Ready,
                Reason::NodeNotSchedulable => What::Cordoned,
                Reason::RemovingNode => What::Gone,
                _ => continue,
            };
            for at in event.times() {
                self.note(Fact::new(at, what, Source::Event).of_node(&event.object.name));
            }
        }
    }

    /// Upstream marks a node's pods, and says so in an Event, only if the node was Ready until it
    /// was marked Unknown. If neither happened, it means that its last status was Ready=False.
    fn infer_report(
        &mut self,
        observation: &Observation<'_>,
        id: NodeId,
        allowed_lag: Span,
        events: &NotReadyEvents<'_>,
    ) {
        let (index, node) = (&observation.index, observation.index.node(id));
        let (Some(detection), Some(posted)) = (node.ready_changed, node.status_posted) else {
            return;
        };
        let pods =
            || index.pods_on[id].iter().map(|pod| index.pod(*pod)).filter(|pod| !pod.finished);
        let is_unmarked = node.ready == Some(Ready::Unknown)
            && index.settings.rules == Rules::Upstream
            && observation.now - detection > allowed_lag
            && pods().any(|pod| pod.ready)
            && pods().all(|pod| pod.ready || pod.ready_changed.is_some_and(|at| at < detection));
        let is_known = self.watched_before(detection)
            || self.nodes[&node.name].first(What::NotReady).is_some();
        if is_unmarked && !is_known && events.lack(&node.name, detection) {
            let report = Fact::new(posted, What::NotReady, Source::Inferred).of_node(&node.name);
            self.note(Fact { or_earlier: true, ..report });
        }
    }

    /// A new controller takes the Lease, and registers every node, however old.
    fn observe_controller(&mut self, observation: &Observation<'_>) {
        let cluster = observation.index.cluster;
        let started = |at, source| Fact::new(at, What::ControllerStarted, source);
        let lease =
            observation.evidence.leases.get(&Name::new("kube-system", "kube-controller-manager"));
        if let Some(acquired) = lease.and_then(|lease| lease.acquired) {
            let leader = cluster.manager_host().unwrap_or_default();
            self.note(started(acquired, Source::Lease).saying(leader));
        }
        let mut registered: BTreeMap<&Text, Vec<Time>> = BTreeMap::new();
        for event in observation.events(Reason::RegisteredNode) {
            registered.entry(&event.object.name).or_default().extend(event.times());
        }
        let mut again = BTreeSet::new();
        for (name, mut times) in registered {
            let Some(created) =
                observation.index.node_named(name).and_then(|id| cluster.nodes[id].created)
            else {
                continue;
            };
            times.retain(|at| *at >= created);
            times.sort();
            let is_at_creation = times.first().is_some_and(|at| *at - created <= SAME_START * 2);
            again.extend(times.into_iter().skip(usize::from(is_at_creation)));
        }
        // Thousands of nodes take minutes to register, and that is still one start.
        let mut last = Time::MIN;
        for at in again {
            if at - std::mem::replace(&mut last, at) > SAME_START {
                self.note(started(at, Source::Event));
            }
        }
    }
}
