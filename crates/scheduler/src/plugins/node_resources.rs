//! `NodeResourcesFit`: a node must have enough left of each resource that a pod requests.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use nodeloss_index::{Index, Interner};
use nodeloss_model::{Node, NodeId, Resources, Text, define_id};
use rustc_hash::FxHashMap;

use super::node_volume_limits;
use crate::{NodeSet, Scheduler};

define_id!(pub(crate) ResourceId);

/// What the pods of one or more classes request.
pub(crate) struct Requests {
    /// Equal requests have one number.
    pub number: usize,
    pub each: Vec<Arc<Request>>,
    /// By resource, as far as the last that it requests.
    pub amounts: Vec<i64>,
}

/// An amount of one resource. It is above zero.
pub(crate) struct Request {
    /// Equal amounts of one resource have one number.
    pub number: usize,
    pub resource: ResourceId,
    pub amount: i64,
    fits: OnceLock<NodeSet>,
}

impl Requests {
    pub fn get(&self, resource: ResourceId) -> i64 {
        self.amounts.get(resource.position()).copied().unwrap_or(0)
    }
}

#[derive(Default)]
pub(crate) struct RequestsBuilder<'a> {
    names: Interner<Text>,
    amounts: FxHashMap<(ResourceId, i64), Arc<Request>>,
    lists: FxHashMap<Cow<'a, Resources>, Arc<Requests>>,
}

impl<'a> RequestsBuilder<'a> {
    pub fn get(&mut self, resources: Cow<'a, Resources>) -> Arc<Requests> {
        let request = |(name, amount): (&Text, i64)| {
            let (resource, number) =
                (ResourceId::new(self.names.insert_full(name.clone()).0), self.amounts.len());
            let new = || Arc::new(Request { number, resource, amount, fits: OnceLock::new() });
            self.amounts.entry((resource, amount)).or_insert_with(new).clone()
        };
        let number = self.lists.len();
        let new = |resources: &Cow<'_, Resources>| {
            let each = resources.iter().filter(|(_, amount)| *amount > 0).map(request);
            let (each, mut amounts) = (Vec::from_iter(each), Vec::new());
            for request in &each {
                amounts.resize(amounts.len().max(request.resource.position() + 1), 0);
                amounts[request.resource] = request.amount;
            }
            Arc::new(Requests { number, each, amounts })
        };
        self.lists.entry(resources).or_insert_with_key(new).clone()
    }

    /// With nothing yet taken from any node.
    pub fn finish(self, index: &Index<'_>) -> Capacity {
        let nodes = &index.cluster.nodes;
        let offered = |name: &Text| {
            let limit = |node: &Node| node_volume_limits::limit(index, &node.name, name);
            nodes.iter().map(|it| limit(it).unwrap_or_else(|| it.allocatable.get(name))).collect()
        };
        let allocatable: Vec<Vec<i64>> = self.names.iter().map(offered).collect();
        let unstated = index.node_ids().filter(|node| nodes[*node].allocatable.is_empty());
        Capacity {
            names: self.names.into_iter().collect(),
            free: allocatable.clone(),
            allocatable,
            unstated: NodeSet::of(nodes.len(), unstated),
        }
    }
}

/// The resources that some pod requests. The amounts are by resource, and then by node.
pub(crate) struct Capacity {
    pub names: Vec<Text>,
    pub allocatable: Vec<Vec<i64>>,
    pub free: Vec<Vec<i64>>,
    /// A node that states no capacity at all cannot be judged. It takes any pod, and a note says so.
    pub unstated: NodeSet,
}

impl Capacity {
    pub fn take(&mut self, node: NodeId, requests: &Requests) {
        for request in &requests.each {
            let free = &mut self.free[request.resource][node];
            *free = free.saturating_sub(request.amount);
        }
    }

    pub fn id(&self, name: &str) -> Option<ResourceId> {
        self.names.iter().position(|known| **known == *name).map(ResourceId::new)
    }
}

impl Scheduler<'_> {
    /// The nodes that have this much free in the dump.
    pub(crate) fn nodes_with_capacity<'r>(&self, request: &'r Request) -> &'r NodeSet {
        let (free, unstated) = (&self.capacity.free[request.resource], &self.capacity.unstated);
        let fits = |node| free[node] >= request.amount || unstated.contains(node);
        request.fits.get_or_init(|| self.nodes_where(fits))
    }

    /// What the pods on a node leave of its allocatable resources. It may be negative.
    pub fn free(&self, node: NodeId) -> Resources {
        let mut free = self.index.node(node).allocatable.clone();
        for (name, amounts) in self.capacity.names.iter().zip(&self.capacity.free) {
            if free.get(name) > 0 {
                free.set(name, amounts[node]);
            }
        }
        free
    }
}
