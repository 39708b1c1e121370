//! The nodes that an autoscaler could add. A new node is taken to be like the others of its pool.

mod cluster_autoscaler;
mod karpenter;

use std::collections::BTreeMap;

use nodeloss_model::{
    Labels, NodeId, NodePool, NodeSelector, Requirement, Resources, Span, Taint, Text, ZONE_LABELS,
    define_id,
};

use crate::Index;

/// The label whose value no new node shares with another.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// A limit on this is a limit on a pool's size.
pub const NODES: &str = "nodes";

/// From asking for a node until it is Ready, where the cluster does not show that.
const ASSUMED_NODE_STARTUP: (Span, Span) = (Span::secs(10), Span::secs(900));
/// A Node is created only once its machine has booted, which is taken to need this long.
const ASSUMED_BOOT: (Span, Span) = (Span::secs(10), Span::secs(300));

define_id!(
    /// A position in [`NodePools::pools`].
    pub PoolId
);

/// A program that adds nodes for Pending pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Autoscaler {
    /// Its pools are NodePools.
    Karpenter,
    /// Its pools are node groups.
    ClusterAutoscaler,
}

impl Autoscaler {
    /// Its name.
    pub fn title(self) -> &'static str {
        if self == Self::Karpenter { "Karpenter" } else { "Cluster Autoscaler" }
    }
}

/// A NodePool or a node group.
#[derive(Debug)]
pub struct Pool {
    /// Without the URL before it.
    pub name: Text,
    /// Whose it is.
    pub autoscaler: Autoscaler,
    /// In order.
    pub nodes: Vec<NodeId>,
    /// What is left under each of its limits. A silent node still counts.
    pub spare: Resources,
    /// It is above its smallest size, and its autoscaler removes nodes that stay unready.
    pub may_shrink: bool,
}

/// How sure it is that a pod which fits a [`NodeTemplate`] gets such a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The pool has made such nodes.
    Sure,
    /// It turns on what the cloud offers.
    Perhaps,
}

/// One kind of node that a pool can make, in one zone.
#[derive(Debug)]
pub struct NodeTemplate<'a> {
    /// Its pool.
    pub pool: PoolId,
    /// Whether the pool can really make it.
    pub certainty: Certainty,
    /// Without a host name.
    pub labels: Labels,
    /// As its labels give it.
    pub zone: Option<Text>,
    /// Those that stay.
    pub taints: Vec<Taint>,
    /// The node that it is like. With none, its size and its other labels are chosen to suit the pod.
    pub like: Option<NodeId>,
    /// Its allocatable resources, less the DaemonSets' share.
    pub free: Resources,
    /// What it counts for against its pool's limits.
    pub capacity: Resources,
    choices: Option<&'a NodePool>,
}

/// Where a new node's start-up time comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeStartupSource {
    /// `--node-startup-time`.
    Flag,
    /// From creation until Initialized.
    NodeClaims,
    /// From creation until Ready, and an assumed time to boot.
    Nodes,
    /// Nothing shows it.
    Assumed,
}

/// All the pools of a cluster.
#[derive(Debug, Default)]
pub struct NodePools<'a> {
    /// By [`PoolId`].
    pub pools: Vec<Pool>,
    /// In the order in which they are tried.
    pub templates: Vec<NodeTemplate<'a>>,
    /// What keeps some pool from being judged, each as a phrase.
    pub gaps: Vec<String>,
    /// The objects that could not be read, each with its fault.
    pub malformed: Vec<String>,
    /// For each zone, a node there.
    zones: BTreeMap<Option<&'a Text>, NodeId>,
    pool_of: Vec<Option<PoolId>>,
}

impl<'a> NodePools<'a> {
    pub(crate) fn new(index: &Index<'a>) -> Self {
        let (cluster, mut all) = (index.cluster, Self::default());
        if !cluster.has_autoscaler() {
            return all;
        }
        all.pool_of = vec![None; cluster.nodes.len()];
        all.zones =
            index.node_ids().map(|it| (index.node(it).first_label(&ZONE_LABELS), it)).collect();
        all.add_karpenter_pools(index);
        all.add_node_groups(index);
        for NodeTemplate { zone, labels, .. } in &mut all.templates {
            *zone = ZONE_LABELS.iter().find_map(|key| labels.get(key)).cloned();
        }
        all.templates.sort_by_key(|template| template.certainty);
        all.gaps.extend(all.malformed.iter().cloned());
        if cluster.autoscaling.pools.is_empty() && cluster.autoscaling.groups.is_none() {
            all.gaps.push("the input has no NodePools and no autoscaler status".to_owned());
        }
        all
    }

    /// The pool that the node belongs to.
    pub fn pool_of(&self, node: NodeId) -> Option<PoolId> {
        *self.pool_of.get(node.position())?
    }

    fn add_pool(&mut self, pool: Pool) -> PoolId {
        let id = PoolId::new(self.pools.len());
        pool.nodes.iter().for_each(|node| self.pool_of[*node] = Some(id));
        self.pools.push(pool);
        id
    }
}

impl NodeTemplate<'_> {
    /// A copy of a node, in the zone of `neighbour`.
    fn like(index: &Index<'_>, pool: PoolId, id: NodeId, neighbour: NodeId) -> Self {
        let node = index.node(id);
        let mut capacity = node.capacity.clone();
        capacity.set(&NODES.into(), 1);
        let placed: Vec<_> = zone_labels(index, id).collect();
        let own = node.labels.iter().filter(|it| &*it.0 != HOSTNAME && !placed.contains(it));
        let labels: BTreeMap<_, _> = own.chain(zone_labels(index, neighbour)).cloned().collect();
        Self {
            pool,
            certainty: Certainty::Sure,
            labels: labels.into_iter().collect(),
            zone: None,
            taints: Vec::new(),
            like: Some(id),
            free: index.left_by_daemons(id),
            capacity,
            choices: None,
        }
    }

    /// Whether such a node would meet the requirement.
    pub fn accepts(&self, requirement: &Requirement) -> bool {
        match (self.labels.get(&requirement.key), self.choices) {
            _ if &*requirement.key == HOSTNAME => requirement.accepts(Some(&Text::default())),
            (None, Some(pool)) => karpenter::could_meet(pool, requirement),
            (value, _) => requirement.accepts(value),
        }
    }

    /// Whether such a node would be in one of the selector's terms.
    pub fn matches(&self, selector: &NodeSelector) -> bool {
        selector.0.iter().any(|term| {
            term.labels.0.len() + term.name.0.len() > 0
                && term.labels.0.iter().all(|requirement| self.accepts(requirement))
                && term.name.0.iter().all(|name| name.accepts(Some(&Text::default())))
        })
    }
}

/// The node's labels that follow from its zone, such as a CSI driver's own zone label.
fn zone_labels<'a>(index: &Index<'a>, node: NodeId) -> impl Iterator<Item = &'a (Text, Text)> {
    let (labels, zone) = (&index.node(node).labels, index.node(node).first_label(&ZONE_LABELS));
    labels.iter().filter(move |(key, value)| {
        &**key != HOSTNAME && (Some(value) == zone || key.starts_with("topology."))
    })
}

impl Index<'_> {
    /// A node's allocatable resources, less the DaemonSets' share.
    pub fn left_by_daemons(&self, node: NodeId) -> Resources {
        let mut free = self.node(node).allocatable.clone();
        let daemons = self.pods_on[node].iter().filter(|pod| self.replaces(**pod).is_per_node());
        for pod in daemons.filter(|_| !self.node(node).allocatable.is_empty()) {
            free.subtract(&self.pod(*pod).spec.requests);
        }
        free
    }

    /// The least and the most time from asking for a node until it is Ready.
    pub fn node_startup(&self) -> ((Span, Span), NodeStartupSource) {
        let range = |times: &mut dyn Iterator<Item = Span>| {
            let usual =
                times.filter(|took| (Span::secs(1)..=ASSUMED_NODE_STARTUP.1).contains(took));
            usual.map(|took| (took, took)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        };
        let claims = self.cluster.autoscaling.claims.values();
        let pooled = self.node_pools().pools.iter().flat_map(|pool| &pool.nodes);
        let until_ready =
            |id: &NodeId| Some(self.node(*id).ready_changed? - self.node(*id).created?);
        let with_boot = |(least, most)| (ASSUMED_BOOT.0 + least, ASSUMED_BOOT.1 + most);
        let known = [
            (self.settings.node_startup_time.map(|time| (time, time)), NodeStartupSource::Flag),
            (range(&mut claims.filter_map(|claim| claim.startup)), NodeStartupSource::NodeClaims),
            (range(&mut pooled.filter_map(until_ready)).map(with_boot), NodeStartupSource::Nodes),
        ];
        let first = known.into_iter().find_map(|(range, source)| Some((range?, source)));
        first.unwrap_or((ASSUMED_NODE_STARTUP, NodeStartupSource::Assumed))
    }
}
