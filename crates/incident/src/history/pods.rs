//! Facts about the pods that exist: those on troubled nodes, those that were disrupted, and their
//! replacements.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_index::{Attachment, attachment};
use nodeloss_input::evidence::Disruption;
use nodeloss_model::{Name, Pod, PodId, Span, Text, Time};

use super::{
    Entry, Fact, History, MEMORY, PodProfile, Replaced, SAME_TIME, Source, Tolerations, What,
};
use crate::Observation;

/// Stands for `TerminationByKubelet` when its cause is the node's shutdown, and not pressure.
pub(crate) const SHUTDOWN: &str = "shutdown";

/// A pod that turns Ready within this long of its node came back with it.
pub(crate) const WITH_NODE: Span = Span::secs(60);

/// How long a workload's pods took to start. Each entry has when one was bound, in order, and the
/// least and the most seconds among those bound by then.
#[derive(Clone)]
pub(crate) struct Startups(Vec<(Option<Time>, (i64, i64))>);

impl Startups {
    fn of<'a>(pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut took: Vec<_> =
            pods.filter_map(|pod| Some((pod.bound_at, pod.startup?.0 / 1000))).collect();
        took.sort_unstable();
        let (mut least, mut most) = (i64::MAX, i64::MIN);
        let so_far = |(bound, seconds): (Option<Time>, i64)| {
            (least, most) = (least.min(seconds), most.max(seconds));
            (bound, (least, most))
        };
        Self(took.into_iter().map(so_far).collect())
    }

    fn before(&self, time: Time) -> Option<(i64, i64)> {
        let older = self.0.partition_point(|(bound, _)| *bound < Some(time));
        self.0[..older].last().map(|(_, range)| *range)
    }
}

impl Observation<'_> {
    pub(crate) fn pod_id(&self, pod: PodId) -> Text {
        self.detail(pod).uid.clone().unwrap_or_else(|| self.index.pod(pod).name.to_string().into())
    }

    /// Its claims that only one node can attach.
    pub(crate) fn exclusive_claims(&self, pod: PodId) -> impl Iterator<Item = Name> {
        let pod = self.index.pod(pod);
        let claims = pod.spec.claims.iter().map(|claim| pod.name.sibling(claim));
        claims.filter(|claim| attachment(self.index.cluster, claim) == Attachment::Exclusive)
    }

    /// `trouble` is when that began for it.
    pub(super) fn profile(&self, id: PodId, trouble: Time) -> PodProfile {
        let (index, pod) = (&self.index, self.index.pod(id));
        let siblings = index.workload(id).pods.iter().map(|sibling| index.pod(*sibling));
        let startups = self.startups[index.workload_id(id)].get_or_init(|| Startups::of(siblings));
        PodProfile {
            id: self.pod_id(id),
            name: pod.name.to_string(),
            node: pod.node.clone(),
            workload: index.workload(id).title.clone(),
            owner: self.owner(id),
            replaced: Replaced::of(index.replaces(id)),
            exclusive_volume: self.exclusive_claims(id).next().is_some(),
            startup: startups.before(trouble),
            tolerations: vec![Tolerations::new(None, index.tolerations(id))],
            needs: Some(self.needs(index.workload(id))),
            services: self.memberships(id),
        }
    }

    pub(super) fn owner(&self, pod: PodId) -> Option<String> {
        let pod = self.index.pod(pod);
        pod.owner.as_ref().map(|owner| format!("{}/{}", owner.kind, pod.name.sibling(&owner.name)))
    }
}

impl History {
    pub(super) fn observe_pods(&mut self, observation: &Observation<'_>) {
        let index = &observation.index;
        // By pod, when its trouble began.
        let mut affected: BTreeMap<PodId, Time> = BTreeMap::new();
        for timeline in self.nodes.values().filter(|timeline| timeline.followed == observation.now)
        {
            let Some(node) = index.node_named(&timeline.profile.name) else { continue };
            let began =
                timeline.failures().map(|(_, fact)| fact.time()).min().unwrap_or(observation.now);
            let well =
                index.node(node).ready_changed.filter(|_| observation.statuses[node].is_healthy());
            let was_there = |pod: &&PodId| {
                let pod = index.pod(**pod);
                !pod.finished && (well.is_none() || pod.bound_at <= well)
            };
            affected.extend(index.pods_on[node].iter().filter(was_there).map(|pod| (*pod, began)));
        }
        for (id, pod) in index.pod_ids().zip(&index.cluster.pods) {
            let is_orphan = index.node_of(id).is_none()
                && pod.node.as_ref().is_some_and(|node| self.nodes.contains_key(node));
            // A kubelet's evicted pods lie about for weeks.
            let disrupted = (pod.terminating || pod.finished)
                .then(|| observation.detail(id).disruption.as_ref()?.at)
                .flatten()
                .filter(|at| {
                    !pod.finished || !observation.is_live || observation.now - *at <= MEMORY
                });
            if is_orphan || disrupted.is_some() {
                affected.entry(id).or_insert(disrupted.unwrap_or(observation.now));
            }
        }
        for (pod, began) in affected {
            self.observe_pod(observation, pod, began);
        }
    }

    /// Call it once every affected pod is known.
    pub(super) fn observe_successors(&mut self, observation: &Observation<'_>) {
        let mut first_loss: BTreeMap<&str, Time> = BTreeMap::new();
        for timeline in self.pods.values() {
            let ends = [What::Deleted, What::Disrupted, What::EvictionAttempted, What::NotReady];
            let ended = ends.iter().filter_map(|what| timeline.time(*what)).min();
            if let Some((owner, ended)) = timeline.profile.owner.as_deref().zip(ended) {
                first_loss.entry(owner).and_modify(|at| *at = ended.min(*at)).or_insert(ended);
            }
        }
        let index = &observation.index;
        let mut since = BTreeMap::new();
        let mut successors = Vec::new();
        for pod in index.pod_ids().filter(|_| !first_loss.is_empty()) {
            let ended = *since
                .entry(index.controller_id(pod))
                .or_insert_with(|| first_loss.get(observation.owner(pod)?.as_str()).copied());
            let is_new = |at: &Time| {
                let created = observation.detail(pod).created;
                created.is_some_and(|created| {
                    created >= *at - SAME_TIME && created - *at <= MEMORY * 24
                })
            };
            successors.extend(ended.filter(is_new).map(|at| (pod, at)));
        }
        for (pod, ended) in successors {
            self.observe_pod(observation, pod, ended);
        }
        let is_gone = |name: &str, id: &Text| {
            let (namespace, name) = name.split_once('/').unwrap_or_default();
            observation
                .find_pod(&Name::new(namespace, name))
                .is_none_or(|pod| observation.pod_id(pod) != *id)
        };
        let there = self.pods.values().filter(|timeline| timeline.first(What::Gone).is_none());
        let gone: BTreeSet<Text> = (there.map(|timeline| &timeline.profile))
            .filter(|profile| is_gone(&profile.name, &profile.id))
            .map(|profile| profile.id.clone())
            .collect();
        for id in gone {
            self.note(self.noticed(observation, What::Gone, Source::Pod).of_pod(&id));
        }
    }

    pub(super) fn observe_pod(&mut self, observation: &Observation<'_>, key: PodId, trouble: Time) {
        let (pod, detail, id) =
            (observation.index.pod(key), observation.detail(key), &observation.pod_id(key));
        let was_followed = self.pods.contains_key(id);
        self.update_profile(observation, key, trouble);
        self.pods.entry(id.clone()).and_modify(|timeline| timeline.followed = observation.now);
        // A pod starts out unready, which is no news.
        let turned_unready = |at: &Time| !pod.starting && Some(*at - SAME_TIME) > pod.bound_at;
        let dated = [
            (What::Created, detail.created),
            (What::Bound, observation.bound(key)),
            (What::Ready, pod.ready_changed.filter(|_| pod.ready)),
            (What::NotReady, pod.ready_changed.filter(|at| !pod.ready && turned_unready(at))),
            (What::Deleted, detail.deleted),
        ];
        if let Some(Disruption { reason, message, at: Some(at) }) = detail.disruption.as_deref() {
            let is_shutdown = reason == Disruption::BY_KUBELET && message.contains("shutdown");
            let reason = if is_shutdown { SHUTDOWN } else { reason };
            self.note(Fact::new(*at, What::Disrupted, Source::Pod).of_pod(id).saying(reason));
        }
        // After a restart or a failed probe, Ready no longer dates its first start.
        let may_be_repeat = |at: Time| {
            let is_seen =
                self.goes_on_at(observation.now) && Some(at + SAME_TIME) >= self.last_look();
            let returned = observation
                .index
                .node_of(key)
                .and_then(|node| observation.index.node(node).ready_changed);
            let is_with_node = returned.is_some_and(|back| {
                Some(back) > pod.bound_at
                    && at - back <= WITH_NODE
                    && self.pods[id]
                        .profile
                        .node
                        .as_ref()
                        .is_some_and(|node| self.nodes.contains_key(node))
            });
            pod.startup.is_none() && !is_seen && !is_with_node
        };
        let is_ready_vague = pod.ready_changed.is_some_and(may_be_repeat);
        for (what, at) in dated.into_iter().filter_map(|(what, at)| Some((what, at?))) {
            let or_earlier = what == What::Ready && is_ready_vague;
            self.note(Fact { or_earlier, ..Fact::new(at, what, Source::Pod) }.of_pod(id));
        }

        let listings = observation.listings.get(&key).into_iter().flatten();
        let left: Vec<&str> =
            listings.filter(|(_, ready)| !ready).map(|(service, _)| &**service).collect();
        let timeline = &self.pods[id];
        let last = |what| timeline.all(what).map(Fact::time).max();
        let left_before = last(What::EndpointRemoved);
        let is_news = left_before.is_none() || left_before < last(What::Ready);
        if is_news && !left.is_empty() && !pod.starting && (!pod.ready || pod.terminating) {
            let fact = self.noticed(observation, What::EndpointRemoved, Source::EndpointSlice);
            let fact = Fact { or_earlier: fact.or_earlier || !was_followed, ..fact };
            self.note(fact.of_pod(id).saying(left[0]));
        }
    }

    fn update_profile(&mut self, observation: &Observation<'_>, key: PodId, trouble: Time) {
        let id = observation.pod_id(key);
        let Some(mut profile) = self.pods.get(&id).map(|timeline| timeline.profile.clone()) else {
            return self.add(Entry::Pod(observation.profile(key, trouble)));
        };
        let current = Tolerations::new(Some(observation.now), observation.index.tolerations(key));
        let was_edited = profile.tolerations.last().is_none_or(|last| last.list != current.list);
        if was_edited || profile.node != observation.index.pod(key).node {
            profile.node = observation.index.pod(key).node.clone();
            profile.tolerations.extend(was_edited.then_some(current));
            self.add(Entry::Pod(profile));
        }
        if was_edited {
            self.note(self.noticed(observation, What::TolerationsEdited, Source::Pod).of_pod(&id));
        }
    }
}
