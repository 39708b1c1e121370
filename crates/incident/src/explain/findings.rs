//! The situations that a state alone does not tell.

mod controller;
mod dependencies;
mod drains;
mod loops;
mod pending;
mod stuck;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_index::WorkloadId;
use nodeloss_model::{Name, Selector};
use nodeloss_model::{NodeId, PodId, count, listed};

use super::{Analysis, Finding, FindingKind, Focus, Step};
use crate::Observation;

#[derive(Debug, Clone, Copy)]
enum Scope {
    /// The whole cluster, for those who ask about any of its troubled nodes.
    Cluster,
    Node(NodeId),
    Workload(WorkloadId),
}

struct Findings<'a> {
    analysis: &'a Analysis<'a>,
    observation: &'a Observation<'a>,
    focus: &'a Focus,
    found: Vec<Finding>,
}

impl Analysis<'_> {
    pub(super) fn findings(&self, focus: &Focus) -> Vec<Finding> {
        let mut all =
            Findings { analysis: self, observation: self.observation, focus, found: Vec::new() };
        all.look_at_controller();
        all.look_at_replacements();
        all.look_at_traffic();
        all.look_at_drains();
        all.look_at_dependencies();
        all.look_for_loops();
        all.found.sort_by(|a, b| (a.kind, &a.object).cmp(&(b.kind, &b.object)));
        all.found
    }
}

impl Findings<'_> {
    fn add(&mut self, kind: FindingKind, scope: Scope, text: String, steps: Vec<Step>) {
        let (observation, focus) = (self.observation, self.focus);
        let object = match scope {
            Scope::Cluster => {
                let is_asked = |id| focus.has_node(id) && self.analysis.is_troubled(id);
                observation.index.node_ids().any(is_asked).then(|| "cluster".to_owned())
            }
            Scope::Node(id) => {
                focus.has_node(id).then(|| observation.index.node(id).name.to_string())
            }
            Scope::Workload(id) => focus
                .has_workload(observation, id)
                .then(|| observation.index.workloads()[id].title.clone()),
        };
        self.found.extend(object.map(|object| Finding { kind, object, text, steps }));
    }

    fn by_workload(&self, pods: impl Iterator<Item = PodId>) -> BTreeMap<WorkloadId, Vec<PodId>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        pods.for_each(|pod| {
            groups.entry(self.observation.index.workload_id(pod)).or_default().push(pod)
        });
        groups
    }

    fn names(&self, pods: &[PodId]) -> String {
        listed(pods.iter().map(|pod| &self.observation.index.pod(*pod).name), 2)
    }

    fn node_names(&self, pods: &[PodId]) -> String {
        let nodes = pods.iter().filter_map(|pod| self.observation.index.pod(*pod).node.as_ref());
        listed(nodes.collect::<BTreeSet<_>>(), 2)
    }

    /// The next step for each of these pods on troubled nodes.
    fn steps_for(&self, pods: &[PodId]) -> Vec<Step> {
        let state = |pod: &PodId| Some((*pod, self.analysis.countdowns.get(pod)?.state));
        let steps = pods
            .iter()
            .filter_map(state)
            .map(|(pod, state)| self.analysis.next_step(pod, state, false));
        let mut steps: Vec<Step> = steps.collect();
        steps.dedup();
        steps
    }
}

/// For each pod, the Services or the budgets that select it, in order.
fn selected_by<'a, T>(
    observation: &Observation<'_>,
    all: &'a BTreeMap<Name, T>,
    selector: fn(&T) -> &Option<Selector>,
) -> BTreeMap<PodId, Vec<(&'a Name, &'a T)>> {
    let mut by_pod: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, object) in all {
        let Some(selector) = selector(object) else { continue };
        for pod in observation.index.select(&name.namespace, selector) {
            by_pod.entry(pod).or_default().push((name, object));
        }
    }
    by_pod
}

/// `is` or `are`, and the like.
fn agreeing<'a, T>(subjects: &[T], one: &'a str, many: &'a str) -> &'a str {
    if subjects.len() == 1 { one } else { many }
}

/// Pods that are bound to a node that the cluster lacks, by that node.
fn orphans<'a>(observation: &Observation<'a>) -> BTreeMap<&'a str, Vec<PodId>> {
    let mut orphans: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, pod) in observation.index.pod_ids().zip(&observation.index.cluster.pods) {
        if let Some(node) = pod.node.as_deref().filter(|_| observation.index.node_of(id).is_none())
        {
            orphans.entry(node).or_default().extend((!pod.finished).then_some(id));
        }
    }
    orphans.retain(|_, pods| !pods.is_empty());
    orphans
}

/// Whether the Node was deleted, and not merely left out of a dump.
fn was_deleted(observation: &Observation<'_>, node: &str) -> bool {
    observation.is_live || observation.removed_nodes.contains(node)
}

/// A note on the pods whose nodes a dump leaves out.
pub(super) fn missing_nodes_note(observation: &Observation<'_>) -> Option<String> {
    let mut missing = orphans(observation);
    missing.retain(|node, _| !was_deleted(observation, node));
    let pods = count(missing.values().map(Vec::len).sum(), "pod");
    (!missing.is_empty()).then(|| {
        format!(
            "Not analysed: {pods} on {}. The input has no such Node.",
            listed(missing.keys(), 2)
        )
    })
}
