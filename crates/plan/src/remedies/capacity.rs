//! More nodes, like those that the stranded pods ran on.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::is_condition_taint;
use nodeloss_forecast::Hindrance;
use nodeloss_forecast::sweep::Domain;
use nodeloss_index::{HOSTNAME, Index};
use nodeloss_model::{NODE_POOL, Node, NodeId, Ready, Resources, Text, ZONE_LABELS, count};
use serde_json::{Map, Value, json};

use super::Situation;
use crate::Kind;
use crate::draft::{Draft, Part};
use crate::misses::Miss;

/// The labels that name a node's pool.
const POOL_LABELS: [&str; 7] = [
    NODE_POOL,
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
    "alibabacloud.com/nodepool-id",
    "tke.cloud.tencent.com/nodepool-id",
];

const ADDED: &str = "nodeloss-added-";

const RISK: &str = "The nodes cost money, and they help only while their capacity stays free.";
const AUTOSCALED: &str = "An autoscaler removes empty nodes, so raise the pool's smallest size, or \
    fill the nodes with placeholder pods of negative priority.";

/// Its name if it has one, and else the taints and roles that set its nodes apart.
type Pool<'a> = (Option<&'a Text>, Vec<&'a Text>);

fn pool(node: &Node) -> Pool<'_> {
    let taints =
        node.taints.iter().filter(|(it, _)| !is_condition_taint(it)).map(|(it, _)| &it.key);
    let roles = node.labels.iter().map(|(key, _)| key).filter(|it| it.starts_with("node-role."));
    (node.first_label(&POOL_LABELS), taints.chain(roles).collect())
}

#[derive(Default)]
struct Wanted {
    nodes: usize,
    helps: BTreeSet<Text>,
}

pub(super) fn draft(situation: &Situation<'_>) -> Option<Draft> {
    for_misses(situation, situation.misses.weighty())
}

/// For the losses in which these workloads lack capacity.
pub(super) fn for_workloads(situation: &Situation<'_>, names: &BTreeSet<Text>) -> Option<Draft> {
    for_misses(
        situation,
        situation.misses.all.iter().filter(|it| names.contains(&it.exposure.name)),
    )
}

fn for_misses<'a>(
    situation: &Situation<'a>,
    short: impl Iterator<Item = &'a Miss<'a>>,
) -> Option<Draft> {
    let (misses, index) = (&situation.misses, situation.misses.index);
    let zone = |id: NodeId| match &situation.options.sweep.by {
        Some(label) => index.node(id).labels.get(label),
        None => index.node(id).first_label(&ZONE_LABELS),
    };
    // For each pool and zone, the largest node that is up.
    let mut likes: BTreeMap<Pool<'_>, BTreeMap<Option<&Text>, NodeId>> = BTreeMap::new();
    let mut sizes: BTreeMap<(Pool<'_>, Option<&Text>), usize> = BTreeMap::new();
    let (added, mut nodes): (Vec<NodeId>, Vec<_>) =
        index.node_ids().partition(|id| index.node(*id).name.starts_with(ADDED));
    nodes.sort_by_key(|id| index.node(*id).allocatable.get("cpu"));
    for id in nodes {
        let node = index.node(id);
        if node.ready == Some(Ready::True)
            && !node.cordoned
            && !node.allocatable.is_empty()
            && !node.has_api_role()
        {
            *sizes.entry((pool(node), zone(id))).or_default() += 1;
            likes.entry(pool(node)).or_default().insert(zone(id), id);
        }
    }
    let mut wanted: BTreeMap<NodeId, Wanted> = BTreeMap::new();
    for miss in short {
        for (loss, it) in miss.hindrances().filter(|(_, it)| it.by == Hindrance::Capacity) {
            let Some(lost) = it.node.as_ref().and_then(|name| index.node_named(name)) else {
                continue;
            };
            let Some(zones) = likes.get(&pool(index.node(lost))) else { continue };
            let pod = misses.workload(&it.workload).and_then(|it| it.pods.first());
            let stays_in_zone = pod.is_some_and(|pod| index.pod(*pod).spec.is_particular());
            let suits = |(name, _): &(&Option<&Text>, &NodeId)| match loss.domain {
                Domain::Node => **name == zone(lost) || !stays_in_zone,
                Domain::Zone => **name != Some(&loss.name),
            };
            let mut places: Vec<NodeId> = zones.iter().filter(suits).map(|(_, id)| *id).collect();
            if loss.domain == Domain::Node {
                places.sort_by_key(|id| (!wanted.contains_key(id), zone(*id) != zone(lost)));
                places.truncate(1);
            }
            // The shortage is that of all pools, and this one lacks no more than it has lost.
            let most = sizes.get(&(pool(index.node(lost)), Some(&loss.name))).copied();
            let needed =
                loss.shortage.map_or(1, |it| it.nodes_needed.min(most.unwrap_or(1)).max(1));
            for place in &places {
                let wanted = wanted.entry(*place).or_default();
                wanted.nodes = wanted.nodes.max(needed.div_ceil(places.len()));
                wanted.helps.insert(miss.exposure.name.clone());
            }
        }
    }
    let part = |(like, Wanted { nodes, helps }): (NodeId, Wanted)| {
        let (node, mut cost) = (index.node(like), Resources::default());
        (0..nodes).for_each(|_| cost.add(&node.capacity));
        let pool = pool(node).0.map_or(format!("like {}", node.name), |it| format!("to pool {it}"));
        let zone = zone(like).map(|it| format!(" in {it}")).unwrap_or_default();
        let name = format!("{} {pool}{zone}", count(nodes, "node"));
        let nodes = (1..=nodes).map(|number| copy(index, like, added.len() + number)).collect();
        Part { name, helps, nodes, cost, ..Part::default() }
    };
    let mut draft = Draft::new(Kind::Capacity, "Add {}.", RISK);
    draft.also = index.cluster.has_autoscaler().then(|| AUTOSCALED.to_owned());
    draft.of_parts(wanted.into_iter().map(part).collect(), 0)
}

fn copy(index: &Index<'_>, like: NodeId, number: usize) -> Value {
    let node = index.node(like);
    let name = format!("{ADDED}{number}-like-{}", node.name);
    let mut labels: Map<_, _> =
        node.labels.iter().map(|(key, it)| (key.to_string(), json!(it))).collect();
    // Some CSI drivers have a label of their own for the node's name.
    labels.retain(|_, value| *value != *node.name);
    labels.insert(HOSTNAME.to_owned(), json!(name));
    let taints = node.taints.iter().filter(|(it, _)| !is_condition_taint(it));
    let taints: Vec<_> = taints
        .map(|(it, _)| json!({"key": it.key, "value": it.value, "effect": format!("{:?}", it.effect)}))
        .collect();
    let quantities = |all: &Resources| -> Map<String, Value> {
        let unit = |name: &str| if name == "cpu" { "m" } else { "" };
        all.iter()
            .map(|(name, it)| (name.to_string(), json!(format!("{}{}", it.max(0), unit(name)))))
            .collect()
    };
    let provider = node.provider.as_ref().map(|scheme| format!("{scheme}:///{name}"));
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints, "providerID": provider.unwrap_or_default()},
        "status": {
            "allocatable": quantities(&index.left_by_daemons(like)),
            "capacity": quantities(&node.capacity),
            "conditions": [{"type": "Ready", "status": "True"}],
            "declaredFeatures": node.declared_features,
            "nodeInfo": {"kubeletVersion": node.build},
        },
    })
}
