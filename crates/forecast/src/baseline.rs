//! What every loss on one cluster shares, so that each loss costs about as much as its own pods.

use std::collections::BTreeMap;

use nodeloss_engine::ZoneKey;
use nodeloss_engine::control_plane::etcd_hosts;
use nodeloss_index::{
    Dependencies, Importances, Index, InitialNodeState, QuotaLimit, quota_limits,
};
use nodeloss_model::{NodeId, PodId, Span, Text, Zone};
use nodeloss_scheduler::Scheduler;
use rustc_hash::FxHashMap;

/// The cluster before any loss. Making one takes time in proportion to its pods.
pub(crate) struct Baseline<'a> {
    pub index: &'a Index<'a>,
    pub scheduler: Scheduler<'a>,
    pub dependencies: Dependencies<'a>,
    pub importances: Importances,
    /// By [`ZoneKey`], each with the number of nodes that count towards its health.
    pub zones: Vec<(Zone, usize)>,
    pub zone_of: Vec<ZoneKey>,
    /// Nodes on which something is already under way.
    pub failing: Vec<NodeId>,
    /// Unfinished pods that are Terminating, Pending or starting.
    pub unsettled: Vec<PodId>,
    /// Pods with a claim that another pod has too, in order.
    pub sharing_claims: Vec<PodId>,
    /// The least and the most time that a new node takes to be Ready.
    pub node_startup: (Span, Span),
    /// In order of their namespaces.
    pub quota_limits: Vec<QuotaLimit<'a>>,
    /// Each reading of who etcd's members are, in order.
    pub etcd: [Vec<NodeId>; 3],
}

impl<'a> Baseline<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        let cluster = index.cluster;
        let (mut zones, mut zone_of, mut keys) = (Vec::new(), Vec::new(), BTreeMap::new());
        for node in &cluster.nodes {
            let zone = *keys.entry(node.zone()).or_insert_with_key(|name| {
                zones.push((name.clone(), 0));
                ZoneKey(zones.len() - 1)
            });
            zone_of.push(zone);
            zones[zone.0].1 += usize::from(!node.excluded_from_zone_health());
        }
        let is_unsettled = |id: &PodId| {
            let pod = index.pod(*id);
            !pod.finished && (pod.terminating || pod.starting || pod.node.is_none())
        };
        let is_failing = |node: &NodeId| InitialNodeState::of(index, *node).is_failing();
        let etcd = etcd_hosts(cluster, index.settings.provider);
        let dependencies = Dependencies::new(index);
        Self {
            index,
            scheduler: Scheduler::new(index),
            importances: Importances::new(index, &dependencies),
            dependencies,
            zones,
            zone_of,
            failing: index.node_ids().filter(is_failing).collect(),
            unsettled: index.pod_ids().filter(is_unsettled).collect(),
            sharing_claims: sharing_claims(index),
            node_startup: index.node_startup().0,
            quota_limits: quota_limits(index),
            etcd: etcd.map(|hosts| hosts.nodes.into_iter().map(NodeId::new).collect()),
        }
    }
}

fn sharing_claims(index: &Index<'_>) -> Vec<PodId> {
    let mut users: FxHashMap<(&Text, &Text), Vec<PodId>> = FxHashMap::default();
    for id in index.pod_ids().filter(|pod| !index.pod(*pod).finished) {
        let pod = index.pod(id);
        for claim in &pod.spec.claims {
            users.entry((&pod.name.namespace, claim)).or_default().push(id);
        }
    }
    let mut pods: Vec<PodId> =
        users.into_values().filter(|pods| pods.len() > 1).flatten().collect();
    pods.sort_unstable();
    pods
}
