//! Proves that other workloads' replacements cannot take all of a pod's room, however they land.

use nodeloss_model::{Resources, Text};

use super::Attempt;
use crate::index::{Index, NodeId, PodId};

/// A pod's weight is its largest share of any resource of a mean node, so using up a given share
/// of a node takes at least that weight of pods.
#[derive(Debug, Clone)]
pub(crate) struct Scale {
    mean_node: Resources,
}

impl Scale {
    pub fn new(index: &Index<'_>) -> Self {
        let mut total = Resources::default();
        index.cluster.nodes.iter().for_each(|node| total.add(&node.allocatable));
        let mut mean_node = Resources::default();
        for (name, amount) in total.iter() {
            mean_node.set(name, amount / index.cluster.nodes.len() as i64);
        }
        Self { mean_node }
    }

    pub fn weight(&self, requests: &Resources) -> f64 {
        requests.iter().map(|request| self.share(request)).fold(0.0, f64::max)
    }

    pub fn share(&self, (name, amount): (&Text, i64)) -> f64 {
        amount as f64 / self.mean_node.get(name).max(1) as f64
    }
}

/// Pods that may be looking for a node.
#[derive(Debug, Clone)]
pub(crate) struct Rivals {
    scale: Scale,
    count: usize,
    demand: Resources,
    weight: f64,
}

impl Rivals {
    pub fn new(index: &Index<'_>, scale: &Scale, pods: impl Iterator<Item = PodId>) -> Self {
        let mut rivals =
            Self { scale: scale.clone(), count: 0, demand: Resources::default(), weight: 0.0 };
        for pod in pods {
            let requests = &index.replacement(pod).spec.requests;
            rivals.count += 1;
            rivals.demand.add(requests);
            rivals.weight += scale.weight(requests);
        }
        rivals
    }

    /// `own` must be among them.
    pub fn without(&self, index: &Index<'_>, own: impl Iterator<Item = PodId>) -> Self {
        let mut rivals = self.clone();
        for pod in own {
            let requests = &index.replacement(pod).spec.requests;
            rivals.count -= 1;
            rivals.weight -= self.scale.weight(requests);
            for (name, amount) in requests.iter() {
                rivals.demand.set(name, rivals.demand.get(name).saturating_sub(amount));
            }
        }
        rivals
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether one of `fitting` must still have room after all the rivals have landed.
    pub fn leave_room(&self, attempt: &Attempt<'_>, fitting: impl Iterator<Item = NodeId>) -> bool {
        let mut weight_to_fill = 0.0;
        for (nodes_before, node) in fitting.enumerate() {
            let exhaustible =
                attempt.slack(node).filter(|(name, slack)| self.demand.get(name) > *slack);
            weight_to_fill +=
                exhaustible.map(|left| self.scale.share(left)).fold(f64::INFINITY, f64::min);
            if weight_to_fill > self.weight || nodes_before >= self.count {
                return true;
            }
        }
        false
    }
}
