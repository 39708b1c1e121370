//! What each NodePool can make (`pkg/controllers/provisioning` in kubernetes-sigs/karpenter).

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{
    Labels, NODE_POOL, NodeId, NodePool, Operator, Requirement, Resources, Text, ZONE_LABELS,
};

use super::{Autoscaler, Certainty, NODES, NodePools, NodeTemplate, Pool, PoolId, zone_labels};
use crate::Index;

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// The labels that come with an instance type, whether or not a pool names them.
const WELL_KNOWN: [&str; 9] = [
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/",
    "node.kubernetes.io/",
    "karpenter.sh/",
    "karpenter.k8s.aws/",
    "eks.amazonaws.com/instance-",
    "karpenter.azure.com/",
    "kubernetes.azure.com/",
];

impl<'a> NodePools<'a> {
    pub(super) fn add_karpenter_pools(&mut self, index: &Index<'a>) {
        let mut pools = Vec::new();
        for (name, pool) in &index.cluster.autoscaling.pools {
            match pool {
                Ok(pool) => pools.push((name, pool)),
                Err(flaw) => self.malformed.push(format!("NodePool {name} cannot be read: {flaw}")),
            }
        }
        pools.sort_by_key(|(name, pool)| Reverse((pool.weight, *name)));
        for (name, pool) in pools {
            let is_in = |node: &NodeId| index.node(*node).labels.get(NODE_POOL) == Some(name);
            let nodes: Vec<NodeId> = index.node_ids().filter(is_in).collect();
            let id = self.add_pool(Pool {
                name: name.clone(),
                autoscaler: Autoscaler::Karpenter,
                spare: spare(index, name, pool, &nodes),
                nodes,
                may_shrink: false,
            });
            if pool.grows {
                self.add_templates(index, id, pool);
            }
        }
    }

    fn add_templates(&mut self, index: &Index<'a>, id: PoolId, pool: &'a NodePool) {
        let (name, nodes) = (&self.pools[id].name, &self.pools[id].nodes);
        let allows = |labels: &Labels| {
            let mut each = pool.requirements.0.iter();
            each.all(|it| labels.get(&it.key).is_none_or(|value| it.accepts(Some(value))))
        };
        let is_zone = |key: &str| ZONE_LABELS.contains(&key);
        let keys = pool.requirements.0.iter().map(|it| &*it.key).filter(|key| !is_zone(key));
        let shape = |node: &NodeId| {
            let (node, keys) = (index.node(*node), keys.clone().chain([INSTANCE_TYPE]));
            let size = ["cpu", "memory"].map(|resource| node.capacity.get(resource));
            (size[0], size[1] >> 30, keys.map(|key| node.labels.get(key)).collect::<Vec<_>>())
        };
        // The smallest first, as the cheapest is.
        let shapes: BTreeMap<_, NodeId> = nodes.iter().map(|node| (shape(node), *node)).collect();
        let in_use: BTreeSet<_> =
            nodes.iter().map(|it| index.node(*it).first_label(&ZONE_LABELS)).collect();
        let types: BTreeSet<_> =
            nodes.iter().map(|it| index.node(*it).labels.get(INSTANCE_TYPE)).collect();
        let listed = || pool.requirements.0.iter().filter(|it| it.operator == Operator::In);
        let has_other_types = !listed().any(|it| {
            &*it.key == INSTANCE_TYPE && it.values.iter().all(|value| types.contains(&Some(value)))
        });
        let own = [(NODE_POOL.into(), name.clone())];

        for (zone, &neighbour) in &self.zones {
            // Where a pool names no zones, the subnets of its node class decide.
            let is_reached = in_use.contains(zone) || listed().any(|it| is_zone(&it.key));
            let seen = shapes.values().map(|node| NodeTemplate {
                certainty: if is_reached { Certainty::Sure } else { Certainty::Perhaps },
                ..NodeTemplate::like(index, id, *node, neighbour)
            });
            let any = has_other_types.then(|| NodeTemplate {
                pool: id,
                certainty: Certainty::Perhaps,
                labels: zone_labels(index, neighbour).cloned().collect(),
                zone: None,
                taints: Vec::new(),
                like: None,
                free: Resources::default(),
                capacity: Resources::default(),
                choices: Some(pool),
            });
            for template in seen.chain(any).filter(|template| allows(&template.labels)) {
                let labels = template.labels.iter().chain(pool.labels.iter()).chain(&own);
                let labels = labels.cloned().collect::<BTreeMap<_, _>>().into_iter().collect();
                self.templates.push(NodeTemplate {
                    labels,
                    taints: pool.taints.clone(),
                    ..template
                });
            }
        }
    }
}

/// Nodes that are being launched count against the limits, and those being deleted do not.
fn spare(index: &Index<'_>, name: &Text, pool: &NodePool, nodes: &[NodeId]) -> Resources {
    let claims = || index.cluster.autoscaling.claims.values().filter(|claim| claim.pool == *name);
    let leaving: BTreeSet<_> = claims()
        .filter(|claim| claim.is_deleting)
        .filter_map(|claim| claim.node.as_ref())
        .collect();
    let launching = claims().filter(|claim| claim.node.is_none() && !claim.is_deleting);
    let nodes = nodes.iter().map(|node| index.node(*node)).filter(|it| !leaving.contains(&it.name));
    let (mut spare, mut one) = (pool.limits.clone(), Resources::default());
    one.set(&NODES.into(), 1);
    for capacity in nodes.map(|node| &node.capacity).chain(launching.map(|claim| &claim.capacity)) {
        spare.subtract(capacity);
        spare.subtract(&one);
    }
    spare
}

/// Whether the pool could give a node a value that meets a pod's requirement (`pkg/scheduling/requirements.go`).
pub(super) fn could_meet(pool: &NodePool, wanted: &Requirement) -> bool {
    let own = || pool.requirements.0.iter().filter(|it| it.key == wanted.key);
    if own().next().is_none() {
        return wanted.accepts(None)
            || WELL_KNOWN.iter().any(|start| wanted.key.starts_with(start));
    }
    let named = own().chain([wanted]).flat_map(|it| it.values.iter().cloned());
    let beside = |value: Text| {
        let number = value.parse::<i32>().map_or(0, i64::from);
        [value, (number - 1).to_string().into(), (number + 1).to_string().into()]
    };
    let mut values = named.chain([Text::default()]).flat_map(beside).map(Some).chain([None]);
    values.any(|value| own().chain([wanted]).all(|it| it.accepts(value.as_ref())))
}
