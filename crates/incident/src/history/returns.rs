//! What a dump still shows of a loss whose Events have expired: a node that turned Ready again, and
//! pods that were made at telling times.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::{Fault, Stay, stay};
use nodeloss_model::{NodeId, PodId, Ready, Replaces, Span, Time, listed};

use super::{Fact, History, SAME_TIME, Source, What};
use crate::{Observation, Stamp, about};

/// A node that turns Ready within this long of its creation is only joining.
const JOINING: Span = Span::secs(15 * 60);
/// Older returns would bury the loss that is asked about.
const OLDEST_RETURN: Span = Span::secs(7 * 24 * 3600);
/// How long before a node's return its pods' replacements are looked for.
const LONGEST_LOSS: Span = Span::secs(24 * 3600);
/// A kubelet that is back confirms its pods' deletions within this long.
const CONFIRMATION: Span = Span::secs(120);

impl Observation<'_> {
    /// The old nodes that have lately turned Ready, with when.
    pub(super) fn returns(&self) -> impl Iterator<Item = (NodeId, Time)> {
        self.nodes().filter_map(|(id, node, _)| {
            let back = node.ready_changed.filter(|_| node.ready == Some(Ready::True))?;
            (back - node.created? > JOINING && self.now - back <= OLDEST_RETURN)
                .then_some((id, back))
        })
    }
}

impl History {
    /// Call it once the nodes' Events are noted.
    pub(super) fn infer_failures(&mut self, observation: &Observation<'_>) {
        let mut by_creation = Vec::new();
        for (id, back) in observation.returns() {
            let name = &observation.index.node(id).name;
            let timeline = &self.nodes[name];
            let readies = timeline.all(What::Ready).map(Fact::time);
            let before = readies.filter(|at| *at < back - SAME_TIME).max();
            if timeline
                .failures()
                .any(|(_, fact)| Some(fact.time()) > before && fact.time() <= back)
            {
                continue;
            }
            let failure = Fact::new(back - Span(1), What::Unknown, Source::Inferred);
            if by_creation.is_empty() {
                by_creation = pods_by_creation(observation);
            }
            let signs = [
                evictions(observation, &by_creation, back),
                releases(observation, &by_creation, back),
            ];
            let signs = signs.into_iter().flatten().collect::<Vec<_>>().join(" ");
            self.note(Fact { or_earlier: true, ..failure }.of_node(name).saying(&signs));
        }
    }
}

fn pods_by_creation(observation: &Observation<'_>) -> Vec<(Time, PodId)> {
    let dated = |id| Some((observation.detail(id).created?, id));
    let mut pods: Vec<_> = observation.index.pod_ids().filter_map(dated).collect();
    pods.sort_unstable();
    pods
}

fn made_between(pods: &[(Time, PodId)], from: Time, until: Time) -> &[(Time, PodId)] {
    &pods[pods.partition_point(|(at, _)| *at < from)..pods.partition_point(|(at, _)| *at <= until)]
}

/// A rollout makes a new ReplicaSet, and an eviction new pods for several old ones at once.
fn evictions(observation: &Observation<'_>, pods: &[(Time, PodId)], back: Time) -> Option<String> {
    let index = &observation.index;
    let is_replacement = |(at, id): &&(Time, PodId)| {
        let owner = index.controller(*id).object.and_then(|owner| owner.created);
        index.replaces(*id) == Replaces::OnDeletion && owner.is_none_or(|made| *at - made > JOINING)
    };
    let pods: Vec<_> =
        made_between(pods, back - LONGEST_LOSS, back).iter().filter(is_replacement).collect();
    let workloads = |burst: &[&(Time, PodId)]| -> BTreeSet<&str> {
        burst.iter().map(|(_, id)| &*index.workload(*id).title).collect()
    };
    let burst =
        pods.chunk_by(|a, b| b.0 - a.0 <= SAME_TIME).max_by_key(|it| workloads(it).len())?;
    let (&(at, first), names) = (burst[0], Some(workloads(burst)).filter(|all| all.len() > 1)?);
    let mut text = format!(
        "{} got new pods together at {}, as they would if it had evicted theirs.",
        listed(names, 3),
        Stamp(at).near(back)
    );
    if let Stay::For { span, .. } = stay(index.tolerations(first), [Fault::Unreachable.taint()]) {
        let failed = at - span - observation.delays.detection.0;
        text += &format!(
            " If so, it failed at about {}, and was lost for about {}.",
            Stamp(failed).near(back),
            about(back - failed)
        );
    }
    Some(text)
}

fn releases(observation: &Observation<'_>, pods: &[(Time, PodId)], back: Time) -> Option<String> {
    let index = &observation.index;
    let made = made_between(pods, back, back + CONFIRMATION).iter();
    let waited = made.filter(|(_, id)| index.replaces(*id).waits_until_gone());
    let waited: BTreeMap<_, _> = waited.map(|(at, id)| (&index.pod(*id).name, *at)).collect();
    let last = waited.values().max()?;
    Some(format!(
        "Within {} of its return came a new {}, whose owner may have waited for it until then.",
        about(*last - back),
        listed(waited.keys(), 3)
    ))
}
