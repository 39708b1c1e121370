//! Gives nodes to the pods that a change has made.

use std::collections::BTreeMap;

use nodeloss_index::{Configuration, Index};
use nodeloss_model::{Cluster, Name, PodId, Replaces, Text, count, listed};
use nodeloss_scheduler::{Change, Scheduler, Snapshot};

/// `old_nodes` has each such pod, which is unbound, with the node that it would rather have.
pub(crate) fn place(
    cluster: &mut Cluster,
    old_nodes: &BTreeMap<Name, Option<Text>>,
    configuration: &Configuration,
) -> Vec<String> {
    if old_nodes.is_empty() {
        return Vec::new();
    }
    let index = Index::new(cluster, configuration);
    let scheduler = Scheduler::new(&index);
    let mut snapshot = Snapshot::new(&scheduler);
    let mut nodes: BTreeMap<PodId, Option<Text>> = BTreeMap::new();
    let mut unplaced: BTreeMap<&str, (usize, String)> = BTreeMap::new();
    let mut movers = Vec::new();
    for (id, pod) in index.pod_ids().zip(&cluster.pods) {
        let Some(old_node) = old_nodes.get(&pod.name) else { continue };
        let (class, pinned) = (scheduler.class_of(id), index.controller(id).pinned_to());
        // A pod with preferences is taken to prefer being away from its siblings.
        let mut suits = |node| {
            snapshot.feasible(class).contains(node)
                && !(pod.spec.has_preferences && snapshot.siblings_on(class, node) > 0)
        };
        match pinned.or(old_node.as_ref()).and_then(|name| index.node_named(name)) {
            Some(node) if pinned.is_some() || suits(node) => {
                snapshot.apply(Change::Bind, class, node);
                nodes.insert(id, Some(cluster.nodes[node].name.clone()));
            }
            _ if index.replaces(id) == Replaces::OnSameNode => {}
            _ => movers.push(id),
        }
    }
    for id in movers {
        let class = scheduler.class_of(id);
        let placed = snapshot.schedule_likeliest(class).ok_or_else(|| snapshot.diagnose(class));
        if let Err(why) = &placed {
            unplaced.entry(&index.workload(id).title).or_insert_with(|| (0, why.to_string())).0 +=
                1;
        }
        nodes.insert(id, placed.ok().map(|node| cluster.nodes[node].name.clone()));
    }
    let pending = unplaced
        .iter()
        .map(|(title, (pods, why))| format!("{} of {title} ({why})", count(*pods, "pod")));
    let notes = (!unplaced.is_empty()).then(|| {
        format!("With the changes, some pods are Pending before any loss: {}.", listed(pending, 3))
    });
    let mut ids = index.pod_ids();
    cluster.pods.retain_mut(|pod| match ids.next().and_then(|id| nodes.remove(&id)) {
        Some(node) => {
            (pod.ready, pod.node) = (node.is_some(), node);
            true
        }
        // A DaemonSet has no pod where none fits.
        None => !old_nodes.contains_key(&pod.name),
    });
    notes.into_iter().collect()
}
