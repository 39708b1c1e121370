//! Places pods one after another on a cluster that stands still, much as the scheduler would.

use super::{Layout, Moment, Placer, Unplaced};
use crate::index::{NodeId, PodId};
use crate::node_state::NodeState;

/// Like the scheduler in a large cluster, the search stops at so many nodes that fit.
const CANDIDATES: usize = 100;

pub(crate) struct Seating<'a> {
    placer: &'a Placer<'a>,
    node_state: &'a dyn Fn(NodeId) -> Option<NodeState>,
    layout: Layout,
    next_node: NodeId,
}

impl<'a> Seating<'a> {
    pub fn new(
        placer: &'a Placer<'a>,
        node_state: &'a dyn Fn(NodeId) -> Option<NodeState>,
    ) -> Self {
        Self { placer, node_state, layout: Layout::default(), next_node: 0 }
    }

    pub fn remove(&mut self, pod: PodId) {
        let index = self.placer.index;
        if let Some(node) = index.node_of(pod) {
            self.layout.terminate(index, pod, node);
            self.layout.remove(index, pod, node);
        }
    }

    /// Whether a copy of the pod fits there, and has no wish to be away from its siblings.
    pub fn suits(&self, pod: PodId, node: NodeId) -> bool {
        let attempt =
            self.placer.attempt(pod, Moment { layout: &self.layout, node_state: self.node_state });
        attempt.check(node).is_ok()
            && !(self.placer.index.pod(pod).spec.has_preferences && self.siblings_on(pod, node) > 0)
    }

    pub fn put(&mut self, pod: PodId, node: NodeId) {
        self.layout.bind(self.placer.index, pod, node);
    }

    /// Puts a copy of the pod on the node with the fewest of its siblings, and then the most room.
    pub fn place(&mut self, pod: PodId) -> Result<NodeId, Unplaced> {
        let attempt =
            self.placer.attempt(pod, Moment { layout: &self.layout, node_state: self.node_state });
        let all = (self.next_node..self.placer.index.cluster.nodes.len()).chain(0..self.next_node);
        let fitting: Vec<NodeId> =
            all.clone().filter(|node| attempt.check(*node).is_ok()).take(CANDIDATES).collect();
        let score = |node: &NodeId| {
            (self.siblings_on(pod, *node), std::cmp::Reverse(attempt.emptiness(*node).to_bits()))
        };
        let node = fitting.iter().copied().min_by_key(score).ok_or_else(|| attempt.explain(all))?;
        self.next_node = fitting.get(CANDIDATES - 1).copied().unwrap_or(0);
        self.put(pod, node);
        Ok(node)
    }

    fn siblings_on(&self, pod: PodId, node: NodeId) -> usize {
        let index = self.placer.index;
        self.layout
            .pods_on(index, node)
            .filter(|other| index.workload_id(*other) == index.workload_id(pod))
            .count()
    }
}
